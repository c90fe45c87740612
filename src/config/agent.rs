//! One agent's settings, from the file or from `--agent`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::file::duration;
use super::yaml::{Keys, Value};
use crate::turn::WorkingText;

const KEYS: Keys = Keys {
    known: &["name", "url", "headers", "history", "working_text", "on_disconnect", "timeout"],
    vystak: &[
        "instructions",
        "model",
        "default_model",
        "models",
        "framework",
        "platform",
        "port",
        "skills",
        "subagents",
        "mcp_servers",
        "sessions",
        "memory",
        "services",
        "secrets",
        "workspace",
    ],
    strict: false,
};

#[derive(Clone, Debug, PartialEq)]
pub struct AgentConfig {
    pub name: String,
    pub url: Url,
    pub headers: HeaderMap,
    pub history: History,
    pub working_text: WorkingText,
    pub on_disconnect: OnDisconnect,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// The agent remembers.
    Agent,
    /// Every turn brings the transcript.
    Replay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDisconnect {
    Cancel,
    Finish,
}

impl AgentConfig {
    pub fn new(name: &str, url: Url) -> Self {
        Self {
            name: name.to_owned(),
            url,
            headers: HeaderMap::new(),
            history: History::Agent,
            working_text: WorkingText::Auto,
            on_disconnect: OnDisconnect::Cancel,
            timeout: Duration::from_secs(600),
        }
    }

    pub(super) fn read(entry: Value<'_>, flags: &[AgentFlag]) -> Result<Self> {
        let section = entry.section(&KEYS)?;
        let name = section.require("name")?.parse(parse_name)?;
        let url = match (flags.iter().find(|flag| flag.name == name), section.get("url")) {
            (Some(flag), _) => flag.url.clone(),
            (None, Some(url)) => url.parse(parse_url)?,
            (None, None) => {
                let fix =
                    format_args!("'{name}' has no `url`; add one, or pass --agent {name}=URL");
                return Err(entry.error(fix));
            }
        };
        let mut agent = Self::new(&name, url);
        section.set("headers", &mut agent.headers, headers)?;
        section.set("timeout", &mut agent.timeout, duration)?;
        section.set("history", &mut agent.history, |value| {
            value.one_of(&[("agent", History::Agent), ("replay", History::Replay)])
        })?;
        section.set("working_text", &mut agent.working_text, |value| {
            use WorkingText::{Answer, Auto, Progress};
            value.one_of(&[("auto", Auto), ("progress", Progress), ("answer", Answer)])
        })?;
        section.set("on_disconnect", &mut agent.on_disconnect, |value| {
            value.one_of(&[("cancel", OnDisconnect::Cancel), ("finish", OnDisconnect::Finish)])
        })?;
        Ok(agent)
    }
}

/// `--agent NAME=URL`.
#[derive(Clone, Debug)]
pub struct AgentFlag {
    pub name: String,
    pub url: Url,
}

impl FromStr for AgentFlag {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, url) =
            text.split_once('=').ok_or("expected NAME=URL, such as a=http://127.0.0.1:9001")?;
        Ok(Self { name: parse_name(name.trim())?, url: parse_url(url.trim())? })
    }
}

fn parse_name(text: &str) -> Result<String, &'static str> {
    let plain = text.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
    if plain && !text.is_empty() {
        return Ok(text.to_owned());
    }
    Err("a name is made of letters, digits, `-` and `_`")
}

fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL that starts with http:// or https://")
}

fn headers(value: Value<'_>) -> Result<HeaderMap> {
    let header = |entry: Value<'_>| {
        let name = HeaderName::from_str(entry.key).map_err(|why| entry.error(why))?;
        let mut value = entry.parse(|text| HeaderValue::from_bytes(text.as_bytes()))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    value.entries()?.into_iter().map(header).collect()
}
