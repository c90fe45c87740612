//! Logs, metrics and traces. None of them ever holds message text.

mod activity;
mod log;
mod metrics;
mod traces;

use std::time::Duration;

use serde::Serialize;
use uuid::Uuid;

use crate::turn::{Error, SessionRef, Usage};

pub use activity::Activity;
pub use log::{Log, LogFormat};
pub use metrics::{Gauges, MailboxGauges, Metrics};
pub use traces::{Span, Traces};

/// How one turn went.
pub struct Report<'a> {
    pub request_id: &'a str,
    pub chain: Chain,
    /// The agent that called it.
    pub caller: Option<&'a str>,
    pub key: Option<&'a str>,
    pub agent: &'a str,
    pub session: Option<&'a SessionRef>,
    /// `ok`, `cancelled` or an error code.
    pub outcome: &'static str,
    pub end: &'a Result<Usage, Error>,
    pub first_token: Option<Duration>,
    pub duration: Duration,
}

/// A turn's place among those that one request has led to.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Chain {
    pub turn: Uuid,
    pub parent: Option<Uuid>,
    pub root: Uuid,
}

impl Report<'_> {
    pub fn log(&self) {
        let millis = |time: Duration| time.as_millis() as u64;
        let (usage, error) = (self.end.as_ref().ok(), self.end.as_ref().err());
        tracing::info!(
            request_id = self.request_id,
            key = self.key,
            caller = self.caller,
            agent = self.agent,
            session = self.session.map(|session| &*session.id),
            source = self.session.map(|session| session.source.as_str()),
            outcome = self.outcome,
            first_token_ms = self.first_token.map(millis),
            duration_ms = millis(self.duration),
            input_tokens = usage.map(|usage| usage.input_tokens),
            output_tokens = usage.map(|usage| usage.output_tokens),
            detail = error.map(|error| error.detail.as_deref().unwrap_or(&error.message)),
            "turn"
        );
    }
}
