//! Applies a task's status to the answer: working text, questions and final states.

use serde_json::value::RawValue;

use super::content::Content;
use super::{AnswerAssembler, Step};
use crate::a2a::hints::Hints;
use crate::a2a::parts::non_empty;
use crate::a2a::update::{State, Status, parse_history};
use crate::a2a::working::{ChunkKind, WorkingMessage, starts_next_message};
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode, WorkingText};

impl AnswerAssembler<'_> {
    /// Some servers start the stream of a resumed task with its old state, including the question.
    pub(super) fn is_old_question(&self, status: &Status<'_>) -> bool {
        let asks = matches!(status.state(), State::InputRequired | State::AuthRequired);
        asks && self.paused.question.is_some() && self.paused.question == status_digest(status)
    }

    pub(super) fn apply_status(
        &mut self,
        status: Status<'_>,
        event_metadata: Option<&RawValue>,
        history: Option<&RawValue>,
    ) -> Step {
        let state = status.state();
        let question = if state == State::Active { None } else { status_digest(&status) };
        let message = status.message.filter(|message| !message.is_from_user());
        let (parts, metadata) = message.map_or((None, None), |each| (each.parts, each.metadata));
        let hints = self.read_hints([event_metadata, metadata]);
        if matches!(state, State::InputRequired | State::AuthRequired) {
            self.note_question_data(&parts);
        }
        let content = Content::of(parts, self.profile);
        if state == State::Active {
            self.apply_working(content, &hints);
            return Step::Continue;
        }
        if content.text.is_empty() && self.artifacts.newest_with_text.is_none() {
            self.close_working_message();
        }
        self.push_progress(&content, self.polling);
        match state {
            State::Failed | State::Canceled | State::Rejected => {
                Step::Failed(self.fail(state, &content, hints, history))
            }
            State::Completed => self.apply_completed(&content, history),
            _ => {
                self.paused.question = question;
                self.apply_question(&content, state, [event_metadata, metadata]);
                Step::Done
            }
        }
    }

    fn apply_working(&mut self, content: Content<'_>, hints: &Hints) {
        self.emitter.push_thought(&content.thought, self.polling);
        let text = &*content.text;
        if text.is_empty() || self.profile.placeholder == Some(text) {
        } else if self.polling || hints.is_error {
            let digest = Some(Digest::of([text]));
            if std::mem::replace(&mut self.last_status, digest) != digest {
                self.emitter.push_note(text);
            }
            if hints.is_error {
                self.note_error(&content);
            }
        } else {
            self.add_working_text(text, hints);
        }
        self.emitter.push_attachments(&content.attachments, false);
        let tool = hints.tool.as_ref().filter(|_| !self.polling);
        if !content.tools.is_empty() || tool.is_some() {
            self.close_working_message();
        }
        self.emitter.push_tool_parts(&content);
        tool.iter().for_each(|item| self.emitter.push_tool(item));
    }

    fn add_working_text(&mut self, text: &str, hints: &Hints) {
        if self.profile.hides_tool_calls && starts_next_message(self.working_message.text(), text) {
            self.close_working_message();
        }
        let is_answer = match self.working_text {
            WorkingText::Auto => hints.is_answer,
            setting => setting != WorkingText::Progress,
        };
        self.working_is_answer = is_answer && self.artifacts.newest_with_text.is_none();
        let kind = self.chunk_kind(hints);
        let added = self.working_message.add(text, kind);
        self.emitter.push_working_text(added, self.working_is_answer);
    }

    fn chunk_kind(&self, hints: &Hints) -> ChunkKind {
        // Shown as progress, the text still comes the way that its framework sends it.
        let is_progress = self.working_text == WorkingText::Progress;
        match if is_progress { self.profile.working_text } else { self.working_text } {
            _ if hints.is_delta => ChunkKind::Delta,
            WorkingText::Deltas => ChunkKind::Delta,
            WorkingText::Snapshots => ChunkKind::Snapshot,
            WorkingText::Messages => ChunkKind::WholeMessage,
            _ => hints
                .model_message_id
                .clone()
                .map_or(ChunkKind::Unknown, ChunkKind::DeltaOrFinalCopy),
        }
    }

    pub(super) fn close_working_message(&mut self) {
        self.emitter.push_working_text(self.working_message.close(), self.working_is_answer);
    }

    fn apply_completed(&mut self, content: &Content<'_>, history: Option<&RawValue>) -> Step {
        self.release_artifacts();
        let last = self.last_artifact.map(|index| &self.artifacts.list[index]);
        let unfinished =
            last.is_some_and(|artifact| !artifact.polled && artifact.closed != Some(true));
        if self.polling && unfinished && (content.text.is_empty() || self.is_remark(&content.text))
        {
            return answer_lost();
        }
        if content.text.is_empty() && self.last_artifact.is_none() {
            let streamed = self.working_message.text();
            let use_history = self.polling || streamed.is_empty();
            let text =
                if use_history { self.last_message_in(history) } else { streamed.to_owned() };
            if text.is_empty() && !streamed.is_empty() {
                return answer_lost();
            }
            // Beside a file, working text is a note, unless it has been the answer all along.
            if !self.emitter.has_attachment || self.emitter.has_answer {
                self.push_new_text(&text);
            }
        }
        self.apply_closing_message(content);
        Step::Done
    }

    /// Text such as "Done." after an artifact is a closing remark, and not part of the answer.
    fn is_remark(&self, text: &str) -> bool {
        self.last_artifact.is_some() && self.new_text(text).is_none()
    }

    pub(super) fn apply_closing_message(&mut self, content: &Content<'_>) {
        if self.is_remark(&content.text) {
            self.emitter.push_note(&content.text);
        } else if !content.text.is_empty() {
            self.push_new_text(&content.text);
        }
        self.emitter.push_attachments(&content.attachments, false);
    }

    /// The agent's last model message in a task's history, if it follows the user's last message.
    pub(super) fn last_message_in(&self, history: Option<&RawValue>) -> String {
        let mut last = WorkingMessage::default();
        for message in parse_history(history) {
            if message.is_from_user() {
                last = WorkingMessage::default();
                continue;
            }
            let content = Content::of(message.parts, self.profile);
            if self.profile.hides_tool_calls && starts_next_message(last.text(), &content.text) {
                last.close();
            }
            if !content.text.is_empty() && self.profile.placeholder != Some(&content.text) {
                last.add(&content.text, self.chunk_kind(&Hints::default()));
            }
            if !content.tools.is_empty() {
                last.close();
            }
        }
        last.close();
        last.text().to_owned()
    }
}

fn answer_lost() -> Step {
    let message = "The agent's stream was cut, and the agent kept no copy of its answer.";
    Step::Failed(Error::new(ErrorCode::AgentFailed, message))
}

/// Tells one status from another with the same words, if the server gives it an id or a time.
fn status_digest(status: &Status<'_>) -> Option<Digest> {
    let id = status.message.as_ref().and_then(|message| non_empty(&message.message_id));
    let time = status.timestamp.map(RawValue::get);
    id.or(time).map(|_| Digest::of([id, time].map(Option::unwrap_or_default)))
}
