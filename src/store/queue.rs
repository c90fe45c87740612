//! Durable queues of ids. An entry stays until it is removed, and may be handed out many times.

use std::time::Duration;

use uuid::Uuid;

use super::tables::Tables;
use super::{Key, Result, Store};
use crate::stored::QueueEntry;

/// How long a pulled entry stays hidden, unless it is hidden again or removed.
pub const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(5);
pub const OVERDUE_BATCH_SIZE: usize = 256;

/// The new entry, or `None` if the queue is full.
pub type PushResult = Result<Option<QueueEntry>>;

#[derive(Clone, Copy, Default)]
pub struct QueueDepth {
    pub entries: u64,
    /// When the oldest entry was pushed, in Unix milliseconds.
    pub oldest: Option<u64>,
}

/// All times are in Unix milliseconds.
impl Store {
    /// Appends an entry that is overdue from `due` on, unless the queue has `limit` entries.
    pub async fn push(&self, queue: Key, item: Uuid, due: u64, limit: u64) -> PushResult {
        match self {
            Self::Embedded(store) => store.push(queue.id, item, due, limit).await,
            Self::Shared(store) => store.queues()?.push(queue.id, item, due, limit).await,
        }
    }

    /// Returns and hides the first visible entries. It may return none before `wait` is over.
    pub async fn pull(&self, queue: Key, limit: usize, wait: Duration) -> Result<Vec<QueueEntry>> {
        match self {
            Self::Embedded(store) => store.pull(queue.id, limit, wait).await,
            Self::Shared(store) => store.queues()?.pull(queue.id, limit, wait).await,
        }
    }

    /// Sets when a pulled entry is visible again. Only a hint: a restart may show it at once.
    pub async fn hide(&self, entry: &QueueEntry, until: u64) -> Result<()> {
        match self {
            Self::Embedded(store) => store.queues.lock().set_visible_at(entry.sequence, until),
            Self::Shared(store) => store.queues()?.hide(entry, until).await?,
        }
        Ok(())
    }

    pub async fn remove(&self, entry: &QueueEntry) -> Result<()> {
        match self {
            Self::Embedded(store) => store.remove(entry.sequence).await,
            Self::Shared(store) => store.queues()?.remove(entry).await,
        }
    }

    /// The entries after a sequence number, hidden or not.
    pub async fn peek(&self, queue: Key, after: u64, limit: usize) -> Result<Vec<QueueEntry>> {
        match self {
            Self::Embedded(store) => store.peek(queue.id, after, limit).await,
            Self::Shared(store) => store.queues()?.peek(queue.id, after, limit).await,
        }
    }

    pub async fn depth(&self, queue: Key) -> Result<QueueDepth> {
        match self {
            Self::Embedded(store) => store.depth(queue.id).await,
            Self::Shared(store) => store.queues()?.depth(queue.id).await,
        }
    }

    /// A batch of entries, of any queue, that are past their `due` time and not yet removed.
    pub async fn overdue(&self) -> Result<Vec<QueueEntry>> {
        match self {
            Self::Embedded(store) => store.run(Tables::overdue_entries).await,
            Self::Shared(store) => store.overdue().await,
        }
    }
}
