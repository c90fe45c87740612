//! The requests that the gateway accepts as an A2A server: JSON-RPC, in 1.0 and 0.3.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Dialect;
use super::parts::{CowStr, WirePart, non_empty};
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
    /// Each dialect has different method names, so a missing version header does no harm.
    pub fn from_name(name: &str) -> Option<(Self, Dialect)> {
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
pub struct IncomingMessage {
    pub parts: Vec<Part>,
    pub context_id: Option<String>,
    /// The task whose question this message answers.
    pub task_id: Option<String>,
    /// The message's and the request's metadata, merged. The request's wins on a shared key.
    pub metadata: Map<String, Value>,
    /// Whether the client wants the response only once the task has ended.
    pub blocking: bool,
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
    context_id: Option<CowStr<'a>>,
    task_id: Option<CowStr<'a>>,
    metadata: Option<Map<String, Value>>,
}

impl IncomingMessage {
    pub fn parse(params: &str) -> Result<Self, Error> {
        let Params { message, configuration, metadata } =
            serde_json::from_str(params).map_err(|error| {
                Error::invalid("params", format!("`params` is wrong: {:.300}.", error.to_string()))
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
            context_id: non_empty(&message.context_id).map(Into::into),
            task_id: non_empty(&message.task_id).map(Into::into),
            metadata: message.metadata.into_iter().chain(metadata).flatten().collect(),
            blocking: configuration["returnImmediately"] != true
                && configuration["blocking"] != false,
        })
    }
}
