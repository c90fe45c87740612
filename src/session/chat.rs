//! The sessions of a UI's chat: one for each model that is answering in it.

use crate::digest::Digest;
use crate::store::Key;
use crate::stored::{Chat, ChatSession};

impl Chat {
    pub fn key(scope: Digest, id: &str) -> Key {
        Key::new("chat", &[&scope.bytes(), id.as_bytes()])
    }

    /// The sessions that this agent may continue: its own, then those of agents that the user may
    /// be switching from or comparing it with.
    pub fn candidates(&self, agent: &str) -> impl Iterator<Item = &str> {
        let current = self.sessions.iter().find(|entry| entry.agent == agent);
        let others = self.sessions.iter().rev().filter(move |entry| entry.agent != agent);
        current.into_iter().chain(others).map(|entry| entry.session.as_str())
    }

    /// A chat that `restarts` drops its earlier sessions, because temporary chats reuse one id.
    pub fn set_session(&mut self, new: ChatSession, restarts: bool) {
        self.sessions.retain(|entry| {
            entry.agent != new.agent
                && entry.session != new.session
                && (!restarts || entry.request_digest == new.request_digest)
        });
        self.sessions.push(new);
    }
}
