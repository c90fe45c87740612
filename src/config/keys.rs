//! API keys and their limits. Only a digest of each key is kept.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::reader::{SectionKeys, Value};
use super::{ClientConfig, Config, SLACK_CALLER, client};
use crate::turn::AgentName;

const KEYS: SectionKeys =
    SectionKeys::strict("name key agents acts_as rate user_rate concurrency admin");

#[derive(Clone, PartialEq)]
pub struct KeyConfig {
    pub digest: [u8; 32],
    pub access: Access,
}

/// What an API key, or a signed-in person, may do.
#[derive(Clone, Default, PartialEq)]
pub struct Access {
    /// The name of the key, or of the person's issuer.
    pub name: String,
    /// The agents that it may use; `None` for all that are offered to chat clients.
    pub agents: Option<Vec<AgentName>>,
    /// The agent that holds this key. The key then reaches only that agent's subagents.
    pub acts_as: Option<AgentName>,
    pub rate: Option<RateLimit>,
    /// For each end user.
    pub user_rate: Option<RateLimit>,
    pub concurrency: Option<usize>,
    /// Whether it sees every agent's metrics and addresses, and every caller's activity.
    pub admin: bool,
    pub client: ClientConfig,
}

impl Access {
    pub fn may_use(&self, agent: &AgentName) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.contains(agent))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub turns: NonZeroU32,
    pub per: Duration,
}

pub fn read(entry: Value<'_>, config: &Config) -> Result<KeyConfig> {
    let section = entry.section(&[&KEYS, &client::KEYS])?;
    let resolve = |name: Value<'_>| name.parse(|name| config.resolve(name, None));
    let rate = |key| section.get(key).map(|rate| rate.parse(parse_rate)).transpose();
    let name = section.require("name")?.parse(parse_name)?;
    let digest = section.require("key")?.parse(parse_secret_digest)?;
    section.reject_null("agents")?;
    section.reject_null("acts_as")?;
    let access = Access {
        name,
        agents: section.get("agents").map_or(Ok(None), |agents| read_agents(agents, config))?,
        acts_as: section.get("acts_as").map(resolve).transpose()?,
        rate: rate("rate")?,
        user_rate: rate("user_rate")?,
        concurrency: section.get("concurrency").map(Value::count).transpose()?,
        admin: section.get_or("admin", false, Value::flag)?,
        client: config.client.with(&section)?,
    };
    let clashes = |other: &&KeyConfig| other.access.name == access.name || other.digest == digest;
    if let Some(KeyConfig { access: Access { name, .. }, .. }) = config.keys.iter().find(clashes) {
        return Err(entry.error(format_args!("this has the name or the key of '{name}'")));
    }
    Ok(KeyConfig { digest, access })
}

/// `None` if the list has `*`.
pub(super) fn read_agents(list: Value<'_>, config: &Config) -> Result<Option<Vec<AgentName>>> {
    let names = list.list()?;
    if names.iter().any(|name| name.text().is_ok_and(|name| name == "*")) {
        return Ok(None);
    }
    let resolve = |name: Value<'_>| name.parse(|name| config.resolve(name, None));
    names.into_iter().map(resolve).collect::<Result<_>>().map(Some)
}

pub(super) fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_forbidden = |c: char| c == ':' || c.is_control();
    if text.is_empty() || text == SLACK_CALLER || text.contains(is_forbidden) {
        return Err("the name holds no colon, and is not empty or `slack`");
    }
    Ok(text.to_owned())
}

fn parse_secret_digest(text: &str) -> Result<[u8; 32], &'static str> {
    let Some(digits) = text.strip_prefix("sha256:") else {
        return if text.is_empty() { Err("is empty") } else { Ok(Sha256::digest(text).into()) };
    };
    hex::FromHex::from_hex(digits).or(Err("expected 64 hexadecimal digits after `sha256:`"))
}

pub(super) fn parse_rate(text: &str) -> Result<RateLimit, &'static str> {
    let rate = || {
        let (turns, per) = text.split_once('/')?;
        let per = humantime::parse_duration(per)
            .or(humantime::parse_duration(&format!("1{}", per.trim())));
        let rate = RateLimit { turns: turns.trim().parse().ok()?, per: per.ok()? };
        let year = Duration::from_secs(366 * 24 * 3600);
        (rate.per <= year && !(rate.per / rate.turns.get()).is_zero()).then_some(rate)
    };
    rate().ok_or("expected turns per time, such as 10/s, 600/min or 1000/day")
}
