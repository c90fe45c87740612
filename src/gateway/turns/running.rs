//! One turn, from its admission to its end: find its parent and its session, call its agent, and
//! record how it went.

use std::mem::take;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::records::AliasRecord;
use super::request::TurnRequest;
use super::subagents::SubagentCalls;
use crate::agents::{AgentEntry, Call};
use crate::config::OnDisconnect;
use crate::gateway::Caller;
use crate::session::{AgentInput, Lease, SessionRequest};
use crate::stored::{Hop, StoredEnd};
use crate::telemetry::{Span, TurnLineage, TurnReport};
use crate::turn::{
    CallOrigin, Delivery, End, Error, ErrorCode, Need, Outcome, Permit, RenderedTurn, SessionHint,
    TurnReader, TurnWriter, Usage,
};

/// How long a turn goes on after its caller has left, so that a retry can take it over.
const GRACE: Duration = Duration::from_secs(2);
/// How long a stopped turn waits to learn the id that it needs to cancel the agent's task.
const WAIT_FOR_TASK_ID: Duration = Duration::from_secs(30);
/// How far the wall clock of a deadline and the clock of a timer may differ.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(50);

/// A turn that has been admitted. The registry can find it until it is dropped.
pub struct RunningTurn {
    pub output: Arc<TurnWriter>,
    /// The records that point to it, each of which is to get its end.
    pub records: Vec<AliasRecord>,
    caller: Caller,
    entry: AgentEntry,
    request_id: String,
    detached: bool,
    started: Instant,
    hop: Hop,
    span: Option<Span>,
    stop: Option<StopReason>,
    permit: Option<Permit>,
    /// A drain also waits for what follows the end, such as cancelling the agent's task.
    _work: TaskTrackerToken,
}

/// Why a turn ends before its agent does.
#[derive(Clone, Copy)]
enum StopReason {
    CallerLeft,
    Cancelled,
    Timeout,
    Shutdown,
}

impl Drop for RunningTurn {
    fn drop(&mut self) {
        self.caller.gateway.turns.running.lock().remove(&self.output.id().uuid);
        self.output.end_if_unfinished();
    }
}

impl RunningTurn {
    pub fn admit(
        caller: &Caller,
        entry: &AgentEntry,
        request: &TurnRequest,
    ) -> Result<(Box<Self>, TurnReader), Error> {
        let turns = &caller.gateway.turns;
        let permit = turns.permit(caller, request.live)?;
        let output = Arc::new(TurnWriter::new(request.id, caller.memory.another()));
        let mut reader = output.reader(request.live);
        reader.hold(permit.clone());
        turns.running.lock().insert(request.id.uuid, output.clone());
        let turn = Self {
            output,
            records: Vec::new(),
            caller: caller.clone(),
            entry: entry.clone(),
            request_id: request.request_id.clone(),
            detached: request.detached,
            started: Instant::now(),
            hop: Hop::first(caller, entry, request),
            span: None,
            stop: None,
            permit: Some(permit),
            _work: turns.work.token(),
        };
        Ok((Box::new(turn), reader))
    }

    /// An open stream holds this future, so the steps before and after the call are boxed.
    pub async fn run(mut self: Box<Self>, mut request: Box<TurnRequest>) {
        let (caller, entry, output) =
            (self.caller.clone(), self.entry.clone(), self.output.clone());
        (self.span, request.trace) =
            caller.gateway.traces.start_span(&entry.label, take(&mut request.trace));
        let input_bytes = request.text_len();
        let (lease, input) = match Box::pin(self.prepare(&caller, &entry, &mut request)).await {
            Ok(prepared) => prepared,
            Err(error) => return Box::pin(self.fail(error)).await,
        };

        let metadata = with_origin(take(&mut request.metadata), &self.hop);
        let subagents = SubagentCalls::new(&caller, &entry, &request, input.session_id.clone());
        let call = Box::new(Call {
            input: *input,
            resume: request.resume.clone(),
            metadata,
            may_truncate: request.origin == CallOrigin::Client,
            trace: request.trace.clone(),
            client_headers: &request.client_headers,
            hop: self.hop.clone(),
            sender: caller.acts_as().map_or_else(|| caller.key_mailbox(), AgentEntry::address),
            tenant: caller.tenant,
            subagents: &subagents,
        });
        // A response holds its input until it is stored, at the turn's end.
        let holds_input = self.records.iter().any(|each| matches!(each, AliasRecord::Response(_)));
        let delivery =
            if holds_input { Delivery::default() } else { Delivery::new(caller.memory.clone()) };
        let mut calling = entry.agent.run(call, &output, &delivery);
        let error = match self.unless_stopped(&mut calling, true).await {
            Ok(outcome) => {
                return Box::pin(self.succeed(lease, outcome, &request, input_bytes)).await;
            }
            Err(error) => Error { delivered: delivery.may_have_arrived(), ..error },
        };

        Box::pin(async {
            // The lock keeps the session's next turn waiting while the agent is being stopped.
            let lock = match error.delivered {
                true => lease.record_failure().await.map(Some),
                false => lease.undo_claim().await.map(|()| None),
            };
            if let Err(error) = &lock {
                tracing::error!(detail = error.detail, "a failed turn could not be recorded");
            }
            self.fail(error).await;
            if matches!(self.stop, Some(StopReason::Timeout)) && !delivery.task.initialized() {
                entry.agent.note_silence();
            }
            if self.stop.is_some() && delivery.expects_task() {
                let named = async {
                    tokio::select! { _ = calling => {}, _ = delivery.task.wait() => {} }
                };
                let _ = timeout(WAIT_FOR_TASK_ID, named).await;
            }
            if let Some(task) = delivery.task_to_cancel() {
                entry.agent.cancel(task).await;
            }
        })
        .await;
    }

    /// Returns once the turn has its record, its parent and its session.
    async fn prepare<'a>(
        &mut self,
        caller: &'a Caller,
        entry: &'a AgentEntry,
        request: &mut TurnRequest,
    ) -> Result<(Box<Lease<'a>>, Box<AgentInput>), Error> {
        if let Some(mut record) = request.alias_record.take() {
            if !record.begin(caller).await? {
                let message = "Another answer to the task's question came first.";
                return Err(Error::new(ErrorCode::IdempotencyConflict, message));
            }
            // A repeat that finds the end under its key must find the response too.
            self.records.insert(0, *record);
        }
        caller.find_parent(&mut self.hop, request).await?;
        let hint = match take(&mut request.session) {
            _ if self.hop.parent.is_some() => SessionHint::Inherited(self.hop.session.clone()),
            SessionHint::Named(id) if request.origin != CallOrigin::Client => SessionHint::Peer(id),
            hint => hint,
        };
        let output = self.output.clone();
        let opening = pin!(async {
            let session = SessionRequest {
                owner: caller.owner(),
                tenant: caller.tenant,
                agent: &entry.id,
                timeout: entry.config.timeout,
                replay: entry.agent.needs_history().await,
                hint,
                end_user: request.end_user.as_deref(),
                ttl: caller.snapshot.config.session_ttl,
                messages: take(&mut request.messages),
                unloaded: request.unloaded.take(),
            };
            caller.gateway.sessions.open(session, |found| output.set_session(found)).await
        });
        let (lease, input) = self.unless_stopped(opening, false).await?;
        self.hop.session.clone_from(&input.session_id);
        match caller.enter_hop(&mut self.hop, entry).await {
            Ok(()) => Ok((Box::new(lease), Box::new(input))),
            Err(error) => lease.undo_claim().await.and(Err(error)),
        }
    }

    /// Until the agent is `called`, a turn stops as soon as its caller leaves.
    async fn unless_stopped<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>> + Unpin,
        called: bool,
    ) -> Result<T, Error> {
        let config = &self.entry.config;
        let needs_reader =
            !self.detached && (!called || config.on_disconnect == OnDisconnect::Cancel);
        let stop = tokio::select! {
            biased;
            result = work => return result,
            () = unread_for(&self.output, called.then_some(GRACE)), if needs_reader => StopReason::CallerLeft,
            () = self.output.cancel_requested() => StopReason::Cancelled,
            () = sleep(self.hop.time_left()) => StopReason::Timeout,
            () = self.caller.gateway.turns.stop.cancelled() => StopReason::Shutdown,
        };
        self.stop = Some(stop);
        let limit = humantime::format_duration(config.timeout);
        let cancelled =
            |code, why| Error::new(code, format!("The turn was cancelled because {why}."));
        let timed_out = |message: &str| Error::new(ErrorCode::AgentTimeout, message);
        let error = match stop {
            StopReason::Cancelled => Error::cancelled(),
            StopReason::CallerLeft => cancelled(ErrorCode::AgentFailed, "its caller left"),
            StopReason::Shutdown => {
                cancelled(ErrorCode::Overloaded, "the gateway is shutting down")
            }
            StopReason::Timeout if self.started.elapsed() + CLOCK_TOLERANCE < config.timeout => {
                timed_out("The agent did not finish in the time that its caller's turn had left.")
            }
            StopReason::Timeout if called => {
                timed_out(&format!("The agent did not finish within {limit} (its `timeout`)."))
            }
            StopReason::Timeout => timed_out(&format!(
                "The turn waited {limit} for the agent, or an earlier turn of its session."
            )),
        };
        if matches!(stop, StopReason::CallerLeft) && !called {
            // Ended at once, so that a retry starts anew and does not take this turn over.
            self.output.end(End::Failed(error.clone()));
        }
        Err(error)
    }

    async fn succeed(
        &mut self,
        lease: Box<Lease<'_>>,
        mut outcome: Outcome,
        request: &TurnRequest,
        input_bytes: usize,
    ) {
        let (needs, paused) = (take(&mut outcome.needs), outcome.paused.clone());
        let mut turn =
            self.output.render(request.format, &End::new(Usage::default(), needs.clone()));
        turn.truncated = outcome.truncated;
        turn.usage = outcome.usage.unwrap_or(Usage::estimate(input_bytes, turn.answer.len()));
        match lease.record_answer(turn.answer.clone(), outcome).await {
            Ok(()) => self.end(Ok(turn), paused, needs).await,
            Err(error) => self.fail(Error { delivered: true, ..error }).await,
        }
    }

    async fn fail(&mut self, error: Error) {
        self.end(Err(error), None, Vec::new()).await;
    }

    /// Stores the end and reports it, and only then tells the readers.
    async fn end(
        &mut self,
        result: Result<RenderedTurn, Error>,
        paused: Option<String>,
        needs: Vec<Need>,
    ) {
        self.caller.leave_hop(&self.hop, result.is_err()).await;
        let mut end = StoredEnd { session: self.output.session(), result, paused };
        for record in take(&mut self.records) {
            if let Err(error) = record.finish(&self.caller, &end).await {
                end.result = end.result.and(Err(Error { delivered: true, ..error }));
            }
        }
        let truncated = end.result.as_ref().is_ok_and(|turn| turn.truncated);
        let result = end.result.map(|turn| turn.usage);
        let first_event = self.output.first_event_at().map(|at| at - self.started.into_std());
        let duration = self.started.elapsed();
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
            session: end.session.as_ref(),
            outcome: match (&result, self.stop) {
                (Ok(_), _) => "ok",
                (_, Some(StopReason::CallerLeft | StopReason::Cancelled)) => "cancelled",
                (Err(error), _) => error.code.as_str(),
            },
            result: &result,
            first_token: first_event.or((!needs.is_empty()).then_some(duration)),
            duration,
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
        self.output.end(match result {
            Ok(usage) if truncated => End::Truncated(usage),
            Ok(usage) => End::new(usage, needs),
            Err(error) => End::Failed(Error { reported: true, ..error }),
        });
    }
}

/// Resolves when the turn has no reader, and has had none for `grace`.
async fn unread_for(output: &TurnWriter, grace: Option<Duration>) {
    loop {
        output.abandoned().await;
        let readers = output.readers_made();
        if let Some(grace) = grace {
            sleep(grace).await;
        }
        if output.readers_made() == readers && output.is_abandoned() {
            return;
        }
    }
}

/// Says who calls and through which agents. This replaces whatever the caller has claimed.
fn with_origin(mut metadata: Map<String, Value>, hop: &Hop) -> Map<String, Value> {
    metadata.retain(|name, _| name != "from" && name != "user_id");
    metadata.insert("hop_count".into(), hop.count().into());
    metadata.insert("trace".into(), hop.trace.clone().into());
    for (name, value) in [("from", hop.caller()), ("user_id", hop.end_user.as_deref())] {
        metadata.extend(value.map(|value| (name.into(), value.into())));
    }
    metadata
}
