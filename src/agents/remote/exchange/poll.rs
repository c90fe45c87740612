//! Follows a task that has no stream, or has lost it.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::subscription::Subscribed;
use super::{Exchange, LostStream, ReadEnd};
use crate::agents::agent_failed;
use crate::agents::remote::response::{AgentResponse, TransportError, invalid_a2a_error};
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode, TaskRef};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Give up when polls have failed for this long. Also when the agent has closed its stream, holds
/// no new one open, and shows no change for this long: some leave a crashed task `working` for ever.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Polls have shown no change for this long, so a new stream starts between two chunks.
const SILENCE: Duration = Duration::from_secs(1);
/// Give up when the agent has accepted no connection for this long.
const DOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// What one request for the task has shown.
pub enum Polled {
    Done,
    Changed,
    Unchanged,
    /// The agent has not said. If that goes on for so long, this is the reason to give up.
    Failed {
        patience: Duration,
        reason: &'static str,
        detail: Option<String>,
    },
}

impl Exchange<'_> {
    /// Polls until the task ends, and subscribes to it anew if its stream was `lost`.
    pub(super) async fn poll(&mut self, lost: Option<LostStream>) -> Result<(), Error> {
        let Some(task) = self.delivery.task.get() else {
            return Err(lost.map_or_else(|| invalid_a2a_error("its task has no id"), |it| it.error));
        };
        let give_up = |reason: &str, detail: Option<String>| {
            let summary =
                lost.as_ref().map_or("The agent's task was still running.", |it| &it.error.message);
            Error { detail, ..agent_failed(format!("{summary} {reason}")) }
        };
        let mut may_subscribe = lost.is_some() && self.settings.streaming;
        let was_cut = lost.as_ref().is_some_and(|lost| lost.was_cut);
        let mut may_stall = lost.as_ref().is_some_and(|lost| !lost.was_cut);
        self.assembler.start_polling();
        let (mut pause, mut last_body) = (FIRST_PAUSE, None);
        let (mut last_answer, mut last_change) = (Instant::now(), Instant::now());
        loop {
            self.pass_on().await?;
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 3 / 2);
            let polled = self.poll_once(task, &mut last_body).await?;
            // Whatever has cut the stream may be failing the polls too, while the task is well.
            let keeps_trying =
                was_cut && matches!(polled, Polled::Failed { patience: STALL_TIMEOUT, .. });
            let last_resort = match polled {
                Polled::Done => return Ok(()),
                Polled::Failed { patience, .. } if last_answer.elapsed() < patience => continue,
                Polled::Failed { reason, detail, .. } => Some((give_up(reason, detail), false)),
                polled => {
                    last_answer = Instant::now();
                    if matches!(polled, Polled::Changed) {
                        last_change = last_answer;
                    }
                    let has_stalled = may_stall && last_change.elapsed() > STALL_TIMEOUT;
                    has_stalled.then(|| (give_up("Its task has not changed since.", None), true))
                }
            };
            // The 0.3 Python SDK stores each chunk twice while a task has a second stream, so
            // agents before 1.0 are asked for one only when polls lead nowhere.
            let is_due = self.settings.dialect.is_v1() && last_change.elapsed() > SILENCE;
            if may_subscribe && (is_due || last_resort.is_some()) {
                let silent = last_resort.as_ref().is_none_or(|(_, has_stalled)| *has_stalled);
                match self.subscribe(task, silent).await? {
                    Subscribed::TaskDone => return Ok(()),
                    Subscribed::Lost => {
                        (may_stall, last_answer, last_change) =
                            (false, Instant::now(), Instant::now());
                        continue;
                    }
                    Subscribed::Refused => may_subscribe = false,
                }
            }
            if let Some((error, _)) = last_resort.filter(|_| !keeps_trying) {
                return Err(error);
            }
        }
    }

    /// Lets readers have what has come, and waits for room for more.
    pub(super) async fn pass_on(&mut self) -> Result<(), Error> {
        if self.output.is_live() {
            self.assembler.release_artifacts();
        }
        self.output.flush();
        self.output.wait_for_room(self.assembler.buffered_bytes()).await
    }

    pub(super) async fn poll_once(
        &mut self,
        task: &TaskRef,
        last_body: &mut Option<Digest>,
    ) -> Result<Polled, Error> {
        let failed = |patience, reason, detail| Ok(Polled::Failed { patience, reason, detail });
        let (request, endpoint) =
            (self.settings.encoder().get_task(&task.id), &self.settings.endpoint);
        let send =
            self.replica.transport.send(endpoint, request, &task.headers, self.output.memory());
        let (status, body) = match timeout(STALL_TIMEOUT, send).await {
            Ok(Ok(AgentResponse::Whole(status, body))) if !status.is_server_error() => {
                (status, body)
            }
            Ok(Err(TransportError::InvalidResponse(error))) => return Err(error),
            Ok(Err(TransportError::NotDelivered(error)))
                if error.code == ErrorCode::AgentUnreachable =>
            {
                return failed(DOWN_TIMEOUT, "The agent has gone down since.", error.detail);
            }
            _ => {
                return failed(STALL_TIMEOUT, "The agent does not answer when asked for it.", None);
            }
        };
        let digest = Some(Digest::of([&body]));
        if *last_body == digest {
            return Ok(Polled::Unchanged);
        }
        match self.read(AgentResponse::Whole(status, body)).await? {
            ReadEnd::TaskDone => Ok(Polled::Done),
            ReadEnd::Refused(error) => {
                let detail = Some(error.into_error().message);
                failed(Duration::ZERO, "The agent cannot say what became of the task.", detail)
            }
            ReadEnd::NoRoute(_) => failed(Duration::ZERO, "The agent cannot be polled.", None),
            _ => {
                *last_body = digest;
                Ok(Polled::Changed)
            }
        }
    }
}
