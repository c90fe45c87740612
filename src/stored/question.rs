//! Questions that wait for a person, and a hosted agent's turn that waits with one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;
use crate::turn::{Answer, Need};

/// A guarded question. It is emptied by compare-and-set before its answers go to the agent, so
/// they count once.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenQuestion {
    pub needs: Vec<OpenNeed>,
    /// What the agent needs to resume.
    pub paused: Option<String>,
    /// Of the end user who was asked.
    pub end_user: Option<Digest>,
    /// In Unix milliseconds.
    pub asked_at: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenNeed {
    pub need: Need,
    pub answer: Option<Answer>,
    /// Set if the gateway passes the answer to a subagent, since the coordinator cannot.
    pub source: Option<SubagentNeed>,
}

/// A need that an agent has left open when it was called by another.
#[derive(Clone, Serialize, Deserialize)]
pub struct SubagentNeed {
    /// The agent's id.
    pub agent: String,
    pub need: Need,
}

/// A hosted agent's conversation with its model, up to a step whose calls are not all done.
#[derive(Serialize, Deserialize)]
pub struct ModelConversation {
    /// The model that wrote the messages. Another might refuse them.
    pub model: Digest,
    /// In the provider's format, without the system text.
    pub messages: Vec<Value>,
    /// Where in `messages` the model's work on the user's request starts.
    pub work_start: usize,
    /// How many messages the session had with that request.
    pub session_length: usize,
    pub calls: Vec<ModelCall>,
}

#[derive(Serialize, Deserialize)]
pub struct ModelCall {
    pub id: String,
    pub name: String,
    pub state: CallState,
}

impl ModelCall {
    pub fn needs(&self) -> &[Need] {
        match &self.state {
            CallState::Done { .. } => &[],
            CallState::Waiting(need) => std::slice::from_ref(need),
            CallState::InSubagent(needs) => needs,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum CallState {
    /// With the result as the model gets it.
    Done { result: String, failed: bool },
    /// For an approval, or for the client to run it.
    Waiting(Need),
    /// For the answers to the needs of the subagent that it has called.
    InSubagent(Vec<Need>),
}
