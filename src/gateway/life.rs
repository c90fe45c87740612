//! What stops a turn early, and what happens when it ends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Caller;
use super::hops::Hop;
use crate::agents::AgentEntry;
use crate::config::OnDisconnect;
use crate::telemetry::{Span, TurnLineage, TurnReport};
use crate::turn::{
    End, Error, ErrorCode, OnEnd, Permit, RenderedTurn, StoredEnd, TurnReader, TurnRequest,
    TurnWriter,
};

/// How long a turn goes on after its caller has left, so that a retry can take it over.
const GRACE: Duration = Duration::from_secs(2);

/// Deadlines are in whole milliseconds, and on another clock.
const SLACK: Duration = Duration::from_millis(50);

/// What others may hold of a turn.
pub struct RunningTurn {
    pub started: Instant,
    pub output: TurnWriter,
}

impl RunningTurn {
    pub fn new(turn: &TurnRequest) -> (Arc<Self>, TurnReader) {
        let output = TurnWriter::new(turn.id);
        let reply = output.reader(turn.reading.live);
        (Arc::new(Self { started: Instant::now(), output }), reply)
    }
}

/// Why a turn ends before its agent does.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    CallerLeft,
    Cancelled,
    Timeout,
    Shutdown,
}

pub struct Life<'a> {
    pub caller: &'a Caller,
    pub entry: &'a AgentEntry,
    pub running: &'a RunningTurn,
    pub hop: Box<Hop>,
    pub request_id: String,
    pub detached: bool,
    pub on_end: Option<OnEnd>,
    pub permit: Option<Permit>,
    pub span: Option<Span>,
    pub stopped: Option<Stop>,
    pub paused: Option<String>,
}

impl Life<'_> {
    /// Until the agent is `called`, a turn is dropped as soon as its caller leaves.
    pub async fn unless_stopped<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>> + Unpin,
        called: bool,
    ) -> Result<T, Error> {
        let config = &self.entry.config;
        let RunningTurn { output, .. } = self.running;
        let needs_reader =
            !self.detached && (!called || config.on_disconnect == OnDisconnect::Cancel);
        let stop = tokio::select! {
            biased;
            result = work => return result,
            () = deserted(output, called), if needs_reader => Stop::CallerLeft,
            () = output.cancel_requested() => Stop::Cancelled,
            () = sleep(self.hop.time_left()) => Stop::Timeout,
            () = self.caller.gateway.stop.cancelled() => Stop::Shutdown,
        };
        self.stopped = Some(stop);
        let limit = humantime::format_duration(config.timeout);
        let (code, message) = match stop {
            Stop::CallerLeft => {
                (ErrorCode::AgentFailed, "The turn was cancelled because its caller left.".into())
            }
            Stop::Cancelled => return Err(Error::cancelled()),
            Stop::Shutdown => (
                ErrorCode::Overloaded,
                "The turn was cancelled because the gateway is shutting down.".into(),
            ),
            Stop::Timeout if self.running.started.elapsed() + SLACK < config.timeout => (
                ErrorCode::AgentTimeout,
                "The agent did not finish in the time that its caller's turn had left.".into(),
            ),
            Stop::Timeout if called => (
                ErrorCode::AgentTimeout,
                format!("The agent did not finish within {limit} (its `timeout`)."),
            ),
            Stop::Timeout => (
                ErrorCode::AgentTimeout,
                format!(
                    "The turn waited {limit} for the agent, or an earlier turn of its session."
                ),
            ),
        };
        Err(Error::new(code, message))
    }

    /// Lets the channel make its record, reports the turn, and only then tells the readers.
    pub async fn end(&mut self, result: Result<(RenderedTurn, End), Error>) {
        let RunningTurn { output, started, .. } = self.running;
        let session = output.session();
        let mut end = result.as_ref().map(|(turn, _)| turn.usage).map_err(Error::clone);
        Box::pin(self.caller.leave_hop(&self.hop, end.is_err())).await;
        if let Some(on_end) = self.on_end.take() {
            let result = result.clone().map(|(turn, _)| turn);
            let recorded =
                on_end(StoredEnd { session: session.clone(), result, paused: self.paused.take() })
                    .await;
            let recorded = recorded.map_err(|error| Error { delivered: true, ..error });
            end = end.and_then(|usage| recorded.map(|()| usage));
        }
        let report = TurnReport {
            request_id: &self.request_id,
            lineage: TurnLineage {
                turn: self.hop.turn_id.uuid,
                parent: self.hop.parent,
                root: self.hop.root,
            },
            calling_agent: self.hop.caller(),
            key: self.caller.owner(),
            agent: &self.entry.label,
            session: session.as_ref(),
            outcome: match (&end, self.stopped) {
                (Ok(_), _) => "ok",
                (_, Some(Stop::CallerLeft | Stop::Cancelled)) => "cancelled",
                (Err(error), _) => error.code.as_str(),
            },
            result: &end,
            first_token: output.first_event_at().map(|at| at - started.into_std()),
            duration: started.elapsed(),
        };
        report.log();
        self.caller.gateway.metrics.record_turn(&report);
        if self.caller.snapshot.config.console {
            self.caller.gateway.activity.record_turn(&report);
        }
        if let Some(span) = self.span.take() {
            span.end(&report);
        }
        // A caller who has had its answer must find its turn no longer counted.
        self.permit = None;
        output.end(
            end.and(result).map_or_else(
                |error| End::Failed(Error { reported: true, ..error }),
                |(_, end)| end,
            ),
        );
    }
}

/// Resolves when nobody is reading; with `grace`, when nobody has for that long.
async fn deserted(output: &TurnWriter, grace: bool) {
    loop {
        output.abandoned().await;
        let joined = output.readers_made();
        if grace {
            sleep(GRACE).await;
        }
        if output.readers_made() == joined {
            return;
        }
    }
}
