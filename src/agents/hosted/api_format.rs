//! The trait for a model provider's API, and the request and response types that all share.

use std::borrow::Cow;
use std::collections::BTreeMap;

use reqwest::RequestBuilder;
use serde::Serialize;
use serde_json::{Map, Value};

use super::truncate;
use crate::agents::agent_failed;
use crate::turn::{Error, ErrorCode, Message, Usage};

const MAX_TOOL_CALLS: usize = 32;

/// Writes a provider's requests and reads its events. It does no I/O.
pub trait ApiFormat: Sync {
    fn name(&self) -> &'static str;
    /// The paths to append to the base URL's path: one to call the model, one to list models.
    fn paths(&self, base: &str) -> [&'static str; 2];
    fn authorize(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder;
    /// A request without the conversation. `parameters` are the caller's, such as `temperature`.
    fn request(&self, system: String, tools: Vec<Tool>, parameters: &Value) -> ModelRequest;
    /// Records one stream event in `response`, and returns the text to pass on to the caller.
    fn apply_event<'a>(&self, event: &'a Value, response: &mut ModelResponse) -> TextDelta<'a>;
    /// The model's own message as it came, for the next request. `None` if it is empty.
    fn message_of(&self, response: ModelResponse) -> Option<Value>;
    /// The messages with the results of the model's tool calls.
    fn result_messages(&self, results: Vec<ToolResult<'_>>) -> Vec<Value>;
    /// The value of the request's `tool_choice`: any tool, or the one with this name.
    fn require_tool(&self, name: Option<&str>) -> Value;
    fn encode_message(&self, message: &Message) -> Value;
}

#[derive(Serialize)]
pub struct ModelRequest {
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    pub messages: Vec<Value>,
}

#[derive(Clone)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

#[derive(Default)]
pub struct ToolCall {
    /// The index by which later stream events refer to this call.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// Gemini's signature, which must go back with the call.
    pub extra_content: Option<Value>,
}

impl ToolCall {
    /// The arguments, or `None` if they are not a JSON object of acceptable size.
    pub fn input(&self) -> Option<Map<String, Value>> {
        match self.arguments.trim() {
            "" => Some(Map::new()),
            json if crate::json::has_too_many_values(json) => None,
            json => serde_json::from_str(json).ok(),
        }
    }
}

pub struct ToolResult<'a> {
    pub call_id: &'a str,
    pub text: &'a str,
    pub failed: bool,
}

/// The reasoning and answer text that one stream event adds.
#[derive(Default)]
pub struct TextDelta<'a> {
    pub reasoning: Cow<'a, str>,
    pub text: Cow<'a, str>,
}

/// The result of one call of the model, built up from its stream.
#[derive(Default)]
pub struct ModelResponse {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    /// Anthropic's content blocks, by their index.
    pub blocks: BTreeMap<u64, Value>,
    /// The fields of an OpenAI message that hold its reasoning, by the names that they came with.
    pub reasoning_fields: Map<String, Value>,
    pub stop_reason: Option<String>,
    pub usage: Option<Usage>,
}

impl ModelResponse {
    pub fn check_tool_call_count(&self) -> Result<(), Error> {
        if self.tool_calls.len() > MAX_TOOL_CALLS {
            let message = format!("The model made more than {MAX_TOOL_CALLS} calls at once.");
            return Err(agent_failed(message));
        }
        Ok(())
    }

    pub fn ending(&self) -> Result<Ending, Error> {
        let message = match self.stop_reason.as_deref() {
            Some("tool_calls" | "tool_use" | "stop" | "end_turn" | "stop_sequence" | "eos")
                if !self.tool_calls.is_empty() =>
            {
                return Ok(Ending::NextStep);
            }
            Some("pause_turn") => return Ok(Ending::NextStep),
            Some("stop" | "end_turn" | "stop_sequence" | "eos") => return Ok(Ending::Done),
            Some("length" | "max_tokens") => return Ok(Ending::TokenLimit),
            Some("model_context_window_exceeded") => return Err(too_long()),
            Some("content_filter" | "refusal") => {
                let message = "The model's provider refused to answer.";
                return Err(Error::new(ErrorCode::AgentRejected, message));
            }
            Some(other) => &format!("The model stopped early: {}.", truncate(other, 40)),
            None => "The model's answer was cut off.",
        };
        Err(agent_failed(message))
    }
}

/// Why a model has stopped, if it has not failed.
pub enum Ending {
    Done,
    /// It is to be called again, with the results of its tool calls if it has made any.
    NextStep,
    TokenLimit,
}

pub fn too_long() -> Error {
    agent_failed("The model's answer hit its length limit. Raise `max_tokens`, or ask for less.")
}

/// Adds a streamed piece to a field: text to text, and items to a list. Anything else replaces it.
pub fn append(field: &mut Value, piece: &Value) {
    match (field, piece) {
        (_, Value::Null) => {}
        (Value::String(text), Value::String(more)) => *text += more,
        (Value::Array(items), Value::Array(more)) => items.extend(more.clone()),
        (field, piece) => *field = piece.clone(),
    }
}

pub fn str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The parameters that are set and whose names are in `names`, a list separated by spaces.
pub fn pick_parameters(parameters: &Value, names: &str) -> Map<String, Value> {
    let named = names.split_whitespace().map(|name| (name.to_owned(), parameters[name].clone()));
    named.filter(|(_, value)| !value.is_null()).collect()
}
