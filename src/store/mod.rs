//! Expiring key-values with compare-and-set, and queues. The store does not know what the values mean.

mod backlog;
mod database;
mod directory;
mod embedded;
mod jetstream;
mod locks;
mod queue;
mod tables;

#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::NatsConfig;
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode};
use embedded::Embedded;

pub use jetstream::{JetStream, PendingReply};
pub use locks::{Lock, Locks};
pub use queue::{Depth, Entry};

/// A digest of a record's kind and names, so that keys have one size and hold no text.
type Id = [u8; 16];

#[derive(Clone, Copy, Debug)]
pub struct Key {
    id: Id,
    bucket: Bucket,
}

/// NATS expires records by the bucket, so those with like lifetimes are kept together.
#[derive(Clone, Copy, Debug)]
pub enum Bucket {
    /// As long as `session_ttl`.
    Sessions,
    /// About a day.
    Results,
    /// About as long as a turn.
    Turns,
    /// A few weeks at most. Nothing is dropped to make room.
    Messages,
    /// Months. Nothing is dropped to make room.
    Routes,
}

impl Key {
    pub fn new(kind: &str, names: &[&[u8]]) -> Self {
        let id = Digest::of([kind.as_bytes()].iter().chain(names)).bytes();
        Self { id, bucket: Bucket::Sessions }
    }

    /// Records in like places lie together on disk, where they are cheap to read and to merge.
    pub fn at(mut self, place: [u8; 6]) -> Self {
        self.id[..6].copy_from_slice(&place);
        self
    }

    pub fn within(self, bucket: Bucket) -> Self {
        Self { bucket, ..self }
    }
}

/// Changes with every write of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revision(u64);

/// What a write needs to find in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Revision(Revision),
}

/// A full embedded store drops records in this order, and within a rank those nearest to their expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionClass {
    Low = 0,
    Normal = 1,
    /// What keeps a turn from running twice. It is short-lived, and must not go early.
    Guard = 2,
    /// Never dropped, and not counted against the others. See [`Store::has_room`].
    Kept = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub ttl: Duration,
    pub rank: EvictionClass,
}

/// A cheap handle. A write that has returned survives `kill -9`.
#[derive(Clone)]
pub struct Store(Engine);

#[derive(Clone)]
enum Engine {
    Embedded(Embedded),
    Shared(Arc<JetStream>),
}

impl Store {
    /// Opens or creates the store in `dir`, holding at most `capacity` bytes of records.
    pub async fn open(dir: &Path, capacity: u64) -> anyhow::Result<Self> {
        Ok(Self(Engine::Embedded(Embedded::open(dir, capacity).await?)))
    }

    /// The same in NATS. [`Self::health`] says whether that could be reached.
    pub async fn connect(config: NatsConfig, capacity: u64) -> Self {
        Self(Engine::Shared(JetStream::open(config, capacity).await))
    }

    /// Set if other gateways may be using it too.
    pub fn shared(&self) -> Option<&Arc<JetStream>> {
        match &self.0 {
            Engine::Embedded(_) => None,
            Engine::Shared(store) => Some(store),
        }
    }

    /// Why it cannot be written at the moment.
    pub fn health(&self) -> Result<(), Error> {
        match &self.0 {
            Engine::Embedded(store) => store.health(),
            Engine::Shared(store) => store.health(),
        }
    }

    /// The record, with the condition under which a write replaces just what was read.
    pub async fn get<T: DeserializeOwned>(&self, key: Key) -> Result<(Option<T>, Expect), Error> {
        let found = match &self.0 {
            Engine::Embedded(store) => store.get(key.id).await,
            Engine::Shared(store) => Box::pin(store.get(key)).await,
        };
        let Some((bytes, revision)) = found? else { return Ok((None, Expect::Absent)) };
        let value = rmp_serde::from_slice(&bytes).map_err(unavailable)?;
        Ok((Some(value), Expect::Revision(revision)))
    }

    /// Returns the new revision, or `None` if `expect` did not hold and nothing was written.
    pub async fn put<T: Serialize>(
        &self,
        key: Key,
        value: &T,
        keep: Retention,
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        // Named fields let a later release add to a record without a migration.
        let mut bytes = Vec::with_capacity(256);
        rmp_serde::encode::write_named(&mut bytes, value).map_err(unavailable)?;
        match &self.0 {
            Engine::Embedded(store) => store.put(key.id, bytes, keep, expect).await,
            Engine::Shared(store) => Box::pin(store.put(key, &bytes, keep.ttl, expect)).await,
        }
    }

    pub async fn delete(&self, key: Key) -> Result<(), Error> {
        match &self.0 {
            Engine::Embedded(store) => store.delete(key.id).await,
            Engine::Shared(store) => Box::pin(store.delete(key)).await,
        }
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    let message = "The gateway cannot use its session store; its disk may be full. See its log.";
    Error::new(ErrorCode::StoreUnavailable, message).with_detail(cause)
}
