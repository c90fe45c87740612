//! One decoder for every dialect. Real servers mix dialects, so it looks at which fields are set.

use serde::Deserializer;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use super::RpcError;
use super::parts::{CowStr, WirePart, non_empty};
use super::profiles::PROFILES;
use super::update::{Artifact, Body, Message, Status, Update};

/// Every field that an event can have. Wrappers such as `result` and `task` are flattened into it.
#[derive(Default)]
struct EventFields<'a> {
    is_task: bool,
    error: Option<Box<Value>>,
    kind: Option<CowStr<'a>>,
    /// The depth and value of the deepest `id`: a task's, or JSON-RPC's, which may be a number.
    id: Option<(u8, &'a RawValue)>,
    /// The depth of the innermost wrapper.
    max_depth: u8,
    task_id: Option<CowStr<'a>>,
    context_id: Option<CowStr<'a>>,
    session_id: Option<CowStr<'a>>,
    metadata: Option<&'a RawValue>,
    status: Option<Status<'a>>,
    r#final: Option<bool>,
    artifacts: Option<Vec<Artifact<'a>>>,
    history: Option<&'a RawValue>,
    artifact: Option<Artifact<'a>>,
    append: Option<bool>,
    last_chunk: Option<bool>,
    role: Option<CowStr<'a>>,
    message_id: Option<CowStr<'a>>,
    parts: Option<Vec<WirePart<'a>>>,
    r#type: Option<CowStr<'a>>,
    text: Option<&'a RawValue>,
    data: Option<Box<Value>>,
}

/// Reads an object at the given depth into `EventFields`. Nested structs would be twice as slow.
struct FieldsVisitor<'n, 'a>(&'n mut EventFields<'a>, u8);

impl<'a> DeserializeSeed<'a> for FieldsVisitor<'_, 'a> {
    type Value = bool;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for FieldsVisitor<'_, 'a> {
    /// True for an object, false for `null`.
    type Value = bool;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<bool, A::Error> {
        let Self(fields, depth) = self;
        fields.max_depth = fields.max_depth.max(depth);
        while let Some(CowStr(key)) = map.next_key()? {
            match &*key {
                "result" | "task" | "message" | "statusUpdate" | "artifactUpdate" => {
                    let is_object =
                        map.next_value_seed(FieldsVisitor(fields, depth.saturating_add(1)))?;
                    fields.is_task |= is_object && key == "task";
                }
                "id" => {
                    let deeper_id = fields.id.filter(|(id_depth, _)| *id_depth > depth);
                    fields.id = deeper_id.or(Some((depth, map.next_value()?)));
                }
                "error" => fields.error = fields.error.take().or(map.next_value()?),
                "kind" => fields.kind = map.next_value()?,
                "taskId" => fields.task_id = map.next_value()?,
                "contextId" => fields.context_id = map.next_value()?,
                "sessionId" => fields.session_id = map.next_value()?,
                "metadata" => fields.metadata = fields.metadata.or(map.next_value()?),
                "status" => fields.status = map.next_value()?,
                "final" => fields.r#final = map.next_value()?,
                "artifacts" => fields.artifacts = map.next_value()?,
                "history" => fields.history = map.next_value()?,
                "artifact" => fields.artifact = map.next_value()?,
                "append" => fields.append = map.next_value()?,
                "lastChunk" => fields.last_chunk = map.next_value()?,
                "role" => fields.role = map.next_value()?,
                "messageId" => fields.message_id = map.next_value()?,
                "parts" => fields.parts = map.next_value()?,
                "type" => fields.r#type = map.next_value()?,
                "text" => fields.text = map.next_value()?,
                "data" => fields.data = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(true)
    }
}

pub fn decode(json: &str) -> Result<Update<'_>, serde_json::Error> {
    let mut fields = EventFields::default();
    match fields.read_json(json) {
        Ok(()) => Ok(fields.into_update()),
        Err(error) if error.is_data() && is_non_a2a_event(json) => Ok(Update::default()),
        Err(error) => Err(error),
    }
}

/// Like [`decode`], but also reads what agents send only over NATS: `token`, `status` and `final`
/// events that are not A2A, and an unstreamed response without a state, which means completed.
pub fn decode_from_nats(json: &str, is_unstreamed: bool) -> Result<Update<'_>, serde_json::Error> {
    let mut fields = EventFields::default();
    if fields.read_json(json).is_err() {
        return decode(json);
    }
    let text: Option<CowStr<'_>> = match non_empty(&fields.r#type) {
        Some("token" | "final" | "status") if fields.status.is_none() => {
            fields.text.map(|raw| serde_json::from_str(raw.get())).transpose()?
        }
        _ => {
            if let Some(status) = fields.status.as_mut().filter(|_| is_unstreamed) {
                status.state.get_or_insert(CowStr("completed".into()));
            }
            return Ok(fields.into_update());
        }
    };
    let data_field =
        |key| Some(CowStr(fields.data.as_ref()?.get(key)?.as_str()?.to_owned().into()));
    let is_final = fields.r#final == Some(true) || non_empty(&fields.r#type) == Some("final");
    if !is_final && non_empty(&fields.r#type) == Some("status") {
        let body = text.map_or(Body::Unknown, |text| Body::Progress(text.0.into_owned()));
        return Ok(Update { body, ..Update::default() });
    }
    let state = is_final.then(|| data_field("state").unwrap_or(CowStr("completed".into())));
    let parts = text.map(|text| vec![WirePart::from_text(text)]);
    let message = Some(Box::new(Message { role: None, message_id: None, parts, metadata: None }));
    fields.task_id = data_field("task_id");
    fields.status = Some(Status { state, message, timestamp: None });
    Ok(fields.into_update())
}

/// Whether the event is not A2A, such as a heartbeat, even if it uses one of A2A's field names.
fn is_non_a2a_event(json: &str) -> bool {
    let a2a_keys = "result error task message statusUpdate artifactUpdate status artifact";
    serde_json::from_str::<Value>(json).is_ok_and(|event| {
        event.is_object()
            && event["parts"].is_null()
            && a2a_keys.split(' ').all(|key| !event[key].is_object())
    })
}

impl<'a> EventFields<'a> {
    fn read_json(&mut self, json: &'a str) -> Result<(), serde_json::Error> {
        let mut reader = serde_json::Deserializer::from_str(json);
        FieldsVisitor(self, 0).deserialize(&mut reader).and_then(|_| reader.end())
    }

    fn into_update(self) -> Update<'a> {
        if let Some(error) = &self.error {
            return Update { body: Body::Error(RpcError::from_json(error)), ..Update::default() };
        }
        let is_task = self.is_task
            || non_empty(&self.kind) == Some("task")
            || self.artifacts.is_some()
            || self.history.is_some();
        let id = self.id.filter(|(depth, _)| {
            *depth == self.max_depth && (self.status.is_some() || self.artifact.is_some())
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
            (Some(status), None) => Body::Status { status, is_final: self.r#final == Some(true) },
            (None, None) if self.parts.is_some() => Body::Message(Message {
                role: self.role,
                message_id: self.message_id,
                parts: self.parts,
                metadata: self.metadata,
            }),
            (None, None) => {
                let (kind, data) = (non_empty(&self.r#type), self.data.unwrap_or_default());
                let item = PROFILES.iter().find_map(|profile| (profile.read_event)(kind?, &data));
                item.map_or(Body::Unknown, |item| Body::Tool(Box::new(item)))
            }
        };
        let drop_empty = |id: Option<CowStr<'a>>| id.map(|id| id.0).filter(|id| !id.is_empty());
        Update {
            task_id: drop_empty(task_id),
            context_id: drop_empty(self.context_id.or(self.session_id)),
            metadata: self.metadata,
            body,
        }
    }
}
