//! Who a caller is, and which agents it may reach.

use std::sync::Arc;

use super::{Gateway, Setup};
use crate::agents::{self, Listing};
use crate::auth::Key;
use crate::turn::{AgentName, Code, Error};

/// The gateway as one caller may use it.
#[derive(Clone)]
pub struct Access {
    pub gateway: Arc<Gateway>,
    pub setup: Arc<Setup>,
    /// `None` if no keys are configured, or the caller is a hosted agent.
    pub key: Option<Arc<Key>>,
    /// Where the agent that the caller is stands in the directory.
    agent: Option<usize>,
    /// Only what is offered over chat, unless the caller is an agent.
    chats: bool,
}

impl Gateway {
    pub fn access(self: &Arc<Self>, secret: Option<&[u8]>) -> Result<Access, Error> {
        let setup = self.setup();
        let key = setup.keys.identify(secret)?;
        let agent = key.as_ref().and_then(|key| setup.position(key.config.acts_as.as_ref()?));
        Ok(Access { gateway: self.clone(), key, agent, chats: true, setup })
    }
}

impl Setup {
    fn position(&self, name: &AgentName) -> Option<usize> {
        self.directory.listings.iter().position(|listing| listing.name() == name)
    }
}

impl Access {
    /// For the routes by which agents call agents.
    pub fn beyond_chat(self) -> Self {
        Self { chats: false, ..self }
    }

    /// A hosted agent's own calls count against no key: the turn that makes them has.
    pub(super) fn as_agent(&self, listing: &Listing) -> Self {
        Self { key: None, agent: self.setup.position(listing.name()), ..self.clone() }
    }

    /// The key's name. Whatever is stored for a caller is stored under it.
    pub fn owner(&self) -> Option<&str> {
        self.key.as_ref().map(|key| &*key.config.name)
    }

    pub fn acts_as(&self) -> Option<&Listing> {
        self.setup.directory.listings.get(self.agent?)
    }

    /// It may see addresses, every agent, and other callers' activity.
    pub fn is_admin(&self) -> bool {
        self.key.as_ref().is_none_or(|key| key.config.admin)
    }

    pub fn visible(&self) -> impl Iterator<Item = &Listing> + Clone {
        self.setup.directory.listings.iter().filter(|listing| self.reaches(listing))
    }

    fn reaches(&self, listing: &Listing) -> bool {
        let allowed = self.key.as_ref().is_none_or(|key| key.may_use(listing.name()));
        let is_listed = || self.key.as_ref().is_none_or(|key| key.config.agents.is_some());
        allowed
            && match self.acts_as() {
                Some(caller) => caller.agent.config.subagents.contains(listing.name()),
                None => listing.offered || !self.chats && is_listed(),
            }
    }

    pub fn find(&self, model: &str) -> Result<&Listing, Error> {
        let Some(caller) = self.acts_as() else {
            return agents::find(model, self.setup.config.default_agent.as_ref(), self.visible());
        };
        let near = self.visible().filter(|peer| peer.name().namespace == caller.name().namespace);
        let found =
            agents::find(model, None, near).or_else(|_| agents::find(model, None, self.visible()));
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
