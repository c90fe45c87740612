//! Queues a session's messages in the store, so that they are answered in order whichever gateways
//! received them. A lock would not keep that order, because gateways poll for it.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Result;
use super::event::SlackMessage;
use crate::share::Tenant;
use crate::store::{Bucket, Key, Retention, Store};
use crate::stored::SlackQueueEntry;
use crate::turn::{Error, ErrorCode, THIS_GATEWAY, unix_now};

const MAX_QUEUE_LENGTH: usize = 20;
const POLL_EVERY: Duration = Duration::from_millis(200);
/// Time for calls to Slack, which an entry's lifetime allows on top of its wait and its turn.
const POSTING_ALLOWANCE: Duration = Duration::from_secs(600);
const MAX_LEAVE_ATTEMPTS: u32 = 300;

type Queue = Vec<SlackQueueEntry>;

/// One message's position in its session's queue.
pub struct QueuePosition {
    store: Store,
    key: Key,
    entry: SlackQueueEntry,
    max_wait: Duration,
}

impl QueuePosition {
    /// `max_wait` is the agent's timeout, so the wait may be as long as the turn itself.
    pub async fn join(store: &Store, message: &SlackMessage, max_wait: Duration) -> Result<Self> {
        let key = Key::new("slack line", &[message.session().as_bytes()]).in_bucket(Bucket::Turns);
        let until = unix_now() + (max_wait * 2 + POSTING_ALLOWANCE).as_secs();
        let entry = SlackQueueEntry { ts: message.ts.clone(), gateway: *THIS_GATEWAY, until };
        let position = Self { store: store.clone(), key, entry, max_wait };
        let add_entry = |queue: &mut Queue| {
            if queue.len() < MAX_QUEUE_LENGTH {
                queue.push(position.entry.clone());
                // The first entry is already being answered, so it stays first.
                queue[1..].sort_by(|a, b| a.ts.cmp(&b.ts));
            }
        };
        if !position.update(add_entry).await?.contains(&position.entry) {
            let reason = "Too many messages are waiting here. Send this one again later.";
            return Err(Error::new(ErrorCode::Overloaded, reason));
        }
        Ok(position)
    }

    pub async fn wait_until_first(&self) -> Result<()> {
        let reach_front = async {
            loop {
                let queue: Queue = self.store.get(self.key).await?.0.unwrap_or_default();
                match queue.first().filter(|first| **first != self.entry) {
                    None => return Ok(()),
                    Some(first) if self.is_still_running(first).await? => sleep(POLL_EVERY).await,
                    Some(abandoned) => self.remove(abandoned).await?,
                }
            }
        };
        let reason = "This message waited too long for an earlier one. Send it again.";
        let result = timeout(self.max_wait, reach_front).await;
        result.map_err(|_| Error::new(ErrorCode::AgentTimeout, reason))?
    }

    /// An entry left behind would block its session, so this retries through a short store outage.
    pub async fn leave(self) {
        for _ in 0..MAX_LEAVE_ATTEMPTS {
            if self.store.health().is_ok() && self.remove(&self.entry).await.is_ok() {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn is_still_running(&self, entry: &SlackQueueEntry) -> Result<bool> {
        match self.store.shared() {
            _ if entry.until < unix_now() => Ok(false),
            Some(shared) => shared.is_alive(entry.gateway).await,
            None => Ok(entry.gateway == *THIS_GATEWAY),
        }
    }

    async fn remove(&self, entry: &SlackQueueEntry) -> Result<()> {
        self.update(|queue| queue.retain(|other| other != entry)).await.map(drop)
    }

    async fn update(&self, change: impl Fn(&mut Queue)) -> Result<Queue> {
        let edit = |queue: &mut Queue| {
            change(queue);
            let last = queue.iter().map(|entry| entry.until).max().unwrap_or_default();
            let ttl = Duration::from_secs(last.saturating_sub(unix_now()) + 1);
            Retention::coordination(Tenant::NONE, ttl)
        };
        self.store.update(self.key, edit).await
    }
}
