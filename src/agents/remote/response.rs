//! An agent's response over HTTP or NATS, and the errors that come in its place.

use std::error::Error as _;

use futures_util::stream::BoxStream;
use reqwest::{Response, StatusCode};

use crate::agents::{agent_failed, protocol_error};
use crate::turn::{Error, ErrorCode, Reservation};

/// Tells a request that no agent received from one that an agent may have.
#[derive(Debug)]
pub enum TransportError {
    /// The request was not sent, or nothing was there to receive it.
    NotDelivered(Error),
    /// The connection broke. The agent may have the request and still be working on it.
    Interrupted(Error),
    /// The response is too large, finds no memory, or is not text.
    InvalidResponse(Error),
}

impl TransportError {
    pub fn into_error(self) -> Error {
        let (Self::NotDelivered(error) | Self::Interrupted(error) | Self::InvalidResponse(error)) =
            self;
        error
    }
}

/// The JSON text of each event of a streamed response.
pub type EventStream = BoxStream<'static, Result<String, TransportError>>;

/// What an agent answered. Its content type decides the variant, whatever the request asked for.
pub enum AgentResponse {
    Stream(EventStream),
    Whole(StatusCode, Vec<u8>),
}

pub async fn read_body(
    mut response: Response,
    limit: usize,
    memory: &Reservation,
) -> Result<Vec<u8>, TransportError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(classify_http_error)? {
        if body.len() + chunk.len() > limit {
            return Err(too_large_error(limit));
        }
        memory.grow_to(body.len() + chunk.len()).await.map_err(TransportError::InvalidResponse)?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub fn invalid_a2a_error(reason: &str) -> Error {
    protocol_error(format!("The agent's reply is not A2A: {reason}."))
}

pub fn too_large_error(limit: usize) -> TransportError {
    let limit = bytesize::ByteSize(limit as u64);
    let message =
        format!("The agent sent an event over the limit of {limit} (limits.agent_event).");
    TransportError::InvalidResponse(protocol_error(message))
}

pub fn connection_lost() -> Error {
    agent_failed("The connection to the agent broke before its answer was complete.")
}

pub fn classify_http_error(error: reqwest::Error) -> TransportError {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let causes = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
    let origin = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    let detail = format!("{origin} {causes}");
    if !error.is_connect() {
        return TransportError::Interrupted(connection_lost().with_detail(detail));
    }
    // The causes can name hosts, so only the log gets them.
    let reason = match causes.to_lowercase() {
        _ if error.is_timeout() => "connecting timed out",
        causes if causes.contains("refused") => "the connection was refused",
        causes if causes.contains("dns error") => "its host name does not resolve",
        causes if causes.contains("certificate") => "its TLS certificate is not trusted",
        _ => "no connection could be made",
    };
    let error = unreachable_error(&format!("{reason}. Check that it is running at its URL"));
    TransportError::NotDelivered(error.with_detail(detail))
}

/// The error for a failing HTTP status whose body holds no A2A error.
pub fn status_error(status: StatusCode) -> Error {
    let text = |advice| format!("The agent answered with HTTP {status}.{advice}");
    match status.as_u16() {
        300..=399 => protocol_error(text(" Redirects are not followed: correct its `url`.")),
        401 | 403 => agent_failed(text(" Check the credentials that the gateway has for it.")),
        404 | 405 => protocol_error(text(" Check that its `url` is an A2A endpoint.")),
        413 => Error::new(
            ErrorCode::RequestTooLarge,
            text(" Send a shorter message or smaller files."),
        ),
        _ => agent_failed(text("")),
    }
}

pub fn not_utf8_error() -> TransportError {
    TransportError::InvalidResponse(invalid_a2a_error("it is not UTF-8"))
}

pub fn unreachable_error(reason: &str) -> Error {
    Error::new(ErrorCode::AgentUnreachable, format!("The agent is unreachable: {reason}."))
}
