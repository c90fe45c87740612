//! What an A2A server writes: its card, and its tasks and their events in 1.0 or 0.3.

use serde_json::{Value, json};

use super::{Dialect, OutgoingParts, Skill};
use crate::turn::{End, Part, RenderedTurn};

/// One card for both versions: each reads its own fields.
pub fn card(name: &str, description: &str, skills: &[Skill], url: &str, needs_key: bool) -> Value {
    let encoder =
        |version| json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version});
    let mut card = json!({
        "name": name,
        "description": description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces": [encoder("1.0"), encoder("0.3")],
        "url": url,
        "preferredTransport": "JSONRPC",
        "protocolVersion": "0.3.0",
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": skills,
    });
    for skill in card["skills"].as_array_mut().into_iter().flatten() {
        skill["tags"] = json!([skill["id"]]);
    }
    if needs_key {
        let bearer = json!({"scheme": "bearer"});
        let scheme = json!({"httpAuthSecurityScheme": bearer, "type": "http", "scheme": "bearer"});
        card["securitySchemes"] = json!({ "key": scheme });
        card["securityRequirements"] = json!([{"schemes": {"key": {"list": []}}}]);
        card["security"] = json!([{"key": []}]);
    }
    card
}

/// Writes one task for one client.
pub struct Served {
    pub dialect: Dialect,
    pub id: String,
    pub context_id: String,
}

impl Served {
    /// `end` is `None` while the turn runs. An answer that ends with a question is the message of
    /// the status; any other is an artifact.
    pub fn task(&self, turn: &RenderedTurn, end: Option<&End>) -> Value {
        let answer = (!turn.asks && !turn.answer.is_empty()).then(|| self.answer(&turn.answer));
        let mut task = self.status(end, &turn.answer);
        task["id"] = self.id.as_str().into();
        task["contextId"] = self.context_id.as_str().into();
        task["artifacts"] = answer.into_iter().chain(self.attachments(turn)).collect();
        self.with_kind("task", task)
    }

    /// As the result of a send, or in a stream.
    pub fn task_event(&self, turn: &RenderedTurn, end: Option<&End>) -> Value {
        let task = self.task(turn, end);
        if self.dialect.is_v1() { json!({ "task": task }) } else { task }
    }

    pub fn answer_event(&self, text: &str, append: bool) -> Value {
        self.artifact_event(json!({"artifact": self.answer(text), "append": append}))
    }

    pub fn progress_event(&self, text: &str) -> Value {
        self.status_event(json!({"status": self.state("working", Some(text))}), false)
    }

    /// The events that end a stream, which has carried all the text before the question.
    pub fn last_events(&self, mut turn: RenderedTurn, end: &End) -> impl Iterator<Item = Value> {
        let whole =
            |artifact| self.artifact_event(json!({"artifact": artifact, "lastChunk": true}));
        let status = self.status(Some(end), turn.take_question().trim_start_matches('\n'));
        self.attachments(&turn).map(whole).into_iter().chain([self.status_event(status, true)])
    }

    fn status(&self, end: Option<&End>, question: &str) -> Value {
        let (state, text) = match end {
            None => ("working", None),
            Some(End::Suspended(..)) => {
                ("input-required", Some(question).filter(|text| !text.is_empty()))
            }
            Some(End::Completed(_)) => ("completed", None),
            Some(End::Failed(error)) if error.cancelled => ("canceled", None),
            Some(End::Failed(error)) => ("failed", Some(&*error.message)),
        };
        let metadata = match end.map(End::usage) {
            Some(Ok(usage)) if usage.total() > 0 => json!({ "usage": usage }),
            Some(Err(error)) if !error.cancelled => json!({"code": error.code}),
            _ => json!({}),
        };
        json!({"status": self.state(state, text), "metadata": metadata})
    }

    fn state(&self, state: &str, text: Option<&str>) -> Value {
        let (state, role) = match self.dialect.is_v1() {
            true => {
                (format!("TASK_STATE_{}", state.to_uppercase().replace('-', "_")), "ROLE_AGENT")
            }
            false => (state.into(), "agent"),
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
        json!(OutgoingParts(self.dialect, parts))
    }

    fn artifact_event(&self, event: Value) -> Value {
        self.event("artifactUpdate", "artifact-update", event)
    }

    fn status_event(&self, mut event: Value, last: bool) -> Value {
        if !self.dialect.is_v1() {
            event["final"] = last.into();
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
