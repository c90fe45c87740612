//! The credentials that the gateway sends to an agent, and the CA that it trusts for that agent.

use std::str::FromStr;

use anyhow::Result;
use reqwest::Certificate;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::agent::parse_url;
use super::reader::{Section, SectionKeys, Value};

const OAUTH: SectionKeys = SectionKeys::strict("token_url client_id client_secret scope audience");

#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    pub headers: HeaderMap,
    pub oauth: Option<OAuth>,
    /// The certificates of a private certificate authority.
    pub ca_pem: Option<Vec<u8>>,
}

/// OAuth 2 client credentials.
#[derive(Clone, PartialEq)]
pub struct OAuth {
    pub token_url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

impl Credentials {
    pub(super) fn read(agent: &Section<'_>) -> Result<Self> {
        Ok(Self {
            headers: agent.get_or("headers", HeaderMap::new(), read_headers)?,
            oauth: agent.get("oauth").map(read_oauth).transpose()?,
            ca_pem: agent.get("ca_file").map(read_ca_file).transpose()?,
        })
    }
}

pub(super) fn read_headers(value: Value<'_>) -> Result<HeaderMap> {
    let header = |entry: Value<'_>| {
        let name = HeaderName::from_str(entry.key).map_err(|why| entry.error(why))?;
        let mut value = entry.parse(|text| HeaderValue::from_bytes(text.as_bytes()))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    value.entries()?.into_iter().map(header).collect()
}

fn read_oauth(value: Value<'_>) -> Result<OAuth> {
    let section = value.section(&[&OAUTH])?;
    Ok(OAuth {
        token_url: section.require("token_url")?.parse(parse_url)?,
        client_id: section.require("client_id")?.parse(String::from_str)?,
        client_secret: section.require("client_secret")?.parse(String::from_str)?,
        scope: section.get("scope").map(Value::text).transpose()?,
        audience: section.get("audience").map(Value::text).transpose()?,
    })
}

fn read_ca_file(value: Value<'_>) -> Result<Vec<u8>> {
    let path = value.path()?;
    let pem = value
        .env()
        .read(&path)
        .map_err(|why| value.error(format_args!("cannot read {}: {why}", path.display())))?;
    match Certificate::from_pem_bundle(&pem) {
        Ok(certificates) if !certificates.is_empty() => Ok(pem),
        _ => Err(value.error(format_args!("{} holds no PEM certificate", path.display()))),
    }
}
