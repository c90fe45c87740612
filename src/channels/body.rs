//! Reads a JSON request body within its limits, whatever its `Content-Type` says.

use std::collections::BTreeMap;
use std::ops::Range;

use axum::body::{Body, HttpBody};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::auth::Credential;
use crate::config::Limits;
use crate::gateway::Caller;
use crate::json;
use crate::turn::{Error, ErrorCode, Reservation};

/// How far past the limit a body is read and thrown away. A client that is still sending when
/// the connection closes sees a reset, and never the error.
const MAX_DISCARD_BYTES: usize = 64 << 20;
/// From this size on, an upload counts against its key's `concurrency`.
const LARGE_UPLOAD_BYTES: usize = 1 << 20;
/// About what a parsed JSON value takes beside its text.
const VALUE_BYTES: usize = 96;

/// The limits that a body is read under.
pub struct BodyReader<'a> {
    pub limits: Limits,
    pub memory: Reservation,
    pub credential: Option<&'a Credential>,
}

impl<'a> BodyReader<'a> {
    pub fn of(caller: &'a Caller) -> Self {
        let (limits, memory) = (caller.snapshot.config.limits, caller.memory.clone());
        Self { limits, memory, credential: caller.credential.as_deref() }
    }

    pub async fn fields(&self, body: Body) -> Result<Fields, Error> {
        Fields::parse(self.read(body).await?, &self.memory)
    }

    /// For routes whose body may be left out.
    pub async fn optional_fields(&self, body: Body) -> Result<Fields, Error> {
        let bytes = self.read(body).await?;
        if bytes.trim_ascii().is_empty() {
            Ok(Fields::default())
        } else {
            Fields::parse(bytes, &self.memory)
        }
    }

    pub async fn read(&self, body: Body) -> Result<Vec<u8>, Error> {
        tokio::time::timeout(self.limits.body_time, self.collect(body)).await.unwrap_or_else(|_| {
            let limit = humantime::format_duration(self.limits.body_time);
            let message =
                format!("The request body did not arrive within {limit} (limits.body_time).");
            Err(Error::new(ErrorCode::InvalidRequest, message))
        })
    }

    async fn collect(&self, body: Body) -> Result<Vec<u8>, Error> {
        let too_large = || {
            let limit = bytesize::ByteSize(self.limits.body as u64);
            let message = format!("The request body is over the limit of {limit} (limits.body).");
            Error::new(ErrorCode::RequestTooLarge, message)
        };
        let read_limit = self.limits.body.saturating_add(MAX_DISCARD_BYTES);
        if body.size_hint().lower() > read_limit as u64 {
            return Err(too_large());
        }
        let (mut result, mut received, mut upload_permit) = (Ok(Vec::new()), 0, None);
        let mut chunks = body.into_data_stream();
        while received <= read_limit
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|cause| {
                Error::new(ErrorCode::InvalidRequest, "The request body was cut off.")
                    .with_detail(cause)
            })?;
            received += chunk.len();
            let Ok(bytes) = &mut result else { continue };
            let fits = if received > self.limits.body {
                Err(too_large())
            } else {
                self.memory.try_grow_to(received)
            };
            if let Err(error) = fits {
                (result, upload_permit) = (Err(error), None);
                self.memory.release();
                continue;
            }
            bytes.extend_from_slice(&chunk);
            if let Some(key) =
                self.credential.filter(|_| received > LARGE_UPLOAD_BYTES && upload_permit.is_none())
            {
                upload_permit = key.admit_large_upload().await;
            }
        }
        if received > self.limits.body { Err(too_large()) } else { result }
    }
}

/// A body's top-level fields. Each is parsed when it is asked for, so unknown ones cost little.
#[derive(Default)]
pub struct Fields {
    text: String,
    ranges: BTreeMap<String, Range<usize>>,
}

impl Fields {
    fn parse(bytes: Vec<u8>, memory: &Reservation) -> Result<Self, Error> {
        let invalid = |message: String| Error::new(ErrorCode::InvalidRequest, message);
        let text = String::from_utf8(bytes)
            .map_err(|cause| invalid(format!("The request body is not UTF-8: {cause}.")))?;
        let values = json::count_values(&text);
        if values > json::MAX_VALUES {
            let message = format!("The request body has over {} JSON values.", json::MAX_VALUES);
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        memory.try_grow_to(text.len() + values * VALUE_BYTES)?;
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(
            text.trim_start_matches('\u{feff}'),
        )
        .map_err(|cause| match cause.is_data() {
            true => invalid("The request body must be a JSON object.".into()),
            false => invalid(format!("The request body is not valid JSON: {cause}.")),
        })?;
        let range = |json: &str| {
            let start = json.as_ptr().addr() - text.as_ptr().addr();
            start..start + json.len()
        };
        let ranges = fields.into_iter().map(|(name, json)| (name, range(json.get()))).collect();
        Ok(Self { text, ranges })
    }

    /// The body as it was sent.
    pub fn body(&self) -> &[u8] {
        self.text.as_bytes()
    }

    pub fn text(&self) -> &str {
        self.text.trim_start_matches('\u{feff}')
    }

    /// A field's JSON, as it was sent. `None` if it is missing or null.
    fn json(&self, name: &str) -> Option<&str> {
        self.text.get(self.ranges.get(name)?.clone()).filter(|json| *json != "null")
    }

    pub fn require_json(&self, name: &str) -> Result<&str, Error> {
        self.json(name).ok_or_else(|| missing(name))
    }

    /// `None` for a field that is missing or null.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let Some(json) = self.json(name) else { return Ok(None) };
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
        self.get(name)?.ok_or_else(|| missing(name))
    }
}

fn missing(name: &str) -> Error {
    Error::invalid(name, format!("`{name}` is missing."))
}
