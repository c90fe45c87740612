//! An agent's error objects, from JSON-RPC or REST, and what each means for the turn.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::codes::*;
use crate::pattern::pattern;
use crate::turn::{Error, ErrorCode};

/// The most of an agent's own words that an error repeats, to the caller and to the log.
const QUOTE_BYTES: usize = 500;
const DETAIL_BYTES: usize = 4000;

static STACK_TRACE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?m-u)Traceback \(most|stack backtrace|^[ \t]+(?:at |File ")|^goroutine \d"#)
});
static INTERNAL_PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"\w+://[!-~]+",
        r"\b\d{1,3}(?:\.\d{1,3}){3}\b(?::\d+)?",
        r"\[[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*\](?::\d+)?",
        r"\b[a-z][\w.-]*:\d{2,5}\b",
        r"\b[\w.-]+\.(?:internal|local|svc|lan|corp)\b",
        r"\B(?:/[\w.-]+){2,}",
    ];
    pattern(&format!("(?i-u){}", forms.join("|")))
});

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
                (ErrorCode::AgentRejected, "The agent rejected the message")
            }
            Some(
                METHOD_NOT_FOUND | VERSION_NOT_SUPPORTED | EXTENSION_REQUIRED | INVALID_RESPONSE,
            ) => (ErrorCode::AgentProtocolError, "The agent and the gateway do not agree on A2A"),
            _ => (ErrorCode::AgentFailed, "The agent failed"),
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

/// An error that repeats what the agent said, less its stack trace, addresses and file paths.
pub fn quoting(code: ErrorCode, what: &str, said: &str) -> Error {
    let said = &said[..said.floor_char_boundary(DETAIL_BYTES)];
    let before_trace = &said[..STACK_TRACE.find(said).map_or(said.len(), |trace| trace.start())];
    let quote = INTERNAL_PLACE.replace_all(before_trace.trim(), "[hidden]");
    let message = match &quote[..quote.floor_char_boundary(QUOTE_BYTES)] {
        "" if said.trim().is_empty() => format!("{what}, and gave no reason."),
        "" => format!("{what}. The gateway's log has its reason."),
        quote => format!("{what}: {quote}"),
    };
    let error = Error::new(code, message).with_detail(format_args!("{what}: {said}"));
    Error { quote_at: u16::try_from(what.len()).ok(), ..error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_holds_no_stack_trace_or_address() {
        let cases = [
            (
                "No such city at 10:30, and/or\ntry again",
                "Failed: No such city at 10:30, and/or\ntry again",
            ),
            (
                "Traceback (most recent call last):\n  File \"/app/x.py\"",
                "Failed. The gateway's log has its reason.",
            ),
            ("TypeError: x\n    at run (/srv/app/a.js:1:2)", "Failed: TypeError: x"),
            ("no db-1:5432, 10.0.0.7 or [fd00::1]:80", "Failed: no [hidden], [hidden] or [hidden]"),
            (
                "postgres://u:p@db/x or db.svc.local in /srv/app/x",
                "Failed: [hidden] or [hidden] in [hidden]",
            ),
        ];
        for (said, message) in cases {
            let error = quoting(ErrorCode::AgentFailed, "Failed", said);
            assert_eq!((&*error.message, error.detail), (message, Some(format!("Failed: {said}"))));
        }
    }
}
