//! Files, flags and the environment, made into one checked value.

mod agent;
mod file;
mod yaml;

#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

pub use agent::{AgentConfig, AgentFlag, History, OnDisconnect};
pub use file::parse_listen;

/// Files that `serve` looks for when it is given no flags.
const DEFAULT_FILES: [&str; 2] = ["vystak.yaml", "vystak.yml"];

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    pub session_ttl: Duration,
    pub keep_alive: Duration,
    pub limits: Limits,
    pub agents: Vec<AgentConfig>,
    /// Doubts about the file that do not stop the gateway.
    pub warnings: Vec<String>,
}

/// Sizes in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub body: usize,
    /// Above `body`, because agents echo the user's message in their first event.
    pub agent_event: usize,
    pub answer: usize,
    pub store: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 18080).into(),
            session_ttl: Duration::from_secs(30 * 24 * 3600),
            keep_alive: Duration::from_secs(15),
            limits: Limits {
                body: 32 << 20,
                agent_event: 64 << 20,
                answer: 32 << 20,
                store: 2 << 30,
            },
            agents: Vec::new(),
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
        let mut config = match flags.file.as_deref().or(found.filter(|_| flags.agents.is_empty())) {
            Some(path) => {
                let file = std::fs::File::open(path)
                    .with_context(|| format!("cannot read {}", path.display()))?;
                file::read(&path.display().to_string(), file, &flags.agents, env)?
            }
            None => Self::default(),
        };
        for (at, flag) in flags.agents.iter().enumerate() {
            if flags.agents[..at].iter().any(|earlier| earlier.name == flag.name) {
                bail!("--agent names '{}' twice", flag.name);
            }
            if !config.agents.iter().any(|agent| agent.name == flag.name) {
                config.agents.push(AgentConfig::new(&flag.name, flag.url.clone()));
            }
        }
        if config.agents.is_empty() {
            bail!(
                "no agents to serve: pass --agent NAME=URL, or --config FILE with an `agents` \
                 list, or try `vystak-gateway demo`"
            );
        }
        config.listen = flags.listen.unwrap_or(config.listen);
        Ok(config)
    }
}
