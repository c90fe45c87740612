//! What a turn brings to find its session.

use std::time::Duration;

use super::Sessions;
use super::matching::Past;
use super::transcript::Transcript;
use crate::digest::Digest;
use crate::owner::Owner;
use crate::share::Tenant;
use crate::store::Key;
use crate::stored::{LastRequest, Session};
use crate::turn::{Message, SessionHint, UnloadedHistory};

pub struct SessionRequest<'a, 'r> {
    /// Owners never share a session.
    pub owner: &'r Owner,
    pub tenant: Tenant,
    pub ttl: Duration,
    pub agent: &'a str,
    pub timeout: Duration,
    /// The agent remembers nothing, so every turn brings the transcript.
    pub replay: bool,
    pub hint: SessionHint,
    pub end_user: Option<&'r str>,
    /// A transcript may match a session that holds context which the request does not show.
    pub is_loose: bool,
    pub messages: Vec<Message>,
    pub unloaded: Option<Box<UnloadedHistory>>,
}

/// A `SessionRequest` with its messages digested and its scope worked out.
pub struct SessionSearch<'a> {
    pub sessions: &'a Sessions,
    pub prefix: String,
    pub tenant: Tenant,
    pub ttl: Duration,
    pub agent: &'a str,
    pub timeout: Duration,
    pub replay: bool,
    pub hint: SessionHint,
    /// Chat ids and transcripts match only within one scope: an owner and an end user.
    pub scope: Digest,
    pub is_loose: bool,
    pub transcript: Transcript,
    pub unloaded: Option<Box<UnloadedHistory>>,
}

pub fn scope(prefix: &str, end_user: Option<&str>) -> Digest {
    Digest::of([prefix, end_user.unwrap_or_default()])
}

impl<'a> SessionSearch<'a> {
    pub fn new(sessions: &'a Sessions, request: SessionRequest<'a, '_>) -> Self {
        let SessionRequest { owner, tenant, ttl, agent, timeout, replay, hint, unloaded, .. } =
            request;
        // An inherited id has its prefix already.
        let is_inherited = matches!(hint, SessionHint::Inherited(_));
        let prefix = if is_inherited { String::new() } else { owner.session_prefix() };
        let scope = scope(&prefix, request.end_user);
        let transcript = Transcript::new(request.messages);
        Self {
            sessions,
            prefix,
            tenant,
            ttl,
            agent,
            timeout,
            replay,
            hint,
            scope,
            is_loose: request.is_loose,
            transcript,
            unloaded,
        }
    }

    pub fn key(&self, id: &str) -> Key {
        Session::key_for(id, Some(self.agent).filter(|_| self.is_between_agents()))
    }

    pub fn past(&self, len: usize) -> Past<'_> {
        let last = self.transcript.lenient_digest_before(len);
        Past { digests: &self.transcript.digests[..len], last }
    }

    /// What a session notes of this request when it is claimed for it.
    pub fn as_last_request(&self) -> LastRequest {
        let (digest, system) =
            (Digest::of_list(&self.transcript.digests), self.transcript.system_digest);
        LastRequest { digest, system, agents: vec![self.agent.into()], ..LastRequest::default() }
    }

    pub fn is_between_agents(&self) -> bool {
        matches!(self.hint, SessionHint::Peer(_) | SessionHint::Inherited(_))
    }
}
