//! One turn with a remote agent: send the message once, then follow the task to its end.
//!
//! The message goes out again only after a refusal that shows that no agent has seen it.

mod answers;
mod poll;
mod subscription;
mod tail;
mod vystak_resume;

use std::mem::{replace, take};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use reqwest::StatusCode;
use serde_json::Value;
use tokio::task::yield_now;
use tokio::time::Instant;

use super::discovery::{DiscoveredProtocol, Fallbacks};
use super::nats::{CALL_STYLES, next_call_style};
use super::replica::Replica;
use super::response::{
    AgentResponse, EventStream, TransportError, invalid_a2a_error, is_proxy_error, status_error,
};
use crate::a2a::ResendReason::*;
use crate::a2a::{
    AnswerAssembler, Dialect, OutgoingMessage, Resume, RpcError, SendMode, Step, Update, decode,
    decode_from_nats,
};
use crate::agents::{Health, agent_failed, protocol_error};
use crate::turn::{AgentMessage, Delivery, Error, Outcome, Part, TaskRef, TurnWriter, Unsent};
use tail::drain_in_background;

/// The longest that events are batched before a flush. The first token is always flushed at once.
const MAX_FLUSH_DELAY: Duration = Duration::from_millis(1);

/// How reading one response ended.
enum ReadEnd {
    TaskDone,
    /// The response is over and the task is not, so it must be polled.
    TaskRunning,
    /// The first event has shown that the agent has the message. This is the rest of the stream.
    StreamStarted(EventStream),
    /// The stream ended before the task did.
    StreamLost(LostStream),
    /// An error in place of the first event.
    Refused(RpcError),
    /// The endpoint does not exist in this dialect, as its HTTP status says.
    NoRoute(StatusCode),
}

struct LostStream {
    error: Error,
    /// The connection broke, which says nothing about the task. Otherwise the agent closed it.
    was_cut: bool,
}

struct Exchange<'a> {
    replica: &'a Replica,
    settings: Arc<DiscoveredProtocol>,
    /// `settings` were changed after a refusal. The replica gets them if the agent accepts them.
    settings_changed: bool,
    output: &'a TurnWriter,
    delivery: &'a Delivery,
    assembler: AnswerAssembler<'a>,
    /// See [`AgentMessage::headers`]. They move to the task once it has an id.
    headers: Vec<(String, String)>,
    /// An event has come, so the agent has the message.
    delivered: bool,
    /// The task id in the request: that of a resumed task, or in 0.1 one that the gateway chose.
    sent_task_id: Option<String>,
    client_tools: Vec<String>,
    unsent: Unsent,
}

impl Replica {
    /// Runs one turn. Dropping the future does not stop the agent; [`Self::cancel`] does.
    ///
    /// If `delivery` has a task already, the message is not sent, and that task is followed.
    pub async fn call(
        &self,
        mut message: Box<AgentMessage>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        let settings = self.settings().await?;
        let start = Instant::now();
        let (working_text, paused) = (self.config.working_text, message.paused.as_deref());
        let assembler = AnswerAssembler::new(output, settings.profile, working_text, paused);
        let of_task = || Some(&delivery.task.get()?.headers);
        let turn_headers = of_task().unwrap_or(&message.headers);
        let user_token = super::headers::authorization(turn_headers).map(str::to_owned);
        let mut exchange = Exchange {
            replica: self,
            settings,
            settings_changed: false,
            output,
            delivery,
            assembler,
            headers: take(&mut message.headers),
            delivered: delivery.task.initialized(),
            sent_task_id: None,
            client_tools: take(&mut message.client_tools),
            unsent: Unsent::Nothing,
        };
        // Awaited outside the match, so that this future keeps no room for the result.
        let redacting = match exchange.run(message).await.and_then(|()| exchange.finish()) {
            Ok(outcome) => return Ok(super::secrets::hide_in_question(outcome, user_token)),
            Err(error) => Box::pin(self.transport.without_secrets(error, user_token)),
        };
        output.flush();
        let error = redacting.await;
        self.record_error(&error, start);
        Err(error)
    }
}

impl Exchange<'_> {
    async fn run(&mut self, message: Box<AgentMessage>) -> Result<(), Error> {
        if self.delivered {
            let error = Error::cut_off();
            return Box::pin(self.poll(Some(LostStream { error, was_cut: true }))).await;
        }
        // Boxed, so that an open stream holds neither the message nor what it took to send it.
        let end = match Box::pin(self.send(message)).await? {
            ReadEnd::StreamStarted(events) => self.read_stream(events).await?,
            end => end,
        };
        match end {
            ReadEnd::TaskDone => Ok(()),
            // On NATS, a poll would go to any replica, not to the one that has the task.
            ReadEnd::StreamLost(lost) if self.replica.is_on_nats() => Err(lost.error),
            ReadEnd::StreamLost(lost) => Box::pin(self.poll(Some(lost))).await,
            _ => Box::pin(self.poll(None)).await,
        }
    }

    fn finish(self) -> Result<Outcome, Error> {
        if let Some(error) = self.assembler.silent_failure() {
            self.delivery.set_ended();
            return Err(error);
        }
        let outcome = Outcome { unsent: self.unsent, ..self.assembler.finish(&self.client_tools) };
        // The last tokens do not wait for the turn to be recorded.
        self.output.flush();
        let is_empty = outcome.as_question().is_none() && self.output.first_event_at().is_none();
        if is_empty && !self.replica.config.stream {
            let message = "The agent's reply held no answer. It may need `stream: true`.";
            return Err(agent_failed(message));
        }
        Ok(outcome)
    }

    /// Sends the message, and after each refusal that allows it, adjusts it and sends it again.
    async fn send(&mut self, mut message: Box<AgentMessage>) -> Result<ReadEnd, Error> {
        let Replica { config, transport, .. } = self.replica;
        let (is_on_nats, trace) = (self.replica.is_on_nats(), &take(&mut message.trace));
        message.metadata.insert("sessionId".into(), take(&mut message.session_id).into());
        if is_on_nats {
            // Vystak's agents on NATS read the trace context from the metadata.
            let fields = trace.iter().map(|(name, value)| (name.clone(), value.as_str().into()));
            message.metadata.extend(fields);
        }
        if config.joins_context.unwrap_or(self.settings.profile.joins_context) {
            join_text(&mut message.parts);
        }
        let headers = [&self.headers[..], trace].concat();
        let mut metadata = Value::Object(take(&mut message.metadata));
        let resume = self.assembler.write_answers(&message.answers).map(|resume| {
            answers::own_form(&message).map_or(resume, |parts| Resume::Parts(parts, None))
        });
        let mut answer_parts = match resume {
            Some(Resume::Parts(parts, metadata)) => Some((parts, metadata)),
            Some(Resume::Extension { uri, text, value }) => {
                metadata[uri] = value;
                Some((vec![Part::Text(text)], None))
            }
            Some(Resume::VystakRoute(parameters)) => {
                match self.resume_vystak(parameters, &metadata["user_id"], &headers).await {
                    Err(error) if !self.delivery.may_have_arrived() => {
                        self.give_up_question(&message.answers, error)?;
                        None
                    }
                    result => return result.map(|()| ReadEnd::TaskDone),
                }
            }
            None => None,
        };
        let message_id = &*uuid::Uuid::new_v4().to_string();
        let mut context_id = Some(message.context_id.as_str());
        // What is left to try, and the first refusal, which says the most.
        let mut fallbacks: Option<(Fallbacks, Error)> = None;
        let mut call_styles_left = CALL_STYLES.len() - 1;
        loop {
            let task_id = self.assembler.resumed_task_id();
            let resuming = task_id.is_some();
            let mode = match (self.settings.streaming && config.stream, resuming) {
                (true, _) => SendMode::Stream,
                _ if is_on_nats => SendMode::WaitShortHistory,
                (false, false) if config.stream => SendMode::Poll,
                // For a resumed task, an immediate reply would show it as it was, still asking.
                (false, _) => SendMode::Wait,
            };
            let (parts, part_metadata) = match &answer_parts {
                Some((parts, metadata)) => (parts, metadata.as_ref()),
                None => (&message.parts, None),
            };
            self.unsent = answer_parts
                .as_ref()
                .map_or(Unsent::Nothing, |(parts, _)| answers::unsent(&message, parts, &metadata));
            let metadata = &metadata;
            let outgoing =
                OutgoingMessage { message_id, context_id, task_id, parts, part_metadata, metadata };
            let request = self.settings.encoder().send_message(&outgoing, mode);
            let v01_task_id = (self.settings.dialect == Dialect::V01).then_some(message_id);
            self.sent_task_id = task_id.or(v01_task_id).map(str::to_owned);

            self.delivery.set_sent(true);
            let response = transport
                .send(&self.settings.endpoint, request, &headers, self.output.memory())
                .await;
            self.delivery.set_sent(!matches!(response, Err(TransportError::NotDelivered(_))));
            let response = response.map_err(TransportError::into_error)?;
            let (reason, error, endpoint_exists) = match self.read(response).await? {
                ReadEnd::Refused(error) => {
                    (error.resend_reason(resuming), error.into_error(), true)
                }
                ReadEnd::NoRoute(status) => (Some(WrongDialect), status_error(status), false),
                end => return Ok(end),
            };
            self.delivery.set_sent(reason.is_none());
            match reason {
                Some(WrongDialect) if is_on_nats => {
                    call_styles_left = call_styles_left.checked_sub(1).ok_or(error)?;
                    self.use_next_call_style(message.first)?;
                }
                Some(WrongDialect) => {
                    let (left, first) = fallbacks
                        .get_or_insert_with(|| (Fallbacks::new(&self.settings, config), error));
                    if left.advance(self.settings_mut(), endpoint_exists).is_none() {
                        self.replica.report_fault(Health::Doubtful, first);
                        return Err(first.clone());
                    }
                }
                Some(StreamingUnsupported) if mode == SendMode::Stream => {
                    self.settings_mut().streaming = false
                }
                Some(TaskNotResumable) => {
                    match self.still_asks(&headers).await {
                        true => self.give_up_question(&message.answers, error)?,
                        false => self.forget_question(answer_parts.is_some()),
                    }
                    answer_parts = None;
                }
                // After the first turn, a new context would silently lose the agent's memory.
                Some(InvalidContext) if message.first && context_id.is_some() => context_id = None,
                _ => {
                    self.delivery.set_sent(true);
                    return Err(error);
                }
            }
        }
    }

    fn use_next_call_style(&mut self, is_first_turn: bool) -> Result<(), Error> {
        let settings = self.settings_mut();
        let was_stateful = !settings.is_stateless();
        (settings.dialect, settings.streaming) = next_call_style(settings);
        // The message leaves out the history that the agent was thought to remember.
        let lacks_history = was_stateful && settings.is_stateless() && !is_first_turn;
        if lacks_history && self.replica.config.history.is_none() {
            self.replica.set_settings(self.settings.clone());
            let message = "The agent has changed how it is called. No turn ran; send it again.";
            return Err(protocol_error(message).retry_soon());
        }
        Ok(())
    }

    fn settings_mut(&mut self) -> &mut DiscoveredProtocol {
        self.settings_changed = true;
        Arc::make_mut(&mut self.settings)
    }

    async fn read(&mut self, response: AgentResponse) -> Result<ReadEnd, Error> {
        let (status, body) = match response {
            AgentResponse::Stream(events) => return self.read_stream(events).await,
            AgentResponse::Whole(status, body) => (status, body),
        };
        let text = std::str::from_utf8(&body).map_err(|_| invalid_a2a_error("it is not UTF-8"));
        let with_body = |error: Error| {
            let start = String::from_utf8_lossy(&body[..body.len().min(200)]);
            error.with_detail(format_args!("{start:?}"))
        };
        if status.is_success() {
            return match self.apply(text?, true)? {
                Some(end) => Ok(end),
                None if self.assembler.can_end_on_close() => Ok(ReadEnd::TaskDone),
                None if self.delivered => Ok(ReadEnd::TaskRunning),
                None => Err(with_body(invalid_a2a_error("it holds no task or message"))),
            };
        }
        match text.ok().and_then(RpcError::from_body) {
            Some(error) => Ok(ReadEnd::Refused(error)),
            None if matches!(status.as_u16(), 404 | 405) => Ok(ReadEnd::NoRoute(status)),
            // Some servers check a request against their one dialect before they read it as A2A.
            None if matches!(status.as_u16(), 400 | 422) && self.settings.is_guess => {
                Ok(ReadEnd::NoRoute(status))
            }
            None => {
                if is_proxy_error(status) || matches!(status.as_u16(), 300..=399 | 401) {
                    self.replica.report_fault(Health::Doubtful, &status_error(status));
                }
                // A server gives these statuses before it passes a request to its agent.
                let not_run = matches!(status.as_u16(), 300..=399 | 401 | 403 | 413);
                self.delivery.set_sent(self.delivered || !not_run);
                Err(with_body(status_error(status)))
            }
        }
    }

    /// Returns early after the event that confirms delivery, so that `send` can free the message.
    async fn read_stream(&mut self, mut events: EventStream) -> Result<ReadEnd, Error> {
        // When the oldest event that is not yet flushed arrived.
        let mut batch_start: Option<Instant> = None;
        let mut goes_live = pin!(self.output.wait_until_live());
        loop {
            self.output.wait_for_room(self.assembler.buffered_bytes()).await?;
            // Flush only when no further event is ready, so that a burst goes out as one batch.
            let event = tokio::select! {
                biased;
                event = events.next() => event,
                () = yield_now(), if batch_start.is_some() => {
                    self.output.flush();
                    batch_start = None;
                    continue;
                }
                () = &mut goes_live, if !self.assembler.is_live() => {
                    self.assembler.release_artifacts();
                    self.output.flush();
                    continue;
                }
            };
            let (was_delivered, had_answer) = (self.delivered, self.assembler.has_answer());
            match event {
                None => break,
                Some(Ok(event)) if matches!(event.trim(), "" | "[DONE]") => continue,
                Some(Ok(event)) => match self.apply(&event, false) {
                    Ok(None) => {}
                    Ok(Some(ReadEnd::TaskDone)) => {
                        return self.read_tail(events).await.map(|()| ReadEnd::TaskDone);
                    }
                    Ok(Some(end)) => {
                        drain_in_background(events);
                        return Ok(end);
                    }
                    Err(_) if self.assembler.lacks_reason() => {
                        self.read_tail(events).await?;
                        return Err(self.assembler.failure_error());
                    }
                    Err(error) => return Err(error),
                },
                Some(Err(TransportError::InvalidResponse(error))) => return Err(error),
                Some(Err(error)) => {
                    let lost = LostStream { error: error.into_error(), was_cut: true };
                    return Ok(ReadEnd::StreamLost(lost));
                }
            }
            if self.delivered != was_delivered {
                self.output.flush();
                return Ok(ReadEnd::StreamStarted(events));
            }
            let now = Instant::now();
            let is_first_token = had_answer != self.assembler.has_answer();
            if is_first_token || now - *batch_start.get_or_insert(now) > MAX_FLUSH_DELAY {
                self.output.flush();
                batch_start = None;
            }
        }
        if self.assembler.can_end_on_close() {
            return Ok(ReadEnd::TaskDone);
        } else if !self.delivered {
            return Err(invalid_a2a_error("its stream holds no task or message"));
        }
        let message = "The agent closed its stream before its answer was complete.";
        Ok(ReadEnd::StreamLost(LostStream { error: agent_failed(message), was_cut: false }))
    }

    /// Applies one stream event, or a whole response. `None` means that more must follow.
    fn apply(&mut self, json: &str, is_whole: bool) -> Result<Option<ReadEnd>, Error> {
        let update = self.decode(json, is_whole)?;
        if update.confirms_delivery() {
            if is_whole {
                self.assembler.start_polling();
            }
            if !replace(&mut self.delivered, true) {
                self.confirm_settings();
            }
        }
        let step = self.assembler.apply(update);
        if self.delivered
            && !self.delivery.task.initialized()
            && let Some(id) = self.assembler.task_id().or(self.sent_task_id.as_deref())
        {
            let (id, replica, headers) = (id.into(), self.replica.id, take(&mut self.headers));
            let can_reattach = !self.replica.is_on_nats();
            self.delivery.set_task(TaskRef { id, replica, can_reattach, headers });
        }
        self.check_size()?;
        let is_refusal = !self.delivered || is_whole;
        let result = match step {
            Step::Continue => Ok(None),
            Step::Poll => Ok(Some(ReadEnd::TaskRunning)),
            Step::Done => Ok(Some(ReadEnd::TaskDone)),
            Step::RpcError(error) if is_refusal => Ok(Some(ReadEnd::Refused(error))),
            Step::RpcError(error) => Err(error.into_error()),
            Step::Failed(error) => Err(error),
        };
        result.inspect_err(|_| self.delivery.set_ended())
    }

    fn decode<'j>(&self, json: &'j str, is_whole: bool) -> Result<Update<'j>, Error> {
        if crate::json::has_too_many_values(json) {
            return Err(invalid_a2a_error("an event has too many JSON values"));
        }
        let is_on_nats = self.replica.is_on_nats();
        if is_on_nats { decode_from_nats(json, is_whole) } else { decode(json) }
            .map_err(invalid_json_error)
    }

    /// The agent has taken the message, so it is up, and is called in the right way.
    fn confirm_settings(&mut self) {
        self.replica.health.set_up();
        if self.settings.is_guess {
            self.settings_mut().is_guess = false;
        }
        if self.settings_changed {
            self.replica.set_settings(self.settings.clone());
        }
    }

    fn check_size(&self) -> Result<(), Error> {
        let limit = self.replica.transport.limits.answer;
        if self.output.size().max(self.assembler.buffered_bytes()) > limit {
            let limit = bytesize::ByteSize(limit as u64);
            let text = format!("The agent's answer is over the limit of {limit} (limits.answer).");
            return Err(protocol_error(text));
        }
        Ok(())
    }
}

/// Puts all text into one part, before any files.
fn join_text(parts: &mut Vec<Part>) {
    let mut joined = String::new();
    for text in parts.iter().filter_map(Part::as_text) {
        joined.extend([if joined.is_empty() || joined.ends_with('\n') { "" } else { "\n" }, text]);
    }
    parts.retain(|part| part.as_text().is_none());
    parts.splice(..0, Some(joined).filter(|text| !text.is_empty()).map(Part::Text));
}

fn invalid_json_error(error: serde_json::Error) -> Error {
    let reason = if error.is_data() { "its JSON has the wrong shape" } else { "it is not JSON" };
    let (line, column) = (error.line(), error.column());
    invalid_a2a_error(reason).with_detail(format_args!("at line {line}, column {column}"))
}
