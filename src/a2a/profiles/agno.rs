//! Agno's AgentOS. Its tokens are messages between the status updates of a task.

use serde_json::Value;

use super::{NO_PROFILE, Profile};
use crate::a2a::hints::{Hints, Metadata, tool_item};

pub const PROFILE: Profile = Profile {
    name: "agno",
    matches_card: |card, _| {
        card["url"].as_str().is_some_and(|url| url.ends_with("/v1/message:stream"))
            && card["skills"][0]["tags"][0] == "agno"
    },
    fails_silently: true,
    read_metadata,
    ..NO_PROFILE
};

fn read_metadata(metadata: &Metadata<'_>, hints: &mut Hints) {
    let text = |key| metadata.get::<String>(key);
    let category = text("agno_content_category");
    hints.is_delta |= category.is_some();
    hints.is_thought |= category.as_deref() == Some("reasoning");
    hints.usage = hints.usage.or_else(|| metadata.usage("metrics"));
    let (kind, payload) = match text("agno_event_type").as_deref() {
        Some("tool_call_started") => {
            ("tool_call", text("tool_args").and_then(|json| json.parse().ok()))
        }
        Some("tool_call_completed") => ("tool_result", None),
        _ => return,
    };
    let (name, id) = (text("tool_name"), text("tool_call_id"));
    hints.tool = tool_item(kind, name.as_deref(), id.as_deref(), &payload.unwrap_or(Value::Null));
}
