//! `/v1/messages`: the broker over HTTP.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::body::{BodyReader, Fields};
use super::params::Query;
use crate::broker::{ReceiveOptions, WEEK_MS, no_such_message};
use crate::gateway::{Caller, Gateway, MailboxClient, SendRequest};
use crate::stored::{CopyReceipt, Envelope, MessageState, StoredMessage};
use crate::turn::{Error, ErrorCode};

type Result<T, E = Error> = std::result::Result<T, E>;

const MAX_ID_BYTES: usize = 512;
const DEFAULT_LEASE_SECONDS: f64 = 30.0;
const MAX_LEASE_SECONDS: f64 = 12.0 * 3600.0;
const MAX_WAIT_SECONDS: f64 = 60.0;
const MAX_LIMIT: usize = 100;
const UNKNOWN_ACTION: &str = "A message takes ack, nack, extend, reply and requeue.";

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/v1/messages", post(send).get(receive))
        .route("/v1/messages/dead", get(dead_letters))
        .route("/v1/messages/{id}", get(retrieve))
        .route("/v1/messages/{id}/{action}", post(apply_action))
}

#[derive(Deserialize)]
struct AgentQuery {
    agent: Option<String>,
}

impl FromRequestParts<Arc<Gateway>> for MailboxClient {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, gateway).await?;
        let Query(AgentQuery { agent }) = Query::from_request_parts(parts, gateway).await?;
        caller.mailbox_client(agent.as_deref())
    }
}

/// A message as the API shows it.
#[derive(Serialize)]
struct MessageJson {
    #[serde(flatten)]
    envelope: Envelope,
    state: MessageState,
    delivery_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    lease_expires_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    copies: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit: Option<Value>,
}

#[derive(Serialize)]
struct List {
    data: Vec<MessageJson>,
}

impl MessageJson {
    fn new(StoredMessage { envelope, state, deliveries, until, body, .. }: StoredMessage) -> Self {
        Self {
            envelope,
            state,
            delivery_count: deliveries,
            lease_expires_at: (state == MessageState::Leased).then_some(until),
            body: RawValue::from_string(body).ok(),
            copies: None,
            audit: None,
        }
    }

    fn with_audit(message: StoredMessage) -> Self {
        Self { audit: Some(json!(message.audit)), body: None, ..Self::new(message) }
    }
}

fn message_body(client: &MailboxClient, fields: &Fields) -> Result<String> {
    let body = fields.require_json("body")?;
    let max = client.caller.snapshot.config.limits.message_body;
    if body.len() > max {
        let reason =
            format!("`body` is over {} (limits.message_body).", bytesize::ByteSize(max as u64));
        return Err(Error::new(ErrorCode::RequestTooLarge, reason));
    }
    Ok(body.into())
}

/// Checks an optional id. An empty one counts as absent.
fn parse_id(name: &str, text: Option<String>) -> Result<Option<String>> {
    if text.as_ref().is_some_and(|id| id.len() > MAX_ID_BYTES || id.contains(char::is_control)) {
        let reason = format!("`{name}` is one line of at most {MAX_ID_BYTES} bytes.");
        return Err(Error::invalid(name, reason));
    }
    Ok(text.filter(|text| !text.is_empty()))
}

fn parse_seconds(name: &str, value: f64, min: f64, max: f64) -> Result<Duration> {
    let out_of_range = || Error::invalid(name, format!("`{name}` must be from {min} to {max}."));
    (min..=max).contains(&value).then(|| Duration::from_secs_f64(value)).ok_or_else(out_of_range)
}

fn parse_lease(value: Option<f64>) -> Result<Duration> {
    parse_seconds("lease_seconds", value.unwrap_or(DEFAULT_LEASE_SECONDS), 0.1, MAX_LEASE_SECONDS)
}

/// Runs `work` in its own task, so that a client who disconnects does not leave it half done.
async fn run_detached<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(|_| Error::cut_off())?
}

async fn send(client: MailboxClient, headers: HeaderMap, body: Body) -> Result<impl IntoResponse> {
    let fields = BodyReader::of(&client.caller).optional_fields(body).await?;
    let text = |name| parse_id(name, fields.get(name)?);
    let header =
        headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into());
    let ttl = |value| parse_seconds("ttl_seconds", value, 0.1, (WEEK_MS / 1000) as f64);
    let request = SendRequest {
        to: fields.require("to")?,
        body: message_body(&client, &fields)?,
        thread_id: text("thread_id")?,
        correlation_id: text("correlation_id")?,
        reply_to: text("reply_to")?,
        idempotency_key: text("idempotency_key")?.or(parse_id("Idempotency-Key", header)?),
        ttl: fields.get("ttl_seconds")?.map(ttl).transpose()?,
        parent_id: fields.get("parent_id")?,
        fanout: fields.flag("fanout")?,
    };
    let receipt = run_detached(async move { client.send(request).await }).await?;
    let to_json = |copy: &CopyReceipt| json!({"id": copy.id, "to": copy.to, "error": copy.error});
    let copies = receipt.copies.map(|copies| copies.iter().map(to_json).collect());
    Ok((StatusCode::ACCEPTED, Json(MessageJson { copies, ..MessageJson::new(receipt.message) })))
}

#[derive(Deserialize)]
struct ListQuery {
    wait: Option<f64>,
    limit: Option<usize>,
    lease_seconds: Option<f64>,
    correlation_id: Option<String>,
    consumer: Option<String>,
}

fn parse_limit(value: usize) -> Result<usize> {
    let error = || Error::invalid("limit", format!("`limit` must be from 1 to {MAX_LIMIT}."));
    (1..=MAX_LIMIT).contains(&value).then_some(value).ok_or_else(error)
}

async fn receive(client: MailboxClient, Query(query): Query<ListQuery>) -> Result<Json<List>> {
    let options = ReceiveOptions {
        consumer: parse_id("consumer", query.consumer)?,
        correlation_id: parse_id("correlation_id", query.correlation_id)?,
        limit: parse_limit(query.limit.unwrap_or(1))?,
        wait: parse_seconds("wait", query.wait.unwrap_or(0.0), 0.0, MAX_WAIT_SECONDS)?,
        lease: parse_lease(query.lease_seconds)?,
        ..ReceiveOptions::default()
    };
    let messages = client.receive(options).await?;
    Ok(Json(List { data: messages.into_iter().map(MessageJson::new).collect() }))
}

async fn dead_letters(client: MailboxClient, Query(query): Query<ListQuery>) -> Result<Json<List>> {
    let dead = client.dead_letters(parse_limit(query.limit.unwrap_or(MAX_LIMIT))?).await?;
    Ok(Json(List { data: dead.into_iter().map(MessageJson::with_audit).collect() }))
}

fn message_id(text: &str) -> Result<Uuid> {
    text.parse().map_err(|_| no_such_message())
}

async fn retrieve(client: MailboxClient, Path(id): Path<String>) -> Result<Json<MessageJson>> {
    Ok(Json(MessageJson::with_audit(client.message(message_id(&id)?).await?)))
}

async fn apply_action(
    client: MailboxClient,
    Path((id, action)): Path<(String, String)>,
    body: Body,
) -> Result<Json<MessageJson>> {
    let (fields, id) =
        (BodyReader::of(&client.caller).optional_fields(body).await?, message_id(&id)?);
    let message = run_detached(async move {
        let (broker, lease) =
            (&client.caller.gateway.broker, client.lease_ref(id, fields.get("delivery_count")?));
        match action.as_str() {
            "ack" => client.ack(lease).await,
            "nack" => {
                let delay = fields.get("delay_seconds")?.unwrap_or(0.0);
                let delay = parse_seconds("delay_seconds", delay, 0.0, MAX_LEASE_SECONDS)?;
                broker.nack(lease, delay).await
            }
            "extend" => broker.extend(lease, parse_lease(fields.get("lease_seconds")?)?).await,
            "reply" => broker.reply(lease, message_body(&client, &fields)?).await,
            "requeue" => client.requeue(id).await,
            _ => Err(Error::new(ErrorCode::NotFound, UNKNOWN_ACTION)),
        }
    });
    Ok(Json(MessageJson { body: None, ..MessageJson::new(message.await?) }))
}
