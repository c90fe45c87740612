//! The life of one turn, from finding its session to recording how it went.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Gateway, Job};
use crate::agents::Agent;
use crate::config::{History, OnDisconnect};
use crate::session::Request;
use crate::turn::{
    Call, Code, Delivery, Ended, Error, Feed, Message, OnEnd, Reply, Ticket, Turn, Usage,
};

/// How long a turn goes on after its caller has left, so that a retry can take it over.
const GRACE: Duration = Duration::from_secs(2);
/// How long a stopped turn waits to learn the id that it needs to cancel the agent's task.
const WAIT_FOR_TASK_ID: Duration = Duration::from_secs(30);

/// What others may hold of a turn.
pub struct Running {
    pub ticket: Ticket,
    pub started: Instant,
    pub feed: Feed,
    pub cancel: Notify,
}

impl Running {
    pub fn new(turn: &Turn) -> (Arc<Self>, Reply) {
        let (feed, reply) = Feed::new(turn.ticket, turn.reading);
        (
            Arc::new(Self {
                ticket: turn.ticket,
                started: Instant::now(),
                feed,
                cancel: Notify::new(),
            }),
            reply,
        )
    }
}

/// Why a turn ends before its agent does.
#[derive(Clone, Copy, PartialEq)]
enum Stop {
    CallerLeft,
    Cancelled,
    Timeout,
}

struct Life<'a> {
    agent: &'a Agent,
    running: &'a Running,
    detached: bool,
    on_end: Option<OnEnd>,
    stopped: Option<Stop>,
}

impl Gateway {
    pub(super) async fn run(&self, job: Job) {
        let Job { agent, mut turn, running, _listed } = job;
        let Turn { detached, .. } = turn;
        let feed = &running.feed;
        let mut life = Life {
            agent: &agent,
            running: &running,
            detached,
            on_end: turn.on_end.take(),
            stopped: None,
        };
        let input_bytes = turn.messages.iter().map(Message::text_len).sum();

        let opening = async {
            let profile = agent.remote.profile().await;
            let replay = match agent.remote.config.history {
                Some(history) => history == History::Replay,
                None => profile.as_ref().is_ok_and(|profile| profile.forgets()),
            };
            let (hint, end_user) = (&turn.session, turn.end_user.as_deref());
            let request =
                Request { agent: &agent.id, replay, hint, end_user, messages: turn.messages };
            Ok((self.sessions.open(request, |session| feed.set_session(session)).await?, profile))
        };
        let (mut lease, profile) = match life.unless_stopped(opening, false).await {
            Ok(opened) => opened,
            Err(error) => return life.end(Err(error)).await,
        };

        let mut metadata = turn.metadata;
        metadata.extend(turn.end_user.iter().map(|user| ("user_id".into(), user.as_str().into())));
        let call = Call { live: turn.reading.live, metadata, ..lease.take_call() };
        let delivery = Delivery::default();
        let mut call = pin!(async { agent.remote.call(profile?, call, feed, &delivery).await });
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
            if let Some(task_id) = delivery.task_to_cancel() {
                agent.remote.cancel(task_id).await;
            }
        })
        .await;
    }
}

impl Life<'_> {
    /// Until the agent is `called`, a turn is dropped as soon as its caller leaves.
    async fn unless_stopped<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
        called: bool,
    ) -> Result<T, Error> {
        let config = &self.agent.remote.config;
        let Running { feed, cancel, started, .. } = self.running;
        let needs_reader =
            !self.detached && (!called || config.on_disconnect == OnDisconnect::Cancel);
        let stop = tokio::select! {
            biased;
            result = work => return result,
            () = deserted(feed, called), if needs_reader => Stop::CallerLeft,
            () = cancel.notified() => Stop::Cancelled,
            () = sleep_until(*started + config.timeout) => Stop::Timeout,
        };
        self.stopped = Some(stop);
        let limit = humantime::format_duration(config.timeout);
        Err(match stop {
            Stop::CallerLeft => {
                Error::new(Code::AgentFailed, "The turn was cancelled because its caller left.")
            }
            Stop::Cancelled => Error::new(Code::AgentFailed, "The turn was cancelled."),
            Stop::Timeout if called => Error::new(
                Code::AgentTimeout,
                format!("The agent did not finish within {limit} (its `timeout`)."),
            ),
            Stop::Timeout => Error::new(
                Code::AgentTimeout,
                format!(
                    "The turn waited {limit} for the agent, or for an earlier turn of its session."
                ),
            ),
        })
    }

    /// Lets the channel make its record, and only then tells the readers.
    async fn end(&mut self, mut end: Result<Usage, Error>) {
        let feed = &self.running.feed;
        if let Some(on_end) = self.on_end.take() {
            let result = end.clone().map(|usage| feed.completed(usage));
            let cancelled = self.stopped == Some(Stop::Cancelled);
            let recorded = on_end(Ended { session: feed.session(), result, cancelled }).await;
            end = end.and_then(|usage| {
                recorded.map(|()| usage).map_err(|error| Error { delivered: true, ..error })
            });
        }
        if let Err(error) = &end {
            let agent = &self.agent.label;
            tracing::warn!(agent, code = ?error.code, detail = error.detail, "a turn failed");
        }
        feed.end(end);
    }
}

/// Resolves when nobody is reading; with `grace`, when nobody has for that long.
async fn deserted(feed: &Feed, grace: bool) {
    loop {
        feed.abandoned().await;
        let joined = feed.times_joined();
        if grace {
            sleep(GRACE).await;
        }
        if feed.times_joined() == joined {
            return;
        }
    }
}
