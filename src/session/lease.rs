//! A session while one turn has it: what the agent has not seen, and what to record afterwards.

use std::time::Duration;

use super::index::{whole_key, window_key};
use super::input::{AgentInput, for_replay, trim_replay_messages};
use super::record::own_context_id;
use super::request::SessionSearch;
use super::transcript::{digest, unwrapped_digests};
use super::{Sessions, retention};
use crate::digest::Digest;
use crate::share::Tenant;
use crate::store::{Key, Lock, WriteIf};
use crate::stored::{AgentState, Session};
use crate::turn::{Error, ForkReason, Message, Outcome, Role, SessionHint, SessionSource};

/// The session that a turn was matched to, locked for that turn.
pub struct LockedSession {
    pub id: String,
    pub source: SessionSource,
    pub fork: Option<ForkReason>,
    pub record: Session,
    /// Holds while the stored record is unchanged.
    pub condition: WriteIf,
    /// How many of the request's messages are the past. The rest are new.
    pub past_len: usize,
    /// The stored record is marked as unsettled for this turn.
    pub claimed: bool,
    pub lock: Lock,
}

/// A lease that is dropped before it records an end keeps its claim, so the conversation forks.
pub struct Lease<'a> {
    sessions: &'a Sessions,
    locked: LockedSession,
    key: Key,
    throwaway: bool,
    /// The scope in which its transcript is indexed. Calls between agents are not indexed.
    scope: Option<Digest>,
    update: SessionUpdate<'a>,
    tenant: Tenant,
    ttl: Duration,
}

/// What a turn adds to its session.
struct SessionUpdate<'a> {
    agent: &'a str,
    digests: Vec<Digest>,
    system: Digest,
    unwrapped_question: Vec<Digest>,
    /// The new messages, if the session stores text for replay.
    replay_messages: Option<Vec<Message>>,
    /// The last answer, if this turn continues it.
    continued_answer: Option<String>,
}

impl<'a> Lease<'a> {
    pub(super) fn new(search: SessionSearch<'a>, mut locked: LockedSession) -> (Self, AgentInput) {
        let key = search.key(&locked.id);
        let scope = (!search.is_between_agents()).then_some(search.scope);
        let SessionSearch {
            sessions, tenant, ttl, agent, replay, hint, transcript, unloaded, ..
        } = search;
        let (record, past_len) = (&mut locked.record, locked.past_len);
        let last = transcript.messages.last();
        let continued_answer = last.filter(|_| transcript.is_continuation());
        let continued_answer = continued_answer.map(|answer| answer.joined_text().into_owned());
        let in_chat = matches!(hint, SessionHint::Chat(_)) && continued_answer.is_none();
        let unwrapped_question =
            last.filter(|_| in_chat).map(unwrapped_digests).unwrap_or_default();

        let mut past = transcript.messages;
        let new = past.split_off(past_len);
        let keeps_text = replay || !record.replay_messages.is_empty();
        if past.len() < record.replay_messages.len() {
            past = record.replay_messages.clone();
        } else if keeps_text {
            record.replay_messages = past.iter().map(for_replay).collect();
        }

        let system = transcript.system_digest;
        let update = SessionUpdate {
            agent,
            digests: transcript.digests[past_len..].to_vec(),
            system,
            unwrapped_question,
            replay_messages: keeps_text.then(|| new.iter().map(for_replay).collect()),
            continued_answer,
        };
        let state = record.agent_state(agent).cloned();
        let remembered = state.as_ref().filter(|_| !replay);
        let past_digests = &transcript.digests[..past_len];
        let input = AgentInput {
            session_id: locked.id.clone(),
            missed: remembered.map(|state| missed(&record.history, state.seen, past_digests)),
            knows_system: remembered.is_some_and(|state| state.system == system),
            system: transcript.system,
            state,
            unloaded: unloaded.filter(|_| !keeps_text),
            past,
            new,
        };
        let throwaway = hint == SessionHint::Throwaway;
        (Self { sessions, locked, key, throwaway, scope, update, tenant, ttl }, input)
    }

    /// Records an answered turn. Call it before the caller learns that the turn has ended.
    pub async fn record_answer(self, answer: String, outcome: Outcome) -> Result<(), Error> {
        let Outcome { context_id, paused, replica, tool_history, .. } = outcome;
        let previous = self.locked.record.agent_state(self.update.agent);
        let previous = previous.filter(|previous| previous.replica == replica);
        let known = previous.and_then(|previous| previous.context_id.clone());
        let context_id = self.reserve_context(context_id.or(known.clone())).await?.or(known);
        let state =
            AgentState { replica, context_id, paused, tool_history, ..AgentState::default() };
        self.record(Some(answer), state).await?.release().await;
        Ok(())
    }

    /// Records a turn that may have reached the agent, and went wrong. The lock keeps the
    /// session's next turn waiting while the agent is being stopped.
    pub async fn record_failure(self) -> Result<Lock, Error> {
        self.record(None, AgentState::default()).await
    }

    /// Undoes the claim of a turn that never reached the agent.
    pub async fn undo_claim(self) -> Result<(), Error> {
        if self.locked.claimed {
            let record = Session { unsettled: false, ..self.locked.record };
            let retention = retention(self.tenant, self.ttl, record.turns);
            // If a caller has named the session meanwhile, the claim no longer matters.
            self.sessions.store.put(self.key, &record, retention, self.locked.condition).await?;
        }
        self.locked.lock.release().await;
        Ok(())
    }

    /// Reserves the context id that the agent chose instead of ours, unless another session has it.
    async fn reserve_context(&self, context_id: Option<String>) -> Result<Option<String>, Error> {
        let Some(context_id) = context_id.filter(|id| *id != own_context_id(&self.locked.id))
        else {
            return Ok(None);
        };
        let store = &self.sessions.store;
        let key = Key::new("context", &[self.update.agent.as_bytes(), context_id.as_bytes()]);
        let ((owner, condition), (same_id, _)) = tokio::try_join!(
            store.get::<String>(key),
            store.get::<Session>(Session::key(&context_id))
        )?;
        let free = same_id.is_none() && owner.is_none_or(|owner| owner == self.locked.id);
        let retention = retention(self.tenant, self.ttl, self.locked.record.turns + 1);
        if free && store.put(key, &self.locked.id, retention, condition).await?.is_some() {
            return Ok(Some(context_id));
        }
        let agent = self.update.agent;
        tracing::warn!(agent, "the agent answered in the context of another session; keeping ours");
        Ok(None)
    }

    async fn record(self, answer: Option<String>, state: AgentState) -> Result<Lock, Error> {
        let Self { sessions, locked, key, scope, update, tenant, ttl, .. } = self;
        let LockedSession { id, mut record, mut condition, lock, .. } = locked;
        if self.throwaway {
            return Ok(lock);
        }
        let answer = answer.map(|answer| match &update.continued_answer {
            Some(start) => Message::text(Role::Assistant, format!("{start}{answer}")),
            None => Message::text(Role::Assistant, answer),
        });
        loop {
            update.add_to(&mut record, answer.as_ref(), state.clone());
            let retention = retention(tenant, ttl, record.turns);
            let unnamed = scope.filter(|_| !record.named);
            let whole = unnamed.map(|scope| whole_key(scope, record.system, &record.history));
            let window = scope.and_then(|scope| window_key(scope, &record.history));
            let (stored, (), ()) = tokio::try_join!(
                sessions.store.put(key, &record, retention, condition),
                sessions.add_to_index(whole, &id, retention),
                sessions.add_to_index(window, &id, retention),
            )?;
            if stored.is_some() {
                return Ok(lock);
            }
            // Another agent of this session has ended a turn, or a caller has named it.
            let (current, revision) = sessions.store.get(key).await?;
            (record, condition) = (current.unwrap_or_default(), revision);
        }
    }
}

impl SessionUpdate<'_> {
    fn add_to(&self, record: &mut Session, answer: Option<&Message>, state: AgentState) {
        record.turns = record.turns.saturating_add(1);
        record.unsettled = answer.is_none();
        record.system = self.system;
        record.unwrapped_question.clone_from(&self.unwrapped_question);
        // Clients leave an empty answer out of the history, and join a continued one to its start.
        let answer_in_history = answer.filter(|answer| !answer.is_blank());
        if answer_in_history.is_some() && self.continued_answer.is_some() {
            record.history.pop();
            record.replay_messages.pop();
        }
        record.history.extend(self.digests.iter().copied().chain(answer_in_history.map(digest)));
        if let Some(replay_messages) = &self.replay_messages {
            record.replay_messages.extend(replay_messages.iter().chain(answer_in_history).cloned());
            trim_replay_messages(&mut record.replay_messages);
        }
        if answer.is_some() {
            record.agents.retain(|other| other.agent != self.agent);
            let (agent, seen) = (self.agent.to_owned(), record.history.len());
            record.agents.push(AgentState { agent, seen, system: self.system, ..state });
        } else if let Some(state) = record.agents.iter_mut().find(|each| each.agent == self.agent) {
            // The agent may not have got this turn, so nothing in it counts as seen.
            state.paused = None;
        }
        record.forget_oldest();
    }
}

/// How many messages at the end of `past` an agent has missed, given that it has `seen` that many
/// at the start of `history`.
fn missed(history: &[Digest], seen: usize, past: &[Digest]) -> usize {
    let since = history.len().saturating_sub(seen);
    if history.ends_with(past) {
        return since;
    }
    // The owner of a named session may send any history, such as only this agent's side of it.
    let last_seen = seen.checked_sub(1).and_then(|at| history.get(at));
    past.iter().rev().take(since).take_while(|each| Some(*each) != last_seen).count()
}
