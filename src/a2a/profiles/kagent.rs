//! kagent, which marks its events much as ADK does.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile, has_extension, items};
use crate::a2a::hints::{Hints, Metadata};
use crate::a2a::question_form::{Asking, QuestionForm, Resume, approval, reply};
use crate::turn::{Answer, Need};

const HUMAN_IN_THE_LOOP: &str = "https://kagent.dev/extensions/hitl/v1";

pub const PROFILE: Profile = Profile {
    name: "kagent",
    matches_card: |card, _| has_extension(card, "https://kagent.dev/"),
    read_metadata,
    questions: Some(&QuestionForm { name: "kagent", read, write, keeps_text: false }),
    extension: Some(HUMAN_IN_THE_LOOP),
    ..NO_PROFILE
};

fn read_metadata(metadata: &Metadata<'_>, hints: &mut Hints) {
    hints.is_answer |= metadata.has("kagent_adk_partial");
    hints.is_delta |= metadata.is_true("kagent_adk_partial");
    hints.is_thought |= metadata.is_true("kagent_thought");
    metadata.copy("kagent_type", &mut hints.tool_kind);
    hints.usage = hints.usage.or_else(|| metadata.usage("kagent_usage_metadata"));
}

fn read(asking: &Asking<'_>) -> Vec<(Need, Value)> {
    let request = &asking.metadata[HUMAN_IN_THE_LOOP];
    if request["type"] == "ask_user_request" {
        let question = |it: &Value| {
            let need = reply(&json!({"question": it["question"], "choices": it["choices"]}));
            (need, json!({"request": request["id"], "multiple": it["multiple"]}))
        };
        return items(&request["questions"]).map(question).collect();
    }
    // A subagent's calls are decided in place of the call that has reached it.
    let tools = request["nested"].get("tools").unwrap_or(&request["tools"]);
    let hint = request["hint"].as_str().filter(|_| tools[1].is_null()).unwrap_or_default();
    let call = |it: &Value| (approval(&it["name"], &it["args"], hint), json!({"tool": it["id"]}));
    items(tools).map(call).collect()
}

fn write(answers: &[(&Value, &Answer)]) -> Resume {
    let each =
        answers.iter().map(|(handle, answer)| match (handle.get("tool"), answer.refusal()) {
            (Some(id), None) => json!({"id": id, "approved": true}),
            (Some(id), Some(reason)) => {
                json!({"id": id, "approved": false, "rejection_reason": reason})
            }
            (None, _) if handle["multiple"] == true => {
                json!({"answer": Value::from_iter(answer.text().split(',').map(str::trim))})
            }
            (None, _) => json!({"answer": [answer.text()]}),
        });
    let each = Value::from_iter(each);
    let value = match answers.first().and_then(|(handle, _)| handle.get("request")) {
        Some(id) => json!({"type": "ask_user_response", "id": id, "answers": each}),
        None => json!({"type": "tool_approval_response", "approvals": each}),
    };
    let text = Vec::from_iter(answers.iter().map(|(_, answer)| answer.text())).join("\n");
    Resume::Extension { uri: HUMAN_IN_THE_LOOP, text, value }
}
