//! Sends A2A requests over HTTP.

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use url::Url;
use uuid::Uuid;

use super::aws::AwsSigner;
use super::headers;
use super::response::{AgentResponse, TransportError, classify_http_error, read_body};
use super::token::TokenCache;
use crate::a2a::{Card, Request};
use crate::agents::http_client::client_for;
use crate::config::{Auth, HttpConfig, Limits};
use crate::turn::Reservation;

const MAX_CARD_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;
const VERSION_HEADER: &str = "a2a-version";

/// The HTTP client for one agent, with that agent's credentials.
pub struct HttpTransport {
    pub(super) client: Client,
    /// The configured headers that are no templates.
    headers: HeaderMap,
    /// The templates, filled in for requests that belong to no turn.
    pub(super) headers_without_turn: Vec<(String, String)>,
    extensions: Option<HeaderValue>,
    pub(super) tokens: Option<TokenCache>,
    takes_user_token: bool,
    signer: Option<AwsSigner>,
    limits: Limits,
}

impl HttpTransport {
    pub fn new(config: &HttpConfig, limits: Limits, shared: &Client) -> anyhow::Result<Self> {
        let client = client_for(shared, config.proxy.as_ref(), config.ca_pem.as_deref())?;
        let (tokens, signer) = match &config.auth {
            Some(Auth::Token(source)) => (Some(TokenCache::new(source.clone())), None),
            Some(Auth::AwsSigV4 { service, region }) => {
                (None, Some(AwsSigner::new(service, region, &client)))
            }
            None => (None, None),
        };
        let fixed = config.headers.iter().filter(|(_, value)| !headers::is_template(value));
        Ok(Self {
            headers: fixed.map(|(name, value)| (name.clone(), value.clone())).collect(),
            headers_without_turn: headers::for_turn(config, &Uuid::new_v4().to_string(), None, &[]),
            extensions: config.extensions.clone(),
            takes_user_token: config.user_token.is_some(),
            client,
            tokens,
            signer,
            limits,
        })
    }

    /// Sends the request again only after a response that shows that no agent has run: a redirect,
    /// or one 401 for a token that may have been revoked. A person's token replaces the agent's own
    /// credentials.
    async fn execute(
        &self,
        mut url: Url,
        user_token: Option<&str>,
        build: impl Fn(Url) -> RequestBuilder,
    ) -> Result<Response, TransportError> {
        let (mut redirects, mut refused_token) = (0, None);
        loop {
            let request = build(url.clone()).headers(self.headers.clone());
            let mut request = request.build().map_err(classify_http_error)?;
            let token = match self.tokens.as_ref().filter(|_| user_token.is_none()) {
                Some(tokens) => {
                    Some(Box::pin(tokens.header(&self.client, refused_token.as_ref())).await)
                }
                None => None,
            };
            let token = token.transpose().map_err(TransportError::NotDelivered)?;
            if let Some(mut token) = token.clone().or_else(|| user_token?.parse().ok()) {
                token.set_sensitive(true);
                request.headers_mut().insert(AUTHORIZATION, token);
            }
            if let Some(signer) = &self.signer {
                Box::pin(signer.sign(&mut request)).await.map_err(TransportError::NotDelivered)?;
            }
            let response = self.client.execute(request).await.map_err(classify_http_error)?;
            match redirect_target(&url, &response) {
                Some(target) if redirects < MAX_REDIRECTS => {
                    (url, redirects) = (target, redirects + 1)
                }
                _ if response.status() == StatusCode::UNAUTHORIZED
                    && token.is_some()
                    && refused_token.is_none() =>
                {
                    refused_token = token
                }
                _ => return Ok(response),
            }
        }
    }

    pub async fn send(
        &self,
        endpoint: &Url,
        request: Request,
        turn_headers: &[(String, String)],
        memory: &Reservation,
    ) -> Result<AgentResponse, TransportError> {
        let Request { dialect, path, body, streaming, extension } = request;
        let mut url = endpoint.clone();
        if !path.is_empty()
            && let Ok(mut segments) = url.path_segments_mut()
        {
            segments.pop_if_empty().extend(&path);
        }
        let body = body.map(Bytes::from);
        let extensions = self.extensions_with(extension);
        let build = move |url| {
            let json = HeaderValue::from_static("application/json");
            let mut builder = match &body {
                Some(body) => self.client.post(url).header(CONTENT_TYPE, json).body(body.clone()),
                None => self.client.get(url),
            };
            if dialect.is_v1() {
                builder = builder.header(VERSION_HEADER, HeaderValue::from_static("1.0"));
            }
            if let Some(extensions) = &extensions {
                let name = if dialect.is_v1() { "a2a-extensions" } else { "x-a2a-extensions" };
                builder = builder.header(name, extensions);
            }
            let accept = HeaderValue::from_static("text/event-stream, application/json");
            with_headers(builder, turn_headers).header(ACCEPT, accept)
        };
        let user_token = headers::authorization(turn_headers).filter(|_| self.takes_user_token);
        let response = self.execute(url, user_token, build).await?;
        let response = AgentResponse::read(response, streaming, self.limits.agent_event, memory);
        Ok(response.await?.translate_from(dialect))
    }

    /// The configured extensions, and the one that the agent's profile needs.
    fn extensions_with(&self, needed: Option<&'static str>) -> Option<HeaderValue> {
        let configured = self.extensions.as_ref().and_then(|list| list.to_str().ok());
        match (configured, needed) {
            (None, Some(uri)) => Some(HeaderValue::from_static(uri)),
            (Some(list), Some(uri)) if !list.contains(uri) => format!("{list}, {uri}").parse().ok(),
            _ => self.extensions.clone(),
        }
    }

    /// The response's status, and its card if it is one.
    pub async fn get_card(&self, url: Url) -> Result<(StatusCode, Option<Card>), TransportError> {
        let build = |url| {
            let request = self.client.get(url).header(ACCEPT, "application/json");
            with_headers(request.header(VERSION_HEADER, "1.0"), &self.headers_without_turn)
        };
        let response = self.execute(url, None, build).await?;
        let status = response.status();
        let body = read_body(response, MAX_CARD_BYTES, &Reservation::default()).await?;
        Ok((status, if status.is_success() { Card::parse(&body) } else { None }))
    }
}

fn with_headers(request: RequestBuilder, headers: &[(String, String)]) -> RequestBuilder {
    headers.iter().fold(request, |request, (name, value)| request.header(name, value))
}

/// Where a 307 or 308 leads, if that is on the same origin. A server behind a proxy does not know
/// its public address, so a redirect that only adds or drops a final slash is applied to ours.
fn redirect_target(url: &Url, response: &Response) -> Option<Url> {
    if !matches!(response.status().as_u16(), 307 | 308) {
        return None;
    }
    let named = url.join(response.headers().get(LOCATION)?.to_str().ok()?).ok()?;
    let (own_path, named_path) =
        (url.path().trim_end_matches('/'), named.path().trim_end_matches('/'));
    let is_own_path = !named_path.is_empty() && own_path.ends_with(named_path);
    let mut target = url.clone();
    match (url.path().ends_with('/'), named.path().ends_with('/')) {
        (false, true) if is_own_path => target.set_path(&format!("{own_path}/")),
        (true, false) if is_own_path => target.set_path(own_path),
        _ if named.origin() == url.origin() => {
            target.set_path(named.path());
            target.set_query(named.query());
        }
        _ => return None,
    }
    Some(target)
}
