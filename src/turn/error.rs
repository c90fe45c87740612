//! Why a turn failed, in words that are safe to show to the caller.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ErrorCode {
    InvalidRequest,
    AgentRejected,
    InvalidApiKey,
    RouteDenied,
    ModelNotFound,
    NotFound,
    IdempotencyConflict,
    RequestTooLarge,
    RateLimitExceeded,
    MailboxFull,
    AgentUnreachable,
    AgentFailed,
    AgentProtocolError,
    Overloaded,
    StoreUnavailable,
    AgentTimeout,
    LoopDetected,
    SessionBusy,
}

impl ErrorCode {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
    /// The request field at fault.
    pub param: Option<String>,
    /// The agent may have got the message, so sending it again could run it twice.
    pub delivered: bool,
    /// The turn was cancelled on request.
    pub cancelled: bool,
    /// For the log only: addresses, raw bodies and causes.
    pub detail: Option<String>,
    /// Where the agent's own words start in the message. They may repeat the user's.
    pub quote_at: Option<u16>,
    /// In seconds.
    pub retry_after: Option<u32>,
    /// It is in the log and the metrics already.
    pub reported: bool,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let (param, delivered, cancelled, detail, quote_at, retry_after, reported) =
            Default::default();
        Self {
            code,
            message: message.into(),
            param,
            delivered,
            cancelled,
            detail,
            quote_at,
            retry_after,
            reported,
        }
    }

    pub fn invalid(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self { param: Some(param.into()), ..Self::new(ErrorCode::InvalidRequest, message) }
    }

    pub fn cut_off() -> Self {
        let message = "The gateway stopped before the turn ended. The agent may have acted on it.";
        Self { delivered: true, ..Self::new(ErrorCode::AgentFailed, message) }
    }

    pub fn cancelled() -> Self {
        Self { cancelled: true, ..Self::new(ErrorCode::AgentFailed, "The turn was cancelled.") }
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait.as_secs_f64().ceil().max(1.0) as u32), ..self }
    }

    /// For when there is no telling how long it will take.
    pub fn retry_soon(self) -> Self {
        self.retry_after(Duration::ZERO)
    }

    pub fn without_quote(&self) -> &str {
        self.quote_at.and_then(|at| self.message.get(..at.into())).unwrap_or(&self.message)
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
