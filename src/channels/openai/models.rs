//! The agents, as models.

use std::sync::LazyLock;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use serde_json::{Value, json};

use crate::agents::Listing;
use crate::gateway::Access;
use crate::turn::{Error, unix_now};

/// Cards have no date, and clients want one that stays the same.
static CREATED: LazyLock<u64> = LazyLock::new(unix_now);

pub async fn list(access: Access) -> Json<Value> {
    Json(json!({"object": "list", "data": access.visible().map(model).collect::<Vec<_>>()}))
}

pub async fn retrieve(
    access: Access,
    id: Result<Path<String>, PathRejection>,
) -> Result<Json<Value>, Error> {
    let Path(id) = id.map_err(|why| Error::invalid("model", why.body_text()))?;
    Ok(Json(model(access.find(&id)?)))
}

fn model(listing: &Listing) -> Value {
    let id = listing.model();
    json!({
        "id": id,
        "object": "model",
        "created": *CREATED,
        "owned_by": "vystak",
        "name": listing.label,
        "root": id,
        "description": listing.agent.description(),
    })
}
