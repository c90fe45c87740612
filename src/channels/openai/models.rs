//! The agents, as models.

use std::sync::{Arc, LazyLock};

use axum::Json;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use crate::agents::Agent;
use crate::gateway::Gateway;
use crate::turn::{Error, unix_now};

/// Cards have no date, and clients want one that stays the same.
static CREATED: LazyLock<u64> = LazyLock::new(unix_now);

pub async fn list(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let models: Vec<_> = gateway.directory.offered().map(|agent| model(agent)).collect();
    Json(json!({"object": "list", "data": models}))
}

pub async fn retrieve(
    State(gateway): State<Arc<Gateway>>,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Error> {
    let Path(id) = id.map_err(|why| Error::invalid("model", why.body_text()))?;
    Ok(Json(model(gateway.directory.find(&id)?)))
}

pub async fn health(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let names: Vec<_> = gateway.directory.offered().map(|agent| &agent.label).collect();
    Json(json!({"status": "ok", "agents": names}))
}

fn model(agent: &Agent) -> Value {
    let id = agent.model();
    json!({
        "id": id,
        "object": "model",
        "created": *CREATED,
        "owned_by": "vystak",
        "name": agent.label,
        "root": id,
        "description": agent.remote.description(),
    })
}
