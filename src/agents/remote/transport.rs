//! Sends requests to one agent, over HTTP or NATS.

use futures_util::future::Either;
use reqwest::Client;
use url::Url;

use super::http::HttpTransport;
use super::nats::NatsTransport;
use super::response::{AgentResponse, TransportError};
use super::secrets;
use crate::a2a::Request;
use crate::config::{AgentConfig, Limits};
use crate::turn::{Error, Reservation};

pub struct Transport {
    pub(super) protocol: Protocol,
    pub(super) limits: Limits,
    secrets: Vec<String>,
}

pub(super) enum Protocol {
    Http(Box<HttpTransport>),
    Nats(NatsTransport),
}

impl Transport {
    pub fn new(agent: &AgentConfig, limits: Limits, http: &Client) -> anyhow::Result<Self> {
        let protocol = match agent.nats_target().map_err(anyhow::Error::msg)? {
            Some(target) => Protocol::Nats(NatsTransport::new(target, limits)),
            None => Protocol::Http(Box::new(HttpTransport::new(&agent.http, limits, http)?)),
        };
        Ok(Self { protocol, limits, secrets: secrets::in_agent_config(agent) })
    }

    pub fn nats(&self) -> Option<&NatsTransport> {
        match &self.protocol {
            Protocol::Http(_) => None,
            Protocol::Nats(nats) => Some(nats),
        }
    }

    /// The address to show: without the URL's password or query, which may be secrets.
    pub(super) fn address(&self, url: &Url) -> String {
        self.nats()
            .map_or_else(|| url.origin().ascii_serialization() + url.path(), NatsTransport::address)
    }

    /// Not an `async fn`, whose future would be larger by a second copy of the request.
    pub(super) fn send(
        &self,
        endpoint: &Url,
        request: Request,
        turn_headers: &[(String, String)],
        memory: &Reservation,
    ) -> impl Future<Output = Result<AgentResponse, TransportError>> {
        match &self.protocol {
            Protocol::Http(http) => {
                Either::Left(http.send(endpoint, request, turn_headers, memory))
            }
            Protocol::Nats(nats) => Either::Right(Box::pin(nats.send(request, memory))),
        }
    }

    /// Redacts the agent's credentials from an error, since agents quote those that they refuse.
    pub(super) async fn without_secrets(
        &self,
        mut error: Error,
        user_token: Option<String>,
    ) -> Error {
        let mut secrets = Vec::from_iter(user_token.into_iter().chain(self.secrets.clone()));
        if let Protocol::Http(http) = &self.protocol
            && let Some(tokens) = &http.tokens
        {
            secrets.splice(..0, tokens.secrets().await);
        }
        for text in [&mut error.message].into_iter().chain(&mut error.detail) {
            *text = secrets::redact(text, &secrets);
        }
        error
    }
}
