//! The steps of one turn: find its parent and its session, call its agent, record how it went.

use std::mem::take;
use std::pin::pin;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::timeout;

use super::admit::Job;
use super::hops::Hop;
use super::life::Life;
use super::subagents::SubagentCalls;
use crate::agents::{AgentEntry, Call};
use crate::session::{AgentInput, Lease, SessionRequest};
use crate::turn::{CallOrigin, Delivery, End, Error, SessionHint, TurnRequest, Usage};

/// How long a stopped turn waits to learn the id that it needs to cancel the agent's task.
const WAIT_FOR_TASK_ID: Duration = Duration::from_secs(30);

impl Job {
    /// An open stream holds this future, so large values stay in boxes and are not moved into it.
    pub async fn run(mut self: Box<Self>) {
        let Self { caller, entry, turn, running, permit, .. } = &mut *self;
        let (caller, agent, output) = (&*caller, &*entry.agent, &running.output);
        let (span, trace) = caller.gateway.traces.start_span(&entry.label, take(&mut turn.trace));
        let mut life = Life {
            hop: Box::new(Hop::first(caller, entry, turn)),
            caller,
            entry,
            running,
            request_id: turn.request_id.clone(),
            detached: turn.detached,
            on_end: turn.on_end.take(),
            permit: permit.take(),
            span,
            stopped: None,
            paused: None,
        };
        turn.trace = trace;
        let input_bytes = turn.text_len();
        let (lease, input) = match Box::pin(open(&mut life, entry, turn)).await {
            Ok(opened) => opened,
            Err(error) => return life.end(Err(error)).await,
        };

        describe(&life.hop, &mut turn.metadata);
        let metadata = take(&mut turn.metadata);
        let (delivery, session_id) = (Delivery::default(), input.session_id.clone());
        let subagents =
            SubagentCalls { caller, entry, request: turn, session_id, open: Default::default() };
        let call = Box::new(Call {
            input: *input,
            resume: turn.answers.clone(),
            metadata,
            trace: turn.trace.clone(),
            hop: (*life.hop).clone(),
            sender: caller.acts_as().map_or_else(|| caller.key_mailbox(), AgentEntry::address),
            subagents: &subagents,
        });
        let mut call = agent.run(call, output, &delivery);
        let error = match life.unless_stopped(&mut call, true).await {
            Ok(outcome) => {
                life.paused.clone_from(&outcome.paused);
                let end = End::new(Usage::default(), outcome.needs.clone());
                let mut rendered = output.render(turn.reading.format, &end);
                rendered.usage =
                    outcome.usage.unwrap_or(Usage::estimate(input_bytes, rendered.answer.len()));
                let end = End::new(rendered.usage, outcome.needs.clone());
                let recorded =
                    Box::pin(lease.record_answer(rendered.answer.clone(), outcome)).await;
                let recorded = recorded.map_err(|error| Error { delivered: true, ..error });
                return life.end(recorded.map(|()| (rendered, end))).await;
            }
            Err(error) => Error { delivered: delivery.may_have_arrived(), ..error },
        };

        Box::pin(async {
            let delivered = error.delivered;
            let lock = match delivered {
                true => lease.record_failure().await.map(Some),
                false => lease.undo_claim().await.map(|()| None),
            };
            if let Err(fault) = &lock {
                tracing::error!(detail = fault.detail, "a failed turn could not be recorded");
            }
            life.end(Err(error)).await;
            if life.stopped.is_some() && delivery.expects_task() {
                let named = async {
                    tokio::select! { _ = call => {}, _ = delivery.task.wait() => {} }
                };
                let _ = timeout(WAIT_FOR_TASK_ID, named).await;
            }
            if let Some(task) = delivery.task_to_cancel() {
                agent.cancel(task).await;
            }
        })
        .await;
    }
}

/// Returns once the turn has its session at its agent.
async fn open<'a, 'l: 'a>(
    life: &mut Life<'l>,
    entry: &'a AgentEntry,
    turn: &mut TurnRequest,
) -> Result<(Box<Lease<'a>>, Box<AgentInput>), Error> {
    let (caller, agent, output) = (life.caller, &entry.agent, &life.running.output);
    caller.find_parent(&mut life.hop, turn).await?;
    let hint = match take(&mut turn.session) {
        _ if life.hop.parent.is_some() => SessionHint::Inherited(life.hop.session.clone()),
        SessionHint::Named(id) if turn.origin != CallOrigin::Client => SessionHint::Peer(id),
        hint => hint,
    };
    let opening = pin!(async {
        let request = SessionRequest {
            owner: caller.owner(),
            agent: &entry.id,
            timeout: entry.config.timeout,
            replay: agent.needs_history().await,
            hint,
            end_user: turn.end_user.as_deref(),
            ttl: caller.snapshot.config.session_ttl,
            messages: take(&mut turn.messages),
            omitted: turn.omitted.take(),
        };
        caller.gateway.sessions.open(request, |session| output.set_session(session)).await
    });
    let (lease, input) = life.unless_stopped(opening, false).await?;
    life.hop.session.clone_from(&input.session_id);
    match caller.enter_hop(&mut life.hop, entry).await {
        Ok(()) => Ok((Box::new(lease), Box::new(input))),
        Err(error) => lease.undo_claim().await.and(Err(error)),
    }
}

/// What the gateway vouches for replaces whatever the caller has put there.
fn describe(hop: &Hop, metadata: &mut Map<String, Value>) {
    metadata.retain(|name, _| name != "from" && name != "user_id");
    metadata.insert("hop_count".into(), hop.count().into());
    metadata.insert("trace".into(), hop.trace.clone().into());
    for (name, value) in [("from", hop.caller()), ("user_id", hop.end_user.as_deref())] {
        metadata.extend(value.map(|value| (name.into(), value.into())));
    }
}
