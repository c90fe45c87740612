//! Receives the replies to one request: all of them in order, or else an error.
//!
//! Core NATS has no backpressure and does not replay missed messages. So a task buffers replies as
//! they arrive, up to a limit, and a reconnect fails the request, as replies may have been lost.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, StatusCode, Subscriber};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, interval, timeout};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::probe_request;
use crate::agents::agent_failed;
use crate::agents::remote::response::{
    EventStream, TransportError, not_utf8_error, too_large_error, unreachable_error,
};
use crate::turn::Reservation;

/// How often the connection is checked while no reply arrives.
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// After this long without a reply, a probe checks that the subject still has a subscriber.
const PROBE_AFTER: Duration = Duration::from_secs(10);
/// The longest wait for room in the connection's queue.
const ENQUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// A buffered reply counts as at least this large, so that empty ones cannot pile up.
const MIN_REPLY_BYTES: usize = 64;

/// A reply not yet read, with what counts its bytes against the buffer's limit and the gateway's.
type BufferedReply = Result<(String, OwnedSemaphorePermit, Reservation), TransportError>;

struct Inbox {
    client: Client,
    subject: String,
    /// The prefix of the subjects on which replies arrive.
    prefix: String,
    /// How many times the client had connected before the request.
    connect_count: u64,
    max_bytes: usize,
    memory: Reservation,
}

/// Publishes the request once. At most `max_bytes` of replies are buffered.
pub async fn request(
    client: &Client,
    subject: &str,
    body: Vec<u8>,
    max_bytes: usize,
    memory: &Reservation,
) -> Result<EventStream, TransportError> {
    let (prefix, connect_count) = (client.new_inbox(), connect_count(client));
    let inbox = Inbox {
        client: client.clone(),
        subject: subject.into(),
        prefix,
        connect_count,
        max_bytes,
        memory: memory.clone(),
    };
    let enqueue = async {
        let replies = client.subscribe(format!("{}.*", inbox.prefix)).await.ok()?;
        inbox.publish("reply", body).await.then_some(replies)
    };
    // A publish that fails or is dropped has not entered the queue, so it never goes out.
    let Ok(Some(replies)) = timeout(ENQUEUE_TIMEOUT, enqueue).await else {
        let error = unreachable_error("its NATS connection takes no messages");
        return Err(TransportError::NotDelivered(error));
    };
    let (sender, receiver) = unbounded_channel();
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            error = inbox.buffer_replies(replies, &sender) => drop(sender.send(Err(error))),
        }
    });
    Ok(Box::pin(UnboundedReceiverStream::new(receiver).map(|reply| Ok(reply?.0))))
}

impl Inbox {
    async fn publish(&self, suffix: &str, body: Vec<u8>) -> bool {
        let reply_to = format!("{}.{suffix}", self.prefix);
        self.client.publish_with_reply(self.subject.clone(), reply_to, body.into()).await.is_ok()
    }

    /// Buffers replies until something goes wrong, and returns that error.
    async fn buffer_replies(
        &self,
        replies: Subscriber,
        sender: &UnboundedSender<BufferedReply>,
    ) -> TransportError {
        let capacity =
            Arc::new(Semaphore::new(self.max_bytes.clamp(MIN_REPLY_BYTES, Semaphore::MAX_PERMITS)));
        let (mut idle_since, mut got_reply) = (Instant::now(), false);
        let mut replies = replies.timeout_repeating(interval(CHECK_EVERY));
        while let Some(next) = replies.next().await
            && connect_count(&self.client) == self.connect_count
        {
            let Ok(message) = next else {
                if self.client.connection_state() != State::Connected {
                    break;
                } else if idle_since.elapsed() > PROBE_AFTER {
                    idle_since = Instant::now();
                    let probe = self.publish("probe", probe_request().body.unwrap_or_default());
                    let _ = timeout(CHECK_EVERY, probe).await;
                }
                continue;
            };
            let no_responders = message.status == Some(StatusCode::NO_RESPONDERS);
            match (message.subject.ends_with(".probe"), no_responders) {
                (false, false) => {}
                (true, false) => continue,
                (false, true) if !got_reply => {
                    let reason =
                        "nothing is subscribed to its NATS subject. Check that it is running";
                    let error = unreachable_error(reason).with_detail(&self.subject);
                    return TransportError::NotDelivered(error);
                }
                (_, true) => {
                    return interrupted("The agent left NATS before its answer was complete.");
                }
            }
            (idle_since, got_reply) = (Instant::now(), true);
            if message.payload.len() > self.max_bytes {
                return too_large_error(self.max_bytes);
            }
            let bytes =
                u32::try_from(message.payload.len().max(MIN_REPLY_BYTES)).unwrap_or(u32::MAX);
            let Ok(permit) = capacity.clone().try_acquire_many_owned(bytes) else {
                return interrupted(
                    "The agent's answer came faster than it was read (limits.agent_event).",
                );
            };
            let memory = self.memory.another();
            if let Err(error) = memory.try_add(message.payload.len()) {
                return TransportError::InvalidResponse(error);
            }
            let Ok(text) = String::from_utf8(message.payload.to_vec()) else {
                return not_utf8_error();
            };
            let _ = sender.send(Ok((text, permit, memory)));
        }
        connection_lost()
    }
}

fn connect_count(client: &Client) -> u64 {
    client.statistics().connects.load(Ordering::Relaxed)
}

pub fn connection_lost() -> TransportError {
    interrupted("The connection to NATS broke before the agent's answer was complete.")
}

fn interrupted(message: &str) -> TransportError {
    TransportError::Interrupted(agent_failed(message))
}
