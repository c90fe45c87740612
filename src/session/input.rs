//! Writes the one message that an agent gets: system text, turns that it missed, then what is new.

use super::record::own_context_id;
use crate::digest::Digest;
use crate::stored::AgentState;
use crate::turn::{AgentMessage, Error, Message, Part, Role, UnloadedHistory, take_data_urls};

const SYSTEM_HEADING: &str = "[System instructions for this conversation]";
const HISTORY_HEADING: &str = "[Earlier turns of this conversation. This is history that is \
    already dealt with: use it as context, and do not act on it again.]";
const HISTORY_END: &str = "[End of history]";
const UNANSWERED_HEADING: &str = "[Earlier messages that got no answer. What they ask may be \
    partly done. Act on them only as far as the next message asks for that.]";
const UNANSWERED_END: &str = "[End of unanswered messages]";
const CONTINUE_PROMPT: &str =
    "Continue your last answer from where it stopped, without repeating it.";

/// The most text that a session keeps for `history: replay`. The oldest messages go first.
const MAX_REPLAY_BYTES: usize = 1 << 20;

/// Everything that a turn may send to its agent. How much is sent depends on the replica.
pub struct AgentInput {
    pub session_id: String,
    /// What the turn resumes. At first, this is the question of the agent's last answer.
    pub paused: Option<String>,
    /// If the agent has asked something: the last answer in the request's history.
    pub last_answer: Option<String>,
    /// The request's history stops at an earlier answer of the session, as after an edit.
    pub goes_back: bool,
    /// How many messages the session has, with the new ones.
    pub session_length: usize,
    pub(super) state: Option<AgentState>,
    pub(super) system: String,
    pub(super) knows_system: bool,
    /// What comes before `past`, if it has not been read.
    pub(super) unloaded: Option<Box<UnloadedHistory>>,
    pub(super) past: Vec<Message>,
    /// How many past messages the session's replica has missed; `None` for all of them.
    pub(super) missed: Option<usize>,
    pub new: Vec<Message>,
    /// Told to the agent for this turn alone.
    pub instruction: Option<String>,
}

impl AgentInput {
    /// The replica that holds the session.
    pub fn replica(&self) -> Option<Digest> {
        self.state.as_ref().map(|state| state.replica)
    }

    /// The [`Outcome::tool_history`](crate::turn::Outcome) of the agent's last answer.
    pub fn take_tool_history(&mut self) -> Option<String> {
        self.state.as_mut()?.tool_history.take()
    }

    /// The past messages that the session's replica is to be sent.
    pub fn missed_messages(&mut self) -> &mut [Message] {
        let seen = self.past.len().saturating_sub(self.missed.unwrap_or(usize::MAX));
        &mut self.past[seen..]
    }

    /// The whole conversation, for a hosted agent.
    pub fn into_transcript(mut self) -> Vec<Message> {
        let system = Some(self.system).filter(|text| !text.is_empty());
        let system = system.into_iter().chain(self.instruction);
        let system = system.map(|text| Message::text(Role::System, text));
        for part in self.past.iter_mut().flat_map(|message| &mut message.parts) {
            if let Part::Text(text) = part {
                take_data_urls(text);
            }
        }
        let continue_prompt =
            self.new.is_empty().then(|| Message::text(Role::User, CONTINUE_PROMPT));
        system.chain(self.past).chain(self.new).chain(continue_prompt).collect()
    }

    /// The message for a replica. For the `last` one tried, the history is moved and not copied.
    pub async fn message_for(
        &mut self,
        replica: Digest,
        last: bool,
    ) -> Result<AgentMessage, Error> {
        let state = self.state.as_ref().filter(|state| state.replica == replica);
        let missed = state.and(self.missed).unwrap_or(usize::MAX);
        if let Some(unloaded) = self.unloaded.take_if(|_| missed > self.past.len()) {
            self.past.splice(..0, (unloaded.load)().await?);
        }
        let seen = self.past.len().saturating_sub(missed);
        let (missed, new) = match last {
            true => (std::mem::take(&mut self.past).split_off(seen), std::mem::take(&mut self.new)),
            false => (self.past[seen..].to_vec(), self.new.clone()),
        };
        let has_system = self.system.is_empty() || state.is_some() && self.knows_system;
        let system = (!has_system).then_some(&*self.system);
        let agent_context = state.and_then(|state| state.context_id.clone());
        Ok(AgentMessage {
            context_id: agent_context.unwrap_or_else(|| own_context_id(&self.session_id)),
            session_id: self.session_id.clone(),
            first: state.is_none(),
            parts: message_parts(system, missed, self.instruction.as_deref(), new),
            // Only the replica that holds the session knows its tasks.
            paused: state.and(self.paused.clone()),
            ..AgentMessage::default()
        })
    }
}

/// With no `new` message, the agent is asked to continue its last answer.
fn message_parts(
    system: Option<&str>,
    mut missed: Vec<Message>,
    instruction: Option<&str>,
    new: Vec<Message>,
) -> Vec<Part> {
    let mut parts = Vec::new();
    // Leading parts end with a blank line, for agents that join parts with nothing.
    parts.extend(system.map(|text| Part::Text(format!("{SYSTEM_HEADING}\n{text}\n\n"))));
    let answered = missed.iter().rposition(|it| it.role != Role::User).map_or(0, |at| at + 1);
    let unanswered = missed.split_off(answered);
    add_history(&mut parts, missed, [HISTORY_HEADING, HISTORY_END]);
    add_history(&mut parts, unanswered, [UNANSWERED_HEADING, UNANSWERED_END]);
    parts.extend(instruction.map(|text| Part::Text(format!("[{text}]\n\n"))));
    if new.is_empty() {
        parts.push(Part::Text(CONTINUE_PROMPT.into()));
    }
    for message in new {
        if message.role == Role::Tool {
            parts.push(Part::Text("[Result of a tool call]\n".into()));
        }
        parts.extend(message.parts.into_iter().filter(|part| !part.is_blank()));
    }
    parts
}

/// Adds the messages as one text, and then their files.
fn add_history(parts: &mut Vec<Part>, messages: Vec<Message>, [heading, end]: [&str; 2]) {
    if messages.is_empty() {
        return;
    }
    let (mut history, mut files) = (format!("{heading}\n"), Vec::new());
    for message in messages {
        let mut text = describe(&message);
        files.extend(take_data_urls(&mut text).into_iter().map(Part::File));
        let is_loaded = |part: &Part| matches!(part, Part::File(it) if it.upload_id().is_none());
        files.extend(message.parts.into_iter().filter(is_loaded));
        // Further lines are indented, so no text can pose as another speaker or end the history.
        let mut lines = text.split("\r\n").flat_map(|line| line.split(['\n', '\r']));
        history.extend([message.role.as_str(), ": ", lines.next().unwrap_or_default()]);
        history.extend(lines.flat_map(|line| ["\n  ", line]).chain(["\n"]));
    }
    parts.push(Part::Text(history + end + "\n\n"));
    parts.append(&mut files);
}

fn describe(message: &Message) -> String {
    let parts = message.parts.iter().map(|part| match part {
        Part::File(file) => file.mention().into(),
        other => other.content(),
    });
    parts.collect::<Vec<_>>().join("\n")
}

/// A message as it is stored for replay: its text, with files only by name.
pub fn for_replay(message: &Message) -> Message {
    let mut text = describe(message);
    take_data_urls(&mut text);
    Message::text(message.role, text)
}

pub fn trim_replay_messages(messages: &mut Vec<Message>) {
    let mut bytes = 0;
    let fit = messages.iter().rev().take_while(|message| {
        bytes += message.text_len() + size_of::<Message>();
        bytes <= MAX_REPLAY_BYTES
    });
    let excess = messages.len() - fit.count();
    messages.drain(..excess);
}
