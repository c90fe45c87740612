//! The embedded store's layout on disk, in fjall. The clock is a parameter, in Unix milliseconds.
//!
//! | Keyspace | Key | Value |
//! |---|---|---|
//! | `records` | key | eviction class (1 byte), deadline (8), revision (8), value |
//! | `order` | eviction class, deadline, key | empty |
//! | `order` | `totals` | bytes in each evictable class, the last revision, bytes never evicted; 8 bytes each |
//! | `order` | `q`, sequence number (8) | a queue's entry, in MessagePack |

use std::collections::HashMap;
use std::ops::Bound;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use fjall::{Database, Keyspace};

use super::EvictionClass::{self, Coordination, Low, NeverEvicted, Normal};
use super::{Key, KeyId, Retention, Revision, WriteIf, database};
use crate::stored::EmbeddedQueueEntry;

/// What a record costs beside its value: its key, header and entry in `order`.
const OVERHEAD_BYTES: u64 = 64;
/// Bounds one step of expiry or eviction, so that it never delays turns for long.
const REMOVALS_PER_STEP: usize = 512;
/// The share of a full store that is safe from eviction, by class. Without one for `Low`, a new
/// conversation would be evicted before its second turn.
const RESERVED_TENTHS: [(EvictionClass, u64); 3] = [(Low, 1), (Normal, 4), (Coordination, 5)];
const CLASSES: [EvictionClass; 4] = [Low, Normal, Coordination, NeverEvicted];
const QUEUE_PREFIX: &[u8] = b"q";
/// Small enough that fjall does not compress it away.
const TEST_RECORD_BYTES: usize = 4000;

/// A record's position in `order`: eviction class, then deadline. The lowest is removed first.
type Position = [u8; 9];

#[derive(Clone)]
struct Record {
    position: Position,
    revision: Revision,
    value: Vec<u8>,
}

impl Record {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (position, rest) = bytes.split_first_chunk()?;
        let (revision, value) = rest.split_first_chunk()?;
        let revision = Revision(u64::from_be_bytes(*revision));
        Some(Self { position: *position, revision, value: value.to_vec() })
    }

    fn to_bytes(&self) -> Vec<u8> {
        [&self.position[..], &self.revision.0.to_be_bytes(), &self.value].concat()
    }

    fn class(&self) -> usize {
        usize::from(self.position[0]).min(NeverEvicted as usize)
    }

    fn is_unexpired(&self, now: u64) -> bool {
        self.position[1..] > now.to_be_bytes()[..]
    }

    fn size(&self) -> u64 {
        self.value.len() as u64 + OVERHEAD_BYTES
    }
}

fn position(class: EvictionClass, deadline: u64) -> Position {
    let mut position = [class as u8; 9];
    position[1..].copy_from_slice(&deadline.to_be_bytes());
    position
}

struct PendingWrite {
    /// The position of the version on disk, if there is one.
    old_position: Option<Position>,
    record: Option<Record>,
}

pub struct Tables {
    db: Database,
    records: Keyspace,
    order: Keyspace,
    changes: HashMap<KeyId, PendingWrite>,
    /// Queue entries to write at the next commit, by sequence number. `None` removes one.
    queue_changes: HashMap<u64, Option<EmbeddedQueueEntry>>,
    /// For each class, `order` has only tombstones before this position, so scans start here.
    scan_starts: [Position; 4],
    capacity: u64,
    /// Bytes stored, by eviction class.
    sizes: [u64; 4],
    revision: u64,
}

impl Tables {
    pub fn open(dir: &Path, capacity: u64) -> Result<Self> {
        let (db, records, order) = database::open(dir)?;
        let totals = order.get("totals")?.unwrap_or_default();
        let total = |at| totals.as_chunks().0.get(at).copied().map_or(0, u64::from_be_bytes);
        let (sizes, revision) = ([0, 1, 2, 4].map(total), total(3));
        Ok(Self {
            records,
            order,
            db,
            changes: HashMap::new(),
            queue_changes: HashMap::new(),
            scan_starts: CLASSES.map(|class| position(class, 0)),
            capacity,
            sizes,
            revision,
        })
    }

    /// Checks that the disk takes writes, by writing a record that has already expired.
    pub fn check_writable(mut self) -> Result<Self> {
        let key = Key::new("proof", &[]);
        let retention = Retention { ttl: Duration::ZERO, eviction: Low };
        self.put(key.id, vec![0; TEST_RECORD_BYTES], retention, WriteIf::Always, 0)?;
        self.commit().map(|()| self)
    }

    pub fn get(&self, key: KeyId, now: u64) -> Result<Option<(Vec<u8>, Revision)>> {
        let record = self.read(key)?.filter(|record| record.is_unexpired(now));
        Ok(record.map(|record| (record.value, record.revision)))
    }

    pub fn put(
        &mut self,
        key: KeyId,
        value: Vec<u8>,
        retention: Retention,
        condition: WriteIf,
        now: u64,
    ) -> Result<Option<Revision>> {
        let old = self.read(key)?;
        let live = old.as_ref().filter(|old| old.is_unexpired(now));
        let found = live.map_or(WriteIf::Absent, |old| WriteIf::Revision(old.revision));
        if condition != WriteIf::Always && condition != found {
            return Ok(None);
        }
        let ttl = u64::try_from(retention.ttl.as_millis()).unwrap_or(u64::MAX);
        let position = position(retention.eviction, now.saturating_add(ttl).min(u64::MAX - 1));
        self.revision += 1;
        let revision = Revision(self.revision);
        self.stage(key, old, Some(Record { position, revision, value }));
        Ok(Some(revision))
    }

    pub fn delete(&mut self, key: KeyId) -> Result<()> {
        if let Some(old) = self.read(key)? {
            self.stage(key, Some(old), None);
        }
        Ok(())
    }

    pub fn has_room(&self) -> bool {
        self.sizes[NeverEvicted as usize] < self.capacity
    }

    /// Returns the entry's sequence number.
    pub fn push(&mut self, entry: EmbeddedQueueEntry) -> u64 {
        self.revision += 1;
        self.queue_changes.insert(self.revision, Some(entry));
        self.revision
    }

    pub fn remove_entry(&mut self, sequence: u64) {
        self.queue_changes.insert(sequence, None);
    }

    pub fn for_each_entry(&self, mut visit: impl FnMut(u64, EmbeddedQueueEntry)) -> Result<()> {
        for entry in self.order.prefix(QUEUE_PREFIX) {
            let (key, value) = entry.into_inner()?;
            let sequence = u64::from_be_bytes(key[QUEUE_PREFIX.len()..].try_into()?);
            visit(sequence, rmp_serde::from_slice(&value)?);
        }
        Ok(())
    }

    /// Removes some expired records, and says whether it found any.
    pub fn sweep(&mut self, now: u64) -> Result<bool> {
        self.write_changes()?;
        CLASSES.iter().try_fold(false, |any, class| Ok(self.remove_first(*class, now, 0)? || any))
    }

    /// Writes the changes, then makes room if the store is over its capacity.
    pub fn commit(&mut self) -> Result<()> {
        self.write_changes()?;
        for (class, tenths) in RESERVED_TENTHS {
            let others = self.sizes[..RESERVED_TENTHS.len()].iter().sum::<u64>()
                - self.sizes[class as usize];
            let room = self.capacity.saturating_sub(others).max(self.capacity / 10 * tenths);
            while self.sizes[class as usize] > room && self.remove_first(class, u64::MAX, room)? {}
        }
        Ok(())
    }

    fn read(&self, key: KeyId) -> Result<Option<Record>> {
        if let Some(change) = self.changes.get(&key) {
            return Ok(change.record.clone());
        }
        let bytes = self.records.get(key)?;
        bytes.map(|bytes| Record::parse(&bytes).context("a record is cut short")).transpose()
    }

    fn stage(&mut self, key: KeyId, old: Option<Record>, new: Option<Record>) {
        if let Some(old) = &old {
            self.sizes[old.class()] = self.sizes[old.class()].saturating_sub(old.size());
        }
        if let Some(new) = &new {
            self.sizes[new.class()] += new.size();
        }
        let old_position = old.map(|old| old.position);
        self.changes.entry(key).or_insert(PendingWrite { old_position, record: None }).record = new;
    }

    /// Removes a class's records that expire before `deadline`, until `size` bytes are left.
    fn remove_first(&mut self, class: EvictionClass, deadline: u64, size: u64) -> Result<bool> {
        let start = self.scan_starts[class as usize];
        let due = (Bound::Included(start), Bound::Excluded(position(class, deadline).max(start)));
        for entry in self.order.range::<Position, _>(due).take(REMOVALS_PER_STEP) {
            if self.sizes[class as usize] <= size {
                break;
            }
            let entry = entry.key()?;
            let (position, key) =
                entry.split_first_chunk().context("an index entry is cut short")?;
            let key = key.try_into()?;
            self.scan_starts[class as usize] = *position;
            let old = self.read(key)?.context("an index entry has no record")?;
            self.stage(key, Some(old), None);
        }
        let found = !self.changes.is_empty();
        self.write_changes()?;
        Ok(found)
    }

    fn write_changes(&mut self) -> Result<()> {
        if self.changes.is_empty() && self.queue_changes.is_empty() {
            return Ok(());
        }
        let mut batch = self.db.batch();
        for (key, PendingWrite { old_position, record }) in self.changes.drain() {
            let order_key = |position: Position| [&position[..], &key].concat();
            // One batch must not both remove and insert a key.
            let new_position = record.as_ref().map(|record| record.position);
            if let Some(position) = old_position.filter(|old| Some(*old) != new_position) {
                batch.remove(&self.order, order_key(position));
            }
            match record {
                Some(record) => {
                    let start = &mut self.scan_starts[record.class()];
                    *start = record.position.min(*start);
                    batch.insert(&self.order, order_key(record.position), []);
                    batch.insert(&self.records, key, record.to_bytes());
                }
                None => batch.remove(&self.records, key),
            }
        }
        for (sequence, entry) in self.queue_changes.drain() {
            let key = [QUEUE_PREFIX, &sequence.to_be_bytes()].concat();
            match entry {
                Some(entry) => batch.insert(&self.order, key, rmp_serde::to_vec(&entry)?),
                None => batch.remove(&self.order, key),
            }
        }
        // In a keyspace of their own, the totals would never be flushed, and no journal deleted.
        let [low, normal, coordination, never_evicted] = self.sizes;
        let totals =
            [low, normal, coordination, self.revision, never_evicted].map(u64::to_be_bytes);
        batch.insert(&self.order, "totals", totals.as_flattened());
        Ok(batch.commit()?)
    }
}

#[cfg(test)]
mod tests;
