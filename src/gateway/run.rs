//! The steps of one turn: find its parent and its session, call its agent, record how it went.

use std::collections::HashMap;
use std::mem::take;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Either;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::Caller;
use super::admit::Job;
use super::hops::Hop;
use super::life::Life;
use super::mail::ask_mailbox;
use crate::agents::{AgentEntry, Assignment, Hosted};
use crate::counter::Counter;
use crate::digest::Digest;
use crate::session::{AgentInput, Lease, Request};
use crate::turn::{
    Call, CallOrigin, Delivery, Error, Message, Outcome, ResumeTarget, Role, SessionHint,
    TurnRequest, TurnWriter, Usage,
};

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
        let input_bytes = turn.messages.iter().map(Message::text_len).sum();
        let (lease, input) = match Box::pin(open(&mut life, entry, turn)).await {
            Ok(opened) => opened,
            Err(error) => return life.end(Err(error)).await,
        };

        describe(&life.hop, &mut turn.metadata);
        let (delivery, for_mailbox) =
            (Delivery::default(), agent.config.mailbox.map(|_| life.hop.clone()));
        let mut call = pin!(dispatch(caller, entry, turn, for_mailbox, input, output, &delivery));
        let error = match life.unless_stopped(&mut call, true).await {
            Ok(outcome) => {
                life.paused.clone_from(&outcome.paused);
                let answer = output.whole_answer();
                let usage = outcome.usage.unwrap_or(Usage::estimate(input_bytes, answer.len()));
                let recorded = Box::pin(lease.answered(answer, outcome)).await;
                let recorded = recorded.map_err(|error| Error { delivered: true, ..error });
                return life.end(recorded.map(|()| usage)).await;
            }
            Err(error) => Error { delivered: delivery.may_have_arrived(), ..error },
        };

        Box::pin(async {
            let delivered = error.delivered;
            let lock = match delivered {
                true => lease.spoiled().await.map(Some),
                false => lease.give_back().await.map(|()| None),
            };
            if let Err(fault) = &lock {
                tracing::error!(detail = fault.detail, "a failed turn could not be recorded");
            }
            life.end(Err(error)).await;
            if delivered && life.stopped.is_some() && !agent.replicas.is_empty() {
                let named = async {
                    tokio::select! { _ = call => {}, _ = delivery.task.wait() => {} }
                };
                let _ = timeout(WAIT_FOR_TASK_ID, named).await;
            }
            agent.cancel(&delivery).await;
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
        let request = Request {
            owner: caller.owner(),
            agent: &agent.id,
            timeout: agent.config.timeout,
            replay: agent.replays().await,
            hint,
            end_user: turn.end_user.as_deref(),
            ttl: caller.snapshot.config.session_ttl,
            messages: take(&mut turn.messages),
        };
        caller.gateway.sessions.open(request, |session| output.set_session(session)).await
    });
    let (lease, input) = life.unless_stopped(opening, false).await?;
    life.hop.session.clone_from(&input.session_id);
    match caller.enter_hop(&mut life.hop, entry).await {
        Ok(()) => Ok((Box::new(lease), Box::new(input))),
        Err(error) => lease.give_back().await.and(Err(error)),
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

fn dispatch<'a>(
    caller: &'a Caller,
    entry: &'a AgentEntry,
    turn: &'a mut TurnRequest,
    for_mailbox: Option<Box<Hop>>,
    mut input: Box<AgentInput>,
    output: &'a TurnWriter,
    delivery: &'a Delivery,
) -> impl Future<Output = Result<Outcome, Error>> + 'a {
    let agent = &entry.agent;
    if let Some(hosted) = &agent.hosted {
        return Either::Right(
            ask_hosted(caller.as_agent(entry), hosted, turn, input, output, delivery).boxed(),
        );
    }
    if let Some(hop) = for_mailbox {
        let parts = input.call(Digest::default(), true).parts;
        return Either::Right(ask_mailbox(caller, entry, hop, parts, output, delivery).boxed());
    }
    let (session, own_replica) = (input.session_id.clone(), input.replica());
    let call_for = move |replica, last| {
        let mut call = input.call(replica, last);
        if let ResumeTarget::Only(question) = &turn.answers {
            // Only the replica that has the session knows its tasks.
            call.paused = question.clone().filter(|_| !call.first);
        }
        Box::new(Call {
            live: turn.reading.live,
            metadata: if last { take(&mut turn.metadata) } else { turn.metadata.clone() },
            trace: turn.trace.clone(),
            ..call
        })
    };
    Either::Left(agent.call(session, own_replica, call_for, output, delivery))
}

/// `access` is the agent's own.
async fn ask_hosted(
    caller: Caller,
    hosted: &Hosted,
    turn: &TurnRequest,
    input: Box<AgentInput>,
    output: &TurnWriter,
    delivery: &Delivery,
) -> Result<Outcome, Error> {
    let session = input.session_id.clone();
    let open_calls: HashMap<_, _> =
        caller.visible().map(|peer| (peer.name(), Counter::default())).collect();
    let ask = |peer: &AgentEntry, text| {
        // A call that is made beside another cannot be the answer to that one's question.
        let alone = open_calls.get(peer.name()).and_then(|open| open.try_acquire(1));
        let answer = caller.answer_to(TurnRequest {
            request_id: turn.request_id.clone(),
            trace: turn.trace.clone(),
            session: SessionHint::Named(session.clone()),
            origin: CallOrigin::Peer { last_hop: None },
            answers: if alone.is_some() { ResumeTarget::Latest } else { ResumeTarget::Only(None) },
            ..TurnRequest::new(peer.name().to_string(), vec![Message::text(Role::User, text)])
        });
        answer.inspect(|_| drop(alone)).boxed()
    };
    let assignment = Assignment {
        messages: input.into_transcript(),
        parameters: turn.metadata.get("openai").unwrap_or(&Value::Null),
        peers: caller.visible().cloned().collect(),
        ask: &ask,
    };
    hosted.run(assignment, output, delivery).await
}
