//! Finds why a task has failed. Not every agent says so in the status that reports it.

use serde_json::value::RawValue;

use super::AnswerAssembler;
use super::content::Content;
use crate::a2a::hints::{Hints, error_text};
use crate::a2a::rpc_error::error_with_quote;
use crate::a2a::update::{Body, State};
use crate::turn::{Error, ErrorCode, Part};

#[derive(Default)]
pub struct FailureReason {
    /// The task's last state, once it has failed.
    state: Option<State>,
    /// The latest text that is marked as an error.
    reason: Option<String>,
    last_words: String,
}

impl AnswerAssembler<'_> {
    /// Keeps the text or data of something that reports an error.
    pub(super) fn note_error(&mut self, content: &Content<'_>) {
        let in_data = content.attachments.iter().find_map(|part| match part {
            Part::Data(data) => error_text(data).or_else(|| Some(data.to_string())),
            _ => None,
        });
        self.note_reason(
            Some(content.text.to_string()).filter(|text| !text.trim().is_empty()).or(in_data),
        );
    }

    fn note_reason(&mut self, reason: Option<String>) {
        if reason.is_some() {
            self.failure.get_or_insert_default().reason = reason;
        }
    }

    pub(super) fn fail(
        &mut self,
        state: State,
        content: &Content<'_>,
        hints: Hints,
        history: Option<&RawValue>,
    ) -> Error {
        self.note_reason(hints.error);
        self.note_error(content);
        // Text that the caller has had as the answer explains nothing.
        let unshown = self.artifacts.newest_with_text.filter(|_| self.polling);
        let artifact = unshown.map(|at| {
            self.emitter
                .output
                .with_answer(|answer| self.artifacts.list[at].text.get(answer).to_owned())
        });
        let working = Some(self.working_message.text().to_owned())
            .filter(|text| !text.is_empty() && !self.working_is_answer);
        let last_words = artifact.or(working).unwrap_or_else(|| self.last_message_in(history));
        let failure = self.failure.get_or_insert_default();
        (failure.state, failure.last_words) = (Some(state), last_words);
        self.failure_error()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.state.is_some())
    }

    /// Whether the task has failed, and a later event may still say why.
    pub fn lacks_reason(&self) -> bool {
        self.has_failed() && self.failure.as_ref().is_some_and(|failure| failure.reason.is_none())
    }

    pub(super) fn find_reason_in(&mut self, body: Body<'_>, metadata: Option<&RawValue>) {
        self.note_reason(Hints::of([metadata]).error);
        let parts = match body {
            Body::Error(error) => return self.note_reason(Some(error.message().into())),
            Body::Artifact(artifact) => artifact.parts,
            Body::Message(message) if !message.is_from_user() => message.parts,
            Body::Status { status, .. } | Body::Task { status, .. } => {
                status.message.and_then(|it| it.parts)
            }
            _ => None,
        };
        self.note_error(&Content::of(parts, self.profile));
    }

    /// The error of a task that has failed, with the best reason so far.
    pub fn failure_error(&self) -> Error {
        let none = FailureReason::default();
        let FailureReason { state, reason, last_words } = self.failure.as_deref().unwrap_or(&none);
        let (code, summary) = match state {
            Some(State::Rejected) => (ErrorCode::AgentRejected, "The agent rejected the request"),
            Some(State::Canceled) => (ErrorCode::AgentFailed, "The agent's task was cancelled"),
            _ => (ErrorCode::AgentFailed, "The agent failed"),
        };
        match reason {
            None if !last_words.trim().is_empty() => {
                error_with_quote(code, &format!("{summary}, after saying"), last_words)
            }
            reason => error_with_quote(code, summary, reason.as_deref().unwrap_or_default()),
        }
    }
}
