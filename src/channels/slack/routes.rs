//! A workspace's stored routes, which decide the agent for a channel, a user or a thread.

use std::time::Duration;

use super::Result;
use crate::share::Tenant;
use crate::store::{Bucket, Key, Retention, Store, WriteIf};
use crate::stored::SlackRoute;
use crate::turn::{TurnId, unix_now};

const DAY_SECONDS: u64 = 24 * 3600;
/// A route that is read is renewed, at most once a day.
const ROUTE: Retention =
    Retention::never_evicted(Tenant::NONE, Duration::from_secs(90 * DAY_SECONDS));
const CLAIM: Retention = Retention::coordination(Tenant::NONE, Duration::from_secs(DAY_SECONDS));

#[derive(Clone, Copy)]
pub enum RouteKey<'a> {
    ChannelAgent(&'a str),
    /// Who invited the bot to a channel.
    Inviter(&'a str),
    /// A user's agent for direct messages.
    PreferredAgent(&'a str),
    /// The agent of a thread, by its session.
    ThreadAgent(&'a str),
}

pub struct Routes<'a> {
    pub store: &'a Store,
    pub team: &'a str,
}

impl Routes<'_> {
    pub async fn get(&self, route: RouteKey<'_>) -> Result<Option<String>> {
        self.store.health()?;
        let (record, condition) = self.store.get::<SlackRoute>(self.key(route)).await?;
        let Some(mut record) = record else { return Ok(None) };
        if record.written + DAY_SECONDS < unix_now() {
            record.written = unix_now();
            self.store.put(self.key(route), &record, ROUTE, condition).await?;
        }
        Ok(Some(record.value))
    }

    pub async fn set(&self, route: RouteKey<'_>, value: Option<String>) -> Result<()> {
        self.store.health()?;
        let Some(value) = value else { return self.store.delete(self.key(route)).await };
        let record = SlackRoute { value, written: unix_now() };
        self.store.put(self.key(route), &record, ROUTE, WriteIf::Always).await.map(drop)
    }

    /// Claims an event for this gateway. Of all the gateways that ask, exactly one gets true.
    pub async fn claim(&self, channel: &str, event: &str) -> Result<bool> {
        self.store.health()?;
        let key = Key::new("slack event", &[self.team, channel, event].map(str::as_bytes));
        let key = key.in_bucket(Bucket::Results);
        Ok(self.store.put(key, &TurnId::new(), CLAIM, WriteIf::Absent).await?.is_some())
    }

    fn key(&self, route: RouteKey<'_>) -> Key {
        let (kind, name) = match route {
            RouteKey::ChannelAgent(channel) => ("slack pin", channel),
            RouteKey::Inviter(channel) => ("slack inviter", channel),
            RouteKey::PreferredAgent(user) => ("slack preference", user),
            RouteKey::ThreadAgent(session) => ("slack binding", session),
        };
        Key::new(kind, &[self.team, name].map(str::as_bytes)).in_bucket(Bucket::Routes)
    }
}
