//! An agent's responses and stream events, decoded into one form for all dialects.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::RpcError;
use super::parts::{CowStr, WirePart, non_empty};
use crate::turn::Item;

/// One response or stream event.
#[derive(Debug, Default)]
pub struct Update<'a> {
    pub task_id: Option<Cow<'a, str>>,
    pub context_id: Option<Cow<'a, str>>,
    pub metadata: Option<&'a RawValue>,
    pub body: Body<'a>,
}

impl Update<'_> {
    /// Whether this update proves that an agent received the message.
    pub fn confirms_delivery(&self) -> bool {
        !matches!(self.body, Body::Error(_) | Body::Unknown)
    }

    pub fn is_snapshot(&self) -> bool {
        matches!(self.body, Body::Task { .. })
    }

    pub fn is_chunk(&self) -> bool {
        matches!(self.body, Body::Artifact(_))
    }

    pub fn asks(&self) -> bool {
        matches!(self.state(), Some(State::InputRequired | State::AuthRequired))
    }

    /// Whether the task has ended, or asks.
    pub fn ends_turn(&self) -> bool {
        self.state().is_some_and(|state| state != State::Active)
    }

    fn state(&self) -> Option<State> {
        let (Body::Task { status, .. } | Body::Status { status, .. }) = &self.body else {
            return None;
        };
        Some(status.state())
    }
}

#[derive(Debug, Default)]
pub enum Body<'a> {
    Task {
        status: Status<'a>,
        artifacts: Vec<Artifact<'a>>,
        history: Option<&'a RawValue>,
    },
    Status {
        status: Status<'a>,
        /// The server will send no more events on this stream.
        is_final: bool,
    },
    Artifact(Artifact<'a>),
    Message(Message<'a>),
    /// A line of progress, from an event that is not A2A.
    Progress(String),
    /// A tool call or result, from an event that is not A2A.
    Tool(Box<Item>),
    Error(RpcError),
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Submitted, working or unknown.
    Active,
    InputRequired,
    AuthRequired,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

#[derive(Debug, Deserialize)]
pub struct Status<'a> {
    #[serde(borrow)]
    pub(super) state: Option<CowStr<'a>>,
    pub message: Option<Box<Message<'a>>>,
    /// Only compared with other timestamps, so it is never parsed.
    pub timestamp: Option<&'a RawValue>,
}

impl Status<'_> {
    pub fn state(&self) -> State {
        let name =
            non_empty(&self.state).unwrap_or_default().to_ascii_lowercase().replace('-', "_");
        match name.trim_start_matches("task_state_") {
            "input_required" => State::InputRequired,
            "auth_required" => State::AuthRequired,
            "completed" => State::Completed,
            "failed" => State::Failed,
            "canceled" | "cancelled" => State::Canceled,
            "rejected" => State::Rejected,
            _ => State::Active,
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Message<'a> {
    #[serde(borrow)]
    pub role: Option<CowStr<'a>>,
    pub message_id: Option<CowStr<'a>>,
    pub parts: Option<Vec<WirePart<'a>>>,
    pub metadata: Option<&'a RawValue>,
}

/// The messages in a task's `history`; none if it has the wrong shape.
pub fn parse_history(history: Option<&RawValue>) -> Vec<Message<'_>> {
    history.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

impl Message<'_> {
    pub fn is_from_user(&self) -> bool {
        matches!(non_empty(&self.role), Some("user" | "ROLE_USER"))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact<'a> {
    #[serde(borrow)]
    pub artifact_id: Option<CowStr<'a>>,
    pub name: Option<&'a RawValue>,
    pub index: Option<u64>,
    pub append: Option<bool>,
    pub last_chunk: Option<bool>,
    pub parts: Option<Vec<WirePart<'a>>>,
    pub metadata: Option<&'a RawValue>,
}

impl<'a> Artifact<'a> {
    /// A2A 0.1 has no artifact ids, so there the index serves as one.
    pub fn take_id(&mut self) -> Cow<'a, str> {
        match (self.artifact_id.take(), self.index) {
            (Some(id), _) => id.0,
            (None, Some(index @ 1..)) => index.to_string().into(),
            (None, _) => "0".into(),
        }
    }
}
