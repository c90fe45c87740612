//! How the gateway reaches an agent over HTTP: its headers, credentials, proxy and trusted CA.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::Result;
use reqwest::Certificate;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::agent::parse_url;
use super::reader::{Section, SectionKeys, Value};

const OAUTH: SectionKeys = SectionKeys::strict("token_url client_id client_secret scope audience");
const AWS_SIGV4: SectionKeys = SectionKeys::strict("service region");
const DEFAULT_TOKEN_TTL: Duration = Duration::from_secs(300);
/// A client's credentials, and the headers that describe the gateway's own request.
const NEVER_FORWARDED: &str = "authorization proxy-authorization cookie x-api-key api-key host \
    connection upgrade te transfer-encoding content-length content-type content-encoding accept \
    accept-encoding expect a2a-version";

#[derive(Clone, Default, PartialEq)]
pub struct HttpConfig {
    /// Values may hold `{session_id}`, `{context_id}` and `{user_id}`.
    pub headers: HeaderMap,
    /// The headers of a client's request that are passed on.
    pub forward_headers: Vec<HeaderName>,
    /// The URIs of the A2A extensions to ask for, as the value of a header.
    pub extensions: Option<HeaderValue>,
    pub auth: Option<Auth>,
    pub user_token: Option<UserToken>,
    /// The certificates of a private certificate authority.
    pub ca_pem: Option<Vec<u8>>,
    pub proxy: Option<Proxy>,
}

#[derive(Clone, PartialEq)]
pub enum Auth {
    Token(TokenSource),
    AwsSigV4 { service: String, region: String },
}

/// How the agent gets the token of the signed-in person who asks.
#[derive(Clone, PartialEq)]
pub enum UserToken {
    Forward,
    /// For one that is meant for the agent, by RFC 8693.
    Exchange(Box<OAuth>),
}

#[derive(Clone, PartialEq)]
pub enum TokenSource {
    OAuth(Box<OAuth>),
    /// A program, with its arguments, that prints a token.
    Command {
        words: Vec<String>,
        working_dir: PathBuf,
        ttl: Duration,
    },
}

#[derive(Clone, PartialEq)]
pub enum Proxy {
    /// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
    FromEnv,
    Url(Url),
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

impl HttpConfig {
    pub(super) fn read(agent: &Section<'_>) -> Result<Self> {
        let extensions = agent.list("extensions", |uri| {
            uri.parse(|text| Url::parse(text).map(|_| text.to_owned()))
        })?;
        let auth = read_auth(agent)?;
        let user_token = agent.get("user_token").map(|it| read_user_token(it, auth.as_ref()));
        Ok(Self {
            user_token: user_token.transpose()?,
            auth,
            headers: agent.get_or("headers", HeaderMap::new(), read_headers)?,
            forward_headers: agent.list("forward_headers", |name| name.parse(parse_forwarded))?,
            extensions: HeaderValue::try_from(extensions.join(", "))
                .ok()
                .filter(|it| !it.is_empty()),
            ca_pem: agent.get("ca_file").map(read_ca_file).transpose()?,
            proxy: agent.get("proxy").map(Proxy::read).transpose()?,
        })
    }
}

impl Proxy {
    pub(super) fn read(value: Value<'_>) -> Result<Self> {
        value.parse(|text| match text {
            "env" => Ok(Self::FromEnv),
            url => parse_url(url).map(Self::Url).or(Err("expected `env`, or a proxy's URL")),
        })
    }
}

fn parse_forwarded(text: &str) -> Result<HeaderName, String> {
    let name = HeaderName::from_str(text).map_err(|why| why.to_string())?;
    match NEVER_FORWARDED.split_whitespace().any(|never| name == never) {
        true => {
            Err(format!("a client's `{name}` is never passed on; `headers` sets the agent's own"))
        }
        false => Ok(name),
    }
}

fn read_auth(agent: &Section<'_>) -> Result<Option<Auth>> {
    let mut given =
        ["oauth", "token_command", "aws_sigv4"].into_iter().filter_map(|key| agent.get(key));
    let Some(value) = given.next() else { return Ok(None) };
    if let Some(second) = given.next() {
        return Err(
            second.error(format_args!("an agent with `{}` cannot have this too", value.key))
        );
    }
    Ok(Some(match value.key {
        "oauth" => Auth::Token(TokenSource::OAuth(Box::new(read_oauth(value)?))),
        "token_command" => Auth::Token(TokenSource::Command {
            words: read_command(value)?,
            working_dir: value.directory(),
            ttl: agent.get_or("token_ttl", DEFAULT_TOKEN_TTL, Value::duration)?,
        }),
        _ => {
            let section = value.section(&[&AWS_SIGV4])?;
            let (service, region) = (section.require("service")?, section.require("region")?);
            Auth::AwsSigV4 { service: service.text()?, region: region.text()? }
        }
    }))
}

fn read_user_token(value: Value<'_>, auth: Option<&Auth>) -> Result<UserToken> {
    match (value.one_of(&[("forward", false), ("exchange", true)])?, auth) {
        (_, Some(Auth::AwsSigV4 { .. })) => {
            Err(value.error("an agent with `aws_sigv4` cannot have this too"))
        }
        (false, _) => Ok(UserToken::Forward),
        (true, Some(Auth::Token(TokenSource::OAuth(oauth)))) => {
            Ok(UserToken::Exchange(oauth.clone()))
        }
        (true, _) => Err(value.error("`exchange` needs the agent's `oauth`")),
    }
}

/// A list is a program with its arguments, and a text is a line for the shell.
fn read_command(value: Value<'_>) -> Result<Vec<String>> {
    match value.list() {
        Ok(words) if words.is_empty() => Err(value.error("the list is empty")),
        Ok(words) => words.into_iter().map(Value::text).collect(),
        Err(_) if cfg!(windows) => Ok(vec!["cmd".into(), "/C".into(), value.text()?]),
        Err(_) => Ok(vec!["/bin/sh".into(), "-c".into(), value.text()?]),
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

pub(super) fn read_ca_file(value: Value<'_>) -> Result<Vec<u8>> {
    let (path, pem) = (value.path()?, value.file()?);
    match Certificate::from_pem_bundle(&pem) {
        Ok(certificates) if !certificates.is_empty() => Ok(pem),
        _ => Err(value.error(format_args!("{} holds no PEM certificate", path.display()))),
    }
}
