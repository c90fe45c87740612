//! What a receiver, or an admin, can do with a message.

use std::time::Duration;

use uuid::Uuid;

use super::{Broker, Kind, State, StoredMessage, key, letter_key, no_such_message};
use crate::turn::{Error, ErrorCode, unix_millis};

/// A receiver, and the message that it means.
#[derive(Clone, Copy)]
pub struct Settler<'a> {
    pub id: Uuid,
    /// `None` for one who may read any mailbox.
    pub mailbox: Option<&'a str>,
    /// The delivery that it got, so that it cannot touch a later one.
    pub delivery: Option<u32>,
}

fn wrong_state(letter: &StoredMessage, needed: &str) -> Error {
    let (state, count): (&str, _) = (letter.state.into(), letter.deliveries);
    Error::new(
        ErrorCode::InvalidRequest,
        format!(
            "That needs {needed}. The message is {state}, and its `delivery_count` is {count}."
        ),
    )
}

impl Settler<'_> {
    /// A late answer is taken too, since the work is done; a late `nack` or `extend` is not.
    fn check(&self, letter: &StoredMessage, needs_lease: bool) -> Result<(), Error> {
        if self.mailbox.is_some_and(|own| own != letter.envelope.to) {
            return Err(no_such_message());
        }
        let is_own = self.delivery.is_none_or(|own| own == letter.deliveries);
        match letter.state {
            State::Leased if is_own => Ok(()),
            State::Queued | State::Done if is_own && !needs_lease && letter.most_deliveries > 0 => {
                Ok(())
            }
            _ => Err(wrong_state(letter, "a lease of yours")),
        }
    }
}

impl Broker {
    async fn settle(
        &self,
        settler: Settler<'_>,
        needs_lease: bool,
        change: impl Fn(&mut StoredMessage),
    ) -> Result<StoredMessage, Error> {
        let checked = |letter: &mut StoredMessage| {
            settler.check(letter, needs_lease).map(|()| change(letter))
        };
        let (letter, result) =
            self.change(settler.id, checked).await?.ok_or_else(no_such_message)?;
        result?;
        if let Some(entry) = letter.entry.as_ref().filter(|_| letter.is_open() && letter.changed) {
            self.store.hide(entry, letter.until).await?;
        }
        Ok(letter)
    }

    pub async fn ack(&self, settler: Settler<'_>) -> Result<StoredMessage, Error> {
        self.settle(settler, false, |letter| {
            if letter.is_open() {
                letter.end(State::Done, Some(&letter.queue()));
            }
        })
        .await
    }

    pub async fn nack(
        &self,
        settler: Settler<'_>,
        pause: Duration,
    ) -> Result<StoredMessage, Error> {
        self.settle(settler, true, |letter| {
            letter.note("nacked", Some(&letter.queue()));
            letter.release(unix_millis() + pause.as_millis() as u64);
        })
        .await
    }

    pub async fn extend(
        &self,
        settler: Settler<'_>,
        lease: Duration,
    ) -> Result<StoredMessage, Error> {
        self.settle(settler, true, |letter| {
            (letter.until, letter.changed) = (unix_millis() + lease.as_millis() as u64, true);
        })
        .await
    }

    /// The reply is stored first, so the message may come again after it. The first reply stands.
    pub async fn reply(&self, settler: Settler<'_>, body: String) -> Result<StoredMessage, Error> {
        let request = self.settle(settler, false, |_| ()).await?;
        if request.envelope.is_reply() {
            let message = "A reply takes no reply. Acknowledge it, and send a new message.";
            return Err(Error::new(ErrorCode::InvalidRequest, message));
        }
        let reply = request.reply(Kind::Reply, &request.envelope.reply_to, body);
        let first = self.store.get::<StoredMessage>(letter_key(reply.envelope.id)).await?.0;
        if first.is_none() || request.is_open() {
            self.send_reply(&request, reply.clone()).await?;
        }
        match self.ack(Settler { delivery: None, ..settler }).await {
            Err(error) if error.code == ErrorCode::StoreUnavailable => Err(error),
            _ if first.is_some_and(|first| first.digest != reply.digest) => {
                let message = "The message has had another reply, and this one was not sent.";
                Err(Error::new(ErrorCode::IdempotencyConflict, message))
            }
            _ => Ok(reply),
        }
    }

    /// Gives back a message that nothing was done with. That delivery does not count.
    pub async fn put_back(
        &self,
        settler: Settler<'_>,
        pause: Duration,
    ) -> Result<StoredMessage, Error> {
        self.settle(settler, true, |letter| {
            letter.note("put back", None);
            letter.deliveries -= 1;
            letter.release(unix_millis() + pause.as_millis() as u64);
        })
        .await
    }

    pub async fn give_up(
        &self,
        settler: Settler<'_>,
        error: &Error,
    ) -> Result<StoredMessage, Error> {
        self.settle(settler, true, |letter| letter.fail_with(error)).await
    }

    /// Takes back the message of a turn that has been stopped.
    pub async fn withdraw(&self, id: Uuid) -> Result<(), Error> {
        let expire = |letter: &mut StoredMessage| {
            if letter.is_open() {
                let state = if letter.is_copied() { State::Done } else { State::Expired };
                letter.end(state, Some(&letter.envelope.from.clone()));
            }
        };
        self.change(id, expire).await.map(drop)
    }

    /// The oldest dead messages of a mailbox.
    pub async fn dead(&self, mailbox: &str, most: usize) -> Result<Vec<StoredMessage>, Error> {
        let mut letters = Vec::new();
        for entry in self.store.peek(key("dead", &[mailbox]), 0, most).await? {
            match self.letter(entry.item).await?.filter(|letter| letter.state == State::Dead) {
                Some(letter) => letters.push(letter),
                None => self.store.remove(&entry).await?,
            }
        }
        Ok(letters)
    }

    /// Ends a dead message for good. `None` if it is not dead.
    pub async fn drop_dead(&self, id: Uuid, by: &str) -> Result<Option<StoredMessage>, Error> {
        let end = |letter: &mut StoredMessage| {
            let entry = letter.dead_entry.take()?;
            letter.failure = None;
            letter.end(State::Done, Some(by));
            Some(entry)
        };
        let Some((letter, Some(entry))) = self.update(id, end).await? else { return Ok(None) };
        self.store.remove(&entry).await.map(|()| Some(letter))
    }

    /// It gets as long as it had at first, and a place at the end, outside its thread's order.
    pub async fn requeue(&self, id: Uuid, by: &str) -> Result<StoredMessage, Error> {
        let dead = self.letter(id).await?.ok_or_else(no_such_message)?;
        let revive = |letter: &mut StoredMessage| {
            if letter.state != State::Dead {
                return Err(wrong_state(letter, "a dead message"));
            }
            let (now, envelope) = (unix_millis(), &mut letter.envelope);
            envelope.expires_at = now + envelope.expires_at.saturating_sub(envelope.created_at);
            envelope.created_at = now;
            (letter.state, letter.deliveries, letter.until, letter.life) =
                (State::Queued, 0, 0, letter.life + 1);
            (letter.failure, letter.entry, letter.dead_entry) = (None, None, None);
            letter.note("requeued", Some(by));
            Ok(())
        };
        let (letter, result) = self.change(id, revive).await?.ok_or_else(no_such_message)?;
        result?;
        self.add_entry(&letter, u64::MAX).await?;
        if let Some(entry) = &dead.dead_entry {
            self.store.remove(entry).await?;
        }
        Ok(letter)
    }
}
