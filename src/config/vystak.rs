//! What only a Vystak project has: base files, platforms, derived addresses and channels.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Result, anyhow};
use url::Url;

use super::nats::parse_subject;
use super::reader::{Section, SectionKeys, Value};
use super::yaml::Node;
use super::{Config, Env, NatsConfig, SlackConfig};
use crate::turn::{AgentName, DEFAULT_NAMESPACE};

const DEFAULT_AGENT_PORT: u16 = 8000;
const DEFAULT_NATS_URL: &str = "nats://vystak-nats:4222";
pub const DEFAULT_SUBJECT_PREFIX: &str = "vystak";
const MAX_SLUG_BYTES: usize = 63;

const PLATFORM: SectionKeys = SectionKeys {
    known: "namespace transport",
    vystak: "name type provider config telemetry",
    strict: false,
};
const CHAT_CHANNEL: SectionKeys = SectionKeys {
    known: "name type platform agents default_agent config",
    vystak: "runtime_mode secrets state group_policy dm_policy allow_from allow_bots thread \
             channel_package_version channel_runtime_version",
    strict: false,
};

/// Fills in what a project's file lacks from `vystak.env[.<stage>].yaml`, then `vystak.base.yaml`.
pub fn merge_base_files(mut root: Node, path: &Path, env: &Env<'_>) -> Result<Node> {
    let base = path.with_file_name("vystak.base.yaml");
    if path.file_stem().is_some_and(|stem| stem == "vystak") && env.exists(&base) {
        let stage = env.variable("VYSTAK_ENV").filter(|name| !name.is_empty());
        let stage = stage.map(|name| format!(".{name}")).unwrap_or_default();
        let overlay = path.with_file_name(format!("vystak.env{stage}.yaml"));
        for layer in [overlay, base].iter().filter(|layer| env.exists(layer)) {
            root.merge_over(Node::load(layer, env)?);
        }
    }
    Ok(root)
}

pub struct Platform {
    pub namespace: String,
    pub transport: Transport,
}

pub enum Transport {
    Http,
    Nats { prefix: String },
    Other,
}

impl Platform {
    /// The `platform` of an agent or a channel, given by name or inline.
    pub fn of(entry: &Section<'_>, top: &Section<'_>) -> Result<Option<Self>> {
        let Some(platform) = entry.get("platform") else { return Ok(None) };
        let platform = platform.inline_or_named(top, "platforms")?.section(&[&PLATFORM])?;
        let namespace = platform.get_or("namespace", DEFAULT_NAMESPACE.into(), Value::text)?;
        let setting = |key| platform.get("transport")?.get(key);
        let transport = match setting("type").map(Value::text).transpose()?.as_deref() {
            None | Some("http") => Transport::Http,
            Some("nats") => {
                let prefix = setting("config").and_then(|config| config.get("subject_prefix"));
                let prefix = prefix.map(|prefix| prefix.parse(parse_subject)).transpose()?;
                Transport::Nats { prefix: prefix.unwrap_or_else(|| DEFAULT_SUBJECT_PREFIX.into()) }
            }
            Some(_) => Transport::Other,
        };
        Ok(Some(Self { namespace, transport }))
    }
}

fn slug(text: &str) -> String {
    let lower = text.to_lowercase().replace(['_', '.', ' '], "-");
    let kept = lower.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "");
    let mut slug = kept.split('-').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    slug.truncate(MAX_SLUG_BYTES);
    slug.trim_end_matches('-').into()
}

impl Transport {
    /// The NATS servers, or the address on Vystak's Docker network, at which an agent is reached.
    pub fn agent_urls(&self, agent: &Section<'_>, name: &AgentName) -> Result<Vec<Url>> {
        if let Self::Nats { .. } = self {
            return nats_servers(agent.value.env()).map_err(|why| agent.value.error(why));
        }
        let port = agent.get_or("port", DEFAULT_AGENT_PORT, |port| port.parse(u16::from_str))?;
        let (short, slug) = (&name.short, slug(&name.short));
        if let Self::Other = self {
            agent.value.warn(format_args!(
                "only HTTP and NATS are spoken, so '{short}' is called on its HTTP port"
            ));
        }
        let url = Url::parse(&format!("http://vystak-{slug}:{port}/a2a"));
        let why = format_args!("no host name can be made of '{short}'; give it a `url`");
        Ok(vec![url.ok().filter(|_| !slug.is_empty()).ok_or_else(|| agent.value.error(why))?])
    }
}

/// The NATS subject that Vystak gives an agent.
pub fn agent_subject(prefix: &str, name: &AgentName) -> Result<String, String> {
    let (namespace, short) = (slug(&name.namespace), slug(&name.short));
    parse_subject(&format!("{prefix}.{namespace}.agents.{short}.tasks"))
        .map_err(|_| format!("no NATS subject can be made of '{name}'; give it a `subject`"))
}

pub fn nats_servers(env: &Env<'_>) -> Result<Vec<Url>> {
    let url = env.variable("VYSTAK_NATS_URL").filter(|url| !url.trim().is_empty());
    let cluster = NatsConfig::parse(url.as_deref().unwrap_or(DEFAULT_NATS_URL));
    Ok(cluster.map_err(|why| anyhow!("VYSTAK_NATS_URL: {why}"))?.servers)
}

/// Reads `channels`: the Slack channel, the agents offered to chat clients, and the chat port.
pub fn read_channels(top: &Section<'_>, config: &mut Config) -> Result<()> {
    let mut offered: Option<Vec<AgentName>> = None;
    for entry in top.list("channels", Ok)? {
        let kind = entry.get("type").ok_or_else(|| entry.error("`type` is missing"))?;
        if kind.text()? != "chat" {
            match kind.text()?.as_str() {
                "slack" if config.slack.is_some() => kind.warn("only one Slack channel is served"),
                "slack" => config.slack = Some(SlackConfig::read(entry, top, config)?),
                _ => kind.warn("only channels of type chat and slack are served"),
            }
            continue;
        }
        let channel = entry.section(&[&CHAT_CHANNEL])?;
        let platform = Platform::of(&channel, top)?;
        let namespace = platform.as_ref().map(|platform| platform.namespace.as_str());
        let resolve = |value: Value<'_>| value.parse(|text| config.resolve(text, namespace));
        let names = match channel.get("agents") {
            Some(_) => channel.list("agents", resolve)?,
            None => config.agent_names(),
        };
        let default_agent = channel.get("default_agent").map(resolve).transpose()?;
        let port = channel.get("config").and_then(|settings| settings.get("port"));
        if offered.is_none() {
            config.default_agent = default_agent;
            if let Some(port) = port {
                config.listen.set_port(port.parse(u16::from_str)?);
            }
        } else {
            entry.warn("all chat channels are served as one, with the settings of the first");
        }
        offered.get_or_insert_default().extend(names);
    }
    // With only a Slack channel, chat offers no agents, since it would bypass Slack's policies.
    config.offered = offered.or(config.slack.as_ref().map(|_| Vec::new()));
    Ok(())
}
