//! Durable queues of ids. An entry stays until it is removed, and may be handed out many times.

use std::time::Duration;

use uuid::Uuid;

use super::{Engine, Key, Store};
pub use crate::stored::Entry;
use crate::turn::Error;

/// How long an entry that was pulled stays hidden, if nothing more is said of it.
pub const HIDDEN_FOR: Duration = Duration::from_secs(5);
/// The most overdue entries that are handed out at once.
pub const OVERDUE_AT_ONCE: usize = 256;

#[derive(Clone, Copy, Default)]
pub struct Depth {
    pub entries: u64,
    /// When the first was pushed, in Unix milliseconds.
    pub oldest: Option<u64>,
}

/// All times are in Unix milliseconds.
impl Store {
    /// `None` if the queue has `most` entries already.
    pub async fn push(
        &self,
        queue: Key,
        item: Uuid,
        due: u64,
        most: u64,
    ) -> Result<Option<Entry>, Error> {
        match &self.0 {
            Engine::Embedded(store) => store.push(queue.id, item, due, most).await,
            Engine::Shared(store) => store.queues()?.push(queue.id, item, due, most).await,
        }
    }

    /// The first entries that are not hidden. It may give up before the `wait` is over.
    pub async fn pull(&self, queue: Key, most: usize, wait: Duration) -> Result<Vec<Entry>, Error> {
        match &self.0 {
            Engine::Embedded(store) => Ok(store.backlog.pull(queue.id, most, wait).await),
            Engine::Shared(store) => store.queues()?.pull(queue.id, most, wait).await,
        }
    }

    /// Hides an entry that was pulled until then, be that sooner or later than before. It is a
    /// hint: a restart may show the entry at once.
    pub async fn hide(&self, entry: &Entry, until: u64) -> Result<(), Error> {
        match &self.0 {
            Engine::Embedded(store) => store.backlog.hide(entry.sequence, until),
            Engine::Shared(store) => store.queues()?.hide(entry, until).await?,
        }
        Ok(())
    }

    pub async fn remove(&self, entry: &Entry) -> Result<(), Error> {
        match &self.0 {
            Engine::Embedded(store) => store.remove(entry.sequence).await,
            Engine::Shared(store) => store.queues()?.remove(entry).await,
        }
    }

    /// The entries after a sequence number, hidden or not.
    pub async fn peek(&self, queue: Key, after: u64, most: usize) -> Result<Vec<Entry>, Error> {
        match &self.0 {
            Engine::Embedded(store) => Ok(store.backlog.peek(queue.id, after, most)),
            Engine::Shared(store) => store.queues()?.peek(queue.id, after, most).await,
        }
    }

    pub async fn depth(&self, queue: Key) -> Result<Depth, Error> {
        match &self.0 {
            Engine::Embedded(store) => Ok(store.backlog.depth(queue.id)),
            Engine::Shared(store) => store.queues()?.depth(queue.id).await,
        }
    }

    /// Some entries, of any queue, that are past the time when they were `due`. They come again
    /// until they are removed.
    pub async fn overdue(&self) -> Result<Vec<Entry>, Error> {
        match &self.0 {
            Engine::Embedded(store) => Ok(store.backlog.overdue()),
            Engine::Shared(store) => store.overdue().await,
        }
    }

    /// Whether more records may be [kept](super::Rank::Kept). NATS has limits of its own.
    pub async fn has_room(&self) -> Result<bool, Error> {
        match &self.0 {
            Engine::Embedded(store) => store.has_room().await,
            Engine::Shared(_) => Ok(true),
        }
    }
}
