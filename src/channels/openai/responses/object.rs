//! The response object and its output items.

use serde_json::{Value, json};

use crate::channels::body::Fields;
use crate::turn::{Error, RenderedTurn, TurnId, Usage};

pub const IN_PROGRESS: &str = "in_progress";
pub const COMPLETED: &str = "completed";

/// Fields that the object repeats as the request had them.
const ECHOED: [&str; 8] = [
    "model",
    "instructions",
    "previous_response_id",
    "max_output_tokens",
    "temperature",
    "top_p",
    "reasoning",
    "user",
];

/// An object in progress, with no id yet.
pub fn new(fields: &Fields, conversation: Option<&str>, store: bool) -> Result<Value, Error> {
    let mut object = json!({
        "id": null,
        "object": "response",
        "created_at": null,
        "status": IN_PROGRESS,
        "error": null,
        "incomplete_details": null,
        "output": [],
        "usage": null,
        "background": fields.flag("background")?,
        "store": store,
        "conversation": conversation.map(|id| json!({ "id": id })),
        "metadata": fields.get("metadata")?.unwrap_or(json!({})),
        "text": fields.get("text")?.unwrap_or(json!({"format": {"type": "text"}})),
        "parallel_tool_calls": false,
        "tool_choice": "auto",
        "tools": [],
    });
    for name in ECHOED {
        object[name] = fields.value(name)?;
    }
    Ok(object)
}

pub fn identify(object: &mut Value, turn_id: TurnId) {
    object["id"] = format!("resp_{}", turn_id.uuid.simple()).into();
    object["created_at"] = turn_id.created.into();
}

pub fn complete(object: &mut Value, turn_id: TurnId, completed: &RenderedTurn) {
    let Usage { input_tokens, output_tokens } = completed.usage;
    object["status"] = COMPLETED.into();
    object["output"] = output(turn_id, completed, COMPLETED).into();
    object["usage"] = json!({
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": completed.usage.total(),
    });
}

pub fn fail(object: &mut Value, error: &Error) {
    object["status"] = "failed".into();
    object["error"] = json!({"code": error.code, "message": error.message});
}

/// The three places in an output, in their order.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Before,
    Answer,
    After,
}

impl Slot {
    pub fn id(self, turn_id: TurnId) -> String {
        let id = turn_id.uuid.simple();
        match self {
            Self::Before => format!("rs_{id}"),
            Self::Answer => format!("msg_{id}"),
            Self::After => format!("rs_{id}_after"),
        }
    }

    pub fn part(self, text: &str) -> Value {
        match self {
            Self::Answer => {
                json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
            }
            Self::Before | Self::After => json!({"type": "summary_text", "text": text}),
        }
    }

    pub fn item(self, turn_id: TurnId, text: Option<&str>, status: &str) -> Value {
        let (id, parts) = (self.id(turn_id), Vec::from_iter(text.map(|text| self.part(text))));
        match self {
            Self::Answer => {
                json!({"id": id, "type": "message", "role": "assistant", "status": status, "content": parts})
            }
            Self::Before | Self::After => json!({"id": id, "type": "reasoning", "summary": parts}),
        }
    }
}

pub fn output(turn_id: TurnId, said: &RenderedTurn, status: &str) -> Vec<Value> {
    let slots = [
        (Slot::Before, &said.progress_before),
        (Slot::Answer, &said.answer),
        (Slot::After, &said.progress_after),
    ];
    let filled = slots
        .into_iter()
        .filter(|(slot, text)| !text.is_empty() || *slot == Slot::Answer && status == COMPLETED);
    filled.map(|(slot, text)| slot.item(turn_id, Some(text), status)).collect()
}

pub fn take_output(object: &mut Value) -> Vec<Value> {
    object["output"].as_array_mut().map(std::mem::take).unwrap_or_default()
}
