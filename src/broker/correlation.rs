//! Finds a mailbox's messages by their `correlation_id`, and waits for the reply to a turn.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::timeout;

use super::{Broker, StoredMessage, WEEK_MS, key, letter_key, no_such_message};
use crate::digest::Digest;
use crate::store::{Entry, EvictionClass, Retention};
use crate::turn::Error;

/// Past this, the oldest of one correlation are found only by asking for any message.
const MOST_INDEXED: usize = 1000;
const INDEX: Retention =
    Retention { ttl: Duration::from_millis(WEEK_MS), rank: EvictionClass::Guard };
/// Other gateways, and leases that run out, ring no bell.
pub const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Wakes those who wait for a name, and a few others.
pub struct Waiters(Box<[Notify; 256]>);

impl Waiters {
    pub fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| Notify::new())))
    }

    fn of(&self, name: &str) -> &Notify {
        &self.0[usize::from(Digest::of([name]).bytes()[0])]
    }

    pub fn ring(&self, name: &str) {
        self.of(name).notify_waiters();
    }

    /// Hears whatever rings from now on.
    pub fn listen(&self, name: &str) -> Notified<'_> {
        self.of(name).notified()
    }
}

impl Broker {
    pub(super) async fn correlated(
        &self,
        queue: &str,
        correlation: &str,
    ) -> Result<Vec<Entry>, Error> {
        Ok(self.store.get(key("correlation", &[queue, correlation])).await?.0.unwrap_or_default())
    }

    pub(super) async fn index(&self, letter: &StoredMessage, entry: Entry) -> Result<(), Error> {
        self.change_index(letter, |entries| {
            entries.push(entry.clone());
            entries.drain(..entries.len().saturating_sub(MOST_INDEXED));
        })
        .await?;
        self.bells.ring(&letter.envelope.correlation_id);
        self.bells.ring(&letter.envelope.to);
        Ok(())
    }

    pub(super) async fn unindex(&self, letter: &StoredMessage) -> Result<(), Error> {
        self.change_index(letter, |entries| {
            entries.retain(|entry| entry.item != letter.envelope.id)
        })
        .await
    }

    /// Nobody can be waiting for a request whose correlation is only its own id.
    async fn change_index(
        &self,
        letter: &StoredMessage,
        change: impl Fn(&mut Vec<Entry>),
    ) -> Result<(), Error> {
        let (correlation, queue) = (&letter.envelope.correlation_id, letter.queue());
        if correlation.parse() == Ok(letter.envelope.id) {
            return Ok(());
        }
        // Within one gateway, this spares many writers from undoing each other's tries.
        let _turn = self.locks.lock_here(["correlation", &queue, correlation]).await;
        let key = key("correlation", &[&queue, correlation]);
        loop {
            let (entries, expect) = self.store.get(key).await?;
            let mut entries: Vec<Entry> = entries.unwrap_or_default();
            change(&mut entries);
            let keep =
                if entries.is_empty() { Retention { ttl: Duration::ZERO, ..INDEX } } else { INDEX };
            if self.store.put(key, &entries, keep, expect).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// The answer or the failure that a turn's message gets.
    pub async fn reply_for_turn(&self, request: &StoredMessage) -> Result<StoredMessage, Error> {
        let id = request.reply_id();
        loop {
            let rung = self.bells.listen(&id.to_string());
            // Looking at it notices a lease that has run out.
            let stored = self.letter(request.envelope.id).await?;
            if let Some(reply) = self.store.get(letter_key(id)).await?.0 {
                return Ok(reply);
            }
            stored.ok_or_else(no_such_message)?;
            let _ = timeout(LOOK_EVERY, rung).await;
        }
    }
}
