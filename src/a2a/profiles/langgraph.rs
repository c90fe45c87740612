//! LangGraph's server. Each `working` message is the current model message so far.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile, has_extension, items};
use crate::a2a::hints::{Hints, tool_item};
use crate::a2a::question_form::{Asking, QuestionForm, Resume, approval, reply};
use crate::turn::{Answer, Need, Part, WorkingText};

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
    questions: Some(&QuestionForm { name: "langgraph", read, write, keeps_text: false }),
    is_question_artifact: |name, data| name == r#""Interrupt""# && data.get("value").is_some(),
    ..NO_PROFILE
};

fn read_data(data: &Value, hints: &mut Hints) {
    let results = &data["tool_results"];
    if results[0].is_object() && data.as_object().is_some_and(|fields| fields.len() == 1) {
        let (name, id) = (results[0]["name"].as_str(), results[0]["toolCallId"].as_str());
        hints.tool = tool_item("tool_result", name, id, &results[0]["content"]);
    }
}

/// An interrupt is a question, or the approval middleware's list of calls.
fn read(asking: &Asking<'_>) -> Vec<(Need, Value)> {
    let mut needs = Vec::new();
    for (interrupt, _) in asking.data.iter().filter(|(_, metadata)| metadata["artifact"] == true) {
        let (id, calls) = (&interrupt["id"], &interrupt["value"]["action_requests"]);
        if !calls[0].is_object() {
            needs.push((reply(&interrupt["value"]), json!({ "id": id })));
        }
        for call in items(calls) {
            // The default description only repeats the call.
            let hint = call["description"].as_str().filter(|text| !text.contains("\nArgs: "));
            let need = approval(&call["name"], &call["args"], hint.unwrap_or_default());
            needs.push((need, json!({"id": id, "decides": true})));
        }
    }
    needs
}

fn write(answers: &[(&Value, &Answer)]) -> Resume {
    let decision = |(_, answer): &(&Value, &Answer)| match answer.refusal() {
        None => json!({"type": "approve"}),
        Some(reason) => json!({"type": "reject", "message": reason}),
    };
    let interrupts = answers.chunk_by(|(one, _), (next, _)| one["id"] == next["id"]);
    let values = Vec::from_iter(interrupts.map(|needs| {
        let (handle, answer) = needs[0];
        let value = match handle["decides"] == true {
            true => json!({"decisions": Value::from_iter(needs.iter().map(decision))}),
            false => answer.text().into(),
        };
        (handle["id"].as_str().unwrap_or_default(), value)
    }));
    match &values[..] {
        [(_, Value::String(text))] => Resume::Parts(vec![Part::Text(text.clone())], None),
        [(_, only)] => Resume::data([json!({ "resume": only })]),
        _ => Resume::data([json!({"resume": Value::from_iter(values)})]),
    }
}
