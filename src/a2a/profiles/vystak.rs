//! Vystak's agents: the first generation on A2A 0.1, and the later ones on 0.3.

use serde_json::Value;

use super::{NO_PROFILE, Profile};
use crate::a2a::Dialect;
use crate::a2a::hints::{Hints, Metadata, tool_item};
use crate::turn::{Need, WorkingText};

pub const PROFILE: Profile = Profile {
    name: "vystak",
    matches_card: |card, path| is_first_generation(card) || is_later_generation(card, path),
    has_private_description: true,
    // The later ones key their memory on the task, which is new on every call.
    remembers: |dialect| dialect == Dialect::V01,
    working_text: WorkingText::Deltas,
    read_metadata,
    read_event: |kind, data| tool_item(kind, data["tool_name"].as_str(), None, &Value::Null),
    read_question,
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
fn read_question(text: &str) -> Option<Need> {
    let json: Value = serde_json::from_str(text).ok()?;
    let name = |value: &Value| value.as_str().unwrap_or("unknown").to_owned();
    (json["kind"] == "approval_pending").then(|| Need::Approval {
        id: name(&json["thread_id"]),
        tool: name(&json["payload"]["tool"]),
        arguments: json["payload"]["args"].as_object().cloned().unwrap_or_default(),
    })
}
