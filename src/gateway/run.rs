//! The life of one turn, from finding its session to recording how it went.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::agents::Agent;
use crate::config::{History, OnDisconnect};
use crate::session::{Request, Sessions};
use crate::turn::{Call, Code, Delivery, Error, Feed, Message, Outcome, Turn, Usage};

/// How long a turn goes on after its caller has left.
const GRACE: Duration = Duration::from_secs(2);
/// How long a stopped turn waits to learn the id that it needs to cancel the agent's task.
const WAIT_FOR_TASK_ID: Duration = Duration::from_secs(30);

pub async fn run(sessions: &Sessions, agent: &Agent, turn: Turn, feed: &Feed) {
    let end = converse(sessions, agent, turn, feed).await;
    if let Err(error) = &end {
        let agent = &agent.config.name;
        tracing::warn!(agent, code = ?error.code, detail = error.detail, "a turn failed");
    }
    feed.end(end);
}

async fn converse(
    sessions: &Sessions,
    agent: &Agent,
    turn: Turn,
    feed: &Feed,
) -> Result<Usage, Error> {
    let deadline = Instant::now() + agent.config.timeout;
    let input_bytes = turn.messages.iter().map(Message::text_len).sum();
    let request = Request {
        agent: &agent.config.name,
        replay: agent.config.history == History::Replay,
        hint: &turn.session,
        end_user: turn.end_user.as_deref(),
        messages: turn.messages,
    };
    let mut lease = tokio::select! {
        biased;
        lease = sessions.open(request, |session| feed.set_session(session)) => lease?,
        () = feed.abandoned() => return Err(caller_left()),
        () = sleep_until(deadline) => {
            let message = "The turn timed out while an earlier turn of its session was running.";
            return Err(Error::new(Code::AgentTimeout, message));
        }
    };
    let call = Call { live: turn.live, ..lease.take_call() };
    let delivery = Delivery::default();
    match dispatch(agent, call, feed, &delivery, deadline).await {
        Ok(outcome) => {
            let answer = feed.answer();
            let usage = outcome.usage.unwrap_or(Usage::estimate(input_bytes, answer.len()));
            let recorded = lease.answered(answer, outcome).await;
            recorded.map(|()| usage).map_err(|error| Error { delivered: true, ..error })
        }
        Err(error) => {
            let delivered = delivery.may_have_arrived();
            let recorded = if delivered { lease.spoiled().await } else { lease.give_back().await };
            if let Err(fault) = recorded {
                tracing::error!(detail = fault.detail, "a failed turn could not be recorded");
            }
            Err(Error { delivered, ..error })
        }
    }
}

/// Calls the agent, and cancels its task if the turn ends before the task does.
async fn dispatch(
    agent: &Agent,
    call: Call,
    feed: &Feed,
    delivery: &Delivery,
    deadline: Instant,
) -> Result<Outcome, Error> {
    let mut call = pin!(agent.remote.call(call, feed, delivery));
    let (error, running) = tokio::select! {
        biased;
        result = &mut call => match result {
            Ok(outcome) => return Ok(outcome),
            Err(error) => (error, false),
        },
        error = stop_signal(agent, feed, deadline) => (error, delivery.may_have_arrived()),
    };
    if running || delivery.task_to_cancel().is_some() {
        // The caller hears at once. The session stays locked until the agent has been told.
        feed.end(Err(Error { delivered: true, ..error.clone() }));
    }
    if running {
        let named = async {
            tokio::select! { _ = call => {}, _ = delivery.task.wait() => {} }
        };
        let _ = timeout(WAIT_FOR_TASK_ID, named).await;
    }
    if let Some(task_id) = delivery.task_to_cancel() {
        Box::pin(agent.remote.cancel(task_id)).await;
    }
    Err(error)
}

async fn stop_signal(agent: &Agent, feed: &Feed, deadline: Instant) -> Error {
    let left = async {
        feed.abandoned().await;
        sleep(GRACE).await;
    };
    tokio::select! {
        () = left, if agent.config.on_disconnect == OnDisconnect::Cancel => caller_left(),
        () = sleep_until(deadline) => {
            let limit = humantime::format_duration(agent.config.timeout);
            let message = format!("The agent did not finish within {limit} (its `timeout`).");
            Error::new(Code::AgentTimeout, message)
        }
    }
}

fn caller_left() -> Error {
    Error::new(Code::AgentFailed, "The turn was cancelled because its caller left.")
}
