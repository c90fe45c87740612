//! Responses and conversations in the store. They hold text, and expire as sessions do.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use uuid::Uuid;

use crate::config::Config;
use crate::owner::Owner;
use crate::share::Tenant;
use crate::store::{EvictionClass, Key, Retention, Store, WriteIf};
use crate::stored::{Conversation, StoredResponse};
use crate::turn::{Error, ErrorCode, Reservation, unix_now};

type Result<T> = std::result::Result<T, Error>;
/// A record, and the condition that holds while it is unchanged.
type Found<T> = (Option<T>, WriteIf);

/// The most items in a conversation, and in the part of a chain of responses that is read.
pub const MAX_ITEMS: usize = 10_000;

#[derive(Clone)]
pub struct ResponseStore {
    store: Store,
    owner: Owner,
    tenant: Tenant,
    /// What is read counts as memory of the request that reads it.
    memory: Reservation,
    ttl: Duration,
    max_bytes: usize,
}

/// The UUID of the response or conversation that an id belongs to, as in `msg_<uuid>_3`.
pub fn uuid_in(id: &str) -> Option<Uuid> {
    id.split('_').nth(1)?.parse().ok()
}

fn input_id(response: &str) -> String {
    format!("input of {response}")
}

fn deletion_id(root: Uuid) -> String {
    format!("deletion in {root}")
}

pub fn not_found(what: &str, id: &str) -> Error {
    let message =
        format!("There is no {what} '{id:.100}'. It may have expired, or not been stored.");
    Error::new(ErrorCode::NotFound, message)
}

impl ResponseStore {
    pub fn new(
        store: Store,
        owner: Owner,
        tenant: Tenant,
        memory: Reservation,
        config: &Config,
    ) -> Self {
        let (ttl, max_bytes) = (config.session_ttl, config.limits.body);
        Self { store, owner, tenant, memory, ttl, max_bytes }
    }

    /// For storing a turn's result. That must not be refused, and its request has been counted.
    pub fn without_memory_limit(self) -> Self {
        Self { memory: Reservation::default(), ..self }
    }

    fn key(&self, id: &str) -> Key {
        Key::new("openai", &[self.owner.id().as_bytes(), id.as_bytes()])
    }

    /// An id without `prefix` is not looked up, because it may name a record of another type.
    async fn find<T: DeserializeOwned>(&self, prefix: &str, id: &str) -> Result<Found<T>> {
        if !id.starts_with(prefix) {
            return Ok((None, WriteIf::Absent));
        }
        self.store.get_within(self.key(id), &self.memory).await
    }

    async fn put(&self, id: &str, value: &impl Serialize, condition: WriteIf) -> Result<bool> {
        let retention =
            Retention { tenant: self.tenant, ttl: self.ttl, eviction: EvictionClass::Normal };
        Ok(self.store.put(self.key(id), value, retention, condition).await?.is_some())
    }

    /// Deleting a response that was built on outdates the summaries in its chain.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let response = self.find_response(id).await?;
        let input = self.store.delete(self.key(&input_id(id)));
        tokio::try_join!(input, self.store.delete(self.key(id)))?;
        if let Some(StoredResponse { renewed: Some(_), chain, .. }) = response {
            let marker = deletion_id(chain.map(|chain| chain.root).unwrap_or_default());
            self.put(&marker, &Uuid::new_v4(), WriteIf::Always).await?;
        }
        Ok(())
    }

    /// A value that changes whenever a response is deleted from the chain that starts at `root`.
    pub async fn last_deletion(&self, root: Uuid) -> Result<Option<Uuid>> {
        Ok(self.find("", &deletion_id(root)).await?.0)
    }

    /// Whether a response that was last stored at `renewed` has under half of its time left.
    pub fn must_renew(&self, renewed: u64) -> bool {
        unix_now().saturating_sub(renewed) > self.ttl.as_secs() / 2
    }

    pub async fn input(&self, id: &str) -> Result<Vec<Value>> {
        self.find("", &input_id(id)).await?.0.ok_or_else(|| not_found("response", id))
    }

    pub async fn find_response(&self, id: &str) -> Result<Option<StoredResponse>> {
        Ok(self.find("resp_", id).await?.0)
    }

    pub async fn response(&self, id: &str) -> Result<StoredResponse> {
        self.find_response(id).await?.ok_or_else(|| not_found("response", id))
    }

    /// A full store first evicts responses that are in no chain and not in the background.
    pub async fn put_response(
        &self,
        response: &StoredResponse,
        input: &[Value],
        condition: WriteIf,
    ) -> Result<()> {
        let object = &response.object;
        let is_long_lived = response.renewed.is_some()
            || object["background"] == true
            || object["previous_response_id"].is_string();
        let id = object["id"].as_str().unwrap_or_default();
        let eviction = if is_long_lived { EvictionClass::Normal } else { EvictionClass::Low };
        let retention = Retention { tenant: self.tenant, ttl: self.ttl, eviction };
        let input = self.store.put(self.key(&input_id(id)), &input, retention, WriteIf::Always);
        let response = self.store.put(self.key(id), response, retention, condition);
        tokio::try_join!(input, response).map(drop)
    }

    /// Replaces the record of a background response in progress.
    pub async fn overwrite_response(&self, response: &StoredResponse) -> Result<()> {
        let id = response.object["id"].as_str().unwrap_or_default();
        let retention =
            Retention { tenant: self.tenant, ttl: self.ttl, eviction: EvictionClass::Normal };
        self.store.overwrite(self.key(id), response, retention).await
    }

    /// Reads a response that a new turn builds on, and renews its expiry if that is due.
    pub async fn build_on(&self, id: &str) -> Result<Option<StoredResponse>> {
        let (response, condition) = self.find::<StoredResponse>("resp_", id).await?;
        let Some(mut response) = response else { return Ok(None) };
        let now = unix_now();
        // Sooner than `must_renew` asks, so that one pass over a chain lasts for many turns.
        if response.renewed.is_none_or(|then| now.saturating_sub(then) > self.ttl.as_secs() / 4) {
            response.renewed = Some(now);
            self.put_response(&response, &self.input(id).await?, condition).await?;
        }
        Ok(Some(response))
    }

    pub async fn find_conversation(&self, id: &str) -> Result<Option<Conversation>> {
        Ok(self.find("conv_", id).await?.0)
    }

    pub async fn conversation(&self, id: &str) -> Result<Conversation> {
        self.find_conversation(id).await?.ok_or_else(|| not_found("conversation", id))
    }

    pub async fn add_conversation(&self, id: &str, conversation: &Conversation) -> Result<()> {
        self.put(id, conversation, WriteIf::Absent).await.map(drop)
    }

    /// Applies `change`, and retries if another request has written in between.
    pub async fn change<T>(
        &self,
        id: &str,
        change: impl Fn(&mut Conversation) -> Result<T>,
    ) -> Result<T> {
        loop {
            let attempt = Self { memory: self.memory.another(), ..self.clone() };
            let (conversation, condition) = attempt.find("conv_", id).await?;
            let mut conversation = conversation.ok_or_else(|| not_found("conversation", id))?;
            let result = change(&mut conversation)?;
            if self.put(id, &conversation, condition).await? {
                return Ok(result);
            }
        }
    }

    /// Whether a stored history of this many items and bytes could also have been sent whole.
    pub fn fits(&self, items: usize, bytes: usize) -> bool {
        items <= MAX_ITEMS && bytes <= self.max_bytes
    }

    pub fn check_room(&self, stored: &[Value], added: &[Value]) -> Result<()> {
        if self.fits(stored.len() + added.len(), json_size(stored) + json_size(added)) {
            return Ok(());
        }
        let message = format!(
            "The conversation is full: it holds at most {MAX_ITEMS} items, and what `limits.body` \
             allows. Start another, or delete items."
        );
        Err(Error::new(ErrorCode::RequestTooLarge, message))
    }
}

/// About how many bytes the values take as JSON.
pub fn json_size<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    let each = values.into_iter().map(|value| match value {
        Value::String(text) => text.len(),
        Value::Array(values) => json_size(values),
        Value::Object(fields) => {
            fields.keys().map(String::len).sum::<usize>() + json_size(fields.values())
        }
        _ => 0,
    });
    each.map(|bytes| bytes + 4).sum()
}
