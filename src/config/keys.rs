//! API keys and their limits. Only a digest of each key is kept.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::reader::{SectionKeys, Value};
use super::{ClientConfig, Config, SLACK_CALLER, client};
use crate::turn::AgentName;

const KEYS: SectionKeys = SectionKeys::strict("name key agents acts_as rate concurrency admin");

#[derive(Clone, PartialEq)]
pub struct KeyConfig {
    pub name: String,
    pub digest: [u8; 32],
    /// The agents that the key may use; `None` for all that are offered to chat clients.
    pub agents: Option<Vec<AgentName>>,
    /// The agent that holds this key. The key then reaches only that agent's subagents.
    pub acts_as: Option<AgentName>,
    pub rate: Option<RateLimit>,
    pub concurrency: Option<usize>,
    /// Whether the key sees every agent's metrics and addresses, and every caller's activity.
    pub admin: bool,
    pub client: ClientConfig,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    pub turns: NonZeroU32,
    pub per: Duration,
}

pub fn read(entry: Value<'_>, config: &Config) -> Result<KeyConfig> {
    let section = entry.section(&[&KEYS, &client::KEYS])?;
    let resolve = |name: Value<'_>| name.parse(|name| config.resolve(name, None));
    let mut key = KeyConfig {
        name: section.require("name")?.parse(parse_name)?,
        digest: section.require("key")?.parse(parse_secret_digest)?,
        agents: None,
        acts_as: section.get("acts_as").map(resolve).transpose()?,
        rate: section.get("rate").map(|rate| rate.parse(parse_rate)).transpose()?,
        concurrency: section.get("concurrency").map(Value::count).transpose()?,
        admin: section.get_or("admin", false, Value::flag)?,
        client: config.client.with(&section)?,
    };
    section.reject_null("agents")?;
    section.reject_null("acts_as")?;
    let is_wildcard = |name: &Value<'_>| name.text().is_ok_and(|name| name == "*");
    if section.get("agents").is_some() && !section.list("agents", Ok)?.iter().any(is_wildcard) {
        key.agents = Some(section.list("agents", resolve)?);
    }
    let clashes = |other: &&KeyConfig| other.name == key.name || other.digest == key.digest;
    if let Some(other) = config.keys.iter().find(clashes) {
        return Err(entry.error(format_args!("this has the name or the key of '{}'", other.name)));
    }
    Ok(key)
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_forbidden = |c: char| c == ':' || c.is_control();
    if text.is_empty() || text == SLACK_CALLER || text.contains(is_forbidden) {
        return Err("a key's name holds no colon, and is not empty or `slack`");
    }
    Ok(text.to_owned())
}

fn parse_secret_digest(text: &str) -> Result<[u8; 32], &'static str> {
    let Some(digits) = text.strip_prefix("sha256:") else {
        return if text.is_empty() { Err("is empty") } else { Ok(Sha256::digest(text).into()) };
    };
    hex::FromHex::from_hex(digits).or(Err("expected 64 hexadecimal digits after `sha256:`"))
}

fn parse_rate(text: &str) -> Result<RateLimit, &'static str> {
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
