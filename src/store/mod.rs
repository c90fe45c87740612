//! Expiring key-values with compare-and-set. The store does not know what the values mean.

mod directory;
mod embedded;
mod tables;

use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::digest::Digest;
use crate::turn::{Code, Error};
use embedded::{Embedded, Request};

/// A digest of a record's kind and names, so that keys have one size and hold no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key([u8; 16]);

impl Key {
    pub fn new(kind: &str, names: &[&[u8]]) -> Self {
        Self(Digest::of([kind.as_bytes()].iter().chain(names)).bytes())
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

/// A full store drops records in this order, and within a rank those nearest to their expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    Low = 0,
    Normal = 1,
    /// What keeps a turn from running twice. It is short-lived, and must not go early.
    Guard = 2,
}

#[derive(Clone, Copy, Debug)]
pub struct Keep {
    pub ttl: Duration,
    pub rank: Rank,
}

/// A cheap handle. A write that has returned survives `kill -9`.
#[derive(Clone)]
pub struct Store(Embedded);

impl Store {
    /// Opens or creates the store in `dir`, holding at most `capacity` bytes of records.
    pub async fn open(dir: &Path, capacity: u64) -> anyhow::Result<Self> {
        Embedded::open(dir, capacity).await.map(Self)
    }

    /// An error from the last write that failed, until the store has been opened again.
    pub fn health(&self) -> Result<(), Error> {
        self.0.health()
    }

    /// The record, with the condition under which a write replaces just what was read.
    pub async fn get<T: DeserializeOwned>(&self, key: Key) -> Result<(Option<T>, Expect), Error> {
        let Some((bytes, revision)) = self.0.ask(Request::Get(key)).await? else {
            return Ok((None, Expect::Absent));
        };
        let value = rmp_serde::from_slice(&bytes).map_err(unavailable)?;
        Ok((Some(value), Expect::Revision(revision)))
    }

    /// Returns the new revision, or `None` if `expect` did not hold and nothing was written.
    pub async fn put<T: Serialize>(
        &self,
        key: Key,
        value: &T,
        keep: Keep,
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        // Named fields let a later release add to a record without a migration.
        let mut bytes = Vec::with_capacity(256);
        rmp_serde::encode::write_named(&mut bytes, value).map_err(unavailable)?;
        let done = self.0.ask(Request::Put(key, bytes, keep, expect)).await?;
        Ok(done.map(|(_, revision)| revision))
    }

    pub async fn delete(&self, key: Key) -> Result<(), Error> {
        self.0.ask(Request::Delete(key)).await.map(drop)
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    let message = "The gateway cannot use its session store; its disk may be full. See its log.";
    Error::new(Code::StoreUnavailable, message).with_detail(cause)
}
