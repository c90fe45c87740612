//! A2A requests over NATS, in Vystak's forms. Like HTTP, it tells a request that never left from
//! one that may have arrived.

mod inbox;
mod link;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use tokio::time::timeout;
use url::Url;

use super::discovery::CallSettings;
use super::http::{Reply, TransportError};
use super::secrets;
use crate::a2a::{Dialect, Fault, Interface, Refusal, Request};
use crate::config::{AgentConfig, Limits, NatsConfig};
use crate::turn::{Error, ErrorCode};
use link::Link;

/// Each is a dialect, and whether it streams. Those that remember come first.
pub const FORMS: [(Dialect, bool); 3] =
    [(Dialect::V01, true), (Dialect::V01, false), (Dialect::V03, false)];
const FIRST_PROBE: Duration = Duration::from_secs(10);
const LATER_PROBE: Duration = Duration::from_secs(1);

pub struct Bus {
    link: Arc<Link>,
    subject: String,
    event_limit: usize,
    pub(super) secrets: Vec<String>,
}

impl Bus {
    pub(super) fn new(
        agent: &AgentConfig,
        cluster: NatsConfig,
        subject: String,
        limits: Limits,
    ) -> Self {
        let (link, secrets) = (Link::shared(cluster), secrets::of(agent));
        Self { link, subject, event_limit: limits.agent_event, secrets }
    }

    pub(super) fn address(&self) -> String {
        format!("{} {}", self.link.cluster.address(), self.subject)
    }

    pub(super) fn has_connected(&self) -> bool {
        self.link.has_connected()
    }

    /// Why there is no connection, if it has been lost.
    pub(super) fn fault(&self) -> Option<Error> {
        self.link.fault()
    }

    pub(super) async fn send(&self, request: Request) -> Result<Reply, TransportError> {
        let client = self.link.client().await.map_err(TransportError::Unreachable)?;
        let body = request.body.unwrap_or_default();
        if body.len() > client.max_payload() {
            let limit = bytesize::ByteSize(client.max_payload() as u64);
            let message = format!(
                "The message is over the limit of {limit} that the agent's NATS server sets \
                 (max_payload). Send a shorter message or smaller files."
            );
            return Err(TransportError::Unreachable(Error::new(
                ErrorCode::RequestTooLarge,
                message,
            )));
        }
        let mut frames = inbox::ask(client, &self.subject, body, self.event_limit).await?;
        let first = frames.next().await.ok_or_else(inbox::cut)??;
        Ok(match request.streams {
            true => Reply::Stream(stream::iter([Ok(first)]).chain(frames).boxed()),
            false => Reply::Whole(StatusCode::OK, first.into_bytes()),
        })
    }

    /// There are no cards. Only the generation that forgets knows `tasks/get`, so its refusal
    /// tells the form before a turn is written. A turn's own refusals correct it.
    pub(super) async fn discover(
        &self,
        url: &Url,
        last: Option<Arc<CallSettings>>,
    ) -> Result<CallSettings, Error> {
        self.link.client().await?;
        let wait = if last.is_some() { LATER_PROBE } else { FIRST_PROBE };
        let knows_tasks = match timeout(wait, self.send(probe())).await {
            Ok(Ok(Reply::Whole(_, body))) => Fault::in_body(&String::from_utf8_lossy(&body))
                .is_some_and(|fault| {
                    fault.is_a2a() && fault.refusal(false) != Some(Refusal::Dialect)
                }),
            Ok(Err(broken)) => {
                return Err(Error { code: ErrorCode::AgentUnreachable, ..broken.into_error() });
            }
            // It is subscribed, and may take one request at a time.
            _ if last.is_some() => false,
            _ => {
                let why = "nothing answers on its NATS subject. Check its log, and that the \
                           gateway may publish there and subscribe to _INBOX.>";
                return Err(unreachable(why).with_detail(self.address()));
            }
        };
        let (dialect, streams) = match last {
            _ if knows_tasks => (Dialect::V03, false),
            Some(last) => (last.dialect, last.streams),
            None => FORMS[0],
        };
        Ok(CallSettings {
            endpoint: url.clone(),
            dialect,
            tenant: None,
            streams,
            card: None,
            vystak: true,
        })
    }
}

/// What to try when an agent refuses this one.
pub fn next_form(refused: &CallSettings) -> (Dialect, bool) {
    let at = FORMS.iter().position(|form| *form == (refused.dialect, refused.streams));
    FORMS[at.map_or(0, |at| (at + 1) % FORMS.len())]
}

/// Runs no turn: it asks for a task that does not exist.
fn probe() -> Request {
    Interface { dialect: Dialect::V03, tenant: None }.get_task(&uuid::Uuid::new_v4().to_string())
}

fn unreachable(why: &str) -> Error {
    Error::new(ErrorCode::AgentUnreachable, format!("The agent is unreachable: {why}."))
}
