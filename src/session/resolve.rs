//! Decides which session a turn belongs to, and claims it.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::index::window_key;
use super::input::AgentInput;
use super::lease::{Lease, LockedSession};
use super::request::{SessionRequest, SessionSearch};
use super::transcript::{Transcript, extend_checksum};
use super::{Sessions, retention};
use crate::digest::Digest;
use crate::store::WriteIf;
use crate::stored::{Chat, ChatSession, Session};
use crate::turn::{Error, ForkReason, SessionHint, SessionRef, SessionSource};

/// How long a turn waits for the lock of a session that is idle. A rival that has lost may still
/// hold it, or the last turn while the store is slow, or a gateway that will soon count as dead.
const IDLE_LOCK_WAIT: Duration = Duration::from_secs(10);
const IDLE_LOCK_POLL: Duration = Duration::from_millis(50);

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
        let mut record = Session { named: true, ..record.unwrap_or_default() };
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
        let matches = |record: &mut Session, past: &[Digest]| {
            record.named = true;
            record.turns == turn && record.ends_with(past)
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
            let (system, past) = (transcript.earlier_system, &transcript.digests[..len]);
            let Some(entry) = self.sessions.look_up(self.scope, transcript, len).await? else {
                continue;
            };
            let matches = |record: &mut Session| {
                record.contested |= entry.shared;
                !record.named && record.system == system && record.ends_with(past)
            };
            match self.claim(entry.session, SessionSource::Transcript, len, matches).await? {
                Ok(locked) => return Ok(locked),
                Err(reason) => fork = fork.max(Some(reason)),
            }
        }
        self.new_session(fork).await
    }

    async fn by_chat(&self, id: &str) -> Result<LockedSession, Error> {
        let key = Chat::key(self.scope, id);
        let (chat, condition) = self.sessions.store.get::<Chat>(key).await?;
        let mut chat = chat.unwrap_or_default();
        // Several unanswered messages open a chat only if it is unknown. Else a turn has failed.
        let is_new_chat = self.transcript.answered == 0 && condition == WriteIf::Absent;
        let restarts = is_new_chat || self.transcript.before_newest() == 0;
        let ids = chat.candidates(self.agent);
        let locked = match self.claim_first(ids, SessionSource::Chat, continues_chat).await? {
            Ok(locked) => locked,
            Err(reason) => self.new_session((!restarts).then_some(reason)).await?,
        };
        let request_digest = Digest::of_list(&self.transcript.digests);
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
        matches: impl Fn(&mut Session, &[Digest]) -> bool,
    ) -> Result<Claim, Error> {
        let mut fork = ForkReason::Unknown;
        for id in ids {
            for len in self.transcript.boundaries() {
                let past = &self.transcript.digests[..len];
                match self.claim(id.into(), source, len, |record| matches(record, past)).await? {
                    Ok(locked) => return Ok(Ok(locked)),
                    Err(reason) => fork = fork.max(reason),
                }
            }
        }
        Ok(Err(fork))
    }

    /// Claims the session if it is idle and `matches`. The write is conditional, so one turn wins.
    async fn claim(
        &self,
        id: String,
        source: SessionSource,
        past_len: usize,
        matches: impl Fn(&mut Session) -> bool,
    ) -> Result<Claim, Error> {
        let (Sessions { store, locks }, key) = (self.sessions, Session::key(&id));
        let deadline = Instant::now() + IDLE_LOCK_WAIT;
        let (mut record, condition, lock) = loop {
            let (Some(mut record), condition) = store.get::<Session>(key).await? else {
                return Ok(Err(ForkReason::Unknown));
            };
            if record.unsettled {
                return Ok(Err(ForkReason::Unsettled));
            }
            if !matches(&mut record) {
                return Ok(Err(ForkReason::Diverged));
            }
            match locks.try_lock(&[&id, self.agent], self.timeout).await? {
                Some(lock) => break (record, condition, lock),
                None if Instant::now() < deadline => Box::pin(sleep(IDLE_LOCK_POLL)).await,
                None => return Ok(Err(ForkReason::Unsettled)),
            }
        };
        record.unsettled = true;
        let retention = retention(self.tenant, self.ttl, record.turns + 1);
        let Some(revision) = store.put(key, &record, retention, condition).await? else {
            return Ok(Err(ForkReason::Unsettled));
        };
        let (condition, claimed) = (WriteIf::Revision(revision), true);
        Ok(Ok(LockedSession { id, source, fork: None, record, condition, past_len, claimed, lock }))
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
        let record = Session { history, named, ..Session::default() };
        let condition = WriteIf::Absent;
        Ok(LockedSession { id, source, fork, record, condition, past_len, claimed: false, lock })
    }
}

/// Whether `past` continues the session. May replace the last question's digest in the record.
fn continues_chat(record: &mut Session, past: &[Digest]) -> bool {
    // UIs wrap retrieved context around the newest question only, and drop it a turn later.
    if let (Some([stored, _]), Some([sent, _])) =
        (record.history.last_chunk_mut(), past.last_chunk())
        && record.unwrapped_question.contains(sent)
    {
        *stored = *sent;
    }
    record.ends_with(past)
}
