//! Turns under their aliases, their place in a chain of calls, and stored responses.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::{SavedLease, SubagentNeed, TaskMessage};
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode, RenderedTurn, SessionRef, TurnId, unix_now};

/// The turn of an `Idempotency-Key`, or the latest turn of an A2A task. It is written before the
/// agent is called, so a crash cannot lead to a second run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TurnRecord {
    #[serde(rename = "ticket")]
    pub turn_id: TurnId,
    pub ended: Option<StoredEnd>,
    /// For an `Idempotency-Key`: the digest of the request that it was first used for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Digest>,
    /// For an `Idempotency-Key`: its turn is that of a background response.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_background: bool,
    /// For a task: its A2A context.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub context_id: String,
    /// For a task: the session, if the caller named one apart from the context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<String>,
    /// For a task that asks again: why the last answer did not reach its agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undelivered: Option<ErrorCode>,
    /// For a task: its messages, but for its latest answer or question.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<TaskMessage>,
    /// For a task: when it was last written, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated: Option<u64>,
    /// For a task: its turn answers a question.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_resumed: bool,
    /// For a task: it was sent in A2A 0.1, whose other methods have the names of 0.3.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_first_generation: bool,
}

impl TurnRecord {
    pub fn new(turn_id: TurnId) -> Self {
        Self { turn_id, ..Self::default() }
    }

    /// Its turn has ended with a question.
    pub fn asks(&self) -> bool {
        self.ended.as_ref().is_some_and(|end| end.result.as_ref().is_ok_and(|turn| turn.asks))
    }
}

/// How a turn has ended, rendered for the channel that started it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredEnd {
    pub session: Option<SessionRef>,
    pub result: Result<RenderedTurn, Error>,
    /// As [`AgentState::paused`](super::AgentState).
    #[serde(default)]
    pub paused: Option<String>,
    /// The agent has answered with an A2A message, and has made no task.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bare_message: bool,
}

impl StoredEnd {
    pub fn new(session: Option<SessionRef>, result: Result<RenderedTurn, Error>) -> Self {
        Self { session, result, paused: None, is_bare_message: false }
    }

    /// Whether the agent may have got the turn's message.
    pub fn reached_agent(&self) -> bool {
        self.result.as_ref().err().is_none_or(|error| error.delivered)
    }
}

/// A turn's place in its chain.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hop {
    #[serde(rename = "ticket")]
    pub turn_id: TurnId,
    /// The session id as agents see it. For a turn with no parent, empty until it is resolved.
    pub session: String,
    /// The agents from the first to this turn's own.
    pub trace: Vec<String>,
    /// In Unix milliseconds.
    pub deadline: u64,
    pub end_user: Option<String>,
    pub parent: Option<Uuid>,
    pub root: Uuid,
    /// The turn whose failure cancels this one: its parent, or the root if the parent is a guess.
    pub stops_with: Option<Uuid>,
    /// Its agent has been called. Until then it waits for an earlier turn of the session.
    pub running: bool,
    /// What the agents that it has called are waiting for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subagent_needs: Vec<SubagentNeed>,
}

/// A running turn whose task another gateway can follow, if its own gateway stops.
#[derive(Serialize, Deserialize)]
pub struct SavedTurn {
    /// The gateway that runs it now.
    pub gateway: Uuid,
    pub alias: SavedAlias,
    /// The agent's id.
    pub agent: String,
    pub replica: Digest,
    pub task_id: String,
    /// What the turn has resumed, as a [`Paused`] in JSON.
    pub paused: Option<String>,
    pub client_tools: Vec<String>,
    pub lease: SavedLease,
    pub session: Option<SessionRef>,
    pub hop: Hop,
    pub input_bytes: usize,
}

/// The record that is to get a saved turn's end.
#[derive(Clone, Serialize, Deserialize)]
pub enum SavedAlias {
    Task { id: String },
    Response { added_before: usize, continues: bool },
}

/// The text of one event in a background response's stream.
#[derive(Clone, Serialize, Deserialize)]
pub enum StreamPiece {
    #[serde(rename = "a")]
    Answer(String),
    #[serde(rename = "p")]
    Progress(String),
}

/// A task that waits for an answer. It holds digests of what the agent has said, and not the text.
#[derive(Default, Serialize, Deserialize)]
pub struct Paused {
    pub task_id: String,
    /// Tells the old question from a new one, where the server gives it an id or a time.
    pub question: Option<Digest>,
    pub shown: HashSet<Digest>,
    /// For each artifact, the length and digest of the text that each turn added.
    pub said: HashMap<String, Vec<(usize, Digest)>>,
    /// For a guarded question: the profile that has read it, and a handle for each need.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub form: Option<(String, Vec<Value>)>,
}

/// A response of the Responses API. Its input can be large, and is stored under another key.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredResponse {
    #[serde(rename = "ticket")]
    pub turn_id: TurnId,
    /// The response object, as the API returns it.
    pub object: Value,
    pub session: Option<SessionRef>,
    /// When a later turn that built on it last renewed its expiry, in Unix seconds.
    pub renewed: Option<u64>,
    /// Absent in the records of earlier releases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<ChainSummary>,
    /// For a background response: its stream so far, so that each reader gets the same events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<Vec<StreamPiece>>,
}

/// Describes the responses that one was built on, so that a turn need not read them all.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChainSummary {
    /// The turn of the chain's first response, or nil if that response has no summary.
    pub root: Uuid,
    /// The chain's deletion marker when the responses were read.
    pub last_deletion: Option<Uuid>,
    /// The oldest of their `renewed` times.
    pub renewed: u64,
    pub items: usize,
    pub json_bytes: usize,
    /// The ids of those with system messages. The fields below leave such messages out.
    pub system_responses: Vec<String>,
    pub text_bytes: usize,
    /// The count and the checksum of the messages that are not blank.
    pub messages: usize,
    pub checksum: u128,
    /// Some message is more than a single text.
    pub has_other_parts: bool,
}

impl ChainSummary {
    pub fn new(root: Uuid) -> Self {
        Self { root, renewed: unix_now(), ..Self::default() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Conversation {
    pub created_at: u64,
    pub metadata: Value,
    pub items: Vec<Value>,
    /// Replaced when the items no longer match what its agent has got, as when one is deleted.
    pub session: String,
    /// Numbers the items that come without an id.
    pub added: usize,
}
