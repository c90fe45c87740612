//! Framework-specific `metadata`, which marks thoughts, tool activity, partial text and usage.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::turn::{Item, ToolKind, ToolUse, Usage};

/// A tool event, by the `kind` that Vystak, ADK or kagent gives it. `data` is its data part.
pub fn tool_item(kind: &str, name: Option<&str>, data: &Value) -> Option<Item> {
    let id = data["id"].as_str().map(Into::into);
    let tool = ToolUse { id, name: name.unwrap_or("a tool").into(), kind: ToolKind::Remote };
    let json = |field| data.get(field).map(Value::to_string).unwrap_or_default();
    match kind {
        "tool_call" | "function_call" => Some(tool.call(&json("args"))),
        "tool_result" | "function_response" => Some(tool.result(&json("response"), false)),
        _ => None,
    }
}

/// A `metadata` object. Agents may put anything there, so values of the wrong type are ignored.
#[derive(Default)]
pub struct Hints<'a>(BTreeMap<&'a str, &'a RawValue>);

impl<'a> Hints<'a> {
    pub fn new(metadata: Option<&'a RawValue>) -> Self {
        Self(metadata.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default())
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    fn get<T: Deserialize<'a>>(&self, keys: &[&str]) -> Option<T> {
        keys.iter().find_map(|key| serde_json::from_str(self.0.get(key)?.get()).ok())
    }

    pub fn is_thought(&self) -> bool {
        self.get(&["adk_thought", "kagent_thought"]) == Some(true)
    }

    pub fn tool_kind(&self) -> Option<String> {
        self.get(&["adk_type", "kagent_type"])
    }

    pub fn vystak_tool(&self) -> Option<Item> {
        let kind: String = self.get(&["vystak_event"])?;
        tool_item(&kind, self.get::<String>(&["tool_name"]).as_deref(), &Value::Null)
    }

    pub fn is_error(&self) -> bool {
        self.0.iter().any(|(key, value)| key.ends_with("_error_code") && value.get() != "null")
    }

    /// Whether the framework streams its answer in the messages of `working` status updates.
    pub fn answers_in_working_text(&self) -> bool {
        self.0.contains_key("adk_author") || self.0.contains_key("kagent_adk_partial")
    }

    pub fn is_delta(&self) -> bool {
        self.get(&["kagent_adk_partial"]) == Some(true)
    }

    /// The id that the deltas of one model message share with its final, complete copy.
    pub fn model_message_id(&self) -> Option<String> {
        self.get(&["adk_event_id"])
    }

    pub fn usage(&self) -> Option<Usage> {
        let usage: Value = self.get(&["adk_usage_metadata", "kagent_usage_metadata", "usage"])?;
        // Counts arrive as floats from servers built on protobuf.
        let count = |keys: [&str; 3]| keys.iter().find_map(|key| usage[key].as_f64());
        let input = count(["promptTokenCount", "input_tokens", "prompt_tokens"]);
        let output = count(["candidatesTokenCount", "output_tokens", "completion_tokens"]);
        input.or(output)?;
        let to_integer = |count: Option<f64>| count.unwrap_or(0.0) as u64;
        Some(Usage { input_tokens: to_integer(input), output_tokens: to_integer(output) })
    }
}
