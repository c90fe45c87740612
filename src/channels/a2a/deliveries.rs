//! Sends push notifications. They wait in a queue of the store, so any gateway can send them, also
//! after a restart. A webhook may get one twice.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Client;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::push::{Webhooks, delivery_key, is_allowed, queue_key, retention};
use super::server::snapshot;
use super::tasks::find_task;
use crate::a2a::{Dialect, TaskEncoder};
use crate::gateway::{Caller, Gateway};
use crate::stored::{PushConfig, PushDelivery, QueueEntry};
use crate::turn::{Error, unix_millis};

const MAX_AT_ONCE: usize = 256;
const PULL_WAIT: Duration = Duration::from_secs(1);
/// After this, a delivery whose task still runs makes room for others for a moment.
const WAIT_FOR_END: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a delivery is hidden from other gateways while this one works on it.
const LEASE: Duration = Duration::from_secs(20);
/// The pause doubles from a second, so the last attempt comes after about 17 minutes.
const MAX_ATTEMPTS: u32 = 11;

pub async fn send_push_notifications(gateway: Arc<Gateway>, client: Client) {
    let permits = Arc::new(Semaphore::new(MAX_AT_ONCE));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let is_on = !gateway.snapshot().config.push_allow.is_empty();
        let pulled = match is_on && gateway.turns.readiness().is_ok() {
            true => gateway.store.pull(queue_key(), 1, PULL_WAIT).await.ok(),
            false => None,
        };
        let Some(mut entries) = pulled else {
            sleep(PULL_WAIT).await;
            continue;
        };
        let Some(entry) = entries.pop() else { continue };
        let (gateway, client) = (gateway.clone(), client.clone());
        tokio::spawn(async move {
            // After an error of the store, the entry comes back when its lease ends.
            let _ = work_on(&gateway, &client, &entry).await;
            drop(permit);
        });
    }
}

async fn work_on(gateway: &Arc<Gateway>, client: &Client, entry: &QueueEntry) -> Result<(), Error> {
    let (store, key) = (&gateway.store, delivery_key(entry.item));
    let hide_for = |time: Duration| store.hide(entry, unix_millis() + time.as_millis() as u64);
    hide_for(LEASE).await?;
    if let (Some(mut delivery), condition) = store.get::<PushDelivery>(key).await? {
        let caller = Caller::on_behalf_of(gateway, delivery.owner.clone(), delivery.tenant);
        match attempt(&caller, client, &delivery).await? {
            Attempt::Done => {}
            Attempt::TooEarly => return hide_for(PULL_WAIT).await,
            Attempt::Failed(_) if delivery.attempts + 1 < MAX_ATTEMPTS => {
                let pause = Duration::from_secs(1 << delivery.attempts);
                delivery.attempts += 1;
                store.put(key, &delivery, retention(&caller), condition).await?;
                return hide_for(pause).await;
            }
            Attempt::Failed(detail) => {
                let task_id = &delivery.task_id;
                tracing::warn!(task_id, detail, "a push notification is given up");
            }
        }
    }
    store.delete(key).await?;
    store.remove(entry).await
}

enum Attempt {
    /// It was delivered, or its task or its webhook is gone.
    Done,
    TooEarly,
    Failed(String),
}

async fn attempt(
    caller: &Caller,
    client: &Client,
    delivery: &PushDelivery,
) -> Result<Attempt, Error> {
    let PushDelivery { agent, task_id, config_id, .. } = delivery;
    let Some(mut running) = find_task(caller, agent, task_id, false).await? else {
        return Ok(Attempt::Done);
    };
    let _ = timeout(WAIT_FOR_END, running.reader.wait_for_end()).await;
    // Found anew, since the record changes at the end of its turn.
    let task = find_task(caller, agent, task_id, false).await?.unwrap_or(running);
    let (turn, Some(end)) = snapshot(&task.reader) else { return Ok(Attempt::TooEarly) };
    let allowed = &caller.snapshot.config.push_allow;
    let configs = Webhooks { caller, agent, task_id }.all().await?;
    let is_wanted =
        |config: &PushConfig| config.id == *config_id && is_allowed(&config.url, allowed);
    let Some(config) = configs.into_iter().find(is_wanted) else { return Ok(Attempt::Done) };
    let (dialect, is_strict) =
        (if config.is_v1 { Dialect::V1 } else { Dialect::V03 }, config.is_v1);
    let encoder =
        TaskEncoder { dialect, is_strict, id: task.id, record: task.record, history_length: 0 };
    let posted = post(client, config, &encoder.task_event(&turn, Some(&end))).await;
    Ok(posted.map_or_else(Attempt::Failed, |()| Attempt::Done))
}

/// The client follows no redirect.
async fn post(client: &Client, config: PushConfig, body: &Value) -> Result<(), String> {
    let mut request = client.post(config.url).header(CONTENT_TYPE, "application/json");
    if let Some(token) = config.token {
        request = request.header("x-a2a-notification-token", token);
    }
    if let Some(credentials) = config.credentials {
        let scheme = config.scheme.as_deref().unwrap_or("Bearer");
        request = request.header(AUTHORIZATION, format!("{scheme} {credentials}"));
    }
    let response = request.body(body.to_string()).timeout(REQUEST_TIMEOUT).send().await;
    let status = response
        .map_err(|error| format!("{:#}", anyhow::Error::from(error.without_url())))?
        .status();
    status.is_success().then_some(()).ok_or_else(|| format!("the webhook answers {status}"))
}
