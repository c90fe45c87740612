//! One decoder for every dialect. Real servers mix them, so it goes by the fields that are present.

use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::Fault;
use super::hints::tool_item;
use super::parts::{Str, WirePart, given};
use super::update::{Artifact, Body, Message, Status, Update};

/// Every field that an event can have. Envelopes and wrappers are read into the same one.
#[derive(Default)]
struct Node<'a> {
    is_task: bool,
    error: Option<Box<Value>>,
    kind: Option<Str<'a>>,
    /// A task's id, or an envelope's, which may be a number; and how deep it stood.
    id: Option<(u8, &'a RawValue)>,
    depth: u8,
    task_id: Option<Str<'a>>,
    context_id: Option<Str<'a>>,
    session_id: Option<Str<'a>>,
    metadata: Option<&'a RawValue>,
    status: Option<Status<'a>>,
    r#final: Option<bool>,
    artifacts: Option<Vec<Artifact<'a>>>,
    history: Option<&'a RawValue>,
    artifact: Option<Artifact<'a>>,
    append: Option<bool>,
    last_chunk: Option<bool>,
    role: Option<Str<'a>>,
    message_id: Option<Str<'a>>,
    parts: Option<Vec<WirePart<'a>>>,
    r#type: Option<Str<'a>>,
    text: Option<&'a RawValue>,
    data: Option<Box<Value>>,
}

/// Reads an object, at this depth, into a node. Nested structs cost twice the time, in copying.
struct Fill<'n, 'a>(&'n mut Node<'a>, u8);

impl<'a> DeserializeSeed<'a> for Fill<'_, 'a> {
    type Value = bool;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Fill<'_, 'a> {
    /// Whether there was an object.
    type Value = bool;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<bool, A::Error> {
        let Self(node, depth) = self;
        node.depth = node.depth.max(depth);
        while let Some(Str(key)) = map.next_key()? {
            match &*key {
                "result" | "task" | "message" | "statusUpdate" | "artifactUpdate" => {
                    let found = map.next_value_seed(Fill(node, depth.saturating_add(1)))?;
                    node.is_task |= found && key == "task";
                }
                "id" => {
                    let id = (depth, map.next_value()?);
                    node.id = Some(node.id.filter(|(deeper, _)| *deeper > depth).unwrap_or(id));
                }
                "error" => node.error = node.error.take().or(map.next_value()?),
                "kind" => node.kind = map.next_value()?,
                "taskId" => node.task_id = map.next_value()?,
                "contextId" => node.context_id = map.next_value()?,
                "sessionId" => node.session_id = map.next_value()?,
                "metadata" => node.metadata = node.metadata.or(map.next_value()?),
                "status" => node.status = map.next_value()?,
                "final" => node.r#final = map.next_value()?,
                "artifacts" => node.artifacts = map.next_value()?,
                "history" => node.history = map.next_value()?,
                "artifact" => node.artifact = map.next_value()?,
                "append" => node.append = map.next_value()?,
                "lastChunk" => node.last_chunk = map.next_value()?,
                "role" => node.role = map.next_value()?,
                "messageId" => node.message_id = map.next_value()?,
                "parts" => node.parts = map.next_value()?,
                "type" => node.r#type = map.next_value()?,
                "text" => node.text = map.next_value()?,
                "data" => node.data = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(true)
    }
}

pub fn decode(json: &str) -> Result<Update<'_>, serde_json::Error> {
    let mut node = Node::default();
    match node.fill(json) {
        Ok(()) => Ok(node.into_update()),
        Err(error) if error.is_data() && is_foreign(json) => Ok(Update::default()),
        Err(error) => Err(error),
    }
}

/// Also reads what Vystak sends only over NATS: an answer as bare events, and a `whole` reply
/// that names no state.
pub fn decode_from_bus(json: &str, whole: bool) -> Result<Update<'_>, serde_json::Error> {
    let mut node = Node::default();
    if node.fill(json).is_err() {
        return decode(json);
    }
    let text: Option<Str<'_>> = match given(&node.r#type) {
        Some("token" | "final" | "status") if node.status.is_none() => {
            node.text.map(|raw| serde_json::from_str(raw.get())).transpose()?
        }
        _ => {
            if let Some(status) = node.status.as_mut().filter(|_| whole) {
                status.state.get_or_insert(Str("completed".into()));
            }
            return Ok(node.into_update());
        }
    };
    let field = |key| Some(Str(node.data.as_ref()?.get(key)?.as_str()?.to_owned().into()));
    let last = node.r#final == Some(true) || given(&node.r#type) == Some("final");
    if !last && given(&node.r#type) == Some("status") {
        let body = text.map_or(Body::Unknown, |text| Body::Note(text.0.into_owned()));
        return Ok(Update { body, ..Update::default() });
    }
    let state = last.then(|| field("state").unwrap_or(Str("completed".into())));
    let parts = text.map(|text| vec![WirePart::of_text(text)]);
    let message = Some(Box::new(Message { role: None, message_id: None, parts, metadata: None }));
    node.task_id = field("task_id");
    node.status = Some(Status { state, message, timestamp: None });
    Ok(node.into_update())
}

/// An event of some other kind, such as a heartbeat, that happens to use one of our field names.
fn is_foreign(json: &str) -> bool {
    let ours = [
        "result",
        "error",
        "task",
        "message",
        "statusUpdate",
        "artifactUpdate",
        "status",
        "artifact",
    ];
    serde_json::from_str::<Value>(json).is_ok_and(|event| {
        event.is_object()
            && event["parts"].is_null()
            && ours.iter().all(|key| !event[key].is_object())
    })
}

impl<'a> Node<'a> {
    fn fill(&mut self, json: &'a str) -> Result<(), serde_json::Error> {
        let mut reader = serde_json::Deserializer::from_str(json);
        Fill(self, 0).deserialize(&mut reader).and_then(|_| reader.end())
    }

    fn into_update(self) -> Update<'a> {
        if let Some(error) = &self.error {
            return Update { body: Body::Fault(Fault::from_json(error)), ..Update::default() };
        }
        let is_task = self.is_task
            || given(&self.kind) == Some("task")
            || self.artifacts.is_some()
            || self.history.is_some();
        let id = self.id.filter(|(depth, _)| {
            *depth == self.depth && (self.status.is_some() || self.artifact.is_some())
        });
        let task_id = self.task_id.or_else(|| serde_json::from_str(id?.1.get()).ok());
        let body = match (self.status, self.artifact) {
            (Some(status), _) if is_task => {
                let artifacts = self.artifacts.unwrap_or_default();
                Body::Task { status, artifacts, history: self.history }
            }
            (_, Some(artifact)) => Body::Artifact(Artifact {
                append: self.append.or(artifact.append),
                last_chunk: self.last_chunk.or(artifact.last_chunk),
                ..artifact
            }),
            (Some(status), None) => Body::Status { status, last: self.r#final == Some(true) },
            (None, None) if self.parts.is_some() => Body::Message(Message {
                role: self.role,
                message_id: self.message_id,
                parts: self.parts,
                metadata: self.metadata,
            }),
            (None, None) => {
                let tool = self.data.as_ref().and_then(|data| data["tool_name"].as_str());
                let item = given(&self.r#type).and_then(|kind| tool_item(kind, tool, &Value::Null));
                item.map_or(Body::Unknown, |item| Body::Tool(Box::new(item)))
            }
        };
        let set = |id: Option<Str<'a>>| id.map(|id| id.0).filter(|id| !id.is_empty());
        Update {
            task_id: set(task_id),
            context_id: set(self.context_id.or(self.session_id)),
            metadata: self.metadata,
            body,
        }
    }
}
