//! The registry on the embedded store and a paused clock.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use tokio::sync::Semaphore;
use tokio::time::advance;

use super::*;
use crate::agents::{Agent, AgentStatus, Call};
use crate::config::{AgentConfig, Config};
use crate::digest::Digest;
use crate::gateway::Gateway;
use crate::turn::{AnswerFormat, Delivery, Event, Message, Outcome, Role, stop_auto_advance};

/// Says "wait", and answers once it is released. It panics if `release` is closed.
struct HeldAgent {
    runs: AtomicUsize,
    release: Semaphore,
}

#[async_trait]
impl Agent for HeldAgent {
    async fn run(
        &self,
        _: Box<Call<'_>>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        delivery.set_sent(true);
        self.runs.fetch_add(1, SeqCst);
        output.push(Event::Answer("wait"));
        self.release.acquire().await.unwrap().forget();
        Ok(Outcome::default())
    }

    async fn needs_history(&self) -> bool {
        false
    }

    fn status(&self) -> AgentStatus {
        AgentStatus::default()
    }
}

async fn gateway() -> (Caller, Arc<HeldAgent>, impl Sized) {
    let (clock, dir) = (stop_auto_advance(), tempfile::tempdir().unwrap());
    let store = Store::open(dir.path(), 1 << 30).await.unwrap();
    let agents = vec![AgentConfig::new("a".parse().unwrap(), Vec::new())];
    let gateway = Gateway::new(Config { agents, ..Config::default() }, store, Default::default());
    let gateway = gateway.await.unwrap();
    let agent = Arc::new(HeldAgent { runs: 0.into(), release: Semaphore::new(0) });
    Arc::get_mut(&mut gateway.snapshot.write()).unwrap().directory.entries[0].agent = agent.clone();
    (gateway.authenticate(None).await.unwrap(), agent, (clock, dir))
}

/// Returns once the turn's agent has been called.
async fn start(caller: &Caller, alias: TurnAlias) -> TurnReader {
    let request = TurnRequest::new("a".into(), vec![Message::text(Role::User, "hi")]);
    let request = TurnRequest { live: true, retry_alias: Some(alias), ..request };
    let mut reader = caller.gateway.turns.start(caller, request).await.unwrap();
    reader.wait_for_events().await;
    reader
}

fn attempt(number: u32) -> TurnAlias {
    TurnAlias::Attempt { number, request: Digest::default() }
}

fn key() -> TurnAlias {
    TurnAlias::IdempotencyKey { key: "k".into(), request: Digest::default() }
}

async fn result(mut reader: TurnReader) -> Result<String, String> {
    let result = reader.collect(AnswerFormat::Markdown).await;
    result.map(|turn| turn.answer).map_err(|error| error.message)
}

/// Lets waiting tasks set their timers, and then moves the clock.
async fn pass(seconds: u64) {
    advance(Duration::ZERO).await;
    advance(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_retry_takes_a_turn_over_within_the_grace_and_gets_its_failure_after() {
    let (caller, agent, _guards) = gateway().await;
    drop(start(&caller, attempt(0)).await);
    pass(1).await;
    let retry = start(&caller, attempt(1)).await;
    pass(60).await;
    assert_eq!(retry.end(), None);
    drop(retry);
    pass(3).await;
    assert!(result(start(&caller, attempt(2)).await).await.unwrap_err().contains("caller left"));
    assert_eq!(agent.runs.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_panic_fails_the_turn_for_its_reader_and_for_repeats() {
    let (caller, agent, _guards) = gateway().await;
    let readers = [start(&caller, attempt(0)).await, start(&caller, key()).await];
    agent.release.close();
    for (reader, repeat) in readers.into_iter().zip([attempt(1), key()]) {
        assert_eq!(result(reader).await, Err(Error::cut_off().message));
        assert_eq!(result(start(&caller, repeat).await).await, Err(Error::cut_off().message));
    }
    assert_eq!(agent.runs.load(SeqCst), 2);
}

#[tokio::test(start_paused = true)]
async fn equal_keys_at_once_share_a_turn_which_can_be_cancelled_by_its_key() {
    let (caller, agent, _guards) = gateway().await;
    let (first, second) = tokio::join!(start(&caller, key()), start(&caller, key()));
    caller.gateway.turns.cancel(&caller, &key()).await.unwrap();
    for reader in [first, second, start(&caller, key()).await] {
        assert_eq!(result(reader).await, Err(Error::cancelled().message));
    }
    assert_eq!(agent.runs.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn a_drain_lets_turns_finish_until_its_deadline() {
    let (caller, agent, _guards) = gateway().await;
    let (first, second) = (start(&caller, key()).await, start(&caller, attempt(0)).await);
    let gateway = caller.gateway.clone();
    let drain = tokio::spawn(async move { gateway.drain(std::future::pending()).await });
    pass(1).await;
    assert_eq!(caller.gateway.turns.readiness().unwrap_err().code, ErrorCode::Overloaded);
    agent.release.add_permits(1);
    assert_eq!(result(first).await, Ok("wait".into()));
    pass(caller.snapshot.config.drain_timeout.as_secs()).await;
    assert!(result(second).await.unwrap_err().contains("shutting down"));
    drain.await.unwrap();
}
