//! A topic keeps its messages until they expire. Each consumer gets copies in a queue of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Broker, LOCK_TIMEOUT, ReceiveOptions, Result, StoredMessage, WEEK_MS, store_key};
use crate::share::Tenant;
use crate::store::Retention;
use crate::turn::{Error, unix_millis};

const MAX_CONSUMERS: usize = 100;
const MAX_COPIES_PER_CALL: usize = 100;
const CURSORS: Retention = Retention::never_evicted(Tenant::NONE, Duration::from_millis(WEEK_MS));

/// For each consumer, the sequence number of the last entry copied to it, and when that was.
type Cursors = BTreeMap<String, (u64, u64)>;

impl Broker {
    /// Copies a batch of new messages to a topic consumer's queue. Returns whether there were any.
    pub(super) async fn copy_from_topic(&self, options: &ReceiveOptions) -> Result<bool> {
        let Some(consumer) = options.consumer.as_deref() else { return Ok(false) };
        let topic = options.mailbox.as_str();
        let [cursors_key, queue] = ["consumers", "queue"].map(|kind| store_key(kind, &[topic]));
        let read_uncopied = async |limit| -> Result<_> {
            let (cursors, condition) = self.store.get::<Cursors>(cursors_key).await?;
            let cursors = cursors.unwrap_or_default();
            let after = cursors.get(consumer).map_or(0, |(sequence, _)| *sequence);
            Ok((self.store.peek(queue, after, limit).await?, cursors, condition))
        };
        // A consumer that has no room for more copies still gets those that it has.
        if read_uncopied(1).await?.0.is_empty()
            || !self.store.has_room_for_message(options.tenant).await?
        {
            return Ok(false);
        }
        let lock = self.locks.lock(&["topic", topic], LOCK_TIMEOUT).await?;
        let (entries, mut cursors, condition) =
            read_uncopied(options.limit.min(MAX_COPIES_PER_CALL)).await?;
        // Every message behind a cursor this old has expired, so forgetting it repeats nothing.
        cursors.retain(|_, (_, copied_at)| *copied_at + WEEK_MS > unix_millis());
        if cursors.len() >= MAX_CONSUMERS && !cursors.contains_key(consumer) {
            let reason = format!("This topic has {MAX_CONSUMERS} consumers. Use the name of one.");
            return Err(Error::invalid("consumer", reason));
        }
        for entry in entries {
            let count_copy = |message: &mut StoredMessage| {
                if message.is_pending() {
                    message.deliveries += 1;
                    message.add_audit("copied", Some(consumer));
                }
            };
            let original = self.update(entry.item, count_copy).await?.map(|(message, ())| message);
            if let Some(original) = original.filter(StoredMessage::is_pending) {
                let envelope = original.envelope.copy_for(consumer);
                let copy = StoredMessage {
                    consumer: Some(consumer.into()),
                    inherits_session: original.inherits_session,
                    end_user: original.end_user,
                    ..StoredMessage::new(
                        envelope,
                        original.body,
                        original.sender_mailbox,
                        options.tenant,
                    )
                };
                self.enqueue(copy, u64::MAX).await?;
            }
            cursors.insert(consumer.into(), (entry.sequence, unix_millis()));
        }
        self.store.put(cursors_key, &cursors, CURSORS, condition).await?;
        lock.release().await;
        Ok(true)
    }
}
