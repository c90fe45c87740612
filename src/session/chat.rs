//! The sessions of a UI's chat: one for each model that is answering in it.

use crate::digest::Digest;
use crate::store::Key;
pub use crate::stored::{Chat, ChatSession};

impl Chat {
    pub fn key(scope: Digest, id: &str) -> Key {
        Key::new("chat", &[&scope.bytes(), id.as_bytes()])
    }

    /// The sessions that this agent may continue: its own, then those that the user may be
    /// switching from. It never takes over from an agent that it is being compared with.
    pub fn candidates(&self, agent: &str) -> impl Iterator<Item = &str> {
        let own = self.seats.iter().find(|seat| seat.agent == agent);
        let others = self.seats.iter().rev();
        let others = others.filter(move |seat| own.is_none_or(|own| own.asked != seat.asked));
        own.into_iter().chain(others).map(|seat| seat.session.as_str())
    }

    /// A chat that starts `anew` drops its past: temporary chats follow each other under one id.
    pub fn seat(&mut self, new: ChatSession, anew: bool) {
        self.seats.retain(|seat| {
            seat.agent != new.agent
                && seat.session != new.session
                && (!anew || seat.asked == new.asked)
        });
        self.seats.push(new);
    }
}
