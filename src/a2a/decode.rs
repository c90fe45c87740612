//! One decoder for every dialect. Real servers mix them, so it goes by the fields that are present.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Fault;
use super::parts::{Str, WirePart, given};
use crate::turn::Usage;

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
    state: Option<Str<'a>>,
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
    role: Option<Str<'a>>,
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
    artifact_id: Option<Str<'a>>,
    index: Option<u64>,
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

/// Every field that an envelope, a wrapper or an event can have.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node<'a> {
    #[serde(borrow, alias = "message", alias = "statusUpdate", alias = "artifactUpdate")]
    result: Option<Box<Node<'a>>>,
    task: Option<Box<Node<'a>>>,
    error: Option<Box<Value>>,
    kind: Option<Str<'a>>,
    /// A task's id, or an envelope's, which may be a number.
    id: Option<&'a RawValue>,
    task_id: Option<Str<'a>>,
    context_id: Option<Str<'a>>,
    session_id: Option<Str<'a>>,
    metadata: Option<&'a RawValue>,
    status: Option<Status<'a>>,
    r#final: Option<bool>,
    artifacts: Option<Vec<Artifact<'a>>>,
    history: Option<&'a RawValue>,
    artifact: Option<Artifact<'a>>,
    append: Option<bool>,
    last_chunk: Option<bool>,
    role: Option<Str<'a>>,
    message_id: Option<Str<'a>>,
    parts: Option<Vec<WirePart<'a>>>,
    r#type: Option<Str<'a>>,
    data: Option<Box<Value>>,
}

pub fn decode(json: &str) -> Result<Update<'_>, serde_json::Error> {
    let mut node: Box<Node<'_>> = match serde_json::from_str(json) {
        Err(error) if error.is_data() && is_foreign(json) => return Ok(Update::default()),
        node => node?,
    };
    let mut is_task = false;
    loop {
        if let Some(error) = &node.error {
            return Ok(Update { body: Body::Fault(Fault::from_json(error)), ..Update::default() });
        }
        is_task |= node.task.is_some();
        match node.result.take().or(node.task.take()) {
            Some(inner) => node = inner,
            None => return Ok(node.into_update(is_task)),
        }
    }
}

/// An event of some other kind, such as a heartbeat, that happens to use one of our field names.
fn is_foreign(json: &str) -> bool {
    let ours = [
        "result",
        "error",
        "task",
        "message",
        "statusUpdate",
        "artifactUpdate",
        "status",
        "artifact",
    ];
    serde_json::from_str::<Value>(json).is_ok_and(|event| {
        event.is_object()
            && event["parts"].is_null()
            && ours.iter().all(|key| !event[key].is_object())
    })
}

impl<'a> Node<'a> {
    fn into_update(self, is_task: bool) -> Update<'a> {
        let is_task = is_task
            || given(&self.kind) == Some("task")
            || self.artifacts.is_some()
            || self.history.is_some();
        let id = self.id.filter(|_| self.status.is_some() || self.artifact.is_some());
        let task_id = self.task_id.or_else(|| serde_json::from_str(id?.get()).ok());
        let body = match (self.status, self.artifact) {
            (Some(status), _) if is_task => {
                let artifacts = self.artifacts.unwrap_or_default();
                Body::Task { status, artifacts, history: self.history }
            }
            (_, Some(artifact)) => Body::Artifact(Artifact {
                append: self.append.or(artifact.append),
                last_chunk: self.last_chunk.or(artifact.last_chunk),
                ..artifact
            }),
            (Some(status), None) => Body::Status { status, last: self.r#final == Some(true) },
            (None, None) if self.parts.is_some() => Body::Message(Message {
                role: self.role,
                message_id: self.message_id,
                parts: self.parts,
                metadata: self.metadata,
            }),
            (None, None) => {
                let tool = self.data.as_ref().and_then(|data| data["tool_name"].as_str());
                let note = given(&self.r#type).and_then(|kind| tool_note(kind, tool));
                note.map_or(Body::Unknown, Body::Note)
            }
        };
        let set = |id: Option<Str<'a>>| id.map(|id| id.0).filter(|id| !id.is_empty());
        Update {
            task_id: set(task_id),
            context_id: set(self.context_id.or(self.session_id)),
            metadata: self.metadata,
            body,
        }
    }
}

/// Describes tool activity by the kind that Vystak, ADK or kagent gives it.
pub fn tool_note(kind: &str, tool: Option<&str>) -> Option<String> {
    let tool = tool.unwrap_or("a tool");
    match kind {
        "tool_call" | "function_call" => Some(format!("Calling {tool}.")),
        "tool_result" | "function_response" => Some(format!("Got a result from {tool}.")),
        _ => None,
    }
}

/// What frameworks say in `metadata`. It may hold anything, so nothing in it is an error.
#[derive(Default)]
pub struct Hints<'a>(HashMap<&'a str, &'a RawValue>);

impl<'a> Hints<'a> {
    pub fn new(metadata: Option<&'a RawValue>) -> Self {
        Self(metadata.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default())
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    fn get<T: Deserialize<'a>>(&self, keys: &[&str]) -> Option<T> {
        keys.iter().find_map(|key| serde_json::from_str(self.0.get(key)?.get()).ok())
    }

    pub fn is_thought(&self) -> bool {
        self.get(&["adk_thought", "kagent_thought"]) == Some(true)
    }

    pub fn tool_kind(&self) -> Option<String> {
        self.get(&["adk_type", "kagent_type"])
    }

    pub fn vystak_tool(&self) -> Option<String> {
        let kind: String = self.get(&["vystak_event"])?;
        tool_note(&kind, self.get::<String>(&["tool_name"]).as_deref())
    }

    pub fn is_error(&self) -> bool {
        self.0.iter().any(|(key, value)| key.ends_with("_error_code") && value.get() != "null")
    }

    /// The framework streams its answer as working text.
    pub fn speaks_while_working(&self) -> bool {
        self.0.contains_key("adk_author") || self.0.contains_key("kagent_adk_partial")
    }

    pub fn is_delta(&self) -> bool {
        self.get(&["kagent_adk_partial"]) == Some(true)
    }

    /// Shared by the deltas of one model message and their repeat.
    pub fn model_message(&self) -> Option<String> {
        self.get(&["adk_event_id"])
    }

    pub fn usage(&self) -> Option<Usage> {
        let usage: Value = self.get(&["adk_usage_metadata", "kagent_usage_metadata", "usage"])?;
        // Counts arrive as floats from servers built on protobuf.
        let count = |keys: [&str; 3]| keys.iter().find_map(|key| usage[key].as_f64());
        let input = count(["promptTokenCount", "input_tokens", "prompt_tokens"]);
        let output = count(["candidatesTokenCount", "output_tokens", "completion_tokens"]);
        input.or(output)?;
        let whole = |count: Option<f64>| count.unwrap_or(0.0) as u64;
        Some(Usage { input_tokens: whole(input), output_tokens: whole(output) })
    }
}
