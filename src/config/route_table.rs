//! The route table and settings that Vystak gives a deployed chat channel.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};

use super::agent::parse_url;
use super::nats::parse_subject;
use super::reader::{ConfigReader, Value};
use super::yaml::Node;
use super::{AddressSource, AgentConfig, Config, Env, vystak};
use crate::turn::AgentName;

const TABLE_JSON_VAR: &str = "VYSTAK_ROUTES_JSON";
const TABLE_PATH_VAR: &str = "ROUTES_PATH";
const CONFIG_DIR_VAR: &str = "VYSTAK_CONFIG_DIR";
const SUBJECT_PREFIX_VAR: &str = "VYSTAK_NATS_SUBJECT_PREFIX";
const DEFAULT_PORT: u16 = 8080;

/// A blank variable counts as not set.
fn env_var(env: &Env<'_>, name: &str) -> Option<String> {
    env.variable(name).filter(|value| !value.trim().is_empty())
}

/// Whether the environment points to a route table.
pub fn is_set_in(env: &Env<'_>) -> bool {
    [TABLE_JSON_VAR, TABLE_PATH_VAR, CONFIG_DIR_VAR].iter().any(|name| env_var(env, name).is_some())
}

/// Returns a configuration with no agents if there is no route table.
pub fn read(env: &Env<'_>, listen: Option<SocketAddr>) -> Result<Config> {
    let directory = PathBuf::from(env_var(env, CONFIG_DIR_VAR).unwrap_or("/etc/vystak".into()));
    let (in_app, in_config_dir) = (Path::new("/app/routes.json"), directory.join("routes.json"));
    let table = match (env_var(env, TABLE_JSON_VAR), env_var(env, TABLE_PATH_VAR)) {
        (Some(json), _) => Node::parse(TABLE_JSON_VAR, json.as_bytes())?,
        (_, Some(path)) => Node::load(Path::new(&path), env)?,
        _ if is_set_in(env) || env.exists(&in_config_dir) => Node::load(&in_config_dir, env)?,
        _ if env.exists(in_app) => Node::load(in_app, env)?,
        _ => return Ok(Config::default()),
    };
    let reader = ConfigReader::new(env);
    let on_nats = match env_var(env, "VYSTAK_TRANSPORT_TYPE").as_deref() {
        None | Some("http") => false,
        Some("nats") => true,
        Some(_) => bail!("VYSTAK_TRANSPORT_TYPE: expected http or nats"),
    };
    let entries = reader.root(&table).entries()?.into_iter();
    let agents = entries.map(|entry| read_route(entry, on_nats, env)).collect::<Result<_>>()?;
    // Vystak's chat channel has no API keys, and a deployment cannot pass `--allow-anonymous`.
    let mut config = Config { agents, allow_anonymous: true, ..Config::default() };
    let settings = directory.join("channel_config.json");
    let settings = env.exists(&settings).then(|| Node::load(&settings, env)).transpose()?;
    let setting = |key| reader.root(settings.as_ref()?).get(key);
    config.listen = listen.map_or_else(|| listen_address(env, setting("port")), Ok)?;
    if let Some(name) = setting("default_agent") {
        config.default_agent = Some(name.parse(|name| config.resolve(name, None))?);
    }
    config.warnings = reader.take_warnings();
    Ok(config)
}

fn listen_address(env: &Env<'_>, port: Option<Value<'_>>) -> Result<SocketAddr> {
    let host = match env_var(env, "HOST").as_deref() {
        None => Ipv4Addr::UNSPECIFIED.into(),
        Some("localhost") => Ipv4Addr::LOCALHOST.into(),
        Some(host) => IpAddr::from_str(host).context("HOST is not an IP address; pass --listen")?,
    };
    let port = match (port, env_var(env, "PORT")) {
        (Some(port), _) => port.parse(u16::from_str)?,
        (_, Some(port)) => port.parse().context("PORT is not a port")?,
        _ => DEFAULT_PORT,
    };
    Ok(SocketAddr::new(host, port))
}

fn subject_prefix(env: &Env<'_>) -> Result<String> {
    let prefix = env_var(env, SUBJECT_PREFIX_VAR);
    parse_subject(prefix.as_deref().unwrap_or(vystak::DEFAULT_SUBJECT_PREFIX))
        .map_err(|why| anyhow!("{SUBJECT_PREFIX_VAR}: {why}"))
}

fn read_route(entry: Value<'_>, on_nats: bool, env: &Env<'_>) -> Result<AgentConfig> {
    let canonical =
        entry.get("canonical").map(|name| name.parse(AgentName::from_str)).transpose()?;
    let name = match &canonical {
        Some(canonical) => AgentName::new(entry.key, &canonical.namespace),
        None => entry.key.parse(),
    };
    let name = name.map_err(|why| entry.error(why))?;
    let address_source = AddressSource::VystakRoute;
    let address = entry.get("address").unwrap_or(entry);
    let is_subject = !(on_nats && address.is_map() || address.text()?.contains("://"));
    if on_nats || is_subject {
        let full_name = canonical.as_ref().unwrap_or(&name);
        let subject = match is_subject {
            true => address.parse(parse_subject)?,
            false => vystak::agent_subject(&subject_prefix(env)?, full_name)
                .map_err(|why| entry.error(why))?,
        };
        let agent = AgentConfig::new(name, vystak::nats_servers(env)?);
        return Ok(AgentConfig { subject: Some(subject), address_source, ..agent });
    }
    let mut url = address.parse(parse_url)?;
    let path = url.path().trim_end_matches('/');
    url.set_path(&format!("{}/a2a", path.strip_suffix("/a2a").unwrap_or(path)));
    let card = entry.get("card_url").map(|card| card.parse(parse_url)).transpose()?;
    let card_path = card.map(|card| card.path().to_owned());
    Ok(AgentConfig { card_path, address_source, ..AgentConfig::new(name, vec![url]) })
}
