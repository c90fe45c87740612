//! The messages of one session wait in line in the store, so that their answers keep their order
//! whichever gateways took them. A lock would not do: it goes to whoever asks at the right moment.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::event::Said;
use crate::store::{Bucket, EvictionClass, Key, Retention, Store};
use crate::stored::SlackQueueEntry;
use crate::turn::{Error, ErrorCode, THIS_GATEWAY, unix_now};

const LONGEST_LINE: usize = 20;
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// What a place allows for calls to Slack, beside its wait and its turn.
const POSTING: Duration = Duration::from_secs(600);
const TRIES_TO_LEAVE: u32 = 300;

pub struct Place {
    store: Store,
    key: Key,
    entry: SlackQueueEntry,
    patience: Duration,
}

impl Place {
    /// `patience` is the agent's timeout, which bounds the wait as it does the turn.
    pub async fn take(store: &Store, said: &Said, patience: Duration) -> Result<Self, Error> {
        let key = Key::new("slack line", &[said.session().as_bytes()]).within(Bucket::Turns);
        let until = unix_now() + (patience * 2 + POSTING).as_secs();
        let entry = SlackQueueEntry { ts: said.ts.clone(), gateway: *THIS_GATEWAY, until };
        let place = Self { store: store.clone(), key, entry, patience };
        let join = |line: &mut Vec<SlackQueueEntry>| {
            if line.len() < LONGEST_LINE {
                line.push(place.entry.clone());
                // The first is being answered already.
                line[1..].sort_by(|a, b| a.ts.cmp(&b.ts));
            }
        };
        if !place.change(join).await?.contains(&place.entry) {
            let message = "Too many messages are waiting here. Send this one again later.";
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        Ok(place)
    }

    pub async fn wait(&self) -> Result<(), Error> {
        let first = async {
            loop {
                let line =
                    self.store.get::<Vec<SlackQueueEntry>>(self.key).await?.0.unwrap_or_default();
                match line.first().filter(|first| **first != self.entry) {
                    None => return Ok(()),
                    Some(first) if self.is_live(first).await? => sleep(LOOK_EVERY).await,
                    Some(gone) => drop(self.change(|line| line.retain(|e| e != gone)).await?),
                }
            }
        };
        let message = "This message waited too long for an earlier one. Send it again.";
        timeout(self.patience, first)
            .await
            .map_err(|_| Error::new(ErrorCode::AgentTimeout, message))?
    }

    /// A place that stays holds up its thread, so this outlasts a short fault of the store.
    pub async fn leave(self) {
        for _ in 0..TRIES_TO_LEAVE {
            let leave = self.change(|line| line.retain(|entry| *entry != self.entry));
            if self.store.health().is_ok() && leave.await.is_ok() {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn is_live(&self, entry: &SlackQueueEntry) -> Result<bool, Error> {
        match self.store.shared() {
            _ if entry.until < unix_now() => Ok(false),
            Some(shared) => shared.is_alive(entry.gateway).await,
            None => Ok(entry.gateway == *THIS_GATEWAY),
        }
    }

    async fn change(
        &self,
        change: impl Fn(&mut Vec<SlackQueueEntry>),
    ) -> Result<Vec<SlackQueueEntry>, Error> {
        loop {
            let (line, expect) = self.store.get::<Vec<SlackQueueEntry>>(self.key).await?;
            let mut line = line.unwrap_or_default();
            change(&mut line);
            let last = line.iter().map(|entry| entry.until).max().unwrap_or_default();
            let ttl = Duration::from_secs(last.saturating_sub(unix_now()) + 1);
            if self
                .store
                .put(self.key, &line, Retention { ttl, rank: EvictionClass::Guard }, expect)
                .await?
                .is_some()
            {
                return Ok(line);
            }
        }
    }
}
