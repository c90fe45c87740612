//! The steps of one turn: find its parent and its session, call its agent, record how it went.

use std::collections::HashMap;
use std::mem::take;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Either;
use serde_json::{Map, Value};
use tokio::time::timeout;

use super::Access;
use super::admit::Job;
use super::hops::Hop;
use super::life::Life;
use super::mail::ask_mailbox;
use crate::agents::{Assignment, Hosted, Listing};
use crate::counter::Counter;
use crate::digest::Digest;
use crate::session::{Briefing, Lease, Request};
use crate::turn::{
    Answers, Call, Delivery, Error, Feed, Lineage, Message, Outcome, Role, SessionHint, Turn, Usage,
};

/// How long a stopped turn waits to learn the id that it needs to cancel the agent's task.
const WAIT_FOR_TASK_ID: Duration = Duration::from_secs(30);

impl Job {
    /// An open stream holds this future, so large values stay in boxes and are not moved into it.
    pub async fn run(mut self: Box<Self>) {
        let Self { access, listing, turn, running, permit, .. } = &mut *self;
        let (access, agent, feed) = (&*access, &*listing.agent, &running.feed);
        let (span, trace) = access.gateway.traces.start(&listing.label, take(&mut turn.trace));
        let mut life = Life {
            hop: Box::new(Hop::first(access, listing, turn)),
            access,
            listing,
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
        let (lease, briefing) = match Box::pin(open(&mut life, listing, turn)).await {
            Ok(opened) => opened,
            Err(error) => return life.end(Err(error)).await,
        };

        describe(&life.hop, &mut turn.metadata);
        let (delivery, for_mailbox) =
            (Delivery::default(), agent.config.mailbox.map(|_| life.hop.clone()));
        let mut call =
            pin!(dispatch(access, listing, turn, for_mailbox, briefing, feed, &delivery));
        let error = match life.unless_stopped(&mut call, true).await {
            Ok(outcome) => {
                life.paused.clone_from(&outcome.paused);
                let answer = feed.whole_answer();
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
    listing: &'a Listing,
    turn: &mut Turn,
) -> Result<(Box<Lease<'a>>, Box<Briefing>), Error> {
    let (access, agent, feed) = (life.access, &listing.agent, &life.running.feed);
    access.find_parent(&mut life.hop, turn).await?;
    let hint = match take(&mut turn.session) {
        _ if life.hop.parent.is_some() => SessionHint::Inherited(life.hop.session.clone()),
        SessionHint::Named(id) if turn.lineage != Lineage::Client => SessionHint::Peer(id),
        hint => hint,
    };
    let opening = pin!(async {
        let request = Request {
            owner: access.owner(),
            agent: &agent.id,
            timeout: agent.config.timeout,
            replay: agent.replays().await,
            hint,
            end_user: turn.end_user.as_deref(),
            ttl: access.setup.config.session_ttl,
            messages: take(&mut turn.messages),
        };
        access.gateway.sessions.open(request, |session| feed.set_session(session)).await
    });
    let (lease, briefing) = life.unless_stopped(opening, false).await?;
    life.hop.session.clone_from(&briefing.session_id);
    match access.enter_hop(&mut life.hop, listing).await {
        Ok(()) => Ok((Box::new(lease), Box::new(briefing))),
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
    access: &'a Access,
    listing: &'a Listing,
    turn: &'a mut Turn,
    for_mailbox: Option<Box<Hop>>,
    mut briefing: Box<Briefing>,
    feed: &'a Feed,
    delivery: &'a Delivery,
) -> impl Future<Output = Result<Outcome, Error>> + 'a {
    let agent = &listing.agent;
    if let Some(hosted) = &agent.hosted {
        return Either::Right(
            ask_hosted(access.as_agent(listing), hosted, turn, briefing, feed, delivery).boxed(),
        );
    }
    if let Some(hop) = for_mailbox {
        let parts = briefing.call(Digest::default(), true).parts;
        return Either::Right(ask_mailbox(access, listing, hop, parts, feed, delivery).boxed());
    }
    let (session, own_replica) = (briefing.session_id.clone(), briefing.replica());
    let call_for = move |replica, last| {
        let mut call = briefing.call(replica, last);
        if let Answers::Only(question) = &turn.answers {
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
    Either::Left(agent.call(session, own_replica, call_for, feed, delivery))
}

/// `access` is the agent's own.
async fn ask_hosted(
    access: Access,
    hosted: &Hosted,
    turn: &Turn,
    briefing: Box<Briefing>,
    feed: &Feed,
    delivery: &Delivery,
) -> Result<Outcome, Error> {
    let session = briefing.session_id.clone();
    let open_calls: HashMap<_, _> =
        access.visible().map(|peer| (peer.name(), Counter::default())).collect();
    let ask = |peer: &Listing, text| {
        // A call that is made beside another cannot be the answer to that one's question.
        let alone = open_calls.get(peer.name()).and_then(|open| open.take(1));
        let answer = access.answer_to(Turn {
            request_id: turn.request_id.clone(),
            trace: turn.trace.clone(),
            session: SessionHint::Named(session.clone()),
            lineage: Lineage::Peer { last_hop: None },
            answers: if alone.is_some() { Answers::Latest } else { Answers::Only(None) },
            ..Turn::new(peer.name().to_string(), vec![Message::text(Role::User, text)])
        });
        answer.inspect(|_| drop(alone)).boxed()
    };
    let assignment = Assignment {
        messages: briefing.into_transcript(),
        parameters: turn.metadata.get("openai").unwrap_or(&Value::Null),
        peers: access.visible().cloned().collect(),
        ask: &ask,
    };
    hosted.run(assignment, feed, delivery).await
}
