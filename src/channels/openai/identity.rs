//! What a request says about its conversation, its end user and its earlier attempts.

use axum::http::HeaderMap;
use axum::http::request::Parts;
use serde_json::Value;

use crate::channels::headers::{SESSION_HEADERS, USER_HEADERS, from_headers, id};
use crate::digest::Digest;
use crate::gateway::TurnAlias;
use crate::turn::{Error, SessionHint};

const CHAT_HEADERS: &[&str] = &["x-openwebui-chat-id", "x-chat-id"];
const MAX_SESSION_ID_BYTES: usize = 256;

pub fn session_hint(headers: &HeaderMap, metadata: &Value) -> Result<SessionHint, Error> {
    if let Some(id) = from_headers(headers, SESSION_HEADERS)? {
        return SessionHint::named(id, "X-Session-Id", MAX_SESSION_ID_BYTES);
    }
    if let Some(id) = from_body(&metadata["sessionId"]) {
        return SessionHint::named(id, "metadata.sessionId", MAX_SESSION_ID_BYTES);
    }
    Ok(from_headers(headers, CHAT_HEADERS)?.map_or(SessionHint::None, SessionHint::Chat))
}

/// `fields` are the body's `safety_identifier` and `user`.
pub fn end_user(headers: &HeaderMap, fields: [&Value; 2]) -> Result<Option<String>, Error> {
    Ok(from_headers(headers, USER_HEADERS)?.or_else(|| fields.into_iter().find_map(from_body)))
}

/// How to tell that this request, with this `body`, has been made before.
pub fn retry_alias(head: &Parts, body: &[u8]) -> Result<Option<TurnAlias>, Error> {
    let request = || {
        let names = SESSION_HEADERS.iter().chain(CHAT_HEADERS).chain(USER_HEADERS);
        let values = names.map(|name| head.headers.get(*name).map_or(&[][..], |id| id.as_bytes()));
        Digest::of(values.chain([head.uri.path().as_bytes(), body]))
    };
    if let Some(key) = from_headers(&head.headers, &["idempotency-key"])? {
        return Ok(Some(TurnAlias::IdempotencyKey { key, request: request() }));
    }
    let count = from_headers(&head.headers, &["x-stainless-retry-count"])?;
    let number = count.and_then(|count| count.parse().ok());
    Ok(number.map(|number| TurnAlias::Attempt { number, request: request() }))
}

fn from_body(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => id(text),
        Value::Number(number) => Some(number.to_string()),
        // Open WebUI's pipelines send the whole user.
        Value::Object(fields) => from_body(fields.get("id")?),
        _ => None,
    }
}
