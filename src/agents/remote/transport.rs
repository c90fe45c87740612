//! The way to one agent: HTTP or NATS.

use futures_util::future::Either;
use url::Url;

use super::bus::Bus;
use super::http::{Http, Reply, TransportError};
use super::secrets;
use crate::a2a::Request;
use crate::config::{AgentConfig, Limits};
use crate::turn::Error;

pub struct Transport {
    pub(super) way: Protocol,
    pub(super) limits: Limits,
}

pub(super) enum Protocol {
    Http(Box<Http>),
    Bus(Bus),
}

impl Transport {
    pub fn new(
        agent: &AgentConfig,
        limits: Limits,
        shared: &reqwest::Client,
    ) -> anyhow::Result<Self> {
        let way = match agent.nats_target().map_err(anyhow::Error::msg)? {
            Some((cluster, subject)) => Protocol::Bus(Bus::new(agent, cluster, subject, limits)),
            None => Protocol::Http(Box::new(Http::new(agent, limits, shared)?)),
        };
        Ok(Self { way, limits })
    }

    pub fn bus(&self) -> Option<&Bus> {
        match &self.way {
            Protocol::Http(_) => None,
            Protocol::Bus(bus) => Some(bus),
        }
    }

    /// Without the password or query, which may be secrets.
    pub(super) fn address(&self, url: &Url) -> String {
        self.bus().map_or_else(|| url.origin().ascii_serialization() + url.path(), Bus::address)
    }

    /// Not an `async fn`, which would hold the request twice.
    pub(super) fn send(
        &self,
        endpoint: &Url,
        request: Request,
        trace: &[(String, String)],
    ) -> impl Future<Output = Result<Reply, TransportError>> {
        match &self.way {
            Protocol::Http(http) => Either::Left(http.send(endpoint, request, trace)),
            Protocol::Bus(bus) => Either::Right(Box::pin(bus.send(request))),
        }
    }

    /// Agents quote the credentials that they refuse.
    pub(super) async fn without_secrets(&self, mut error: Error) -> Error {
        let secrets = match &self.way {
            Protocol::Http(http) => http.secrets().await,
            Protocol::Bus(bus) => bus.secrets.clone(),
        };
        for text in [&mut error.message].into_iter().chain(&mut error.detail) {
            *text = secrets::hidden(text, &secrets);
        }
        error
    }
}
