//! One KV bucket, with what NATS 2.9 lacks: a deadline for each record, and values of any size.
//!
//! | Key | Value |
//! |---|---|
//! | the record's, in hex | deadline in Unix milliseconds (8 bytes), id of the write (16), count of chunks (4), then the value if it has no chunks |
//! | `<id of the write>.<n>` | a chunk |

use bytes::{Buf, BufMut, Bytes};
use uuid::Uuid;

use super::bucket_stream::BucketStream;
use super::label::Label;
use super::nats_error;
use crate::store::{EvictionClass, Key, Result, Retention, Revision, WriteIf};
use crate::turn::{Reservation, unix_millis};

const HEADER_BYTES: usize = 28;
/// A revision is the message's sequence number, with this bit if the record has chunks. A write
/// that replaces such a record must free them.
const HAS_CHUNKS: u64 = 1 << 63;

pub struct KvBucket {
    pub stream: BucketStream,
}

#[derive(Clone, Copy)]
struct Header {
    deadline: u64,
    write_id: Uuid,
    chunks: u32,
}

/// What a KV key holds. A deleted record has a sequence number and no header.
#[derive(Default)]
struct RawRecord {
    sequence: u64,
    header: Option<Header>,
    value: Bytes,
    is_evictable: bool,
}

/// A record that is about to be written.
struct NewRecord<'a> {
    name: String,
    header: Header,
    label: Label,
    /// Empty if the value is in chunks.
    value: &'a [u8],
}

impl Header {
    fn revision(self, sequence: u64) -> Revision {
        Revision(if self.chunks > 0 { sequence | HAS_CHUNKS } else { sequence })
    }

    fn chunk_names(self) -> impl Iterator<Item = String> {
        (0..self.chunks).map(move |at| format!("{}.{at}", self.write_id.simple()))
    }
}

impl RawRecord {
    fn live_header(&self) -> Option<Header> {
        self.header.filter(|header| header.deadline > unix_millis())
    }
}

impl NewRecord<'_> {
    fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + self.value.len());
        bytes.put_u64(self.header.deadline);
        bytes.put_u128(self.header.write_id.as_u128());
        bytes.put_u32(self.header.chunks);
        bytes.put_slice(self.value);
        bytes.into()
    }
}

impl KvBucket {
    pub async fn get(&self, key: Key) -> Result<Option<(Vec<u8>, Revision)>> {
        self.get_within(key, &Reservation::default()).await
    }

    pub async fn get_within(
        &self,
        key: Key,
        memory: &Reservation,
    ) -> Result<Option<(Vec<u8>, Revision)>> {
        let name = &hex::encode(key.id);
        'retry: loop {
            let record = self.read(name).await?;
            let Some(header) = record.live_header() else { return Ok(None) };
            memory.try_add(record.value.len())?;
            let mut value = Vec::from(record.value);
            for chunk in header.chunk_names() {
                let chunk = self.stream.read(&chunk).await?.map(|message| message.payload);
                let Some(chunk) = chunk.filter(|chunk| !chunk.is_empty()) else {
                    // The record was just replaced, or the chunk was evicted.
                    if record.is_evictable {
                        self.delete_revision(key, header.revision(record.sequence)).await?;
                    } else if self.read(name).await?.sequence == record.sequence {
                        return Err(nats_error("a part of a record is missing"));
                    }
                    continue 'retry;
                };
                memory.try_add(chunk.len())?;
                value.extend(chunk);
            }
            return Ok(Some((value, header.revision(record.sequence))));
        }
    }

    pub async fn put(
        &self,
        key: Key,
        value: &[u8],
        retention: Retention,
        condition: WriteIf,
    ) -> Result<Option<Revision>> {
        self.stream.prepare_for(value.len(), retention.ttl).await?;
        let size = self.stream.max_message_bytes();
        let chunks = if value.len() > size { value.len().div_ceil(size) } else { 0 };
        let deadline = unix_millis() + retention.ttl.as_millis() as u64;
        let header = Header {
            deadline,
            write_id: Uuid::new_v4(),
            chunks: chunks.try_into().map_err(nats_error)?,
        };
        let label = Label { tenant: retention.tenant, class: retention.eviction, deadline };
        let new = NewRecord { name: hex::encode(key.id), header, label, value };
        if chunks > 0 {
            self.write_chunks(&new, size).await?;
            return self.replace(&NewRecord { value: &[], ..new }, condition).await;
        }
        // A value without chunks can usually be written without reading first.
        match condition {
            WriteIf::Always => self.write(&new, None).await,
            WriteIf::Revision(old) if old.0 & HAS_CHUNKS != 0 => {
                self.replace(&new, condition).await
            }
            WriteIf::Revision(old) => self.write(&new, Some(old.0)).await,
            WriteIf::Absent => match self.write(&new, Some(0)).await? {
                None => self.replace(&new, condition).await,
                written => Ok(written),
            },
        }
    }

    pub async fn delete(&self, key: Key) -> Result<()> {
        let name = &hex::encode(key.id);
        while let RawRecord { sequence, header: Some(header), .. } = self.read(name).await? {
            let deletion = self.stream.delete(name, Some(sequence)).await?;
            // After a try that got no reply, a newer record may follow our deletion. It must stay.
            if deletion.sequence.is_some() || deletion.was_retried {
                return self.delete_chunks(header).await;
            }
        }
        Ok(())
    }

    /// Deletes a record unless it has changed.
    pub async fn delete_revision(&self, key: Key, Revision(revision): Revision) -> Result<()> {
        self.stream.delete(&hex::encode(key.id), Some(revision & !HAS_CHUNKS)).await.map(drop)
    }

    async fn read(&self, name: &str) -> Result<RawRecord> {
        let Some(message) = self.stream.read(name).await? else { return Ok(RawRecord::default()) };
        let (sequence, mut value) = (message.sequence, message.payload);
        let header = (value.len() >= HEADER_BYTES).then(|| Header {
            deadline: value.get_u64(),
            write_id: Uuid::from_u128(value.get_u128()),
            chunks: value.get_u32(),
        });
        let class = Label::read(&message.headers).map(|label| label.class);
        let is_evictable = matches!(class, None | Some(EvictionClass::Low | EvictionClass::Normal));
        Ok(RawRecord { sequence, header, value, is_evictable })
    }

    /// Writes after reading, to treat a deleted or expired record as absent and to free old chunks.
    async fn replace(&self, new: &NewRecord<'_>, condition: WriteIf) -> Result<Option<Revision>> {
        loop {
            let old = self.read(&new.name).await?;
            let revision = old.live_header().map(|header| header.revision(old.sequence));
            let found = revision.map_or(WriteIf::Absent, WriteIf::Revision);
            if condition != WriteIf::Always && condition != found {
                return self.delete_chunks(new.header).await.map(|()| None);
            }
            if let Some(revision) = self.write(new, Some(old.sequence)).await? {
                if let Some(old) = old.header {
                    self.delete_chunks(old).await?;
                }
                return Ok(Some(revision));
            }
        }
    }

    /// A try that got no reply may have been applied; the write id in the header shows that.
    async fn write(&self, new: &NewRecord<'_>, expected: Option<u64>) -> Result<Option<Revision>> {
        let written = self.stream.write(&new.name, new.label, new.encode(), expected).await?;
        if written.sequence.is_some() || !written.was_retried {
            return Ok(written.sequence.map(|sequence| new.header.revision(sequence)));
        }
        let current = self.read(&new.name).await?;
        let applied = current.header.is_some_and(|found| found.write_id == new.header.write_id);
        Ok(applied.then_some(new.header.revision(current.sequence)))
    }

    /// If the bucket has no room for all of them, those that were written are removed again.
    async fn write_chunks(&self, new: &NewRecord<'_>, size: usize) -> Result<()> {
        let mut sequences = Vec::new();
        for (name, chunk) in new.header.chunk_names().zip(new.value.chunks(size)) {
            match self.stream.write(&name, new.label, Bytes::copy_from_slice(chunk), None).await {
                Ok(written) => sequences.extend(written.sequence),
                Err(error) => return self.stream.remove_messages(sequences).await.and(Err(error)),
            }
        }
        Ok(())
    }

    async fn delete_chunks(&self, header: Header) -> Result<()> {
        for chunk in header.chunk_names() {
            self.stream.delete(&chunk, None).await?;
        }
        Ok(())
    }
}
