//! Checks that an agent answers, without running a turn: it asks for a task that does not exist.

use std::time::{Duration, Instant};

use super::Replica;
use super::discovery::CallSettings;
use super::http::{Reply, TransportError, not_a2a, status_error};
use crate::a2a::{Fault, Refusal};
use crate::turn::{Error, ErrorCode};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

impl Replica {
    /// How the agent is called, and the time of one round trip.
    pub async fn probe(&self) -> Result<(CallSettings, Duration), Error> {
        let mut profile = CallSettings::clone(&*self.profile().await?);
        if let Some(bus) = self.transport.bus() {
            let start = Instant::now();
            return Ok((bus.discover(&self.url, None).await?, start.elapsed()));
        }
        let mut first_refusal = None;
        for dialect in [profile.dialect].into_iter().chain(profile.dialect.others()) {
            profile.dialect = dialect;
            let request = profile.interface().get_task(&uuid::Uuid::new_v4().to_string());
            let start = Instant::now();
            let reply = tokio::time::timeout(
                PROBE_TIMEOUT,
                self.transport.send(&profile.endpoint, request, &[]),
            );
            let silent = "The agent took the connection, and did not answer. Check its own log.";
            let reply = reply.await.map_err(|_| Error::new(ErrorCode::AgentTimeout, silent))?;
            let Reply::Whole(status, body) = reply.map_err(TransportError::into_error)? else {
                return Ok((profile, start.elapsed()));
            };
            let refusal = match Fault::in_body(&String::from_utf8_lossy(&body))
                .filter(Fault::is_a2a)
            {
                Some(fault) if fault.refusal(false) == Some(Refusal::Dialect) => fault.into_error(),
                Some(_) => return Ok((profile, start.elapsed())),
                None if matches!(status.as_u16(), 404 | 405) => status_error(status),
                None if status.is_success() => {
                    return Err(not_a2a("it knows a task that does not exist; check its `url`"));
                }
                None => return Err(status_error(status)),
            };
            first_refusal.get_or_insert(refusal);
        }
        Err(first_refusal.unwrap_or_else(|| not_a2a("it speaks no known dialect")))
    }
}
