//! Joins the broker to keys and agents: who may send what, and turns as messages and back.

mod send;
mod work;

use std::time::Duration;

use futures_util::future::try_join_all;
use uuid::Uuid;

use super::Caller;
use crate::agents::AgentEntry;
use crate::broker::{Envelope, ReceiveOptions, Settler, StoredMessage, no_such_message};
use crate::config::MailboxKind;
use crate::telemetry::MailboxGauges;
use crate::turn::{Error, ErrorCode, key_address, unix_millis};

pub use send::SendRequest;
pub use work::keep_working;

/// The name of the one caller that there is without keys.
const ANONYMOUS: &str = "anonymous";

/// A caller, as the broker knows it.
pub struct MailboxClient {
    pub caller: Caller,
    /// The agent that it is.
    agent: Option<AgentEntry>,
    /// Where its replies go, and what it reads.
    mailbox: String,
}

/// What a receiver asks for.
pub struct ReceiveRequest {
    pub consumer: Option<String>,
    pub correlation_id: Option<String>,
    pub limit: usize,
    pub wait: Duration,
    pub lease: Duration,
}

impl Caller {
    /// With no keys, a caller may be any mailbox `agent`.
    pub fn mailbox_client(self, agent: Option<&str>) -> Result<MailboxClient, Error> {
        let caller = self.beyond_chat();
        let own = caller.acts_as().cloned();
        let agent = match agent {
            None => own,
            Some(name) if caller.key.is_none() => Some(caller.find(name)?.clone()),
            Some(name) if own.as_ref().is_some_and(|own| own.name().answers_to(name)) => own,
            Some(_) => {
                return Err(Error::new(
                    ErrorCode::RouteDenied,
                    "A key reads only its own mailbox.",
                ));
            }
        };
        let mailbox = match agent.as_ref().filter(|agent| agent.config.mailbox.is_some()) {
            Some(agent) => agent.address(),
            None => caller.key_mailbox(),
        };
        Ok(MailboxClient { caller, agent, mailbox })
    }

    pub(super) fn key_mailbox(&self) -> String {
        key_address(self.owner().unwrap_or(ANONYMOUS))
    }

    /// The mailboxes that the caller may know of.
    fn addresses(&self) -> Vec<String> {
        let entries = self.snapshot.directory.entries.iter();
        let keys = self.snapshot.config.keys.iter().map(|key| &*key.name);
        let (agents, keys): (Vec<_>, Vec<_>) = match self.is_admin() {
            true => {
                (entries.collect(), keys.chain(self.key.is_none().then_some(ANONYMOUS)).collect())
            }
            false => {
                (self.visible().chain(self.acts_as()).collect(), self.owner().into_iter().collect())
            }
        };
        agents
            .into_iter()
            .map(AgentEntry::address)
            .chain(keys.into_iter().map(key_address))
            .collect()
    }

    /// Nothing while the store is down, so that the other metrics still show.
    pub async fn mailboxes(&self) -> Vec<MailboxGauges> {
        let now = async |address: String| {
            self.gateway.store.health()?;
            let (open, dead) = self.gateway.broker.depth(&address).await?;
            let age = open.oldest.map_or(0, |oldest| unix_millis().saturating_sub(oldest)) / 1000;
            Ok::<_, Error>(MailboxGauges { address, depth: open.entries, age, dead })
        };
        try_join_all(self.addresses().into_iter().map(now)).await.unwrap_or_default()
    }
}

impl MailboxClient {
    fn address(&self) -> String {
        self.agent.as_ref().map_or(self.mailbox.clone(), AgentEntry::address)
    }

    /// A remote or hosted agent gets requests at its own address, and replies at its key's.
    fn is_receiver(&self, envelope: &Envelope) -> bool {
        envelope.to == self.mailbox || envelope.to == self.address()
    }

    pub async fn receive(&self, wish: ReceiveRequest) -> Result<Vec<StoredMessage>, Error> {
        let config = self.agent.as_ref().map(|agent| &agent.config);
        let is_topic = config.is_some_and(|config| config.mailbox == Some(MailboxKind::Topic));
        if is_topic && wish.consumer.is_none() {
            return Err(Error::invalid("consumer", "This mailbox is a topic. Name a `consumer`."));
        }
        let terms = ReceiveOptions {
            mailbox: &self.mailbox,
            consumer: wish.consumer.as_deref().filter(|_| is_topic),
            correlation_id: wish.correlation_id.as_deref(),
            limit: wish.limit,
            wait: wish.wait,
            lease: wish.lease,
            most_deliveries: u32::try_from(self.caller.snapshot.config.limits.deliveries)
                .unwrap_or(u32::MAX),
            calls_agents: config.is_some_and(|config| !config.subagents.is_empty()),
        };
        self.caller.gateway.store.health()?;
        if let Some(own) = self.agent.as_ref().filter(|own| own.address() == self.mailbox) {
            own.agent.note_receive();
        }
        self.caller.gateway.broker.receive(&terms).await
    }

    pub fn settler(&self, id: Uuid, delivery: Option<u32>) -> Settler<'_> {
        Settler { id, mailbox: self.caller.key.as_ref().map(|_| &*self.mailbox), delivery }
    }

    /// For its sender, its receiver, and an admin.
    pub async fn letter(&self, id: Uuid) -> Result<StoredMessage, Error> {
        let is_own = |StoredMessage { envelope, .. }: &StoredMessage| {
            self.caller.is_admin() || self.is_receiver(envelope) || envelope.from == self.address()
        };
        self.caller.gateway.broker.letter(id).await?.filter(is_own).ok_or_else(no_such_message)
    }

    pub async fn dead(&self, most: usize) -> Result<Vec<StoredMessage>, Error> {
        self.check_admin()?;
        let mut dead = Vec::new();
        for mailbox in self.caller.addresses() {
            dead.extend(self.caller.gateway.broker.dead(&mailbox, most - dead.len()).await?);
        }
        Ok(dead)
    }

    /// An admin can also acknowledge a dead message, which drops it.
    pub async fn ack(&self, settler: Settler<'_>) -> Result<StoredMessage, Error> {
        let broker = &self.caller.gateway.broker;
        match broker.ack(settler).await {
            Err(refusal) if self.caller.is_admin() => {
                broker.drop_dead(settler.id, &self.address()).await?.ok_or(refusal)
            }
            result => result,
        }
    }

    pub async fn requeue(&self, id: Uuid) -> Result<StoredMessage, Error> {
        self.check_admin()?;
        self.caller.gateway.broker.requeue(id, &self.address()).await
    }

    fn check_admin(&self) -> Result<(), Error> {
        let refusal =
            || Error::new(ErrorCode::RouteDenied, "Dead messages need a key with `admin: true`.");
        self.caller.is_admin().then_some(()).ok_or_else(refusal)
    }
}
