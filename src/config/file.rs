//! The configuration file's top level and its `gateway` section.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::Result;

use super::reader::{Keys, Reader, Value};
use super::yaml::Node;
use super::{AgentConfig, AgentFlag, Config, Env, Limits, agent, vystak};

const TOP: Keys = Keys {
    known: &["gateway", "agents", "platforms", "channels"],
    vystak: "providers models services secrets vault volumes",
    strict: false,
};
const GATEWAY: Keys = Keys {
    known: &["listen", "session_ttl", "keep_alive", "background_agent", "limits"],
    vystak: "",
    strict: true,
};
const LIMITS: Keys =
    Keys { known: &["body", "agent_event", "answer", "store"], vystak: "", strict: true };

pub fn read(path: &Path, flags: &[AgentFlag], env: Env<'_>) -> Result<Config> {
    let root = vystak::with_base(Node::load(path)?, path, env)?;
    let reader = Reader::new(env);
    let root = reader.root(&root);
    // Vystak lets a file describe one agent at its top level.
    let is_agent =
        root.get("name").is_some() && root.get("agents").or(root.get("channels")).is_none();
    let top = root.section(if is_agent { &[&TOP, &agent::KEYS] } else { &[&TOP] })?;
    let mut config = Config::default();
    let mut left_out = Vec::new();
    let listed = top.list("agents")?.into_iter().map(|entry| entry.section(&[&agent::KEYS]));
    for entry in listed.collect::<Result<Vec<_>>>()?.iter().chain(is_agent.then_some(&top)) {
        match AgentConfig::read(entry, &top, flags)? {
            Ok(agent) if config.agents.iter().any(|other| other.name == agent.name) => {
                let message = format_args!("two agents are named '{}'", agent.name.short);
                return Err(entry.whole.error(message));
            }
            Ok(agent) => config.agents.push(agent),
            Err(name) => left_out.push(name),
        }
    }
    let in_file = config.agents.len();
    config.add_flagged(flags)?;
    vystak::read_channels(&top, &left_out, &mut config)?;
    config.agents[in_file..].iter_mut().for_each(|agent| agent.offered = true);
    if let Some(gateway) = top.get("gateway") {
        read_gateway(gateway, &mut config)?;
    }
    config.warnings = reader.warnings.take();
    Ok(config)
}

fn read_gateway(value: Value<'_>, config: &mut Config) -> Result<()> {
    let gateway = value.section(&[&GATEWAY])?;
    gateway.set("listen", &mut config.listen, |value| value.parse(parse_listen))?;
    gateway.set("session_ttl", &mut config.session_ttl, Value::duration)?;
    gateway.set("keep_alive", &mut config.keep_alive, Value::duration)?;
    if let Some(name) = gateway.get("background_agent") {
        config.background_agent = Some(name.parse(|name| config.resolve(name, None))?);
    }
    gateway.get("limits").map_or(Ok(()), |limits| read_limits(limits, &mut config.limits))
}

fn read_limits(value: Value<'_>, limits: &mut Limits) -> Result<()> {
    let section = value.section(&[&LIMITS])?;
    section.set("body", &mut limits.body, Value::size)?;
    section.set("agent_event", &mut limits.agent_event, Value::size)?;
    section.set("answer", &mut limits.answer, Value::size)?;
    section.set("store", &mut limits.store, Value::size)
}

/// An address and port; `localhost:PORT` and a bare port mean loopback.
pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let loopback = port.map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    loopback.or(text.parse()).or(Err("expected an IP address and port, such as 127.0.0.1:18080"))
}
