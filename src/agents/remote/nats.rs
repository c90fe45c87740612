//! Sends A2A requests over NATS, the way Vystak's agents expect them.

mod connection;
mod inbox;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use tokio::time::timeout;
use url::Url;

use super::discovery::DiscoveredProtocol;
use super::response::{AgentResponse, TransportError, unreachable_error};
use crate::a2a::{Dialect, Request, RequestEncoder, RpcError, vystak};
use crate::config::{Limits, NatsConfig};
use crate::turn::{Error, ErrorCode, Reservation};
use connection::SharedConnection;

/// The ways to call an agent on NATS, as (dialect, streaming). Those that keep history come first.
pub const CALL_STYLES: [(Dialect, bool); 3] =
    [(Dialect::V01, true), (Dialect::V01, false), (Dialect::V03, false)];
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const LATER_PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct NatsTransport {
    connection: Arc<SharedConnection>,
    subject: String,
    max_event_bytes: usize,
}

impl NatsTransport {
    pub(super) fn new((cluster, subject): (NatsConfig, String), limits: Limits) -> Self {
        let connection = SharedConnection::get(cluster);
        Self { connection, subject, max_event_bytes: limits.agent_event }
    }

    pub(super) fn address(&self) -> String {
        format!("{} {}", self.connection.cluster.address(), self.subject)
    }

    pub(super) fn has_connected(&self) -> bool {
        self.connection.has_connected()
    }

    /// The error to report while the connection is down.
    pub(super) fn connection_error(&self) -> Option<Error> {
        self.connection.error()
    }

    pub(super) async fn send(
        &self,
        request: Request,
        memory: &Reservation,
    ) -> Result<AgentResponse, TransportError> {
        let client = self.connection.client().await.map_err(TransportError::NotDelivered)?;
        let body = request.body.unwrap_or_default();
        if body.len() > client.max_payload() {
            let limit = bytesize::ByteSize(client.max_payload() as u64);
            let message = format!(
                "The message is over the limit of {limit} that the agent's NATS server sets \
                 (max_payload). Send a shorter message or smaller files."
            );
            let error = Error::new(ErrorCode::RequestTooLarge, message);
            return Err(TransportError::NotDelivered(error));
        }
        let mut events =
            inbox::request(client, &self.subject, body, self.max_event_bytes, memory).await?;
        let first = events.next().await.ok_or_else(inbox::connection_lost)??;
        Ok(match request.streaming {
            true => AgentResponse::Stream(stream::iter([Ok(first)]).chain(events).boxed()),
            false => AgentResponse::Whole(StatusCode::OK, first.into_bytes()),
        })
    }

    /// Agents on NATS have no card. Only those on A2A 0.3 know `tasks/get`, so a probe with it
    /// shows the dialect before a turn is sent. If the guess is wrong, a refused turn corrects it.
    pub(super) async fn discover(
        &self,
        url: &Url,
        previous: Option<Arc<DiscoveredProtocol>>,
    ) -> Result<DiscoveredProtocol, Error> {
        self.connection.client().await?;
        let probe_timeout =
            if previous.is_some() { LATER_PROBE_TIMEOUT } else { FIRST_PROBE_TIMEOUT };
        let supports_get_task =
            match timeout(probe_timeout, self.send(probe_request(), &Reservation::default())).await
            {
                Ok(Ok(AgentResponse::Whole(_, body))) => {
                    let error = RpcError::from_body(&String::from_utf8_lossy(&body));
                    error.is_some_and(|error| !error.is_wrong_dialect())
                }
                Ok(Err(error)) => {
                    return Err(Error { code: ErrorCode::AgentUnreachable, ..error.into_error() });
                }
                // No reply, but it is subscribed. It may be busy, handling one request at a time.
                _ if previous.is_some() => false,
                _ => {
                    let reason = "nothing answers on its NATS subject. Check its log, and that the \
                              gateway may publish there and subscribe to _INBOX.>";
                    return Err(unreachable_error(reason).with_detail(self.address()));
                }
            };
        let (dialect, streaming) = match previous {
            _ if supports_get_task => (Dialect::V03, false),
            Some(previous) => (previous.dialect, previous.streaming),
            None => CALL_STYLES[0],
        };
        let guess = DiscoveredProtocol::without_card(url.clone());
        Ok(DiscoveredProtocol { dialect, streaming, profile: &vystak::PROFILE, ..guess })
    }
}

/// The entry of `CALL_STYLES` to try after the agent refused a call with these settings.
pub fn next_call_style(refused: &DiscoveredProtocol) -> (Dialect, bool) {
    let index = CALL_STYLES.iter().position(|style| *style == (refused.dialect, refused.streaming));
    CALL_STYLES[index.map_or(0, |index| (index + 1) % CALL_STYLES.len())]
}

/// A request that runs no turn: it asks for a task that does not exist.
fn probe_request() -> Request {
    RequestEncoder { dialect: Dialect::V03, tenant: None, profile: &vystak::PROFILE }
        .get_task(&uuid::Uuid::new_v4().to_string())
}
