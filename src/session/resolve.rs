//! Decides which session a turn belongs to, and claims it.

use std::collections::HashSet;
use std::time::Duration;

use super::chat::{Chat, ChatSession};
use super::index::window_key;
use super::input::AgentInput;
use super::lease::{Lease, Place};
use super::record::{Session, own_context_id};
use super::transcript::Transcript;
use super::{Sessions, keep};
use crate::digest::Digest;
use crate::store::{Key, WriteIf};
use crate::turn::{Error, ForkReason, Message, SessionHint, SessionRef, SessionSource};

pub struct Request<'a, 'r> {
    /// The name of the caller's key. Two owners' sessions never meet.
    pub owner: Option<&'r str>,
    pub ttl: Duration,
    pub agent: &'a str,
    pub timeout: Duration,
    /// The agent remembers nothing, so every turn brings the transcript.
    pub replay: bool,
    pub hint: SessionHint,
    pub end_user: Option<&'r str>,
    pub messages: Vec<Message>,
}

/// A request on its way to a session.
pub struct Asking<'a> {
    /// What the owner's session ids start with, in the store and for the agent.
    pub prefix: String,
    pub ttl: Duration,
    pub agent: &'a str,
    pub timeout: Duration,
    pub replay: bool,
    pub hint: SessionHint,
    /// Chat ids and transcripts are looked up within this.
    pub scope: Digest,
    pub transcript: Transcript,
}

/// What an owner's session ids start with.
pub fn prefix(owner: Option<&str>) -> String {
    owner.map(|owner| format!("{owner}:")).unwrap_or_default()
}

pub fn scope(prefix: &str, end_user: Option<&str>) -> Digest {
    Digest::of([prefix, end_user.unwrap_or_default()])
}

impl Asking<'_> {
    /// Where the turn is recorded. Calls between agents stay out of the session's own record.
    pub fn key(&self, id: &str) -> Key {
        match self.is_between_agents() {
            true => Key::new("peer", &[own_context_id(id).as_bytes(), self.agent.as_bytes()]),
            false => Session::key(id),
        }
    }

    pub fn is_between_agents(&self) -> bool {
        matches!(self.hint, SessionHint::Peer(_) | SessionHint::Inherited(_))
    }
}

type Claim = Result<Place, ForkReason>;

impl Sessions {
    /// Finds the turn's session and tells `found`, then waits until it is this turn's go.
    pub async fn open<'a>(
        &'a self,
        request: Request<'a, '_>,
        found: impl Fn(SessionRef),
    ) -> Result<(Lease<'a>, AgentInput), Error> {
        let Request { owner, ttl, agent, timeout, replay, hint, end_user, messages } = request;
        let owner = owner.filter(|_| !matches!(hint, SessionHint::Inherited(_)));
        let prefix = prefix(owner);
        let scope = scope(&prefix, end_user);
        let transcript = Transcript::new(messages);
        let asking = Asking { prefix, ttl, agent, timeout, replay, hint, scope, transcript };
        let full = |id: &str| format!("{}{id}", asking.prefix);
        let hint = &asking.hint;
        let place = match hint {
            SessionHint::Inherited(id) => {
                found(SessionRef {
                    id: id.clone(),
                    source: SessionSource::Named,
                    turn: 0,
                    fork: None,
                });
                self.wait_for(id.clone(), SessionSource::Named, &asking).await?
            }
            SessionHint::Named(id) | SessionHint::Peer(id) | SessionHint::Stored(id)
                if self.name(&full(id), ttl).await? =>
            {
                let stored = matches!(hint, SessionHint::Stored(_));
                let source = if stored { SessionSource::Response } else { SessionSource::Named };
                found(SessionRef { id: id.clone(), source, turn: 0, fork: None });
                self.wait_for(full(id), source, &asking).await?
            }
            SessionHint::Named(_) | SessionHint::Peer(_) | SessionHint::Stored(_) => {
                self.start(&asking, Some(ForkReason::Contested)).await?
            }
            SessionHint::After(reply) => self.after(&full(&reply.id), reply.turn, &asking).await?,
            SessionHint::Throwaway => self.start(&asking, None).await?,
            SessionHint::Chat(id) => self.by_chat(id, &asking).await?,
            SessionHint::None => self.by_transcript(&asking).await?,
        };
        let (id, turn) = (place.id[asking.prefix.len()..].to_owned(), place.record.turns + 1);
        found(SessionRef { id, source: place.source, turn, fork: place.fork });
        Ok(Lease::new(self, asking, place))
    }

    /// Marks the session as the caller's own, unless another chat may know its id too.
    async fn name(&self, id: &str, ttl: Duration) -> Result<bool, Error> {
        let key = Session::key(id);
        loop {
            let (record, expect) = self.store.get::<Session>(key).await?;
            let record = record.unwrap_or_default();
            if record.contested || record.named {
                return Ok(!record.contested);
            }
            let record = Session { named: true, ..record };
            if self.store.put(key, &record, keep(ttl, record.turns), expect).await?.is_some() {
                return Ok(true);
            }
        }
    }

    async fn wait_for(
        &self,
        id: String,
        source: SessionSource,
        asking: &Asking<'_>,
    ) -> Result<Place, Error> {
        let lock = self.locks.lock(&[&id, asking.agent], asking.timeout).await?;
        let (record, expect) = self.store.get::<Session>(asking.key(&id)).await?;
        let mut record = Session { named: true, ..record.unwrap_or_default() };
        let Transcript { digests, answered, .. } = &asking.transcript;
        // Of several messages after the last answer, the session may have had some already.
        let mut earlier = *answered;
        let unanswered = earlier..asking.transcript.before_newest();
        if !unanswered.is_empty() {
            let known: HashSet<_> = record.history.iter().collect();
            earlier += digests[unanswered].iter().take_while(|each| known.contains(each)).count();
        }
        if let Some(unknown) = digests[..earlier].strip_prefix(record.history.as_slice()) {
            record.history.extend(unknown);
        }
        Ok(Place { id, source, fork: None, record, expect, earlier, claimed: false, lock })
    }

    async fn after(&self, id: &str, turn: u32, asking: &Asking<'_>) -> Result<Place, Error> {
        let mut fork = ForkReason::Unknown;
        for len in asking.transcript.boundaries() {
            let session = (id.to_owned(), SessionSource::Response);
            let matches = |record: &mut Session| {
                record.named = true;
                record.turns == turn && record.ends_with(&asking.transcript.digests[..len])
            };
            match self.claim(session, asking, len, matches).await? {
                Ok(place) => return Ok(place),
                Err(why) => fork = fork.max(why),
            }
        }
        self.start(asking, Some(fork)).await
    }

    async fn by_transcript(&self, asking: &Asking<'_>) -> Result<Place, Error> {
        let transcript = &asking.transcript;
        let mut fork = (transcript.answered > 0).then_some(ForkReason::Unknown);
        for len in transcript.boundaries() {
            let (system, earlier) = (transcript.earlier_system, &transcript.digests[..len]);
            let Some(reached) = self.look_up(asking.scope, system, earlier).await? else {
                continue;
            };
            let session = (reached.session, SessionSource::Transcript);
            let matches = |record: &mut Session| {
                record.contested |= reached.shared;
                !record.named && record.system == system && record.ends_with(earlier)
            };
            match self.claim(session, asking, len, matches).await? {
                Ok(place) => return Ok(place),
                Err(why) => fork = fork.max(Some(why)),
            }
        }
        self.start(asking, fork).await
    }

    async fn by_chat(&self, id: &str, asking: &Asking<'_>) -> Result<Place, Error> {
        let key = Chat::key(asking.scope, id);
        let (chat, mut expect) = self.store.get::<Chat>(key).await?;
        let mut chat = chat.unwrap_or_default();
        // Several messages with no answer are a failed turn and the next, or an opening in parts.
        let opens = asking.transcript.answered == 0 && expect == WriteIf::Absent;
        let anew = opens || asking.transcript.before_newest() == 0;
        let place = match self.claim_in(&chat, asking).await? {
            Ok(place) => place,
            Err(why) => self.start(asking, (!anew).then_some(why)).await?,
        };
        let asked = Digest::of_list(&asking.transcript.digests);
        let keep = keep(asking.ttl, place.record.turns + 1);
        loop {
            let session = place.id.clone();
            chat.seat(ChatSession { agent: asking.agent.to_owned(), session, asked }, anew);
            if self.store.put(key, &chat, keep, expect).await?.is_some() {
                return Ok(place);
            }
            let (current, revision) = self.store.get(key).await?;
            (chat, expect) = (current.unwrap_or_default(), revision);
        }
    }

    async fn claim_in(&self, chat: &Chat, asking: &Asking<'_>) -> Result<Claim, Error> {
        let mut fork = ForkReason::Unknown;
        for id in chat.candidates(asking.agent) {
            for len in asking.transcript.boundaries() {
                let earlier = &asking.transcript.digests[..len];
                let session = (id.to_owned(), SessionSource::Chat);
                let matches = |record: &mut Session| {
                    unwrap_last_question(record, earlier);
                    record.ends_with(earlier)
                };
                match self.claim(session, asking, len, matches).await? {
                    Ok(place) => return Ok(Ok(place)),
                    Err(why) => fork = fork.max(why),
                }
            }
        }
        Ok(Err(fork))
    }

    /// Takes the session for this turn if it is idle and `matches`: once, and durably.
    async fn claim(
        &self,
        (id, source): (String, SessionSource),
        asking: &Asking<'_>,
        earlier: usize,
        matches: impl FnOnce(&mut Session) -> bool,
    ) -> Result<Claim, Error> {
        let key = Session::key(&id);
        let (Some(mut record), expect) = self.store.get::<Session>(key).await? else {
            return Ok(Err(ForkReason::Unknown));
        };
        if record.unsettled || !matches(&mut record) {
            return Ok(Err(if record.unsettled {
                ForkReason::Unsettled
            } else {
                ForkReason::Diverged
            }));
        }
        let Some(lock) = self.locks.try_lock(&[&id, asking.agent], asking.timeout).await? else {
            return Ok(Err(ForkReason::Unsettled));
        };
        record.unsettled = true;
        let claim =
            self.store.put(key, &record, keep(asking.ttl, record.turns + 1), expect).await?;
        Ok(claim.map(WriteIf::Revision).ok_or(ForkReason::Unsettled).map(|expect| Place {
            id,
            source,
            fork: None,
            record,
            expect,
            earlier,
            claimed: true,
            lock,
        }))
    }

    /// A session of its own. Nothing is stored until the turn ends, as nobody can match it yet.
    async fn start(&self, asking: &Asking<'_>, fork: Option<ForkReason>) -> Result<Place, Error> {
        let id = format!("{}{}", asking.prefix, uuid::Uuid::new_v4());
        let earlier = if fork.is_some() { asking.transcript.before_newest() } else { 0 };
        let history = asking.transcript.digests[..earlier].to_vec();
        self.mark(window_key(asking.scope, &history), &id, keep(asking.ttl, 1)).await?;
        let named = asking.hint != SessionHint::None;
        Ok(Place {
            lock: self.locks.lock(&[&id, asking.agent], asking.timeout).await?,
            id,
            source: if fork.is_some() { SessionSource::Fork } else { SessionSource::New },
            fork,
            record: Session { history, named, ..Session::default() },
            expect: WriteIf::Absent,
            earlier,
            claimed: false,
        })
    }
}

/// UIs wrap retrieved context around the newest question only, so it comes back bare a turn later.
fn unwrap_last_question(record: &mut Session, earlier: &[Digest]) {
    if let (Some([stored, _]), Some([sent, _])) =
        (record.history.last_chunk_mut(), earlier.last_chunk())
        && record.cores.contains(sent)
    {
        *stored = *sent;
    }
}
