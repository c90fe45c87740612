//! Runs the messages for remote and hosted agents as turns, and ends those whose time is up.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::agents::{AgentEntry, Health};
use crate::broker::{LeaseRef, ReceiveOptions, StoredMessage};
use crate::gateway::{Caller, Gateway, TurnRequest};
use crate::turn::{
    AgentName, AnswerFormat, CallOrigin, Error, ErrorCode, Message, Role, SessionHint,
};

/// How many messages one gateway gives one agent at a time.
const TURNS_PER_AGENT: usize = 16;
const LEASE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_millis(500);

/// Keeps a worker for each agent that does not fetch its own messages, also over reloads.
pub async fn keep_working(gateway: Arc<Gateway>) {
    let mut workers = HashMap::<AgentName, JoinHandle<()>>::new();
    loop {
        workers.retain(|_, worker| !worker.is_finished());
        for entry in gateway.snapshot().directory.entries.iter().filter(|each| runs_turns(each)) {
            let worker = || tokio::spawn(work(gateway.clone(), entry.name().clone()));
            workers.entry(entry.name().clone()).or_insert_with(worker);
        }
        // A store that fails says so in the log itself.
        if gateway.store.health().is_err() || gateway.broker.expire_overdue().await != Ok(true) {
            sleep(SWEEP_EVERY).await;
        }
    }
}

fn runs_turns(entry: &AgentEntry) -> bool {
    entry.config.mailbox.is_none()
}

async fn work(gateway: Arc<Gateway>, name: AgentName) {
    let options = ReceiveOptions {
        mailbox: name.address(),
        consumer: None,
        correlation_id: None,
        limit: 1,
        wait: PAUSE,
        lease: LEASE,
        // If the lease runs out, its gateway has died, and the turn may have run.
        max_deliveries: 1,
        calls_agents: false,
    };
    let own = || {
        let entries = &gateway.snapshot().directory.entries;
        entries.iter().find(|each| runs_turns(each) && *each.name() == name).cloned()
    };
    let slots = Arc::new(Semaphore::new(TURNS_PER_AGENT));
    while let (Ok(slot), Some(entry)) = (slots.clone().acquire_owned().await, own()) {
        let health = entry.agent.status().health;
        if health == Health::DownUntilNextTurn {
            sleep(PAUSE).await;
        }
        let is_ready = health != Health::Down && gateway.turns.readiness().is_ok();
        let received = if is_ready { gateway.broker.receive(&options).await.ok() } else { None };
        match received.map(|mut messages| messages.pop()) {
            Some(Some(message)) => {
                // A drain waits until the message is settled too.
                let (job, gateway) = (gateway.turns.work.token(), gateway.clone());
                tokio::spawn(async move {
                    if let Err(error) = deliver(&gateway, entry, message).await {
                        tracing::warn!(detail = error.detail, "a message was not settled: {error}");
                    }
                    drop((slot, job));
                });
            }
            Some(None) => {}
            None => sleep(PAUSE).await,
        }
    }
}

async fn deliver(
    gateway: &Arc<Gateway>,
    entry: AgentEntry,
    message: StoredMessage,
) -> Result<(), Error> {
    let (broker, is_reply) = (&gateway.broker, message.envelope.is_reply());
    let lease = LeaseRef { id: message.envelope.id, mailbox: None, delivery_count: None };
    let turn = async {
        gateway
            .turns
            .clone()
            .start_at(Caller::of_broker(gateway), entry, Box::new(as_turn(message)))
            .await?
            .collect(AnswerFormat::Markdown)
            .await
    };
    let keep_lease = async {
        loop {
            sleep(LEASE / 3).await;
            let _ = broker.extend(lease, LEASE).await;
        }
    };
    let result = tokio::select! { result = turn => result, never = keep_lease => never };
    match result {
        Ok(_) if is_reply => broker.ack(lease).await,
        Ok(said) => broker.reply(lease, json!({"text": said.answer}).to_string()).await,
        Err(Error {
            delivered: false,
            code: ErrorCode::AgentUnreachable | ErrorCode::Overloaded | ErrorCode::StoreUnavailable,
            ..
        }) => broker.put_back(lease, PAUSE).await,
        Err(error) => broker.give_up(lease, &error).await,
    }
    .map(drop)
}

/// A body that is just text is sent as that; any other as its JSON.
fn as_turn(
    StoredMessage { envelope, body, inherits_session, end_user, .. }: StoredMessage,
) -> TurnRequest {
    let json: Value = serde_json::from_str(&body).unwrap_or_default();
    let only_text =
        json.as_object().filter(|fields| fields.len() == 1).map_or(&json, |_| &json["text"]);
    let text = only_text.as_str().map_or(body, str::to_owned);
    let session = if inherits_session { SessionHint::Inherited } else { SessionHint::Peer };
    let mut turn = TurnRequest {
        request_id: envelope.id.to_string(),
        session: session(envelope.session_id),
        origin: CallOrigin::Message { trace: envelope.trace, deadline: envelope.expires_at },
        end_user,
        ..TurnRequest::new(String::new(), vec![Message::text(Role::User, text)])
    };
    turn.metadata.insert("correlation_id".into(), envelope.correlation_id.into());
    turn
}
