//! The state changes of a stored message. Times are in Unix milliseconds.

use std::time::Duration;

use uuid::Uuid;

use super::envelope::derived_id;
use super::{Envelope, MessageKind, MessageState, StoredMessage};
use crate::digest::Digest;
use crate::share::Tenant;
use crate::store::{EvictionClass, Retention};
use crate::stored::AuditEvent;
use crate::turn::unix_millis;

pub const DAY_MS: u64 = 24 * 3600 * 1000;
/// The longest time to live of a message, and how long a dead letter is kept.
pub const WEEK_MS: u64 = 7 * DAY_MS;
const MAX_AUDIT_EVENTS: usize = 32;

impl StoredMessage {
    pub fn new(
        envelope: Envelope,
        body: String,
        sender_mailbox: Option<String>,
        tenant: Tenant,
    ) -> Self {
        let by = Some(envelope.from.clone());
        let audit = vec![AuditEvent { at: envelope.created_at, event: "sent".into(), by }];
        Self { envelope, body, sender_mailbox, tenant, audit, ..Self::default() }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, MessageState::Queued | MessageState::Leased)
    }

    /// Whether this is the request of a turn at a mailbox agent, which waits for the reply.
    pub(super) fn is_from_turn(&self) -> bool {
        self.sender_mailbox.is_none() && !self.envelope.is_reply()
    }

    /// The name of its queue: the mailbox, or for a topic's copy the consumer's queue.
    pub(super) fn queue(&self) -> String {
        super::queue_name(&self.envelope.to, self.consumer.as_deref())
    }

    /// The id of its only reply. All copies of a turn's request share it, so the first reply wins.
    pub(super) fn reply_id(&self) -> Uuid {
        let original = self.envelope.copy_of.filter(|_| self.is_from_turn());
        derived_id(original.unwrap_or(self.envelope.id), &format!("reply {}", self.requeues))
    }

    /// A reply returns to the caller, so it shortens the trace and does not count as a hop.
    pub(super) fn new_reply(&self, kind: MessageKind, to: &str, body: String) -> Self {
        let (request, now) = (&self.envelope, unix_millis());
        let mut envelope = Envelope {
            id: self.reply_id(),
            kind,
            from: request.to.clone(),
            to: to.into(),
            reply_to: request.to.clone(),
            parent_id: Some(request.id),
            copy_of: None,
            created_at: now,
            expires_at: now + DAY_MS,
            ..request.clone()
        };
        envelope.trace.pop();
        let (inherits_session, end_user) = (self.inherits_session, self.end_user.clone());
        let digest = Some(Digest::of([&body]));
        Self { inherits_session, end_user, digest, ..Self::new(envelope, body, None, self.tenant) }
    }

    pub(super) fn add_audit(&mut self, event: &str, by: Option<&str>) {
        if self.audit.len() >= MAX_AUDIT_EVENTS {
            self.audit.remove(1);
        }
        let (event, by) = (event.into(), by.map(Into::into));
        self.audit.push(AuditEvent { at: unix_millis(), event, by });
        self.dirty = true;
    }

    /// Ends the message if it has expired, or else ends its lease if that has.
    pub(super) fn apply_timeouts(&mut self) {
        let now = unix_millis();
        if self.is_pending() && now >= self.envelope.expires_at {
            let reason = match self.deliveries {
                0 => "The message expired before anyone took it.",
                _ => "The message expired while it was being worked on.",
            };
            match self.has_topic_copies() {
                true => self.end(MessageState::Done, None),
                false => self.fail(MessageState::Expired, "expired", reason),
            }
        } else if self.state == MessageState::Leased && now >= self.until {
            self.add_audit("lease ran out", None);
            self.end_lease(now);
        }
    }

    /// Whether this is a topic's original, which is never leased, and some consumer has a copy.
    pub(super) fn has_topic_copies(&self) -> bool {
        self.state == MessageState::Queued && self.deliveries > 0 && self.max_deliveries == 0
    }

    /// Queues the message for delivery from `until` on, or after its last delivery makes it dead.
    pub(super) fn end_lease(&mut self, until: u64) {
        if self.deliveries < self.max_deliveries {
            (self.state, self.until) = (MessageState::Queued, until);
            return;
        }
        let reason = match self.deliveries {
            1 => "The message was delivered once and got no answer. It may have been acted on."
                .into(),
            count => format!("The message was delivered {count} times, and never acknowledged."),
        };
        self.fail(MessageState::Dead, "dead", &reason);
    }

    pub(super) fn fail(&mut self, state: MessageState, code: &str, reason: &str) {
        self.failure = Some((code.into(), reason.into()));
        self.end(state, None);
    }

    pub(super) fn end(&mut self, state: MessageState, by: Option<&str>) {
        (self.state, self.until) = (state, unix_millis());
        self.add_audit(state.into(), by);
        if state != MessageState::Dead {
            self.body = String::new();
        }
    }

    /// A message that ended unleased is kept for its `predecessor`, which its successor must check.
    pub(super) fn retention(&self) -> Retention {
        let (eviction, until) = if self.is_pending() {
            (EvictionClass::NeverEvicted, self.envelope.expires_at + WEEK_MS)
        } else if self.state == MessageState::Dead || self.predecessor.is_some() {
            (EvictionClass::NeverEvicted, self.until + WEEK_MS)
        } else {
            (EvictionClass::Low, self.until + DAY_MS)
        };
        let ttl = Duration::from_millis(until.saturating_sub(unix_millis()));
        Retention { tenant: self.tenant, ttl, eviction }
    }

    /// For a record that goes with this message, such as an index entry, and that must last as well.
    pub(super) fn keep_for(&self, millis: u64) -> Retention {
        Retention::never_evicted(self.tenant, Duration::from_millis(millis))
    }
}
