//! How to reach a NATS cluster, for the store and for agents.

use std::path::PathBuf;

use anyhow::Result;
use percent_encoding::percent_decode_str;
use url::Url;

use super::reader::{Keys, Value};

const SUBJECT_BYTES: usize = 256;

const KEYS: Keys = Keys {
    known: &["user", "password", "token", "nkey", "creds_file", "ca_file", "cert_file", "key_file"],
    vystak: "",
    strict: true,
};

#[derive(Clone, Default, PartialEq)]
pub struct NatsConfig {
    /// Servers of one cluster. The first may carry a user and password, or a token.
    pub servers: Vec<Url>,
    pub login: Login,
}

/// A `nats` section.
#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub user: Option<(String, String)>,
    pub token: Option<String>,
    pub nkey: Option<String>,
    pub creds_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl NatsConfig {
    /// One server, or several with commas between them, as NATS's own tools take them.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let server = |text: &str| {
            let url = Url::parse(text.trim()).ok();
            url.filter(is_server)
                .ok_or("expected a URL such as nats://127.0.0.1:4222, or tls:// for TLS")
        };
        let servers = text.split(',').map(server).collect::<Result<_, _>>()?;
        Ok(Self { servers, login: Login::default() })
    }

    /// What the URL says beats the `nats` section.
    pub fn credentials(&self) -> Login {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let Some(url) = self.servers.iter().find(|url| !url.username().is_empty()) else {
            return self.login.clone();
        };
        let name = decoded(url.username());
        let (user, token) = match url.password() {
            Some(password) => (Some((name, decoded(password))), None),
            None => (None, Some(name)),
        };
        Login { user, token, nkey: None, creds_file: None, ..self.login.clone() }
    }

    pub fn store_name(&self) -> &str {
        let mut paths = self.servers.iter().map(|url| url.path().trim_matches('/'));
        paths.find(|path| !path.is_empty()).unwrap_or("vystak")
    }

    /// Without secrets.
    pub fn address(&self) -> String {
        let server = |url: &Url| {
            format!(
                "{}://{}",
                url.scheme(),
                &url[url::Position::BeforeHost..url::Position::AfterPort]
            )
        };
        self.servers.iter().map(server).collect::<Vec<_>>().join(",")
    }
}

impl std::fmt::Debug for NatsConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.address())
    }
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Login")
    }
}

impl Login {
    pub(super) fn read(value: Value<'_>) -> Result<Self> {
        let section = value.section(&[&KEYS])?;
        let text = |key| section.get(key).map(Value::text).transpose();
        let file = |key| section.get(key).map(readable_file).transpose();
        for (one, other) in [("user", "password"), ("cert_file", "key_file")] {
            if section.get(one).is_some() != section.get(other).is_some() {
                return Err(value.error(format_args!("`{one}` and `{other}` go together")));
            }
        }
        Ok(Self {
            user: text("user")?.zip(text("password")?),
            token: text("token")?,
            nkey: text("nkey")?,
            creds_file: file("creds_file")?,
            ca_file: file("ca_file")?,
            identity: file("cert_file")?.zip(file("key_file")?),
        })
    }
}

pub(super) fn is_server(url: &Url) -> bool {
    matches!(url.scheme(), "nats" | "tls") && url.has_host()
}

/// One that can be published to. The server drops a connection that sends a very long one.
pub(super) fn parse_subject(text: &str) -> Result<String, &'static str> {
    let is_odd = |c: char| c.is_whitespace() || c.is_control() || "*>".contains(c);
    if text.len() > SUBJECT_BYTES || text.contains(is_odd) || text.split('.').any(str::is_empty) {
        return Err("expected a NATS subject: words with dots between them, with no wildcards or \
                    white space, of at most 256 bytes");
    }
    Ok(text.into())
}

fn readable_file(value: Value<'_>) -> Result<PathBuf> {
    let path = value.path()?;
    match std::fs::File::open(&path) {
        Ok(_) => Ok(path),
        Err(why) => Err(value.error(format_args!("cannot read {}: {why}", path.display()))),
    }
}
