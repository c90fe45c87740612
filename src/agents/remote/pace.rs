//! Tells when a stream from the agent is not worth its cost.
//!
//! A caller who does not stream still gets a stream from the agent, for its progress and for the
//! task id that a cancel needs. Under a load test, an agent that answers at once and reports
//! nothing has neither to offer, and one reply costs far less than an event for each token.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::Replica;
use super::discovery::CallSettings;
use super::response::AgentResponse;
use crate::turn::Delivery;

/// This many turns in a row, within `PERIOD`, each within `QUICK` and without progress.
const STREAK: u32 = 200;
const PERIOD: Duration = Duration::from_secs(1);
const QUICK: Duration = Duration::from_millis(100);
const SLOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace(Mutex<State>);

#[derive(Default)]
struct State {
    /// When the streak began, and its length.
    streak: Option<(Instant, u32)>,
    brisk_until: Option<Instant>,
}

impl Pace {
    pub fn is_brisk(&self, now: Instant) -> bool {
        self.0.lock().brisk_until.is_some_and(|until| now < until)
    }

    fn reset(&self) {
        *self.0.lock() = State::default();
    }

    /// A turn has ended. It was `plain` if it went well and reported no progress.
    pub fn note(&self, started: Instant, now: Instant, plain: bool) {
        if !plain || now - started > QUICK {
            return self.reset();
        }
        let mut state = self.0.lock();
        let (began, len) =
            state.streak.filter(|(began, _)| now - *began < PERIOD).unwrap_or((now, 0));
        state.streak = Some((began, len + 1));
        if len + 1 >= STREAK {
            *state = State { streak: None, brisk_until: Some(now + PERIOD) };
        }
    }
}

impl Replica {
    /// A call that waits has no task id. If it turns out slow after all, this looks the id up
    /// meanwhile, so that the task can still be cancelled, or polled if the connection breaks.
    pub(super) async fn watch_slow<T>(
        &self,
        sending: impl Future<Output = T>,
        profile: &CallSettings,
        context_id: &str,
        delivery: &Delivery,
    ) -> T {
        let look_up = async {
            sleep(SLOW).await;
            self.pace.reset();
            match Box::pin(self.running_task(profile, context_id)).await {
                Some(id) => drop(delivery.task.set(id)),
                None => {
                    let agent = &self.config.name.short;
                    tracing::warn!(
                        agent,
                        "a slow turn cannot be cancelled: ListTasks does not name it"
                    );
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            reply = sending => reply,
            never = look_up => never,
        }
    }

    /// Only if the context has just one.
    async fn running_task(&self, profile: &CallSettings, context_id: &str) -> Option<String> {
        let request = profile.encoder().list_tasks(context_id);
        let AgentResponse::Whole(_, body) =
            self.transport.send(&profile.endpoint, request, &[]).await.ok()?
        else {
            return None;
        };
        let listed: Value = serde_json::from_slice(&body).ok()?;
        let mut running = listed["result"]["tasks"].as_array()?.iter().filter(|task| {
            let state = task["status"]["state"].as_str();
            task["contextId"] == context_id
                && matches!(state, Some("TASK_STATE_SUBMITTED" | "TASK_STATE_WORKING"))
        });
        Some(running.next().filter(|_| running.next().is_none())?["id"].as_str()?.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dense_streak_of_quick_plain_turns_is_brisk_and_not_for_long() {
        let start = Instant::now();
        let after_streak = |gap_ms: u64| {
            let pace = Pace::default();
            let at = |n: u32| start + Duration::from_millis(gap_ms) * n;
            (1..=STREAK).for_each(|n| pace.note(at(n), at(n), true));
            (pace, at(STREAK))
        };
        let (sparse, end) = after_streak(10);
        assert!(!sparse.is_brisk(end));
        for (took, plain) in [(QUICK * 2, true), (Duration::ZERO, false)] {
            let (pace, end) = after_streak(1);
            assert!(pace.is_brisk(end) && !pace.is_brisk(end + PERIOD));
            pace.note(end, end + took, plain);
            assert!(!pace.is_brisk(end + took));
        }
    }
}
