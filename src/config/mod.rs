//! Files, flags and the environment, made into one checked value.

mod agent;
mod credentials;
mod file;
mod hosted;
mod keys;
mod limits;
mod model;
mod nats;
mod reader;
mod routes;
mod slack;
mod vystak;
mod yaml;

#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use crate::turn::AgentName;

pub use agent::{AgentConfig, AgentFlag, History, Mailbox, OnDisconnect, Origin};
pub use credentials::{Credentials, OAuth};
pub use file::{parse_listen, parse_store};
pub use hosted::{HostedConfig, McpConfig, McpTransport, SkillConfig};
pub use keys::{KeyConfig, Rate};
pub use limits::Limits;
pub use model::{Api, ModelConfig};
pub use nats::{Login, NatsConfig};
pub use slack::{Policy, SlackConfig, SlackLogin};

/// Files that `serve` looks for when it is given no flags.
const DEFAULT_FILES: [&str; 2] = ["vystak.yaml", "vystak.yml"];

/// The caller that Slack is. No key may have this name, so none can name its sessions.
pub const SLACK_CALLER: &str = "slack";

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    /// `None` for the embedded store.
    pub store: Option<NatsConfig>,
    /// For every NATS connection that has no settings of its own.
    pub nats: Login,
    pub session_ttl: Duration,
    pub keep_alive: Duration,
    pub drain_timeout: Duration,
    pub limits: Limits,
    pub keys: Vec<KeyConfig>,
    /// It may listen beyond loopback with no keys.
    pub allow_anonymous: bool,
    pub cors_origins: Vec<String>,
    /// The web console is served.
    pub console: bool,
    pub agents: Vec<AgentConfig>,
    /// The agents that chat clients may use; `None` for all.
    pub offered: Option<Vec<AgentName>>,
    /// Answers to an empty model name.
    pub default_agent: Option<AgentName>,
    /// Does the chores of chat UIs, such as titles.
    pub background_agent: Option<AgentName>,
    pub slack: Option<SlackConfig>,
    /// Doubts about the file that do not stop the gateway.
    pub warnings: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 18080).into(),
            store: None,
            nats: Login::default(),
            session_ttl: Duration::from_secs(30 * 24 * 3600),
            keep_alive: Duration::from_secs(15),
            drain_timeout: Duration::from_secs(25),
            limits: Limits::default(),
            keys: Vec::new(),
            allow_anonymous: false,
            cors_origins: Vec::new(),
            console: true,
            offered: None,
            agents: Vec::new(),
            default_agent: None,
            background_agent: None,
            slack: None,
            warnings: Vec::new(),
        }
    }
}

/// What the command line says. It beats the file.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub file: Option<PathBuf>,
    pub agents: Vec<AgentFlag>,
    pub listen: Option<SocketAddr>,
}

impl Config {
    pub fn load(flags: &Flags, env: Env<'_>) -> Result<Self> {
        let found = DEFAULT_FILES.iter().map(Path::new).find(|path| path.exists());
        let config = match (flags.file.as_deref(), found) {
            (Some(path), _) => file::read(path, &flags.agents, env)?,
            _ if !flags.agents.is_empty() => {
                let mut config = Self::default();
                config.add_flagged(&flags.agents)?;
                config
            }
            (None, Some(path)) if !routes::is_named(env) => file::read(path, &[], env)?,
            _ => routes::read(env, flags.listen)?,
        };
        let on_slack = config.slack.as_ref().is_some_and(|slack| !slack.agents.is_empty());
        if !on_slack && !config.agents.iter().any(|agent| config.offers(agent)) {
            let warnings: String = config.warnings.iter().map(|line| format!("\n{line}")).collect();
            bail!(
                "no agents to serve: pass --agent NAME=URL, or --config FILE with an `agents` \
                 list, or try `vystak-gateway demo`{warnings}"
            );
        }
        Ok(config)
    }

    /// Anyone on the network can use it.
    pub fn is_exposed(&self) -> bool {
        self.keys.is_empty() && !self.listen.ip().to_canonical().is_loopback()
    }

    pub fn check_exposure(&self) -> Result<()> {
        if self.is_exposed() && !self.allow_anonymous {
            bail!(
                "with no API keys, anyone who can reach {} could use the agents; add `gateway.keys`, \
                 or pass --allow-anonymous",
                self.listen
            );
        }
        Ok(())
    }

    pub fn offers(&self, agent: &AgentConfig) -> bool {
        self.offered.as_ref().is_none_or(|names| names.contains(&agent.name))
    }

    /// The agent's short name, or its canonical one where that would be ambiguous.
    pub fn label(&self, agent: &AgentConfig) -> String {
        let rivals = self.agents.iter().filter(|other| self.offers(other) || !self.offers(agent));
        match rivals.filter(|other| other.name.short == agent.name.short).count() {
            1 => agent.name.short.clone(),
            _ => agent.name.to_string(),
        }
    }

    /// The agent that a name in the configuration means. A short name is tried in `namespace` first.
    fn resolve(&self, text: &str, namespace: Option<&str>) -> Result<AgentName, String> {
        let names = self.agents.iter().map(|agent| &agent.name);
        let named: Vec<_> = names.filter(|name| name.answers_to(text)).collect();
        let near = named.iter().find(|name| Some(name.namespace.as_str()) == namespace);
        match (near, named.as_slice()) {
            (Some(name), _) | (None, [name]) => Ok((*name).clone()),
            (None, []) => Err(format!("there is no agent '{text}'")),
            (None, several) => {
                let choices: Vec<_> = several.iter().map(ToString::to_string).collect();
                Err(format!("'{text}' is ambiguous; use one of {}", choices.join(", ")))
            }
        }
    }

    /// Adds the agents of `--agent` that the file did not have.
    fn add_flagged(&mut self, flags: &[AgentFlag]) -> Result<()> {
        for flag in flags {
            if self.agents.iter().any(|agent| agent.name.answers_to(&flag.name)) {
                self.resolve(&flag.name, None).map_err(|why| anyhow!("--agent: {why}"))?;
            } else {
                let name: AgentName = flag.name.parse().map_err(|why| anyhow!("--agent: {why}"))?;
                self.agents.push(AgentConfig::new(name.clone(), AgentFlag::urls(flags, &name)));
            }
        }
        Ok(())
    }
}
