//! One call of a model, in terms that both providers' formats share.

use reqwest::RequestBuilder;
use serde::Serialize;
use serde_json::{Map, Value};

use super::prompt::Prompt;
use super::{cut, failed};
use crate::turn::{Error, ErrorCode, Usage};

const MOST_CALLS: usize = 32;

/// A provider's wire format. It opens no socket.
pub trait Format: Sync {
    fn name(&self) -> &'static str;
    /// What follows the base URL's path for a call of the model, and for the list of models.
    fn paths(&self, base: &str) -> [&'static str; 2];
    fn sign(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder;
    /// `given` are the caller's parameters.
    fn request(&self, prompt: Prompt, tools: Vec<Tool>, given: &Value) -> Request;
    /// Adds one event of the stream to the step.
    fn read<'a>(&self, event: &'a Value, step: &mut Step) -> Said<'a>;
    /// The messages that tell the model what it asked for, and what came of each call.
    fn follow_up(&self, step: Step, results: Vec<ToolResult>) -> Vec<Value>;
}

#[derive(Serialize)]
pub struct Request {
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    pub messages: Vec<Value>,
}

pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

#[derive(Default)]
pub struct ToolCall {
    /// Its place in the stream.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl ToolCall {
    pub fn input(&self) -> Option<Map<String, Value>> {
        match self.arguments.trim() {
            "" => Some(Map::new()),
            json if crate::json::has_too_many_values(json) => None,
            json => serde_json::from_str(json).ok(),
        }
    }
}

pub struct ToolResult {
    pub text: String,
    pub failed: bool,
}

/// What one event has for the caller.
#[derive(Default)]
pub struct Said<'a> {
    pub thought: &'a str,
    pub text: &'a str,
}

#[derive(Default)]
pub struct Step {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// Thinking that the provider wants back with the tools' results.
    pub thinking: Vec<Value>,
    pub stop_reason: Option<String>,
    pub usage: Option<Usage>,
}

impl Step {
    pub fn check_calls(&self) -> Result<(), Error> {
        if self.calls.len() > MOST_CALLS {
            return Err(failed(format!("The model made more than {MOST_CALLS} calls at once.")));
        }
        Ok(())
    }

    /// Only a model that says that it has finished, and has said something, has.
    pub fn finished(self) -> Result<Self, Error> {
        match self.stop_reason.as_deref() {
            Some("stop" | "end_turn" | "stop_sequence" | "eos" | "tool_calls" | "tool_use")
                if !self.calls.is_empty() =>
            {
                Ok(self)
            }
            Some("stop" | "end_turn" | "stop_sequence" | "eos") => match self.text.trim() {
                "" => Err(failed("The model gave no answer.")),
                _ => Ok(self),
            },
            Some("length" | "max_tokens" | "model_context_window_exceeded") => Err(failed(
                "The model's answer hit its length limit. Raise `max_tokens`, or ask for less.",
            )),
            Some("content_filter" | "refusal") => {
                Err(Error::new(ErrorCode::AgentRejected, "The model's provider refused to answer."))
            }
            Some(other) => Err(failed(format!("The model stopped early: {}.", cut(other, 40)))),
            None => Err(failed("The model's answer was cut off.")),
        }
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Those of the caller's parameters that have one of these names.
pub fn pick(given: &Value, names: &str) -> Map<String, Value> {
    let named = names.split_whitespace().map(|name| (name.to_owned(), given[name].clone()));
    named.filter(|(_, value)| !value.is_null()).collect()
}
