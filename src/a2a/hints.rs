//! What an event's `metadata` says of it: thoughts, tool activity, partial text, errors and usage.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::profiles::PROFILES;
use crate::turn::{Item, ToolKind, ToolUse, Usage};

#[derive(Default)]
pub struct Hints {
    /// Its working text is the answer.
    pub is_answer: bool,
    pub is_delta: bool,
    pub is_thought: bool,
    /// A data part that says nothing of its own, such as a piece of one that will come again whole.
    pub is_noise: bool,
    /// Its text describes an error.
    pub is_error: bool,
    /// A failure's reason, where the metadata has it.
    pub error: Option<String>,
    /// The id that the deltas of one model message share with its final, complete copy.
    pub model_message_id: Option<String>,
    /// What a data part reports, such as `function_call`.
    pub tool_kind: Option<String>,
    pub tool: Option<Item>,
    pub usage: Option<Usage>,
}

impl Hints {
    /// If several objects have a key, the last one counts.
    pub fn of<const N: usize>(objects: [Option<&RawValue>; N]) -> Self {
        let (mut hints, mut metadata) = (Self::default(), Metadata(BTreeMap::new()));
        for object in objects.into_iter().flatten() {
            metadata.0.append(&mut serde_json::from_str(object.get()).unwrap_or_default());
        }
        if !metadata.0.is_empty() {
            let set = || metadata.0.iter().filter(|(_, value)| value.get() != "null");
            hints.is_error = set().any(|(key, _)| key.ends_with("_error_code"));
            let mut errors =
                set().filter(|(key, _)| key.to_lowercase().contains("error") || **key == "reason");
            hints.error = errors.find_map(|(key, _)| {
                error_text(&metadata.get(key)?).filter(|_| !key.ends_with("_code"))
            });
            hints.usage = metadata.usage("usage");
            PROFILES.iter().for_each(|profile| (profile.read_metadata)(&metadata, &mut hints));
        }
        hints
    }
}

/// The text of an error that is a string, or an object with a message.
pub fn error_text(error: &Value) -> Option<String> {
    [error, &error["message"], &error["error"], &error["error"]["message"]]
        .into_iter()
        .find_map(Value::as_str)
        .map(str::to_owned)
}

/// A tool call or result, by the `kind` that its framework gives it.
pub fn tool_item(
    kind: &str,
    name: Option<&str>,
    id: Option<&str>,
    payload: &Value,
) -> Option<Item> {
    let (id, name) = (id.map(Into::into), name.unwrap_or("a tool").into());
    let tool = ToolUse { id, name, kind: ToolKind::Remote };
    let json = if payload.is_null() { String::new() } else { payload.to_string() };
    match kind {
        "tool_call" | "function_call" => Some(tool.call(&json)),
        "tool_result" | "function_response" => Some(tool.result(&json, false)),
        _ => None,
    }
}

/// A `metadata` object. Agents may put anything there, so values of the wrong type are ignored.
pub struct Metadata<'a>(BTreeMap<&'a str, &'a RawValue>);

impl<'a> Metadata<'a> {
    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some(true)
    }

    /// Sets `field` if the key has a text.
    pub fn copy(&self, key: &str, field: &mut Option<String>) {
        *field = self.get(key).or(field.take());
    }

    pub fn usage(&self, key: &str) -> Option<Usage> {
        let usage: Value = self.get(key)?;
        // Counts arrive as floats from servers built on protobuf.
        let count = |keys: [&str; 4]| keys.iter().find_map(|key| usage[key].as_f64());
        let input = count(["promptTokenCount", "input_tokens", "inputTokens", "prompt_tokens"]);
        let output =
            count(["candidatesTokenCount", "output_tokens", "outputTokens", "completion_tokens"]);
        input.or(output)?;
        let to_integer = |count: Option<f64>| count.unwrap_or(0.0) as u64;
        Some(Usage { input_tokens: to_integer(input), output_tokens: to_integer(output) })
    }
}
