//! The configuration file's top level and its `gateway` section.

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;

use super::yaml::{Document, Keys, Value};
use super::{AgentConfig, AgentFlag, Config, Env, Limits};

/// Timers cannot be set arbitrarily far ahead.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

const TOP: Keys = Keys {
    known: &["gateway", "agents"],
    vystak: &["providers", "models", "platforms", "channels", "services", "secrets", "vault"],
    strict: false,
};
const GATEWAY: Keys =
    Keys { known: &["listen", "session_ttl", "keep_alive", "limits"], vystak: &[], strict: true };
const LIMITS: Keys =
    Keys { known: &["body", "agent_event", "answer", "store"], vystak: &[], strict: true };

pub fn read(name: &str, file: impl Read, flags: &[AgentFlag], env: Env<'_>) -> Result<Config> {
    let document = Document::parse(name, file, env)?;
    let top = document.root().section(&TOP)?;
    let mut config = Config::default();
    if let Some(gateway) = top.get("gateway") {
        read_gateway(gateway, &mut config)?;
    }
    for entry in top.get("agents").map(Value::list).transpose()?.unwrap_or_default() {
        let agent = AgentConfig::read(entry, flags)?;
        if config.agents.iter().any(|other| other.name == agent.name) {
            return Err(entry.error(format_args!("two agents are named '{}'", agent.name)));
        }
        config.agents.push(agent);
    }
    config.warnings = document.warnings.take();
    Ok(config)
}

fn read_gateway(value: Value<'_>, config: &mut Config) -> Result<()> {
    let gateway = value.section(&GATEWAY)?;
    gateway.set("listen", &mut config.listen, |value| value.parse(parse_listen))?;
    gateway.set("session_ttl", &mut config.session_ttl, duration)?;
    gateway.set("keep_alive", &mut config.keep_alive, duration)?;
    gateway.get("limits").map_or(Ok(()), |limits| read_limits(limits, &mut config.limits))
}

fn read_limits(value: Value<'_>, limits: &mut Limits) -> Result<()> {
    let section = value.section(&LIMITS)?;
    section.set("body", &mut limits.body, size)?;
    section.set("agent_event", &mut limits.agent_event, size)?;
    section.set("answer", &mut limits.answer, size)?;
    section.set("store", &mut limits.store, size)
}

/// An address and port; `localhost:PORT` and a bare port mean loopback.
pub fn parse_listen(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let loopback = port.map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    loopback.or(text.parse()).or(Err("expected an IP address and port, such as 127.0.0.1:18080"))
}

pub fn duration(value: Value<'_>) -> Result<Duration> {
    value.parse(|text| {
        let time = humantime::parse_duration(text).ok();
        time.filter(|time| !time.is_zero() && *time <= LONGEST)
            .ok_or("expected a time above zero with its unit, such as 500ms, 15s, 10m or 30d")
    })
}

fn size(value: Value<'_>) -> Result<usize> {
    value.parse(|text| {
        let bytes = text.parse::<bytesize::ByteSize>().ok();
        let bytes = bytes.and_then(|bytes| usize::try_from(bytes.as_u64()).ok());
        bytes.filter(|bytes| *bytes > 0).ok_or("expected a size above zero, such as 32MiB")
    })
}
