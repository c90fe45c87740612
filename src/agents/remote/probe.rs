//! Checks that an agent answers, without running a turn: it asks for a task that does not exist.

use std::time::{Duration, Instant};

use reqwest::StatusCode;
use serde_json::Value;
use tokio::time::timeout;

use super::discovery::{DiscoveredProtocol, Fallbacks};
use super::replica::Replica;
use super::response::{AgentResponse, invalid_a2a_error, is_proxy_error, status_error};
use super::transport::Protocol;
use crate::a2a::RpcError;
use crate::agents::Health;
use crate::turn::{Error, ErrorCode};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// What the response to one probe says.
enum Verdict {
    Answers,
    /// Another dialect may work, or if the endpoint does not exist, another endpoint.
    TryAnother {
        error: Error,
        endpoint_exists: bool,
    },
}

impl Replica {
    /// Returns the settings that work for the agent, and the time of one round trip. This is the
    /// judgement of `check`, and of the gateway whenever it has a doubt.
    pub async fn probe(&self) -> Result<(DiscoveredProtocol, Duration), (Health, Error)> {
        let down = |error| (Health::Down, error);
        let mut settings = DiscoveredProtocol::clone(&*self.settings().await.map_err(down)?);
        let http = match &self.transport.protocol {
            Protocol::Http(http) => http,
            Protocol::Nats(nats) => {
                let start = Instant::now();
                return Ok((nats.discover(&self.url, None).await.map_err(down)?, start.elapsed()));
            }
        };
        let (mut fallbacks, mut first_refusal) = (Fallbacks::new(&settings, &self.config), None);
        loop {
            let request = settings.encoder().get_task(&uuid::Uuid::new_v4().to_string());
            let (start, unlimited) = (Instant::now(), Default::default());
            let send =
                http.send(&settings.endpoint, request, &http.headers_without_turn, &unlimited);
            let no_answer = "The agent took the connection, and did not answer. Check its own log.";
            let timed_out = |_| down(Error::new(ErrorCode::AgentTimeout, no_answer));
            let verdict = match timeout(PROBE_TIMEOUT, send).await.map_err(timed_out)? {
                Ok(AgentResponse::Whole(status, body)) => {
                    judge(status, &body, settings.card.is_some())?
                }
                Ok(AgentResponse::Stream(_)) => Verdict::Answers,
                Err(error) => match error.into_error() {
                    Error { code: ErrorCode::RateLimitExceeded, .. } => Verdict::Answers,
                    error => return Err(down(error)),
                },
            };
            let Verdict::TryAnother { error, endpoint_exists } = verdict else {
                return Ok((settings, start.elapsed()));
            };
            let first = first_refusal.get_or_insert(error);
            if fallbacks.advance(&mut settings, endpoint_exists).is_none() {
                return Err((Health::Doubtful, first.clone()));
            }
        }
    }
}

fn judge(status: StatusCode, body: &[u8], has_card: bool) -> Result<Verdict, (Health, Error)> {
    let another = |error, endpoint_exists| Ok(Verdict::TryAnother { error, endpoint_exists });
    let body = String::from_utf8_lossy(body);
    match (RpcError::from_body(&body), status.as_u16()) {
        (Some(error), _) if error.is_wrong_dialect() => another(error.into_error(), true),
        (Some(error), _) if error.refuses_address() => Err((Health::Doubtful, error.into_error())),
        (Some(_), _) => Ok(Verdict::Answers),
        (None, 404 | 405) => another(status_error(status), false),
        // Some endpoints take nothing but messages.
        (None, 400 | 422) if has_card => Ok(Verdict::Answers),
        (None, 400 | 422) => another(status_error(status), true),
        // Some servers report an unknown task in a result.
        (None, 200)
            if body
                .parse::<Value>()
                .is_ok_and(|json| json.get("result").is_some_and(|it| it["status"].is_null())) =>
        {
            Ok(Verdict::Answers)
        }
        (None, 200..=299) => Err((
            Health::Doubtful,
            invalid_a2a_error("it knows a task that does not exist; check its `url`"),
        )),
        _ if is_proxy_error(status) => Err((Health::Down, status_error(status))),
        _ => Err((Health::Doubtful, status_error(status))),
    }
}
