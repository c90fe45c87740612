//! The HTTP client for agents and models, and what both may say about waiting.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, Client};

use crate::config::Proxy;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the 5 s after which uvicorn and Node close an idle connection. A message written to a
/// closing connection cannot be sent again.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);

pub fn http_client() -> reqwest::Result<Client> {
    build(None, None)
}

/// The `shared` client, unless there is a proxy or a certificate authority of its own.
pub fn client_for(
    shared: &Client,
    proxy: Option<&Proxy>,
    ca_pem: Option<&[u8]>,
) -> reqwest::Result<Client> {
    if proxy.is_none() && ca_pem.is_none() { Ok(shared.clone()) } else { build(proxy, ca_pem) }
}

fn build(proxy: Option<&Proxy>, ca_pem: Option<&[u8]>) -> reqwest::Result<Client> {
    let builder = Client::builder()
        .user_agent(concat!("vystak-gateway/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .tls_certs_merge(ca_pem.map_or(Ok(Vec::new()), Certificate::from_pem_bundle)?);
    match proxy {
        None => builder.no_proxy().build(),
        Some(Proxy::FromEnv) => builder.build(),
        Some(Proxy::Url(url)) => builder.proxy(reqwest::Proxy::all(url.clone())?).build(),
    }
}

/// The wait that `Retry-After` asks for, in seconds or as a date.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
