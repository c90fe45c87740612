//! What a turn that has ended adds to its session's record.

use serde_json::json;

use super::input::{for_replay, trim_replay_messages};
use super::transcript::{digest, lenient_digest};
use crate::digest::Digest;
use crate::stored::{AgentState, LastRequest, Session, SessionUpdate};
use crate::turn::{Message, RenderedTurn, Role, Unsent};

impl SessionUpdate {
    /// The turn as its client will send it back. Clients leave an empty answer out, and join a
    /// continued one to its start.
    pub fn answer_messages(&self, turn: &RenderedTurn) -> Vec<Message> {
        let start = self.continued_answer.as_deref().unwrap_or_default();
        let text = Message::text(Role::Assistant, format!("{start}{}", turn.answer));
        let calls = turn.needs.iter().filter_map(|need| need.client_call()).map(|call| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            Message::tool_call(function, Some(call.id.into()))
        });
        [text].into_iter().filter(|text| !text.is_blank()).chain(calls).collect()
    }

    /// Whether the session has no use for this turn, because of a turn that has run beside it: the
    /// session has gone on from that one, or has its answer while this one has `failed`.
    pub fn is_outdated(&self, record: &Session, failed: bool) -> bool {
        let last = &record.last_request;
        ![self.request, last.digest].contains(&Digest::default())
            && (last.digest != self.request || failed && !last.answers.is_empty())
    }

    /// `answer` is `None` for a turn that has failed.
    pub fn add_to(
        &self,
        record: &mut Session,
        answer: Option<&[Message]>,
        mut state: AgentState,
        unsent: Unsent,
    ) {
        if self.request == Digest::default() || record.last_request.digest != self.request {
            record.last_request = LastRequest::default();
        }
        record.rewind_last_request();
        record.turns = record.turns.saturating_add(1);
        record.unsettled = answer.is_none();
        record.system = self.system;
        record.records_with_text.retain(|text| !self.records_with_text.contains(text));
        record.records_with_text.extend_from_slice(&self.records_with_text);
        record.unwrapped_question.clone_from(&self.unwrapped_question);
        let (length_before, messages) = (record.history.len(), answer.unwrap_or_default());
        if !messages.is_empty() && self.continued_answer.is_some() {
            record.history.pop();
            record.replay_messages.pop();
        }
        record.history.extend(self.digests.iter().copied().chain(messages.iter().map(digest)));
        if let Some(replay_messages) = &self.replay_messages {
            record.replay_messages.extend_from_slice(replay_messages);
            record.replay_messages.extend(messages.iter().map(for_replay));
            trim_replay_messages(&mut record.replay_messages);
        }
        let last = &mut record.last_request;
        last.added = self.digests.len() + messages.len();
        // One answer can stand for another only if each is a single message.
        if messages.len() != 1 || last.has_several_messages {
            for state in &mut record.agents {
                if last.answers.iter().any(|(agent, _)| *agent == state.agent) {
                    state.pass_over(length_before);
                }
            }
            last.answers.clear();
        }
        last.has_several_messages = messages.len() > 1;
        last.answers.extend(messages.last().map(|it| (state.agent.clone(), lenient_digest(it))));
        let at = record.agents.iter().position(|each| each.agent == state.agent);
        if answer.is_some() {
            let old = at.map(|at| record.agents.remove(at)).unwrap_or_default();
            (state.seen, state.system) = match unsent {
                Unsent::Nothing => (record.history.len(), self.system),
                Unsent::Context if old.seen >= length_before => (record.history.len(), old.system),
                Unsent::Context | Unsent::ContextAndMessage => (old.seen, old.system),
            };
            record.agents.push(state);
        } else if let Some(at) = at {
            // The agent may not have got this turn, so nothing in it counts as seen.
            record.agents[at].paused = None;
        }
        record.forget_oldest();
    }
}
