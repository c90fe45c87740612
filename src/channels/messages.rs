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

use super::body::{self, Fields};
use super::params::Query;
use crate::broker::{Envelope, State, StoredMessage, WEEK_MS, no_such_message};
use crate::gateway::{Caller, Gateway, MailboxClient, ReceiveRequest, SendRequest};
use crate::turn::{Error, ErrorCode};

const ID_BYTES: usize = 512;
const LEASE_SECONDS: f64 = 30.0;
const MOST_LEASE_SECONDS: f64 = 12.0 * 3600.0;
const MOST_WAIT_SECONDS: f64 = 60.0;
const MOST_AT_ONCE: usize = 100;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/v1/messages", post(send).get(receive))
        .route("/v1/messages/dead", get(dead))
        .route("/v1/messages/{id}", get(retrieve))
        .route("/v1/messages/{id}/{action}", post(act))
}

#[derive(Deserialize)]
struct Whose {
    agent: Option<String>,
}

impl FromRequestParts<Arc<Gateway>> for MailboxClient {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Error> {
        let caller = Caller::from_request_parts(parts, gateway).await?;
        let Query(Whose { agent }) = Query::from_request_parts(parts, gateway).await?;
        caller.mailbox_client(agent.as_deref())
    }
}

/// A message as the API shows it.
#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    envelope: Envelope,
    state: State,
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
    data: Vec<Shown>,
}

impl Shown {
    fn of(StoredMessage { envelope, state, deliveries, until, body, .. }: StoredMessage) -> Self {
        Self {
            envelope,
            state,
            delivery_count: deliveries,
            lease_expires_at: (state == State::Leased).then_some(until),
            body: RawValue::from_string(body).ok(),
            copies: None,
            audit: None,
        }
    }

    fn with_audit(letter: StoredMessage) -> Self {
        Self { audit: Some(json!(letter.audit)), body: None, ..Self::of(letter) }
    }
}

async fn fields(client: &MailboxClient, body: Body) -> Result<Fields, Error> {
    let bytes = body::read(body, client.caller.snapshot.config.limits).await?;
    if bytes.trim_ascii().is_empty() { Ok(Fields::default()) } else { Fields::parse(&bytes) }
}

fn message_body(client: &MailboxClient, fields: &Fields) -> Result<String, Error> {
    let (body, most) = (
        fields.require::<Box<RawValue>>("body")?,
        client.caller.snapshot.config.limits.message_body,
    );
    if body.get().len() > most {
        let message =
            format!("`body` is over {} (limits.message_body).", bytesize::ByteSize(most as u64));
        return Err(Error::new(ErrorCode::RequestTooLarge, message));
    }
    Ok(body.get().into())
}

/// An empty one is none.
fn id(name: &str, text: Option<String>) -> Result<Option<String>, Error> {
    if text.as_ref().is_some_and(|text| text.len() > ID_BYTES || text.contains(char::is_control)) {
        return Err(Error::invalid(
            name,
            format!("`{name}` is one line of at most {ID_BYTES} bytes."),
        ));
    }
    Ok(text.filter(|text| !text.is_empty()))
}

fn seconds(name: &str, value: f64, least: f64, most: f64) -> Result<Duration, Error> {
    let wrong = || Error::invalid(name, format!("`{name}` must be from {least} to {most}."));
    (least..=most).contains(&value).then(|| Duration::from_secs_f64(value)).ok_or_else(wrong)
}

fn lease(given: Option<f64>) -> Result<Duration, Error> {
    seconds("lease_seconds", given.unwrap_or(LEASE_SECONDS), 0.1, MOST_LEASE_SECONDS)
}

/// In a task of its own, so that a caller who leaves does not leave it half done.
async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|_| Error::cut_off())?
}

async fn send(
    client: MailboxClient,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse, Error> {
    let fields = fields(&client, body).await?;
    let text = |name| id(name, fields.get(name)?);
    let header =
        headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into());
    let ttl = |value| seconds("ttl_seconds", value, 0.1, (WEEK_MS / 1000) as f64);
    let draft = SendRequest {
        to: fields.require("to")?,
        body: message_body(&client, &fields)?,
        thread_id: text("thread_id")?,
        correlation_id: text("correlation_id")?,
        reply_to: text("reply_to")?,
        idempotency_key: text("idempotency_key")?.or(id("Idempotency-Key", header)?),
        ttl: fields.get("ttl_seconds")?.map(ttl).transpose()?,
        parent_id: fields.get("parent_id")?,
        fanout: fields.flag("fanout")?,
    };
    let receipt = to_the_end(async move { client.send(draft).await }).await?;
    let copies = receipt.copies.map(|copies| {
        copies
            .iter()
            .map(|copy| json!({"id": copy.id, "to": copy.to, "error": copy.error}))
            .collect()
    });
    Ok((StatusCode::ACCEPTED, Json(Shown { copies, ..Shown::of(receipt.letter) })))
}

#[derive(Deserialize)]
struct Asked {
    wait: Option<f64>,
    limit: Option<usize>,
    lease_seconds: Option<f64>,
    correlation_id: Option<String>,
    consumer: Option<String>,
}

fn limit(given: usize) -> Result<usize, Error> {
    let wrong = || Error::invalid("limit", format!("`limit` must be from 1 to {MOST_AT_ONCE}."));
    Some(given).filter(|given| (1..=MOST_AT_ONCE).contains(given)).ok_or_else(wrong)
}

async fn receive(client: MailboxClient, Query(asked): Query<Asked>) -> Result<Json<List>, Error> {
    let wish = ReceiveRequest {
        consumer: id("consumer", asked.consumer)?,
        correlation_id: id("correlation_id", asked.correlation_id)?,
        limit: limit(asked.limit.unwrap_or(1))?,
        wait: seconds("wait", asked.wait.unwrap_or(0.0), 0.0, MOST_WAIT_SECONDS)?,
        lease: lease(asked.lease_seconds)?,
    };
    Ok(Json(List { data: client.receive(wish).await?.into_iter().map(Shown::of).collect() }))
}

async fn dead(client: MailboxClient, Query(asked): Query<Asked>) -> Result<Json<List>, Error> {
    let dead = client.dead(limit(asked.limit.unwrap_or(MOST_AT_ONCE))?).await?;
    Ok(Json(List { data: dead.into_iter().map(Shown::with_audit).collect() }))
}

fn message_id(text: &str) -> Result<Uuid, Error> {
    text.parse().map_err(|_| no_such_message())
}

async fn retrieve(client: MailboxClient, Path(id): Path<String>) -> Result<Json<Shown>, Error> {
    Ok(Json(Shown::with_audit(client.letter(message_id(&id)?).await?)))
}

async fn act(
    client: MailboxClient,
    Path((id, action)): Path<(String, String)>,
    body: Body,
) -> Result<Json<Shown>, Error> {
    let (fields, id) = (fields(&client, body).await?, message_id(&id)?);
    let letter = to_the_end(async move {
        let (broker, settler) =
            (&client.caller.gateway.broker, client.settler(id, fields.get("delivery_count")?));
        match action.as_str() {
            "ack" => client.ack(settler).await,
            "nack" => {
                let pause = fields.get("delay_seconds")?.unwrap_or(0.0);
                broker
                    .nack(settler, seconds("delay_seconds", pause, 0.0, MOST_LEASE_SECONDS)?)
                    .await
            }
            "extend" => broker.extend(settler, lease(fields.get("lease_seconds")?)?).await,
            "reply" => broker.reply(settler, message_body(&client, &fields)?).await,
            "requeue" => client.requeue(id).await,
            _ => Err(Error::new(
                ErrorCode::NotFound,
                "A message takes ack, nack, extend, reply and requeue.",
            )),
        }
    });
    Ok(Json(Shown { body: None, ..Shown::of(letter.await?) }))
}
