//! The tool calls of a session's earlier turns, which clients never send back.

use serde_json::Value;

use super::api_format::ApiFormat;
use crate::digest::Digest;
use crate::session::message_digest;
use crate::stored::ToolTurn;
use crate::turn::{Message, Role};

/// The session's record is written whole in every turn, so it keeps no more than this.
const MAX_STORED_BYTES: usize = 1 << 20;

/// The turns since the oldest whose calls are kept. Those without calls are among them, so that
/// equal answers can be told apart by their order.
pub struct ToolHistory {
    turns: Vec<ToolTurn>,
    model: Digest,
}

impl ToolHistory {
    pub fn new(stored: Option<String>, model: Digest) -> Self {
        let turns = stored.and_then(|json| serde_json::from_str(&json).ok());
        Self { turns: turns.unwrap_or_default(), model }
    }

    /// Encodes a conversation. The newest answers that came from tool calls are replaced by all the
    /// messages of their turn, as far as those fit in `spare_bytes`.
    pub fn encode(
        &self,
        messages: Vec<Message>,
        format: &dyn ApiFormat,
        mut spare_bytes: usize,
    ) -> Vec<Value> {
        let (mut reversed, mut earlier) = (Vec::new(), &self.turns[..]);
        let mut newest_first = messages.iter().rev();
        while let Some(message) = newest_first.next() {
            let answer = (message.role == Role::Assistant && !earlier.is_empty())
                .then(|| message_digest(message));
            if let Some(at) =
                answer.and_then(|answer| earlier.iter().rposition(|turn| turn.answer == answer))
            {
                let turn = &earlier[at];
                earlier = &earlier[..at];
                let bytes = size(turn);
                if turn.model == self.model && !turn.messages.is_empty() && bytes <= spare_bytes {
                    spare_bytes -= bytes;
                    reversed.extend(turn.messages.iter().rev().cloned());
                    newest_first.by_ref().take(turn.replaces).for_each(drop);
                    continue;
                }
            }
            reversed.push(format.encode_message(message));
        }
        reversed.reverse();
        reversed
    }

    /// What to store after a turn with this answer. `messages` is empty if it called no tool.
    pub fn add(
        mut self,
        answer: &str,
        messages: Vec<Value>,
        replaces: usize,
        max_bytes: usize,
    ) -> Option<String> {
        let answer = Message::text(Role::Assistant, answer);
        if !answer.is_blank() {
            self.turns.push(ToolTurn {
                answer: message_digest(&answer),
                model: self.model,
                messages,
                replaces,
            });
        }
        let mut spare_bytes = max_bytes.min(MAX_STORED_BYTES);
        let mut kept = Vec::new();
        for mut turn in self.turns.into_iter().rev() {
            if size(&turn) > spare_bytes {
                turn.messages.clear();
            }
            let Some(rest) = spare_bytes.checked_sub(size(&turn)) else { break };
            spare_bytes = rest;
            kept.push(turn);
        }
        let kept: Vec<_> = kept.iter().rev().skip_while(|turn| turn.messages.is_empty()).collect();
        serde_json::to_string(&kept).ok().filter(|_| !kept.is_empty())
    }
}

fn size(turn: &ToolTurn) -> usize {
    serde_json::to_vec(turn).map_or(0, |json| json.len())
}
