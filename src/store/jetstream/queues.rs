//! Queues as subjects of one work-queue stream, each with a durable consumer.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::AckKind;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{self, DeleteMessageErrorKind, RawMessageErrorKind, Stream};
use async_nats::{HeaderMap, header};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::streams::Streams;
use super::{REQUEST_TIMEOUT, RETRY_DELAY, with_retries};
use crate::store::queue::{PushResult, QueueDepth, VISIBILITY_TIMEOUT};
use crate::store::{KeyId, Result};
use crate::stored::QueueEntry;
use crate::turn::unix_millis;

/// Bounds one pull request, so that a caller who has disconnected is not handed entries for long.
const MAX_PULL_WAIT: Duration = Duration::from_secs(1);
/// NATS reserves memory for each waiting pull. Beyond this many for one queue, callers poll.
const MAX_WAITING_PULLS: i64 = 10_000;
/// An index entry must be in the future: the overdue scan never returns to a second it has read.
const MIN_DUE_DELAY_MS: u64 = 2000;

pub struct NatsQueues {
    streams: Streams,
    pub entries: Stream,
    /// Each entry's sequence number, under a subject that names the second in which it is due.
    pub due_index: Stream,
    consumers: Mutex<HashMap<KeyId, PullConsumer>>,
}

impl NatsQueues {
    pub async fn open(streams: &Streams) -> anyhow::Result<Self> {
        let (name, fallback_bytes) = (streams.config.store_name(), streams.capacity / 10);
        let config = |kind: &str, retention| stream::Config {
            name: format!("{name}_{kind}"),
            subjects: vec![format!("{name}.{kind}.*")],
            retention,
            ..stream::Config::default()
        };
        let entries = config("queues", stream::RetentionPolicy::WorkQueue);
        let due_index = config("due", stream::RetentionPolicy::Limits);
        Ok(Self {
            entries: streams.ensure(entries, fallback_bytes).await?,
            due_index: streams.ensure(due_index, fallback_bytes).await?,
            streams: streams.clone(),
            consumers: Mutex::default(),
        })
    }

    /// Creates the streams again if NATS has lost them.
    pub async fn ensure(&self) -> anyhow::Result<()> {
        Self::open(&self.streams).await.map(drop)
    }

    fn subject(&self, queue: KeyId) -> String {
        format!("{}.queues.{}", self.streams.config.store_name(), hex::encode(queue))
    }

    pub fn due_subject(&self, second: u64) -> String {
        format!("{}.due.{second}", self.streams.config.store_name())
    }

    pub async fn push(&self, queue: KeyId, item: Uuid, due: u64, limit: u64) -> PushResult {
        if limit < u64::MAX && self.count(queue).await? >= limit {
            return Ok(None);
        }
        let sequence = self.publish(self.subject(queue), item.as_bytes()).await?;
        let second = due.max(unix_millis() + MIN_DUE_DELAY_MS).div_ceil(1000);
        self.publish(self.due_subject(second), &sequence.to_be_bytes()).await?;
        Ok(Some(QueueEntry { item, sequence, ack_subject: None }))
    }

    async fn publish(&self, subject: String, payload: &[u8]) -> Result<u64> {
        // NATS deduplicates by this id, so a retry stores no second message.
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_MESSAGE_ID, Uuid::new_v4().simple().to_string());
        let publish = async || {
            let (subject, payload) = (subject.clone(), Bytes::copy_from_slice(payload));
            let context = &self.streams.context;
            let sequence = context
                .publish_with_headers(subject, headers.clone(), payload)
                .await?
                .await?
                .sequence;
            // A cluster answers a retry with no sequence number while the first try is in progress.
            anyhow::ensure!(sequence > 0, "the message has not been stored yet");
            Ok(sequence)
        };
        with_retries(publish).await
    }

    /// A failed pull returns what it got. Entries that were lost become visible again.
    pub async fn pull(&self, id: KeyId, limit: usize, wait: Duration) -> Result<Vec<QueueEntry>> {
        let consumer = self.consumer(id).await?;
        let mut entries = Vec::new();
        let mut collect_batch = async |batch: Result<pull::Batch, _>| -> anyhow::Result<bool> {
            // async-nats would wait forever on a request whose server has died.
            let (mut batch, end) = (batch?, Instant::now() + MAX_PULL_WAIT + REQUEST_TIMEOUT);
            while let Some(message) = timeout_at(end, batch.next()).await? {
                let message = message.map_err(anyhow::Error::from_boxed)?;
                entries.push(QueueEntry {
                    item: Uuid::from_slice(&message.payload).unwrap_or_default(),
                    sequence: message.info().map_err(anyhow::Error::from_boxed)?.stream_sequence,
                    ack_subject: message.reply.as_ref().map(ToString::to_string),
                });
            }
            Ok(entries.is_empty())
        };
        // A waiting request returns only when its batch is full, so it asks for a single entry.
        let mut pulled = collect_batch(consumer.fetch().max_messages(limit).messages().await).await;
        if matches!(pulled, Ok(true)) && !wait.is_zero() {
            let one = consumer.batch().max_messages(1).expires(wait.min(MAX_PULL_WAIT));
            pulled = collect_batch(one.messages().await).await;
        }
        if pulled.is_err() {
            self.consumers.lock().remove(&id);
            sleep(RETRY_DELAY).await;
        }
        Ok(entries)
    }

    async fn consumer(&self, queue: KeyId) -> Result<PullConsumer> {
        if let Some(cached) = self.consumers.lock().get(&queue) {
            return Ok(cached.clone());
        }
        let name = hex::encode(queue);
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: self.subject(queue),
            ack_wait: VISIBILITY_TIMEOUT,
            max_ack_pending: -1,
            max_waiting: MAX_WAITING_PULLS,
            ..pull::Config::default()
        };
        let consumer =
            with_retries(|| self.entries.get_or_create_consumer(&name, config.clone())).await?;
        self.consumers.lock().insert(queue, consumer.clone());
        Ok(consumer)
    }

    pub async fn hide(&self, entry: &QueueEntry, until: u64) -> Result<()> {
        let delay = Duration::from_millis(until.saturating_sub(unix_millis()));
        let Some(ack_subject) = &entry.ack_subject else { return Ok(()) };
        self.acknowledge(ack_subject, AckKind::Nak((!delay.is_zero()).then_some(delay))).await
    }

    pub async fn remove(&self, entry: &QueueEntry) -> Result<()> {
        if let Some(ack_subject) = &entry.ack_subject {
            return self.acknowledge(ack_subject, AckKind::Ack).await;
        }
        let delete = async || match self.entries.delete_message(entry.sequence).await {
            // Usually the entry is already gone. If not, it is delivered and removed again.
            Err(error) if matches!(error.kind(), DeleteMessageErrorKind::JetStream(_)) => Ok(false),
            result => result,
        };
        with_retries(delete).await.map(drop)
    }

    async fn acknowledge(&self, ack_subject: &str, kind: AckKind) -> Result<()> {
        let client = self.streams.context.client();
        with_retries(|| client.request(ack_subject.to_owned(), kind.into())).await.map(drop)
    }

    pub async fn peek(&self, queue: KeyId, after: u64, limit: usize) -> Result<Vec<QueueEntry>> {
        let messages = read_subject(&self.entries, &self.subject(queue), after, limit).await?;
        Ok(messages.iter().map(to_queue_entry).collect())
    }

    /// The entry with this sequence number, or `None` if it has been removed.
    pub async fn entry(&self, sequence: u64) -> Result<Option<QueueEntry>> {
        let message = with_retries(|| optional(self.entries.get_raw_message(sequence))).await?;
        Ok(message.as_ref().map(to_queue_entry))
    }

    pub async fn depth(&self, queue: KeyId) -> Result<QueueDepth> {
        let subject = self.subject(queue);
        let (entries, first) =
            tokio::try_join!(self.count(queue), read_subject(&self.entries, &subject, 0, 1))?;
        let millis = |first: &StreamMessage| (first.time.unix_timestamp_nanos() / 1_000_000) as u64;
        Ok(QueueDepth { entries, oldest: first.first().map(millis) })
    }

    async fn count(&self, queue: KeyId) -> Result<u64> {
        let count = async || {
            self.entries.info_with_subjects(self.subject(queue)).await?.next().await.transpose()
        };
        Ok(with_retries(count).await?.map_or(0, |(_, count)| count as u64))
    }
}

fn to_queue_entry(message: &StreamMessage) -> QueueEntry {
    let item = Uuid::from_slice(&message.payload).unwrap_or_default();
    QueueEntry { item, sequence: message.sequence, ack_subject: None }
}

async fn optional<T>(
    request: impl Future<Output = Result<T, stream::RawMessageError>>,
) -> Result<Option<T>, stream::RawMessageError> {
    match request.await {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        result => result.map(Some),
    }
}

/// A subject's messages after a sequence number.
pub async fn read_subject(
    stream: &Stream,
    subject: &str,
    after: u64,
    limit: usize,
) -> Result<Vec<StreamMessage>> {
    let mut messages = Vec::<StreamMessage>::new();
    while messages.len() < limit {
        let from = messages.last().map_or(after, |last| last.sequence).saturating_add(1);
        let next = || optional(stream.get_first_raw_message_by_subject(subject, from));
        let Some(next) = with_retries(next).await? else { break };
        messages.push(next);
    }
    Ok(messages)
}
