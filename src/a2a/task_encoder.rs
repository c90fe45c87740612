//! Writes the tasks and stream events that the gateway sends as an A2A server, in 1.0 or 0.3.

use serde_json::{Value, json};

use super::{Dialect, OutgoingParts};
use crate::turn::{End, ErrorCode, Part, RenderedTurn};

/// Encodes one task in the client's dialect.
pub struct TaskEncoder {
    pub dialect: Dialect,
    pub id: String,
    pub context_id: String,
    /// Why the last answer to the task's question did not reach the agent.
    pub undelivered: Option<ErrorCode>,
}

impl TaskEncoder {
    /// `end` is `None` while the turn runs. An answer that ends with a plain question is the
    /// message of the status; any other is an artifact.
    pub fn task(&self, turn: &RenderedTurn, end: Option<&End>) -> Value {
        let question_start = match end {
            Some(End::Suspended(_, question)) if question.is_guarded() => turn.question_start,
            Some(End::Suspended(..)) => 0,
            _ => turn.answer.len(),
        };
        let (answer, question) =
            turn.answer.split_at(turn.answer.floor_char_boundary(question_start));
        let question = if answer.is_empty() { question } else { question.trim_start_matches('\n') };
        let answer = (!answer.is_empty()).then(|| self.answer(answer));
        let mut task = self.status_and_metadata(end, question);
        task["id"] = self.id.as_str().into();
        task["contextId"] = self.context_id.as_str().into();
        task["artifacts"] = answer.into_iter().chain(self.attachments(turn)).collect();
        self.with_kind("task", task)
    }

    /// The task as the result of a send or as a stream event, which 1.0 wraps in an object.
    pub fn task_event(&self, turn: &RenderedTurn, end: Option<&End>) -> Value {
        let task = self.task(turn, end);
        if self.dialect.is_v1() { json!({ "task": task }) } else { task }
    }

    pub fn answer_event(&self, text: &str, append: bool) -> Value {
        self.artifact_event(json!({"artifact": self.answer(text), "append": append}))
    }

    pub fn progress_event(&self, text: &str) -> Value {
        self.status_event(json!({"status": self.status("working", Some(text))}), false)
    }

    /// The events that end a stream: the attachments, and the final status with any question.
    pub fn last_events(&self, mut turn: RenderedTurn, end: &End) -> impl Iterator<Item = Value> {
        let whole =
            |artifact| self.artifact_event(json!({"artifact": artifact, "lastChunk": true}));
        let question = turn.take_question();
        let status = self.status_and_metadata(Some(end), question.trim_start_matches('\n'));
        self.attachments(&turn).map(whole).into_iter().chain([self.status_event(status, true)])
    }

    fn status_and_metadata(&self, end: Option<&End>, question: &str) -> Value {
        let (state, text) = match end {
            None => ("working", None),
            Some(End::Suspended(..)) if question.is_empty() => ("input-required", None),
            Some(End::Suspended(..)) => ("input-required", Some(question)),
            Some(End::Completed(_) | End::Truncated(_)) => ("completed", None),
            Some(End::Failed(error)) if error.cancelled => ("canceled", None),
            Some(End::Failed(error)) => ("failed", Some(&*error.message)),
        };
        let mut metadata = match end.map(End::usage) {
            Some(Ok(_)) if self.undelivered.is_some() => json!({"code": self.undelivered}),
            Some(Ok(usage)) if usage.total() > 0 => json!({ "usage": usage }),
            Some(Err(error)) if !error.cancelled => json!({"code": error.code}),
            _ => json!({}),
        };
        if let Some(End::Suspended(_, question)) = end
            && question.is_guarded()
        {
            metadata["needs"] = json!(question.needs);
        }
        json!({"status": self.status(state, text), "metadata": metadata})
    }

    fn status(&self, state: &str, text: Option<&str>) -> Value {
        let (state, role) = if self.dialect.is_v1() {
            (format!("TASK_STATE_{}", state.to_uppercase().replace('-', "_")), "ROLE_AGENT")
        } else {
            (state.into(), "agent")
        };
        let Some(text) = text else { return json!({ "state": state }) };
        let parts = self.parts(&[Part::Text(text.into())]);
        let message = json!({"messageId": uuid::Uuid::new_v4(), "role": role, "parts": parts});
        json!({"state": state, "message": self.with_kind("message", message)})
    }

    fn answer(&self, text: &str) -> Value {
        json!({"artifactId": "answer", "parts": self.parts(&[Part::Text(text.into())])})
    }

    fn attachments(&self, turn: &RenderedTurn) -> Option<Value> {
        let parts = Some(&turn.attachments).filter(|parts| !parts.is_empty())?;
        Some(json!({"artifactId": "attachments", "parts": self.parts(parts)}))
    }

    fn parts(&self, parts: &[Part]) -> Value {
        json!(OutgoingParts {
            parts,
            dialect: self.dialect,
            file_dialect: self.dialect,
            metadata: None
        })
    }

    fn artifact_event(&self, event: Value) -> Value {
        self.event("artifactUpdate", "artifact-update", event)
    }

    fn status_event(&self, mut event: Value, is_final: bool) -> Value {
        if !self.dialect.is_v1() {
            event["final"] = is_final.into();
        }
        self.event("statusUpdate", "status-update", event)
    }

    fn event(&self, wrapper: &str, kind: &str, mut event: Value) -> Value {
        event["taskId"] = self.id.as_str().into();
        event["contextId"] = self.context_id.as_str().into();
        if self.dialect.is_v1() { json!({ wrapper: event }) } else { self.with_kind(kind, event) }
    }

    fn with_kind(&self, kind: &str, mut object: Value) -> Value {
        if !self.dialect.is_v1() {
            object["kind"] = kind.into();
        }
        object
    }
}
