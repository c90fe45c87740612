//! Strands Agents. Its tokens are `working` messages, and its last message comes again as an artifact.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile, items};
use crate::turn::WorkingText;

pub const PROFILE: Profile = Profile {
    name: "strands",
    matches_card,
    working_text: WorkingText::Deltas,
    hides_tool_calls: true,
    ..NO_PROFILE
};

/// The card does not name Strands. These are the defaults of its server, for an agent with tools.
fn matches_card(card: &Value, _: &str) -> bool {
    let is_tool = |skill: &Value| skill["id"] == skill["name"] && skill["tags"] == json!([]);
    card["version"] == "0.0.1"
        && card["defaultInputModes"] == json!(["text"])
        && card["skills"][0].is_object()
        && items(&card["skills"]).all(is_tool)
}
