//! Follows a task that has no stream, or has lost it.

use std::time::Duration;

use reqwest::StatusCode;
use tokio::time::{Instant, sleep, timeout};

use super::{Exchange, Read};
use crate::agents::remote::response::{AgentResponse, TransportError, invalid_a2a_error};
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode, Event};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
/// How long polls may fail, or after a lost stream show no change. Some servers leave a crashed
/// task `working` for ever.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long an agent that was lost in mid-turn gets to accept connections again.
const RECONNECT: Duration = Duration::from_secs(2);

impl<E: FnMut(Event<'_>)> Exchange<'_, E> {
    /// Polls until the task ends. `lost` says why there is no stream, if there was one.
    pub(super) async fn poll(&mut self, lost: Option<Error>) -> Result<(), Error> {
        let Some(task) = self.delivery.task.get() else {
            return Err(lost.unwrap_or_else(|| invalid_a2a_error("its task has no id")));
        };
        let give_up = |why: &str, detail: Option<String>| {
            let what =
                lost.as_ref().map_or("The agent's task was still running.", |lost| &lost.message);
            Error { detail, ..Error::new(ErrorCode::AgentFailed, format!("{what} {why}")) }
        };
        self.answer.start_polling();
        let (mut pause, mut last_body, mut last_news) = (FIRST_POLL, None, Instant::now());
        loop {
            if self.output.is_live() {
                self.answer.release_artifacts();
            }
            self.output.flush();
            sleep(pause).await;
            pause = SLOWEST_POLL.min(pause * 3 / 2);
            let request = self.profile.encoder().get_task(&task.id);
            let (status, body) = match timeout(
                PATIENCE,
                self.remote.transport.send(&self.profile.endpoint, request, &[]),
            )
            .await
            {
                Ok(Ok(AgentResponse::Whole(status, body)))
                    if !status.is_server_error() && status != StatusCode::TOO_MANY_REQUESTS =>
                {
                    (status, body)
                }
                Ok(Err(TransportError::InvalidResponse(error))) => return Err(error),
                Ok(Err(TransportError::NotDelivered(error))) if last_news.elapsed() > RECONNECT => {
                    return Err(give_up("The agent has gone down since.", error.detail));
                }
                _ if last_news.elapsed() > PATIENCE => {
                    return Err(give_up("The agent does not answer when asked for it.", None));
                }
                _ => continue,
            };
            let digest = Some(Digest::of([&body]));
            if std::mem::replace(&mut last_body, digest) == digest {
                match lost {
                    None => last_news = Instant::now(),
                    Some(_) if last_news.elapsed() <= PATIENCE => {}
                    Some(_) => return Err(give_up("Its task has not changed since.", None)),
                }
                continue;
            }
            last_news = Instant::now();
            match self.read(AgentResponse::Whole(status, body)).await? {
                Read::Done => return Ok(()),
                Read::Refused(fault) => {
                    let detail = Some(fault.into_error().message);
                    return Err(give_up("The agent cannot say what became of the task.", detail));
                }
                Read::NoRoute(_) => return Err(give_up("The agent cannot be polled.", None)),
                Read::Running | Read::Begun(_) | Read::Lost(_) => self.output.wait_for_room().await,
            }
        }
    }
}
