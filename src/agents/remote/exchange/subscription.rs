//! A new stream of a task whose first stream was lost.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use super::poll::Polled;
use super::{Exchange, ReadEnd};
use crate::agents::remote::response::AgentResponse;
use crate::turn::{Error, TaskRef};

/// A stream that has lasted this long was held open, so the task was alive.
const HELD_OPEN: Duration = Duration::from_secs(1);

pub enum Subscribed {
    TaskDone,
    /// It has ended before the task, after it had shown that the task is alive.
    Lost,
    Refused,
}

impl Exchange<'_> {
    /// Reads a new stream to its end. Its chunks count only if none can have been missed: the
    /// stream starts with the whole task, or polls have just shown the task to be `silent`.
    pub(super) async fn subscribe(
        &mut self,
        task: &TaskRef,
        silent: bool,
    ) -> Result<Subscribed, Error> {
        let (start, request) = (Instant::now(), self.settings.encoder().subscribe(&task.id));
        let (transport, endpoint) = (&self.replica.transport, &self.settings.endpoint);
        let sent = transport.send(endpoint, request, &task.headers, self.output.memory()).await;
        let (mut has_no_gap, mut has_chunks) = (silent, false);
        if let Ok(AgentResponse::Stream(mut events)) = sent {
            while let Some(Ok(event)) = events.next().await {
                let Ok(update) = self.decode(&event, false) else { continue };
                has_no_gap |= update.is_snapshot();
                has_chunks |= update.is_chunk();
                if update.is_chunk() && !has_no_gap {
                    return Ok(Subscribed::Refused);
                } else if update.ends_turn() {
                    // Without chunks, the answer may be only in the task's history.
                    if !has_chunks && matches!(self.poll_once(task, &mut None).await?, Polled::Done)
                    {
                        return Ok(Subscribed::TaskDone);
                    }
                } else if !update.is_chunk() && !update.is_snapshot() {
                    continue;
                }
                if let Some(ReadEnd::TaskDone) = self.apply(&event, false)? {
                    return Ok(Subscribed::TaskDone);
                }
                self.pass_on().await?;
            }
        }
        let was_alive = has_chunks || start.elapsed() > HELD_OPEN;
        Ok(if was_alive { Subscribed::Lost } else { Subscribed::Refused })
    }
}
