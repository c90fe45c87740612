//! The directory of agents. To the core, an agent is a call in and events out.

mod remote;

use std::sync::Arc;

use crate::config::{AgentConfig, Config};
use crate::turn::{Code, Error};

pub use remote::{Remote, http_client};

/// What model names start with.
pub const MODEL_PREFIX: &str = "vystak/";

pub struct Agent {
    pub config: AgentConfig,
    pub remote: Arc<Remote>,
}

pub struct Directory {
    agents: Vec<Arc<Agent>>,
}

impl Directory {
    /// Returns at once; the agents' cards are fetched in the background.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let http = http_client()?;
        let start = |agent: &AgentConfig| {
            let remote = Remote::start(agent, config.limits, http.clone());
            Arc::new(Agent { config: agent.clone(), remote })
        };
        Ok(Self { agents: config.agents.iter().map(start).collect() })
    }

    pub fn all(&self) -> &[Arc<Agent>] {
        &self.agents
    }

    /// Finds an agent by its name, with or without the model prefix.
    pub fn find(&self, model: &str) -> Result<&Arc<Agent>, Error> {
        let name = model.strip_prefix(MODEL_PREFIX).unwrap_or(model);
        self.agents.iter().find(|agent| agent.config.name == name).ok_or_else(|| {
            let models: Vec<_> = self.agents.iter().map(|agent| agent.model()).collect();
            let message = format!(
                "The model '{model:.200}' does not exist. Use one of: {}.",
                models.join(", ")
            );
            Error { param: Some("model".into()), ..Error::new(Code::ModelNotFound, message) }
        })
    }
}

impl Agent {
    pub fn model(&self) -> String {
        format!("{MODEL_PREFIX}{}", self.config.name)
    }
}
