//! The front of each of the embedded store's queues, in memory. All entries are on disk.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::KeyId;
use super::queue::{QueueDepth, VISIBILITY_TIMEOUT};
use crate::stored::{EmbeddedQueueEntry, QueueEntry};
use crate::turn::unix_millis;

/// How many entries of a queue are loaded before they are asked for.
pub const READ_AHEAD: usize = 256;
/// An entry that is hidden stays in memory. With this many in a queue, the ones behind them wait.
const MAX_LOADED: usize = 100_000;

#[derive(Default)]
pub struct MemoryQueues {
    by_id: HashMap<KeyId, Queue>,
    /// Each loaded entry, and the time from which it can be pulled.
    by_sequence: BTreeMap<u64, (EmbeddedQueueEntry, u64)>,
}

#[derive(Default)]
struct Queue {
    loaded: BTreeSet<u64>,
    by_visible_at: BTreeSet<(u64, u64)>,
    /// How many entries are only on disk. They all come after `last_loaded`.
    unloaded: u64,
    last_loaded: u64,
    head_changed: Arc<Notify>,
}

impl MemoryQueues {
    /// Forgets all entries. Those who wait on a queue go on waiting.
    pub fn clear(&mut self) {
        self.by_sequence.clear();
        for queue in self.by_id.values_mut() {
            *queue = Queue { head_changed: queue.head_changed.clone(), ..Queue::default() };
        }
    }

    pub fn loaded_entry(&self, sequence: u64) -> Option<EmbeddedQueueEntry> {
        Some(self.by_sequence.get(&sequence)?.0)
    }

    /// An entry that is not loaded stays visible.
    pub fn set_visible_at(&mut self, sequence: u64, time: u64) {
        let Some((stored, visible_at)) = self.by_sequence.get_mut(&sequence) else { return };
        let queue = self.by_id.entry(stored.queue).or_default();
        queue.by_visible_at.remove(&(std::mem::replace(visible_at, time), sequence));
        queue.by_visible_at.insert((time, sequence));
        if queue.by_visible_at.first() == Some(&(time, sequence)) {
            queue.head_changed.notify_waiters();
        }
    }

    /// Adds an entry at the end of its queue.
    pub fn add(&mut self, sequence: u64, stored: EmbeddedQueueEntry) {
        let queue = self.by_id.entry(stored.queue).or_default();
        queue.unloaded += 1;
        if queue.unloaded == 1 && queue.loaded.len() < READ_AHEAD {
            self.load(sequence, stored);
        } else {
            queue.head_changed.notify_waiters();
        }
    }

    /// Takes the first of a queue's entries that are only on disk.
    pub fn load(&mut self, sequence: u64, stored: EmbeddedQueueEntry) {
        let queue = self.by_id.entry(stored.queue).or_default();
        (queue.unloaded, queue.last_loaded) = (queue.unloaded.saturating_sub(1), sequence);
        queue.loaded.insert(sequence);
        self.by_sequence.insert(sequence, (stored, 0));
        // The clock may have been set back since the entry was pushed.
        self.set_visible_at(sequence, stored.pushed.min(unix_millis()));
    }

    /// The sequence number after which to load more, if that is needed to have `visible` entries
    /// that can be pulled, or to have any entry at all.
    pub fn load_after(&self, id: KeyId, visible: usize) -> Option<u64> {
        let queue =
            self.by_id.get(&id).filter(|it| it.unloaded > 0 && it.loaded.len() < MAX_LOADED)?;
        let has_enough =
            queue.by_visible_at.range(..(unix_millis() + 1, 0)).take(visible).count() == visible;
        (!has_enough || queue.loaded.is_empty()).then_some(queue.last_loaded)
    }

    pub fn remove(&mut self, sequence: u64, id: KeyId) {
        let queue = self.by_id.entry(id).or_default();
        let Some((_, visible_at)) = self.by_sequence.remove(&sequence) else {
            queue.unloaded = queue.unloaded.saturating_sub(1);
            return;
        };
        queue.loaded.remove(&sequence);
        queue.by_visible_at.remove(&(visible_at, sequence));
    }

    /// Notified when there may be a new entry to pull.
    pub fn head_changed(&mut self, id: KeyId) -> Arc<Notify> {
        self.by_id.entry(id).or_default().head_changed.clone()
    }

    /// Hides and returns the visible entries, with the time until the first entry is visible.
    pub fn pull(&mut self, id: KeyId, limit: usize) -> (Vec<QueueEntry>, Duration) {
        let now = unix_millis();
        let by_time = &self.by_id.entry(id).or_default().by_visible_at;
        let until_next = by_time.first().map_or(u64::MAX, |(time, _)| time.saturating_sub(now));
        let visible: Vec<_> =
            by_time.range(..(now + 1, 0)).take(limit).map(|each| each.1).collect();
        let hidden_until = now + VISIBILITY_TIMEOUT.as_millis() as u64;
        visible.iter().for_each(|sequence| self.set_visible_at(*sequence, hidden_until));
        let entry = |sequence| Some(self.loaded_entry(sequence)?.at(sequence));
        (visible.into_iter().filter_map(entry).collect(), Duration::from_millis(until_next))
    }

    /// The queue has no entry up to this sequence number. On disk, those are tombstones.
    pub fn empty_until(&self, id: KeyId) -> u64 {
        let Some(queue) = self.by_id.get(&id) else { return 0 };
        queue.loaded.first().map_or(queue.last_loaded, |first| first - 1)
    }

    /// The age is known only if an entry is loaded.
    pub fn depth(&self, id: KeyId) -> QueueDepth {
        let Some(queue) = self.by_id.get(&id) else { return QueueDepth::default() };
        let first = queue.loaded.first().and_then(|first| self.loaded_entry(*first));
        let entries = queue.loaded.len() as u64 + queue.unloaded;
        QueueDepth { entries, oldest: first.map(|first| first.pushed) }
    }
}
