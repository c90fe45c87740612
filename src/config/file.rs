//! The configuration file's top level and its `gateway` section.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Result, ensure};

use super::reader::{ConfigReader, Section, SectionKeys, Value};
use super::yaml::Node;
use super::{
    AgentConfig, Config, Env, Flags, Limits, NatsAuth, NatsConfig, SLACK_CALLER, TlsConfig, agent,
    client, keys, oidc, vystak,
};
use crate::turn::{AgentName, key_address};

const TOP_LEVEL: SectionKeys = SectionKeys {
    known: "gateway agents platforms channels providers models",
    vystak: "services secrets vault volumes",
    strict: false,
};
const GATEWAY: SectionKeys = SectionKeys::strict(
    "listen store nats session_ttl keep_alive drain_timeout keys cors_origins console \
            background_agent limits public_url tls oidc push_allow",
);

pub const PYTHON_PROJECT: &str = "a project that is written in Python cannot be read; describe its \
    agents in a vystak.yaml (`vystak-gateway init` writes an example, and its tools/ can stay), or \
    deploy it with Vystak and point ROUTES_PATH at its channel's routes.json";

pub fn read(path: &Path, flags: &Flags, env: &Env<'_>) -> Result<Config> {
    ensure!(path.extension().is_none_or(|extension| extension != "py"), PYTHON_PROJECT);
    if flags.host_all {
        env.load_dotenv(&path.with_file_name(".env"))?;
    }
    let root = vystak::merge_base_files(Node::load(path, env)?, path, env)?;
    let reader = ConfigReader::new(env);
    let root = reader.root(&root);
    // Vystak lets a file describe one agent at its top level.
    let is_single_agent = root.get("name").is_some()
        && root.get("agents").is_none()
        && (root.get("channels").is_none()
            || root.get("model").or(root.get("default_model")).is_some());
    let top =
        root.section(if is_single_agent { &[&TOP_LEVEL, &agent::KEYS] } else { &[&TOP_LEVEL] })?;
    let mut config = Config::default();
    let sections = top.list("agents", |entry| entry.section(&[&agent::KEYS]))?;
    let entries = sections.iter().chain(is_single_agent.then_some(&top));
    for entry in entries.clone() {
        let agent = AgentConfig::read(entry, &top, flags)?;
        if config.agents.iter().any(|other| other.name == agent.name) {
            let message = format_args!("two agents are named '{}'", agent.name.short);
            return Err(entry.value.error(message));
        }
        config.agents.push(agent);
    }
    let agents_in_file = config.agents.len();
    config = config.with_flag_agents(&flags.agents)?;
    vystak::read_channels(&top, &mut config)?;
    if let Some(offered) = &mut config.offered {
        offered.extend(config.agents[agents_in_file..].iter().map(|agent| agent.name.clone()));
    }
    if let Some(gateway) = top.get("gateway") {
        read_gateway(gateway, &mut config)?;
    }
    for (index, entry) in entries.enumerate() {
        let name = config.agents[index].name.clone();
        config.agents[index].subagents = read_subagents(entry, &name, &config)?;
        entry.reject_null("accept_from")?;
        if entry.get("accept_from").is_some() {
            let read = |caller: Value<'_>| caller.parse(|text| addresses_of(text, &name, &config));
            config.agents[index].accept_from = Some(entry.list("accept_from", read)?.concat());
        }
    }
    for agent in config.agents.iter_mut().filter(|agent| agent.nats_cluster().is_some()) {
        agent.nats.get_or_insert_with(|| config.nats.clone());
    }
    config.forwarded_headers =
        config.agents.iter().flat_map(|agent| agent.http.forward_headers.clone()).collect();
    config.warnings = reader.take_warnings();
    Ok(config)
}

fn read_subagents(entry: &Section, agent: &AgentName, config: &Config) -> Result<Vec<AgentName>> {
    let resolve = |text: &str| match config.resolve(text, Some(&agent.namespace)) {
        _ if text == "*" => Ok(config.agent_names()),
        Ok(name) if name == *agent => Err("an agent cannot be its own subagent".into()),
        found => found.map(|name| vec![name]),
    };
    let mut names = entry.list("subagents", |value| value.parse(resolve))?.concat();
    let mut seen = HashSet::from([agent.clone()]);
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

/// The addresses for a name in `agent`'s `accept_from`. It may mean an agent, an API key, or both.
fn addresses_of(name: &str, agent: &AgentName, config: &Config) -> Result<Vec<String>, String> {
    let found = config.resolve(name, Some(&agent.namespace)).map(|found| found.address());
    if name == SLACK_CALLER || config.caller_names().any(|other| other == name) {
        return Ok(found.into_iter().chain([key_address(name)]).collect());
    }
    found.map(|address| vec![address]).map_err(|why| why + ", and no key has that name")
}

fn read_gateway(value: Value<'_>, config: &mut Config) -> Result<()> {
    let gateway = value.section(&[&GATEWAY, &client::KEYS])?;
    gateway.set("listen", &mut config.listen, |value| value.parse(parse_listen))?;
    if let Some(nats) = gateway.get("nats") {
        (config.nats, config.store_replicas) = NatsAuth::read_with_replicas(nats)?;
    }
    gateway.set("store", &mut config.store, |value| value.parse(parse_store).map(Some))?;
    gateway.set("session_ttl", &mut config.session_ttl, Value::duration)?;
    gateway.set("keep_alive", &mut config.keep_alive, Value::duration)?;
    if let Some(name) = gateway.get("background_agent") {
        config.background_agent = Some(name.parse(|name| config.resolve(name, None))?);
    }
    gateway
        .set("public_url", &mut config.public_url, |url| url.parse(parse_public_url).map(Some))?;
    config.client = config.client.with(&gateway)?;
    gateway.reject_null("keys")?;
    for entry in gateway.list("keys", Ok)? {
        config.keys.push(keys::read(entry, config)?);
    }
    gateway.reject_null("oidc")?;
    for entry in gateway.list("oidc", Ok)? {
        config.issuers.push(oidc::read(entry, config)?);
    }
    gateway.reject_null("tls")?;
    config.tls = gateway.get("tls").map(TlsConfig::read).transpose()?;
    config.push_allow = gateway.list("push_allow", |url| url.parse(parse_base_url))?;
    config.cors_origins = gateway.list("cors_origins", |origin| origin.parse(parse_origin))?;
    gateway.set("console", &mut config.console, Value::flag)?;
    gateway.set("drain_timeout", &mut config.drain_timeout, Value::duration)?;
    gateway.set("limits", &mut config.limits, Limits::read)
}

/// Normalizes an origin to the form that browsers send: no path, and no default port.
fn parse_origin(text: &str) -> Result<String, &'static str> {
    match url::Url::parse(text) {
        _ if text == "*" => Ok(text.into()),
        Ok(url) if url.has_host() && matches!(url.path(), "" | "/") => {
            Ok(url[..url::Position::AfterPort].into())
        }
        _ => Err("expected an origin such as https://chat.example.com, or \"*\""),
    }
}

fn parse_public_url(text: &str) -> Result<String, &'static str> {
    Ok(parse_base_url(text)?.as_str().trim_end_matches('/').into())
}

fn parse_base_url(text: &str) -> Result<url::Url, &'static str> {
    let is_plain = |url: &url::Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url[url::Position::AfterPath..].is_empty()
    };
    let url = url::Url::parse(text).ok().filter(is_plain);
    url.ok_or("expected a URL such as https://example.com/path, with no query")
}

/// An address and port; `localhost:PORT` and a bare port mean loopback.
pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let loopback = port.map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    loopback.or(text.parse()).or(Err("expected an IP address and port, such as 127.0.0.1:18080"))
}

/// The URL's path, if any, names the store, so that several stores can share a cluster.
pub fn parse_store(text: &str) -> Result<NatsConfig, &'static str> {
    let store = NatsConfig::parse(text)?;
    let name = store.store_name();
    if name.len() > 40 || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err("the name after the port is at most 40 letters, digits, `-` and `_`");
    }
    Ok(store)
}
