//! A2A requests over HTTP. It tells a request that never left from one that may have arrived.

use std::error::Error as _;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use url::Url;

use super::oauth::Tokens;
use super::secrets;
use crate::a2a::{Request, StreamError, data_frames};
use crate::config::{AgentConfig, Credentials, Limits};
use crate::turn::{Error, ErrorCode};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Below the 5 s after which uvicorn and Node close an idle connection. A message written to a
/// closing connection cannot be sent again.
const POOL_IDLE: Duration = Duration::from_secs(4);
const VERSION: &str = "a2a-version";

pub fn http_client() -> reqwest::Result<Client> {
    builder().build()
}

fn builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("vystak-gateway/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE)
}

#[derive(Debug)]
pub enum TransportError {
    /// Nothing was sent, or nobody was there to get it.
    Unreachable(Error),
    /// The connection broke. The agent may be at work all the same.
    Cut(Error),
    Unreadable(Error),
}

impl TransportError {
    pub fn into_error(self) -> Error {
        let (Self::Unreachable(error) | Self::Cut(error) | Self::Unreadable(error)) = self;
        error
    }
}

pub type Frames = BoxStream<'static, Result<String, TransportError>>;

/// A response, by its content type rather than by what was asked for.
pub enum Reply {
    Stream(Frames),
    Whole(StatusCode, Vec<u8>),
}

/// The way to one agent, with its credentials.
pub struct Http {
    client: Client,
    headers: HeaderMap,
    tokens: Option<Tokens>,
    secrets: Vec<String>,
    limits: Limits,
}

impl Http {
    pub fn new(agent: &AgentConfig, limits: Limits, shared: &Client) -> anyhow::Result<Self> {
        let Credentials { headers, oauth, ca_pem } = agent.credentials.clone();
        let client = match ca_pem {
            Some(pem) => builder().tls_certs_merge(Certificate::from_pem_bundle(&pem)?).build()?,
            None => shared.clone(),
        };
        Ok(Self {
            client,
            headers,
            tokens: oauth.map(Tokens::new),
            secrets: secrets::of(agent),
            limits,
        })
    }

    pub async fn secrets(&self) -> Vec<String> {
        let mut secrets = match &self.tokens {
            Some(tokens) => tokens.secrets().await,
            None => Vec::new(),
        };
        secrets.extend_from_slice(&self.secrets);
        secrets
    }

    async fn execute(&self, request: RequestBuilder) -> Result<Response, TransportError> {
        let request = request.headers(self.headers.clone());
        match &self.tokens {
            Some(tokens) => Box::pin(self.with_token(request, tokens)).await,
            None => request.send().await.map_err(broken),
        }
    }

    /// A token may be revoked early. A 401 comes before any agent, so it is safe to send again.
    async fn with_token(
        &self,
        request: RequestBuilder,
        tokens: &Tokens,
    ) -> Result<Response, TransportError> {
        let send = |request: RequestBuilder, token: HeaderValue| {
            request.headers(HeaderMap::from_iter([(AUTHORIZATION, token)])).send()
        };
        let spare = request.try_clone();
        let token = tokens.header(&self.client, None).await.map_err(TransportError::Unreachable)?;
        let response = send(request, token.clone()).await.map_err(broken)?;
        let Some(request) = spare.filter(|_| response.status() == StatusCode::UNAUTHORIZED) else {
            return Ok(response);
        };
        let token =
            tokens.header(&self.client, Some(&token)).await.map_err(TransportError::Unreachable)?;
        send(request, token).await.map_err(broken)
    }

    pub async fn send(
        &self,
        endpoint: &Url,
        request: Request,
        trace: &[(String, String)],
    ) -> Result<Reply, TransportError> {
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
            builder = builder.header(VERSION, HeaderValue::from_static("1.0"));
        }
        let accept = HeaderValue::from_static("text/event-stream, application/json");
        let builder =
            trace.iter().fold(builder, |builder, (name, value)| builder.header(name, value));
        let response = self.execute(builder.header(ACCEPT, accept)).await?;
        let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        let is_stream = content_type.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
        if !is_stream || !response.status().is_success() {
            return Ok(Reply::Whole(
                response.status(),
                read(response, self.limits.agent_event).await?,
            ));
        }
        let limit = self.limits.agent_event;
        let frames =
            data_frames(response.bytes_stream(), limit).map_err(move |error| match error {
                StreamError::Transport(error) => broken(error),
                StreamError::CutShort => TransportError::Cut(cut()),
                StreamError::NotUtf8 => TransportError::Unreadable(not_a2a("it is not UTF-8")),
                StreamError::TooLarge => too_large(limit),
            });
        Ok(Reply::Stream(frames.boxed()))
    }

    pub async fn get_card(
        &self,
        url: Url,
        limit: usize,
    ) -> Result<(StatusCode, Vec<u8>), TransportError> {
        let request = self.client.get(url).header(ACCEPT, "application/json");
        let response = self.execute(request.header(VERSION, "1.0")).await?;
        Ok((response.status(), read(response, limit).await?))
    }
}

pub async fn read(mut response: Response, limit: usize) -> Result<Vec<u8>, TransportError> {
    let mut body = Vec::new();
    while let Some::<Bytes>(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > limit {
            return Err(too_large(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub fn not_a2a(why: &str) -> Error {
    Error::new(ErrorCode::AgentProtocolError, format!("The agent's reply is not A2A: {why}."))
}

pub fn too_large(limit: usize) -> TransportError {
    let limit = bytesize::ByteSize(limit as u64);
    let message =
        format!("The agent sent an event over the limit of {limit} (limits.agent_event).");
    TransportError::Unreadable(Error::new(ErrorCode::AgentProtocolError, message))
}

fn cut() -> Error {
    Error::new(
        ErrorCode::AgentFailed,
        "The connection to the agent broke before its answer was complete.",
    )
}

fn broken(error: reqwest::Error) -> TransportError {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let causes = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let detail = format!("{origin} {causes}");
    if !error.is_connect() {
        return TransportError::Cut(cut().with_detail(detail));
    }
    // The causes themselves can name hosts, which are for the log only.
    let why = match causes.to_lowercase() {
        _ if error.is_timeout() => "connecting timed out",
        causes if causes.contains("refused") => "the connection was refused",
        causes if causes.contains("dns error") => "its host name does not resolve",
        causes if causes.contains("certificate") => "its TLS certificate is not trusted",
        _ => "no connection could be made",
    };
    let message = format!("The agent is unreachable: {why}. Check that it is running at its URL.");
    TransportError::Unreachable(
        Error::new(ErrorCode::AgentUnreachable, message).with_detail(detail),
    )
}

/// An HTTP failure that carries no A2A error.
pub fn status_error(status: StatusCode) -> Error {
    let (code, advice) = match status.as_u16() {
        300..=399 => {
            (ErrorCode::AgentProtocolError, " Redirects are not followed: correct its `url`.")
        }
        401 | 403 => {
            (ErrorCode::AgentFailed, " Check the credentials that the gateway has for it.")
        }
        404 | 405 => (ErrorCode::AgentProtocolError, " Check that its `url` is an A2A endpoint."),
        413 => (ErrorCode::RequestTooLarge, " Send a shorter message or smaller files."),
        _ => (ErrorCode::AgentFailed, ""),
    };
    Error::new(code, format!("The agent answered with HTTP {status}.{advice}"))
}
