//! Builds and sends a caller's message, checking its permissions and the limits on call chains.

use std::time::Duration;

use uuid::Uuid;

use super::{MailboxClient, Result};
use crate::agents::{AgentEntry, CAPABILITY_PREFIX};
use crate::broker::{DAY_MS, Envelope, SendReceipt, StoredMessage, new_id};
use crate::gateway::hops::{check_cycle, check_hops};
use crate::stored::Hop;
use crate::stored::MessageKind::{Announcement, Request};
use crate::turn::{Error, ErrorCode, unix_millis};

/// The fields that a sender chooses. Who the sender is comes from its key.
pub struct SendRequest {
    pub to: String,
    /// The body as JSON text.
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
    pub async fn send(&self, mut request: SendRequest) -> Result<SendReceipt> {
        let (gateway, limits) = (&self.caller.gateway, self.caller.snapshot.config.limits);
        gateway.store.health()?;
        self.caller.charge(None)?;
        let reply_to = request.reply_to.as_ref().filter(|address| **address != self.mailbox);
        let reply_to = reply_to.map(|address| self.agent_at(address, "reply_to")).transpose()?;
        let reply_address = reply_to.map_or(self.mailbox.clone(), AgentEntry::address);
        let mut message = self.new_message(&mut request, reply_address);
        if let Some(parent) = self.parent_message(&request).await? {
            if request.parent_id.is_some() && is_reply_address(&parent, &request.to) {
                let lease = self.lease_ref(parent.envelope.id, None);
                let reply = gateway.broker.reply(lease, message.body).await?;
                return Ok(SendReceipt::new(reply, None));
            }
            message.envelope.parent_id = Some(parent.envelope.id);
            inherit_from(&mut message, &Hop::of_message(&parent, self.agent.as_ref()));
            message.envelope.thread_id = parent.envelope.thread_id;
            message.envelope.hop_count = parent.envelope.hop_count + 1;
            message.inherits_session = parent.inherits_session;
        } else if let Some(turn) = self.caller.own_turn(request.thread_id.as_deref()).await? {
            inherit_from(&mut message, &turn);
        }

        let envelope = &mut message.envelope;
        check_hops(&envelope.trace, envelope.hop_count, limits.max_hops)?;
        let receivers = self.receivers(&request, envelope)?;
        if let Some(reply_to) = reply_to {
            check_accepted(reply_to, &receivers)?;
        }
        let copies = match receivers.as_slice() {
            [only] if !request.fanout && envelope.kind == Request => {
                envelope.to = only.address();
                envelope.trace.push(only.label.clone());
                check_cycle(&envelope.trace)?;
                None
            }
            many => Some(many.iter().map(|each| (each.address(), each.label.clone())).collect()),
        };
        let (receipt, limit) = (SendReceipt::new(message, copies), limits.mailbox as u64);
        gateway.broker.send(receipt, request.idempotency_key.as_deref(), limit).await
    }

    /// The message, before it inherits anything from a parent.
    fn new_message(&self, request: &mut SendRequest, reply_to: String) -> StoredMessage {
        let (id, now) = (new_id(), unix_millis());
        let prefix = self.caller.owner.session_prefix();
        let trace: Vec<_> = self.agent.iter().map(|agent| agent.label.clone()).collect();
        let envelope = Envelope {
            id,
            kind: if request.to == "broadcast" { Announcement } else { Request },
            from: self.address(),
            to: request.to.clone(),
            session_id: prefix + request.thread_id.as_deref().unwrap_or(&id.to_string()),
            thread_id: request.thread_id.clone(),
            correlation_id: request.correlation_id.take().unwrap_or(id.to_string()),
            reply_to,
            hop_count: trace.len(),
            trace,
            created_at: now,
            expires_at: now + request.ttl.map_or(DAY_MS, |ttl| ttl.as_millis() as u64),
            ..Envelope::default()
        };
        let body = std::mem::take(&mut request.body);
        StoredMessage {
            end_user: self.caller.person().map(|person| person.subject.clone()),
            ..StoredMessage::new(envelope, body, Some(self.mailbox.clone()), self.caller.tenant)
        }
    }

    /// The message named by `parent_id`, else the one leased in the session that `thread_id` names.
    async fn parent_message(&self, request: &SendRequest) -> Result<Option<StoredMessage>> {
        let broker = &self.caller.gateway.broker;
        let Some(id) = request.parent_id else {
            let session = request.thread_id.as_ref().filter(|_| self.agent.is_some());
            let Some(session) = session else { return Ok(None) };
            return broker.leased_message(&self.mailbox, session).await;
        };
        let was_received = |parent: &StoredMessage| {
            self.caller.credential.is_none() || self.is_receiver(&parent.envelope)
        };
        let reason = match broker.message(id).await?.filter(was_received) {
            Some(parent) if parent.envelope.expires_at > unix_millis() => return Ok(Some(parent)),
            Some(_) => "The parent has expired, and a child cannot outlive it.",
            None => "`parent_id` is no message that you have received.",
        };
        Err(Error::invalid("parent_id", reason))
    }

    fn agent_at(&self, address: &str, param: &str) -> Result<&AgentEntry> {
        let forms = "`agent:<name>`; `to` also takes `cap.<capability>` and `broadcast`";
        let name = address.strip_prefix("agent:").filter(|name| !name.is_empty());
        let name =
            name.ok_or_else(|| Error::invalid(param, format!("`{param}` must be {forms}.")))?;
        self.caller.find(name).map_err(|error| Error { param: Some(param.into()), ..error })
    }

    /// A broadcast or a capability skips agents that are already in the message's trace.
    fn receivers(&self, request: &SendRequest, envelope: &Envelope) -> Result<Vec<&AgentEntry>> {
        let not_in_trace = |entry: &&AgentEntry| !envelope.trace.contains(&entry.label);
        if envelope.kind == Announcement {
            let mailboxes = self.caller.visible().filter(|each| each.config.mailbox.is_some());
            return Ok(mailboxes.filter(not_in_trace).collect());
        }
        let Some(capability) = request.to.strip_prefix(CAPABILITY_PREFIX) else {
            if request.fanout {
                let reason = "`fanout` needs `to` to be `cap.<capability>`.";
                return Err(Error::invalid("fanout", reason));
            }
            return Ok(vec![self.agent_at(&request.to, "to")?]);
        };
        let capable = self.caller.capable(capability, &envelope.session_id);
        let mut capable = capable.map_err(|error| Error { param: Some("to".into()), ..error })?;
        if !capable.iter().any(not_in_trace) {
            check_cycle(&[&envelope.trace[..], &[capable[0].label.clone()]].concat())?;
        }
        capable.retain(not_in_trace);
        capable.truncate(if request.fanout { usize::MAX } else { 1 });
        Ok(capable)
    }
}

/// Whether a message to `address` counts as the reply to this request: it goes to its sender.
fn is_reply_address(request: &StoredMessage, address: &str) -> bool {
    let StoredMessage { envelope, sender_mailbox, .. } = request;
    envelope.kind == Request
        && sender_mailbox.as_ref().is_none_or(|mailbox| *mailbox == envelope.reply_to)
        && (address == envelope.from || address == envelope.reply_to)
}

/// Replies come from the receivers, so `reply_to` must not bypass that agent's `accept_from`.
fn check_accepted(reply_to: &AgentEntry, receivers: &[&AgentEntry]) -> Result<()> {
    let Some(accepted) = &reply_to.config.accept_from else { return Ok(()) };
    let refused = receivers.iter().find(|each| !accepted.contains(&each.address()));
    let Some(refused) = refused else { return Ok(()) };
    let reason =
        format!("{} does not have {} in its `accept_from`.", reply_to.label, refused.label);
    Err(Error { code: ErrorCode::RouteDenied, ..Error::invalid("reply_to", reason) })
}

fn inherit_from(message: &mut StoredMessage, parent: &Hop) {
    let envelope = &mut message.envelope;
    envelope.session_id.clone_from(&parent.session);
    envelope.trace.clone_from(&parent.trace);
    envelope.hop_count = parent.trace.len();
    envelope.expires_at = envelope.expires_at.min(parent.deadline);
    (message.inherits_session, message.end_user) = (true, parent.end_user.clone());
}
