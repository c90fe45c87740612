//! Finds a mailbox's messages by their `correlation_id`, and waits for the reply to a turn.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::timeout;

use super::{Broker, Result, StoredMessage, WEEK_MS, message_key, no_such_message, store_key};
use crate::digest::Digest;
use crate::store::Retention;
use crate::stored::QueueEntry;

/// Only this many of the newest messages with one `correlation_id` can be found by it.
const MAX_INDEXED: usize = 1000;
/// Waiters also poll, because nothing wakes them for another gateway's write or an expired lease.
pub const POLL_EVERY: Duration = Duration::from_millis(200);

/// Wakes the tasks that wait on a name. Names share 256 notifiers, so a wake-up may be spurious.
pub struct Waiters(Box<[Notify; 256]>);

impl Waiters {
    pub fn new() -> Self {
        Self(Box::new(std::array::from_fn(|_| Notify::new())))
    }

    fn notifier(&self, name: &str) -> &Notify {
        &self.0[usize::from(Digest::of([name]).bytes()[0])]
    }

    pub fn wake(&self, name: &str) {
        self.notifier(name).notify_waiters();
    }

    /// Completes at the first `wake` after this call, even if it is awaited only later.
    pub fn subscribe(&self, name: &str) -> Notified<'_> {
        self.notifier(name).notified()
    }
}

impl Broker {
    /// The entries of a queue whose messages have the correlation id `id`.
    pub(super) async fn indexed_entries(&self, queue: &str, id: &str) -> Result<Vec<QueueEntry>> {
        let key = store_key("correlation", &[queue, id]);
        Ok(self.store.get(key).await?.0.unwrap_or_default())
    }

    pub(super) async fn index_entry(
        &self,
        message: &StoredMessage,
        entry: QueueEntry,
    ) -> Result<()> {
        self.update_index(message, |entries| {
            entries.push(entry.clone());
            entries.drain(..entries.len().saturating_sub(MAX_INDEXED));
        })
        .await?;
        self.waiters.wake(&message.envelope.correlation_id);
        self.waiters.wake(&message.envelope.to);
        Ok(())
    }

    pub(super) async fn unindex_entry(&self, message: &StoredMessage) -> Result<()> {
        let id = message.envelope.id;
        self.update_index(message, |entries| entries.retain(|entry| entry.item != id)).await
    }

    /// A message whose `correlation_id` is the default, its own id, is not indexed.
    async fn update_index(
        &self,
        message: &StoredMessage,
        change: impl Fn(&mut Vec<QueueEntry>),
    ) -> Result<()> {
        let (correlation, queue) = (&message.envelope.correlation_id, message.queue());
        if correlation.parse() == Ok(message.envelope.id) {
            return Ok(());
        }
        // The local lock only avoids compare-and-set conflicts among this gateway's writers.
        let _lock = self.locks.lock_locally(&["correlation", &queue, correlation]).await;
        let edit = |entries: &mut Vec<QueueEntry>| {
            change(entries);
            let ttl_ms = if entries.is_empty() { 0 } else { WEEK_MS };
            Retention::coordination(Duration::from_millis(ttl_ms))
        };
        self.store.update(store_key("correlation", &[&queue, correlation]), edit).await.map(drop)
    }

    /// Waits for the reply, or the failure reply, to a request that a turn has sent.
    pub async fn wait_for_reply(&self, request: &StoredMessage) -> Result<StoredMessage> {
        let id = request.reply_id();
        loop {
            let woken = self.waiters.subscribe(&id.to_string());
            // Reading the request applies its timeouts, which may write the failure reply.
            let stored = self.message(request.envelope.id).await?;
            if let Some(reply) = self.store.get(message_key(id)).await?.0 {
                return Ok(reply);
            }
            stored.ok_or_else(no_such_message)?;
            let _ = timeout(POLL_EVERY, woken).await;
        }
    }
}
