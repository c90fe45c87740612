//! What is stored about a session: ids and digests, and text only for `history: replay`.

use crate::digest::Digest;
use crate::store::Key;
use crate::stored::{AgentState, Session};

/// The most digests that a session keeps. A longer conversation matches as a window.
const MAX_HISTORY: usize = 10_000;

impl Session {
    /// The key is derived from the A2A context id, so two sessions cannot share a context.
    pub fn key(id: &str) -> Key {
        Key::new("session", &[own_context_id(id).as_bytes()])
    }

    /// Where a turn is recorded. A call from another agent to `callee` has a record of its own.
    pub fn key_for(id: &str, callee: Option<&str>) -> Key {
        match callee {
            Some(agent) => Key::new("peer", &[own_context_id(id).as_bytes(), agent.as_bytes()]),
            None => Self::key(id),
        }
    }

    pub fn agent_state(&self, agent: &str) -> Option<&AgentState> {
        self.agents.iter().find(|state| state.agent == agent)
    }

    /// Whether `past` is the whole history, or matches its end and not its start.
    /// In a chat that repeats itself, the start of the history may look like its end.
    pub fn ends_with(&self, past: &[Digest]) -> bool {
        self.history.ends_with(past)
            && (self.history.len() == past.len() || !self.history.starts_with(past))
    }

    pub fn forget_oldest(&mut self) {
        self.records_with_text.drain(..self.records_with_text.len().saturating_sub(MAX_HISTORY));
        let excess = self.history.len().saturating_sub(MAX_HISTORY);
        self.history.drain(..excess);
        for state in &mut self.agents {
            state.seen = state.seen.saturating_sub(excess);
        }
    }
}

/// The session's id if that is a UUID, which some agents insist on, else one derived from it.
pub fn own_context_id(session_id: &str) -> String {
    if session_id.len() == uuid::fmt::Hyphenated::LENGTH
        && uuid::Uuid::try_parse(session_id).is_ok()
    {
        return session_id.to_owned();
    }
    let bytes = Digest::of(["context", session_id]).bytes();
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}
