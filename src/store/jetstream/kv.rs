//! One KV bucket, with what NATS 2.9 lacks: a deadline for each record, and values of any size.
//!
//! | Key | Value |
//! |---|---|
//! | the record's | deadline in Unix milliseconds (8 bytes), id of the write (16), count of chunks (4), then the value if it has no chunks |
//! | `<id of the write>.<n>` | a chunk |

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::jetstream::kv::{self, Entry, Operation, UpdateErrorKind};
use async_nats::jetstream::{Context, stream};
use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use super::{patiently, streams, unreachable};
use crate::store::{Expect, Revision};
use crate::turn::{Error, ErrorCode, unix_millis};

const HEAD_BYTES: usize = 28;
const LARGEST_CHUNK: usize = 512 << 10;
/// NATS keeps a record this much longer than its deadline, so that its chunks last too.
const SLACK: Duration = Duration::from_secs(120);

pub struct Kv {
    context: Context,
    kv: kv::Store,
    capacity: Option<u64>,
    /// In seconds. It grows with the longest-lived record, and never shrinks.
    max_age: AtomicU64,
}

#[derive(Clone, Copy)]
struct Head {
    deadline: u64,
    write: Uuid,
    chunks: u32,
}

/// What a key holds. A deleted record has a revision and no head.
#[derive(Default)]
struct Slot {
    revision: u64,
    head: Option<Head>,
    value: Bytes,
}

impl Head {
    fn with(self, value: &[u8]) -> Bytes {
        let mut bytes = Vec::with_capacity(HEAD_BYTES + value.len());
        bytes.put_u64(self.deadline);
        bytes.put_u128(self.write.as_u128());
        bytes.put_u32(self.chunks);
        bytes.put_slice(value);
        bytes.into()
    }

    fn chunk_names(self) -> impl Iterator<Item = String> {
        (0..self.chunks).map(move |at| format!("{}.{at}", self.write.simple()))
    }
}

impl Slot {
    fn of(Entry { revision, mut value, operation, .. }: Entry) -> Self {
        let head = (operation == Operation::Put && value.len() >= HEAD_BYTES).then(|| Head {
            deadline: value.get_u64(),
            write: Uuid::from_u128(value.get_u128()),
            chunks: value.get_u32(),
        });
        Self { revision, head, value }
    }

    fn live(&self) -> Option<Head> {
        self.head.filter(|head| head.deadline > unix_millis())
    }
}

/// Creates the bucket, or makes it as large and as long-lived as this. Returns its `max_age`.
///
/// The client's own call fails on NATS 2.9, and would let a lagging replica answer reads.
async fn provide(
    context: &Context,
    name: &str,
    bytes: Option<u64>,
    age: Duration,
) -> anyhow::Result<u64> {
    let wanted = stream::Config {
        name: format!("KV_{name}"),
        subjects: vec![format!("$KV.{name}.>")],
        max_messages_per_subject: 1,
        max_bytes: bytes.map_or(Ok(-1), i64::try_from)?,
        max_age: age,
        ..stream::Config::default()
    };
    let found = streams::provide(context, wanted).await?.cached_info().config.max_age;
    Ok(found.max(age).as_secs())
}

impl Kv {
    pub async fn open(
        context: &Context,
        name: String,
        capacity: Option<u64>,
    ) -> anyhow::Result<Self> {
        let max_age = provide(context, &name, capacity, SLACK * 2).await?.into();
        let kv = context.get_key_value(name).await?;
        Ok(Self { context: context.clone(), kv, capacity, max_age })
    }

    pub async fn ensure(&self) -> anyhow::Result<()> {
        self.keep_for(Duration::from_secs(self.max_age.load(Relaxed))).await
    }

    async fn keep_for(&self, age: Duration) -> anyhow::Result<()> {
        let max_age = provide(&self.context, &self.kv.name, self.capacity, age).await?;
        self.max_age.fetch_max(max_age, Relaxed);
        Ok(())
    }

    pub async fn get(&self, name: &str) -> Result<Option<(Vec<u8>, Revision)>, Error> {
        'anew: loop {
            let slot = self.slot(name).await?;
            let Some(head) = slot.live() else { return Ok(None) };
            let mut value = Vec::from(slot.value);
            for chunk in head.chunk_names() {
                let Some(chunk) = patiently(|| self.kv.get(&chunk)).await? else {
                    // It has just been replaced, or else a full bucket has dropped a part of it.
                    self.erase(name, Revision(slot.revision)).await?;
                    continue 'anew;
                };
                value.extend(chunk);
            }
            return Ok(Some((value, Revision(slot.revision))));
        }
    }

    pub async fn put(
        &self,
        name: &str,
        value: &[u8],
        ttl: Duration,
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        if self.capacity.is_some_and(|capacity| value.len() as u64 > capacity / 4) {
            let message = "This is too large to store: it would push out others (limits.store).";
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        if (ttl + SLACK).as_secs() > self.max_age.load(Relaxed) {
            patiently(|| self.keep_for(ttl + SLACK)).await?;
        }
        let size = LARGEST_CHUNK.min(self.context.client().max_payload() / 2).max(1);
        let chunks = if value.len() > size { value.len().div_ceil(size) } else { 0 };
        let head = Head {
            deadline: unix_millis() + ttl.as_millis() as u64,
            write: Uuid::new_v4(),
            chunks: u32::try_from(chunks).map_err(unreachable)?,
        };
        if chunks > 0 {
            for (name, chunk) in head.chunk_names().zip(value.chunks(size)) {
                patiently(|| self.kv.put(&name, Bytes::copy_from_slice(chunk))).await?;
            }
            return self.replace(name, head, &[], expect).await;
        }
        // The usual cases need no read.
        match expect {
            Expect::Anything => {
                patiently(|| self.kv.put(name, head.with(value))).await.map(Revision).map(Some)
            }
            Expect::Revision(Revision(revision)) => self.swap(name, revision, head, value).await,
            Expect::Absent => match self.swap(name, 0, head, value).await? {
                None => self.replace(name, head, value, expect).await,
                written => Ok(written),
            },
        }
    }

    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        if let Some(head) = self.slot(name).await?.head {
            patiently(|| self.kv.delete(name)).await?;
            self.drop_chunks(head).await?;
        }
        Ok(())
    }

    /// Deletes a record unless it has changed.
    pub async fn erase(&self, name: &str, Revision(revision): Revision) -> Result<(), Error> {
        let erase = async || match self.kv.delete_expect_revision(name, Some(revision)).await {
            Err(error) if error.kind() != UpdateErrorKind::WrongLastRevision => Err(error),
            _ => Ok(()),
        };
        patiently(erase).await
    }

    async fn slot(&self, name: &str) -> Result<Slot, Error> {
        Ok(patiently(|| self.kv.entry(name)).await?.map(Slot::of).unwrap_or_default())
    }

    /// Reads first, to see past a deleted or expired record, and to know which chunks to drop.
    async fn replace(
        &self,
        name: &str,
        head: Head,
        value: &[u8],
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        loop {
            let old = self.slot(name).await?;
            let found =
                old.live().map_or(Expect::Absent, |_| Expect::Revision(Revision(old.revision)));
            if expect != Expect::Anything && expect != found {
                return self.drop_chunks(head).await.map(|()| None);
            }
            if let Some(revision) = self.swap(name, old.revision, head, value).await? {
                if let Some(old) = old.head {
                    self.drop_chunks(old).await?;
                }
                return Ok(Some(revision));
            }
        }
    }

    /// A try that got no reply may have been applied. The id of the write tells.
    async fn swap(
        &self,
        name: &str,
        revision: u64,
        head: Head,
        value: &[u8],
    ) -> Result<Option<Revision>, Error> {
        let mut tries = 0;
        let written = patiently(|| {
            tries += 1;
            async {
                match self.kv.update(name, head.with(value), revision).await {
                    Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(None),
                    result => result.map(Some),
                }
            }
        });
        match written.await? {
            None if tries > 1 => {
                let now = self.slot(name).await?;
                Ok(now.head.filter(|now| now.write == head.write).map(|_| Revision(now.revision)))
            }
            written => Ok(written.map(Revision)),
        }
    }

    async fn drop_chunks(&self, head: Head) -> Result<(), Error> {
        for chunk in head.chunk_names() {
            patiently(|| self.kv.delete(&chunk)).await?;
        }
        Ok(())
    }
}
