//! Sessions, and the indexes that find them.

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::turn::Message;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    /// The messages so far, oldest first.
    pub history: Vec<Digest>,
    pub system: Digest,
    pub turns: u32,
    /// A turn is running, or one failed after it reached the agent. It cannot be claimed.
    pub unsettled: bool,
    /// A caller has named it, so no transcript matches it.
    pub named: bool,
    /// Two chats may know its id, so naming it does not open it.
    pub contested: bool,
    /// In a UI's chat, what the last question may be without the UI's wrapping.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cores: Vec<Digest>,
    /// The latest messages, once an agent with `history: replay` has taken part.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<Message>,
    pub threads: Vec<AgentState>,
}

/// One agent's side of a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentState {
    pub agent: String,
    /// The replica that has seen it.
    pub replica: Digest,
    /// How much of the history the agent has seen.
    pub seen: usize,
    /// The system text that it last got.
    pub system: Digest,
    /// Set if the agent chose its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chat {
    pub seats: Vec<ChatSession>,
}

/// A session, and the agent that had its last turn.
#[derive(Serialize, Deserialize)]
pub struct ChatSession {
    pub agent: String,
    pub session: String,
    /// Equal for agents that were asked the same thing, side by side.
    pub asked: Digest,
}

/// Entries stay after their session has moved on, to show that someone has been there.
#[derive(Serialize, Deserialize)]
pub struct Reached {
    /// The newest session to get there.
    pub session: String,
    /// Another got there too.
    pub shared: bool,
}
