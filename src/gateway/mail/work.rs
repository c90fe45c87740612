//! Runs the messages for remote and hosted agents as turns, and ends messages that have expired.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::Result;
use crate::agents::{AgentEntry, Health};
use crate::broker::{LeaseRef, ReceiveOptions, StoredMessage};
use crate::gateway::{Caller, Gateway, TurnRequest};
use crate::turn::ErrorCode::{AgentUnreachable, Overloaded, StoreUnavailable};
use crate::turn::{AgentName, AnswerFormat, CallOrigin, Error, Message, Role, SessionHint};

/// How many of an agent's messages one gateway runs at a time.
const MAX_TURNS_PER_AGENT: usize = 16;
const LEASE: Duration = Duration::from_secs(30);
const RECEIVE_WAIT: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const EXPIRE_EVERY: Duration = Duration::from_millis(500);

/// Keeps one worker running for each remote or hosted agent, including those that a reload adds.
pub async fn run_workers(gateway: Arc<Gateway>) {
    let mut workers = HashMap::<AgentName, JoinHandle<()>>::new();
    loop {
        workers.retain(|_, worker| !worker.is_finished());
        for entry in gateway.snapshot().directory.entries.iter().filter(needs_worker) {
            let worker = || tokio::spawn(run_worker(gateway.clone(), entry.name().clone()));
            workers.entry(entry.name().clone()).or_insert_with(worker);
        }
        // Errors are not logged here, because the store logs its own failures.
        if gateway.store.health().is_err() || gateway.broker.expire_overdue().await != Ok(true) {
            sleep(EXPIRE_EVERY).await;
        }
    }
}

/// A mailbox agent needs none: it fetches its own messages.
fn needs_worker(entry: &&AgentEntry) -> bool {
    entry.config.mailbox.is_none()
}

/// Receives an agent's messages and starts a turn for each, until a reload removes the agent.
async fn run_worker(gateway: Arc<Gateway>, name: AgentName) {
    let options = ReceiveOptions {
        mailbox: name.address(),
        limit: 1,
        wait: RECEIVE_WAIT,
        lease: LEASE,
        // An expired lease means that its gateway died. The turn may have run, so do not retry.
        max_deliveries: 1,
        ..ReceiveOptions::default()
    };
    let find_agent = || gateway.snapshot().directory.entry(&name).filter(needs_worker).cloned();
    let permits = Arc::new(Semaphore::new(MAX_TURNS_PER_AGENT));
    while let (Ok(permit), Some(entry)) = (permits.clone().acquire_owned().await, find_agent()) {
        let health = entry.agent.status().health();
        if health == Health::Doubtful {
            sleep(RETRY_DELAY).await;
        }
        let is_ready = health != Health::Down && gateway.turns.readiness().is_ok();
        let received = if is_ready { gateway.broker.receive(&options).await.ok() } else { None };
        let Some(mut messages) = received else {
            sleep(RETRY_DELAY).await;
            continue;
        };
        let Some(message) = messages.pop() else { continue };
        // The token makes a shutdown wait until the message is settled, which is after its turn.
        let (token, gateway) = (gateway.turns.work.token(), gateway.clone());
        tokio::spawn(async move {
            if let Err(error) = deliver(&gateway, entry, message).await {
                tracing::warn!(detail = error.detail, "a message was not settled: {error}");
            }
            drop((permit, token));
        });
    }
}

/// Runs the message as a turn while renewing its lease, and settles it by the turn's result.
async fn deliver(gateway: &Arc<Gateway>, entry: AgentEntry, message: StoredMessage) -> Result<()> {
    let (broker, is_reply) = (&gateway.broker, message.envelope.is_reply());
    let lease = LeaseRef { id: message.envelope.id, mailbox: None, delivery_count: None };
    let turn = async {
        let caller = Caller::of_broker(gateway, message.tenant);
        caller.memory.try_add(message.body.len())?;
        let request = Box::new(turn_request(message));
        let mut reader = gateway.turns.clone().start_at(caller, entry, request).await?;
        reader.collect(AnswerFormat::Markdown).await
    };
    let renew_lease = async {
        loop {
            sleep(LEASE / 3).await;
            let _ = broker.extend(lease, LEASE).await;
        }
    };
    match tokio::select! { result = turn => result, never = renew_lease => never } {
        Ok(_) if is_reply => broker.ack(lease).await,
        Ok(output) => broker.reply(lease, json!({"text": output.answer}).to_string()).await,
        Err(error) if can_retry(&error) => broker.put_back(lease, RETRY_DELAY).await,
        Err(error) => broker.give_up(lease, &error).await,
    }
    .map(drop)
}

/// Whether the failure is temporary, and the agent has not seen the message.
fn can_retry(error: &Error) -> bool {
    !error.delivered && matches!(error.code, AgentUnreachable | Overloaded | StoreUnavailable)
}

/// The agent gets a body that is a string, or has only the field `text`, as text; others as JSON.
fn turn_request(message: StoredMessage) -> TurnRequest {
    let StoredMessage { envelope, body, inherits_session, end_user, .. } = message;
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
