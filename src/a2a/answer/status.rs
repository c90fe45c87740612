//! Applies a task's status to the answer: working text, questions and final states.

use serde_json::Value;
use serde_json::value::RawValue;

use super::content::Content;
use super::{AnswerAssembler, Step};
use crate::a2a::hints::Hints;
use crate::a2a::parts::non_empty;
use crate::a2a::rpc_error::error_with_quote;
use crate::a2a::update::{Message, State, Status};
use crate::a2a::working::{ChunkKind, WorkingMessage};
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode, Need, Part, WorkingText};

impl AnswerAssembler<'_> {
    /// Some servers start the stream of a resumed task with its old state, including the question.
    pub(super) fn is_old_question(&self, status: &Status<'_>) -> bool {
        let asks = matches!(status.state(), State::InputRequired | State::AuthRequired);
        asks && self.paused.question.is_some() && self.paused.question == status_digest(status)
    }

    pub(super) fn apply_status<'a>(
        &mut self,
        status: Status<'a>,
        mut hints: Hints<'a>,
        history: Option<&RawValue>,
    ) -> Step {
        let state = status.state();
        let question = if state == State::Active { None } else { status_digest(&status) };
        let message = status.message.filter(|message| !message.is_from_user());
        let (parts, metadata) = message.map_or((None, None), |each| (each.parts, each.metadata));
        let message_hints = Hints::new(metadata);
        self.record_usage(&message_hints);
        hints.merge(message_hints);
        let content = Content::of(parts);
        if state == State::Active {
            self.apply_working(content, &hints);
            return Step::Continue;
        }
        self.push_progress(&content, self.polling);
        let failure = |code, summary| Step::Failed(error_with_quote(code, summary, &content.text));
        match state {
            State::Failed => failure(ErrorCode::AgentFailed, "The agent failed"),
            State::Canceled => failure(ErrorCode::AgentFailed, "The agent's task was cancelled"),
            State::Rejected => failure(ErrorCode::AgentRejected, "The agent rejected the request"),
            State::Completed => self.apply_completed(&content, history),
            _ => {
                self.paused.question = question;
                self.need = Some(self.build_need(&content, state));
                Step::Done
            }
        }
    }

    fn apply_working(&mut self, content: Content<'_>, hints: &Hints<'_>) {
        self.emitter.push_thought(&content.thought, self.polling);
        let text = &*content.text;
        if text.is_empty() {
        } else if self.polling || hints.is_error() {
            let digest = Some(Digest::of([text]));
            if std::mem::replace(&mut self.last_status, digest) != digest {
                self.emitter.push_note(text);
            }
        } else {
            let is_answer = match self.working_text {
                WorkingText::Auto => hints.answers_in_working_text(),
                setting => setting != WorkingText::Progress,
            };
            let is_progress = !is_answer || self.artifacts.has_text;
            let kind = if hints.is_delta() || self.working_text == WorkingText::Tokens {
                ChunkKind::Delta
            } else {
                hints.model_message_id().map_or(ChunkKind::Unknown, ChunkKind::DeltaOrFinalCopy)
            };
            match self.working_message.add(text, kind) {
                added if is_progress => self.emitter.push_working_text(added),
                added if added.starts_message => self.emitter.push_paragraph(added.text),
                added => self.emitter.push_answer(added.text),
            }
        }
        self.emitter.push_attachments(&content.attachments, false);
        self.emitter.push_tool_parts(&content);
        let tool = hints.vystak_tool().filter(|_| !self.polling);
        tool.iter().for_each(|item| self.emitter.push_tool(item));
        if !content.tools.is_empty() || tool.is_some() {
            self.working_message.close();
        }
    }

    fn apply_completed(&mut self, content: &Content<'_>, history: Option<&RawValue>) -> Step {
        self.release_artifacts();
        // Text such as "Done." after an artifact is a closing remark, and not part of the answer.
        let is_remark = self.last_artifact.is_some() && self.new_text(&content.text).is_none();
        // A snapshot closes every artifact in it, so one that is still open was not in the poll.
        let unfinished = self.last_artifact.is_some_and(|index| !self.artifacts.list[index].closed);
        if self.polling && unfinished && (is_remark || content.text.is_empty()) {
            return answer_lost();
        }
        if is_remark {
            self.emitter.push_note(&content.text);
        } else if !content.text.is_empty() {
            self.push_new_text(&content.text);
        } else if self.last_artifact.is_none() {
            let streamed = self.working_message.text();
            let use_history = self.polling || streamed.is_empty();
            let text = if use_history { last_message_in(history) } else { streamed.to_owned() };
            if text.is_empty() && !streamed.is_empty() {
                return answer_lost();
            }
            if !self.emitter.has_attachment || self.emitter.has_answer {
                self.push_new_text(&text);
            }
        }
        self.emitter.push_attachments(&content.attachments, false);
        Step::Done
    }

    /// What the agent needs from the user. Its prompt leaves out text that is in the answer.
    fn build_need(&mut self, content: &Content<'_>, state: State) -> Need {
        self.release_artifacts();
        if let Some(approval) = parse_approval(&content.text) {
            self.emitter.push_attachments(&content.attachments, false);
            return approval;
        }
        let attachments = self.emitter.mark_shown(&content.attachments, false);
        let has_answer = self.emitter.has_answer;
        let text = match self.new_text(&content.text) {
            Some(rest) if has_answer => {
                self.emitter.push_answer(rest);
                ""
            }
            Some("") if !self.emitter.has_attachment => self.working_message.text(),
            _ => &content.text,
        };
        let text = (!text.is_empty()).then(|| Part::Text(text.into()));
        let prompt = text.into_iter().chain(attachments).collect();
        if state == State::AuthRequired { Need::SignIn { prompt } } else { Need::Reply { prompt } }
    }
}

fn answer_lost() -> Step {
    let message = "The agent's stream was cut, and the agent kept no copy of its answer.";
    Step::Failed(Error::new(ErrorCode::AgentFailed, message))
}

/// Vystak asks for a tool's approval with JSON in place of a question.
fn parse_approval(text: &str) -> Option<Need> {
    let json: Value = serde_json::from_str(text).ok()?;
    let name = |value: &Value| value.as_str().unwrap_or("unknown").to_owned();
    (json["kind"] == "approval_pending").then(|| Need::Approval {
        id: name(&json["thread_id"]),
        tool: name(&json["payload"]["tool"]),
        arguments: json["payload"]["args"].as_object().cloned().unwrap_or_default(),
    })
}

/// Tells one status from another with the same words, if the server gives it an id or a time.
fn status_digest(status: &Status<'_>) -> Option<Digest> {
    let id = status.message.as_ref().and_then(|message| non_empty(&message.message_id));
    let time = status.timestamp.map(RawValue::get);
    id.or(time).map(|_| Digest::of([id, time].map(Option::unwrap_or_default)))
}

/// The agent's last model message in a task's history, if it follows the user's last message.
fn last_message_in(history: Option<&RawValue>) -> String {
    let messages: Vec<Message<'_>> =
        history.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    let mut last = WorkingMessage::default();
    for message in messages {
        if message.is_from_user() {
            last = WorkingMessage::default();
            continue;
        }
        let content = Content::of(message.parts);
        if !content.text.is_empty() {
            last.add(&content.text, ChunkKind::Unknown);
        }
        if !content.tools.is_empty() {
            last.close();
        }
    }
    last.text().to_owned()
}
