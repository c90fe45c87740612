//! LangGraph's server. Each `working` message is the current model message so far.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile, has_extension};
use crate::a2a::hints::{Hints, tool_item};
use crate::turn::WorkingText;

pub const PROFILE: Profile = Profile {
    name: "langgraph",
    matches_card: |card, _| {
        has_extension(card, "https://langchain.com/")
            || card["skills"][0]["tags"] == json!(["assistant", "langgraph"])
    },
    // It makes a message of each part, all with one id, so that each replaces the one before.
    joins_context: true,
    needs_legacy_files: true,
    working_text: WorkingText::Snapshots,
    read_data,
    ..NO_PROFILE
};

fn read_data(data: &Value, hints: &mut Hints) {
    let results = &data["tool_results"];
    if results[0].is_object() && data.as_object().is_some_and(|fields| fields.len() == 1) {
        let (name, id) = (results[0]["name"].as_str(), results[0]["toolCallId"].as_str());
        hints.tool = tool_item("tool_result", name, id, &results[0]["content"]);
    }
}
