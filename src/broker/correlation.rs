//! Finds a mailbox's messages by their `correlation_id`, and waits for the reply to a turn.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Broker, Result, StoredMessage, WEEK_MS, message_key, no_such_message, store_key};
use crate::digest::Digest;
use crate::stored::QueueEntry;

/// Only this many of the newest messages with one `correlation_id` can be found by it.
const MAX_INDEXED: usize = 1000;
/// Waiters also poll, because nothing wakes them for another gateway's write or an expired lease.
pub const POLL_EVERY: Duration = Duration::from_millis(200);

impl Broker {
    /// Wakes the tasks that wait on `name`. Names share notifiers, so a wake-up may be spurious.
    pub(super) fn notifier(&self, name: &str) -> &Notify {
        &self.notifiers[usize::from(Digest::of([name]).bytes()[0])]
    }

    /// The entries of a queue whose messages have the correlation id `id`.
    pub(super) async fn indexed_entries(&self, queue: &str, id: &str) -> Result<Vec<QueueEntry>> {
        let key = store_key("correlation", &[queue, id]);
        Ok(self.store.get(key).await?.0.unwrap_or_default())
    }

    /// A message whose `correlation_id` is the default, its own id, is not indexed.
    pub(super) async fn update_index(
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
            entries.drain(..entries.len().saturating_sub(MAX_INDEXED));
            message.keep_for(if entries.is_empty() { 0 } else { WEEK_MS })
        };
        self.store.update(store_key("correlation", &[&queue, correlation]), edit).await.map(drop)
    }

    /// Waits for the reply, or the failure reply, to a request that a turn has sent.
    pub async fn wait_for_reply(&self, request: &StoredMessage) -> Result<StoredMessage> {
        let id = request.reply_id();
        loop {
            let woken = self.notifier(&id.to_string()).notified();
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
