//! The replies to one request: all of them in order, or an error.
//!
//! NATS neither holds a sender back nor replays what was missed. So a task takes the replies as
//! they come, up to a limit, and trusts none that came after a reconnect.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, StatusCode, Subscriber};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use super::{probe, unreachable};
use crate::agents::remote::http::{Frames, TransportError, not_a2a, too_large};
use crate::turn::{Error, ErrorCode};

/// How often a silent turn looks at its connection.
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// After this much silence, a turn asks whether the subject still has a subscriber.
const SILENCE: Duration = Duration::from_secs(10);
/// The longest wait for room in the connection's queue.
const ENQUEUE: Duration = Duration::from_secs(5);
/// The least that a waiting reply counts for.
const SMALLEST_BYTES: usize = 64;

/// A reply, and its share of the backlog.
type Waiting = Result<(String, OwnedSemaphorePermit), TransportError>;

struct Inbox {
    client: Client,
    subject: String,
    name: String,
    /// How many times the client had connected before the request.
    connects: u64,
    limit: usize,
}

/// Publishes the request once. At most `limit` bytes of replies wait to be read.
pub async fn ask(
    client: &Client,
    subject: &str,
    body: Vec<u8>,
    limit: usize,
) -> Result<Frames, TransportError> {
    let (name, connects) = (client.new_inbox(), connects(client));
    let inbox = Inbox { client: client.clone(), subject: subject.into(), name, connects, limit };
    let enqueue = async {
        let replies = client.subscribe(format!("{}.*", inbox.name)).await.ok()?;
        inbox.publish("reply", body).await.then_some(replies)
    };
    // A publish that fails or is dropped has not entered the queue, so it never goes out.
    let Ok(Some(replies)) = timeout(ENQUEUE, enqueue).await else {
        return Err(TransportError::Unreachable(unreachable(
            "its NATS connection takes no messages",
        )));
    };
    let (sender, mut receiver) = unbounded_channel();
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            broken = inbox.collect(replies, &sender) => drop(sender.send(Err(broken))),
        }
    });
    let waiting = stream::poll_fn(move |context| receiver.poll_recv(context));
    Ok(waiting.map(|reply| reply.map(|(text, _share)| text)).boxed())
}

impl Inbox {
    async fn publish(&self, reply_to: &str, body: Vec<u8>) -> bool {
        let reply_to = format!("{}.{reply_to}", self.name);
        self.client.publish_with_reply(self.subject.clone(), reply_to, body.into()).await.is_ok()
    }

    async fn collect(
        &self,
        mut replies: Subscriber,
        out: &UnboundedSender<Waiting>,
    ) -> TransportError {
        let backlog =
            Arc::new(Semaphore::new(self.limit.clamp(SMALLEST_BYTES, Semaphore::MAX_PERMITS)));
        let (mut quiet_since, mut heard) = (Instant::now(), false);
        loop {
            let next = timeout(CHECK_EVERY, replies.next()).await;
            if connects(&self.client) != self.connects {
                return cut();
            }
            let message = match next {
                Ok(Some(message)) => message,
                Err(_) if self.client.connection_state() == State::Connected => {
                    if quiet_since.elapsed() > SILENCE {
                        quiet_since = Instant::now();
                        let asking = self.publish("probe", probe().body.unwrap_or_default());
                        let _ = timeout(CHECK_EVERY, asking).await;
                    }
                    continue;
                }
                _ => return cut(),
            };
            let nobody = message.status == Some(StatusCode::NO_RESPONDERS);
            match (message.subject.ends_with(".probe"), nobody) {
                (false, false) => {}
                (true, false) => continue,
                (false, true) if !heard => {
                    let why = "nothing is subscribed to its NATS subject. Check that it is running";
                    return TransportError::Unreachable(
                        unreachable(why).with_detail(&self.subject),
                    );
                }
                (_, true) => return lost("The agent left NATS before its answer was complete."),
            }
            (quiet_since, heard) = (Instant::now(), true);
            if message.payload.len() > self.limit {
                return too_large(self.limit);
            }
            let bytes =
                u32::try_from(message.payload.len().max(SMALLEST_BYTES)).unwrap_or(u32::MAX);
            let Ok(share) = backlog.clone().try_acquire_many_owned(bytes) else {
                return lost(
                    "The agent's answer came faster than it was read (limits.agent_event).",
                );
            };
            let Ok(text) = String::from_utf8(message.payload.to_vec()) else {
                return TransportError::Unreadable(not_a2a("it is not UTF-8"));
            };
            let _ = out.send(Ok((text, share)));
        }
    }
}

fn connects(client: &Client) -> u64 {
    client.statistics().connects.load(Ordering::Relaxed)
}

pub fn cut() -> TransportError {
    lost("The connection to NATS broke before the agent's answer was complete.")
}

fn lost(message: &str) -> TransportError {
    TransportError::Cut(Error::new(ErrorCode::AgentFailed, message))
}
