//! The entries of all queues, in the keyspace `order`. Numbers have 8 bytes.
//!
//! | Key | Value |
//! |---|---|
//! | `q`, sequence number | the entry, in MessagePack |
//! | `m`, queue (16 bytes), sequence number | the same |
//! | `d`, due time, sequence number | the same |
//! | `indexed` | empty; it says that each `q` has its `m` and `d` |

use anyhow::{Context, Result};
use fjall::{Guard, OwnedWriteBatch};

use super::Tables;
use crate::store::KeyId;
use crate::store::queue::OVERDUE_BATCH_SIZE;
use crate::stored::{EmbeddedQueueEntry, QueueEntry};

const INDEXED: &str = "indexed";
const ENTRIES_PER_MIGRATION_STEP: usize = 10_000;

fn by_sequence(sequence: u64) -> Vec<u8> {
    [b"q", &sequence.to_be_bytes()[..]].concat()
}

fn by_queue(queue: KeyId, sequence: u64) -> Vec<u8> {
    [b"m", &queue[..], &sequence.to_be_bytes()].concat()
}

fn by_due(due: u64, sequence: u64) -> Vec<u8> {
    [b"d", &due.to_be_bytes()[..], &sequence.to_be_bytes()].concat()
}

fn parse(found: Guard) -> Result<(u64, EmbeddedQueueEntry)> {
    let (key, value) = found.into_inner()?;
    let sequence = u64::from_be_bytes(*key.last_chunk().context("a queue entry is cut short")?);
    Ok((sequence, rmp_serde::from_slice(&value)?))
}

impl Tables {
    /// Returns the entry's sequence number.
    pub fn push(&mut self, entry: EmbeddedQueueEntry) -> u64 {
        self.revision += 1;
        self.queue_changes.insert(self.revision, (entry, true));
        self.due_scan_start = self.due_scan_start.min(entry.due);
        self.revision
    }

    pub fn remove_entry(&mut self, sequence: u64, entry: EmbeddedQueueEntry) {
        self.queue_changes.insert(sequence, (entry, false));
    }

    pub fn entry(&self, sequence: u64) -> Result<Option<EmbeddedQueueEntry>> {
        if let Some((entry, added)) = self.queue_changes.get(&sequence) {
            return Ok(added.then_some(*entry));
        }
        let stored = self.order.get(by_sequence(sequence))?;
        Ok(stored.map(|value| rmp_serde::from_slice(&value)).transpose()?)
    }

    pub fn entries_after(
        &mut self,
        queue: KeyId,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, EmbeddedQueueEntry)>> {
        self.write_changes()?;
        let range = by_queue(queue, after.saturating_add(1))..=by_queue(queue, u64::MAX);
        self.order.range(range).take(limit).map(parse).collect()
    }

    pub fn overdue_entries(&mut self, now: u64) -> Result<Vec<QueueEntry>> {
        self.write_changes()?;
        let range = by_due(self.due_scan_start.min(now), 0)..by_due(now, 0);
        let due: Vec<_> =
            self.order.range(range).take(OVERDUE_BATCH_SIZE).map(parse).collect::<Result<_>>()?;
        self.due_scan_start = due.first().map_or(now, |(_, first)| first.due);
        Ok(due.into_iter().map(|(sequence, entry)| entry.at(sequence)).collect())
    }

    pub fn all_entries(&self) -> impl Iterator<Item = Result<(u64, EmbeddedQueueEntry)>> + use<> {
        self.order.prefix("q").map(parse)
    }

    pub(super) fn write_queue_changes(&mut self, batch: &mut OwnedWriteBatch) -> Result<()> {
        for (sequence, (entry, added)) in self.queue_changes.drain() {
            let value = added.then(|| rmp_serde::to_vec(&entry)).transpose()?;
            for key in [
                by_sequence(sequence),
                by_queue(entry.queue, sequence),
                by_due(entry.due, sequence),
            ] {
                match &value {
                    Some(value) => batch.insert(&self.order, key, value),
                    None => batch.remove(&self.order, key),
                }
            }
        }
        Ok(())
    }

    /// Format 1 has only the `q` keys. After a crash, this starts again.
    pub(super) fn index_entries_of_format_1(&mut self) -> Result<()> {
        if self.order.contains_key(INDEXED)? {
            return Ok(());
        }
        for found in self.all_entries() {
            let (sequence, entry) = found?;
            self.queue_changes.insert(sequence, (entry, true));
            if self.queue_changes.len() >= ENTRIES_PER_MIGRATION_STEP {
                self.write_changes()?;
            }
        }
        self.write_changes()?;
        Ok(self.order.insert(INDEXED, [])?)
    }
}
