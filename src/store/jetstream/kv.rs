//! One KV bucket, with what NATS 2.9 lacks: a deadline for each record, and values of any size.
//!
//! | Key | Value |
//! |---|---|
//! | the record's, in hex | deadline in Unix milliseconds (8 bytes), id of the write (16), count of chunks (4), then the value if it has no chunks |
//! | `<id of the write>.<n>` | a chunk |

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::jetstream::kv::{self, Entry, Operation, UpdateErrorKind};
use async_nats::jetstream::{Context, stream};
use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use super::{nats_error, streams, with_retries};
use crate::store::{Key, Result, Revision, WriteIf};
use crate::turn::{Error, ErrorCode, unix_millis};

const HEADER_BYTES: usize = 28;
const MAX_CHUNK_BYTES: usize = 512 << 10;
/// NATS keeps a record this long past its deadline, so that its older chunks last as long.
const EXPIRY_MARGIN: Duration = Duration::from_secs(120);

pub struct KvBucket {
    context: Context,
    kv: kv::Store,
    capacity: Option<u64>,
    /// In seconds. It grows with the longest-lived record, and never shrinks.
    max_age: AtomicU64,
}

#[derive(Clone, Copy)]
struct Header {
    deadline: u64,
    write_id: Uuid,
    chunks: u32,
}

/// What a KV key holds. A deleted record has a revision and no header.
#[derive(Default)]
struct RawRecord {
    revision: u64,
    header: Option<Header>,
    value: Bytes,
}

impl Header {
    fn encode(self, value: &[u8]) -> Bytes {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + value.len());
        bytes.put_u64(self.deadline);
        bytes.put_u128(self.write_id.as_u128());
        bytes.put_u32(self.chunks);
        bytes.put_slice(value);
        bytes.into()
    }

    fn chunk_names(self) -> impl Iterator<Item = String> {
        (0..self.chunks).map(move |at| format!("{}.{at}", self.write_id.simple()))
    }
}

impl RawRecord {
    fn parse(Entry { revision, mut value, operation, .. }: Entry) -> Self {
        let header = (operation == Operation::Put && value.len() >= HEADER_BYTES).then(|| Header {
            deadline: value.get_u64(),
            write_id: Uuid::from_u128(value.get_u128()),
            chunks: value.get_u32(),
        });
        Self { revision, header, value }
    }

    fn live_header(&self) -> Option<Header> {
        self.header.filter(|header| header.deadline > unix_millis())
    }
}

/// Creates the bucket, or raises its limits to `bytes` and `age`. Returns its `max_age`.
///
/// async-nats's `create_key_value` fails on NATS 2.9, and lets a lagging replica answer reads.
async fn ensure_bucket(
    context: &Context,
    name: &str,
    bytes: Option<u64>,
    age: Duration,
) -> anyhow::Result<u64> {
    let config = stream::Config {
        name: format!("KV_{name}"),
        subjects: vec![format!("$KV.{name}.>")],
        max_messages_per_subject: 1,
        max_bytes: bytes.map_or(Ok(-1), i64::try_from)?,
        max_age: age,
        ..stream::Config::default()
    };
    let found = streams::ensure_stream(context, config).await?.cached_info().config.max_age;
    Ok(found.max(age).as_secs())
}

impl KvBucket {
    pub async fn open(context: Context, name: &str, capacity: Option<u64>) -> anyhow::Result<Self> {
        let max_age = ensure_bucket(&context, name, capacity, EXPIRY_MARGIN * 2).await?.into();
        let kv = context.get_key_value(name).await?;
        Ok(Self { context, kv, capacity, max_age })
    }

    pub async fn ensure(&self) -> anyhow::Result<()> {
        self.extend_max_age(Duration::from_secs(self.max_age.load(Relaxed))).await
    }

    async fn extend_max_age(&self, age: Duration) -> anyhow::Result<()> {
        let max_age = ensure_bucket(&self.context, &self.kv.name, self.capacity, age).await?;
        self.max_age.fetch_max(max_age, Relaxed);
        Ok(())
    }

    pub async fn get(&self, key: Key) -> Result<Option<(Vec<u8>, Revision)>> {
        let name = &hex::encode(key.id);
        'retry: loop {
            let record = self.read(name).await?;
            let Some(header) = record.live_header() else { return Ok(None) };
            let mut value = Vec::from(record.value);
            for chunk in header.chunk_names() {
                let Some(chunk) = with_retries(|| self.kv.get(&chunk)).await? else {
                    // The record was just replaced, or a full bucket dropped one of its chunks.
                    self.delete_revision(key, Revision(record.revision)).await?;
                    continue 'retry;
                };
                value.extend(chunk);
            }
            return Ok(Some((value, Revision(record.revision))));
        }
    }

    pub async fn put(
        &self,
        key: Key,
        value: &[u8],
        ttl: Duration,
        condition: WriteIf,
    ) -> Result<Option<Revision>> {
        if self.capacity.is_some_and(|capacity| value.len() as u64 > capacity / 4) {
            let message = "This is too large to store: it would push out others (limits.store).";
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        if (ttl + EXPIRY_MARGIN).as_secs() > self.max_age.load(Relaxed) {
            with_retries(|| self.extend_max_age(ttl + EXPIRY_MARGIN)).await?;
        }
        let size = MAX_CHUNK_BYTES.min(self.context.client().max_payload() / 2).max(1);
        let chunks = if value.len() > size { value.len().div_ceil(size) } else { 0 };
        let header = Header {
            deadline: unix_millis() + ttl.as_millis() as u64,
            write_id: Uuid::new_v4(),
            chunks: u32::try_from(chunks).map_err(nats_error)?,
        };
        let name = &hex::encode(key.id);
        if chunks > 0 {
            for (name, chunk) in header.chunk_names().zip(value.chunks(size)) {
                with_retries(|| self.kv.put(&name, Bytes::copy_from_slice(chunk))).await?;
            }
            return self.replace(name, header, &[], condition).await;
        }
        // A value without chunks can usually be written without reading first.
        match condition {
            WriteIf::Always => {
                Ok(Some(Revision(with_retries(|| self.kv.put(name, header.encode(value))).await?)))
            }
            WriteIf::Revision(old) => self.compare_and_set(name, old.0, header, value).await,
            WriteIf::Absent => match self.compare_and_set(name, 0, header, value).await? {
                None => self.replace(name, header, value, condition).await,
                written => Ok(written),
            },
        }
    }

    pub async fn delete(&self, key: Key) -> Result<()> {
        let name = &hex::encode(key.id);
        if let Some(header) = self.read(name).await?.header {
            with_retries(|| self.kv.delete(name)).await?;
            self.delete_chunks(header).await?;
        }
        Ok(())
    }

    /// Deletes a record unless it has changed.
    pub async fn delete_revision(&self, key: Key, Revision(revision): Revision) -> Result<()> {
        let name = &hex::encode(key.id);
        let delete = async || match self.kv.delete_expect_revision(name, Some(revision)).await {
            Err(error) if error.kind() != UpdateErrorKind::WrongLastRevision => Err(error),
            _ => Ok(()),
        };
        with_retries(delete).await
    }

    async fn read(&self, name: &str) -> Result<RawRecord> {
        Ok(with_retries(|| self.kv.entry(name)).await?.map(RawRecord::parse).unwrap_or_default())
    }

    /// Writes after reading, to treat a deleted or expired record as absent and to free old chunks.
    async fn replace(
        &self,
        name: &str,
        header: Header,
        value: &[u8],
        condition: WriteIf,
    ) -> Result<Option<Revision>> {
        loop {
            let old = self.read(name).await?;
            let unchanged = WriteIf::Revision(Revision(old.revision));
            let found = old.live_header().map_or(WriteIf::Absent, |_| unchanged);
            if condition != WriteIf::Always && condition != found {
                return self.delete_chunks(header).await.map(|()| None);
            }
            if let Some(revision) = self.compare_and_set(name, old.revision, header, value).await? {
                if let Some(old) = old.header {
                    self.delete_chunks(old).await?;
                }
                return Ok(Some(revision));
            }
        }
    }

    /// An attempt that got no reply may have been applied; the write id in the header shows that.
    async fn compare_and_set(
        &self,
        name: &str,
        revision: u64,
        header: Header,
        value: &[u8],
    ) -> Result<Option<Revision>> {
        let mut tries = 0;
        let written = with_retries(|| {
            tries += 1;
            async {
                match self.kv.update(name, header.encode(value), revision).await {
                    Err(error) if error.kind() == UpdateErrorKind::WrongLastRevision => Ok(None),
                    result => result.map(Some),
                }
            }
        });
        match written.await? {
            None if tries > 1 => {
                let current = self.read(name).await?;
                let applied = current.header.is_some_and(|found| found.write_id == header.write_id);
                Ok(applied.then_some(Revision(current.revision)))
            }
            written => Ok(written.map(Revision)),
        }
    }

    async fn delete_chunks(&self, header: Header) -> Result<()> {
        for chunk in header.chunk_names() {
            with_retries(|| self.kv.delete(&chunk)).await?;
        }
        Ok(())
    }
}
