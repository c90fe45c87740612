//! Finds an agent's card from the URL that the user gave, and from the card the way in.
//!
//! Cards often name a default host, so only their path is used: requests and credentials never
//! leave the configured origin.

use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::http::{Http, TransportError};
use crate::a2a::{Card, Dialect, Interface};
use crate::config::{AddressSource, AgentConfig};
use crate::turn::{Error, ErrorCode};

const CARD_NAMES: [&str; 2] = ["agent-card.json", "agent.json"];
const CARD_TIMEOUT: Duration = Duration::from_secs(10);
const CARD_BYTES: usize = 1 << 20;

/// How an agent is called.
#[derive(Clone, Debug)]
pub struct CallSettings {
    pub endpoint: Url,
    pub dialect: Dialect,
    pub tenant: Option<String>,
    pub streams: bool,
    pub card: Option<Arc<Card>>,
    /// Its card or its route shows that it is one of Vystak's.
    pub vystak: bool,
}

impl CallSettings {
    /// Vystak's agents since A2A 0.3 key their memory on the task, which is new on every call.
    pub fn forgets(&self) -> bool {
        self.vystak && self.dialect != Dialect::V01
    }

    /// A Vystak agent's card has its whole system prompt there.
    pub fn public_description(&self) -> Option<&str> {
        self.card.as_ref().filter(|_| !self.vystak)?.description.as_deref()
    }

    pub fn interface(&self) -> Interface<'_> {
        Interface { dialect: self.dialect, tenant: self.tenant.as_deref() }
    }
}

pub async fn discover(http: &Http, agent: &AgentConfig, url: &Url) -> Result<CallSettings, Error> {
    let found = tokio::time::timeout(CARD_TIMEOUT, find_card(http, agent, url)).await;
    let profile = match found.unwrap_or(Ok(None))? {
        Some((card, card_url, base)) => {
            let vystak = card.is_vystak(card_url.path().ends_with("/agent.json"));
            CallSettings { vystak, ..from_card(card, url, &base)? }
        }
        // The first call tells the dialect, and whether it streams.
        None => CallSettings {
            endpoint: with_path(url, card_base(url).unwrap_or(url.path())),
            dialect: Dialect::V1,
            tenant: None,
            streams: true,
            card: None,
            vystak: false,
        },
    };
    Ok(CallSettings {
        vystak: profile.vystak || agent.address_source != AddressSource::User,
        ..profile
    })
}

/// The card, its URL, and the path that it was found under.
async fn find_card(
    http: &Http,
    agent: &AgentConfig,
    url: &Url,
) -> Result<Option<(Card, Url, String)>, Error> {
    let named = agent.card_path.iter().flat_map(|path| places(&with_path(url, path)));
    for (card_url, base) in named.chain(places(url)) {
        match http.get_card(card_url.clone(), CARD_BYTES).await {
            Ok((status, body)) if status.is_success() => {
                if let Some(card) = Card::parse(&body) {
                    return Ok(Some((card, card_url, base)));
                }
            }
            Err(TransportError::Unreachable(mut error)) => {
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

/// If the URL is that of a card, the path of the agent that it describes.
fn card_base(url: &Url) -> Option<&str> {
    let (folder, _) = url.path().strip_suffix(".json")?.rsplit_once('/')?;
    Some(folder.strip_suffix("/.well-known").unwrap_or(folder))
}

/// The URL may be a card's, a base, or an endpoint below its base.
fn places(url: &Url) -> Vec<(Url, String)> {
    if let Some(base) = card_base(url) {
        return vec![(url.clone(), base.to_owned())];
    }
    let path = url.path().trim_end_matches('/');
    let mut bases = vec![path, path.rsplit_once('/').map_or("", |(parent, _)| parent), ""];
    bases.dedup();
    let place =
        |base: &str, name| (with_path(url, &format!("{base}/.well-known/{name}")), base.into());
    bases.into_iter().flat_map(|base| CARD_NAMES.map(|name| place(base, name))).collect()
}

fn from_card(card: Card, url: &Url, base: &str) -> Result<CallSettings, Error> {
    let given = url.path().trim_end_matches('/');
    let is_endpoint = card_base(url).is_none() && given != base;
    let offers = card.offers();
    let mut offers = offers.iter().map(|offer| (offer, endpoint(url, base, &offer.url)));
    let same = offers.clone().find(|(_, offered)| offered.path().trim_end_matches('/') == given);
    let Some((offer, offered)) = same.filter(|_| is_endpoint).or(offers.next()) else {
        let message = "The agent's card offers no interface that the gateway speaks: JSON-RPC in \
                       A2A 0.1 to 1.x, or HTTP+JSON in 1.x.";
        return Err(Error::new(ErrorCode::AgentProtocolError, message));
    };
    let differs = offered.path().trim_end_matches('/') != given;
    Ok(CallSettings {
        endpoint: if is_endpoint && differs { url.clone() } else { offered },
        dialect: offer.dialect,
        tenant: offer.tenant.clone(),
        streams: card.streams(),
        card: Some(Arc::new(card)),
        vystak: false,
    })
}

/// The card's endpoint, moved to the configured origin and, behind a proxy, under its prefix.
fn endpoint(url: &Url, base: &str, offered: &str) -> Url {
    let Ok(parsed) = url.join(if offered.is_empty() { "/" } else { offered }) else {
        return with_path(url, base);
    };
    let path = parsed.path();
    let knows_its_address = parsed.origin() == url.origin() && offered.contains("://");
    let under_base =
        path.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let mut endpoint = match path {
        _ if knows_its_address || under_base => with_path(url, path),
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
        for (url, base, offered, expected) in cases {
            let card = Card::parse(json!({"name": "a", "url": offered}).to_string().as_bytes());
            let profile = from_card(card.unwrap(), &url.parse().unwrap(), base).unwrap();
            assert_eq!(profile.endpoint.as_str(), expected, "{url} with {offered}");
        }
    }
}
