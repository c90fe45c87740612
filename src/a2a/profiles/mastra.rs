//! Mastra's server.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile};
use crate::a2a::question_form::{Asking, QuestionForm, Resume, approval, fit_to_schema, reply};
use crate::turn::{Answer, Need, Part};

pub const PROFILE: Profile = Profile {
    name: "mastra",
    matches_card: |card, _| card["provider"]["organization"] == "Mastra",
    card_path: |endpoint| {
        let (prefix, agent) = endpoint.rsplit_once("/a2a/")?;
        Some(format!("{prefix}/.well-known/{agent}/agent-card.json"))
    },
    has_private_description: true,
    placeholder: Some("Generating response..."),
    hides_tool_calls: true,
    questions: Some(&QuestionForm { name: "mastra", read, write, keeps_text: false }),
    ..NO_PROFILE
};

/// A run is suspended on one call: for its approval, or by the tool itself with a payload.
fn read(asking: &Asking<'_>) -> Vec<(Need, Value)> {
    let suspension = asking.data.iter().find_map(|(data, _)| {
        let call = data.get("suspendPayload")?;
        if call["toolCallId"].is_string() && call.get("suspendPayload").is_none() {
            return Some((
                approval(&call["toolName"], &call["args"], ""),
                json!({"decides": true}),
            ));
        }
        let schema = data["resumeSchema"].as_str().and_then(|json| json.parse().ok());
        let schema = schema.unwrap_or(data["resumeSchema"].clone());
        Some((reply(call.get("suspendPayload").unwrap_or(call)), json!({ "schema": schema })))
    });
    Vec::from_iter(suspension)
}

fn write(answers: &[(&Value, &Answer)]) -> Resume {
    let part = |(handle, answer): &(&Value, &Answer)| match answer.refusal() {
        None if handle["decides"] == true => Part::Data(json!({"approved": true})),
        Some(reason) if handle["decides"] == true => {
            Part::Data(json!({"approved": false, "reason": reason}))
        }
        _ => match fit_to_schema(answer.text(), &handle["schema"]) {
            Value::String(text) => Part::Text(text),
            object @ Value::Object(_) => Part::Data(object),
            // Mastra reads text as JSON if it can.
            other => Part::Text(other.to_string()),
        },
    };
    Resume::Parts(answers.iter().map(part).collect(), None)
}
