//! What the store knows about a workspace: pins, preferences, inviters and bound threads.

use std::time::Duration;

use crate::store::{Bucket, EvictionClass, Expect, Key, Retention, Store};
use crate::stored::SlackRoute;
use crate::turn::{Error, TurnId, unix_now};

const DAY: u64 = 24 * 3600;
/// Never dropped to make room, and renewed by use.
const ROUTE: Retention =
    Retention { ttl: Duration::from_secs(90 * DAY), rank: EvictionClass::Kept };
const CLAIM: Retention = Retention { ttl: Duration::from_secs(DAY), rank: EvictionClass::Guard };

#[derive(Clone, Copy)]
pub enum Fact<'a> {
    /// A channel's agent.
    Pin(&'a str),
    /// Who invited the bot to a channel.
    Inviter(&'a str),
    /// A user's agent for direct messages.
    Preference(&'a str),
    /// The agent of a thread, by its session.
    Binding(&'a str),
}

pub struct Routes<'a> {
    pub store: &'a Store,
    pub team: &'a str,
}

impl Routes<'_> {
    pub async fn get(&self, fact: Fact<'_>) -> Result<Option<String>, Error> {
        self.store.health()?;
        let (record, expect) = self.store.get::<SlackRoute>(self.key(fact)).await?;
        let Some(mut record) = record else { return Ok(None) };
        if record.written + DAY < unix_now() {
            record.written = unix_now();
            self.store.put(self.key(fact), &record, ROUTE, expect).await?;
        }
        Ok(Some(record.value))
    }

    pub async fn set(&self, fact: Fact<'_>, value: Option<String>) -> Result<(), Error> {
        self.store.health()?;
        let Some(value) = value else { return self.store.delete(self.key(fact)).await };
        let record = SlackRoute { value, written: unix_now() };
        self.store.put(self.key(fact), &record, ROUTE, Expect::Anything).await.map(drop)
    }

    /// True once for each `event` of a channel, whichever gateway asks.
    pub async fn claim(&self, channel: &str, event: &str) -> Result<bool, Error> {
        self.store.health()?;
        let key = Key::new("slack event", &[self.team, channel, event].map(str::as_bytes));
        let claim = TurnId::new();
        Ok(self
            .store
            .put(key.within(Bucket::Results), &claim, CLAIM, Expect::Absent)
            .await?
            .is_some())
    }

    fn key(&self, fact: Fact<'_>) -> Key {
        let (kind, name) = match fact {
            Fact::Pin(channel) => ("slack pin", channel),
            Fact::Inviter(channel) => ("slack inviter", channel),
            Fact::Preference(user) => ("slack preference", user),
            Fact::Binding(session) => ("slack binding", session),
        };
        Key::new(kind, &[self.team, name].map(str::as_bytes)).within(Bucket::Routes)
    }
}
