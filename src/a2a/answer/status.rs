//! The half of the answer rule that reads a task's status: working text, questions and endings.

use serde_json::Value;
use serde_json::value::RawValue;

use super::content::Content;
use super::{Answer, Step};
use crate::a2a::hints::Hints;
use crate::a2a::parts::non_empty;
use crate::a2a::rpc_error::error_with_quote;
use crate::a2a::update::{Message, State, Status};
use crate::a2a::working::{ChunkKind, WorkingMessage};
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode, Event, Need, Part, WorkingText};

impl<E: FnMut(Event<'_>)> Answer<E> {
    /// Some servers open a continuation with the task as it was, question and all.
    pub(super) fn is_old_question(&self, status: &Status<'_>) -> bool {
        let asks = matches!(status.state(), State::InputRequired | State::AuthRequired);
        asks && self.paused.question.is_some() && self.paused.question == identity(status)
    }

    pub(super) fn status<'a>(
        &mut self,
        status: Status<'a>,
        mut hints: Hints<'a>,
        history: Option<&RawValue>,
    ) -> Step {
        let state = status.state();
        let question = if state == State::Active { None } else { identity(&status) };
        let (parts, metadata) = match status.message.filter(|message| !message.is_from_user()) {
            Some(message) => (message.parts, message.metadata),
            None => (None, None),
        };
        let own_hints = Hints::new(metadata);
        self.count(&own_hints);
        hints.merge(own_hints);
        if state == State::Active {
            self.working(Content::of(parts), &hints);
            return Step::Continue;
        }
        let content = self.read(parts, self.polling);
        let failure = |code, what| Step::Failed(error_with_quote(code, what, &content.text));
        match state {
            State::Failed => failure(ErrorCode::AgentFailed, "The agent failed"),
            State::Canceled => failure(ErrorCode::AgentFailed, "The agent's task was cancelled"),
            State::Rejected => failure(ErrorCode::AgentRejected, "The agent rejected the request"),
            State::Completed => self.completed(&content, history),
            _ => {
                self.paused.question = question;
                self.need = Some(self.need(&content, state));
                Step::Done
            }
        }
    }

    fn working(&mut self, content: Content<'_>, hints: &Hints<'_>) {
        self.out.think(&content.thought, self.polling);
        let text = &*content.text;
        if text.is_empty() {
        } else if self.polling || hints.is_error() {
            let digest = Some(Digest::of([text]));
            if std::mem::replace(&mut self.last_status, digest) != digest {
                self.out.note(text);
            }
        } else {
            let speaks = match self.working_text {
                WorkingText::Auto => hints.answers_in_working_text(),
                setting => setting != WorkingText::Progress,
            };
            let shape = match hints.model_message_id() {
                _ if hints.is_delta() || self.working_text == WorkingText::Tokens => {
                    ChunkKind::Delta
                }
                Some(id) => ChunkKind::DeltaOrFinalCopy(id),
                None => ChunkKind::Unknown,
            };
            match self.run.add(text, shape) {
                added if !speaks || self.artifacts.has_text => self.out.working(added),
                added if added.starts_message => self.out.say_apart(added.text),
                added => self.out.say(added.text),
            }
        }
        self.out.attach(&content.attachments, false);
        self.out.tools(&content);
        let tool = hints.vystak_tool().filter(|_| !self.polling);
        tool.iter().for_each(|item| self.out.tool(item));
        if !content.tools.is_empty() || tool.is_some() {
            self.run.close();
        }
    }

    fn completed(&mut self, content: &Content<'_>, history: Option<&RawValue>) -> Step {
        self.release_artifacts();
        let is_remark = self.speaking.is_some() && self.unsaid(&content.text).is_none();
        // A snapshot closes the artifacts that it holds.
        let unfinished = self.speaking.is_some_and(|at| !self.artifacts.list[at].closed);
        if self.polling && unfinished && (is_remark || content.text.is_empty()) {
            return no_copy();
        }
        if is_remark {
            // A closing remark beside the real answer.
            self.out.note(&content.text);
        } else if !content.text.is_empty() {
            self.say_rest(&content.text);
        } else if self.speaking.is_none() {
            let whole = !self.polling && !self.run.text().is_empty();
            let last_run = if whole { self.run.text().to_owned() } else { last_run_in(history) };
            if last_run.is_empty() && !self.run.text().is_empty() {
                return no_copy();
            }
            if !self.out.has_attachment || !self.out.answer().is_empty() {
                self.say_rest(&last_run);
            }
        }
        self.out.attach(&content.attachments, false);
        Step::Done
    }

    /// The prompt holds only what the answer has not said.
    fn need(&mut self, content: &Content<'_>, state: State) -> Need {
        self.release_artifacts();
        if let Some(approval) = approval(&content.text) {
            self.out.attach(&content.attachments, false);
            return approval;
        }
        let attachments = self.out.unshown(&content.attachments, false);
        let has_answer = !self.out.answer().is_empty();
        let text = match self.unsaid(&content.text) {
            Some(rest) if has_answer => {
                self.out.say(rest);
                ""
            }
            Some("") if !self.out.has_attachment => self.run.text(),
            _ => &content.text,
        };
        let text = (!text.is_empty()).then(|| Part::Text(text.into()));
        let prompt = text.into_iter().chain(attachments).collect();
        if state == State::AuthRequired { Need::SignIn { prompt } } else { Need::Reply { prompt } }
    }
}

fn no_copy() -> Step {
    let message = "The agent's stream was cut, and the agent kept no copy of its answer.";
    Step::Failed(Error::new(ErrorCode::AgentFailed, message))
}

/// Vystak asks for a tool's approval with JSON in place of a question.
fn approval(text: &str) -> Option<Need> {
    let json: Value = serde_json::from_str(text).ok()?;
    let name = |value: &Value| value.as_str().unwrap_or("unknown").to_owned();
    (json["kind"] == "approval_pending").then(|| Need::Approval {
        id: name(&json["thread_id"]),
        tool: name(&json["payload"]["tool"]),
        arguments: json["payload"]["args"].as_object().cloned().unwrap_or_default(),
    })
}

/// Tells one status from another with the same words, if the server gives it an id or a time.
fn identity(status: &Status<'_>) -> Option<Digest> {
    let id = status.message.as_ref().and_then(|message| non_empty(&message.message_id));
    let time = status.timestamp.map(RawValue::get);
    id.or(time).map(|_| Digest::of([id, time].map(Option::unwrap_or_default)))
}

/// The agent's last stretch of speech after the user's last message.
fn last_run_in(history: Option<&RawValue>) -> String {
    let messages: Vec<Message<'_>> =
        history.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    let mut run = WorkingMessage::default();
    for message in messages {
        if message.is_from_user() {
            run = WorkingMessage::default();
            continue;
        }
        let content = Content::of(message.parts);
        if !content.text.is_empty() {
            run.add(&content.text, ChunkKind::Unknown);
        }
        if !content.tools.is_empty() {
            run.close();
        }
    }
    run.text().to_owned()
}
