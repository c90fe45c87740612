//! The directory of agents. To the core, an agent is a call in and events out.

mod agent;
mod hosted;
mod remote;

use std::sync::Arc;

use futures_util::future::try_join_all;

use crate::config::Config;
use crate::turn::{AgentName, Error, ErrorCode};

pub use agent::Agent;
pub use hosted::{Assignment, Hosted};
pub use remote::{Replica, http_client};

/// What model names start with.
const MODEL_PREFIX: &str = "vystak/";
pub const CAPABILITY_PREFIX: &str = "cap.";

/// The capability that a model name asks for, if it asks for one.
pub fn capability_in(model: &str) -> Option<&str> {
    model.strip_prefix(MODEL_PREFIX).unwrap_or(model).strip_prefix(CAPABILITY_PREFIX)
}

/// An agent, as the configuration of the moment presents it.
#[derive(Clone)]
pub struct AgentEntry {
    /// Its short name, or the canonical one if another agent has the same.
    pub label: String,
    /// Chat clients may use it.
    pub offered: bool,
    pub agent: Arc<Agent>,
}

impl AgentEntry {
    pub fn model(&self) -> String {
        format!("{MODEL_PREFIX}{}", self.label)
    }

    pub fn address(&self) -> String {
        self.name().address()
    }

    pub fn name(&self) -> &AgentName {
        &self.agent.config.name
    }
}

pub struct Directory {
    pub entries: Vec<AgentEntry>,
    http: reqwest::Client,
    /// The limits that its agents were built with.
    sizes: [usize; 2],
}

impl Directory {
    /// Waits only for MCP servers; cards are fetched in the background. An agent of `old` whose
    /// own settings are unchanged is kept, with its card, its token, its servers and its health.
    pub async fn new(config: &Config, old: Option<&Self>) -> anyhow::Result<Self> {
        let http = old.map_or_else(http_client, |old| Ok(old.http.clone()))?;
        let sizes = [config.limits.agent_event, config.limits.answer];
        let old = old.filter(|old| old.sizes == sizes).map_or(&[][..], |old| &old.entries);
        let mut entries = Vec::new();
        for settings in &config.agents {
            entries.push(async {
                let agent = match old.iter().find(|old| *old.agent.config == *settings) {
                    Some(old) => old.agent.clone(),
                    None => Arc::new(Agent::new(settings, config.limits, &http)?.started().await?),
                };
                let (label, offered) = (config.label(settings), config.offers(settings));
                anyhow::Ok(AgentEntry { label, offered, agent })
            });
        }
        Ok(Self { entries: try_join_all(entries).await?, http, sizes })
    }

    /// Ends the processes that its agents started.
    pub fn stop(&self) {
        self.entries.iter().filter_map(|entry| entry.agent.hosted.as_ref()).for_each(Hosted::stop);
    }
}

/// Finds one of the `visible` agents by its short or canonical name, with or without the model
/// prefix. An empty name means the `default`.
pub fn find<'a>(
    model: &str,
    default: Option<&AgentName>,
    visible: impl Iterator<Item = &'a AgentEntry> + Clone,
) -> Result<&'a AgentEntry, Error> {
    let name = model.strip_prefix(MODEL_PREFIX).unwrap_or(model);
    let named = visible.clone().filter(|entry| match name {
        "" => Some(entry.name()) == default,
        name => entry.name().answers_to(name),
    });
    let mut found = named.clone();
    let (code, what, choices): (_, _, Vec<_>) = match (found.next(), found.next()) {
        (Some(entry), None) => return Ok(entry),
        (Some(_), Some(_)) => {
            (ErrorCode::InvalidRequest, "is ambiguous", named.map(AgentEntry::model).collect())
        }
        (None, _) => {
            (ErrorCode::ModelNotFound, "does not exist", visible.map(AgentEntry::model).collect())
        }
    };
    let message = format!("The model '{model:.200}' {what}. Use one of: {}.", choices.join(", "));
    Err(Error { code, ..Error::invalid("model", message) })
}
