//! Puts messages into mailboxes: in their thread's order, and once for an idempotency key.

use std::time::Duration;

use super::{Broker, DAY_MS, Envelope, Kind, LOCK_TIME, StoredMessage, WEEK_MS, key, letter_key};
use crate::store::{Bucket, EvictionClass, Expect, Retention};
pub use crate::stored::{Copy, Receipt};
use crate::turn::{Error, ErrorCode};

const IDEMPOTENCY: Retention =
    Retention { ttl: Duration::from_millis(DAY_MS), rank: EvictionClass::Guard };
/// As long as the thread's last message can be open.
const THREAD: Retention =
    Retention { ttl: Duration::from_millis(WEEK_MS), rank: EvictionClass::Guard };

impl Receipt {
    /// `receivers` are the addresses and names that get a copy each.
    pub fn new(letter: StoredMessage, receivers: Option<Vec<(String, String)>>) -> Self {
        let copy = |(to, agent): (String, _)| Copy {
            id: letter.envelope.copy_for(&to).id,
            to,
            agent,
            error: None,
        };
        let copies = receivers.map(|all| all.into_iter().map(copy).collect());
        Self { letter, copies, stored: false }
    }
}

fn full(what: &str) -> Error {
    let message = format!(
        "{what}. Nothing was dropped; messages leave when they are acknowledged, and from a topic when they expire."
    );
    Error::new(ErrorCode::MailboxFull, message).retry_soon()
}

impl Broker {
    /// A repeat gets the first one's receipt. If that was cut short, the repeat completes it.
    pub async fn send(
        &self,
        new: Receipt,
        once: Option<&str>,
        most: u64,
    ) -> Result<Receipt, Error> {
        let Some(once) = once else { return self.send_now(new, most).await };
        let sender = new.letter.sender.clone().unwrap_or_default();
        let key = key("sent", &[&sender, once]).within(Bucket::Results);
        let lock = self.locks.lock(["sent", &sender, once], LOCK_TIME).await?;
        let first = match self.store.get::<Receipt>(key).await?.0 {
            Some(first) => first,
            None => self.store.put(key, &new, IDEMPOTENCY, Expect::Anything).await.map(|_| new)?,
        };
        let mut sent = Ok(first.clone());
        if !first.stored {
            sent = self.send_now(first, most).await;
            match &sent {
                Ok(sent) => drop(self.store.put(key, sent, IDEMPOTENCY, Expect::Anything).await?),
                Err(error) if error.code == ErrorCode::MailboxFull => {
                    self.store.delete(key).await?
                }
                Err(_) => {}
            }
        }
        lock.release().await;
        sent
    }

    async fn send_now(&self, mut receipt: Receipt, most: u64) -> Result<Receipt, Error> {
        if !self.store.has_room().await? {
            return Err(full("Waiting and dead messages have filled the store (limits.store)"));
        }
        let Envelope { kind, reply_to, .. } = &receipt.letter.envelope;
        let awaits_reply = *kind == Kind::Request && !receipt.letter.is_of_turn();
        if awaits_reply && self.store.depth(key("queue", &[reply_to])).await?.entries >= most {
            return Err(full(&format!(
                "{reply_to}, where the reply would go, is full (limits.mailbox)"
            )));
        }
        let (letter, mut refusal) = (&receipt.letter, None);
        receipt.stored = true;
        let Some(copies) = &mut receipt.copies else {
            return self.post(letter.clone(), most).await.map(|()| receipt);
        };
        for copy in &mut *copies {
            let mut envelope =
                Envelope { to: copy.to.clone(), ..letter.envelope.copy_for(&copy.to) };
            envelope.trace.push(copy.agent.clone());
            match self.post(StoredMessage { envelope, ..letter.clone() }, most).await {
                Err(error) if error.code == ErrorCode::MailboxFull => {
                    copy.error = Some(refusal.insert(error).code)
                }
                result => result?,
            }
        }
        let none_sent = copies.iter().all(|copy| copy.error.is_some());
        refusal.filter(|_| none_sent).map_or(Ok(receipt), Err)
    }

    /// A reply passes its mailbox's limit, or finished work would be delivered again. One that a
    /// turn waits for is in no mailbox.
    pub(super) async fn send_reply(
        &self,
        request: &StoredMessage,
        reply: StoredMessage,
    ) -> Result<(), Error> {
        if !request.is_of_turn() {
            return self.post(reply, u64::MAX).await;
        }
        let (id, keep) = (
            reply.envelope.id,
            Retention { ttl: Duration::from_secs(600), rank: EvictionClass::Guard },
        );
        self.store.put(letter_key(id), &reply, keep, Expect::Absent).await?;
        self.bells.ring(&id.to_string());
        Ok(())
    }

    pub(super) async fn post(&self, mut letter: StoredMessage, most: u64) -> Result<(), Error> {
        let queue = letter.queue();
        let Some(thread) =
            letter.envelope.thread_id.clone().filter(|_| !letter.envelope.is_reply())
        else {
            return self.enqueue(&letter, most).await;
        };
        let (last, id) = (key("thread", &[&queue, &thread]), letter.envelope.id);
        let lock = self.locks.lock(["thread", &queue, &thread], LOCK_TIME).await?;
        letter.after = self.store.get(last).await?.0.filter(|last| *last != id);
        self.enqueue(&letter, most).await?;
        self.store.put(last, &id, THREAD, Expect::Anything).await?;
        lock.release().await;
        Ok(())
    }

    /// A message that is stored already stays as it is. If it may lack its entry, it gets one more.
    async fn enqueue(&self, letter: &StoredMessage, most: u64) -> Result<(), Error> {
        let key = letter_key(letter.envelope.id);
        if self.store.put(key, letter, letter.keep(), Expect::Absent).await?.is_none() {
            let stored = self.store.get::<StoredMessage>(key).await?.0;
            let indexed = self.correlated(&letter.queue(), &letter.envelope.correlation_id).await?;
            let is_indexed = indexed.iter().any(|entry| entry.item == letter.envelope.id);
            return match stored
                .filter(|stored| stored.is_open() && stored.entry.is_none() && !is_indexed)
            {
                Some(stored) => self.add_entry(&stored, u64::MAX).await.map(drop),
                None => Ok(()),
            };
        }
        if self.add_entry(letter, most).await? {
            return Ok(());
        }
        self.store.delete(key).await?;
        Err(full(&format!("{} holds {most} messages (limits.mailbox)", letter.envelope.to)))
    }

    /// Says whether there was room.
    pub(super) async fn add_entry(&self, letter: &StoredMessage, most: u64) -> Result<bool, Error> {
        let Envelope { id, expires_at, .. } = letter.envelope;
        let entry = self.store.push(key("queue", &[&letter.queue()]), id, expires_at, most).await?;
        let Some(entry) = entry else { return Ok(false) };
        if letter.is_of_turn() {
            // So that it leaves its mailbox at once if it is withdrawn.
            let note = |letter: &mut StoredMessage| {
                letter.entry.get_or_insert(entry.clone());
                letter.changed = true;
            };
            self.update(id, note).await?;
        }
        self.index(letter, entry).await.map(|()| true)
    }
}
