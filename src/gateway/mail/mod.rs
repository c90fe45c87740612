//! Joins the broker to keys and agents: who may send what, and turns as messages and back.

mod chat;
mod send;
mod work;

use std::time::Duration;

use futures_util::future::try_join_all;
use uuid::Uuid;

use super::Access;
use crate::agents::Listing;
use crate::broker::{Envelope, Letter, Settler, Terms, no_such_message};
use crate::config::Mailbox;
use crate::telemetry::MailboxNow;
use crate::turn::{Code, Error, key_address, unix_millis};

pub use chat::ask_mailbox;
pub use send::Draft;
pub use work::keep_working;

/// The name of the one caller that there is without keys.
const ANONYMOUS: &str = "anonymous";

/// A caller, as the broker knows it.
pub struct Correspondent {
    pub access: Access,
    /// The agent that it is.
    agent: Option<Listing>,
    /// Where its replies go, and what it reads.
    mailbox: String,
}

/// What a receiver asks for.
pub struct Wish {
    pub consumer: Option<String>,
    pub correlation_id: Option<String>,
    pub limit: usize,
    pub wait: Duration,
    pub lease: Duration,
}

impl Access {
    /// With no keys, a caller may be any mailbox `agent`.
    pub fn correspondent(self, agent: Option<&str>) -> Result<Correspondent, Error> {
        let access = self.beyond_chat();
        let own = access.acts_as().cloned();
        let agent = match agent {
            None => own,
            Some(name) if access.key.is_none() => Some(access.find(name)?.clone()),
            Some(name) if own.as_ref().is_some_and(|own| own.name().answers_to(name)) => own,
            Some(_) => {
                return Err(Error::new(Code::RouteDenied, "A key reads only its own mailbox."));
            }
        };
        let mailbox = match agent.as_ref().filter(|agent| agent.agent.config.mailbox.is_some()) {
            Some(agent) => agent.address(),
            None => access.key_mailbox(),
        };
        Ok(Correspondent { access, agent, mailbox })
    }

    fn key_mailbox(&self) -> String {
        key_address(self.owner().unwrap_or(ANONYMOUS))
    }

    /// The mailboxes that the caller may know of.
    fn addresses(&self) -> Vec<String> {
        let listings = self.setup.directory.listings.iter();
        let keys = self.setup.config.keys.iter().map(|key| &*key.name);
        let (agents, keys): (Vec<_>, Vec<_>) = match self.is_admin() {
            true => {
                (listings.collect(), keys.chain(self.key.is_none().then_some(ANONYMOUS)).collect())
            }
            false => {
                (self.visible().chain(self.acts_as()).collect(), self.owner().into_iter().collect())
            }
        };
        agents.into_iter().map(Listing::address).chain(keys.into_iter().map(key_address)).collect()
    }

    /// Nothing while the store is down, so that the other metrics still show.
    pub async fn mailboxes(&self) -> Vec<MailboxNow> {
        let now = async |address: String| {
            self.gateway.store.health()?;
            let (open, dead) = self.gateway.broker.depth(&address).await?;
            let age = open.oldest.map_or(0, |oldest| unix_millis().saturating_sub(oldest)) / 1000;
            Ok::<_, Error>(MailboxNow { address, depth: open.entries, age, dead })
        };
        try_join_all(self.addresses().into_iter().map(now)).await.unwrap_or_default()
    }
}

impl Correspondent {
    fn address(&self) -> String {
        self.agent.as_ref().map_or(self.mailbox.clone(), Listing::address)
    }

    /// A remote or hosted agent gets requests at its own address, and replies at its key's.
    fn is_receiver(&self, envelope: &Envelope) -> bool {
        envelope.to == self.mailbox || envelope.to == self.address()
    }

    pub async fn receive(&self, wish: Wish) -> Result<Vec<Letter>, Error> {
        let config = self.agent.as_ref().map(|agent| &agent.agent.config);
        let is_topic = config.is_some_and(|config| config.mailbox == Some(Mailbox::Topic));
        if is_topic && wish.consumer.is_none() {
            return Err(Error::invalid("consumer", "This mailbox is a topic. Name a `consumer`."));
        }
        let terms = Terms {
            mailbox: &self.mailbox,
            consumer: wish.consumer.as_deref().filter(|_| is_topic),
            correlation_id: wish.correlation_id.as_deref(),
            limit: wish.limit,
            wait: wish.wait,
            lease: wish.lease,
            most_deliveries: u32::try_from(self.access.setup.config.limits.deliveries)
                .unwrap_or(u32::MAX),
            calls_agents: config.is_some_and(|config| !config.subagents.is_empty()),
        };
        self.access.gateway.store.health()?;
        if let Some(own) = self.agent.as_ref().filter(|own| own.address() == self.mailbox) {
            own.agent.note_poll();
        }
        self.access.gateway.broker.receive(&terms).await
    }

    pub fn settler(&self, id: Uuid, delivery: Option<u32>) -> Settler<'_> {
        Settler { id, mailbox: self.access.key.as_ref().map(|_| &*self.mailbox), delivery }
    }

    /// For its sender, its receiver, and an admin.
    pub async fn letter(&self, id: Uuid) -> Result<Letter, Error> {
        let is_own = |Letter { envelope, .. }: &Letter| {
            self.access.is_admin() || self.is_receiver(envelope) || envelope.from == self.address()
        };
        self.access.gateway.broker.letter(id).await?.filter(is_own).ok_or_else(no_such_message)
    }

    pub async fn dead(&self, most: usize) -> Result<Vec<Letter>, Error> {
        self.check_admin()?;
        let mut dead = Vec::new();
        for mailbox in self.access.addresses() {
            dead.extend(self.access.gateway.broker.dead(&mailbox, most - dead.len()).await?);
        }
        Ok(dead)
    }

    /// An admin can also acknowledge a dead message, which drops it.
    pub async fn ack(&self, settler: Settler<'_>) -> Result<Letter, Error> {
        let broker = &self.access.gateway.broker;
        match broker.ack(settler).await {
            Err(refusal) if self.access.is_admin() => {
                broker.drop_dead(settler.id, &self.address()).await?.ok_or(refusal)
            }
            result => result,
        }
    }

    pub async fn requeue(&self, id: Uuid) -> Result<Letter, Error> {
        self.check_admin()?;
        self.access.gateway.broker.requeue(id, &self.address()).await
    }

    fn check_admin(&self) -> Result<(), Error> {
        let refusal =
            || Error::new(Code::RouteDenied, "Dead messages need a key with `admin: true`.");
        self.access.is_admin().then_some(()).ok_or_else(refusal)
    }
}
