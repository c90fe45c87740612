//! An agent's response over HTTP or NATS, and the errors that come in its place.

use std::error::Error as _;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Response, StatusCode};
use serde::de::IgnoredAny;

use crate::a2a::{
    Dialect, RpcError, StreamError, error_with_quote, json_lines, rest_03_as_v1, sse_data,
};
use crate::agents::http_client::retry_after;
use crate::agents::{agent_failed, protocol_error};
use crate::json::has_too_many_values;
use crate::turn::{Error, ErrorCode, Reservation};

/// Tells a request that no agent received from one that an agent may have.
#[derive(Debug)]
pub enum TransportError {
    /// The request was not sent, or nothing was there to take it.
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

impl AgentResponse {
    /// With `may_stream`, a body of several JSON lines is a stream too, whatever its content type.
    pub async fn read(
        mut response: Response,
        may_stream: bool,
        limit: usize,
        memory: &Reservation,
    ) -> Result<Self, TransportError> {
        let status = response.status();
        if status == StatusCode::TOO_MANY_REQUESTS {
            let wait = retry_after(response.headers()).unwrap_or_default();
            let body = read_body(response, limit, memory).await?;
            let (code, summary) =
                (ErrorCode::RateLimitExceeded, "The agent answered with HTTP 429");
            // An error of the agent's own may come from a model that it has already called.
            return Err(match RpcError::from_body(&String::from_utf8_lossy(&body)) {
                Some(own) => TransportError::Interrupted(
                    error_with_quote(code, summary, own.message()).retry_after(wait),
                ),
                None => TransportError::NotDelivered(
                    Error::new(code, format!("{summary}. Try again later.")).retry_after(wait),
                ),
            });
        }
        let to_transport_error = move |error| match error {
            StreamError::Transport(error) => classify_http_error(error),
            StreamError::Truncated => TransportError::Interrupted(connection_lost()),
            StreamError::NotUtf8 => not_utf8_error(),
            StreamError::TooLarge => too_large_error(limit),
            StreamError::NoMemory(error) => TransportError::InvalidResponse(error),
        };
        let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if status.is_success()
            && content_type.is_some_and(|kind| kind.starts_with(b"text/event-stream"))
        {
            let events = sse_data(response.bytes_stream(), limit, memory);
            return Ok(Self::Stream(events.map_err(to_transport_error).boxed()));
        }
        let (mut body, mut line_end, mut may_be_lines) =
            (Vec::new(), None, may_stream && status.is_success());
        let mut scanned = 0;
        while read_chunk(&mut response, &mut body, limit, memory).await? {
            line_end =
                line_end.or_else(|| Some(scanned + memchr::memchr(b'\n', &body[scanned..])?));
            if let Some(end) = line_end.filter(|_| may_be_lines)
                && let Some(next) = body[end.max(scanned)..].trim_ascii_start().first()
            {
                if *next == b'{' && serde_json::from_slice::<IgnoredAny>(&body[..end]).is_ok() {
                    let chunks = stream::iter([Ok(body.into())]).chain(response.bytes_stream());
                    return Ok(Self::Stream(
                        json_lines(chunks, limit, memory).map_err(to_transport_error).boxed(),
                    ));
                }
                may_be_lines = false;
            }
            scanned = body.len();
        }
        Ok(Self::Whole(status, body))
    }

    /// For the one dialect that the decoder does not read as it comes.
    pub fn translate_from(self, dialect: Dialect) -> Self {
        // An event with too many values is left for the caller to refuse.
        let translate = |status, json: &str| {
            rest_03_as_v1(status, Some(json).filter(|json| !has_too_many_values(json))?)
        };
        match self {
            response if dialect != Dialect::V03Rest => response,
            Self::Stream(events) => Self::Stream(
                events.map_ok(move |json| translate(200, &json).unwrap_or(json)).boxed(),
            ),
            Self::Whole(status, body) => {
                let translated =
                    str::from_utf8(&body).ok().and_then(|json| translate(status.as_u16(), json));
                Self::Whole(status, translated.map_or(body, String::into_bytes))
            }
        }
    }
}

pub async fn read_body(
    mut response: Response,
    limit: usize,
    memory: &Reservation,
) -> Result<Vec<u8>, TransportError> {
    let mut body = Vec::new();
    while read_chunk(&mut response, &mut body, limit, memory).await? {}
    Ok(body)
}

/// Adds the next chunk to `body`. Returns false at the end.
async fn read_chunk(
    response: &mut Response,
    body: &mut Vec<u8>,
    limit: usize,
    memory: &Reservation,
) -> Result<bool, TransportError> {
    let Some(chunk) = response.chunk().await.map_err(classify_http_error)? else {
        return Ok(false);
    };
    if body.len() + chunk.len() > limit {
        return Err(too_large_error(limit));
    }
    memory.grow_to(body.len() + chunk.len()).await.map_err(TransportError::InvalidResponse)?;
    body.extend_from_slice(&chunk);
    Ok(true)
}

/// What a proxy answers when the server behind it is gone or frozen.
pub fn is_proxy_error(status: StatusCode) -> bool {
    matches!(status.as_u16(), 502..=504)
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
        300..=399 => protocol_error(text(
            " Only a 307 or 308 to the same origin is followed: correct its `url`.",
        )),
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
