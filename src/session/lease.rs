//! A session while one turn has it: what the agent has not seen, and what to record afterwards.

use std::time::Duration;

use super::index::{whole_key, window_key};
use super::input::{AgentInput, for_keeping, trim_kept};
use super::record::{AgentState, Session, own_context_id};
use super::resolve::Asking;
use super::transcript::{cores, digest};
use super::{Sessions, keep};
use crate::digest::Digest;
use crate::store::{Key, Lock, WriteIf};
use crate::turn::{Error, ForkReason, Message, Outcome, Role, SessionHint, SessionSource};

/// Where a turn has landed.
pub struct Place {
    pub id: String,
    pub source: SessionSource,
    pub fork: Option<ForkReason>,
    pub record: Session,
    pub expect: WriteIf,
    /// How many of the request's messages are the past. The rest are new.
    pub earlier: usize,
    /// The stored record is marked as unsettled for this turn.
    pub claimed: bool,
    pub lock: Lock,
}

/// Dropping a lease without an ending leaves its claim in place, so the conversation forks.
pub struct Lease<'a> {
    sessions: &'a Sessions,
    id: String,
    key: Key,
    record: Session,
    expect: WriteIf,
    claimed: bool,
    throwaway: bool,
    /// Where its transcript is looked up, if anywhere.
    scope: Option<Digest>,
    turn: Said<'a>,
    ttl: Duration,
    lock: Lock,
}

/// What a turn adds to its session.
struct Said<'a> {
    agent: &'a str,
    digests: Vec<Digest>,
    system: Digest,
    cores: Vec<Digest>,
    /// Present if the session keeps text.
    kept: Option<Vec<Message>>,
    /// The last answer, if this turn carries it on.
    carried_on: Option<String>,
}

impl<'a> Lease<'a> {
    pub(super) fn new(
        sessions: &'a Sessions,
        asking: Asking<'a>,
        place: Place,
    ) -> (Self, AgentInput) {
        let (key, scope) =
            (asking.key(&place.id), (!asking.is_between_agents()).then_some(asking.scope));
        let Asking { ttl, agent, replay, hint, transcript, .. } = asking;
        let Place { id, mut record, expect, earlier, claimed, lock, .. } = place;
        let last = transcript.messages.last();
        let carried_on = last.filter(|_| transcript.is_continuation());
        let carried_on = carried_on.map(|answer| answer.joined_text().into_owned());
        let in_chat = matches!(hint, SessionHint::Chat(_)) && carried_on.is_none();
        let cores = last.filter(|_| in_chat).map(cores).unwrap_or_default();

        let mut past = transcript.messages;
        let new = past.split_off(earlier);
        let keeps_text = replay || !record.kept.is_empty();
        if past.len() < record.kept.len() {
            past = record.kept.clone();
        } else if keeps_text {
            record.kept = past.iter().map(for_keeping).collect();
        }
        let kept = keeps_text.then(|| new.iter().map(for_keeping).collect());

        let system = transcript.system_digest;
        let thread = record.thread(agent).cloned();
        let input = AgentInput {
            session_id: id.clone(),
            missed: thread
                .as_ref()
                .filter(|_| !replay)
                .map(|thread| missed(&record.history, thread.seen, &transcript.digests[..earlier])),
            knows_system: !replay && thread.as_ref().is_some_and(|thread| thread.system == system),
            system: transcript.system,
            thread,
            past,
            new,
        };
        let digests = transcript.digests[earlier..].to_vec();
        let turn = Said { agent, digests, system, cores, kept, carried_on };
        let throwaway = hint == SessionHint::Throwaway;
        (
            Self { sessions, id, key, record, expect, claimed, throwaway, scope, turn, ttl, lock },
            input,
        )
    }

    /// Records an answered turn. Call it before the caller learns that the turn has ended.
    pub async fn answered(self, answer: String, outcome: Outcome) -> Result<(), Error> {
        let Outcome { context_id, paused, replica, .. } = outcome;
        let own = self.record.thread(self.turn.agent).filter(|own| own.replica == replica);
        let known = own.and_then(|own| own.context_id.clone());
        let context_id = self.adopt(context_id.or(known.clone())).await?.or(known);
        let thread = AgentState { replica, context_id, paused, ..AgentState::default() };
        self.record(Some(answer), thread).await?.release().await;
        Ok(())
    }

    /// Records a turn that may have reached the agent, and went wrong. The lock keeps the
    /// session's next turn waiting while the agent is being stopped.
    pub async fn spoiled(self) -> Result<Lock, Error> {
        self.record(None, AgentState::default()).await
    }

    /// Undoes the claim of a turn that never reached the agent.
    pub async fn give_back(self) -> Result<(), Error> {
        if self.claimed {
            let record = Session { unsettled: false, ..self.record };
            let keep = keep(self.ttl, record.turns);
            // If a caller has named the session meanwhile, the claim no longer matters.
            self.sessions.store.put(self.key, &record, keep, self.expect).await?;
        }
        self.lock.release().await;
        Ok(())
    }

    /// The context that the agent chose in place of ours, unless another session has it.
    async fn adopt(&self, context_id: Option<String>) -> Result<Option<String>, Error> {
        let Some(context_id) = context_id.filter(|id| *id != own_context_id(&self.id)) else {
            return Ok(None);
        };
        let store = &self.sessions.store;
        let key = Key::new("context", &[self.turn.agent.as_bytes(), context_id.as_bytes()]);
        let ((owner, expect), (namesake, _)) = tokio::try_join!(
            store.get::<String>(key),
            store.get::<Session>(Session::key(&context_id))
        )?;
        let free = namesake.is_none() && owner.is_none_or(|owner| owner == self.id);
        let keep = keep(self.ttl, self.record.turns + 1);
        if free && store.put(key, &self.id, keep, expect).await?.is_some() {
            return Ok(Some(context_id));
        }
        let agent = self.turn.agent;
        tracing::warn!(agent, "the agent answered in the context of another session; keeping ours");
        Ok(None)
    }

    async fn record(self, answer: Option<String>, thread: AgentState) -> Result<Lock, Error> {
        let Self { sessions, id, key, mut record, mut expect, scope, turn, ttl, lock, .. } = self;
        if self.throwaway {
            return Ok(lock);
        }
        let answer = answer.map(|answer| match &turn.carried_on {
            Some(start) => Message::text(Role::Assistant, format!("{start}{answer}")),
            None => Message::text(Role::Assistant, answer),
        });
        loop {
            turn.add_to(&mut record, answer.as_ref(), thread.clone());
            let keep = keep(ttl, record.turns);
            let whole = scope
                .filter(|_| !record.named)
                .map(|scope| whole_key(scope, record.system, &record.history));
            let (stored, (), ()) = tokio::try_join!(
                sessions.store.put(key, &record, keep, expect),
                sessions.mark(whole, &id, keep),
                sessions.mark(
                    scope.and_then(|scope| window_key(scope, &record.history)),
                    &id,
                    keep
                ),
            )?;
            if stored.is_some() {
                return Ok(lock);
            }
            // Another agent of this session has ended a turn, or a caller has named it.
            let (current, revision) = sessions.store.get(key).await?;
            (record, expect) = (current.unwrap_or_default(), revision);
        }
    }
}

impl Said<'_> {
    fn add_to(&self, record: &mut Session, answer: Option<&Message>, thread: AgentState) {
        record.turns = record.turns.saturating_add(1);
        record.unsettled = answer.is_none();
        record.system = self.system;
        record.cores.clone_from(&self.cores);
        // Clients leave an empty answer out of the history, and join a continued one to its start.
        let said = answer.filter(|answer| !answer.is_blank());
        if said.is_some() && self.carried_on.is_some() {
            record.history.pop();
            record.kept.pop();
        }
        record.history.extend(self.digests.iter().copied().chain(said.map(digest)));
        if let Some(kept) = &self.kept {
            record.kept.extend(kept.iter().chain(said).cloned());
            trim_kept(&mut record.kept);
        }
        if answer.is_some() {
            record.threads.retain(|other| other.agent != self.agent);
            let (agent, seen) = (self.agent.to_owned(), record.history.len());
            record.threads.push(AgentState { agent, seen, system: self.system, ..thread });
        } else if let Some(own) = record.threads.iter_mut().find(|own| own.agent == self.agent) {
            // The agent may not have got this turn, so nothing in it counts as seen.
            own.paused = None;
        }
        record.forget_oldest();
    }
}

/// How many of the last `earlier` messages an agent has missed, that has `seen` part of `history`.
fn missed(history: &[Digest], seen: usize, earlier: &[Digest]) -> usize {
    let since = history.len().saturating_sub(seen);
    if history.ends_with(earlier) {
        return since;
    }
    // The owner of a named session may send any history, such as only this agent's side of it.
    let own_last = seen.checked_sub(1).and_then(|at| history.get(at));
    earlier.iter().rev().take(since).take_while(|each| Some(*each) != own_last).count()
}
