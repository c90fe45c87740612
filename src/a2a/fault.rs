//! An agent's error objects, from JSON-RPC or REST, and what each means for the turn.

use serde_json::Value;

use crate::turn::{Code, Error};

/// The most of an agent's own words that an error repeats.
const QUOTE_CHARS: usize = 500;

const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
const INTERNAL: i64 = -32603;
const TASK_NOT_FOUND: i64 = -32001;
const UNSUPPORTED_OPERATION: i64 = -32004;
const CONTENT_TYPE_NOT_SUPPORTED: i64 = -32005;
const INVALID_RESPONSE: i64 = -32006;
const EXTENSION_REQUIRED: i64 = -32008;
const VERSION_NOT_SUPPORTED: i64 = -32009;

#[derive(Debug, PartialEq)]
pub struct Fault {
    /// The JSON-RPC code; a REST error's reason is mapped to it.
    code: Option<i64>,
    message: String,
}

/// A fault by which a server turns a message away before any agent has seen it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Dialect,
    Streaming,
    Task,
    Context,
}

impl Fault {
    pub fn from_json(error: &Value) -> Self {
        let details = error["details"].as_array().into_iter().flatten();
        let by_reason = details.filter_map(|detail| detail["reason"].as_str()).find_map(code_of);
        let code = error["code"].as_i64().filter(|code| *code < 0).or(by_reason);
        let message = error["message"].as_str().or(error.as_str()).unwrap_or_default();
        Self { code, message: message.to_owned() }
    }

    /// The error object of an HTTP error's body, if it has one.
    pub fn in_body(body: &str) -> Option<Self> {
        serde_json::from_str::<Value>(body).ok()?.get("error").map(Self::from_json)
    }

    pub fn is_a2a(&self) -> bool {
        self.code.is_some()
    }

    /// Only meaningful for a fault that came before any event.
    pub fn refusal(&self, resuming: bool) -> Option<Refusal> {
        let says = |words: &str| self.message.to_lowercase().contains(words);
        match self.code? {
            METHOD_NOT_FOUND | VERSION_NOT_SUPPORTED => Some(Refusal::Dialect),
            // The 0.3 Python SDK reports this as an internal error.
            INTERNAL if says("streaming is not supported") => Some(Refusal::Streaming),
            UNSUPPORTED_OPERATION if says("stream") => Some(Refusal::Streaming),
            TASK_NOT_FOUND | UNSUPPORTED_OPERATION | INVALID_PARAMS if resuming => {
                Some(Refusal::Task)
            }
            INVALID_PARAMS if says("context") => Some(Refusal::Context),
            _ => None,
        }
    }

    pub fn into_error(self) -> Error {
        let (code, what) = match self.code {
            Some(INVALID_REQUEST | INVALID_PARAMS | CONTENT_TYPE_NOT_SUPPORTED) => {
                (Code::AgentRejected, "The agent rejected the message")
            }
            Some(
                METHOD_NOT_FOUND | VERSION_NOT_SUPPORTED | EXTENSION_REQUIRED | INVALID_RESPONSE,
            ) => (Code::AgentProtocolError, "The agent and the gateway do not agree on A2A"),
            _ => (Code::AgentFailed, "The agent failed"),
        };
        quoting(code, what, &self.message)
    }
}

fn code_of(reason: &str) -> Option<i64> {
    Some(match reason {
        "INVALID_REQUEST" => INVALID_REQUEST,
        "METHOD_NOT_FOUND" => METHOD_NOT_FOUND,
        "INVALID_PARAMS" => INVALID_PARAMS,
        "TASK_NOT_FOUND" => TASK_NOT_FOUND,
        "UNSUPPORTED_OPERATION" => UNSUPPORTED_OPERATION,
        "CONTENT_TYPE_NOT_SUPPORTED" => CONTENT_TYPE_NOT_SUPPORTED,
        "INVALID_AGENT_RESPONSE" => INVALID_RESPONSE,
        "EXTENSION_SUPPORT_REQUIRED" => EXTENSION_REQUIRED,
        "VERSION_NOT_SUPPORTED" => VERSION_NOT_SUPPORTED,
        _ => return None,
    })
}

/// An error that repeats what the agent said.
pub fn quoting(code: Code, what: &str, said: &str) -> Error {
    let quote: String = said.trim().chars().take(QUOTE_CHARS).collect();
    match quote.as_str() {
        "" => Error::new(code, format!("{what}, and gave no reason.")),
        quote => Error::new(code, format!("{what}: {quote}")),
    }
}
