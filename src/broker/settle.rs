//! What a receiver, or an admin, can do with a message.

use std::time::Duration;

use uuid::Uuid;

use super::{Broker, MessageKind, Result, StoredMessage, message_key, no_such_message, store_key};
use crate::stored::MessageState::{Dead, Done, Expired, Leased, Queued};
use crate::turn::{Error, ErrorCode, unix_millis};

/// Identifies the lease that a receiver wants to settle or extend.
#[derive(Clone, Copy)]
pub struct LeaseRef<'a> {
    pub id: Uuid,
    /// The receiver's mailbox. `None` if it may read every mailbox.
    pub mailbox: Option<&'a str>,
    /// The count that came with the message, so that a stale receiver cannot settle a later lease.
    pub delivery_count: Option<u32>,
}

fn wrong_state(message: &StoredMessage, needed: &str) -> Error {
    let (state, count): (&str, _) = (message.state.into(), message.deliveries);
    let actual = format!("The message is {state}, and its `delivery_count` is {count}.");
    Error::new(ErrorCode::InvalidRequest, format!("That needs {needed}. {actual}"))
}

impl LeaseRef<'_> {
    /// `ack` and `reply` are accepted after the lease has expired, since the work is done.
    fn check(&self, message: &StoredMessage, must_be_leased: bool) -> Result<()> {
        if self.mailbox.is_some_and(|expected| expected != message.envelope.to) {
            return Err(no_such_message());
        }
        let is_current = self.delivery_count.is_none_or(|expected| expected == message.deliveries);
        let accepts_late = !must_be_leased && message.max_deliveries > 0;
        match message.state {
            Leased if is_current => Ok(()),
            Queued | Done if is_current && accepts_late => Ok(()),
            _ => Err(wrong_state(message, "a lease of yours")),
        }
    }
}

impl Broker {
    async fn settle(
        &self,
        lease: LeaseRef<'_>,
        must_be_leased: bool,
        change: impl Fn(&mut StoredMessage),
    ) -> Result<StoredMessage> {
        let checked = |message: &mut StoredMessage| {
            lease.check(message, must_be_leased).map(|()| change(message))
        };
        let (message, result) =
            self.update(lease.id, checked).await?.ok_or_else(no_such_message)?;
        result?;
        let is_rescheduled = message.is_pending() && message.dirty;
        if let Some(entry) = message.entry.as_ref().filter(|_| is_rescheduled) {
            self.store.hide(entry, message.until).await?;
        }
        Ok(message)
    }

    pub async fn ack(&self, lease: LeaseRef<'_>) -> Result<StoredMessage> {
        self.settle(lease, false, |message| {
            if message.is_pending() {
                message.end(Done, Some(&message.queue()));
            }
        })
        .await
    }

    pub async fn nack(&self, lease: LeaseRef<'_>, delay: Duration) -> Result<StoredMessage> {
        self.settle(lease, true, |message| {
            message.add_audit("nacked", Some(&message.queue()));
            message.end_lease(unix_millis() + delay.as_millis() as u64);
        })
        .await
    }

    pub async fn extend(&self, lease: LeaseRef<'_>, duration: Duration) -> Result<StoredMessage> {
        self.settle(lease, true, |message| {
            (message.until, message.dirty) = (unix_millis() + duration.as_millis() as u64, true);
        })
        .await
    }

    /// Sends the reply and then acknowledges, so a crash between the two delivers the request
    /// again. Only the first reply to a request is sent.
    pub async fn reply(&self, lease: LeaseRef<'_>, body: String) -> Result<StoredMessage> {
        let request = self.settle(lease, false, |_| ()).await?;
        if request.envelope.is_reply() {
            let reason = "A reply takes no reply. Acknowledge it, and send a new message.";
            return Err(Error::new(ErrorCode::InvalidRequest, reason));
        }
        let reply = request.new_reply(MessageKind::Reply, &request.envelope.reply_to, body);
        let first = self.store.get::<StoredMessage>(message_key(reply.envelope.id)).await?.0;
        if first.is_none() || request.is_pending() {
            self.send_reply(&request, reply.clone()).await?;
        }
        match self.ack(LeaseRef { delivery_count: None, ..lease }).await {
            Err(error) if error.code == ErrorCode::StoreUnavailable => Err(error),
            _ if first.is_some_and(|first| first.digest != reply.digest) => {
                let reason = "The message has had another reply, and this one was not sent.";
                Err(Error::new(ErrorCode::IdempotencyConflict, reason))
            }
            _ => Ok(reply),
        }
    }

    /// Returns an unprocessed message to its queue, without counting the delivery.
    pub async fn put_back(&self, lease: LeaseRef<'_>, delay: Duration) -> Result<StoredMessage> {
        self.settle(lease, true, |message| {
            message.add_audit("put back", None);
            message.deliveries -= 1;
            message.end_lease(unix_millis() + delay.as_millis() as u64);
        })
        .await
    }

    /// Makes the message a dead letter, whatever deliveries it has left.
    pub async fn give_up(&self, lease: LeaseRef<'_>, error: &Error) -> Result<StoredMessage> {
        let fail = |message: &mut StoredMessage| {
            message.add_audit(error.code.as_str(), None);
            message.fail(Dead, error.code.as_str(), &error.message);
        };
        self.settle(lease, true, fail).await
    }

    /// Ends the message of a turn that has been stopped.
    pub async fn withdraw(&self, id: Uuid) -> Result<()> {
        let expire = |message: &mut StoredMessage| {
            if message.is_pending() {
                let state = if message.has_topic_copies() { Done } else { Expired };
                message.end(state, Some(&message.envelope.from.clone()));
            }
        };
        self.update(id, expire).await.map(drop)
    }

    /// The oldest dead messages of a mailbox.
    pub async fn dead_letters(&self, mailbox: &str, limit: usize) -> Result<Vec<StoredMessage>> {
        let mut messages = Vec::new();
        for entry in self.store.peek(store_key("dead", &[mailbox]), 0, limit).await? {
            match self.message(entry.item).await? {
                Some(message) if message.state == Dead => messages.push(message),
                _ => self.store.remove(&entry).await?,
            }
        }
        Ok(messages)
    }

    /// Marks a dead letter as done. `None` if the message is not dead.
    pub async fn drop_dead_letter(&self, id: Uuid, by: &str) -> Result<Option<StoredMessage>> {
        let mark_done = |message: &mut StoredMessage| {
            let entry = message.dead_entry.take()?;
            message.failure = None;
            message.end(Done, Some(by));
            Some(entry)
        };
        let updated = self.compare_and_set(id, &Default::default(), mark_done).await?;
        let Some((message, Some(entry))) = updated else { return Ok(None) };
        self.store.remove(&entry).await.map(|()| Some(message))
    }

    /// Appends a dead letter to its queue, with its original time to live and outside thread order.
    pub async fn requeue(&self, id: Uuid, by: &str) -> Result<StoredMessage> {
        let dead_letter = self.message(id).await?.ok_or_else(no_such_message)?;
        let reset = |message: &mut StoredMessage| {
            if message.state != Dead {
                return Err(wrong_state(message, "a dead message"));
            }
            let (now, envelope) = (unix_millis(), &mut message.envelope);
            envelope.expires_at = now + envelope.expires_at.saturating_sub(envelope.created_at);
            envelope.created_at = now;
            (message.state, message.deliveries, message.until) = (Queued, 0, 0);
            message.requeues += 1;
            (message.failure, message.entry, message.dead_entry) = (None, None, None);
            message.add_audit("requeued", Some(by));
            Ok(())
        };
        let (message, result) = self.update(id, reset).await?.ok_or_else(no_such_message)?;
        result?;
        self.push_entry(&message, u64::MAX).await?;
        if let Some(entry) = &dead_letter.dead_entry {
            self.store.remove(entry).await?;
        }
        Ok(message)
    }
}
