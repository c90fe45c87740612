//! Who a caller is, and which agents it may reach.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::{Gateway, Setup};
use crate::agents::{self, Listing};
use crate::auth::Key;
use crate::config::SLACK_CALLER;
use crate::digest::Digest;
use crate::turn::{AgentName, Code, Error, key_address};

/// The gateway as one caller may use it.
#[derive(Clone)]
pub struct Access {
    pub gateway: Arc<Gateway>,
    pub setup: Arc<Setup>,
    /// `None` if no keys are configured, or the caller is a hosted agent or Slack.
    pub key: Option<Arc<Key>>,
    /// Where the agent that the caller is stands in the directory.
    agent: Option<usize>,
    door: Door,
}

/// How a caller has come in. Unless it is an agent, that decides what is on offer.
#[derive(Clone, Copy, PartialEq)]
enum Door {
    Chat,
    /// The routes by which agents call agents.
    Peers,
    Slack,
}

impl Gateway {
    pub fn access(self: &Arc<Self>, secret: Option<&[u8]>) -> Result<Access, Error> {
        let setup = self.setup();
        let key = setup.keys.identify(secret)?;
        let agent = key.as_ref().and_then(|key| setup.position(key.config.acts_as.as_ref()?));
        Ok(Access { gateway: self.clone(), key, agent, door: Door::Chat, setup })
    }

    pub fn access_for_slack(self: &Arc<Self>) -> Access {
        Access { door: Door::Slack, ..Access::of_broker(self) }
    }
}

impl Setup {
    fn position(&self, name: &AgentName) -> Option<usize> {
        self.directory.listings.iter().position(|listing| listing.name() == name)
    }
}

impl Access {
    /// For turns whose right to reach their agent was checked when they were sent as messages.
    pub(super) fn of_broker(gateway: &Arc<Gateway>) -> Self {
        Self {
            gateway: gateway.clone(),
            setup: gateway.setup(),
            key: None,
            agent: None,
            door: Door::Peers,
        }
    }

    pub fn beyond_chat(self) -> Self {
        Self { door: Door::Peers, ..self }
    }

    /// A hosted agent's own calls count against no key: the turn that makes them has.
    pub(super) fn as_agent(&self, listing: &Listing) -> Self {
        Self {
            key: None,
            door: Door::Peers,
            agent: self.setup.position(listing.name()),
            ..self.clone()
        }
    }

    /// The key's name, or `slack`. Whatever is stored for a caller is stored under it.
    pub fn owner(&self) -> Option<&str> {
        match self.door {
            Door::Slack => Some(SLACK_CALLER),
            Door::Chat | Door::Peers => self.key.as_ref().map(|key| &*key.config.name),
        }
    }

    pub fn acts_as(&self) -> Option<&Listing> {
        self.setup.directory.listings.get(self.agent?)
    }

    /// It may see addresses, every agent, and other callers' activity.
    pub fn is_admin(&self) -> bool {
        self.door != Door::Slack && self.key.as_ref().is_none_or(|key| key.config.admin)
    }

    pub fn visible(&self) -> impl Iterator<Item = &Listing> + Clone {
        self.routed().filter(|listing| self.is_accepted_by(listing))
    }

    /// Whether it may know of the agent with this label.
    pub fn sees(&self, label: &str) -> bool {
        self.is_admin() || self.visible().any(|listing| listing.label == label)
    }

    fn routed(&self) -> impl Iterator<Item = &Listing> + Clone {
        self.setup.directory.listings.iter().filter(|listing| self.reaches(listing))
    }

    fn is_accepted_by(&self, listing: &Listing) -> bool {
        let Some(accepted) = &listing.agent.config.accept_from else { return true };
        let own = [self.acts_as().map(Listing::address), self.owner().map(key_address)];
        own == [None, None] || own.iter().flatten().any(|own| accepted.contains(own))
    }

    fn reaches(&self, listing: &Listing) -> bool {
        if self.door == Door::Slack {
            let channel = self.setup.config.slack.as_ref();
            return channel.is_some_and(|channel| channel.agents.contains(listing.name()));
        }
        let allowed = self.key.as_ref().is_none_or(|key| key.may_use(listing.name()));
        let is_listed = || self.key.as_ref().is_none_or(|key| key.config.agents.is_some());
        allowed
            && match self.acts_as() {
                Some(caller) => caller.agent.config.subagents.contains(listing.name()),
                None => listing.offered || self.door == Door::Peers && is_listed(),
            }
    }

    /// For a capability, it is any agent that has it.
    pub fn find(&self, model: &str) -> Result<&Listing, Error> {
        let listing = match (self.find_routed(model), agents::capability_in(model)) {
            (Err(_), Some(capability)) => self.capable(capability, &Uuid::new_v4().to_string())?[0],
            (found, _) => found?,
        };
        if !self.is_accepted_by(listing) {
            let message = format!("{} does not have you in its `accept_from`.", listing.label);
            return Err(Error::new(Code::RouteDenied, message));
        }
        Ok(listing)
    }

    /// At least one. Those that are up come first, in an order that depends only on `seed`.
    pub(super) fn capable(&self, capability: &str, seed: &str) -> Result<Vec<&Listing>, Error> {
        let has =
            |listing: &&Listing| listing.agent.capabilities().iter().any(|own| own == capability);
        let mut capable: Vec<_> = self.visible().filter(has).collect();
        capable.sort_by_cached_key(|each| {
            (!each.agent.is_up(), Digest::of([seed, &each.agent.id]).bytes())
        });
        if capable.is_empty() {
            let known: BTreeSet<_> =
                self.visible().flat_map(|each| each.agent.capabilities()).collect();
            let known = Vec::from_iter(known).join(", ");
            let message = format!(
                "No agent that you may use can do '{capability:.200}'. They can do: [{known}]."
            );
            return Err(Error { code: Code::ModelNotFound, ..Error::invalid("model", message) });
        }
        Ok(capable)
    }

    fn find_routed(&self, model: &str) -> Result<&Listing, Error> {
        let Some(caller) = self.acts_as() else {
            return agents::find(model, self.setup.config.default_agent.as_ref(), self.routed());
        };
        let near = self.routed().filter(|peer| peer.name().namespace == caller.name().namespace);
        let found =
            agents::find(model, None, near).or_else(|_| agents::find(model, None, self.routed()));
        found.map_err(|error| {
            if error.code != Code::ModelNotFound {
                return error;
            }
            let peers: Vec<_> = self.visible().map(|peer| &*peer.label).collect();
            let (caller, peers) = (&caller.label, peers.join(", "));
            let message =
                format!("{caller} may not call '{model:.200}'. Its `subagents`: [{peers}].");
            Error::new(Code::RouteDenied, message)
        })
    }

    /// The agent for a chat UI's chores, offered over chat or not, if the key may use it.
    pub fn background_agent(&self) -> Option<&Listing> {
        let name = self.setup.config.background_agent.as_ref().filter(|_| self.agent.is_none())?;
        let allowed = self.key.as_ref().is_none_or(|key| key.may_use(name));
        self.setup.directory.listings.iter().find(|listing| allowed && listing.name() == name)
    }
}
