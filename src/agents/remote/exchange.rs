//! One turn with a remote agent: send the message once, then follow the task to its end.
//!
//! The message goes out again only after a refusal that shows that no agent has seen it.

mod poll;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use reqwest::StatusCode;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout};

use super::Replica;
use super::discovery::CallSettings;
use super::nats::{CALL_STYLES, next_call_style};
use super::response::{
    AgentResponse, EventStream, TransportError, invalid_a2a_error, status_error,
};
use crate::a2a::{
    Answer, Dialect, OutgoingMessage, ResendReason, RpcError, SendMode, Step, decode,
    decode_from_nats,
};
use crate::turn::{
    AgentMessage, Delivery, Error, ErrorCode, Event, Outcome, TaskRef, TurnWriter, WorkingText,
};

/// The longest that an event waits while those right behind it are read. The first token never does.
const GATHER: Duration = Duration::from_millis(1);
/// How long a finished stream gets to close, so that its connection can be used again.
const CLOSE: Duration = Duration::from_secs(1);

/// How reading one reply ended.
enum Read {
    Done,
    Running,
    /// The agent has the message, and this is the rest of its stream.
    Begun(EventStream),
    /// The stream ended before the task did.
    Lost(Error),
    /// An error in place of the first event.
    Refused(RpcError),
    /// There is no such endpoint, in this binding.
    NoRoute(StatusCode),
}

struct Exchange<'a, E> {
    remote: &'a Replica,
    profile: Arc<CallSettings>,
    /// The profile differs from the one that the agent is known by.
    guessing: bool,
    output: &'a TurnWriter,
    delivery: &'a Delivery,
    answer: Answer<E>,
    /// An event has come, so the agent has the message.
    heard: bool,
    /// The task that was resumed, or in 0.1 the one that the gateway named.
    own_task: Option<String>,
}

pub async fn run(
    remote: &Replica,
    profile: Arc<CallSettings>,
    call: Box<AgentMessage>,
    output: &TurnWriter,
    delivery: &Delivery,
) -> Result<Outcome, Error> {
    let emit = |event: Event<'_>| output.add(event);
    let working_text = match remote.config.working_text {
        WorkingText::Auto | WorkingText::Answer if profile.is_vystak => WorkingText::Tokens,
        setting => setting,
    };
    let answer = Answer::new(working_text, output.is_live(), call.paused.as_deref(), emit);
    let (guessing, heard, own_task) = Default::default();
    let mut exchange =
        Exchange { remote, profile, guessing, output, delivery, answer, heard, own_task };
    // Boxed, so that an open stream holds neither the message nor what it took to send it.
    let read = match Box::pin(exchange.send(call)).await {
        Ok(Read::Begun(frames)) => exchange.read_stream(frames).await,
        read => read,
    };
    let followed = match read {
        Ok(Read::Done) => Ok(()),
        // A poll would go to any replica, not to the one that has the task.
        Ok(Read::Lost(cause)) if remote.is_on_bus() => Err(cause),
        Ok(Read::Lost(cause)) => Box::pin(exchange.poll(Some(cause))).await,
        Ok(_) => Box::pin(exchange.poll(None)).await,
        Err(error) => Err(error),
    };
    let outcome = followed.map(|()| exchange.answer.finish());
    // The last tokens do not wait for the turn to be recorded.
    output.flush();
    let completed = outcome.as_ref().is_ok_and(|outcome| outcome.needs.is_empty());
    if !remote.config.stream && completed && output.first_event_at().is_none() {
        let message = "The agent's reply held no answer. It may need `stream: true`.";
        return Err(Error::new(ErrorCode::AgentFailed, message));
    }
    outcome
}

impl<E: FnMut(Event<'_>)> Exchange<'_, E> {
    async fn send(&mut self, mut call: Box<AgentMessage>) -> Result<Read, Error> {
        call.metadata.insert("sessionId".into(), call.session_id.into());
        if self.remote.is_on_bus() {
            // Where Vystak's agents look for it.
            call.metadata.extend(
                call.trace.iter().map(|(name, value)| (name.clone(), value.as_str().into())),
            );
        }
        let metadata = call.metadata.into();
        let message_id = uuid::Uuid::new_v4().to_string();
        let mut context_id = Some(call.context_id.as_str());
        let mut dialects = self.profile.dialect.fallbacks();
        let mut forms_left = CALL_STYLES.len() as u8 - 1;
        loop {
            let task_id = self.answer.resumes();
            let resuming = task_id.is_some();
            let mode = match (self.profile.streaming && self.remote.config.stream, resuming) {
                (true, _) => SendMode::Stream,
                _ if self.remote.is_on_bus() => SendMode::WaitShortHistory,
                (false, false) if self.remote.config.stream => SendMode::Poll,
                // For a resumed task, an immediate reply would show it as it was, still asking.
                (false, _) => SendMode::Wait,
            };
            let parts = &call.parts;
            let message = OutgoingMessage {
                message_id: &message_id,
                context_id,
                task_id,
                parts,
                metadata: &metadata,
            };
            let request = self.profile.encoder().send_message(&message, mode);
            let named_here = (self.profile.dialect == Dialect::V01).then_some(message_id.as_str());
            self.own_task = task_id.or(named_here).map(str::to_owned);

            self.delivery.set_sent(true);
            let sending = self.remote.transport.send(&self.profile.endpoint, request, &call.trace);
            let reply = match sending.await {
                Err(TransportError::NotDelivered(error)) => {
                    self.delivery.set_sent(false);
                    return Err(error);
                }
                reply => reply.map_err(TransportError::into_error)?,
            };
            let (refusal, error) = match self.read(reply).await? {
                Read::Refused(fault) => (fault.resend_reason(resuming), fault.into_error()),
                Read::NoRoute(status) => (Some(ResendReason::WrongDialect), status_error(status)),
                read => return Ok(read),
            };
            self.delivery.set_sent(refusal.is_none());
            match refusal {
                Some(ResendReason::WrongDialect) if self.remote.is_on_bus() => {
                    forms_left = forms_left.checked_sub(1).ok_or(error)?;
                    self.try_next_form(call.first)?;
                }
                Some(ResendReason::WrongDialect) => {
                    let dialect = dialects.next().ok_or(error)?;
                    self.guess().dialect = dialect;
                }
                Some(ResendReason::StreamingUnsupported) if mode == SendMode::Stream => {
                    self.guess().streaming = false
                }
                Some(ResendReason::TaskNotResumable) => self.answer.start_afresh(),
                // Later on, a new context would silently lose the agent's memory.
                Some(ResendReason::InvalidContext) if call.first && context_id.is_some() => {
                    context_id = None
                }
                _ => {
                    self.delivery.set_sent(true);
                    return Err(error);
                }
            }
        }
    }

    fn try_next_form(&mut self, first: bool) -> Result<(), Error> {
        let profile = self.guess();
        let remembered = !profile.is_stateless();
        (profile.dialect, profile.streaming) = next_call_style(profile);
        // The message leaves out what the agent was thought to remember.
        if remembered && profile.is_stateless() && !first && self.remote.config.history.is_none() {
            self.remote.learn(self.profile.clone());
            let message = "The agent has changed how it is called. No turn ran; send it again.";
            return Err(Error::new(ErrorCode::AgentProtocolError, message).retry_soon());
        }
        Ok(())
    }

    fn guess(&mut self) -> &mut CallSettings {
        self.guessing = true;
        Arc::make_mut(&mut self.profile)
    }

    async fn read(&mut self, reply: AgentResponse) -> Result<Read, Error> {
        let (status, body) = match reply {
            AgentResponse::Stream(frames) => return self.read_stream(frames).await,
            AgentResponse::Whole(status, body) => (status, body),
        };
        let text = std::str::from_utf8(&body).map_err(|_| invalid_a2a_error("it is not UTF-8"));
        if !status.is_success() {
            return match text.ok().and_then(RpcError::from_body) {
                Some(fault) if fault.has_code() => Ok(Read::Refused(fault)),
                _ if matches!(status.as_u16(), 404 | 405) => Ok(Read::NoRoute(status)),
                _ => {
                    // Such a request was turned away at the door.
                    let turned_away =
                        status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 413 | 429);
                    self.delivery.set_sent(self.heard || !turned_away);
                    Err(status_error(status).with_detail(start_of(&body)))
                }
            };
        }
        Ok(match self.take(text?, true)? {
            None if self.answer.may_close() => Read::Done,
            None if !self.heard => {
                return Err(
                    invalid_a2a_error("it holds no task or message").with_detail(start_of(&body))
                );
            }
            read => read.unwrap_or(Read::Running),
        })
    }

    /// Stops once, after the first event.
    async fn read_stream(&mut self, mut frames: EventStream) -> Result<Read, Error> {
        // When the oldest event came that the reader has not been woken for.
        let mut unflushed: Option<Instant> = None;
        let mut goes_live = pin!(self.output.wait_until_live());
        loop {
            self.output.wait_for_room().await;
            // Events that have arrived together go out together. A yield waits for no network.
            let frame = tokio::select! {
                biased;
                frame = frames.next() => frame,
                () = yield_now(), if unflushed.is_some() => {
                    self.output.flush();
                    unflushed = None;
                    continue;
                }
                () = &mut goes_live, if !self.answer.is_live() => {
                    self.answer.release_artifacts();
                    self.output.flush();
                    continue;
                }
            };
            let (had_heard, had_answer) = (self.heard, self.answer.has_begun());
            match frame {
                None => break,
                Some(Ok(frame)) if matches!(frame.trim(), "" | "[DONE]") => continue,
                Some(Ok(frame)) => {
                    if let Some(read) = self.take(&frame, false)? {
                        let_close(frames);
                        return Ok(read);
                    }
                }
                Some(Err(TransportError::InvalidResponse(error))) => return Err(error),
                Some(Err(broken)) => return Ok(Read::Lost(broken.into_error())),
            }
            if self.heard != had_heard {
                self.output.flush();
                return Ok(Read::Begun(frames));
            }
            let now = Instant::now();
            if had_answer != self.answer.has_begun() || now - *unflushed.get_or_insert(now) > GATHER
            {
                self.output.flush();
                unflushed = None;
            }
        }
        if self.answer.may_close() {
            return Ok(Read::Done);
        }
        if !self.heard {
            return Err(invalid_a2a_error("its stream holds no task or message"));
        }
        let message = "The agent closed its stream before its answer was complete.";
        Ok(Read::Lost(Error::new(ErrorCode::AgentFailed, message)))
    }

    /// Applies one event, or a `whole` reply. `None` means that more must follow.
    fn take(&mut self, json: &str, whole: bool) -> Result<Option<Read>, Error> {
        if crate::json::has_too_many_values(json) {
            return Err(invalid_a2a_error("an event has too many JSON values"));
        }
        let update =
            if self.remote.is_on_bus() { decode_from_nats(json, whole) } else { decode(json) };
        let update = update.map_err(|error| {
            let why =
                if error.is_data() { "its JSON has the wrong shape" } else { "it is not JSON" };
            invalid_a2a_error(why).with_detail(format_args!(
                "at line {}, column {}",
                error.line(),
                error.column()
            ))
        })?;
        if update.confirms_delivery() {
            self.heard = true;
            if whole {
                self.answer.start_polling();
            }
            if std::mem::take(&mut self.guessing) {
                self.remote.learn(self.profile.clone());
            }
        }
        let step = self.answer.apply(update);
        if self.heard
            && !self.delivery.task.initialized()
            && let Some(id) = self.answer.task_id().or(self.own_task.as_deref())
        {
            let _ = self.delivery.task.set(TaskRef { id: id.to_owned(), replica: self.remote.id });
        }
        let limit = self.remote.transport.limits.answer;
        if self.output.size().max(self.answer.held_bytes()) > limit {
            let limit = bytesize::ByteSize(limit as u64);
            let message =
                format!("The agent's answer is over the limit of {limit} (limits.answer).");
            return Err(Error::new(ErrorCode::AgentProtocolError, message));
        }
        match step {
            Step::Continue => Ok(None),
            Step::Poll => Ok(Some(Read::Running)),
            Step::Done => Ok(Some(Read::Done)),
            Step::Fault(fault) if !self.heard || whole => Ok(Some(Read::Refused(fault))),
            Step::Fault(fault) => {
                self.delivery.set_ended();
                Err(fault.into_error())
            }
            Step::Failed(error) => {
                self.delivery.set_ended();
                Err(error)
            }
        }
    }
}

/// The turn does not wait for this: some servers never close.
fn let_close(mut frames: EventStream) {
    if !matches!(frames.next().now_or_never(), Some(None)) {
        tokio::spawn(timeout(CLOSE, async move { while let Some(Ok(_)) = frames.next().await {} }));
    }
}

fn start_of(body: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&body[..body.len().min(200)]))
}
