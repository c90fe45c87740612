//! The OpenID Connect issuers whose tokens the gateway accepts.

use anyhow::Result;
use url::{Host, Url};

use super::http::read_ca_file;
use super::keys::{parse_name, parse_rate, read_agents};
use super::reader::{SectionKeys, Value};
use super::{Access, Config, Proxy, client};
use crate::turn::AgentName;

const KEYS: SectionKeys = SectionKeys::strict(
    "name issuer audience groups_claim groups admin_groups rate client_id scope ca_file proxy",
);

#[derive(Clone, PartialEq)]
pub struct IssuerConfig {
    /// What each of its people may do, before their groups count.
    pub access: Access,
    pub address: IssuerAddress,
    pub audience: String,
    pub groups_claim: String,
    /// Each group's agents, as in [`Access::agents`]. `None` lets everyone use all offered agents.
    pub groups: Option<Vec<(String, Option<Vec<AgentName>>)>>,
    pub admin_groups: Vec<String>,
    /// The console's, as a public client of the issuer.
    pub client_id: Option<String>,
    /// What the console asks for.
    pub scope: String,
}

#[derive(Clone, PartialEq)]
pub struct IssuerAddress {
    /// Without a slash at the end. Issuers differ in whether they write one.
    pub url: String,
    pub ca_pem: Option<Vec<u8>>,
    pub proxy: Option<Proxy>,
}

pub fn read(entry: Value<'_>, config: &Config) -> Result<IssuerConfig> {
    let section = entry.section(&[&KEYS, &client::KEYS])?;
    let name = section.require("name")?.parse(parse_name)?;
    if config.caller_names().any(|other| other == name) {
        return Err(entry.error(format_args!("a key or another issuer is named '{name}'")));
    }
    let read_groups = |groups: Value<'_>| {
        let group = |group: Value<'_>| Ok((group.key.to_owned(), read_agents(group, config)?));
        groups.entries()?.into_iter().map(group).collect::<Result<_>>()
    };
    section.reject_null("groups")?;
    Ok(IssuerConfig {
        access: Access {
            name,
            user_rate: section.get("rate").map(|rate| rate.parse(parse_rate)).transpose()?,
            client: config.client.with(&section)?,
            ..Access::default()
        },
        address: IssuerAddress {
            url: section.require("issuer")?.parse(parse_issuer)?,
            ca_pem: section.get("ca_file").map(read_ca_file).transpose()?,
            proxy: section.get("proxy").map(Proxy::read).transpose()?,
        },
        audience: section.require("audience")?.text()?,
        groups_claim: section.get_or("groups_claim", "groups".into(), Value::text)?,
        groups: section.get("groups").map(read_groups).transpose()?,
        admin_groups: section.list("admin_groups", Value::text)?,
        client_id: section.get("client_id").map(Value::text).transpose()?,
        scope: section.get_or("scope", "openid".into(), Value::text)?,
    })
}

fn parse_issuer(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(is_secure);
    url.ok_or("expected a URL that starts with https://; http:// is only for this machine")?;
    let url = text.trim().trim_end_matches("/.well-known/openid-configuration");
    Ok(url.trim_end_matches('/').into())
}

/// Whether nobody on the network can change what comes from the URL.
pub fn is_secure(url: &Url) -> bool {
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    url.scheme() == "https" || url.scheme() == "http" && is_loopback
}
