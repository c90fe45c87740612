//! Reads a JSON request body within its limit, whatever its `Content-Type` says.

use std::collections::BTreeMap;

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::Limits;
use crate::json;
use crate::turn::{Error, ErrorCode};

/// How far past the limit a body is read and thrown away. A client that is still sending when
/// the connection closes sees a reset, and never the 413.
const MAX_DISCARD_BYTES: usize = 64 << 20;

pub async fn read(body: Body, limits: Limits) -> Result<Vec<u8>, Error> {
    tokio::time::timeout(limits.body_time, collect(body, limits.body)).await.unwrap_or_else(|_| {
        let limit = humantime::format_duration(limits.body_time);
        let message = format!("The request body did not arrive within {limit} (limits.body_time).");
        Err(Error::new(ErrorCode::InvalidRequest, message))
    })
}

async fn collect(body: Body, limit: usize) -> Result<Vec<u8>, Error> {
    let too_large = || {
        let limit = bytesize::ByteSize(limit as u64);
        let message = format!("The request body is over the limit of {limit} (limits.body).");
        Error::new(ErrorCode::RequestTooLarge, message)
    };
    let read_limit = limit.saturating_add(MAX_DISCARD_BYTES);
    if body.size_hint().lower() > read_limit as u64 {
        return Err(too_large());
    }
    let (mut bytes, mut received) = (Vec::new(), 0);
    let mut chunks = body.into_data_stream();
    while received <= read_limit
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|cause| {
            Error::new(ErrorCode::InvalidRequest, "The request body was cut off.")
                .with_detail(cause)
        })?;
        received += chunk.len();
        if received <= limit {
            bytes.extend_from_slice(&chunk);
        }
    }
    if received > limit { Err(too_large()) } else { Ok(bytes) }
}

/// A body's top-level fields. Each is parsed when it is asked for, so unknown ones cost little.
#[derive(Default)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let invalid = |message: String| Error::new(ErrorCode::InvalidRequest, message);
        let text = std::str::from_utf8(bytes)
            .map_err(|cause| invalid(format!("The request body is not UTF-8: {cause}.")))?;
        let text = text.trim_start_matches('\u{feff}');
        if json::has_too_many_values(text) {
            let message = format!("The request body has over {} JSON values.", json::MAX_VALUES);
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        serde_json::from_str(text).map(Self).map_err(|cause| match cause.is_data() {
            true => invalid("The request body must be a JSON object.".into()),
            false => invalid(format!("The request body is not valid JSON: {cause}.")),
        })
    }

    /// `None` for a field that is missing or null.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let Some(json) = self.0.get(name).map(|raw| raw.get()) else { return Ok(None) };
        serde_json::from_str(json).map_err(|cause| {
            // Parse again to find the path of the bad value. Tracking it always would be slower.
            let mut deserializer = serde_json::Deserializer::from_str(json);
            let error = serde_path_to_error::deserialize::<_, T>(&mut deserializer).err();
            let param = match error.map(|error| error.path().to_string()).as_deref() {
                None | Some("." | "?") => name.to_owned(),
                Some(path) if path.starts_with('[') => format!("{name}{path}"),
                Some(path) => format!("{name}.{path}"),
            };
            let cause = cause.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            Error::invalid(&param, format!("`{param}` is wrong: {cause:.300}."))
        })
    }

    pub fn value(&self, name: &str) -> Result<Value, Error> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        Ok(self.get(name)? == Some(true))
    }

    pub fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        self.get(name)?.ok_or_else(|| Error::invalid(name, format!("`{name}` is missing.")))
    }
}
