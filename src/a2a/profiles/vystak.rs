//! Vystak's agents: the first generation on A2A 0.1, and the later ones on 0.3.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile};
use crate::a2a::Dialect;
use crate::a2a::hints::{Hints, Metadata, tool_item};
use crate::a2a::question_form::{Asking, QuestionForm, Resume, approval, reply};
use crate::turn::{Answer, Need, WorkingText};

pub const PROFILE: Profile = Profile {
    name: "vystak",
    matches_card: |card, path| is_first_generation(card) || is_later_generation(card, path),
    has_private_description: true,
    // The later ones key their memory on the task, which is new on every call.
    remembers: |dialect| dialect == Dialect::V01,
    working_text: WorkingText::Deltas,
    read_metadata,
    read_event: |kind, data| tool_item(kind, data["tool_name"].as_str(), None, &Value::Null),
    questions: Some(&QuestionForm { name: "vystak", read, write, keeps_text: false }),
    ..NO_PROFILE
};

/// Such a card lists `models`, a field that is not in A2A.
pub fn is_first_generation(card: &Value) -> bool {
    let model = card["models"][0].as_str();
    card["protocolVersion"].is_null() && model.is_some_and(|model| model.starts_with("vystak/"))
}

/// They serve a card of the 1.x SDK at `agent.json`, a path that this SDK never uses.
fn is_later_generation(card: &Value, path: &str) -> bool {
    path.ends_with("/agent.json")
        && card["supportedInterfaces"].is_array()
        && card["protocolVersion"] == "0.3.0"
        && card["version"] == "1.0.0"
        && card["url"].as_str().is_some_and(|url| url.ends_with("/a2a"))
}

fn read_metadata(metadata: &Metadata<'_>, hints: &mut Hints) {
    if let Some(kind) = metadata.get::<String>("vystak_event") {
        let name = metadata.get::<String>("tool_name");
        hints.tool = tool_item(&kind, name.as_deref(), None, &Value::Null);
    }
}

/// A tool's approval is asked for with JSON in place of a question.
fn read(asking: &Asking<'_>) -> Vec<(Need, Value)> {
    let marker: Value = asking.text.parse().unwrap_or_default();
    let (payload, thread) = (&marker["payload"], marker["thread_id"].clone());
    match marker["kind"] == "approval_pending" {
        true if payload["tool"].is_null() => vec![(reply(payload), json!({ "asks": thread }))],
        true => vec![(approval(&payload["tool"], &payload["args"], ""), thread)],
        false => Vec::new(),
    }
}

fn write(answers: &[(&Value, &Answer)]) -> Resume {
    let parameters = answers.first().map(|(handle, answer)| match handle.get("asks") {
        Some(thread) => json!({"thread_id": thread, "resume": answer.text()}),
        None => {
            let decision =
                json!({"approved": answer.refusal().is_none(), "note": answer.refusal()});
            json!({"thread_id": handle, "resume": decision})
        }
    });
    Resume::VystakRoute(parameters.unwrap_or_default())
}

/// The status with which the agent would have asked for this over A2A.
pub fn asking_status(thread: &Value, payload: &Value) -> Value {
    let marker = json!({"kind": "approval_pending", "thread_id": thread, "payload": payload});
    let message = json!({"parts": [{"text": marker.to_string()}]});
    json!({"taskId": thread, "status": {"state": "input-required", "message": message}})
}
