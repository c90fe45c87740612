//! A task as a stream of events.

use std::future::ready;
use std::io::Write;
use std::mem::replace;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use futures_util::stream::{once, unfold};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::binding::{Binding, RequestError};
use super::server::TaskRunner;
use crate::a2a::{Dialect, TaskEncoder};
use crate::channels::respond::{self, StreamEncoder};
use crate::stored::TurnRecord;
use crate::turn::{AnswerFormat, End, Error, ErrorCode, RenderedTurn, Text, TurnReader};

const PING: &[u8] = b": ping\n\n";
/// How long a subscriber waits for a question to be answered, and how often the store is asked.
const MAX_WAIT_FOR_ANSWER: Duration = Duration::from_secs(600);
const POLL_EVERY: Duration = Duration::from_millis(500);

pub struct EventEncoder {
    task: TaskEncoder,
    binding: Binding,
    /// The stream is to start with the task.
    starts_with_task: bool,
    /// The answer's artifact has been started, so further text is appended to it.
    append: bool,
    progress_events: usize,
}

/// An answer that did not reach the agent is an error of the request, and not of the task.
pub fn undelivered_answer(record: &TurnRecord, end: Option<&End>) -> Option<RequestError> {
    let error = end?.usage().err()?;
    (record.is_resumed && !error.delivered && !error.cancelled).then(|| error.clone().into())
}

fn write_event(out: &mut Vec<u8>, event: &Value) {
    let _ = write!(out, "data: {event}\n\n");
}

impl EventEncoder {
    pub fn new(task: TaskEncoder, binding: &Binding) -> Self {
        let starts_with_task = task.dialect != Dialect::V01;
        Self { task, binding: binding.clone(), starts_with_task, append: false, progress_events: 0 }
    }

    pub async fn stream(self, reader: TurnReader, keep_alive: Duration) -> Response {
        respond::stream(reader, AnswerFormat::Parts, self, keep_alive, true).await
    }

    /// For a task that asks: the task as it is, and then the turn that answers or cancels it.
    pub fn stream_next_turn(
        mut self,
        tasks: impl TaskRunner,
        (turn, end): (RenderedTurn, Option<End>),
        keep_alive: Duration,
    ) -> Response {
        let mut first = Vec::new();
        self.write(&mut first, self.task.task_event(&turn, end.as_ref()));
        self.starts_with_task = false;
        let deadline = Instant::now() + MAX_WAIT_FOR_ANSWER;
        let pieces = unfold(Some((self, tasks)), move |waiting| async move {
            let (mut this, tasks) = waiting?;
            let next_ping = Instant::now() + keep_alive;
            while Instant::now() < next_ping {
                sleep(POLL_EVERY).await;
                let found = match Instant::now() < deadline {
                    true => tasks.find(&this.task.id, true).await,
                    false => {
                        let message = "The task's question is still open. Subscribe again.";
                        Err(Error::new(ErrorCode::AgentTimeout, message).into())
                    }
                };
                match found {
                    Ok(task)
                        if task.record.turn_id == this.task.record.turn_id
                            && matches!(task.reader.end(), Some(End::Suspended(..))) => {}
                    Ok(task) => {
                        this.task.record = task.record;
                        return Some((
                            this.stream(task.reader, keep_alive).await.into_body(),
                            None,
                        ));
                    }
                    Err(error) => {
                        let mut out = Vec::new();
                        write_event(&mut out, &this.binding.error(&error));
                        return Some((out.into(), None));
                    }
                }
            }
            Some((PING.into(), Some((this, tasks))))
        });
        let pieces =
            once(ready(Ok(Bytes::from(first)))).chain(pieces.flat_map(Body::into_data_stream));
        (respond::STREAM_HEADERS, Body::from_stream(pieces)).into_response()
    }

    fn write(&self, out: &mut Vec<u8>, result: Value) {
        write_event(out, &self.binding.result(result));
    }
}

impl StreamEncoder for EventEncoder {
    fn start(&mut self, out: &mut Vec<u8>) {
        if self.starts_with_task {
            self.write(out, self.task.task_event(&RenderedTurn::default(), None));
        }
    }

    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        let event = match text {
            Text::Answer(text) => self.task.answer_event(text, replace(&mut self.append, true)),
            Text::Progress(text) => {
                self.progress_events += 1;
                self.task.progress_event(text, self.progress_events)
            }
        };
        self.write(out, event);
    }

    /// A question is not part of the answer here: it goes in the task's last status.
    fn closing_text(&mut self, _: &mut Vec<u8>, _: &str) {}

    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        out.extend(PING);
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, reader: &TurnReader) {
        let cut_off = reader.is_cut_off().then(|| {
            let message = "The gateway has stopped. Get the task to see how it goes on.";
            Error::new(ErrorCode::Overloaded, message).into()
        });
        if let Some(error) = cut_off.or(undelivered_answer(&self.task.record, Some(&end))) {
            return write_event(out, &self.binding.error(&error));
        }
        for event in self.task.last_events(reader.render(AnswerFormat::Parts).0, &end) {
            self.write(out, event);
        }
    }
}
