//! Decides which session a turn belongs to, and claims it.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::index::{WINDOW_MESSAGES, window_key};
use super::input::AgentInput;
use super::lease::{Lease, LockedSession};
use super::matching::Past;
use super::request::{SessionRequest, SessionSearch};
use super::transcript::{Transcript, extend_checksum};
use super::{Sessions, retention};
use crate::store::WriteIf;
use crate::stored::{Chat, ChatSession, IndexEntry, LastRequest, Session};
use crate::turn::{Error, ForkReason, SessionHint, SessionRef, SessionSource};

/// How long a turn waits for the lock of a session that is idle. A rival that has lost may still
/// hold it, or the last turn while the store is slow, or a gateway that will soon count as dead.
const IDLE_LOCK_WAIT: Duration = Duration::from_secs(10);
const IDLE_LOCK_POLL: Duration = Duration::from_millis(50);
/// How many messages after the last answer are checked for a turn that has failed.
const MAX_UNANSWERED_MESSAGES: usize = 8;

/// The claimed session, or why the turn must fork instead.
type Claim = Result<LockedSession, ForkReason>;

impl Sessions {
    /// Finds the turn's session and passes it to `on_found`, then waits for its earlier turns.
    pub async fn open<'a>(
        &'a self,
        request: SessionRequest<'a, '_>,
        on_found: impl Fn(SessionRef),
    ) -> Result<(Lease<'a>, AgentInput), Error> {
        let mut search = SessionSearch::new(self, request);
        let locked = match search.claim_without_loading().await? {
            Some(locked) => locked,
            None => {
                if let Some(unloaded) = search.unloaded.take() {
                    search.transcript.prepend((unloaded.load)().await?);
                }
                search.resolve(&on_found).await?
            }
        };
        let (id, turn) = (locked.id[search.prefix.len()..].to_owned(), locked.record.turns + 1);
        on_found(SessionRef { id, source: locked.source, turn, fork: locked.fork });
        Ok(Lease::new(search, locked))
    }
}

impl SessionSearch<'_> {
    /// Claims the session of the previous response, if that needs none of the unloaded history.
    async fn claim_without_loading(&self) -> Result<Option<LockedSession>, Error> {
        let (SessionHint::After(previous), Some(unloaded)) = (&self.hint, &self.unloaded) else {
            return Ok(None);
        };
        let len = self.transcript.answered;
        let matches = |record: &mut Session| {
            record.named = true;
            let total = unloaded.messages + len;
            let Some(start) = record.history.len().checked_sub(total) else { return false };
            let (older, latest) = record.history[start..].split_at(unloaded.messages);
            // A session that keeps text must have all of it, to stand in for the unloaded history.
            let keeps_text = self.replay || !record.replay_messages.is_empty();
            record.turns == previous.turn
                && (!keeps_text || unloaded.text_only && record.replay_messages.len() >= total)
                && *latest == self.transcript.digests[..len]
                && older.iter().fold(0, extend_checksum) == unloaded.checksum
                && record.ends_with(&record.history[start..])
        };
        let id = format!("{}{}", self.prefix, previous.id);
        Ok(self.claim(id, SessionSource::Response, len, matches).await?.ok())
    }

    async fn resolve(&self, on_found: &impl Fn(SessionRef)) -> Result<LockedSession, Error> {
        let full_id = |id: &str| format!("{}{id}", self.prefix);
        let report =
            |id: &str, source| on_found(SessionRef { id: id.into(), source, turn: 0, fork: None });
        match &self.hint {
            SessionHint::Inherited(id) => {
                report(id, SessionSource::Named);
                self.lock_named(id.clone(), SessionSource::Named).await
            }
            SessionHint::Named(id) | SessionHint::Peer(id) | SessionHint::Stored(id)
                if self.mark_named(&full_id(id)).await? =>
            {
                let stored = matches!(self.hint, SessionHint::Stored(_));
                let source = if stored { SessionSource::Response } else { SessionSource::Named };
                report(id, source);
                self.lock_named(full_id(id), source).await
            }
            SessionHint::Named(_) | SessionHint::Peer(_) | SessionHint::Stored(_) => {
                self.new_session(Some(ForkReason::Contested)).await
            }
            SessionHint::After(last) => self.by_response(&full_id(&last.id), last.turn).await,
            SessionHint::AfterLostTurn => self.new_session(Some(ForkReason::Unsettled)).await,
            SessionHint::Throwaway => self.new_session(None).await,
            SessionHint::Chat(id) => self.by_chat(id).await,
            SessionHint::None => self.by_transcript().await,
        }
    }

    /// Marks the session as named by its caller. False if another chat may know its id too.
    async fn mark_named(&self, id: &str) -> Result<bool, Error> {
        let key = Session::key(id);
        loop {
            let (record, condition) = self.sessions.store.get::<Session>(key).await?;
            let record = record.unwrap_or_default();
            if record.contested || record.named {
                return Ok(!record.contested);
            }
            let record = Session { named: true, ..record };
            let retention = retention(self.tenant, self.ttl, record.turns);
            if self.sessions.store.put(key, &record, retention, condition).await?.is_some() {
                return Ok(true);
            }
        }
    }

    /// Waits until no other turn of this session runs at this agent.
    async fn lock_named(&self, id: String, source: SessionSource) -> Result<LockedSession, Error> {
        let lock = self.sessions.locks.lock(&[&id, self.agent], self.timeout).await?;
        let (record, condition) = self.sessions.store.get::<Session>(self.key(&id)).await?;
        let last_request = LastRequest::default();
        let mut record = Session { named: true, last_request, ..record.unwrap_or_default() };
        let Transcript { digests, answered, .. } = &self.transcript;
        // Of several messages after the last answer, the session may have had some already.
        let mut past_len = *answered;
        let unanswered = past_len..self.transcript.before_newest();
        if !unanswered.is_empty() {
            let known: HashSet<_> = record.history.iter().collect();
            past_len += digests[unanswered].iter().take_while(|each| known.contains(each)).count();
        }
        if let Some(unknown) = digests[..past_len].strip_prefix(record.history.as_slice()) {
            record.history.extend(unknown);
        }
        let (fork, claimed) = (None, false);
        Ok(LockedSession { id, source, fork, record, condition, past_len, claimed, lock })
    }

    async fn by_response(&self, id: &str, turn: u32) -> Result<LockedSession, Error> {
        let matches = |record: &mut Session, past: Past<'_>| {
            record.named = true;
            record.turns == turn && record.ends_with(past.digests)
        };
        match self.claim_first([id], SessionSource::Response, matches).await? {
            Ok(locked) => Ok(locked),
            Err(reason) => self.new_session(Some(reason)).await,
        }
    }

    async fn by_transcript(&self) -> Result<LockedSession, Error> {
        let transcript = &self.transcript;
        let mut fork = (transcript.answered > 0).then_some(ForkReason::Unknown);
        for len in transcript.boundaries() {
            let Some(entry) = self.look_up(len).await? else { continue };
            let (system, past) = (transcript.earlier_system, self.past(len));
            let may_hide_context =
                self.is_loose && !entry.shared && !self.is_stopped_elsewhere(len, &entry).await?;
            let matches = |record: &mut Session| {
                record.contested |= entry.shared;
                let is_whole = |record: &Session| record.history.len() == len;
                let is_exact = record.system == system && record.matches_exactly(past);
                record.has_hidden_context |= !is_exact;
                !record.named
                    && (may_hide_context || !record.has_hidden_context)
                    && (is_exact || record.matches_loosely(past) && is_whole(record))
                    && (is_whole(record) || len >= WINDOW_MESSAGES)
            };
            match self.claim(entry.session, SessionSource::Transcript, len, matches).await? {
                Ok(locked) => return Ok(locked),
                Err(reason) => fork = fork.max(Some(reason)),
            }
        }
        if fork <= Some(ForkReason::Unknown) && self.follows_unsettled_turn().await? {
            fork = Some(ForkReason::Unsettled);
        }
        self.new_session(fork).await
    }

    async fn look_up(&self, len: usize) -> Result<Option<IndexEntry>, Error> {
        self.sessions.look_up(self.scope, self.is_loose, &self.transcript, len).await
    }

    /// Whether the answer before `len` may be the start of one that another session never finished.
    async fn is_stopped_elsewhere(&self, len: usize, entry: &IndexEntry) -> Result<bool, Error> {
        let request = &self.transcript.digests[..len.saturating_sub(1)];
        let stopped = self.sessions.unanswered(self.scope, request).await?;
        Ok(stopped.is_some_and(|it| it.shared || it.session != entry.session))
    }

    /// Whether an earlier message has had a turn that failed, was stopped, or is still running.
    async fn follows_unsettled_turn(&self) -> Result<bool, Error> {
        let Transcript { digests, answered, .. } = &self.transcript;
        let requests = answered.saturating_sub(1).max(1)..=self.transcript.before_newest();
        for len in requests.take(MAX_UNANSWERED_MESSAGES) {
            if self.sessions.unanswered(self.scope, &digests[..len]).await?.is_some() {
                return Ok(true);
            }
        }
        for missing in [1, 2] {
            if let Some(entry) = self.look_up(answered.saturating_sub(missing)).await? {
                let (record, _) = self.sessions.store.get(Session::key(&entry.session)).await?;
                return Ok(record.is_some_and(|record: Session| record.unsettled));
            }
        }
        Ok(false)
    }

    async fn by_chat(&self, id: &str) -> Result<LockedSession, Error> {
        let key = Chat::key(self.scope, id);
        let (chat, condition) = self.sessions.store.get::<Chat>(key).await?;
        let mut chat = chat.unwrap_or_default();
        // Several unanswered messages open a chat only if it is unknown. Else a turn has failed.
        let is_new_chat = self.transcript.answered == 0 && condition == WriteIf::Absent;
        let restarts = is_new_chat || self.transcript.before_newest() == 0;
        let ids = chat.candidates(self.agent);
        let locked =
            match self.claim_first(ids, SessionSource::Chat, Session::matches_loosely).await? {
                Ok(locked) => locked,
                Err(reason) => self.new_session((!restarts).then_some(reason)).await?,
            };
        let request_digest = locked.record.last_request.digest;
        let add_session = |chat: &mut Chat| {
            let (agent, session) = (self.agent.to_owned(), locked.id.clone());
            chat.set_session(ChatSession { agent, session, request_digest }, restarts);
            retention(self.tenant, self.ttl, locked.record.turns + 1)
        };
        let retention = add_session(&mut chat);
        if self.sessions.store.put(key, &chat, retention, condition).await?.is_none() {
            self.sessions.store.update(key, add_session).await?;
        }
        Ok(locked)
    }

    /// Claims the first of the sessions that `matches` the request's messages up to a boundary.
    async fn claim_first(
        &self,
        ids: impl IntoIterator<Item = &str>,
        source: SessionSource,
        matches: impl Fn(&mut Session, Past<'_>) -> bool,
    ) -> Result<Claim, Error> {
        let mut fork = ForkReason::Unknown;
        for id in ids {
            for len in self.transcript.boundaries() {
                // A message that has failed in one session must not be new in another.
                if fork == ForkReason::Unsettled && len < self.transcript.before_newest() {
                    continue;
                }
                let past = self.past(len);
                match self.claim(id.into(), source, len, |record| matches(record, past)).await? {
                    Ok(locked) => return Ok(Ok(locked)),
                    Err(reason) => fork = fork.max(reason),
                }
            }
        }
        Ok(Err(fork))
    }

    /// Claims the session if it is idle and `matches`. The write is conditional, so one turn wins.
    /// Only the same request to another agent can share a claim.
    async fn claim(
        &self,
        id: String,
        source: SessionSource,
        past_len: usize,
        matches: impl Fn(&mut Session) -> bool,
    ) -> Result<Claim, Error> {
        let (Sessions { store, locks }, key) = (self.sessions, Session::key(&id));
        let (deadline, request) = (Instant::now() + IDLE_LOCK_WAIT, self.as_last_request());
        let may_share = source != SessionSource::Response && !self.transcript.is_continuation();
        loop {
            let (Some(mut record), condition) = store.get::<Session>(key).await? else {
                // A session is stored only once its first turn has ended.
                let lock = locks.try_lock(&[&id, self.agent], self.timeout).await?;
                return Ok(Err(lock.map_or(ForkReason::Unsettled, |_| ForkReason::Unknown)));
            };
            let last = &record.last_request;
            let is_side_by_side = may_share
                && last.digest == request.digest
                && !last.agents.iter().any(|agent| agent == self.agent);
            let mut shared_claim = is_side_by_side.then(|| record.clone());
            if let Some(claim) = &mut shared_claim {
                claim.last_request.agents.push(self.agent.into());
                // The two requests may come from two chats.
                claim.contested |= source == SessionSource::Transcript;
                claim.has_hidden_context |= claim.last_request.system != request.system;
                record.clone_from(claim);
                record.rewind_last_request();
                record.last_request.answers.clear();
            } else if record.unsettled {
                return Ok(Err(ForkReason::Unsettled));
            }
            if !matches(&mut record) {
                return Ok(Err(ForkReason::Diverged));
            }
            let Some(lock) = locks.try_lock(&[&id, self.agent], self.timeout).await? else {
                if Instant::now() >= deadline {
                    return Ok(Err(ForkReason::Unsettled));
                }
                Box::pin(sleep(IDLE_LOCK_POLL)).await;
                continue;
            };
            match &shared_claim {
                Some(claim) => record.last_request.answers.clone_from(&claim.last_request.answers),
                None => (record.unsettled, record.last_request) = (true, request.clone()),
            }
            let retention = retention(self.tenant, self.ttl, record.turns + 1);
            let claim = shared_claim.as_ref().unwrap_or(&record);
            let Some(revision) = store.put(key, claim, retention, condition).await? else {
                lock.release().await;
                continue;
            };
            let (condition, fork, claimed) = (WriteIf::Revision(revision), None, true);
            return Ok(Ok(LockedSession {
                id,
                source,
                fork,
                record,
                condition,
                past_len,
                claimed,
                lock,
            }));
        }
    }

    /// The record is not stored until the turn ends, because no request can match it before.
    async fn new_session(&self, fork: Option<ForkReason>) -> Result<LockedSession, Error> {
        let id = format!("{}{}", self.prefix, uuid::Uuid::new_v4());
        let past_len = if fork.is_some() { self.transcript.before_newest() } else { 0 };
        let history = self.transcript.digests[..past_len].to_vec();
        let window = window_key(self.scope, &history);
        self.sessions.add_to_index(window, &id, retention(self.tenant, self.ttl, 1)).await?;
        let lock = self.sessions.locks.lock(&[&id, self.agent], self.timeout).await?;
        let source = if fork.is_some() { SessionSource::Fork } else { SessionSource::New };
        let named = self.hint != SessionHint::None;
        let record =
            Session { history, named, last_request: self.as_last_request(), ..Session::default() };
        let condition = WriteIf::Absent;
        Ok(LockedSession { id, source, fork, record, condition, past_len, claimed: false, lock })
    }
}
