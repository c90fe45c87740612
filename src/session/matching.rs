//! Whether a request's earlier messages are a session's, given what clients do to the last turn.
//!
//! Matching changes the record, so a record that has not matched must not be stored.
//! One that matches takes on the client's form of that turn, so older turns are always equal.

use crate::digest::Digest;
use crate::stored::{AgentState, Session};

/// A request's messages up to a boundary.
#[derive(Clone, Copy)]
pub struct Past<'a> {
    pub digests: &'a [Digest],
    /// The lenient digest of the last of them.
    pub last: Digest,
}

impl Session {
    /// Whether `past` ends the history, with any of the answers to the last request.
    pub fn matches_exactly(&mut self, past: Past<'_>) -> bool {
        let answers = &self.last_request.answers;
        if answers.iter().any(|(_, answer)| *answer == past.last)
            && let Some((stored, before)) = self.history.split_last_mut()
            && let Some(sent) = past.digests.last()
        {
            *stored = *sent;
            // The agents whose answers were not chosen have not seen the one that was.
            for (agent, _) in answers.iter().filter(|(_, answer)| *answer != past.last) {
                let state = self.agents.iter_mut().filter(|state| state.agent == *agent);
                state.for_each(|state| state.pass_over(before.len()));
            }
        }
        self.ends_with(past.digests)
    }

    /// The same, if the client may also have dropped a part of the last turn.
    pub fn matches_loosely(&mut self, past: Past<'_>) -> bool {
        if self.matches_exactly(past) {
            return true;
        }
        self.has_hidden_context = true;
        (self.unwrap_question(past.digests) || self.drop_replaced_answer(past.digests))
            && self.ends_with(past.digests)
    }

    /// UIs wrap retrieved context around the newest question only, and drop it a turn later.
    fn unwrap_question(&mut self, past: &[Digest]) -> bool {
        let (Some([stored, _]), Some([sent, _])) =
            (self.history.last_chunk_mut(), past.last_chunk())
        else {
            return false;
        };
        self.unwrapped_question.contains(sent) && std::mem::replace(stored, *sent) != *sent
    }

    /// A UI asks for a better answer, such as a more concise one, and keeps only that answer.
    fn drop_replaced_answer(&mut self, past: &[Digest]) -> bool {
        let Some([_, replaced, _, _]) = self.history.last_chunk() else { return false };
        // If both answers are equal, the request may as well be an edit of the last question.
        if self.last_request.added != 2 || past.last() == Some(replaced) {
            return false;
        }
        let (len, replay_len) = (self.history.len(), self.replay_messages.len());
        self.history.drain(len - 3..len - 1);
        self.replay_messages.drain(replay_len.saturating_sub(3)..replay_len.saturating_sub(1));
        for state in &mut self.agents {
            state.seen = if state.seen == len { len - 2 } else { state.seen.min(len - 3) };
        }
        true
    }

    /// Takes back what another agent's turn at the last request has added.
    pub fn rewind_last_request(&mut self) {
        let added = std::mem::take(&mut self.last_request.added);
        self.history.truncate(self.history.len().saturating_sub(added));
        self.replay_messages.truncate(self.replay_messages.len().saturating_sub(added));
    }
}

impl AgentState {
    /// The chat goes on from another agent's answer, after `len` messages. So its next message is
    /// no reply to what this agent has asked.
    pub fn pass_over(&mut self, len: usize) {
        (self.seen, self.paused) = (self.seen.min(len), None);
    }
}
