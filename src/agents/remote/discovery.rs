//! Finds an agent's card from its configured URL, and from the card how to call the agent.
//!
//! Cards often name a default host, so only the path of a card's URL is used: requests and
//! credentials never leave the configured origin.

use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::http::HttpTransport;
use super::response::TransportError;
use crate::a2a::{Card, Dialect, RequestEncoder};
use crate::agents::protocol_error;
use crate::config::{AddressSource, AgentConfig};
use crate::turn::Error;

const CARD_FILE_NAMES: [&str; 2] = ["agent-card.json", "agent.json"];
const CARD_TIMEOUT: Duration = Duration::from_secs(10);

/// How an agent is called.
#[derive(Clone, Debug)]
pub struct DiscoveredProtocol {
    pub endpoint: Url,
    pub dialect: Dialect,
    pub tenant: Option<String>,
    pub streaming: bool,
    pub card: Option<Arc<Card>>,
    /// The card, the transport or the configuration shows that Vystak built this agent.
    pub is_vystak: bool,
}

impl DiscoveredProtocol {
    /// A guess, which the first call corrects.
    pub fn without_card(endpoint: Url) -> Self {
        let dialect = Dialect::V1;
        Self { endpoint, dialect, tenant: None, streaming: true, card: None, is_vystak: false }
    }

    /// Whether the agent remembers nothing between turns. Since A2A 0.3, Vystak's agents key their
    /// memory on the task, which is new on every call.
    pub fn is_stateless(&self) -> bool {
        self.is_vystak && self.dialect != Dialect::V01
    }

    /// The card's description, except for a Vystak agent, whose description is its system prompt.
    pub fn public_description(&self) -> Option<&str> {
        self.card.as_ref().filter(|_| !self.is_vystak)?.description.as_deref()
    }

    pub fn encoder(&self) -> RequestEncoder<'_> {
        RequestEncoder { dialect: self.dialect, tenant: self.tenant.as_deref() }
    }
}

pub async fn discover(
    http: &HttpTransport,
    agent: &AgentConfig,
    url: &Url,
) -> Result<DiscoveredProtocol, Error> {
    let found = tokio::time::timeout(CARD_TIMEOUT, find_card(http, agent, url)).await;
    let mut settings = match found.unwrap_or(Ok(None))? {
        Some((card, card_url, base)) => {
            let is_vystak = card.is_vystak(card_url.path().ends_with("/agent.json"));
            DiscoveredProtocol { is_vystak, ..settings_from_card(card, url, &base)? }
        }
        None => {
            DiscoveredProtocol::without_card(with_path(url, card_base(url).unwrap_or(url.path())))
        }
    };
    settings.is_vystak |= agent.address_source != AddressSource::User;
    Ok(settings)
}

/// The card, its URL, and its base: the path before `/.well-known`.
async fn find_card(
    http: &HttpTransport,
    agent: &AgentConfig,
    url: &Url,
) -> Result<Option<(Card, Url, String)>, Error> {
    let configured = agent.card_path.iter().flat_map(|path| card_candidates(&with_path(url, path)));
    for (card_url, base) in configured.chain(card_candidates(url)) {
        match http.get_card(card_url.clone()).await {
            Ok(Some(card)) => return Ok(Some((card, card_url, base))),
            Err(TransportError::NotDelivered(mut error)) => {
                if agent.address_source == AddressSource::VystakPlatform {
                    error.message += " Its address is the one that Vystak gives it, which resolves \
                        only in Vystak's network. Elsewhere, set its `url`, or pass --config FILE --agent NAME=URL.";
                }
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(None)
}

/// If the URL names a card file, the base path of the agent that the card describes.
fn card_base(url: &Url) -> Option<&str> {
    let (folder, _) = url.path().strip_suffix(".json")?.rsplit_once('/')?;
    Some(folder.strip_suffix("/.well-known").unwrap_or(folder))
}

/// The card URLs to try, each with its base path. `url` may name a card, a base or an endpoint.
fn card_candidates(url: &Url) -> Vec<(Url, String)> {
    if let Some(base) = card_base(url) {
        return vec![(url.clone(), base.to_owned())];
    }
    let path = url.path().trim_end_matches('/');
    let mut bases = vec![path, path.rsplit_once('/').map_or("", |(parent, _)| parent), ""];
    bases.dedup();
    let candidate =
        |base: &str, name| (with_path(url, &format!("{base}/.well-known/{name}")), base.into());
    bases.into_iter().flat_map(|base| CARD_FILE_NAMES.map(|name| candidate(base, name))).collect()
}

fn settings_from_card(card: Card, url: &Url, base: &str) -> Result<DiscoveredProtocol, Error> {
    let configured_path = url.path().trim_end_matches('/');
    let is_endpoint = card_base(url).is_none() && configured_path != base;
    let interfaces = card.usable_interfaces();
    let mut interfaces =
        interfaces.iter().map(|interface| (interface, resolve_endpoint(url, base, &interface.url)));
    let is_configured = |endpoint: &Url| endpoint.path().trim_end_matches('/') == configured_path;
    let matching = interfaces.clone().find(|(_, endpoint)| is_endpoint && is_configured(endpoint));
    let Some((interface, endpoint)) = matching.or(interfaces.next()) else {
        let message = "The agent's card offers no interface that the gateway speaks: JSON-RPC in \
                       A2A 0.1 to 1.x, or HTTP+JSON in 1.x.";
        return Err(protocol_error(message));
    };
    Ok(DiscoveredProtocol {
        endpoint: if is_endpoint && !is_configured(&endpoint) { url.clone() } else { endpoint },
        dialect: interface.dialect,
        tenant: interface.tenant.clone(),
        streaming: card.supports_streaming(),
        card: Some(Arc::new(card)),
        is_vystak: false,
    })
}

/// The card's endpoint, moved to the configured origin and, behind a proxy, under its prefix.
fn resolve_endpoint(url: &Url, base: &str, card_endpoint: &str) -> Url {
    let Ok(parsed) = url.join(if card_endpoint.is_empty() { "/" } else { card_endpoint }) else {
        return with_path(url, base);
    };
    let path = parsed.path();
    let names_this_origin = parsed.origin() == url.origin() && card_endpoint.contains("://");
    let under_base =
        path.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let mut endpoint = match path {
        _ if names_this_origin || under_base => with_path(url, path),
        "/" if card_base(url).is_none() => url.clone(),
        _ => with_path(url, &format!("{base}{path}")),
    };
    endpoint.set_query(url.query().or(parsed.query()));
    endpoint
}

fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_endpoint_is_on_the_configured_origin() {
        // The configured URL, where the card was found, the card's URL, and the endpoint.
        let cases = [
            ("http://a:1", "", "http://localhost:8000", "http://a:1/"),
            ("http://a:1", "", "https://elsewhere/rpc?v=1", "http://a:1/rpc?v=1"),
            ("http://a:1", "", "//elsewhere/rpc", "http://a:1/rpc"),
            ("http://a:1/a2a", "", "http://localhost:8000", "http://a:1/a2a"),
            ("http://a:1/a2a", "", "http://localhost/a2a/", "http://a:1/a2a/"),
            ("http://a:1/x/", "/x", "http://localhost:8000/", "http://a:1/x/"),
            ("http://a:1/x", "/x", "http://localhost:8000/a2a", "http://a:1/x/a2a"),
            ("http://a:1/x", "/x", "http://localhost:8000/x/a2a", "http://a:1/x/a2a"),
            ("http://a:1/x", "/x", "http://a:1/rpc", "http://a:1/rpc"),
            ("http://a:1/x/.well-known/agent.json", "/x", "http://b/", "http://a:1/x/"),
        ];
        for (url, base, card_endpoint, expected) in cases {
            let card =
                Card::parse(json!({"name": "a", "url": card_endpoint}).to_string().as_bytes());
            let settings = settings_from_card(card.unwrap(), &url.parse().unwrap(), base).unwrap();
            assert_eq!(settings.endpoint.as_str(), expected, "{url} with {card_endpoint}");
        }
    }
}
