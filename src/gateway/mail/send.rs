//! Turns what a caller has written into an envelope, if its key and its chain allow that.

use std::time::Duration;

use uuid::Uuid;

use super::MailboxClient;
use crate::agents::{AgentEntry, CAPABILITY_PREFIX};
use crate::broker::{DAY_MS, Envelope, Kind, Receipt, StoredMessage, new_id};
use crate::gateway::hops::{Hop, check_circle, check_hops};
use crate::session;
use crate::turn::{Error, ErrorCode, unix_millis};

/// What a sender says. Who it is, it does not say.
pub struct SendRequest {
    pub to: String,
    /// JSON.
    pub body: String,
    pub thread_id: Option<String>,
    pub correlation_id: Option<String>,
    pub reply_to: Option<String>,
    pub idempotency_key: Option<String>,
    pub ttl: Option<Duration>,
    pub parent_id: Option<Uuid>,
    pub fanout: bool,
}

impl MailboxClient {
    pub async fn send(&self, mut draft: SendRequest) -> Result<Receipt, Error> {
        let (gateway, limits) = (&self.caller.gateway, self.caller.snapshot.config.limits);
        gateway.store.health()?;
        self.caller.charge()?;
        let other = draft.reply_to.as_ref().filter(|other| **other != self.mailbox);
        let reply_to = other.map(|other| self.agent_at(other, "reply_to")).transpose()?;
        let mut letter = self.first_of_chain(&mut draft, reply_to);
        if let Some(parent) = self.parent_letter(&draft).await? {
            if draft.parent_id.is_some() && is_answered_at(&parent, &draft.to) {
                let settler = self.settler(parent.envelope.id, None);
                let reply = gateway.broker.reply(settler, letter.body).await?;
                return Ok(Receipt::new(reply, None));
            }
            letter.envelope.parent_id = Some(parent.envelope.id);
            inherit(&mut letter, &Hop::of_letter(&parent, self.agent.as_ref()));
            let Envelope { thread_id, hop_count, .. } = parent.envelope;
            letter.envelope.thread_id = thread_id;
            letter.envelope.hop_count = hop_count + 1;
            letter.inherits_session = parent.inherits_session;
        } else if let Some(turn) = self.caller.own_turn(draft.thread_id.as_deref()).await? {
            inherit(&mut letter, &turn);
        }

        let envelope = &mut letter.envelope;
        check_hops(&envelope.trace, envelope.hop_count, limits.max_hops)?;
        let receivers = self.receivers(&draft, envelope)?;
        if let Some(reply_to) = reply_to {
            check_accepted(reply_to, &receivers)?;
        }
        let copies = match receivers.as_slice() {
            [only] if !draft.fanout && envelope.kind == Kind::Request => {
                envelope.to = only.address();
                envelope.trace.push(only.label.clone());
                check_circle(&envelope.trace)?;
                None
            }
            many => Some(many.iter().map(|each| (each.address(), each.label.clone())).collect()),
        };
        let once = draft.idempotency_key.as_deref();
        gateway.broker.send(Receipt::new(letter, copies), once, limits.mailbox as u64).await
    }

    fn first_of_chain(
        &self,
        draft: &mut SendRequest,
        reply_to: Option<&AgentEntry>,
    ) -> StoredMessage {
        let (id, now) = (new_id(), unix_millis());
        let prefix = session::prefix(self.caller.owner());
        let trace: Vec<_> = self.agent.iter().map(|agent| agent.label.clone()).collect();
        let envelope = Envelope {
            id,
            kind: if draft.to == "broadcast" { Kind::Announcement } else { Kind::Request },
            from: self.address(),
            to: draft.to.clone(),
            session_id: prefix + draft.thread_id.as_deref().unwrap_or(&id.to_string()),
            thread_id: draft.thread_id.clone(),
            correlation_id: draft.correlation_id.take().unwrap_or(id.to_string()),
            reply_to: reply_to.map_or(self.mailbox.clone(), AgentEntry::address),
            hop_count: trace.len(),
            trace,
            created_at: now,
            expires_at: now + draft.ttl.map_or(DAY_MS, |ttl| ttl.as_millis() as u64),
            ..Envelope::default()
        };
        StoredMessage::new(envelope, std::mem::take(&mut draft.body), Some(self.mailbox.clone()))
    }

    /// The one that the caller names, else the one that it has leased in the session that it names.
    async fn parent_letter(&self, draft: &SendRequest) -> Result<Option<StoredMessage>, Error> {
        let broker = &self.caller.gateway.broker;
        let Some(id) = draft.parent_id else {
            let Some(session) = draft.thread_id.as_ref().filter(|_| self.agent.is_some()) else {
                return Ok(None);
            };
            return broker.leased_in(&self.mailbox, session).await;
        };
        let is_own = |parent: &StoredMessage| {
            self.caller.key.is_none() || self.is_receiver(&parent.envelope)
        };
        let why = match broker.letter(id).await?.filter(is_own) {
            Some(parent) if parent.envelope.expires_at > unix_millis() => return Ok(Some(parent)),
            Some(_) => "The parent has expired, and a child cannot outlive it.",
            None => "`parent_id` is no message that you have received.",
        };
        Err(Error::invalid("parent_id", why))
    }

    fn agent_at(&self, address: &str, param: &str) -> Result<&AgentEntry, Error> {
        let forms = "`agent:<name>`; `to` also takes `cap.<capability>` and `broadcast`";
        let name = address.strip_prefix("agent:").filter(|name| !name.is_empty());
        let name =
            name.ok_or_else(|| Error::invalid(param, format!("`{param}` must be {forms}.")))?;
        self.caller.find(name).map_err(|error| Error { param: Some(param.into()), ..error })
    }

    /// A message to many passes over those who have had a part in it.
    fn receivers(
        &self,
        draft: &SendRequest,
        envelope: &Envelope,
    ) -> Result<Vec<&AgentEntry>, Error> {
        let is_new = |entry: &&AgentEntry| !envelope.trace.contains(&entry.label);
        if envelope.kind == Kind::Announcement {
            let mailboxes = self.caller.visible().filter(|each| each.config.mailbox.is_some());
            return Ok(mailboxes.filter(is_new).collect());
        }
        let Some(capability) = draft.to.strip_prefix(CAPABILITY_PREFIX) else {
            if draft.fanout {
                return Err(Error::invalid(
                    "fanout",
                    "`fanout` needs `to` to be `cap.<capability>`.",
                ));
            }
            return Ok(vec![self.agent_at(&draft.to, "to")?]);
        };
        let capable = self.caller.capable(capability, &envelope.session_id);
        let mut capable = capable.map_err(|error| Error { param: Some("to".into()), ..error })?;
        if !capable.iter().any(is_new) {
            check_circle(&[&envelope.trace[..], &[capable[0].label.clone()]].concat())?;
        }
        capable.retain(is_new);
        capable.truncate(if draft.fanout { usize::MAX } else { 1 });
        Ok(capable)
    }
}

/// Whether `address` is that of a request's sender, and the reply would go to that sender.
fn is_answered_at(StoredMessage { envelope, sender, .. }: &StoredMessage, address: &str) -> bool {
    envelope.kind == Kind::Request
        && sender.as_ref().is_none_or(|own| *own == envelope.reply_to)
        && (address == envelope.from || address == envelope.reply_to)
}

/// Replies come from the receivers, so `reply_to` must not let them past an `accept_from`.
fn check_accepted(reply_to: &AgentEntry, receivers: &[&AgentEntry]) -> Result<(), Error> {
    let Some(accepted) = &reply_to.config.accept_from else { return Ok(()) };
    let Some(refused) = receivers.iter().find(|each| !accepted.contains(&each.address())) else {
        return Ok(());
    };
    let message =
        format!("{} does not have {} in its `accept_from`.", reply_to.label, refused.label);
    Err(Error { code: ErrorCode::RouteDenied, ..Error::invalid("reply_to", message) })
}

fn inherit(letter: &mut StoredMessage, parent: &Hop) {
    let envelope = &mut letter.envelope;
    envelope.session_id.clone_from(&parent.session);
    envelope.trace.clone_from(&parent.trace);
    envelope.hop_count = parent.trace.len();
    envelope.expires_at = envelope.expires_at.min(parent.deadline);
    (letter.inherits_session, letter.end_user) = (true, parent.end_user.clone());
}
