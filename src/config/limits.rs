//! The limits that can be set. `docs/operations.md` lists them beside the fixed ones.

use std::time::Duration;

use anyhow::Result;

use super::reader::{SectionKeys, Value};

const KEYS: SectionKeys = SectionKeys {
    known: "body messages header_time body_time write_time connections open_turns agent_event \
            answer store max_hops message_body mailbox deliveries",
    vystak: "",
    strict: true,
};

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub body: usize,
    /// Chat messages in one request.
    pub messages: usize,
    /// Also the idle timeout of a connection, so its default exceeds load balancers' usual 60 s.
    pub header_time: Duration,
    pub body_time: Duration,
    pub write_time: Duration,
    pub connections: usize,
    pub open_turns: usize,
    /// Its default exceeds `body`, because agents echo the user's message in their first event.
    pub agent_event: usize,
    pub answer: usize,
    pub store: usize,
    pub max_hops: usize,
    pub message_body: usize,
    /// Messages in one mailbox.
    pub mailbox: usize,
    /// How many times a message is delivered before it goes to the dead letters.
    pub deliveries: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: 32 << 20,
            messages: 10_000,
            header_time: Duration::from_secs(75),
            body_time: Duration::from_secs(120),
            write_time: Duration::from_secs(60),
            connections: 20_000,
            open_turns: 10_000,
            agent_event: 64 << 20,
            answer: 32 << 20,
            store: 2 << 30,
            max_hops: 8,
            message_body: 1 << 20,
            mailbox: 100_000,
            deliveries: 5,
        }
    }
}

impl Limits {
    pub(super) fn read(value: Value<'_>) -> Result<Self> {
        let (section, mut limits) = (value.section(&[&KEYS])?, Self::default());
        section.set("body", &mut limits.body, Value::size)?;
        section.set("messages", &mut limits.messages, Value::count)?;
        section.set("header_time", &mut limits.header_time, Value::duration)?;
        section.set("body_time", &mut limits.body_time, Value::duration)?;
        section.set("write_time", &mut limits.write_time, Value::duration)?;
        section.set("connections", &mut limits.connections, Value::count)?;
        section.set("open_turns", &mut limits.open_turns, Value::count)?;
        section.set("agent_event", &mut limits.agent_event, Value::size)?;
        section.set("answer", &mut limits.answer, Value::size)?;
        section.set("store", &mut limits.store, Value::size)?;
        section.set("max_hops", &mut limits.max_hops, Value::count)?;
        section.set("message_body", &mut limits.message_body, Value::size)?;
        section.set("mailbox", &mut limits.mailbox, Value::count)?;
        section.set("deliveries", &mut limits.deliveries, Value::count)?;
        Ok(limits)
    }

    /// The limits that a reload cannot change.
    pub fn fixed_at_start(&self) -> impl PartialEq + use<> {
        (self.header_time, self.write_time, self.connections, self.store)
    }
}
