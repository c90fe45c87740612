//! The response object and its output items.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::stored::{StoredEnd, StoredResponse};
use crate::turn::{
    AnswerFormat, ClientTools, Error, ErrorCode, Need, NeedKind, RenderedTurn, TurnId, Usage,
};

pub const IN_PROGRESS: &str = "in_progress";
pub const COMPLETED: &str = "completed";
const INCOMPLETE: &str = "incomplete";

/// The status of a response whose turn did not fail, and of its message.
pub fn final_status(turn: &RenderedTurn) -> &'static str {
    if turn.truncated { INCOMPLETE } else { COMPLETED }
}

pub fn id_of(turn_id: TurnId) -> String {
    format!("resp_{}", turn_id.uuid.simple())
}

/// The format that the response's request has asked for.
pub fn format(object: &Value) -> AnswerFormat {
    AnswerFormat::of_request(&object["text"]["format"]["type"], forced_function(object).is_some())
}

pub fn forced_function(object: &Value) -> Option<String> {
    let tools = ClientTools::new(&object["tools"], object["tool_choice"].clone());
    tools.forced().map(|function| function.name.clone())
}

/// Undoes `finish`.
pub fn reset(object: &mut Value) {
    (object["status"], object["output"]) = (IN_PROGRESS.into(), json!([]));
    for field in ["error", "incomplete_details", "usage"] {
        object[field].take();
    }
    object.as_object_mut().map(|fields| fields.shift_remove("needs"));
}

pub fn set_id(object: &mut Value, turn_id: TurnId) {
    object["id"] = id_of(turn_id).into();
    object["created_at"] = turn_id.created.into();
}

pub fn complete(object: &mut Value, turn_id: TurnId, completed: &RenderedTurn) {
    let Usage { input_tokens, output_tokens } = completed.usage;
    object["status"] = final_status(completed).into();
    object["output"] = output(turn_id, completed, final_status(completed)).into();
    if completed.truncated {
        object["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    if let Some(needs) = Need::for_person(&completed.needs) {
        object["needs"] = json!(needs);
    }
    object["usage"] = json!({
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": completed.usage.total(),
    });
}

/// OpenAI allows only a few values for `code` here.
fn fail(object: &mut Value, error: &Error) {
    let code = match error.code {
        ErrorCode::RateLimitExceeded => "rate_limit_exceeded",
        ErrorCode::InvalidRequest | ErrorCode::AgentRejected => "invalid_prompt",
        _ => "server_error",
    };
    object["status"] = "failed".into();
    object["error"] = json!({"code": code, "gateway_code": error.code, "message": error.message});
}

pub fn finish(object: &mut Value, turn_id: TurnId, result: Result<&RenderedTurn, &Error>) {
    match result {
        Ok(turn) => complete(object, turn_id, turn),
        Err(error) if error.cancelled => object["status"] = "cancelled".into(),
        Err(error) => fail(object, error),
    }
}

/// Reads back what `finish` has written. `None` for a response in progress.
pub fn stored_end(response: StoredResponse) -> Option<StoredEnd> {
    let StoredResponse { object, turn_id, session, .. } = response;
    let text = |kind: OutputItem| {
        let mut items = object["output"].as_array()?.iter();
        let item = items.find(|item| item["id"] == kind.id(turn_id))?;
        item.get("content").or(item.get("summary"))?[0]["text"].as_str().map(str::to_owned)
    };
    let mut needs = Vec::<Need>::deserialize(&object["needs"]).unwrap_or_default();
    needs.extend(object["output"].as_array().into_iter().flatten().filter_map(need_of_call));
    let answer = text(OutputItem::Answer).unwrap_or_default();
    let result = match object["status"].as_str() {
        Some(IN_PROGRESS) => return None,
        Some("cancelled") => Err(Error::cancelled()),
        Some(status @ (COMPLETED | INCOMPLETE)) => Ok(RenderedTurn {
            truncated: status == INCOMPLETE,
            progress_before: text(OutputItem::Before).unwrap_or_default(),
            asks: !needs.is_empty(),
            question_start: answer.len(),
            needs,
            answer,
            progress_after: text(OutputItem::After).unwrap_or_default(),
            usage: Usage::deserialize(&object["usage"]).unwrap_or_default(),
            ..RenderedTurn::default()
        }),
        _ => {
            let error = &object["error"];
            // Earlier releases have stored the gateway's code as `code`.
            let code = ErrorCode::deserialize(error.get("gateway_code").unwrap_or(&error["code"]));
            let message = error["message"].as_str().unwrap_or_default();
            Err(Error::new(code.unwrap_or(ErrorCode::AgentFailed), message))
        }
    };
    Some(StoredEnd::new(session, result))
}

/// The items that a response's output can have, in their order: reasoning, the answer, reasoning.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputItem {
    Before,
    Answer,
    After,
}

impl OutputItem {
    pub fn id(self, turn_id: TurnId) -> String {
        let id = turn_id.uuid.simple();
        match self {
            Self::Before => format!("rs_{id}"),
            Self::Answer => format!("msg_{id}"),
            Self::After => format!("rs_{id}_after"),
        }
    }

    /// The one part in the item's content or summary.
    pub fn part(self, text: &str) -> Value {
        match self {
            Self::Answer => {
                json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
            }
            Self::Before | Self::After => json!({"type": "summary_text", "text": text}),
        }
    }

    /// An item that has just been opened has no `text`.
    pub fn item(self, turn_id: TurnId, text: Option<&str>, status: &str) -> Value {
        let (id, parts) = (self.id(turn_id), Vec::from_iter(text.map(|text| self.part(text))));
        let (mut item, field) = match self {
            Self::Answer => (
                json!({"id": id, "type": "message", "role": "assistant", "status": status}),
                "content",
            ),
            Self::Before | Self::After => (json!({"id": id, "type": "reasoning"}), "summary"),
        };
        // `json!` would copy the text.
        item[field] = parts.into();
        item
    }
}

pub fn output(turn_id: TurnId, turn: &RenderedTurn, status: &str) -> Vec<Value> {
    let items = [
        (OutputItem::Before, &turn.progress_before),
        (OutputItem::Answer, &turn.answer),
        (OutputItem::After, &turn.progress_after),
    ];
    let calls = function_calls(turn_id, &turn.needs);
    let present = items.into_iter().filter(|(kind, text)| {
        !text.is_empty() || *kind == OutputItem::Answer && status != IN_PROGRESS && calls.is_empty()
    });
    let texts = Vec::from_iter(present.map(|(kind, text)| kind.item(turn_id, Some(text), status)));
    texts.into_iter().chain(calls).collect()
}

/// An output item for each call of a client's tool.
pub fn function_calls(turn_id: TurnId, needs: &[Need]) -> Vec<Value> {
    let calls = needs.iter().filter_map(Need::client_call).enumerate().map(|(at, call)| {
        json!({
            "id": format!("fc_{}_{at}", turn_id.uuid.simple()), "type": "function_call",
            "status": COMPLETED, "call_id": call.id, "name": call.name, "arguments": call.arguments,
        })
    });
    calls.collect()
}

fn need_of_call(item: &Value) -> Option<Need> {
    let (id, tool) = (item["call_id"].as_str()?.into(), item["name"].as_str()?.into());
    let arguments = serde_json::from_str(item["arguments"].as_str()?).ok()?;
    Some(Need { id, ..Need::new(NeedKind::ClientTool { tool, arguments }, String::new()) })
}

pub fn take_output(object: &mut Value) -> Vec<Value> {
    object["output"].as_array_mut().map(std::mem::take).unwrap_or_default()
}
