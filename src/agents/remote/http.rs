//! Sends A2A requests over HTTP.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use url::Url;

use super::oauth::TokenCache;
use super::response::{
    AgentResponse, TransportError, classify_http_error, connection_lost, not_utf8_error, read_body,
    too_large_error,
};
use crate::a2a::{Card, Request, StreamError, sse_data};
use crate::config::{AgentConfig, Credentials, Limits};
use crate::turn::Reservation;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the 5 s after which uvicorn and Node close an idle connection. A message written to a
/// closing connection cannot be sent again.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_CARD_BYTES: usize = 1 << 20;
const VERSION_HEADER: &str = "a2a-version";

pub fn http_client() -> reqwest::Result<Client> {
    client_builder().build()
}

fn client_builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("vystak-gateway/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
}

/// The HTTP client for one agent, with that agent's credentials.
pub struct HttpTransport {
    client: Client,
    headers: HeaderMap,
    pub(super) tokens: Option<TokenCache>,
    limits: Limits,
}

impl HttpTransport {
    pub fn new(agent: &AgentConfig, limits: Limits, shared: &Client) -> anyhow::Result<Self> {
        let Credentials { headers, oauth, ca_pem } = agent.credentials.clone();
        let client = match ca_pem {
            Some(pem) => {
                client_builder().tls_certs_merge(Certificate::from_pem_bundle(&pem)?).build()?
            }
            None => shared.clone(),
        };
        Ok(Self { client, headers, tokens: oauth.map(TokenCache::new), limits })
    }

    async fn execute(&self, request: RequestBuilder) -> Result<Response, TransportError> {
        let request = request.headers(self.headers.clone());
        match &self.tokens {
            Some(tokens) => Box::pin(self.execute_with_token(request, tokens)).await,
            None => request.send().await.map_err(classify_http_error),
        }
    }

    /// Retries once with a new token after a 401: the old one may be revoked, and no agent has run.
    async fn execute_with_token(
        &self,
        request: RequestBuilder,
        tokens: &TokenCache,
    ) -> Result<Response, TransportError> {
        let send = async |request: RequestBuilder, refused: Option<HeaderValue>| {
            let token = tokens.header(&self.client, refused.as_ref()).await;
            let token = token.map_err(TransportError::NotDelivered)?;
            let request = request.headers(HeaderMap::from_iter([(AUTHORIZATION, token.clone())]));
            Ok((request.send().await.map_err(classify_http_error)?, token))
        };
        let retry = request.try_clone();
        let (response, token) = send(request, None).await?;
        match retry.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
            Some(request) => Ok(send(request, Some(token)).await?.0),
            None => Ok(response),
        }
    }

    pub async fn send(
        &self,
        endpoint: &Url,
        request: Request,
        trace_headers: &[(String, String)],
        memory: &Reservation,
    ) -> Result<AgentResponse, TransportError> {
        let mut url = endpoint.clone();
        if !request.path.is_empty()
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop_if_empty().extend(&request.path);
        }
        let json = HeaderValue::from_static("application/json");
        let mut builder = match request.body {
            Some(body) => self.client.post(url).header(CONTENT_TYPE, json).body(body),
            None => self.client.get(url),
        };
        if request.dialect.is_v1() {
            builder = builder.header(VERSION_HEADER, HeaderValue::from_static("1.0"));
        }
        let accept = HeaderValue::from_static("text/event-stream, application/json");
        for (name, value) in trace_headers {
            builder = builder.header(name, value);
        }
        let response = self.execute(builder.header(ACCEPT, accept)).await?;
        let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let is_stream = content_type.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
        let limit = self.limits.agent_event;
        if !is_stream || !response.status().is_success() {
            return Ok(AgentResponse::Whole(
                response.status(),
                read_body(response, limit, memory).await?,
            ));
        }
        let events =
            sse_data(response.bytes_stream(), limit, memory).map_err(move |error| match error {
                StreamError::Transport(error) => classify_http_error(error),
                StreamError::Truncated => TransportError::Interrupted(connection_lost()),
                StreamError::NotUtf8 => not_utf8_error(),
                StreamError::TooLarge => too_large_error(limit),
                StreamError::NoMemory(error) => TransportError::InvalidResponse(error),
            });
        Ok(AgentResponse::Stream(events.boxed()))
    }

    /// `None` if the URL answers with anything other than a card.
    pub async fn get_card(&self, url: Url) -> Result<Option<Card>, TransportError> {
        let request = self.client.get(url).header(ACCEPT, "application/json");
        let response = self.execute(request.header(VERSION_HEADER, "1.0")).await?;
        let is_success = response.status().is_success();
        let body = read_body(response, MAX_CARD_BYTES, &Reservation::default()).await?;
        Ok(if is_success { Card::parse(&body) } else { None })
    }
}
