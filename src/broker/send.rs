//! Puts messages into mailboxes, in thread order and at most once for each idempotency key.

use std::time::Duration;

use uuid::Uuid;

use super::envelope::time_in_id;
use super::{Broker, DAY_MS, LOCK_TIMEOUT, Result, WEEK_MS, message_key, store_key};
use crate::store::{Bucket, Retention, WriteIf};
use crate::stored::{CopyReceipt, Envelope, MessageKind, SendReceipt, StoredMessage};
use crate::turn::{Error, ErrorCode::MailboxFull};

const RECEIPT_TTL: Duration = Duration::from_millis(DAY_MS);

impl SendReceipt {
    /// For a broadcast or fan-out, `receivers` has the address and label of each receiver.
    pub fn new(message: StoredMessage, receivers: Option<Vec<(String, String)>>) -> Self {
        let id_for = |to: &String| message.envelope.copy_for(to).id;
        let copy = |(to, agent)| CopyReceipt { id: id_for(&to), to, agent, error: None };
        let copies = receivers.map(|all| all.into_iter().map(copy).collect());
        Self { message, copies, enqueued: false }
    }
}

fn mailbox_full(reason: &str) -> Error {
    let advice = "Nothing was dropped; messages leave when they are acknowledged, and from a topic \
                  when they expire.";
    Error::new(MailboxFull, format!("{reason}. {advice}")).retry_soon()
}

impl Broker {
    /// Sends a message, unless its mailbox holds `limit` messages. A repeated idempotency key
    /// returns the first receipt, and finishes that send if it was interrupted.
    pub async fn send(
        &self,
        new: SendReceipt,
        idempotency_key: Option<&str>,
        limit: u64,
    ) -> Result<SendReceipt> {
        let Some(name) = idempotency_key else { return self.enqueue_all(new, limit).await };
        let sender = new.message.sender_mailbox.clone().unwrap_or_default();
        let key = store_key("sent", &[&sender, name]).in_bucket(Bucket::Results);
        let lock = self.locks.lock(&["sent", &sender, name], LOCK_TIMEOUT).await?;
        let retention = Retention::coordination(new.message.tenant, RECEIPT_TTL);
        // The lock can be lost in a stall, so the first receipt is still decided by its write.
        let first = loop {
            if let Some(first) = self.store.get::<SendReceipt>(key).await?.0 {
                break first;
            }
            self.store.check_room_for_idempotency_key(retention.tenant).await?;
            if self.store.put(key, &new, retention, WriteIf::Absent).await?.is_some() {
                break new;
            }
        };
        let mut sent = Ok(first.clone());
        if !first.enqueued {
            sent = self.enqueue_all(first, limit).await;
            match &sent {
                Ok(sent) => drop(self.store.put(key, sent, retention, WriteIf::Always).await?),
                Err(error) if error.code == MailboxFull => self.store.delete(key).await?,
                Err(_) => {}
            }
        }
        lock.release().await;
        sent
    }

    async fn enqueue_all(&self, mut receipt: SendReceipt, limit: u64) -> Result<SendReceipt> {
        if !self.store.has_room_for_message(receipt.message.tenant).await? {
            let reason =
                "Waiting and dead messages have filled your part of the store (limits.store)";
            return Err(mailbox_full(reason));
        }
        let Envelope { kind, reply_to, .. } = &receipt.message.envelope;
        let awaits_reply = *kind == MessageKind::Request && !receipt.message.is_from_turn();
        if awaits_reply && self.store.depth(store_key("queue", &[reply_to])).await?.entries >= limit
        {
            let reason = format!("{reply_to}, where the reply would go, is full (limits.mailbox)");
            return Err(mailbox_full(&reason));
        }
        let (message, mut refusal) = (&receipt.message, None);
        receipt.enqueued = true;
        let Some(copies) = &mut receipt.copies else {
            return self.enqueue(message.clone(), limit).await.map(|()| receipt);
        };
        for copy in &mut *copies {
            let mut envelope = message.envelope.copy_for(&copy.to);
            envelope.to.clone_from(&copy.to);
            envelope.trace.push(copy.agent.clone());
            match self.enqueue(StoredMessage { envelope, ..message.clone() }, limit).await {
                Err(error) if error.code == MailboxFull => {
                    copy.error = Some(refusal.insert(error).code)
                }
                result => result?,
            }
        }
        let all_refused = copies.iter().all(|copy| copy.error.is_some());
        refusal.filter(|_| all_refused).map_or(Ok(receipt), Err)
    }

    /// Links the message to the last one of its thread, and adds it to its queue.
    pub(super) async fn enqueue(&self, mut message: StoredMessage, limit: u64) -> Result<()> {
        let queue = message.queue();
        let thread = message.envelope.thread_id.clone().filter(|_| !message.envelope.is_reply());
        let Some(thread) = thread else {
            return self.store_and_push(&message, limit).await.map(drop);
        };
        let (last_key, id) = (store_key("thread", &[&queue, &thread]), message.envelope.id);
        let lock = self.locks.lock(&["thread", &queue, &thread], LOCK_TIMEOUT).await?;
        let (last, unchanged) = self.store.get::<Uuid>(last_key).await?;
        message.predecessor = last.filter(|last| *last != id);
        // A stalled gateway may get here long after its sender has retried elsewhere and sent more.
        // It must not make its message the thread's last again.
        let is_last = self.store_and_push(&message, limit).await?.is_none_or(|stored| {
            last.is_none_or(|last| {
                stored.predecessor == Some(last) || time_in_id(last) < time_in_id(id)
            })
        });
        if is_last {
            // The id is kept for as long as its message can be pending.
            self.store.put(last_key, &id, message.keep_for(WEEK_MS), unchanged).await?;
        }
        lock.release().await;
        Ok(())
    }

    /// A message that is already stored is not overwritten, but gets an entry if it may lack one,
    /// and is returned.
    async fn store_and_push(
        &self,
        message: &StoredMessage,
        limit: u64,
    ) -> Result<Option<StoredMessage>> {
        let Envelope { id, to, correlation_id, .. } = &message.envelope;
        let key = message_key(*id);
        if self.store.put(key, message, message.retention(), WriteIf::Absent).await?.is_none() {
            let stored = self.store.get::<StoredMessage>(key).await?.0;
            let indexed = self.indexed_entries(&message.queue(), correlation_id).await?;
            let is_indexed = indexed.iter().any(|entry| entry.item == *id);
            let may_lack_entry = |old: &&StoredMessage| old.is_pending() && old.entry.is_none();
            if let Some(stored) = stored.as_ref().filter(may_lack_entry).filter(|_| !is_indexed) {
                self.push_entry(stored, u64::MAX).await?;
            }
            return Ok(stored);
        }
        if self.push_entry(message, limit).await? {
            return Ok(None);
        }
        self.store.delete(key).await?;
        Err(mailbox_full(&format!("{to} holds {limit} messages (limits.mailbox)")))
    }

    /// Returns false if the queue is full.
    pub(super) async fn push_entry(&self, message: &StoredMessage, limit: u64) -> Result<bool> {
        let Envelope { id, expires_at, .. } = message.envelope;
        let queue = store_key("queue", &[&message.queue()]);
        let entry = self.store.push(queue, id, expires_at, limit).await?;
        let Some(entry) = entry else { return Ok(false) };
        if message.is_from_turn() {
            // With its entry on record, a withdrawn message leaves its mailbox at once.
            let set_entry = |message: &mut StoredMessage| {
                message.entry.get_or_insert(entry.clone());
                message.dirty = true;
            };
            self.compare_and_set(id, &Default::default(), set_entry).await?;
        }
        self.update_index(message, |entries| entries.push(entry.clone())).await?;
        self.notifier(&message.envelope.correlation_id).notify_waiters();
        self.notifier(&message.envelope.to).notify_waiters();
        Ok(true)
    }
}
