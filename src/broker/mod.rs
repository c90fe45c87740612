//! Mailboxes. It knows no keys, agents or HTTP: a mailbox is an address.
//!
//! A message's own record has the last word, and changes by compare-and-set, so it is never leased
//! twice at once. A queue entry only says when to look at it. The entry is removed last, so what a
//! crash leaves undone is done when it shows again.

mod correlation;
mod envelope;
mod letter;
mod receive;
mod send;
mod settle;
mod topic;

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use uuid::Uuid;

use crate::store::{Bucket, Depth, Entry, Key, Locks, Store};
use crate::turn::{Error, ErrorCode};
use correlation::Waiters;

pub use envelope::{Envelope, Kind, new_id};
pub use letter::{DAY_MS, State, StoredMessage, WEEK_MS};
pub use receive::ReceiveOptions;
pub use send::Receipt;
pub use settle::Settler;

/// The longest that anything is done under a lock.
const LOCK_TIME: Duration = Duration::from_secs(60);

pub struct Broker {
    store: Store,
    locks: Locks,
    bells: Waiters,
}

fn key(kind: &str, names: &[&str]) -> Key {
    let names: Vec<_> = names.iter().map(|name| name.as_bytes()).collect();
    Key::new(kind, &names).within(Bucket::Messages)
}

fn letter_key(id: Uuid) -> Key {
    let key = Key::new("message", &[id.as_bytes()]).within(Bucket::Messages);
    envelope::place_of(id).map_or(key, |place| key.at(place))
}

/// No address holds a slash.
fn queue_name(mailbox: &str, consumer: Option<&str>) -> String {
    consumer.map_or(mailbox.into(), |consumer| format!("{mailbox}/{consumer}"))
}

pub fn no_such_message() -> Error {
    Error::new(
        ErrorCode::NotFound,
        "There is no such message, or it is not yours, or it is too old.",
    )
}

impl Broker {
    pub fn new(store: Store) -> Self {
        Self { locks: Locks::new(&store), store, bells: Waiters::new() }
    }

    /// As it is now.
    pub async fn letter(&self, id: Uuid) -> Result<Option<StoredMessage>, Error> {
        Ok(self.change(id, |_| ()).await?.map(|(letter, ())| letter))
    }

    /// What waits in a mailbox, and how many of its messages are dead.
    pub async fn depth(&self, mailbox: &str) -> Result<(Depth, u64), Error> {
        let [open, dead] = ["queue", "dead"].map(|kind| self.store.depth(key(kind, &[mailbox])));
        tokio::try_join!(open, dead).map(|(open, dead)| (open, dead.entries))
    }

    /// Ends some messages whose time is up, and says whether there may be more.
    pub async fn sweep(&self) -> Result<bool, Error> {
        let overdue = self.store.overdue().await?;
        let swept = join_all(overdue.iter().map(|entry| self.discard(entry))).await;
        swept.into_iter().collect::<Result<(), _>>().map(|()| !overdue.is_empty())
    }

    /// Removes an entry that has had its day. Its message may have ended just before a crash.
    async fn discard(&self, entry: &Entry) -> Result<(), Error> {
        if let Some((letter, true)) =
            self.change(entry.item, |letter| !letter.is_open() && !letter.changed).await?
        {
            self.wind_up(&letter).await?;
        }
        self.store.remove(entry).await
    }

    /// Applies `change`, again if another has got in first. `None` if there is no such message.
    async fn update<T>(
        &self,
        id: Uuid,
        mut change: impl FnMut(&mut StoredMessage) -> T,
    ) -> Result<Option<(StoredMessage, T)>, Error> {
        loop {
            let (Some(mut letter), expect) =
                self.store.get::<StoredMessage>(letter_key(id)).await?
            else {
                return Ok(None);
            };
            let result = change(&mut letter);
            if !letter.changed
                || self.store.put(letter_key(id), &letter, letter.keep(), expect).await?.is_some()
            {
                return Ok(Some((letter, result)));
            }
        }
    }

    /// The same, after what time has done, and with what follows if the message ends.
    async fn change<T>(
        &self,
        id: Uuid,
        mut change: impl FnMut(&mut StoredMessage) -> T,
    ) -> Result<Option<(StoredMessage, T)>, Error> {
        let reviewed = |letter: &mut StoredMessage| {
            let was_open = letter.is_open();
            letter.review();
            (was_open, change(letter))
        };
        let Some((letter, (was_open, result))) = self.update(id, reviewed).await? else {
            return Ok(None);
        };
        if was_open && !letter.is_open() {
            self.wind_up(&letter).await?;
        }
        Ok(Some((letter, result)))
    }

    /// What follows a message's end. Each step may be done again.
    async fn wind_up(&self, letter: &StoredMessage) -> Result<(), Error> {
        if let Some((code, message)) =
            letter.failure.as_ref().filter(|_| letter.envelope.kind == Kind::Request)
        {
            let body = json!({"error": {"code": code, "message": message}}).to_string();
            let to = letter.sender.as_deref().unwrap_or_default();
            // Rare steps are boxed, or every change of a message would carry their futures.
            Box::pin(self.send_reply(letter, letter.reply(Kind::Failure, to, body))).await?;
        }
        if letter.state == State::Dead && letter.dead_entry.is_none() {
            Box::pin(self.bury(letter)).await?;
        }
        for waiter in &letter.waiters {
            self.store.hide(waiter, 0).await?;
        }
        self.unindex(letter).await?;
        match &letter.entry {
            Some(entry) => self.store.remove(entry).await,
            None => Ok(()),
        }
    }

    async fn bury(&self, letter: &StoredMessage) -> Result<(), Error> {
        let (id, graves) = (letter.envelope.id, key("dead", &[&letter.envelope.to]));
        let Some(entry) = self.store.push(graves, id, letter.until + WEEK_MS, u64::MAX).await?
        else {
            return Ok(());
        };
        let note = |now: &mut StoredMessage| {
            now.changed = now.state == State::Dead && now.dead_entry.is_none();
            now.dead_entry = Some(entry.clone());
        };
        match self.update(id, note).await? {
            Some((now, ())) if now.changed => Ok(()),
            _ => self.store.remove(&entry).await,
        }
    }
}
