//! The steps of one turn: find its session, call its agent, record how it went.

use std::mem::take;
use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;

use super::access::Job;
use super::life::Life;
use crate::session::Request;
use crate::turn::{Call, Delivery, Error, Message, Usage};

/// How long a stopped turn waits to learn the id that it needs to cancel the agent's task.
const WAIT_FOR_TASK_ID: Duration = Duration::from_secs(30);

impl Job {
    /// An open stream holds this future, so large values stay in boxes and are not moved into it.
    pub async fn run(mut self: Box<Self>) {
        let Self { access, listing, turn, running, permit, .. } = &mut *self;
        let (agent, feed) = (&*listing.agent, &running.feed);
        let (span, trace) = access.gateway.traces.start(&listing.label, take(&mut turn.trace));
        let mut life = Life {
            access,
            listing,
            running,
            request_id: &turn.request_id,
            detached: turn.detached,
            on_end: turn.on_end.take(),
            permit: permit.take(),
            span,
            stopped: None,
        };
        let input_bytes = turn.messages.iter().map(Message::text_len).sum();
        let opening = async {
            let request = Request {
                owner: access.owner(),
                agent: &agent.id,
                timeout: agent.config.timeout,
                replay: agent.replays().await,
                hint: &turn.session,
                end_user: turn.end_user.as_deref(),
                ttl: access.setup.config.session_ttl,
                messages: take(&mut turn.messages),
            };
            access
                .gateway
                .sessions
                .open(request, |session| feed.set_session(session))
                .await
                .map(|(lease, briefing)| (Box::new(lease), Box::new(briefing)))
        };
        let (lease, mut briefing) = match life.unless_stopped(Box::pin(opening), false).await {
            Ok(opened) => opened,
            Err(error) => return life.end(Err(error)).await,
        };

        let metadata = &mut turn.metadata;
        metadata.extend(turn.end_user.iter().map(|user| ("user_id".into(), user.as_str().into())));
        let (session_id, own_replica) = (briefing.session_id.clone(), briefing.replica());
        let call_for = |replica, last| {
            Box::new(Call {
                live: turn.reading.live,
                metadata: metadata.clone(),
                trace: trace.clone(),
                ..briefing.call(replica, last)
            })
        };
        let delivery = Delivery::default();
        let mut call = pin!(agent.call(&session_id, own_replica, call_for, feed, &delivery));
        let error = match life.unless_stopped(&mut call, true).await {
            Ok(outcome) => {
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
            if delivered && life.stopped.is_some() {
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
