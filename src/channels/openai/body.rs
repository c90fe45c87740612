//! Reads a JSON request body within its limit, whatever its `Content-Type` says.

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use crate::turn::{Code, Error};

/// How far past the limit a body is read and thrown away. A client that is still sending when
/// the connection closes sees a reset, and never the 413.
const DISCARD: usize = 64 << 20;

pub async fn read(body: Body, limit: usize) -> Result<Vec<u8>, Error> {
    let too_large = || {
        let limit = bytesize::ByteSize(limit as u64);
        let message = format!("The request body is over the limit of {limit} (limits.body).");
        Error::new(Code::RequestTooLarge, message)
    };
    let most = limit.saturating_add(DISCARD);
    if body.size_hint().lower() > most as u64 {
        return Err(too_large());
    }
    let (mut bytes, mut received) = (Vec::new(), 0);
    let mut chunks = body.into_data_stream();
    while received <= most
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|cause| {
            Error::new(Code::InvalidRequest, "The request body was cut off.").with_detail(cause)
        })?;
        received += chunk.len();
        if received <= limit {
            bytes.extend_from_slice(&chunk);
        }
    }
    if received > limit { Err(too_large()) } else { Ok(bytes) }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let invalid = |message: String| Error::new(Code::InvalidRequest, message);
    let text = std::str::from_utf8(bytes)
        .map_err(|why| invalid(format!("The request body is not UTF-8: {why}.")))?;
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with('{') {
        return Err(invalid("The request body must be a JSON object.".into()));
    }
    serde_json::from_str(text).map_err(|why| {
        // Tracking the path costs time, so only a body that has failed is read that way.
        let mut again = serde_json::Deserializer::from_str(text);
        match serde_path_to_error::deserialize::<_, T>(&mut again) {
            Err(found) if why.is_data() => {
                let param = found.path().to_string();
                Error::invalid(&param, format!("`{param}` is wrong: {:.300}.", why.to_string()))
            }
            _ => invalid(format!("The request body is not valid JSON: {why}.")),
        }
    })
}

pub fn required<T>(field: Option<T>, param: &str) -> Result<T, Error> {
    field.ok_or_else(|| Error::invalid(param, format!("`{param}` is missing.")))
}
