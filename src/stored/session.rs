//! Sessions, and the indexes that find them.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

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
    /// It holds context that its client no longer sends, so a copy of the chat must not reach it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_hidden_context: bool,
    #[serde(skip_serializing_if = "LastRequest::is_none")]
    pub last_request: LastRequest,
    /// The digests that the last question may have without the UI's added context.
    #[serde(rename = "cores", skip_serializing_if = "Vec::is_empty")]
    pub unwrapped_question: Vec<Digest>,
    /// The latest messages, once an agent with `history: replay` has taken part.
    #[serde(rename = "kept", skip_serializing_if = "Vec::is_empty")]
    pub replay_messages: Vec<Message>,
    #[serde(rename = "threads")]
    pub agents: Vec<AgentState>,
    /// So that they can be deleted with the session.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub records_with_text: Vec<RecordRef>,
}

/// Another record that holds text of a session. A number is the id of a record's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecordRef {
    #[serde(rename = "r")]
    Response(Uuid),
    Conversation(String),
    QuestionOrFile(u128),
    Task(u128),
    IdempotentResult(u128),
}

/// The request of a session's latest turn. A UI that compares agents sends it to each of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LastRequest {
    /// The default if the session's caller has named it.
    pub digest: Digest,
    pub system: Digest,
    pub agents: Vec<String>,
    /// Each agent that has answered, with the lenient digest of its last message.
    pub answers: Vec<(String, Digest)>,
    /// How many messages the latest of those turns has added to the history.
    pub added: usize,
    /// The answer of that turn is several messages, as with calls of the client's tools.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_several_messages: bool,
}

impl LastRequest {
    fn is_none(&self) -> bool {
        self.agents.is_empty() && self.answers.is_empty()
    }
}

/// One agent's side of a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentState {
    pub agent: String,
    /// The replica that holds the session.
    pub replica: Digest,
    /// How many messages of the history the agent has seen.
    pub seen: usize,
    /// The system text that it last got.
    pub system: Digest,
    /// Set if the agent chose its own context id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_id: Option<String>,
    /// The id of an [`OpenQuestion`](super::OpenQuestion), or a [`Paused`](super::Paused) as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<String>,
    /// For a hosted agent: a list of [`ToolTurn`], as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_history: Option<String>,
}

/// One answer of a hosted agent, with the tool calls that led to it.
#[derive(Serialize, Deserialize)]
pub struct ToolTurn {
    pub answer: Digest,
    /// The model that wrote the messages. Another might refuse them.
    pub model: Digest,
    /// The calls, their results and the last message, in the provider's format. Empty if the turn
    /// called no tool.
    pub messages: Vec<serde_json::Value>,
    /// How many of the session's messages before the answer are questions and their replies. The
    /// model gets `messages` in their place.
    #[serde(default)]
    pub replaces: usize,
}

/// What a turn adds to its session.
#[derive(Clone, Serialize, Deserialize)]
pub struct SessionUpdate {
    pub digests: Vec<Digest>,
    pub system: Digest,
    pub unwrapped_question: Vec<Digest>,
    /// The new messages, if the session stores text for replay.
    pub replay_messages: Option<Vec<Message>>,
    /// The last answer, if this turn continues it.
    pub continued_answer: Option<String>,
    /// The scope in which the transcript is indexed. `None` for a call between agents.
    pub scope: Option<Digest>,
    /// The session is also indexed for loose matching.
    #[serde(default)]
    pub is_loose: bool,
    /// The newest question has several lines, so some of them may be a UI's context.
    #[serde(default)]
    pub may_be_wrapped: bool,
    /// See [`LastRequest::digest`].
    #[serde(default)]
    pub request: Digest,
    #[serde(default)]
    pub records_with_text: Vec<RecordRef>,
}

/// All that another gateway needs to record a turn in its session.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedLease {
    pub id: String,
    /// As the turn has found it.
    pub record: Session,
    pub update: SessionUpdate,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chat {
    #[serde(rename = "seats")]
    pub sessions: Vec<ChatSession>,
}

/// A session, and the agent that had its last turn.
#[derive(Serialize, Deserialize)]
pub struct ChatSession {
    pub agent: String,
    pub session: String,
    /// Equal for agents that were asked the same thing, side by side.
    #[serde(rename = "asked")]
    pub request_digest: Digest,
}

/// Maps a transcript to its session. It outlasts that turn, to detect chats with equal transcripts.
#[derive(Serialize, Deserialize)]
pub struct IndexEntry {
    /// The newest session that had this transcript.
    pub session: String,
    /// Another session had it too.
    pub shared: bool,
}
