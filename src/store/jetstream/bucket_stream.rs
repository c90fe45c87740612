//! The stream of a KV bucket: its limits, and single messages by their key.
//!
//! async-nats's KV client cannot add headers, cannot create a bucket on NATS 2.9, and lets a
//! lagging replica answer reads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{Config, LastRawMessageErrorKind, Stream};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Notify;

use super::label::Label;
use super::streams::Streams;
use super::with_retries;
use crate::store::Result;
use crate::turn::{Error, ErrorCode};

const MAX_MESSAGE_BYTES: usize = 512 << 10;
/// NATS keeps a record this long past its deadline, so that its older chunks last as long.
const EXPIRY_MARGIN: Duration = Duration::from_secs(120);
const CONCURRENT_REMOVALS: usize = 64;
/// How NATS's own tools know a deleted key.
pub const OPERATION_HEADER: &str = "KV-Operation";

pub struct BucketStream {
    pub name: String,
    pub handle: Stream,
    /// The bytes that it is meant to hold.
    pub size: u64,
    /// The bytes that this gateway has written since its size was last looked at.
    pub unchecked_bytes: AtomicU64,
    /// Its size should be looked at now: much has been written, or a write has failed.
    pub check_wanted: Notify,
    streams: Streams,
    /// Whether NATS is told the size. If so, it sets that room aside.
    is_capped: bool,
    /// In seconds. It grows with the longest-lived record, and never shrinks.
    max_age: AtomicU64,
}

pub struct Written {
    /// `None` if the key did not have the expected sequence number.
    pub sequence: Option<u64>,
    pub was_retried: bool,
}

async fn ensure(
    streams: &Streams,
    name: &str,
    size: u64,
    is_capped: bool,
    age: Duration,
) -> anyhow::Result<Stream> {
    let config = Config {
        name: format!("KV_{name}"),
        subjects: vec![format!("$KV.{name}.>")],
        max_messages_per_subject: 1,
        max_bytes: if is_capped { size.try_into()? } else { -1 },
        max_age: age,
        ..Config::default()
    };
    streams.ensure(config, size).await
}

impl BucketStream {
    pub async fn open(
        streams: Streams,
        name: String,
        size: u64,
        is_capped: bool,
    ) -> anyhow::Result<Self> {
        let age = EXPIRY_MARGIN * 2;
        let handle = ensure(&streams, &name, size, is_capped, age).await?;
        let max_age = handle.cached_info().config.max_age.max(age).as_secs().into();
        let (unchecked_bytes, check_wanted) = Default::default();
        Ok(Self { name, handle, size, unchecked_bytes, check_wanted, streams, is_capped, max_age })
    }

    /// Creates the stream again if NATS has lost it.
    pub async fn ensure(&self) -> anyhow::Result<()> {
        self.extend_max_age(Duration::from_secs(self.max_age.load(Relaxed))).await
    }

    async fn extend_max_age(&self, age: Duration) -> anyhow::Result<()> {
        let found = ensure(&self.streams, &self.name, self.size, self.is_capped, age).await?;
        self.max_age.fetch_max(found.cached_info().config.max_age.max(age).as_secs(), Relaxed);
        Ok(())
    }

    /// Checks the size of a record, and has NATS keep messages for as long as it lives.
    pub async fn prepare_for(&self, bytes: usize, ttl: Duration) -> Result<()> {
        if self.is_capped && bytes as u64 > self.size / 4 {
            let message = "This is too large to store: it would push out others (limits.store).";
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        if (ttl + EXPIRY_MARGIN).as_secs() > self.max_age.load(Relaxed) {
            with_retries(|| self.extend_max_age(ttl + EXPIRY_MARGIN)).await?;
        }
        Ok(())
    }

    /// A message must also fit into the room that is left when eviction begins.
    pub fn max_message_bytes(&self) -> usize {
        let of_size = usize::try_from(self.size / 20).unwrap_or(usize::MAX);
        MAX_MESSAGE_BYTES.min(self.streams.context.client().max_payload() / 2).min(of_size).max(1)
    }

    pub fn is_check_due(&self) -> bool {
        self.unchecked_bytes.load(Relaxed) > self.size / 20
    }

    fn subject(&self, key: &str) -> String {
        format!("$KV.{}.{key}", self.name)
    }

    /// The stream's leader answers. A deleted key has an empty message.
    pub async fn read(&self, key: &str) -> Result<Option<StreamMessage>> {
        let subject = &self.subject(key);
        let read = async || match self.handle.get_last_raw_message_by_subject(subject).await {
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            result => result.map(Some),
        };
        with_retries(read).await
    }

    /// `expected` is the sequence number of the key's message, or 0 for a key that has none.
    pub async fn write(
        &self,
        key: &str,
        label: Label,
        value: Bytes,
        expected: Option<u64>,
    ) -> Result<Written> {
        self.publish(key, label.to_headers(), value, expected).await
    }

    pub async fn delete(&self, key: &str, expected: Option<u64>) -> Result<Written> {
        let mut headers = HeaderMap::new();
        headers.insert(OPERATION_HEADER, "DEL");
        self.publish(key, headers, Bytes::new(), expected).await
    }

    async fn publish(
        &self,
        key: &str,
        mut headers: HeaderMap,
        value: Bytes,
        expected: Option<u64>,
    ) -> Result<Written> {
        if let Some(sequence) = expected {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, sequence.to_string());
        }
        self.unchecked_bytes.fetch_add(value.len() as u64, Relaxed);
        if self.is_check_due() {
            self.check_wanted.notify_one();
        }
        let (context, mut tries) = (&self.streams.context, 0);
        let sequence = with_retries(|| {
            tries += 1;
            let sending =
                context.publish_with_headers(self.subject(key), headers.clone(), value.clone());
            async {
                match sending.await?.await {
                    Ok(ack) => Ok(Some(ack.sequence)),
                    Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
                    Err(error) => {
                        // The stream may be full. A later try then finds the room that was made.
                        self.check_wanted.notify_one();
                        Err(error)
                    }
                }
            }
        });
        Ok(Written { sequence: sequence.await?, was_retried: tries > 1 })
    }

    /// Removes messages without leaving a marker. Those that are gone already are skipped.
    pub async fn remove_messages(&self, sequences: Vec<u64>) -> Result<()> {
        let subject = &format!("STREAM.MSG.DELETE.KV_{}", self.name);
        let remove = async |sequence| {
            // Without `no_erase`, NATS would overwrite the message on disk.
            let request = json!({"seq": sequence, "no_erase": true});
            with_retries(|| {
                self.streams.context.request::<_, _, IgnoredAny>(subject.clone(), &request)
            })
            .await
            .map(drop)
        };
        stream::iter(sequences).map(Ok).try_for_each_concurrent(CONCURRENT_REMOVALS, remove).await
    }
}
