//! What is stored about a session: ids and digests, and text only for `history: replay`.

use crate::digest::Digest;
use crate::store::Key;
pub use crate::stored::{AgentState, Session};

/// The most digests that a session keeps. A longer conversation matches as a window.
const HISTORY: usize = 10_000;

impl Session {
    /// By its context, so that no two records stand for one context at an agent.
    pub fn key(id: &str) -> Key {
        Key::new("session", &[own_context_id(id).as_bytes()])
    }

    pub fn thread(&self, agent: &str) -> Option<&AgentState> {
        self.threads.iter().find(|thread| thread.agent == agent)
    }

    /// Whether these messages, a proper window or the whole, can only be the latest ones.
    /// In a chat that repeats itself, the start of the history may look like its end.
    pub fn ends_with(&self, earlier: &[Digest]) -> bool {
        self.history.ends_with(earlier)
            && (self.history.len() == earlier.len() || !self.history.starts_with(earlier))
    }

    pub fn forget_oldest(&mut self) {
        let excess = self.history.len().saturating_sub(HISTORY);
        self.history.drain(..excess);
        for thread in &mut self.threads {
            thread.seen = thread.seen.saturating_sub(excess);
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
