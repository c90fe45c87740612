//! The agents, as models.

use std::sync::LazyLock;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use serde_json::{Value, json};

use crate::agents::AgentEntry;
use crate::gateway::Caller;
use crate::turn::{Error, unix_now};

/// Agent cards have no creation date, and clients expect one that does not change.
static CREATED: LazyLock<u64> = LazyLock::new(unix_now);

pub async fn list(caller: Caller) -> Json<Value> {
    Json(json!({"object": "list", "data": caller.visible().map(model).collect::<Vec<_>>()}))
}

pub async fn retrieve(
    caller: Caller,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Error> {
    let Path(id) = id.map_err(|why| Error::invalid("model", why.body_text()))?;
    Ok(Json(model(caller.find(&id)?)))
}

fn model(entry: &AgentEntry) -> Value {
    let id = entry.model();
    json!({
        "id": id,
        "object": "model",
        "created": *CREATED,
        "owned_by": "vystak",
        "name": entry.label,
        "root": id,
        "description": entry.description(),
    })
}
