//! Queues as subjects of one work-queue stream, each with a durable consumer.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::{self, DeleteMessageErrorKind, RawMessageErrorKind, Stream};
use async_nats::jetstream::{AckKind, Context};
use async_nats::{HeaderMap, header};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::{BETWEEN_TRIES, ONE_TRY, patiently, streams};
use crate::store::Id;
use crate::store::queue::{Depth, Entry, HIDDEN_FOR};
use crate::turn::{Error, unix_millis};

/// One request for entries waits at most this long, so that a caller who has left takes none.
const LONGEST_PULL: Duration = Duration::from_secs(1);
/// Further requests for one queue poll instead. NATS sets memory aside for each.
const MOST_WAITING: i64 = 10_000;
/// A note for a second that has been dealt with would never be read.
const SOONEST_NOTE_MS: u64 = 2000;

pub struct Queues {
    context: Context,
    name: String,
    pub entries: Stream,
    /// Has each entry's sequence number, under the second in which it is due.
    pub notes: Stream,
    consumers: Mutex<HashMap<Id, PullConsumer>>,
}

impl Queues {
    pub async fn open(context: &Context, name: &str) -> anyhow::Result<Self> {
        let config = |kind: &str, retention| stream::Config {
            name: format!("{name}_{kind}"),
            subjects: vec![format!("{name}.{kind}.*")],
            retention,
            ..stream::Config::default()
        };
        let entries = config("queues", stream::RetentionPolicy::WorkQueue);
        let notes = config("due", stream::RetentionPolicy::Limits);
        Ok(Self {
            entries: streams::provide(context, entries).await?,
            notes: streams::provide(context, notes).await?,
            context: context.clone(),
            name: name.into(),
            consumers: Mutex::default(),
        })
    }

    /// Creates the streams again if NATS has lost them.
    pub async fn ensure(&self) -> anyhow::Result<()> {
        Self::open(&self.context, &self.name).await.map(drop)
    }

    fn subject(&self, queue: Id) -> String {
        format!("{}.queues.{}", self.name, hex::encode(queue))
    }

    pub fn note_subject(&self, second: u64) -> String {
        format!("{}.due.{second}", self.name)
    }

    pub async fn push(
        &self,
        queue: Id,
        item: Uuid,
        due: u64,
        most: u64,
    ) -> Result<Option<Entry>, Error> {
        if most < u64::MAX && self.count(queue).await? >= most {
            return Ok(None);
        }
        let sequence = self.publish(self.subject(queue), item.as_bytes()).await?;
        let second = due.max(unix_millis() + SOONEST_NOTE_MS).div_ceil(1000);
        self.publish(self.note_subject(second), &sequence.to_be_bytes()).await?;
        Ok(Some(Entry { item, sequence, receipt: None }))
    }

    async fn publish(&self, subject: String, payload: &[u8]) -> Result<u64, Error> {
        // By this id, NATS takes only one of the tries.
        let mut headers = HeaderMap::new();
        headers.insert(header::NATS_MESSAGE_ID, Uuid::new_v4().simple().to_string());
        let publish = async || {
            let (subject, payload) = (subject.clone(), Bytes::copy_from_slice(payload));
            self.context.publish_with_headers(subject, headers.clone(), payload).await?.await
        };
        Ok(patiently(publish).await?.sequence)
    }

    /// A failed pull is an empty one: whatever it took shows again.
    pub async fn pull(&self, queue: Id, most: usize, wait: Duration) -> Result<Vec<Entry>, Error> {
        let consumer = self.consumer(queue).await?;
        let mut entries = Vec::new();
        let mut take = async |batch: Result<pull::Batch, _>| -> anyhow::Result<bool> {
            // async-nats would wait for good on a request that died with its server.
            let (mut batch, end) = (batch?, Instant::now() + LONGEST_PULL + ONE_TRY);
            while let Some(message) = timeout_at(end, batch.next()).await? {
                let message = message.map_err(anyhow::Error::from_boxed)?;
                entries.push(Entry {
                    item: Uuid::from_slice(&message.payload).unwrap_or_default(),
                    sequence: message.info().map_err(anyhow::Error::from_boxed)?.stream_sequence,
                    receipt: message.reply.as_ref().map(ToString::to_string),
                });
            }
            Ok(entries.is_empty())
        };
        // A request that waits does so until it is full, so that one asks for a single entry.
        let mut pulled = take(consumer.fetch().max_messages(most).messages().await).await;
        if matches!(pulled, Ok(true)) && !wait.is_zero() {
            let one = consumer.batch().max_messages(1).expires(wait.min(LONGEST_PULL));
            pulled = take(one.messages().await).await;
        }
        if pulled.is_err() {
            self.consumers.lock().remove(&queue);
            sleep(BETWEEN_TRIES).await;
        }
        Ok(entries)
    }

    async fn consumer(&self, queue: Id) -> Result<PullConsumer, Error> {
        if let Some(known) = self.consumers.lock().get(&queue) {
            return Ok(known.clone());
        }
        let name = hex::encode(queue);
        let config = pull::Config {
            durable_name: Some(name.clone()),
            filter_subject: self.subject(queue),
            ack_wait: HIDDEN_FOR,
            max_ack_pending: -1,
            max_waiting: MOST_WAITING,
            ..pull::Config::default()
        };
        let consumer =
            patiently(|| self.entries.get_or_create_consumer(&name, config.clone())).await?;
        self.consumers.lock().insert(queue, consumer.clone());
        Ok(consumer)
    }

    pub async fn hide(&self, entry: &Entry, until: u64) -> Result<(), Error> {
        let delay = Duration::from_millis(until.saturating_sub(unix_millis()));
        let Some(receipt) = &entry.receipt else { return Ok(()) };
        self.answer(receipt, AckKind::Nak(Some(delay).filter(|delay| !delay.is_zero()))).await
    }

    pub async fn remove(&self, entry: &Entry) -> Result<(), Error> {
        if let Some(receipt) = &entry.receipt {
            return self.answer(receipt, AckKind::Ack).await;
        }
        let delete = async || match self.entries.delete_message(entry.sequence).await {
            // NATS answers so for one that has gone already. Any other comes again.
            Err(error) if matches!(error.kind(), DeleteMessageErrorKind::JetStream(_)) => Ok(false),
            result => result,
        };
        patiently(delete).await.map(drop)
    }

    async fn answer(&self, receipt: &str, answer: AckKind) -> Result<(), Error> {
        let client = self.context.client();
        patiently(|| client.request(receipt.to_owned(), answer.into())).await.map(drop)
    }

    pub async fn peek(&self, queue: Id, after: u64, most: usize) -> Result<Vec<Entry>, Error> {
        let messages = read(&self.entries, &self.subject(queue), after, most).await?;
        Ok(messages.iter().map(entry_of).collect())
    }

    /// `None` if it has been removed.
    pub async fn entry(&self, sequence: u64) -> Result<Option<Entry>, Error> {
        let message = patiently(|| found(self.entries.get_raw_message(sequence))).await?;
        Ok(message.as_ref().map(entry_of))
    }

    pub async fn depth(&self, queue: Id) -> Result<Depth, Error> {
        let subject = self.subject(queue);
        let (entries, first) =
            tokio::try_join!(self.count(queue), read(&self.entries, &subject, 0, 1))?;
        let millis = |first: &StreamMessage| (first.time.unix_timestamp_nanos() / 1_000_000) as u64;
        Ok(Depth { entries, oldest: first.first().map(millis) })
    }

    async fn count(&self, queue: Id) -> Result<u64, Error> {
        let count = async || {
            self.entries.info_with_subjects(self.subject(queue)).await?.next().await.transpose()
        };
        Ok(patiently(count).await?.map_or(0, |(_, count)| count as u64))
    }
}

fn entry_of(message: &StreamMessage) -> Entry {
    let item = Uuid::from_slice(&message.payload).unwrap_or_default();
    Entry { item, sequence: message.sequence, receipt: None }
}

async fn found<T>(
    request: impl Future<Output = Result<T, stream::RawMessageError>>,
) -> Result<Option<T>, stream::RawMessageError> {
    match request.await {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
        result => result.map(Some),
    }
}

/// A subject's messages after a sequence number.
pub async fn read(
    stream: &Stream,
    subject: &str,
    after: u64,
    most: usize,
) -> Result<Vec<StreamMessage>, Error> {
    let mut messages = Vec::<StreamMessage>::new();
    while messages.len() < most {
        let from = messages.last().map_or(after, |last| last.sequence).saturating_add(1);
        let next = patiently(|| found(stream.get_first_raw_message_by_subject(subject, from)));
        let Some(next) = next.await? else { break };
        messages.push(next);
    }
    Ok(messages)
}
