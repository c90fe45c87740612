//! One agent's settings, from the file or from `--agent`.

use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use url::Url;

use super::nats::{is_nats_url, parse_subject};
use super::reader::{Section, SectionKeys, Value};
use super::vystak::{self, Platform, Transport};
use super::{Flags, HostedConfig, HttpConfig, NatsAuth, NatsConfig};
use crate::a2a::{Dialect, PROFILES, Profile};
use crate::turn::{AgentName, DEFAULT_NAMESPACE, WorkingText};

pub(super) const KEYS: SectionKeys = SectionKeys {
    known: "name url subject nats platform port headers oauth ca_file history working_text stream \
            on_disconnect timeout subagents mailbox capabilities accept_from model default_model \
            instructions description skills mcp_servers max_steps max_history tool_timeout \
            secrets profile context dialect card_url forward_headers extensions proxy token_command \
            token_ttl aws_sigv4 user_token needs_approval client_tools",
    vystak: "models framework sessions memory services resources workspace guardrails \
             compaction heartbeat schedules",
    strict: false,
};

/// The keys that count only for an agent that is called over HTTP.
pub(super) const HTTP_KEYS: &str = "headers oauth ca_file dialect card_url forward_headers extensions \
                                    proxy token_command token_ttl aws_sigv4 user_token";

#[derive(Clone, PartialEq)]
pub struct AgentConfig {
    pub name: AgentName,
    /// Overrides the description in the agent's card.
    pub description: Option<String>,
    /// One for each replica, or the servers of one NATS cluster.
    pub urls: Vec<Url>,
    /// The NATS subject that the agent listens on. If not set, it is derived from the name.
    pub subject: Option<String>,
    pub nats: Option<NatsAuth>,
    /// The URL path of the agent's card, if a route table gives one.
    pub card_path: Option<String>,
    /// If it is set, `urls` are endpoints as they are.
    pub card_url: Option<Url>,
    pub address_source: AddressSource,
    pub http: HttpConfig,
    /// If not set, the card decides.
    pub profile: Option<&'static Profile>,
    /// If not set, the card decides, and a refused call corrects that.
    pub dialect: Option<Dialect>,
    /// Whether all the text of a message goes in one part. If not set, the profile decides.
    pub joins_context: Option<bool>,
    /// If not set, it depends on the kind of agent.
    pub history: Option<HistoryMode>,
    pub working_text: WorkingText,
    /// If false, the agent is asked for a single reply even if it can stream.
    pub stream: bool,
    /// It may call the tools of a request, which the client then runs.
    pub client_tools: bool,
    pub on_disconnect: OnDisconnect,
    pub timeout: Duration,
    /// The agents that it may call.
    pub subagents: Vec<AgentName>,
    /// Set if the agent pulls its messages from a mailbox. It then has no `urls`.
    pub mailbox: Option<MailboxKind>,
    pub capabilities: Vec<String>,
    /// The addresses of the agents and keys that may reach it; `None` for all.
    pub accept_from: Option<Vec<String>>,
    /// Set if the agent runs in the gateway. It then has no `urls`.
    pub hosted: Option<HostedConfig>,
}

/// Where an agent's address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressSource {
    User,
    VystakRoute,
    VystakPlatform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HistoryMode {
    /// The agent keeps the history, so a turn sends only the new messages.
    Agent,
    /// The gateway sends the whole transcript with every turn.
    Replay,
}

/// What happens to a turn when its client disconnects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDisconnect {
    Cancel,
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MailboxKind {
    /// One replica gets each message.
    Queue,
    /// Every named consumer gets each message.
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
            address_source: AddressSource::User,
            card_url: None,
            http: HttpConfig::default(),
            profile: None,
            dialect: None,
            joins_context: None,
            history: None,
            working_text: WorkingText::Auto,
            stream: true,
            client_tools: false,
            on_disconnect: OnDisconnect::Cancel,
            timeout: Duration::from_secs(600),
            subagents: Vec::new(),
            mailbox: None,
            capabilities: Vec::new(),
            accept_from: None,
            hosted: None,
        }
    }

    /// `None` unless the agent is reached over NATS.
    pub fn nats_cluster(&self) -> Option<NatsConfig> {
        let auth = self.nats.clone().unwrap_or_default();
        self.urls.iter().any(is_nats_url).then(|| NatsConfig {
            servers: self.urls.clone(),
            auth,
            replicas: None,
        })
    }

    /// The cluster and the subject of an agent on NATS; `None` for any other agent.
    pub fn nats_target(&self) -> Result<Option<(NatsConfig, String)>, String> {
        let Some(cluster) = self.nats_cluster() else { return Ok(None) };
        if !self.urls.iter().all(is_nats_url) {
            let name = &self.name.short;
            return Err(format!("'{name}' has both HTTP and NATS URLs; keep one kind"));
        }
        let derived = || vystak::agent_subject(vystak::DEFAULT_SUBJECT_PREFIX, &self.name);
        Ok(Some((cluster, self.subject.clone().map_or_else(derived, Ok)?)))
    }

    fn read_nats(&mut self, section: &Section<'_>, transport: Option<&Transport>) -> Result<()> {
        let (unused, why) = match self.nats_cluster() {
            Some(_) => (HTTP_KEYS, "not used on NATS; see `nats`"),
            None => ("subject nats", "only used on NATS"),
        };
        for value in unused.split_whitespace().filter_map(|key| section.get(key)) {
            value.warn(why);
        }
        self.nats = section.get("nats").map(NatsAuth::read).transpose()?;
        if let Some(subject) = section.get("subject") {
            self.subject = Some(subject.parse(parse_subject)?);
        } else if let Some(Transport::Nats { prefix }) = transport {
            let subject = vystak::agent_subject(prefix, &self.name);
            self.subject = Some(subject.map_err(|why| section.value.error(why))?);
        }
        self.nats_target().map(drop).map_err(|why| section.value.error(why))
    }

    fn read_protocol(&mut self, section: &Section<'_>) -> Result<()> {
        section.set("card_url", &mut self.card_url, |value| value.parse(parse_url).map(Some))?;
        section.set("profile", &mut self.profile, |value| {
            value.one_of(&PROFILES.map(|profile| (profile.name, profile))).map(Some)
        })?;
        section.set("dialect", &mut self.dialect, |value| {
            use Dialect::{V01, V1, V1Rest, V03, V03Rest};
            let names = [
                ("1.0", V1),
                ("1.0-rest", V1Rest),
                ("0.3", V03),
                ("0.3-rest", V03Rest),
                ("0.1", V01),
            ];
            value.one_of(&names).map(Some)
        })?;
        section.set("context", &mut self.joins_context, |value| {
            value.one_of(&[("parts", false), ("joined", true)]).map(Some)
        })?;
        section.set("history", &mut self.history, |value| {
            use HistoryMode::{Agent, Replay};
            value.one_of(&[("agent", Agent), ("replay", Replay)]).map(Some)
        })?;
        section.set("working_text", &mut self.working_text, |value| {
            use WorkingText::{Answer, Auto, Deltas, Progress};
            value.one_of(&[
                ("auto", Auto),
                ("progress", Progress),
                ("answer", Answer),
                ("deltas", Deltas),
            ])
        })?;
        section.set("stream", &mut self.stream, Value::flag)
    }

    pub(super) fn read(section: &Section, top: &Section, flags: &Flags) -> Result<Self> {
        let platform = Platform::of(section, top)?;
        let namespace = platform.as_ref().map_or(DEFAULT_NAMESPACE, |platform| &platform.namespace);
        let name = section.require("name")?.parse(|short| AgentName::new(short, namespace))?;
        let transport = platform.as_ref().map(|platform| &platform.transport);
        let mut agent = Self::new(name.clone(), AgentFlag::urls(&flags.agents, &name));
        match (section.get("mailbox"), section.get("url"), transport) {
            // `--agent` overrides the file.
            _ if !agent.urls.is_empty() => {}
            (Some(mailbox), Some(_), _) => {
                return Err(mailbox.error("an agent has a `url` or a `mailbox`, not both"));
            }
            (Some(mailbox), None, _) => {
                let kinds = [("queue", MailboxKind::Queue), ("topic", MailboxKind::Topic)];
                agent.mailbox = Some(mailbox.one_of(&kinds)?);
            }
            (None, Some(urls), _) => agent.urls = read_urls(urls)?,
            (None, None, Some(transport)) if !flags.host_all => {
                agent.urls = transport.agent_urls(section, &name)?;
                agent.address_source = AddressSource::VystakPlatform;
            }
            (None, None, _) => {
                let Some(model) = section.get("model").or(section.get("default_model")) else {
                    let short = &name.short;
                    return Err(section.value.error(format_args!(
                        "'{short}' has no `url`; add one, or pass --agent {short}=URL with \
                         --config, or give it a `model` or a `mailbox`"
                    )));
                };
                agent.hosted = Some(HostedConfig::read(section, model, top, flags)?);
            }
        }
        if let Some(tools) = section.get("needs_approval").filter(|_| agent.hosted.is_none()) {
            tools.warn("only used by a hosted agent; this one decides itself what it asks for");
        }
        section.set("client_tools", &mut agent.client_tools, Value::flag)?;
        agent.http = HttpConfig::read(section)?;
        agent.read_protocol(section)?;
        agent.read_nats(section, transport)?;
        agent.capabilities = section.list("capabilities", Value::text)?;
        agent.description = section.get("description").map(Value::text).transpose()?;
        section.set("timeout", &mut agent.timeout, Value::duration)?;
        section.set("on_disconnect", &mut agent.on_disconnect, |value| {
            value.one_of(&[("cancel", OnDisconnect::Cancel), ("finish", OnDisconnect::Finish)])
        })?;
        Ok(agent)
    }
}

/// `--agent NAME=URL`.
#[derive(Clone)]
pub struct AgentFlag {
    pub name: String,
    pub url: Url,
}

impl AgentFlag {
    pub(super) fn urls(flags: &[Self], agent: &AgentName) -> Vec<Url> {
        let matching = flags.iter().filter(|flag| agent.answers_to(&flag.name));
        matching.map(|flag| flag.url.clone()).collect()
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
    let url = Url::parse(text.trim()).ok().filter(is_nats_url).or_else(|| parse_url(text).ok());
    url.ok_or("expected a URL that starts with http://, https://, nats:// or tls://")
}

/// Only NATS URLs are split at commas, since an HTTP URL may contain one.
fn parse_addresses(text: &str) -> Result<Vec<Url>, &'static str> {
    if text.trim_start().starts_with("http") {
        return Ok(vec![parse_address(text)?]);
    }
    text.split(',').map(parse_address).collect()
}

fn read_urls(value: Value<'_>) -> Result<Vec<Url>> {
    let entries = value.list().unwrap_or(vec![value]);
    if entries.is_empty() {
        return Err(value.error("the list is empty"));
    }
    let urls = entries.into_iter().map(|url| url.parse(parse_addresses));
    Ok(urls.collect::<Result<Vec<_>>>()?.concat())
}
