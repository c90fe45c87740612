//! An SDK's retry takes over the turn that its last attempt abandoned.
//!
//! Equal requests may come from strangers, so a turn that someone is reading, or whose answer
//! has gone out, is never taken over.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use uuid::Uuid;

use super::Gateway;
use super::admit::{Admitted, Tell, hand_over};
use super::life::RunningTurn;
use super::relay::{Ask, Found};
use crate::digest::Digest;
use crate::store::{Bucket, EvictionClass, Key, Retention, WriteIf};
use crate::turn::{Error, THIS_GATEWAY, TurnReader};

/// How long an ended turn waits for a retry. The SDKs wait at most this long between attempts.
const WINDOW: Duration = Duration::from_secs(120);
/// A retry can arrive just before the gateway notices that the last attempt's connection closed.
const NOTICE: Duration = Duration::from_millis(250);
/// Memory for the results that wait, and what one costs beside its text.
const HELD_BYTES: usize = 128 << 20;
const TURN_BYTES: usize = 8 << 10;

pub struct Attempts {
    /// For each request, its turns by ticket.
    by_request: Mutex<HashMap<Digest, HashMap<Uuid, Attempt>>>,
    room: Semaphore,
}

struct Attempt {
    number: u32,
    running: Arc<RunningTurn>,
}

impl Attempt {
    /// Whether a further attempt would be the same caller's, and must not run again.
    fn awaits_retry(&self) -> bool {
        let output = &self.running.output;
        match output.ending() {
            Some(Err(error)) => error.delivered,
            _ => !output.was_collected(),
        }
    }
}

impl Attempts {
    pub fn new() -> Self {
        Self { by_request: Mutex::default(), room: Semaphore::new(HELD_BYTES) }
    }

    pub async fn take_over(&self, request: Digest, number: u32) -> Option<TurnReader> {
        let taken = self.take(request, number);
        if taken.is_some() || !self.by_request.lock().contains_key(&request) {
            return taken;
        }
        sleep(NOTICE).await;
        self.take(request, number)
    }

    fn take(&self, request: Digest, number: u32) -> Option<TurnReader> {
        let mut by_request = self.by_request.lock();
        let earlier = by_request.get_mut(&request)?.values_mut().filter(|earlier| {
            earlier.number < number
                && earlier.running.output.is_abandoned()
                && earlier.awaits_retry()
        });
        let newest = earlier.max_by_key(|Attempt { running, .. }| {
            (!running.output.was_collected(), running.started)
        })?;
        newest.number = number;
        Some(newest.running.output.join())
    }

    fn awaits_retry(&self, request: Digest, turn: Uuid) -> bool {
        let by_request = self.by_request.lock();
        by_request
            .get(&request)
            .and_then(|turns| turns.get(&turn))
            .is_some_and(Attempt::awaits_retry)
    }

    /// Says whether that was the last turn for this request.
    fn remove(&self, request: Digest, turn: Uuid) -> bool {
        let mut by_request = self.by_request.lock();
        let none_left = by_request.get_mut(&request).is_some_and(|turns| {
            turns.remove(&turn);
            turns.is_empty()
        });
        none_left && by_request.remove(&request).is_some()
    }
}

impl Gateway {
    pub(super) async fn attempt(
        &self,
        admitted: Admitted,
        tell: Tell,
        number: u32,
        request: Digest,
    ) {
        let key = Key::new("attempt", &[&request.bytes()]).in_bucket(Bucket::Turns);
        let lasts = admitted.as_ref().ok().map(|(job, _)| job.entry.agent.config.timeout + WINDOW);
        let earlier = self.first_or_retried(key, lasts, number, request).await;
        let Some(job) = hand_over(admitted, earlier, tell) else { return };
        let (attempts, running) = (&self.attempts, job.running.clone());
        let attempt = Attempt { number, running: running.clone() };
        attempts
            .by_request
            .lock()
            .entry(request)
            .or_default()
            .insert(running.turn_id.uuid, attempt);
        Box::pin(job.run()).await;

        running.output.abandoned().await;
        let mut lost = false;
        if attempts.awaits_retry(request, running.turn_id.uuid) {
            let size = u32::try_from(running.output.len() + TURN_BYTES).unwrap_or(u32::MAX);
            match attempts.room.try_acquire_many(size) {
                Ok(_room) => sleep(WINDOW).await,
                Err(_) => lost = true,
            }
        }
        // Nobody waits for these writes, and a note that stays behind expires.
        let last = attempts.remove(request, running.turn_id.uuid);
        if lost {
            let keep = Retention { ttl: WINDOW, eviction: EvictionClass::Coordination };
            let _ = self.store.put(key, &Uuid::nil(), keep, WriteIf::Always).await;
        } else if last {
            let _ = self.store.delete(key).await;
        }
    }

    /// `None` if this attempt is no retry of a turn. If it is admitted, a note that `lasts` as long
    /// as a retry may come shows other gateways, and later ones, where it ran.
    async fn first_or_retried(
        &self,
        key: Key,
        lasts: Option<Duration>,
        number: u32,
        request: Digest,
    ) -> Result<Option<TurnReader>, Error> {
        if number > 0 {
            if let Some(taken) = self.attempts.take_over(request, number).await {
                return Ok(Some(taken));
            }
            self.store.health()?;
            if let Some(by) = self.store.get(key).await?.0.filter(|by| *by != *THIS_GATEWAY) {
                match self.ask(by, Ask::TakeOver { request, number }).await? {
                    Found::Turn(taken) => return Ok(Some(taken)),
                    Found::Gone => return Err(Error::cut_off()),
                    Found::Nothing => {}
                }
            }
        }
        if let Some(ttl) = lasts {
            let keep = Retention { ttl, eviction: EvictionClass::Coordination };
            self.store.put(key, &*THIS_GATEWAY, keep, WriteIf::Always).await?;
        }
        Ok(None)
    }
}
