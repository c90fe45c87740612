//! A message as it is stored, and how its state changes. Times are in Unix milliseconds.

use std::time::Duration;

use uuid::Uuid;

use super::envelope::{Envelope, Kind, derived_id};
use crate::digest::Digest;
use crate::store::{EvictionClass, Retention};
pub use crate::stored::{Audit, State, StoredMessage};
use crate::turn::{Error, unix_millis};

pub const DAY_MS: u64 = 24 * 3600 * 1000;
/// The longest that a message may wait, and how long a dead one is kept.
pub const WEEK_MS: u64 = 7 * DAY_MS;
const AUDIT_ENTRIES: usize = 32;

impl StoredMessage {
    pub fn new(envelope: Envelope, body: String, sender: Option<String>) -> Self {
        let by = Some(envelope.from.clone());
        let audit = vec![Audit { at: envelope.created_at, event: "sent".into(), by }];
        Self { envelope, body, sender, audit, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Queued | State::Leased)
    }

    pub(super) fn is_of_turn(&self) -> bool {
        self.sender.is_none() && !self.envelope.is_reply()
    }

    /// The mailbox, or one consumer's part of it.
    pub(super) fn queue(&self) -> String {
        super::queue_name(&self.envelope.to, self.consumer.as_deref())
    }

    /// A request has one reply, be that an answer or a failure. A turn takes the first of any copy.
    pub(super) fn reply_id(&self) -> Uuid {
        let of_turn = self.envelope.copy_of.filter(|_| self.is_of_turn());
        derived_id(of_turn.unwrap_or(self.envelope.id), &format!("reply {}", self.life))
    }

    pub(super) fn reply(&self, kind: Kind, to: &str, body: String) -> Self {
        let envelope = self.envelope.answer(self.reply_id(), kind, to, DAY_MS);
        let (inherits_session, end_user) = (self.inherits_session, self.end_user.clone());
        Self {
            inherits_session,
            end_user,
            digest: Some(Digest::of([&body])),
            ..Self::new(envelope, body, None)
        }
    }

    pub(super) fn note(&mut self, event: impl Into<String>, by: Option<&str>) {
        if self.audit.len() >= AUDIT_ENTRIES {
            self.audit.remove(1);
        }
        self.audit.push(Audit { at: unix_millis(), event: event.into(), by: by.map(Into::into) });
        self.changed = true;
    }

    /// Applies what time has done to it.
    pub(super) fn review(&mut self) {
        let now = unix_millis();
        if self.is_open() && now >= self.envelope.expires_at {
            let why = match self.deliveries {
                0 => "The message expired before anyone took it.",
                _ => "The message expired while it was being worked on.",
            };
            match self.is_copied() {
                true => self.end(State::Done, None),
                false => self.fail(State::Expired, "expired", why),
            }
        } else if self.state == State::Leased && now >= self.until {
            self.note("lease ran out", None);
            self.release(now);
        }
    }

    /// A topic's own message is never leased, and counts its consumers.
    pub(super) fn is_copied(&self) -> bool {
        self.state == State::Queued && self.deliveries > 0 && self.most_deliveries == 0
    }

    pub(super) fn release(&mut self, until: u64) {
        if self.deliveries < self.most_deliveries {
            (self.state, self.until) = (State::Queued, until);
            return;
        }
        let why = match self.deliveries {
            1 => "The message was delivered once and got no answer. It may have been acted on."
                .into(),
            count => format!("The message was delivered {count} times, and never acknowledged."),
        };
        self.fail(State::Dead, "dead", &why);
    }

    pub(super) fn fail_with(&mut self, error: &Error) {
        self.note(error.code.as_str(), None);
        self.fail(State::Dead, error.code.as_str(), &error.message);
    }

    pub(super) fn fail(&mut self, state: State, code: &str, why: &str) {
        self.failure = Some((code.into(), why.into()));
        self.end(state, None);
    }

    pub(super) fn end(&mut self, state: State, by: Option<&str>) {
        (self.state, self.until) = (state, unix_millis());
        self.note(<&str>::from(state), by);
        if state != State::Dead {
            self.body = String::new();
        }
    }

    /// A message that ended while it waited in its thread still leads to the one before it.
    pub(super) fn keep(&self) -> Retention {
        let (rank, until) = match self.state {
            State::Queued | State::Leased => {
                (EvictionClass::Kept, self.envelope.expires_at + WEEK_MS)
            }
            _ if self.state == State::Dead || self.after.is_some() => {
                (EvictionClass::Kept, self.until + WEEK_MS)
            }
            State::Done | State::Expired | State::Dead => (EvictionClass::Low, self.until + DAY_MS),
        };
        Retention { rank, ttl: Duration::from_millis(until.saturating_sub(unix_millis())) }
    }
}
