//! `DELETE /v1/sessions/{id}`.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use super::params::{Path, Query};
use crate::gateway::Caller;
use crate::owner::Owner;
use crate::turn::Error;

/// Names an owner other than the caller: a key, or an issuer with one of its people.
#[derive(Deserialize)]
pub struct OwnerQuery {
    key: Option<String>,
    user: Option<String>,
}

pub async fn delete(
    caller: Caller,
    Path(id): Path<String>,
    Query(OwnerQuery { key, user }): Query<OwnerQuery>,
) -> Result<Json<Value>, Error> {
    let is_issuer = |name| caller.snapshot.config.issuers.iter().any(|it| it.access.name == name);
    let owner = match (key.as_deref(), user) {
        (None, None) => caller.owner.clone(),
        (Some(name), Some(user)) if is_issuer(name) => Owner::of_person(name, &user),
        (Some(name), _) if !is_issuer(name) => Owner::of_key(name),
        _ => {
            let message = "For a person's session, give the issuer's name as `key`, and `user`.";
            return Err(Error::invalid("user", message));
        }
    };
    caller.forget_session(&owner, &id).await?;
    Ok(Json(json!({"id": id, "object": "session.deleted", "deleted": true})))
}
