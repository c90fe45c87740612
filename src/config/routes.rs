//! The route table and settings that Vystak gives a deployed chat channel.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};

use super::agent::parse_url;
use super::nats::parse_subject;
use super::reader::{Reader, Value};
use super::yaml::Node;
use super::{AgentConfig, Config, Env, Origin, vystak};
use crate::turn::AgentName;

const TABLE: &str = "VYSTAK_ROUTES_JSON";
const TABLE_PATH: &str = "ROUTES_PATH";
const DIRECTORY: &str = "VYSTAK_CONFIG_DIR";
const PREFIX: &str = "VYSTAK_NATS_SUBJECT_PREFIX";
const PORT: u16 = 8080;

fn set(env: Env<'_>, name: &str) -> Option<String> {
    env(name).filter(|value| !value.trim().is_empty())
}

/// Whether the environment points to a route table.
pub fn is_named(env: Env<'_>) -> bool {
    [TABLE, TABLE_PATH, DIRECTORY].iter().any(|name| set(env, name).is_some())
}

/// Has no agents if there is no table.
pub fn read(env: Env<'_>, listen: Option<SocketAddr>) -> Result<Config> {
    let directory = PathBuf::from(set(env, DIRECTORY).unwrap_or("/etc/vystak".into()));
    let (first, later) = (Path::new("/app/routes.json"), directory.join("routes.json"));
    let table = match (set(env, TABLE), set(env, TABLE_PATH)) {
        (Some(json), _) => Node::parse(TABLE, json.as_bytes())?,
        (_, Some(path)) => Node::load(Path::new(&path))?,
        _ if is_named(env) || later.exists() => Node::load(&later)?,
        _ if first.exists() => Node::load(first)?,
        _ => return Ok(Config::default()),
    };
    let reader = Reader::new(env);
    let on_nats = match set(env, "VYSTAK_TRANSPORT_TYPE").as_deref() {
        None | Some("http") => false,
        Some("nats") => true,
        Some(_) => bail!("VYSTAK_TRANSPORT_TYPE: expected http or nats"),
    };
    let entries = reader.root(&table).entries()?.into_iter();
    let agents = entries.map(|entry| route(entry, on_nats, env)).collect::<Result<_>>()?;
    // Vystak's own channel has no keys, and nothing in a deployment could pass the flag.
    let mut config = Config { agents, allow_anonymous: true, ..Config::default() };
    let settings = directory.join("channel_config.json");
    let settings = settings.exists().then(|| Node::load(&settings)).transpose()?;
    let setting = |key| reader.root(settings.as_ref()?).get(key);
    config.listen = listen.map_or_else(|| own_address(env, setting("port")), Ok)?;
    if let Some(name) = setting("default_agent") {
        config.default_agent = Some(name.parse(|name| config.resolve(name, None))?);
    }
    config.warnings = reader.warnings.take();
    Ok(config)
}

fn own_address(env: Env<'_>, port: Option<Value<'_>>) -> Result<SocketAddr> {
    let host = match set(env, "HOST").as_deref() {
        None => Ipv4Addr::UNSPECIFIED.into(),
        Some("localhost") => Ipv4Addr::LOCALHOST.into(),
        Some(host) => IpAddr::from_str(host).context("HOST is not an IP address; pass --listen")?,
    };
    let port = match (port, set(env, "PORT")) {
        (Some(port), _) => port.parse(u16::from_str)?,
        (_, Some(port)) => port.parse().context("PORT is not a port")?,
        _ => PORT,
    };
    Ok(SocketAddr::new(host, port))
}

fn subject_prefix(env: Env<'_>) -> Result<String> {
    let prefix = set(env, PREFIX);
    parse_subject(prefix.as_deref().unwrap_or(vystak::SUBJECT_PREFIX))
        .map_err(|why| anyhow!("{PREFIX}: {why}"))
}

fn route(entry: Value<'_>, on_nats: bool, env: Env<'_>) -> Result<AgentConfig> {
    let canonical =
        entry.get("canonical").map(|name| name.parse(AgentName::from_str)).transpose()?;
    let name = match &canonical {
        Some(canonical) => AgentName::new(entry.key, &canonical.namespace),
        None => entry.key.parse(),
    };
    let name = name.map_err(|why| entry.error(why))?;
    let address = entry.get("address").unwrap_or(entry);
    let is_subject = !(on_nats && address.is_map() || address.text()?.contains("://"));
    if on_nats || is_subject {
        let subject = match is_subject {
            true => address.parse(parse_subject)?,
            false => vystak::subject(&subject_prefix(env)?, canonical.as_ref().unwrap_or(&name))
                .map_err(|why| entry.error(why))?,
        };
        let agent = AgentConfig::new(name, vystak::nats_servers(env)?);
        return Ok(AgentConfig { subject: Some(subject), origin: Origin::VystakRoute, ..agent });
    }
    let mut url = address.parse(parse_url)?;
    let path = url.path().trim_end_matches('/');
    url.set_path(&format!("{}/a2a", path.strip_suffix("/a2a").unwrap_or(path)));
    let card = entry.get("card_url").map(|card| card.parse(parse_url)).transpose()?;
    let card_path = card.map(|card| card.path().to_owned());
    Ok(AgentConfig { card_path, origin: Origin::VystakRoute, ..AgentConfig::new(name, vec![url]) })
}
