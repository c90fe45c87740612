//! Why a turn failed, in words that are safe to show to the caller.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    AgentRejected,
    ModelNotFound,
    NotFound,
    IdempotencyConflict,
    RequestTooLarge,
    AgentUnreachable,
    AgentFailed,
    AgentProtocolError,
    StoreUnavailable,
    AgentTimeout,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// The request field at fault.
    pub param: Option<String>,
    /// The agent may have got the message, so sending it again could run it twice.
    pub delivered: bool,
    /// For the log only: addresses, raw bodies and causes.
    #[serde(skip)]
    pub detail: Option<String>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), param: None, delivered: false, detail: None }
    }

    pub fn invalid(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self { param: Some(param.into()), ..Self::new(Code::InvalidRequest, message) }
    }

    pub fn cut_off() -> Self {
        let message = "The gateway stopped before the turn ended. The agent may have acted on it.";
        Self { delivered: true, ..Self::new(Code::AgentFailed, message) }
    }

    pub fn with_detail(self, detail: impl fmt::Display) -> Self {
        Self { detail: Some(detail.to_string()), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
