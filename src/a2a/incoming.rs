//! The requests that an A2A server takes: JSON-RPC, in 1.0 and 0.3.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Dialect;
use super::parts::{Str, WirePart, given};
use crate::turn::{Error, Part};

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Send,
    Stream,
    Get,
    Cancel,
    Subscribe,
}

impl Method {
    /// A method's name tells its dialect, so a missing version header does no harm.
    pub fn named(name: &str) -> Option<(Self, Dialect)> {
        Some(match name {
            "SendMessage" => (Self::Send, Dialect::V1),
            "SendStreamingMessage" => (Self::Stream, Dialect::V1),
            "GetTask" => (Self::Get, Dialect::V1),
            "CancelTask" => (Self::Cancel, Dialect::V1),
            "SubscribeToTask" => (Self::Subscribe, Dialect::V1),
            "message/send" => (Self::Send, Dialect::V03),
            "message/stream" => (Self::Stream, Dialect::V03),
            "tasks/get" => (Self::Get, Dialect::V03),
            "tasks/cancel" => (Self::Cancel, Dialect::V03),
            "tasks/resubscribe" => (Self::Subscribe, Dialect::V03),
            _ => return None,
        })
    }
}

/// A message from a client.
pub struct Incoming {
    pub parts: Vec<Part>,
    pub context_id: Option<String>,
    /// The task whose question it answers.
    pub task_id: Option<String>,
    /// That of the request, over that of the message.
    pub metadata: Map<String, Value>,
    /// The reply waits until the task has ended.
    pub waits: bool,
}

#[derive(Deserialize)]
struct Params<'a> {
    #[serde(borrow)]
    message: Message<'a>,
    #[serde(default)]
    configuration: Value,
    metadata: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    #[serde(borrow)]
    parts: Vec<WirePart<'a>>,
    context_id: Option<Str<'a>>,
    task_id: Option<Str<'a>>,
    metadata: Option<Map<String, Value>>,
}

impl Incoming {
    pub fn parse(params: &str) -> Result<Self, Error> {
        let Params { message, configuration, metadata } =
            serde_json::from_str(params).map_err(|why| {
                Error::invalid("params", format!("`params` is wrong: {:.300}.", why.to_string()))
            })?;
        let part = |mut part: WirePart<'_>| match part.text.take() {
            Some(text) => Some(Part::Text(text.0.into())),
            None => part.into_attachment(),
        };
        let parts: Option<Vec<_>> = message.parts.into_iter().map(part).collect();
        let parts = parts.filter(|parts| !parts.iter().all(Part::is_blank)).ok_or_else(|| {
            Error::invalid(
                "params.message.parts",
                "The message is empty, or a part has no content.",
            )
        })?;
        Ok(Self {
            parts,
            context_id: given(&message.context_id).map(Into::into),
            task_id: given(&message.task_id).map(Into::into),
            metadata: message.metadata.into_iter().chain(metadata).flatten().collect(),
            waits: configuration["returnImmediately"] != true && configuration["blocking"] != false,
        })
    }
}
