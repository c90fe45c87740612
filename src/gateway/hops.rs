//! A turn's place in a chain of calls, and which chains are refused.

use std::collections::HashSet;
use std::time::Duration;

use super::{Caller, TurnRequest};
use crate::agents::AgentEntry;
use crate::broker::StoredMessage;
use crate::stored::Hop;
use crate::turn::{CallOrigin, Error, ErrorCode, TurnId, unix_millis};

/// A child's deadline is up to this much earlier, so that its parent can act on a timeout.
const MARGIN_MS: u64 = 1000;

impl Hop {
    /// A turn with no parent. If the caller is an agent, the trace starts with it.
    pub fn first(caller: &Caller, entry: &AgentEntry, turn: &TurnRequest) -> Self {
        let (mut trace, deadline) = match &turn.origin {
            CallOrigin::Message { trace, deadline } => (trace.clone(), *deadline),
            _ => (caller.acts_as().map(|own| own.label.clone()).into_iter().collect(), u64::MAX),
        };
        if trace.last() != Some(&entry.label) {
            trace.push(entry.label.clone());
        }
        let deadline = deadline.min(unix_millis() + entry.config.timeout.as_millis() as u64);
        Self::root(turn.id, trace, deadline, turn.end_user.clone())
    }

    /// A message that its receiver is working on, as the parent of the calls that it makes meanwhile.
    pub fn of_message(message: &StoredMessage, receiver: Option<&AgentEntry>) -> Self {
        let (envelope, mut trace) = (&message.envelope, message.envelope.trace.clone());
        let receiver = receiver.map(|entry| entry.label.clone());
        trace.extend(receiver.filter(|label| envelope.trace.last() != Some(label)));
        let id = TurnId { uuid: envelope.id, ..TurnId::new() };
        let root = Self::root(id, trace, envelope.expires_at, message.end_user.clone());
        Self { session: envelope.session_id.clone(), running: true, ..root }
    }

    fn root(turn_id: TurnId, trace: Vec<String>, deadline: u64, end_user: Option<String>) -> Self {
        let (session, parent, stops_with, running, subagent_needs) = Default::default();
        let root = turn_id.uuid;
        Self {
            turn_id,
            session,
            trace,
            deadline,
            end_user,
            parent,
            root,
            stops_with,
            running,
            subagent_needs,
        }
    }

    pub fn agent(&self) -> &str {
        self.trace.last().map_or("", String::as_str)
    }

    /// 0 for the user's own call.
    pub fn count(&self) -> usize {
        self.trace.len() - 1
    }

    pub fn caller(&self) -> Option<&str> {
        self.trace.iter().rev().nth(1).map(String::as_str)
    }

    /// The key or issuer whose call has started the chain, if the gateway has any: session ids
    /// start with its name.
    pub fn first_caller(&self) -> Option<&str> {
        self.session.split_once(':').map(|(name, _)| name)
    }

    pub fn time_left(&self) -> Duration {
        Duration::from_millis(self.deadline.saturating_sub(unix_millis()))
    }

    /// This turn as a child of `parent`, which may only be `guessed`.
    pub fn under(&self, parent: &Self, guessed: bool) -> Self {
        let margin = MARGIN_MS.min(parent.time_left().as_millis() as u64 / 10);
        Self {
            session: parent.session.clone(),
            trace: [&parent.trace[..], &[self.agent().to_owned()]].concat(),
            deadline: self.deadline.min(parent.deadline - margin),
            end_user: parent.end_user.clone(),
            parent: Some(parent.turn_id.uuid),
            root: parent.root,
            stops_with: Some(if guessed { parent.root } else { parent.turn_id.uuid }),
            ..self.clone()
        }
    }
}

/// Refuses a chain that comes back to one of its agents.
pub fn check_cycle(trace: &[String]) -> Result<(), Error> {
    match trace.split_last() {
        Some((last, above)) if above.contains(last) => Err(refuse("would go in a circle", trace)),
        _ => Ok(()),
    }
}

pub fn check_hops(trace: &[String], hop_count: usize, max: usize) -> Result<(), Error> {
    match hop_count > max {
        true => Err(refuse(&format!("is past {max} hops (limits.max_hops)"), trace)),
        false => Ok(()),
    }
}

fn refuse(why: &str, trace: &[String]) -> Error {
    Error::new(ErrorCode::LoopDetected, format!("This call {why}: {}.", trace.join(" -> ")))
}

/// An agent has one turn of a session at a time, and that turn waits for the calls it has made.
/// So the new call must not lead to an agent that is waiting for its caller.
pub fn check_deadlock(new: &Hop, open: &[Hop]) -> Result<(), Error> {
    let (mut paths, mut seen) = (vec![vec![new.agent()]], HashSet::new());
    while let Some(path) = paths.pop() {
        let last = path.last().copied();
        if last == new.caller() {
            let (chain, waits) = (new.trace.join(" -> "), path.join(" -> "));
            let message = format!("This call would wait in a circle: {chain}, while {waits}.");
            return Err(Error::new(ErrorCode::LoopDetected, message));
        }
        let called = open.iter().filter(|hop| hop.caller() == last).map(Hop::agent);
        paths.extend(
            called.filter(|next| seen.insert(*next)).map(|next| [&path[..], &[next]].concat()),
        );
    }
    Ok(())
}
