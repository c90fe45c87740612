//! The directory of agents. To the core, an agent is a call in and events out.

mod remote;

use std::sync::Arc;

use crate::config::Config;
use crate::turn::{Code, Error};

pub use remote::{Remote, http_client};

/// What model names start with.
const MODEL_PREFIX: &str = "vystak/";

pub struct Agent {
    /// Its short name, or the canonical one if another agent has the same.
    pub label: String,
    /// The canonical name, under which its side of a session is stored.
    pub id: String,
    pub remote: Arc<Remote>,
}

pub struct Directory {
    agents: Vec<Arc<Agent>>,
    default_agent: Option<String>,
}

impl Directory {
    /// Returns at once; the agents' cards are fetched in the background.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let http = http_client()?;
        let agents = config.agents.iter().map(|agent| {
            let remote = Remote::start(agent, config.limits, http.clone());
            Arc::new(Agent { label: config.label(agent), id: agent.name.to_string(), remote })
        });
        let default_agent = config.default_agent.as_ref().map(ToString::to_string);
        Ok(Self { agents: agents.collect(), default_agent })
    }

    /// The agents that are offered over chat.
    pub fn offered(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.iter().filter(|agent| agent.remote.config.offered)
    }

    /// Finds any agent, offered or not.
    pub fn by_id(&self, id: &str) -> Option<&Arc<Agent>> {
        self.agents.iter().find(|agent| agent.id == id)
    }

    /// Finds an offered agent by its short or canonical name, with or without the model prefix.
    pub fn find(&self, model: &str) -> Result<&Arc<Agent>, Error> {
        let name = match model.strip_prefix(MODEL_PREFIX).unwrap_or(model) {
            "" => self.default_agent.as_deref().unwrap_or_default(),
            name => name,
        };
        let named = || self.offered().filter(|agent| agent.remote.config.name.answers_to(name));
        let mut found = named();
        let (code, what, choices): (_, _, Vec<_>) = match (found.next(), found.next()) {
            (Some(agent), None) => return Ok(agent),
            (Some(_), Some(_)) => (Code::InvalidRequest, "is ambiguous", named().collect()),
            (None, _) => (Code::ModelNotFound, "does not exist", self.offered().collect()),
        };
        let choices: Vec<_> = choices.iter().map(|agent| agent.model()).collect();
        let message =
            format!("The model '{model:.200}' {what}. Use one of: {}.", choices.join(", "));
        Err(Error { code, ..Error::invalid("model", message) })
    }
}

impl Agent {
    pub fn model(&self) -> String {
        format!("{MODEL_PREFIX}{}", self.label)
    }
}
