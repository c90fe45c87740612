//! Follows a task that has no stream, or has lost it.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{Exchange, ReadEnd};
use crate::agents::agent_failed;
use crate::agents::remote::response::{AgentResponse, TransportError, invalid_a2a_error};
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Give up when polls have failed for this long, or after a lost stream have shown no change for
/// this long: some servers leave a crashed task `working` for ever.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// Give up when the agent has accepted no connection for this long.
const DOWN_TIMEOUT: Duration = Duration::from_secs(2);

impl Exchange<'_> {
    /// Polls until the task ends. `lost` is the error that ended the stream, if there was one.
    pub(super) async fn poll(&mut self, lost: Option<Error>) -> Result<(), Error> {
        let Some(task) = self.delivery.task.get() else {
            return Err(lost.unwrap_or_else(|| invalid_a2a_error("its task has no id")));
        };
        let give_up = |reason: &str, detail: Option<String>| {
            let summary =
                lost.as_ref().map_or("The agent's task was still running.", |lost| &lost.message);
            Error { detail, ..agent_failed(format!("{summary} {reason}")) }
        };
        self.assembler.start_polling();
        let (mut pause, mut last_body, mut last_ok) = (FIRST_PAUSE, None, Instant::now());
        loop {
            if self.output.is_live() {
                self.assembler.release_artifacts();
            }
            self.output.flush();
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 3 / 2);
            let request = self.settings.encoder().get_task(&task.id);
            let send = self.replica.transport.send(
                &self.settings.endpoint,
                request,
                &task.headers,
                self.output.memory(),
            );
            let (status, body) = match timeout(STALL_TIMEOUT, send).await {
                Ok(Ok(AgentResponse::Whole(status, body))) if !status.is_server_error() => {
                    (status, body)
                }
                Ok(Err(TransportError::InvalidResponse(error))) => return Err(error),
                Ok(Err(TransportError::NotDelivered(error)))
                    if error.code == ErrorCode::AgentUnreachable
                        && last_ok.elapsed() > DOWN_TIMEOUT =>
                {
                    return Err(give_up("The agent has gone down since.", error.detail));
                }
                _ if last_ok.elapsed() > STALL_TIMEOUT => {
                    return Err(give_up("The agent does not answer when asked for it.", None));
                }
                _ => continue,
            };
            let digest = Some(Digest::of([&body]));
            if std::mem::replace(&mut last_body, digest) == digest {
                match lost {
                    None => last_ok = Instant::now(),
                    Some(_) if last_ok.elapsed() <= STALL_TIMEOUT => {}
                    Some(_) => return Err(give_up("Its task has not changed since.", None)),
                }
                continue;
            }
            last_ok = Instant::now();
            match self.read(AgentResponse::Whole(status, body)).await? {
                ReadEnd::TaskDone => return Ok(()),
                ReadEnd::Refused(error) => {
                    let detail = Some(error.into_error().message);
                    return Err(give_up("The agent cannot say what became of the task.", detail));
                }
                ReadEnd::NoRoute(_) => return Err(give_up("The agent cannot be polled.", None)),
                _ => self.output.wait_for_room(self.assembler.buffered_bytes()).await?,
            }
        }
    }
}
