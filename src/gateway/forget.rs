//! Deletes a session, and the text that is stored for it.

use futures_util::future::{join_all, try_join_all};

use super::Caller;
use super::turns::KEPT_FOR;
use crate::owner::Owner;
use crate::responses::{ResponseStore, not_found};
use crate::store::{Bucket, Key, Lock, Retention};
use crate::stored::{RecordRef, Session, StoredEnd, TurnRecord};
use crate::turn::{Error, ErrorCode};

impl Caller {
    /// `id` is as the session's `owner` knows it. Only an admin may name another owner.
    pub async fn forget_session(&self, owner: &Owner, id: &str) -> Result<(), Error> {
        if *owner != self.owner && !self.is_admin() {
            return Err(Error::new(ErrorCode::RouteDenied, "Another's session needs an admin."));
        }
        let whole_id = owner.session_prefix() + id;
        let agents = Vec::from_iter(self.snapshot.directory.entries.iter().map(|it| &*it.id));
        let locking = agents.iter().map(|agent| self.gateway.sessions.try_lock(&whole_id, agent));
        let locks = try_join_all(locking).await?;
        let found = match locks.iter().all(Option::is_some) {
            true => self.delete_records(owner, &whole_id, &agents).await,
            false => {
                let message = "A turn of this session is running. Try again when it has ended.";
                Err(Error::new(ErrorCode::SessionBusy, message).retry_soon())
            }
        };
        join_all(locks.into_iter().flatten().map(Lock::release)).await;
        found?.then_some(()).ok_or_else(|| not_found("session", id))
    }

    /// Returns whether there were any. Calls between agents have a record for each agent.
    async fn delete_records(
        &self,
        owner: &Owner,
        id: &str,
        agents: &[&str],
    ) -> Result<bool, Error> {
        let (store, mut found) = (&self.gateway.store, false);
        for callee in agents.iter().copied().map(Some).chain([None]) {
            let key = Session::key_for(id, callee);
            let Some(Session { records_with_text, .. }) = store.get(key).await?.0 else { continue };
            for text in records_with_text {
                self.delete_text(owner, text).await?;
            }
            // It goes last, so that a request that has failed halfway can be repeated.
            store.delete(key).await?;
            found = true;
        }
        Ok(found)
    }

    async fn delete_text(&self, owner: &Owner, text: RecordRef) -> Result<(), Error> {
        let (store, config) = (&self.gateway.store, &self.snapshot.config);
        let tenant = self.snapshot.tenant(owner);
        let responses =
            ResponseStore::new(store.clone(), owner.clone(), tenant, self.memory.another(), config);
        match text {
            RecordRef::Response(id) => responses.delete(&format!("resp_{}", id.simple())).await,
            RecordRef::Conversation(id) => responses.delete(&id).await,
            RecordRef::QuestionOrFile(id) => store.delete(Key::from_id(id, Bucket::Sessions)).await,
            RecordRef::Task(id) => store.delete(Key::from_id(id, Bucket::Results)).await,
            // The record stays, or its request could run a second time.
            RecordRef::IdempotentResult(id) => {
                let key = Key::from_id(id, Bucket::Results);
                let (Some(record), condition) = store.get(key).await? else { return Ok(()) };
                let message = "This request was run, and its session has been deleted.";
                let error = Error::new(ErrorCode::IdempotencyConflict, message);
                let result = Err(Error { delivered: true, ..error });
                let ended = Some(StoredEnd::new(None, result));
                let retention = Retention::coordination(tenant, KEPT_FOR);
                store
                    .put(key, &TurnRecord { ended, ..record }, retention, condition)
                    .await
                    .map(drop)
            }
        }
    }
}
