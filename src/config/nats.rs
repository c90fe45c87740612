//! How to reach a NATS cluster, for the store and for agents.

use std::path::PathBuf;

use anyhow::Result;
use percent_encoding::percent_decode_str;
use url::Url;

use super::reader::{Section, SectionKeys, Value};

const MAX_SUBJECT_BYTES: usize = 256;

const KEYS: SectionKeys =
    SectionKeys::strict("user password token nkey creds_file ca_file cert_file key_file");
const STORE_KEYS: SectionKeys = SectionKeys::strict("replicas");
/// The most that NATS allows.
const MAX_REPLICAS: usize = 5;

#[derive(Clone, Default, PartialEq)]
pub struct NatsConfig {
    /// Servers of one cluster. The first may carry a user and password, or a token.
    pub servers: Vec<Url>,
    pub auth: NatsAuth,
    /// For the store: how many servers keep each stream. `None` lets the gateway choose.
    pub replicas: Option<usize>,
}

/// The credentials and TLS files of a `nats` section.
#[derive(Clone, Default, PartialEq)]
pub struct NatsAuth {
    /// The user name and the password.
    pub user: Option<(String, String)>,
    pub token: Option<String>,
    pub nkey: Option<String>,
    pub creds_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and its key.
    pub client_cert: Option<(PathBuf, PathBuf)>,
}

impl NatsConfig {
    /// Parses one server URL, or several separated by commas, as NATS tools do.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let server = |text: &str| Url::parse(text.trim()).ok().filter(is_nats_url);
        let servers = text.split(',').map(server).collect::<Option<_>>();
        let servers =
            servers.ok_or("expected a URL such as nats://127.0.0.1:4222, or tls:// for TLS")?;
        Ok(Self { servers, ..Self::default() })
    }

    /// Credentials in a server's URL override those of the `nats` section.
    pub fn effective_auth(&self) -> NatsAuth {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let Some(url) = self.servers.iter().find(|url| !url.username().is_empty()) else {
            return self.auth.clone();
        };
        let name = decoded(url.username());
        let (user, token) = match url.password() {
            Some(password) => (Some((name, decoded(password))), None),
            None => (None, Some(name)),
        };
        NatsAuth { user, token, nkey: None, creds_file: None, ..self.auth.clone() }
    }

    pub fn store_name(&self) -> &str {
        let mut paths = self.servers.iter().map(|url| url.path().trim_matches('/'));
        paths.find(|path| !path.is_empty()).unwrap_or("vystak")
    }

    /// The servers' URLs without credentials, safe to log.
    pub fn address(&self) -> String {
        let server = |url: &Url| {
            let host_and_port = &url[url::Position::BeforeHost..url::Position::AfterPort];
            format!("{}://{host_and_port}", url.scheme())
        };
        self.servers.iter().map(server).collect::<Vec<_>>().join(",")
    }
}

impl NatsAuth {
    pub(super) fn read(value: Value<'_>) -> Result<Self> {
        Self::from_section(&value.section(&[&KEYS])?)
    }

    /// Reads `gateway.nats`, which may also have the store's `replicas`.
    pub(super) fn read_with_replicas(value: Value<'_>) -> Result<(Self, Option<usize>)> {
        let section = value.section(&[&KEYS, &STORE_KEYS])?;
        let read_replicas = |value: Value<'_>| match value.count()? {
            count @ ..=MAX_REPLICAS => Ok(count),
            _ => Err(value.error(format_args!("NATS keeps at most {MAX_REPLICAS} replicas"))),
        };
        Ok((Self::from_section(&section)?, section.get("replicas").map(read_replicas).transpose()?))
    }

    fn from_section(section: &Section<'_>) -> Result<Self> {
        let text = |key| section.get(key).map(Value::text).transpose();
        let file = |key| section.get(key).map(readable_file).transpose();
        for (one, other) in [("user", "password"), ("cert_file", "key_file")] {
            if section.get(one).is_some() != section.get(other).is_some() {
                return Err(section.value.error(format_args!("`{one}` and `{other}` go together")));
            }
        }
        Ok(Self {
            user: text("user")?.zip(text("password")?),
            token: text("token")?,
            nkey: text("nkey")?,
            creds_file: file("creds_file")?,
            ca_file: file("ca_file")?,
            client_cert: file("cert_file")?.zip(file("key_file")?),
        })
    }
}

pub(super) fn is_nats_url(url: &Url) -> bool {
    matches!(url.scheme(), "nats" | "tls") && url.has_host()
}

/// Accepts a subject that can be published to. NATS drops a client that sends a very long one.
pub(super) fn parse_subject(text: &str) -> Result<String, &'static str> {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || "*>".contains(c);
    let has_empty_word = text.split('.').any(str::is_empty);
    if text.len() > MAX_SUBJECT_BYTES || text.contains(is_forbidden) || has_empty_word {
        return Err("expected a NATS subject: words with dots between them, with no wildcards or \
                    white space, of at most 256 bytes");
    }
    Ok(text.into())
}

fn readable_file(value: Value<'_>) -> Result<PathBuf> {
    let path = value.path()?;
    match value.env().read(&path) {
        Ok(_) => Ok(path),
        Err(why) => Err(value.error(format_args!("cannot read {}: {why}", path.display()))),
    }
}
