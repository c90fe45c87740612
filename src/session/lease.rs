//! A session while one turn has it: what the agent has not seen, and what to record afterwards.

use std::time::Duration;

use super::index::{UnansweredRequest, loose_key, whole_key, window_key, wrapped_window_key};
use super::input::{AgentInput, for_replay};
use super::record::own_context_id;
use super::request::SessionSearch;
use super::transcript::unwrapped_digests;
use super::{Sessions, retention};
use crate::digest::Digest;
use crate::share::Tenant;
use crate::store::{Key, Lock, WriteIf};
use crate::stored::{AgentState, RecordRef, SavedLease, Session, SessionUpdate};
use crate::turn::{Error, ForkReason, Outcome, RenderedTurn, SessionHint, SessionSource, Unsent};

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
    in_chat: bool,
    agent: &'a str,
    update: SessionUpdate,
    tenant: Tenant,
    ttl: Duration,
}

impl<'a> Lease<'a> {
    pub(super) fn new(search: SessionSearch<'a>, mut locked: LockedSession) -> (Self, AgentInput) {
        let key = search.key(&locked.id);
        let scope = (!search.is_between_agents()).then_some(search.scope);
        let SessionSearch {
            sessions,
            tenant,
            ttl,
            agent,
            replay,
            hint,
            is_loose,
            transcript,
            unloaded,
            ..
        } = search;
        let (record, past_len) = (&mut locked.record, locked.past_len);
        let last = transcript.messages.last();
        let continued_answer = last.filter(|_| transcript.is_continuation());
        let continued_answer = continued_answer.map(|answer| answer.joined_text().into_owned());
        let (in_chat, is_loose) =
            (matches!(hint, SessionHint::Chat(_)), is_loose && hint == SessionHint::None);
        let question = last.filter(|_| (in_chat || is_loose) && continued_answer.is_none());
        let may_be_wrapped = last.is_some_and(|last| last.joined_text().contains('\n'));
        let unwrapped_question = question.map(unwrapped_digests).unwrap_or_default();

        let state = record.agent_state(agent).cloned();
        let paused = state.as_ref().and_then(|state| state.paused.clone());
        let answered = &transcript.digests[..transcript.answered];
        let last_answer = transcript.messages[..answered.len()].last().filter(|_| paused.is_some());
        let last_answer = last_answer.map(|answer| answer.joined_text().into_owned());
        let goes_back = (1..record.history.len()).contains(&answered.len())
            && record.history.starts_with(answered);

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
            scope,
            is_loose,
            may_be_wrapped,
            records_with_text: Vec::new(),
            request: record.last_request.digest,
            digests: transcript.digests[past_len..].to_vec(),
            system,
            unwrapped_question,
            replay_messages: keeps_text.then(|| new.iter().map(for_replay).collect()),
            continued_answer,
        };
        let remembered = state.as_ref().filter(|_| !replay);
        let past_digests = &transcript.digests[..past_len];
        let input = AgentInput {
            session_id: locked.id.clone(),
            paused,
            last_answer,
            goes_back,
            session_length: record.history.len() + new.len(),
            missed: remembered.map(|state| missed(&record.history, state.seen, past_digests)),
            knows_system: remembered.is_some_and(|state| state.system == system),
            system: transcript.system,
            state,
            unloaded: unloaded.filter(|_| !keeps_text),
            past,
            new,
            instruction: None,
        };
        let throwaway = hint == SessionHint::Throwaway;
        (Self { sessions, locked, key, throwaway, in_chat, agent, update, tenant, ttl }, input)
    }

    pub fn as_unanswered(&self) -> Option<UnansweredRequest> {
        let LockedSession { id, record, claimed, .. } = &self.locked;
        Some(UnansweredRequest {
            scope: self.update.scope.filter(|_| !claimed && !record.named)?,
            digest: self.update.request,
            session: id.clone(),
            retention: retention(self.tenant, self.ttl, 1),
        })
    }

    pub fn note_record(&mut self, text: RecordRef) {
        self.update.records_with_text.push(text);
    }

    pub fn save(&self) -> SavedLease {
        let LockedSession { id, record, .. } = &self.locked;
        SavedLease { id: id.clone(), record: record.clone(), update: self.update.clone() }
    }

    /// Records a turn that the gateway has answered itself, by asking the question `paused` again.
    pub async fn record_repeat(self, turn: &RenderedTurn, paused: String) -> Result<(), Error> {
        let state = self.locked.record.agent_state(self.agent).cloned().unwrap_or_default();
        let state = AgentState { paused: Some(paused), ..state };
        self.record(Some(turn), state, Unsent::Context).await?.release().await;
        Ok(())
    }

    /// Records an answered turn. Call it before the caller learns that the turn has ended.
    pub async fn record_answer(self, turn: &RenderedTurn, outcome: Outcome) -> Result<Lock, Error> {
        let Outcome { context_id, paused, replica, tool_history, unsent, .. } = outcome;
        let previous = self.locked.record.agent_state(self.agent);
        let previous = previous.filter(|previous| previous.replica == replica);
        let known = previous.and_then(|previous| previous.context_id.clone());
        let context_id = self.reserve_context(context_id.or(known.clone())).await?.or(known);
        let state =
            AgentState { replica, context_id, paused, tool_history, ..AgentState::default() };
        self.record(Some(turn), state, unsent).await
    }

    /// Records a turn that may have reached the agent, and went wrong. The lock keeps the
    /// session's next turn waiting while the agent is being stopped.
    pub async fn record_failure(self) -> Result<Lock, Error> {
        if let Some(request) = self.as_unanswered() {
            self.sessions.note_unanswered(&request).await?;
        }
        self.record(None, AgentState::default(), Unsent::Nothing).await
    }

    /// Undoes the claim of a turn that never reached the agent.
    pub async fn undo_claim(self) -> Result<(), Error> {
        let (store, agent) = (&self.sessions.store, self.agent);
        let retention = retention(self.tenant, self.ttl, self.locked.record.turns);
        if self.in_chat && !self.locked.claimed {
            // The chat's next turn then finds that the agent has not had this one's message.
            let record = Session { last_request: Default::default(), ..self.locked.record };
            store.put(self.key, &record, retention, WriteIf::Absent).await?;
        }
        while self.locked.claimed
            && let (Some(mut record), condition) = store.get::<Session>(self.key).await?
            // If a caller has named the session meanwhile, the claim no longer matters.
            && record.last_request.digest == self.update.request
        {
            record.last_request.agents.retain(|each| each != agent);
            if record.last_request.agents.is_empty() {
                (record.unsettled, record.last_request) = Default::default();
            }
            if store.put(self.key, &record, retention, condition).await?.is_some() {
                break;
            }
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
        let key = Key::new("context", &[self.agent.as_bytes(), context_id.as_bytes()]);
        let ((owner, condition), (same_id, _)) = tokio::try_join!(
            store.get::<String>(key),
            store.get::<Session>(Session::key(&context_id))
        )?;
        let free = same_id.is_none() && owner.is_none_or(|owner| owner == self.locked.id);
        let retention = retention(self.tenant, self.ttl, self.locked.record.turns + 1);
        if free && store.put(key, &self.locked.id, retention, condition).await?.is_some() {
            return Ok(Some(context_id));
        }
        let agent = self.agent;
        tracing::warn!(agent, "the agent answered in the context of another session; keeping ours");
        Ok(None)
    }

    async fn record(
        self,
        turn: Option<&RenderedTurn>,
        state: AgentState,
        unsent: Unsent,
    ) -> Result<Lock, Error> {
        let Self { sessions, locked, key, agent, update, tenant, ttl, .. } = self;
        let LockedSession { id, mut record, mut condition, lock, .. } = locked;
        if self.throwaway {
            return Ok(lock);
        }
        let (answer, scope) = (turn.map(|turn| update.answer_messages(turn)), update.scope);
        let state = AgentState { agent: agent.into(), ..state };
        while !update.is_outdated(&record, answer.is_none()) {
            update.add_to(&mut record, answer.as_deref(), state.clone(), unsent);
            let retention = retention(tenant, ttl, record.turns);
            let unnamed = scope.filter(|_| !record.named);
            let (history, answers) = (&record.history, &record.last_request.answers);
            let answered = answers.last().map(|(_, answer)| *answer);
            let last = answered.or(history.last().copied()).unwrap_or_default();
            let whole = unnamed.map(|scope| whole_key(scope, record.system, history, last));
            let loose = unnamed.filter(|_| update.is_loose && answered.is_some());
            let loose = loose.map(|scope| loose_key(scope, history, history.len(), last));
            let window = scope.and_then(|scope| window_key(scope, &record.history));
            let wrapped = unnamed.filter(|_| update.may_be_wrapped);
            let wrapped = wrapped.and_then(|scope| wrapped_window_key(scope, history));
            let (stored, ..) = tokio::try_join!(
                sessions.store.put(key, &record, retention, condition),
                sessions.add_to_index(whole, &id, retention),
                sessions.add_to_index(window, &id, retention),
                sessions.add_to_index(wrapped, &id, retention),
                sessions.add_to_index(loose, &id, retention),
            )?;
            if stored.is_some() {
                break;
            }
            // Another agent of this session has ended a turn, or a caller has named it.
            let (current, revision) = sessions.store.get(key).await?;
            (record, condition) = (current.unwrap_or_default(), revision);
        }
        Ok(lock)
    }
}

impl Sessions {
    /// Takes up the lease of a turn that has lost its gateway. If the session has gone on since,
    /// the turn is not recorded in it.
    pub async fn reopen<'a>(
        &'a self,
        saved: SavedLease,
        agent: &'a str,
        timeout: Duration,
        (tenant, ttl): (Tenant, Duration),
    ) -> Result<Lease<'a>, Error> {
        let SavedLease { id, mut record, update } = saved;
        let lock = self.locks.lock(&[&id, agent], timeout).await?;
        let key = Session::key_for(&id, Some(agent).filter(|_| update.scope.is_none()));
        let (current, condition) = self.store.get::<Session>(key).await?;
        let current = current.unwrap_or_default();
        let throwaway = current.turns != record.turns;
        record.named |= current.named;
        record.contested |= current.contested;
        let (source, fork, past_len, claimed) = (SessionSource::Named, None, 0, false);
        let locked = LockedSession { id, source, fork, record, condition, past_len, claimed, lock };
        Ok(Lease {
            sessions: self,
            locked,
            key,
            throwaway,
            in_chat: false,
            agent,
            update,
            tenant,
            ttl,
        })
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
