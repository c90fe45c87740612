//! Leases each message to one receiver at a time, and the messages of a thread in order.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::correlation::POLL_EVERY;
use super::{Broker, Result, StoredMessage, queue_name, store_key};
use crate::share::Tenant;
use crate::stored::MessageState::{Leased, Queued};
use crate::stored::QueueEntry;
use crate::turn::{ErrorCode, Reservation, unix_millis};

/// A message that is blocked by its thread is checked again after this, in case nothing woke it.
const BLOCKED_RECHECK_MS: u64 = 60_000;
const MAX_BLOCKED_ENTRIES: usize = 8;
/// How long past its `wait` a receive goes on skipping messages that cannot be leased yet.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ReceiveOptions {
    pub mailbox: String,
    /// Set for a topic.
    pub consumer: Option<String>,
    pub correlation_id: Option<String>,
    pub limit: usize,
    pub wait: Duration,
    pub lease: Duration,
    /// After this many deliveries a message is dead. A turn's message always gets just one.
    pub max_deliveries: u32,
    /// The receiver may call agents, so [`Broker::leased_message`] must find the message.
    pub calls_agents: bool,
    /// Whose part of the store a topic's copies use.
    pub tenant: Tenant,
    /// A receive leases only what this has room for.
    pub memory: Reservation,
}

impl Broker {
    pub async fn receive(&self, options: &ReceiveOptions) -> Result<Vec<StoredMessage>> {
        let queue = queue_name(&options.mailbox, options.consumer.as_deref());
        let wake_name = options.correlation_id.as_ref().unwrap_or(&options.mailbox);
        let (mut leased, deadline) = (Vec::new(), Instant::now() + options.wait);
        loop {
            let woken = self.notifier(wake_name).notified();
            let copied = self.copy_from_topic(options).await?;
            let may_wait = leased.is_empty() && !copied;
            let wait = if may_wait { deadline - Instant::now() } else { Duration::ZERO };
            // The store can wait on a queue, but not on the correlation index or a topic.
            let must_poll = options.correlation_id.is_some() || options.consumer.is_some();
            let (room, mut has_more) = (options.limit - leased.len(), copied);
            let mut failure = None;
            if let Some(correlation) = &options.correlation_id {
                for entry in self.indexed_entries(&queue, correlation).await? {
                    if leased.len() < options.limit && failure.is_none() {
                        let result = self.try_lease(&entry, options).await;
                        failure = result.map(|message| leased.extend(message)).err();
                    }
                }
            } else {
                let wait = if must_poll { Duration::ZERO } else { wait };
                let entries = self.store.pull(store_key("queue", &[&queue]), room, wait).await?;
                has_more |= !entries.is_empty();
                let attempts = entries.iter().map(|entry| self.try_lease(entry, options));
                for (entry, result) in entries.iter().zip(join_all(attempts).await) {
                    if let Err(error) = result.map(|message| leased.extend(message)) {
                        // It was refused for its size. After a fault of the store, it comes back later.
                        if error.code != ErrorCode::StoreUnavailable {
                            self.store.hide(entry, 0).await?;
                        }
                        failure = Some(error);
                    }
                }
            }
            if let Some(error) = failure {
                return if leased.is_empty() { Err(error) } else { Ok(leased) };
            }
            let timed_out =
                if has_more { deadline.elapsed() > MAX_SEARCH_TIME } else { wait.is_zero() };
            if timed_out || leased.len() == options.limit || !leased.is_empty() && !has_more {
                return Ok(leased);
            }
            if must_poll && !has_more {
                let _ = timeout(wait.min(POLL_EVERY), woken).await;
            }
        }
    }

    /// Leases the entry's message if it is due and first in its thread. Hides or removes the entry.
    async fn try_lease(
        &self,
        entry: &QueueEntry,
        options: &ReceiveOptions,
    ) -> Result<Option<StoredMessage>> {
        let pulled = options.correlation_id.is_none().then_some(entry);
        let mut thread_is_free = false;
        loop {
            let lease = |message: &mut StoredMessage| {
                let is_due = message.state == Queued && message.until <= unix_millis();
                let can_lease = is_due && (message.predecessor.is_none() || thread_is_free);
                if can_lease {
                    message.lease(entry, options);
                } else if !is_due && message.is_pending() && pulled.is_some() {
                    // A lease by `correlation_id` pulled no entry, and `nack` needs a pulled one.
                    message.dirty |= message.entry.replace(entry.clone()).as_ref() != Some(entry);
                }
                (is_due, can_lease)
            };
            let updated = self.update_within(entry.item, &options.memory, lease).await?;
            let Some((message, (is_due, leased))) = updated.filter(|it| it.0.is_pending()) else {
                return self.remove_stale_entry(entry).await.map(|()| None);
            };
            if leased || !is_due {
                self.store.hide(entry, message.until).await?;
                if leased && options.calls_agents {
                    self.index_by_session(&message).await?;
                }
                return Ok(leased.then_some(message));
            }
            if self.is_blocked_by_thread(&message, pulled).await? {
                return Ok(None);
            }
            thread_is_free = true;
        }
    }

    /// Whether an earlier message of the thread is pending. If so, an entry that was `pulled` from
    /// the queue is hidden until that message ends.
    async fn is_blocked_by_thread(
        &self,
        message: &StoredMessage,
        pulled: Option<&QueueEntry>,
    ) -> Result<bool> {
        let mut next_id = message.predecessor;
        while let Some(id) = next_id {
            let Some(predecessor) = self.message(id).await? else { break };
            if !predecessor.is_pending() {
                next_id = predecessor.predecessor;
                continue;
            }
            let Some(entry) = pulled else { return Ok(true) };
            let add_blocked = |predecessor: &mut StoredMessage| {
                predecessor.dirty = true;
                predecessor.blocked_entries.retain(|other| other.sequence != entry.sequence);
                predecessor.blocked_entries.truncate(MAX_BLOCKED_ENTRIES - 1);
                predecessor.blocked_entries.insert(0, entry.clone());
            };
            // The entry is recorded before it is hidden, so that a crash cannot leave it hidden and
            // forgotten. The predecessor may end in between, so it is checked once more.
            self.update(id, add_blocked).await?;
            self.store.hide(entry, unix_millis() + BLOCKED_RECHECK_MS).await?;
            if self.message(id).await?.is_some_and(|predecessor| predecessor.is_pending()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn index_by_session(&self, message: &StoredMessage) -> Result<()> {
        let envelope = &message.envelope;
        let retention = message.keep_for(envelope.expires_at.saturating_sub(unix_millis()));
        let key = store_key("lease", &[&envelope.to, &envelope.session_id]);
        self.store.overwrite(key, &envelope.id, retention).await
    }

    /// The message of a session that is currently leased from the mailbox `to`.
    pub async fn leased_message(&self, to: &str, session: &str) -> Result<Option<StoredMessage>> {
        let key = store_key("lease", &[to, session]);
        let Some(id) = self.store.get::<Uuid>(key).await?.0 else { return Ok(None) };
        Ok(self.message(id).await?.filter(|message| message.state == Leased))
    }
}

impl StoredMessage {
    fn lease(&mut self, entry: &QueueEntry, options: &ReceiveOptions) {
        (self.state, self.until) = (Leased, unix_millis() + options.lease.as_millis() as u64);
        (self.entry, self.predecessor) = (Some(entry.clone()), None);
        self.deliveries += 1;
        self.max_deliveries = if self.is_from_turn() { 1 } else { options.max_deliveries };
        self.add_audit("leased", Some(&self.queue()));
    }
}
