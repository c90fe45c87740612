//! The embedded store's layout on disk, in fjall. The clock is a parameter, in Unix milliseconds.
//!
//! | Keyspace | Key | Value |
//! |---|---|---|
//! | `records` | key | rank (1 byte), deadline (8), revision (8), value |
//! | `order` | rank, deadline, key | empty |
//! | `order` | `totals` | bytes held in the first three ranks, the last revision, bytes kept; 8 bytes each |
//! | `order` | `q`, sequence number (8) | a queue's entry, in MessagePack |

use std::collections::HashMap;
use std::ops::Bound;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use fjall::{Database, Keyspace};

use super::backlog::Queued;
use super::{EvictionClass, Expect, Id, Key, Retention, Revision, database};

const HEADER: usize = 17;
/// What a record costs beside its value: its key, header and entry in `order`.
const OVERHEAD: u64 = 64;
/// Removals in one step, so that clearing up never holds turns back for long.
const REMOVALS_PER_STEP: usize = 512;
/// The tenths of a full store that each rank may keep. Without a share for `Low`, no new
/// conversation would get to its second turn.
const SHARES: [(EvictionClass, u64); 3] =
    [(EvictionClass::Low, 1), (EvictionClass::Normal, 4), (EvictionClass::Guard, 5)];
const RANKS: [EvictionClass; 4] =
    [EvictionClass::Low, EvictionClass::Normal, EvictionClass::Guard, EvictionClass::Kept];
const QUEUED: &[u8] = b"q";
/// Small enough that fjall does not compress it away.
const PROOF_BYTES: usize = 4000;

/// Rank, then deadline: the order in which records go.
type Place = [u8; 9];

#[derive(Clone)]
struct Record {
    place: Place,
    revision: Revision,
    value: Vec<u8>,
}

impl Record {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (place, rest) = bytes.split_first_chunk()?;
        let (revision, value) = rest.split_first_chunk()?;
        let revision = Revision(u64::from_be_bytes(*revision));
        Some(Self { place: *place, revision, value: value.to_vec() })
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEADER + self.value.len());
        bytes.extend(self.place);
        bytes.extend(self.revision.0.to_be_bytes());
        bytes.extend(&self.value);
        bytes
    }

    fn rank(&self) -> usize {
        usize::from(self.place[0]).min(EvictionClass::Kept as usize)
    }

    fn is_live(&self, now: u64) -> bool {
        self.place[1..] > now.to_be_bytes()[..]
    }

    fn size(&self) -> u64 {
        self.value.len() as u64 + OVERHEAD
    }
}

fn place(rank: EvictionClass, deadline: u64) -> Place {
    let mut place = [rank as u8; 9];
    place[1..].copy_from_slice(&deadline.to_be_bytes());
    place
}

/// A write that waits for the commit.
struct Change {
    /// Where the record on disk stands in `order`.
    stored_at: Option<Place>,
    record: Option<Record>,
}

pub struct Tables {
    db: Database,
    records: Keyspace,
    order: Keyspace,
    changes: HashMap<Id, Change>,
    /// Entries that wait for the commit, or with `None` their removal.
    queue_changes: HashMap<u64, Option<Queued>>,
    /// For each rank, `order` is empty before this place. Scans skip the tombstones there.
    floors: [Place; 4],
    capacity: u64,
    /// Bytes held, by rank.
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
            floors: RANKS.map(|rank| place(rank, 0)),
            capacity,
            sizes,
            revision,
        })
    }

    /// Shows that there is room to write, with a record that has expired already.
    pub fn proven(mut self) -> Result<Self> {
        let keep = Retention { ttl: Duration::ZERO, rank: EvictionClass::Low };
        self.put(Key::new("proof", &[]).id, vec![0; PROOF_BYTES], keep, Expect::Anything, 0)?;
        self.commit().map(|()| self)
    }

    pub fn get(&self, key: Id, now: u64) -> Result<Option<(Vec<u8>, Revision)>> {
        let record = self.read(key)?.filter(|record| record.is_live(now));
        Ok(record.map(|record| (record.value, record.revision)))
    }

    pub fn put(
        &mut self,
        key: Id,
        value: Vec<u8>,
        keep: Retention,
        expect: Expect,
        now: u64,
    ) -> Result<Option<Revision>> {
        let old = self.read(key)?;
        let live = old.as_ref().filter(|old| old.is_live(now));
        let found = live.map_or(Expect::Absent, |old| Expect::Revision(old.revision));
        if expect != Expect::Anything && expect != found {
            return Ok(None);
        }
        let ttl = u64::try_from(keep.ttl.as_millis()).unwrap_or(u64::MAX);
        let place = place(keep.rank, now.saturating_add(ttl).min(u64::MAX - 1));
        self.revision += 1;
        let revision = Revision(self.revision);
        self.stage(key, old, Some(Record { place, revision, value }));
        Ok(Some(revision))
    }

    pub fn delete(&mut self, key: Id) -> Result<()> {
        if let Some(old) = self.read(key)? {
            self.stage(key, Some(old), None);
        }
        Ok(())
    }

    pub fn has_room(&self) -> bool {
        self.sizes[EvictionClass::Kept as usize] < self.capacity
    }

    /// Returns the entry's sequence number.
    pub fn push(&mut self, queued: Queued) -> u64 {
        self.revision += 1;
        self.queue_changes.insert(self.revision, Some(queued));
        self.revision
    }

    pub fn remove_entry(&mut self, sequence: u64) {
        self.queue_changes.insert(sequence, None);
    }

    pub fn entries(&self) -> impl Iterator<Item = Result<(u64, Queued)>> {
        self.order.prefix(QUEUED).map(|entry| {
            let (key, value) = entry.into_inner()?;
            Ok((
                u64::from_be_bytes(key[QUEUED.len()..].try_into()?),
                rmp_serde::from_slice(&value)?,
            ))
        })
    }

    /// Removes some expired records, and says whether it found any.
    pub fn sweep(&mut self, now: u64) -> Result<bool> {
        self.write_changes()?;
        RANKS.iter().try_fold(false, |found, rank| Ok(self.remove_first(*rank, now, 0)? || found))
    }

    /// Writes the changes, then makes room if the store is over its capacity.
    pub fn commit(&mut self) -> Result<()> {
        self.write_changes()?;
        for (rank, tenths) in SHARES {
            let others = self.sizes[..SHARES.len()].iter().sum::<u64>() - self.sizes[rank as usize];
            let room = self.capacity.saturating_sub(others).max(self.capacity / 10 * tenths);
            while self.sizes[rank as usize] > room && self.remove_first(rank, u64::MAX, room)? {}
        }
        Ok(())
    }

    fn read(&self, key: Id) -> Result<Option<Record>> {
        if let Some(change) = self.changes.get(&key) {
            return Ok(change.record.clone());
        }
        let bytes = self.records.get(key)?;
        bytes.map(|bytes| Record::parse(&bytes).context("a record is cut short")).transpose()
    }

    fn stage(&mut self, key: Id, old: Option<Record>, new: Option<Record>) {
        if let Some(old) = &old {
            self.sizes[old.rank()] = self.sizes[old.rank()].saturating_sub(old.size());
        }
        if let Some(new) = &new {
            self.sizes[new.rank()] += new.size();
        }
        let stored_at = old.map(|old| old.place);
        self.changes.entry(key).or_insert(Change { stored_at, record: None }).record = new;
    }

    /// Removes the first records of a rank that are due before `deadline`, down to `size` bytes.
    fn remove_first(&mut self, rank: EvictionClass, deadline: u64, size: u64) -> Result<bool> {
        let floor = self.floors[rank as usize];
        let due = (Bound::Included(floor), Bound::Excluded(place(rank, deadline).max(floor)));
        for entry in self.order.range::<Place, _>(due).take(REMOVALS_PER_STEP) {
            if self.sizes[rank as usize] <= size {
                break;
            }
            let entry = entry.key()?;
            let (place, key) = entry.split_first_chunk().context("an index entry is cut short")?;
            let key = key.try_into()?;
            self.floors[rank as usize] = *place;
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
        for (key, Change { stored_at, record }) in self.changes.drain() {
            let entry = |place: Place| [&place[..], &key].concat();
            // One batch must not both remove and insert a key.
            let new_place = record.as_ref().map(|record| record.place);
            if let Some(place) = stored_at.filter(|place| Some(*place) != new_place) {
                batch.remove(&self.order, entry(place));
            }
            match record {
                Some(record) => {
                    let floor = &mut self.floors[record.rank()];
                    *floor = record.place.min(*floor);
                    batch.insert(&self.order, entry(record.place), []);
                    batch.insert(&self.records, key, record.to_bytes());
                }
                None => batch.remove(&self.records, key),
            }
        }
        for (sequence, queued) in self.queue_changes.drain() {
            let key = [QUEUED, &sequence.to_be_bytes()].concat();
            match queued {
                Some(queued) => batch.insert(&self.order, key, rmp_serde::to_vec(&queued)?),
                None => batch.remove(&self.order, key),
            }
        }
        // A keyspace of its own would never fill up, and so would hold on to every journal.
        let [low, normal, guard, kept] = self.sizes;
        let totals = [low, normal, guard, self.revision, kept].map(u64::to_be_bytes);
        batch.insert(&self.order, "totals", totals.as_flattened());
        Ok(batch.commit()?)
    }
}

#[cfg(test)]
mod tests;
