//! One agent's settings, from the file or from `--agent`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use url::Url;

use super::nats::{is_server, parse_subject};
use super::reader::{Keys, Section, Value};
use super::vystak::{self, Platform, Transport};
use super::{Credentials, Env, HostedConfig, Login, NatsConfig};
use crate::turn::{AgentName, DEFAULT_NAMESPACE, WorkingText};

pub(super) const KEYS: Keys = Keys {
    known: &[
        "name",
        "url",
        "subject",
        "nats",
        "platform",
        "port",
        "headers",
        "oauth",
        "ca_file",
        "history",
        "working_text",
        "stream",
        "on_disconnect",
        "timeout",
        "subagents",
        "mailbox",
        "capabilities",
        "accept_from",
        "model",
        "default_model",
        "instructions",
        "description",
        "skills",
        "mcp_servers",
        "max_steps",
        "max_history",
    ],
    vystak: "models framework sessions memory services resources secrets workspace guardrails \
             compaction heartbeat schedules",
    strict: false,
};

#[derive(Clone, Debug, PartialEq)]
pub struct AgentConfig {
    pub name: AgentName,
    /// Beats that of its card.
    pub description: Option<String>,
    /// One for each replica, or the servers of one NATS cluster.
    pub urls: Vec<Url>,
    /// On NATS. If not set, it is derived from the name.
    pub subject: Option<String>,
    pub nats: Option<Login>,
    /// Where its card is, if a route table says so.
    pub card_path: Option<String>,
    pub origin: Origin,
    pub credentials: Credentials,
    /// If not set, it depends on the kind of agent.
    pub history: Option<History>,
    pub working_text: WorkingText,
    /// If not, it is asked for one reply even though it could stream.
    pub stream: bool,
    pub on_disconnect: OnDisconnect,
    pub timeout: Duration,
    /// The agents that it may call.
    pub subagents: Vec<AgentName>,
    /// Set if it fetches its own work. It then has no `urls`.
    pub mailbox: Option<Mailbox>,
    pub capabilities: Vec<String>,
    /// The addresses of the agents and keys that may reach it; `None` for all.
    pub accept_from: Option<Vec<String>>,
    /// Set if it runs in the gateway. It then has no `urls`.
    pub hosted: Option<HostedConfig>,
}

/// Where an agent's address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    User,
    VystakRoute,
    VystakPlatform,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mailbox {
    /// One replica gets each message.
    Queue,
    /// Each named consumer does.
    Topic,
}

impl AgentConfig {
    pub fn new(name: AgentName, urls: Vec<Url>) -> Self {
        Self {
            name,
            description: None,
            urls,
            subject: None,
            nats: None,
            card_path: None,
            origin: Origin::User,
            credentials: Credentials::default(),
            history: None,
            working_text: WorkingText::Auto,
            stream: true,
            on_disconnect: OnDisconnect::Cancel,
            timeout: Duration::from_secs(600),
            subagents: Vec::new(),
            mailbox: None,
            capabilities: Vec::new(),
            accept_from: None,
            hosted: None,
        }
    }

    /// The NATS cluster that it is on, if it is on one.
    pub fn cluster(&self) -> Option<NatsConfig> {
        let login = self.nats.clone().unwrap_or_default();
        self.urls.iter().any(is_server).then(|| NatsConfig { servers: self.urls.clone(), login })
    }

    /// Its cluster and its subject there.
    pub fn bus(&self) -> Result<Option<(NatsConfig, String)>, String> {
        let Some(cluster) = self.cluster() else { return Ok(None) };
        if !self.urls.iter().all(is_server) {
            return Err(format!(
                "'{}' has both HTTP and NATS URLs; keep one kind",
                self.name.short
            ));
        }
        let derived = || vystak::subject(vystak::SUBJECT_PREFIX, &self.name);
        Ok(Some((cluster, self.subject.clone().map_or_else(derived, Ok)?)))
    }

    fn read_bus(&mut self, section: &Section<'_>, transport: Option<&Transport>) -> Result<()> {
        let (unused, why) = match self.cluster() {
            Some(_) => (&["headers", "oauth", "ca_file"][..], "not used on NATS; see `nats`"),
            None => (&["subject", "nats"][..], "only used on NATS"),
        };
        for value in unused.iter().filter_map(|key| section.get(key)) {
            value.warn(why);
        }
        self.nats = section.get("nats").map(Login::read).transpose()?;
        self.subject = match (section.get("subject"), transport) {
            (Some(subject), _) => Some(subject.parse(parse_subject)?),
            (_, Some(Transport::Nats { prefix })) => {
                Some(vystak::subject(prefix, &self.name).map_err(|why| section.whole.error(why))?)
            }
            _ => None,
        };
        self.bus().map(drop).map_err(|why| section.whole.error(why))
    }

    pub(super) fn read(
        section: &Section<'_>,
        top: &Section<'_>,
        flags: &[AgentFlag],
        env: Env<'_>,
    ) -> Result<Self> {
        let platform = Platform::of(section, top)?;
        let namespace = platform.as_ref().map_or(DEFAULT_NAMESPACE, |platform| &platform.namespace);
        let name = section.require("name")?.parse(|short| AgentName::new(short, namespace))?;
        let flagged = AgentFlag::urls(flags, &name);
        let transport = platform.as_ref().map(|platform| &platform.transport);
        let mut hosted = None;
        let mailbox = section.get("mailbox").filter(|_| flagged.is_empty());
        if let Some((mailbox, _)) = mailbox.zip(section.get("url")) {
            return Err(mailbox.error("an agent has a `url` or a `mailbox`, not both"));
        }
        let mailbox = mailbox
            .map(|kind| kind.one_of(&[("queue", Mailbox::Queue), ("topic", Mailbox::Topic)]))
            .transpose()?;
        let (urls, origin) = match (flagged.is_empty(), section.get("url"), transport) {
            (false, _, _) => (flagged, Origin::User),
            _ if mailbox.is_some() => (Vec::new(), Origin::User),
            (_, Some(urls), _) => (replicas(urls)?, Origin::User),
            (_, _, Some(Transport::Nats { .. })) => {
                let servers = vystak::nats_servers(env).map_err(|why| section.whole.error(why))?;
                (servers, Origin::VystakPlatform)
            }
            (_, _, Some(transport)) => {
                let port = section.get("port").map(|port| port.parse(u16::from_str)).transpose()?;
                if matches!(transport, Transport::Other) {
                    let short = &name.short;
                    section.whole.warn(format_args!(
                        "only HTTP and NATS are spoken, so '{short}' is called on its HTTP port"
                    ));
                }
                let url = vystak::address(&name, port).map_err(|why| section.whole.error(why))?;
                (vec![url], Origin::VystakPlatform)
            }
            _ => {
                hosted = HostedConfig::read(section, top, env)?;
                if hosted.is_none() {
                    let short = &name.short;
                    return Err(section.whole.error(format_args!(
                        "'{short}' has no `url`; add one, or pass --agent {short}=URL with \
                         --config, or give it a `model` or a `mailbox`"
                    )));
                }
                (Vec::new(), Origin::User)
            }
        };
        let credentials = Credentials::read(section)?;
        let mut agent = Self { origin, credentials, mailbox, hosted, ..Self::new(name, urls) };
        agent.read_bus(section, transport)?;
        agent.capabilities =
            section.list("capabilities")?.into_iter().map(Value::text).collect::<Result<_>>()?;
        agent.description = section.get("description").map(Value::text).transpose()?;
        section.set("timeout", &mut agent.timeout, Value::duration)?;
        section.set("history", &mut agent.history, |value| {
            value.one_of(&[("agent", History::Agent), ("replay", History::Replay)]).map(Some)
        })?;
        section.set("working_text", &mut agent.working_text, |value| {
            use WorkingText::{Answer, Auto, Progress};
            value.one_of(&[("auto", Auto), ("progress", Progress), ("answer", Answer)])
        })?;
        section.set("stream", &mut agent.stream, Value::flag)?;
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

impl AgentFlag {
    pub(super) fn urls(flags: &[Self], agent: &AgentName) -> Vec<Url> {
        flags
            .iter()
            .filter(|flag| agent.answers_to(&flag.name))
            .map(|flag| flag.url.clone())
            .collect()
    }
}

impl FromStr for AgentFlag {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, url) =
            text.split_once('=').ok_or("expected NAME=URL, such as a=http://127.0.0.1:9001")?;
        Ok(Self { name: name.trim().to_owned(), url: parse_address(url)? })
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("expected a URL that starts with http:// or https://")
}

fn parse_address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text.trim()).ok().filter(is_server).or_else(|| parse_url(text).ok());
    url.ok_or("expected a URL that starts with http://, https://, nats:// or tls://")
}

/// Commas only part NATS servers, since an HTTP URL may hold one.
fn parse_addresses(text: &str) -> Result<Vec<Url>, &'static str> {
    if text.trim_start().starts_with("http") {
        return Ok(vec![parse_address(text)?]);
    }
    text.split(',').map(parse_address).collect()
}

fn replicas(value: Value<'_>) -> Result<Vec<Url>> {
    let each = value.list().unwrap_or(vec![value]);
    if each.is_empty() {
        return Err(value.error("the list is empty"));
    }
    let urls = each.into_iter().map(|url| url.parse(parse_addresses));
    Ok(urls.collect::<Result<Vec<_>>>()?.concat())
}
