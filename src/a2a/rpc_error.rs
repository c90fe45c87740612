//! An agent's error objects, from JSON-RPC or REST, and what each means for the turn.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::codes::*;
use crate::pattern::pattern;
use crate::turn::{Error, ErrorCode};

/// How much of an agent's error text is shown to the caller.
const MAX_QUOTE_BYTES: usize = 500;
/// How much of an agent's error text is logged.
const MAX_DETAIL_BYTES: usize = 4000;

static STACK_TRACE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?m-u)Traceback \(most|stack backtrace|^[ \t]+(?:at |File ")|^goroutine \d"#)
});
static ADDRESS_OR_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\w+://[!-~]+",
        r"\b\d{1,3}(?:\.\d{1,3}){3}\b(?::\d+)?",
        r"\[[0-9a-f]*:[0-9a-f]*:[0-9a-f:]*\](?::\d+)?",
        r"\b[a-z][\w.-]*:\d{2,5}\b",
        r"\b[\w.-]+\.(?:internal|local|svc|lan|corp)\b",
        r"\B(?:/[\w.-]+){2,}",
    ];
    pattern(&format!("(?i-u){}", patterns.join("|")))
});

/// The `error` object of an agent's response.
#[derive(Debug, PartialEq)]
pub struct RpcError {
    /// The JSON-RPC code; a REST error's reason is mapped to it.
    code: Option<i64>,
    message: String,
}

/// Why a server refused a message before any agent saw it, so that it is safe to send again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResendReason {
    WrongDialect,
    StreamingUnsupported,
    TaskNotResumable,
    InvalidContext,
}

impl RpcError {
    pub fn from_json(error: &Value) -> Self {
        let details = error["details"].as_array().into_iter().flatten();
        let by_reason =
            details.filter_map(|detail| detail["reason"].as_str()).find_map(code_for_reason);
        let code = error["code"].as_i64().filter(|code| *code < 0).or(by_reason);
        let message = error["message"].as_str().or(error.as_str()).unwrap_or_default();
        Self { code, message: message.to_owned() }
    }

    /// The agent's error in a response body. One without a JSON-RPC code or an A2A reason does
    /// not count, since it may come from a proxy.
    pub fn from_body(body: &str) -> Option<Self> {
        let error = Self::from_json(serde_json::from_str::<Value>(body).ok()?.get("error")?);
        error.code.is_some().then_some(error)
    }

    pub fn is_wrong_dialect(&self) -> bool {
        matches!(self.code, Some(METHOD_NOT_FOUND | VERSION_NOT_SUPPORTED))
    }

    /// Whether it refuses a well-formed question about a task, and not because of that task.
    pub fn refuses_address(&self) -> bool {
        self.code == Some(INVALID_PARAMS) && !self.message.to_lowercase().contains("task")
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Only meaningful if no event came before this error. `resuming`: the message named a task.
    pub fn resend_reason(&self, resuming: bool) -> Option<ResendReason> {
        let mentions = |words: &str| self.message.to_lowercase().contains(words);
        match self.code? {
            _ if self.is_wrong_dialect() => Some(ResendReason::WrongDialect),
            // The 0.3 Python SDK reports this as an internal error.
            INTERNAL if mentions("streaming is not supported") => {
                Some(ResendReason::StreamingUnsupported)
            }
            UNSUPPORTED_OPERATION if mentions("stream") => Some(ResendReason::StreamingUnsupported),
            TASK_NOT_FOUND | UNSUPPORTED_OPERATION | INVALID_PARAMS if resuming => {
                Some(ResendReason::TaskNotResumable)
            }
            INVALID_PARAMS if mentions("context") => Some(ResendReason::InvalidContext),
            _ => None,
        }
    }

    pub fn into_error(self) -> Error {
        let (code, summary) = match self.code {
            Some(INVALID_REQUEST | INVALID_PARAMS | CONTENT_TYPE_NOT_SUPPORTED) => {
                (ErrorCode::AgentRejected, "The agent rejected the message")
            }
            Some(
                METHOD_NOT_FOUND | VERSION_NOT_SUPPORTED | EXTENSION_REQUIRED | INVALID_RESPONSE,
            ) => (ErrorCode::AgentProtocolError, "The agent and the gateway do not agree on A2A"),
            _ => (ErrorCode::AgentFailed, "The agent failed"),
        };
        error_with_quote(code, summary, &self.message)
    }
}

fn code_for_reason(reason: &str) -> Option<i64> {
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

/// An error that quotes the agent's text, without its stack trace, addresses and file paths.
pub fn error_with_quote(code: ErrorCode, summary: &str, agent_text: &str) -> Error {
    let agent_text = &agent_text[..agent_text.floor_char_boundary(MAX_DETAIL_BYTES)];
    let before_trace = STACK_TRACE.split(agent_text).next().unwrap_or_default();
    let quote = ADDRESS_OR_PATH.replace_all(before_trace.trim(), "[hidden]");
    let message = match &quote[..quote.floor_char_boundary(MAX_QUOTE_BYTES)] {
        "" if agent_text.trim().is_empty() => format!("{summary}, and gave no reason."),
        "" => format!("{summary}. The gateway's log has its reason."),
        quote => format!("{summary}: {quote}"),
    };
    let error = Error::new(code, message).with_detail(format_args!("{summary}: {agent_text}"));
    Error { quote_at: u16::try_from(summary.len()).ok(), ..error }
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
        for (agent_text, message) in cases {
            let error = error_with_quote(ErrorCode::AgentFailed, "Failed", agent_text);
            assert_eq!(error.message, message);
            assert_eq!(error.detail, Some(format!("Failed: {agent_text}")));
        }
    }
}
