//! Checks that an agent answers, without running a turn: it asks for a task that does not exist.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::discovery::DiscoveredProtocol;
use super::replica::Replica;
use super::response::{AgentResponse, TransportError, invalid_a2a_error, status_error};
use crate::a2a::RpcError;
use crate::turn::{Error, ErrorCode};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

impl Replica {
    /// Returns the settings that work for the agent, and the time of one round trip.
    pub async fn probe(&self) -> Result<(DiscoveredProtocol, Duration), Error> {
        let mut settings = DiscoveredProtocol::clone(&*self.settings().await?);
        if let Some(nats) = self.transport.nats() {
            let start = Instant::now();
            return Ok((nats.discover(&self.url, None).await?, start.elapsed()));
        }
        let mut first_refusal = None;
        for dialect in [settings.dialect].into_iter().chain(settings.dialect.fallbacks()) {
            settings.dialect = dialect;
            let request = settings.encoder().get_task(&uuid::Uuid::new_v4().to_string());
            let start = Instant::now();
            let unlimited = Default::default();
            let send = self.transport.send(&settings.endpoint, request, &[], &unlimited);
            let no_answer = "The agent took the connection, and did not answer. Check its own log.";
            let timed_out = |_| Error::new(ErrorCode::AgentTimeout, no_answer);
            let result = timeout(PROBE_TIMEOUT, send).await.map_err(timed_out)?;
            let response = result.map_err(TransportError::into_error)?;
            let AgentResponse::Whole(status, body) = response else {
                return Ok((settings, start.elapsed()));
            };
            let refusal = match RpcError::from_body(&String::from_utf8_lossy(&body)) {
                Some(error) if error.is_wrong_dialect() => error.into_error(),
                Some(_) => return Ok((settings, start.elapsed())),
                None if matches!(status.as_u16(), 404 | 405) => status_error(status),
                None if status.is_success() => {
                    let reason = "it knows a task that does not exist; check its `url`";
                    return Err(invalid_a2a_error(reason));
                }
                None => return Err(status_error(status)),
            };
            first_refusal.get_or_insert(refusal);
        }
        Err(first_refusal.unwrap_or_else(|| invalid_a2a_error("it speaks no known dialect")))
    }
}
