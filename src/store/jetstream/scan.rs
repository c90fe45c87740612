//! Reads the labels and sizes of all of a bucket's messages, oldest first, without their values.

use std::time::Duration;

use anyhow::{Error, Result, ensure};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::Stream;
use futures_util::StreamExt;
use tokio::time::timeout;

use super::REQUEST_TIMEOUT;
use super::bucket_stream::OPERATION_HEADER;
use super::label::Label;

const BATCH_SIZE: usize = 1000;
/// NATS then deletes the consumer of a scan that has stopped.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// About what NATS counts for a message beside its subject, headers and value.
const OVERHEAD_BYTES: usize = 32;

pub struct Scan {
    consumer: PullConsumer,
    last_sequence: u64,
    delivered: u64,
    is_done: bool,
}

pub struct ScannedMessage {
    pub sequence: u64,
    pub bytes: u64,
    pub label: Option<Label>,
    pub is_deletion: bool,
}

impl Scan {
    pub async fn start(stream: &Stream, last_sequence: u64) -> Result<Self> {
        let config = pull::Config {
            headers_only: true,
            ack_policy: AckPolicy::None,
            inactive_threshold: IDLE_TIMEOUT,
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        Ok(Self {
            consumer: stream.create_consumer(config).await?,
            last_sequence,
            delivered: 0,
            is_done: false,
        })
    }

    /// `None` after the last message.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<ScannedMessage>>> {
        let mut messages = Vec::new();
        if self.is_done {
            return Ok(None);
        }
        let mut batch = self.consumer.fetch().max_messages(BATCH_SIZE).messages().await?;
        while let Some(message) = timeout(REQUEST_TIMEOUT, batch.next()).await? {
            let message = message.map_err(Error::from_boxed)?;
            let info = message.info().map_err(Error::from_boxed)?;
            self.delivered += 1;
            // A message that was never seen must not be purged with those around it.
            ensure!(info.consumer_sequence == self.delivered, "the scan has lost a message");
            self.is_done |= info.stream_sequence >= self.last_sequence;
            let headers = message.headers.clone().unwrap_or_default();
            let value_bytes =
                headers.get("Nats-Msg-Size").and_then(|size| size.as_str().parse().ok());
            let frame_bytes =
                message.length - message.reply.as_ref().map_or(0, |reply| reply.len());
            messages.push(ScannedMessage {
                sequence: info.stream_sequence,
                bytes: (value_bytes.unwrap_or(0) + frame_bytes + OVERHEAD_BYTES) as u64,
                label: Label::read(&headers),
                is_deletion: headers.get(OPERATION_HEADER).is_some(),
            });
        }
        Ok(Some(messages).filter(|messages| !messages.is_empty()))
    }
}
