//! What an agent's responses and events say, whatever their dialect.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Fault;
use super::parts::{Str, WirePart, given};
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
    /// It shows that an agent has the message.
    pub fn is_event(&self) -> bool {
        !matches!(self.body, Body::Fault(_) | Body::Unknown)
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
        last: bool,
    },
    Artifact(Artifact<'a>),
    Message(Message<'a>),
    /// A line of progress, from an event that is not A2A.
    Note(String),
    /// A tool call or result, from an event that is not A2A.
    Tool(Box<Item>),
    Fault(Fault),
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
    pub(super) state: Option<Str<'a>>,
    pub message: Option<Box<Message<'a>>>,
    /// Compared, never parsed.
    pub timestamp: Option<&'a RawValue>,
}

impl Status<'_> {
    pub fn state(&self) -> State {
        let name = given(&self.state).unwrap_or_default().to_ascii_lowercase().replace('-', "_");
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
    pub role: Option<Str<'a>>,
    pub message_id: Option<Str<'a>>,
    pub parts: Option<Vec<WirePart<'a>>>,
    pub metadata: Option<&'a RawValue>,
}

impl Message<'_> {
    pub fn is_from_user(&self) -> bool {
        matches!(given(&self.role), Some("user" | "ROLE_USER"))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact<'a> {
    #[serde(borrow)]
    pub artifact_id: Option<Str<'a>>,
    pub index: Option<u64>,
    pub append: Option<bool>,
    pub last_chunk: Option<bool>,
    pub parts: Option<Vec<WirePart<'a>>>,
    pub metadata: Option<&'a RawValue>,
}

impl<'a> Artifact<'a> {
    pub fn take_id(&mut self) -> Cow<'a, str> {
        match (self.artifact_id.take(), self.index) {
            (Some(id), _) => id.0,
            (None, Some(index @ 1..)) => index.to_string().into(),
            (None, _) => "0".into(),
        }
    }
}
