//! Strands Agents. Its tokens are `working` messages, and its last message comes again as an artifact.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile, items};
use crate::a2a::question_form::{Asking, QuestionForm, Resume, reply};
use crate::turn::{Answer, Need, WorkingText};

pub const PROFILE: Profile = Profile {
    name: "strands",
    matches_card,
    working_text: WorkingText::Deltas,
    hides_tool_calls: true,
    questions: Some(&QuestionForm { name: "strands", read, write, keeps_text: false }),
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

/// An interrupt takes any value. Its tool decides what counts as a yes.
fn read(asking: &Asking<'_>) -> Vec<(Need, Value)> {
    let interrupts = asking.data.iter().flat_map(|(data, _)| items(&data["interrupts"]));
    let pending = |interrupt: &Value| {
        let reason = Some(&interrupt["reason"]).filter(|reason| !reason.is_null());
        Some((reply(reason.unwrap_or(&interrupt["name"])), interrupt.get("interruptId")?.clone()))
    };
    interrupts.filter_map(pending).collect()
}

fn write(answers: &[(&Value, &Answer)]) -> Resume {
    Resume::data(answers.iter().map(
        |(id, answer)| json!({"interruptResponse": {"interruptId": id, "response": answer.text()}}),
    ))
}
