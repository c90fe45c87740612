//! The embedded store's queues, in memory. Their entries are on disk too, and are read at start.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Id;
use super::queue::{Depth, Entry, HIDDEN_FOR, OVERDUE_AT_ONCE};
pub use crate::stored::Queued;
use crate::turn::unix_millis;

#[derive(Default)]
pub struct Backlog(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    by_id: HashMap<Id, Queue>,
    /// Each entry, and from when on it shows.
    by_sequence: BTreeMap<u64, (Queued, u64)>,
    by_due: BTreeSet<(u64, u64)>,
}

#[derive(Default)]
struct Queue {
    sequences: BTreeSet<u64>,
    by_showing: BTreeSet<(u64, u64)>,
    /// An entry has become the next to show.
    changed: Arc<Notify>,
}

impl Queues {
    fn entry(&self, sequence: u64) -> Option<Entry> {
        Some(Entry { item: self.by_sequence.get(&sequence)?.0.item, sequence, receipt: None })
    }

    fn show_at(&mut self, sequence: u64, time: u64) {
        let Some((queued, shows)) = self.by_sequence.get_mut(&sequence) else { return };
        let queue = self.by_id.entry(queued.queue).or_default();
        queue.by_showing.remove(&(std::mem::replace(shows, time), sequence));
        queue.by_showing.insert((time, sequence));
        if queue.by_showing.first() == Some(&(time, sequence)) {
            queue.changed.notify_waiters();
        }
    }
}

impl Backlog {
    pub fn add(&self, sequence: u64, queued: Queued) {
        let mut all = self.0.lock();
        all.by_id.entry(queued.queue).or_default().sequences.insert(sequence);
        all.by_due.insert((queued.due, sequence));
        all.by_sequence.insert(sequence, (queued, 0));
        // The clock may have been set back since.
        all.show_at(sequence, queued.pushed.min(unix_millis()));
    }

    pub fn remove(&self, sequence: u64) {
        let mut all = self.0.lock();
        let Some((queued, shows)) = all.by_sequence.remove(&sequence) else { return };
        all.by_due.remove(&(queued.due, sequence));
        let queue = all.by_id.entry(queued.queue).or_default();
        queue.sequences.remove(&sequence);
        queue.by_showing.remove(&(shows, sequence));
    }

    pub fn hide(&self, sequence: u64, until: u64) {
        self.0.lock().show_at(sequence, until);
    }

    pub async fn pull(&self, id: Id, most: usize, wait: Duration) -> Vec<Entry> {
        let changed = self.0.lock().by_id.entry(id).or_default().changed.clone();
        let woken = changed.notified();
        let (entries, next) = self.take(id, most);
        if !entries.is_empty() || wait.is_zero() {
            return entries;
        }
        let _ = tokio::time::timeout(wait.min(next), woken).await;
        self.take(id, most).0
    }

    /// Also says how long it is until the first entry shows.
    fn take(&self, id: Id, most: usize) -> (Vec<Entry>, Duration) {
        let (mut all, now) = (self.0.lock(), unix_millis());
        let showing = &all.by_id.entry(id).or_default().by_showing;
        let next = showing.first().map_or(u64::MAX, |(time, _)| time.saturating_sub(now));
        let shown: Vec<_> = showing.range(..(now + 1, 0)).take(most).map(|each| each.1).collect();
        shown.iter().for_each(|each| all.show_at(*each, now + HIDDEN_FOR.as_millis() as u64));
        (
            shown.into_iter().filter_map(|each| all.entry(each)).collect(),
            Duration::from_millis(next),
        )
    }

    pub fn peek(&self, id: Id, after: u64, most: usize) -> Vec<Entry> {
        let all = self.0.lock();
        let later = all
            .by_id
            .get(&id)
            .into_iter()
            .flat_map(|queue| queue.sequences.range(after.saturating_add(1)..));
        later.take(most).filter_map(|sequence| all.entry(*sequence)).collect()
    }

    pub fn depth(&self, id: Id) -> Depth {
        let all = self.0.lock();
        all.by_id.get(&id).map_or_else(Depth::default, |Queue { sequences, .. }| Depth {
            entries: sequences.len() as u64,
            oldest: sequences.first().and_then(|first| Some(all.by_sequence.get(first)?.0.pushed)),
        })
    }

    pub fn overdue(&self) -> Vec<Entry> {
        let all = self.0.lock();
        let due = all.by_due.range(..(unix_millis(), 0)).take(OVERDUE_AT_ONCE);
        due.filter_map(|(_, sequence)| all.entry(*sequence)).collect()
    }
}
