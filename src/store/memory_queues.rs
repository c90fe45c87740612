//! The embedded store's queues, in memory. Their entries are on disk too, and are read at start.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::KeyId;
use super::queue::{OVERDUE_BATCH_SIZE, QueueDepth, VISIBILITY_TIMEOUT};
use crate::stored::{EmbeddedQueueEntry, QueueEntry};
use crate::turn::unix_millis;

#[derive(Default)]
pub struct MemoryQueues {
    by_id: HashMap<KeyId, Queue>,
    /// Each entry, and the time from which it can be pulled.
    by_sequence: BTreeMap<u64, (EmbeddedQueueEntry, u64)>,
    by_due: BTreeSet<(u64, u64)>,
}

#[derive(Default)]
struct Queue {
    sequences: BTreeSet<u64>,
    by_visible_at: BTreeSet<(u64, u64)>,
    head_changed: Arc<Notify>,
}

impl MemoryQueues {
    fn entry(&self, sequence: u64) -> Option<QueueEntry> {
        let item = self.by_sequence.get(&sequence)?.0.item;
        Some(QueueEntry { item, sequence, ack_subject: None })
    }

    pub fn set_visible_at(&mut self, sequence: u64, time: u64) {
        let Some((stored, visible_at)) = self.by_sequence.get_mut(&sequence) else { return };
        let queue = self.by_id.entry(stored.queue).or_default();
        queue.by_visible_at.remove(&(std::mem::replace(visible_at, time), sequence));
        queue.by_visible_at.insert((time, sequence));
        if queue.by_visible_at.first() == Some(&(time, sequence)) {
            queue.head_changed.notify_waiters();
        }
    }

    pub fn add(&mut self, sequence: u64, stored: EmbeddedQueueEntry) {
        self.by_id.entry(stored.queue).or_default().sequences.insert(sequence);
        self.by_due.insert((stored.due, sequence));
        self.by_sequence.insert(sequence, (stored, 0));
        // The clock may have been set back since the entry was pushed.
        self.set_visible_at(sequence, stored.pushed.min(unix_millis()));
    }

    pub fn remove(&mut self, sequence: u64) {
        let Some((stored, visible_at)) = self.by_sequence.remove(&sequence) else { return };
        self.by_due.remove(&(stored.due, sequence));
        let queue = self.by_id.entry(stored.queue).or_default();
        queue.sequences.remove(&sequence);
        queue.by_visible_at.remove(&(visible_at, sequence));
    }

    /// Notified when another entry becomes the first that can be pulled.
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
        let entries = visible.into_iter().filter_map(|sequence| self.entry(sequence)).collect();
        (entries, Duration::from_millis(until_next))
    }

    pub fn peek(&self, id: KeyId, after: u64, limit: usize) -> Vec<QueueEntry> {
        let Some(queue) = self.by_id.get(&id) else { return Vec::new() };
        let sequences = queue.sequences.range(after.saturating_add(1)..);
        sequences.take(limit).filter_map(|sequence| self.entry(*sequence)).collect()
    }

    pub fn depth(&self, id: KeyId) -> QueueDepth {
        let Some(queue) = self.by_id.get(&id) else { return QueueDepth::default() };
        let first = queue.sequences.first().and_then(|first| self.by_sequence.get(first));
        QueueDepth { entries: queue.sequences.len() as u64, oldest: first.map(|it| it.0.pushed) }
    }

    pub fn overdue(&self) -> Vec<QueueEntry> {
        let due = self.by_due.range(..(unix_millis(), 0)).take(OVERDUE_BATCH_SIZE);
        due.filter_map(|(_, sequence)| self.entry(*sequence)).collect()
    }
}
