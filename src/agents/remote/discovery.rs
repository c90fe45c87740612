//! Finds an agent's card from its configured URL, and from the card how to call the agent.
//!
//! Cards often name a default host, so only the path of a card's URL is used: requests and
//! credentials never leave the configured origin.

use std::sync::Arc;
use std::time::Duration;

use url::Url;

use super::http::HttpTransport;
use super::response::{TransportError, is_proxy_error};
use crate::a2a::{Card, Dialect, NO_PROFILE, PROFILES, Profile, RequestEncoder, vystak};
use crate::agents::protocol_error;
use crate::config::{AddressSource, AgentConfig};
use crate::turn::Error;

const CARD_FILE_NAMES: [&str; 2] = ["agent-card.json", "agent.json"];
const CARD_TIMEOUT: Duration = Duration::from_secs(10);
/// Where Vertex AI Agent Engine and Azure AI Foundry put a card, after the endpoint's path.
const CLOUD_CARD_PATHS: [&str; 3] = ["/v1/card", "/agentCard/v1.0", "/agentCard/v0.3"];

/// How an agent is called.
#[derive(Clone, Debug)]
pub struct DiscoveredProtocol {
    pub endpoint: Url,
    /// Where else the endpoint may be, since a card's own address is often wrong behind a proxy.
    pub other_endpoints: Vec<Url>,
    pub dialect: Dialect,
    /// No card, setting or turn has confirmed the dialect.
    pub is_guess: bool,
    pub tenant: Option<String>,
    pub streaming: bool,
    pub card: Option<Arc<Card>>,
    pub profile: &'static Profile,
}

impl DiscoveredProtocol {
    /// A guess, which the first call corrects.
    pub fn without_card(endpoint: Url) -> Self {
        Self {
            endpoint,
            other_endpoints: Vec::new(),
            dialect: Dialect::V1,
            is_guess: true,
            tenant: None,
            streaming: true,
            card: None,
            profile: &NO_PROFILE,
        }
    }

    /// Whether the agent remembers nothing between turns.
    pub fn is_stateless(&self) -> bool {
        !(self.profile.remembers)(self.dialect)
    }

    pub fn public_description(&self) -> Option<&str> {
        self.card.as_ref().filter(|_| !self.profile.has_private_description)?.description.as_deref()
    }

    pub fn encoder(&self) -> RequestEncoder<'_> {
        let (dialect, profile) = (self.dialect, self.profile);
        RequestEncoder { dialect, tenant: self.tenant.as_deref(), profile }
    }
}

/// The other endpoints and dialects to try, in order, after refusals that show that no agent ran.
pub struct Fallbacks {
    endpoints: std::vec::IntoIter<Url>,
    dialects: std::vec::IntoIter<Dialect>,
    /// The first endpoint, or the one that has turned out to exist.
    best_endpoint: Url,
}

impl Fallbacks {
    pub fn new(settings: &DiscoveredProtocol, agent: &AgentConfig) -> Self {
        let dialects = settings.dialect.fallbacks().filter(|_| agent.dialect.is_none());
        Self {
            endpoints: settings.other_endpoints.clone().into_iter(),
            dialects: Vec::from_iter(dialects).into_iter(),
            best_endpoint: settings.endpoint.clone(),
        }
    }

    /// Changes the settings to the next try. `None` if all have been tried.
    pub fn advance(
        &mut self,
        settings: &mut DiscoveredProtocol,
        endpoint_exists: bool,
    ) -> Option<()> {
        if endpoint_exists {
            (self.best_endpoint, self.endpoints) = (settings.endpoint.clone(), Default::default());
        }
        match self.endpoints.next() {
            Some(endpoint) => settings.endpoint = endpoint,
            None => {
                (settings.dialect, settings.endpoint) =
                    (self.dialects.next()?, self.best_endpoint.clone())
            }
        }
        Some(())
    }
}

pub struct Discovery {
    pub settings: DiscoveredProtocol,
    /// The requests for the card have timed out, or got only a proxy's errors.
    pub is_silent: bool,
}

pub async fn discover(
    http: &HttpTransport,
    agent: &AgentConfig,
    url: &Url,
) -> Result<Discovery, Error> {
    let found = tokio::time::timeout(CARD_TIMEOUT, find_card(http, agent, url)).await;
    let found = found.unwrap_or(Ok(CardSearch::Silent))?;
    let is_silent = matches!(found, CardSearch::Silent);
    let mut settings = match found {
        CardSearch::Found(card, card_url, base) => {
            let profile = Profile::of_card(&card.json, card_url.path());
            DiscoveredProtocol { profile, ..settings_from_card(*card, agent.dialect, url, &base)? }
        }
        CardSearch::Absent if agent.card_url.is_some() => {
            return Err(protocol_error(
                "There is no card at the agent's `card_url`. Check it, and the credentials.",
            ));
        }
        _ => DiscoveredProtocol::without_card(with_path(url, card_base(url).unwrap_or(url.path()))),
    };
    if agent.card_url.is_some() {
        (settings.endpoint, settings.other_endpoints) = (url.clone(), Vec::new());
    }
    if let Some(dialect) = agent.dialect {
        (settings.dialect, settings.is_guess) = (dialect, false);
    }
    let by_address = (agent.address_source != AddressSource::User).then_some(&vystak::PROFILE);
    settings.profile = agent.profile.or(by_address).unwrap_or(settings.profile);
    Ok(Discovery { settings, is_silent })
}

enum CardSearch {
    /// The card, its URL, and its base: the path of the agent that it describes.
    Found(Box<Card>, Url, String),
    Absent,
    Silent,
}

async fn find_card(
    http: &HttpTransport,
    agent: &AgentConfig,
    url: &Url,
) -> Result<CardSearch, Error> {
    let from_route = agent.card_path.iter().flat_map(|path| card_candidates(&with_path(url, path)));
    let candidates = match &agent.card_url {
        Some(card_url) => vec![(card_url.clone(), String::new())],
        None => from_route.chain(card_candidates(url)).collect(),
    };
    let mut result = CardSearch::Absent;
    for (index, (card_url, base)) in candidates.into_iter().enumerate() {
        match http.get_card(card_url.clone()).await {
            Ok((_, Some(card))) => return Ok(CardSearch::Found(Box::new(card), card_url, base)),
            Ok((status, None)) if is_proxy_error(status) => result = CardSearch::Silent,
            Err(TransportError::Interrupted(_)) if index == 0 => result = CardSearch::Silent,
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
    Ok(result)
}

/// If the URL names a card file, the base path of the agent that the card describes.
fn card_base(url: &Url) -> Option<&str> {
    let in_cloud = CLOUD_CARD_PATHS.iter().find_map(|suffix| url.path().strip_suffix(suffix));
    if in_cloud.is_some() {
        return in_cloud;
    }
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
    let standard =
        bases.into_iter().flat_map(|base| CARD_FILE_NAMES.map(|name| candidate(base, name)));
    let of_frameworks = PROFILES.iter().filter_map(|profile| (profile.card_path)(path));
    let of_clouds = CLOUD_CARD_PATHS.iter().map(|suffix| format!("{path}{suffix}"));
    let others = of_frameworks.chain(of_clouds).map(|card| (with_path(url, &card), path.into()));
    standard.chain(others).collect()
}

fn settings_from_card(
    card: Card,
    pinned: Option<Dialect>,
    url: &Url,
    base: &str,
) -> Result<DiscoveredProtocol, Error> {
    let configured_path = url.path().trim_end_matches('/');
    let is_endpoint = card_base(url).is_none() && configured_path != base;
    let mut interfaces = card.usable_interfaces();
    interfaces.sort_by_key(|interface| pinned.is_some_and(|dialect| dialect != interface.dialect));
    let mut interfaces =
        interfaces.iter().map(|interface| (interface, resolve_endpoint(url, base, &interface.url)));
    let is_configured = |endpoint: &Url| endpoint.path().trim_end_matches('/') == configured_path;
    let matching = interfaces.clone().find(|(_, endpoint)| is_endpoint && is_configured(endpoint));
    let Some((interface, endpoint)) = matching.or(interfaces.next()) else {
        let message =
            "The agent's card offers no interface that the gateway speaks: JSON-RPC or HTTP+JSON.";
        return Err(protocol_error(message));
    };
    let endpoint = if is_endpoint && !is_configured(&endpoint) { url.clone() } else { endpoint };
    let as_given = with_path(url, card_base(url).unwrap_or(url.path()));
    let card_path = url.join(&interface.url).map(|named| format!("{base}{}", named.path()));
    let mut other_endpoints = Vec::from_iter(
        [Ok(as_given), card_path.map(|path| with_path(url, &path))].into_iter().flatten(),
    );
    // A card from above the given URL may be another agent's.
    other_endpoints.retain(|other| *other != endpoint && !is_endpoint);
    other_endpoints.dedup();
    Ok(DiscoveredProtocol {
        other_endpoints,
        dialect: interface.dialect,
        is_guess: false,
        tenant: interface.tenant.clone(),
        streaming: card.supports_streaming(),
        card: Some(Arc::new(card)),
        ..DiscoveredProtocol::without_card(endpoint)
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
        _ if under_base => with_path(url, path),
        "/" if card_base(url).is_none() => url.clone(),
        _ if names_this_origin && path != "/" => with_path(url, path),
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
            let settings =
                settings_from_card(card.unwrap(), None, &url.parse().unwrap(), base).unwrap();
            assert_eq!(settings.endpoint.as_str(), expected, "{url} with {card_endpoint}");
        }
    }
}
