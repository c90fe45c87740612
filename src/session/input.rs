//! Writes the one message that an agent gets: system text, turns that it missed, then what is new.

use super::record::{AgentState, own_context_id};
use crate::digest::Digest;
use crate::turn::{AgentMessage, Error, Message, OmittedHistory, Part, Role};

const SYSTEM_HEADING: &str = "[System instructions for this conversation]";
const HISTORY_HEADING: &str = "[Earlier turns of this conversation. This is history that is \
    already dealt with: use it as context, and do not act on it again.]";
const HISTORY_END: &str = "[End of history]";
const CARRY_ON: &str = "Continue your last answer from where it stopped, without repeating it.";

/// The most text that a session keeps for `history: replay`. The oldest messages go first.
const KEPT_BYTES: usize = 1 << 20;

/// All that a turn could tell its agent. How much it does depends on which replica gets it.
pub struct AgentInput {
    pub session_id: String,
    pub(super) thread: Option<AgentState>,
    pub(super) system: String,
    pub(super) knows_system: bool,
    /// What comes before `past`, if it has not been read.
    pub(super) omitted: Option<Box<OmittedHistory>>,
    pub(super) past: Vec<Message>,
    /// How much of the past the thread's replica has missed; `None` for all of it.
    pub(super) missed: Option<usize>,
    pub(super) new: Vec<Message>,
}

impl AgentInput {
    /// The replica that holds the session.
    pub fn replica(&self) -> Option<Digest> {
        self.thread.as_ref().map(|thread| thread.replica)
    }

    /// All of it as messages, for an agent that takes those.
    pub fn into_transcript(self) -> Vec<Message> {
        let system = (!self.system.is_empty()).then(|| Message::text(Role::System, self.system));
        let carry_on = self.new.is_empty().then(|| Message::text(Role::User, CARRY_ON));
        system.into_iter().chain(self.past).chain(self.new).chain(carry_on).collect()
    }

    /// The call for a replica. The `last` one takes the messages, which saves copying their files.
    pub fn call(
        &mut self,
        replica: Digest,
        last: bool,
    ) -> impl Future<Output = Result<AgentMessage, Error>> + use<> {
        let thread = self.thread.as_ref().filter(|thread| thread.replica == replica);
        let seen = thread.and(self.missed).and_then(|missed| self.past.len().checked_sub(missed));
        let omitted = self.omitted.as_ref().filter(|_| seen.is_none());
        let (load, seen) = (omitted.map(|omitted| omitted.load.clone()), seen.unwrap_or(0));
        let max_missed = thread.and(self.missed).unwrap_or(usize::MAX);
        let (mut missed, new) = match last {
            true => (std::mem::take(&mut self.past).split_off(seen), std::mem::take(&mut self.new)),
            false => (self.past[seen..].to_vec(), self.new.clone()),
        };
        let has_system = self.system.is_empty() || thread.is_some() && self.knows_system;
        let adopted = thread.and_then(|thread| thread.context_id.clone());
        let system = (!has_system).then(|| self.system.clone());
        let call = AgentMessage {
            context_id: adopted.unwrap_or_else(|| own_context_id(&self.session_id)),
            session_id: self.session_id.clone(),
            first: thread.is_none(),
            paused: thread.and_then(|thread| thread.paused.clone()),
            ..AgentMessage::default()
        };
        async move {
            if let Some(load) = load {
                missed.splice(..0, load().await?);
                missed.drain(..missed.len().saturating_sub(max_missed));
            }
            Ok(AgentMessage { parts: brief(system.as_deref(), missed, new), ..call })
        }
    }
}

/// With nothing `new`, the agent is asked to carry on.
fn brief(system: Option<&str>, missed: Vec<Message>, new: Vec<Message>) -> Vec<Part> {
    let mut parts = Vec::new();
    // Leading parts end with a blank line, for agents that join parts with nothing.
    parts.extend(system.map(|text| Part::Text(format!("{SYSTEM_HEADING}\n{text}\n\n"))));
    if !missed.is_empty() {
        let lines: String = missed.iter().map(history_entry).collect();
        parts.push(Part::Text(format!("{HISTORY_HEADING}\n{lines}{HISTORY_END}\n\n")));
        let all = missed.into_iter().flat_map(|message| message.parts);
        parts.extend(all.filter(|part| matches!(part, Part::File(_))));
    }
    if new.is_empty() {
        parts.push(Part::Text(CARRY_ON.into()));
    }
    for message in new {
        if message.role == Role::Tool {
            parts.push(Part::Text("[Result of a tool call]\n".into()));
        }
        parts.extend(message.parts.into_iter().filter(|part| !part.is_blank()));
    }
    parts
}

/// Further lines are indented, so no text can pose as another speaker or end the history.
fn history_entry(message: &Message) -> String {
    let text = describe(message).replace("\r\n", "\n").replace(['\n', '\r'], "\n  ");
    format!("{}: {text}\n", message.role.as_str())
}

fn describe(message: &Message) -> String {
    let parts = message.parts.iter().map(|part| match part {
        Part::File(file) => {
            let name = file.name.as_deref().or(file.media_type.as_deref());
            format!("[attached: {}]", name.unwrap_or("a file")).into()
        }
        other => other.content(),
    });
    parts.collect::<Vec<_>>().join("\n")
}

/// A message as it is kept: its text, with files only by name.
pub fn for_keeping(message: &Message) -> Message {
    Message::text(message.role, describe(message))
}

pub fn trim_kept(kept: &mut Vec<Message>) {
    let mut bytes = 0;
    let fit = kept.iter().rev().take_while(|message| {
        bytes += message.text_len() + size_of::<Message>();
        bytes <= KEPT_BYTES
    });
    let excess = kept.len() - fit.count();
    kept.drain(..excess);
}
