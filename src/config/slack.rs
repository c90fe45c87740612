//! A channel of type `slack`, with the keys that Vystak gives it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Config;
use super::agent::parse_url;
use super::reader::{Section, SectionKeys, Value};
use super::vystak::Platform;
use crate::turn::AgentName;

const CHANNEL: SectionKeys = SectionKeys {
    known: "name type platform agents default_agent config route_authority dm_policy group_policy \
            allow_from allow_bots channel_overrides thread reply_to_mode welcome_message \
            welcome_on_invite",
    vystak: "runtime_mode secrets state channel_package_version channel_runtime_version",
    strict: false,
};
const CHANNEL_CONFIG: SectionKeys =
    SectionKeys { known: "api_url stream_tool_calls", vystak: "port", strict: false };
const THREAD: SectionKeys = SectionKeys {
    known: "require_explicit_mention initial_history_limit",
    vystak: "",
    strict: false,
};
const OVERRIDE: SectionKeys =
    SectionKeys { known: "agent system_prompt", vystak: "name", strict: false };

const DEFAULT_API_URL: &str = "https://slack.com/api";
const DEFAULT_WELCOME: &str =
    "Hello! Mention me to ask {agent_mentions}. `/vystak help` has the commands.";

#[derive(Clone, PartialEq)]
pub struct SlackConfig {
    /// `None` if the tokens are not set. Slack is then not served.
    pub credentials: Option<SlackCredentials>,
    pub agents: Vec<AgentName>,
    pub default_agent: Option<AgentName>,
    /// Whether anyone may pin a Slack channel to an agent, or only the user who invited the bot.
    pub anyone_may_pin: bool,
    pub dm_policy: SlackPolicy,
    pub group_policy: SlackPolicy,
    pub allow_from: Vec<String>,
    pub allow_bots: bool,
    /// By the id of a Slack channel.
    pub overrides: BTreeMap<String, ChannelOverride>,
    pub require_mention: bool,
    pub history_limit: usize,
    pub show_progress: bool,
    pub welcome: Option<String>,
}

#[derive(Clone, PartialEq)]
pub struct SlackCredentials {
    pub api_url: String,
    pub bot_token: String,
    pub app_token: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SlackPolicy {
    Open,
    Allowlist,
    Disabled,
}

#[derive(Clone, PartialEq)]
pub struct ChannelOverride {
    pub agent: Option<AgentName>,
    pub system_prompt: Option<String>,
}

impl Config {
    pub fn slack_credentials(&self) -> Option<&SlackCredentials> {
        self.slack.as_ref()?.credentials.as_ref()
    }
}

impl SlackConfig {
    /// Applies `dm_policy` to a direct message, and `group_policy` to a message in a channel.
    pub fn allows_user(&self, user: &str, is_direct_message: bool) -> bool {
        match if is_direct_message { self.dm_policy } else { self.group_policy } {
            SlackPolicy::Open => true,
            SlackPolicy::Allowlist => self.allow_from.iter().any(|allowed| allowed == user),
            SlackPolicy::Disabled => false,
        }
    }

    pub(super) fn read(entry: Value<'_>, top: &Section<'_>, config: &Config) -> Result<Self> {
        let channel = entry.section(&[&CHANNEL])?;
        let namespace = Platform::of(&channel, top)?.map(|platform| platform.namespace);
        let resolve = |name: &str| config.resolve(name, namespace.as_deref());
        channel.reject_null("agents")?;
        let agents = match channel.get("agents") {
            Some(_) => channel.list("agents", |name| name.parse(resolve))?,
            None => config.agent_names(),
        };
        let read_agent = |value: Value<'_>| {
            value.parse(|text| match resolve(text)? {
                name if agents.contains(&name) => Ok(name),
                _ => Err(format!("'{text}' is not among the channel's `agents`")),
            })
        };
        let only_agent = agents.first().filter(|_| agents.len() == 1).cloned();
        let mut slack = Self {
            credentials: None,
            agents: agents.clone(),
            default_agent: channel.get("default_agent").map(read_agent).transpose()?.or(only_agent),
            allow_from: channel.list("allow_from", Value::text)?,
            anyone_may_pin: channel.get_or("route_authority", false, |value| {
                value.one_of(&[("inviter", false), ("admins", false), ("anyone", true)])
            })?,
            dm_policy: channel.get_or("dm_policy", SlackPolicy::Open, read_policy)?,
            group_policy: channel.get_or("group_policy", SlackPolicy::Open, read_policy)?,
            allow_bots: channel.get_or("allow_bots", false, Value::flag)?,
            overrides: BTreeMap::new(),
            require_mention: false,
            history_limit: 20,
            show_progress: true,
            welcome: None,
        };
        let welcome = channel.get_or("welcome_message", DEFAULT_WELCOME.into(), Value::text)?;
        slack.welcome = channel.get_or("welcome_on_invite", true, Value::flag)?.then_some(welcome);
        if let Some(mode) = channel.get("reply_to_mode") {
            mode.warn("is ignored; every reply goes in the thread");
        }
        for entry in channel.get_or("channel_overrides", Vec::new(), Value::entries)? {
            let section = entry.section(&[&OVERRIDE])?;
            let agent = section.get("agent").map(read_agent).transpose()?;
            let prompt = section.get("system_prompt").map(Value::literal).transpose()?;
            let system_prompt = prompt.map(Into::into);
            slack.overrides.insert(entry.key.into(), ChannelOverride { agent, system_prompt });
        }
        if let Some(thread) = channel.get("thread") {
            let thread = thread.section(&[&THREAD])?;
            thread.set("require_explicit_mention", &mut slack.require_mention, Value::flag)?;
            thread.set("initial_history_limit", &mut slack.history_limit, |value| {
                value.parse(|text| text.parse().or(Err("expected a whole number")))
            })?;
        }
        let mut api_url = DEFAULT_API_URL.to_owned();
        if let Some(settings) = channel.get("config") {
            let settings = settings.section(&[&CHANNEL_CONFIG])?;
            settings.set("api_url", &mut api_url, |value| value.parse(parse_api_url))?;
            settings.set("stream_tool_calls", &mut slack.show_progress, Value::flag)?;
        }
        let env = entry.env();
        let token =
            |name| Some(env.variable(name)?.trim().to_owned()).filter(|token| !token.is_empty());
        match token("SLACK_BOT_TOKEN").zip(token("SLACK_APP_TOKEN")) {
            Some((bot_token, app_token)) => {
                slack.credentials = Some(SlackCredentials { api_url, bot_token, app_token });
            }
            None => entry.warn("Slack is skipped; set both SLACK_BOT_TOKEN and SLACK_APP_TOKEN"),
        }
        Ok(slack)
    }
}

fn read_policy(value: Value<'_>) -> Result<SlackPolicy> {
    use SlackPolicy::*;
    value.one_of(&[("open", Open), ("allowlist", Allowlist), ("disabled", Disabled)])
}

fn parse_api_url(text: &str) -> Result<String, &'static str> {
    let url = parse_url(text).ok().filter(|url| url.query().or(url.password()).is_none());
    url.map(|url| url.as_str().trim_end_matches('/').into())
        .ok_or("expected a URL such as https://slack.com/api")
}
