//! The Responses and Conversations APIs.

mod chain;
mod conversations;
mod create;
mod events;
mod items;
mod object;
mod stored;

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::channels::params::Query;
use crate::gateway::{Caller, Gateway};
use crate::turn::{AnswerFormat, Error, ErrorCode};
use items::Page;
use stored::{ResponseStore, StoredResponse};

type Answer = Result<Json<Value>, Error>;

pub fn routes() -> Router<Arc<Gateway>> {
    use conversations as c;
    Router::new()
        .route("/v1/responses", post(create::create))
        .route("/v1/responses/{id}", get(retrieve).delete(delete))
        .route("/v1/responses/{id}/cancel", post(cancel))
        .route("/v1/responses/{id}/input_items", get(input_items))
        .route("/v1/conversations", post(c::create))
        .route("/v1/conversations/{id}", get(c::retrieve).post(c::update).delete(c::delete))
        .route("/v1/conversations/{id}/items", get(c::list_items).post(c::add_items))
        .route("/v1/conversations/{id}/items/{item}", get(c::get_item).delete(c::delete_item))
}

/// A request's path and query parameters, with errors in OpenAI's shape.
struct Params<P, Q = Nothing>(P, Q);

#[derive(Deserialize)]
struct Nothing {}

impl<S: Send + Sync, P: DeserializeOwned + Send, Q: DeserializeOwned + Send> FromRequestParts<S>
    for Params<P, Q>
{
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let invalid = |why: String| Error::new(ErrorCode::InvalidRequest, why);
        let path = Path::from_request_parts(parts, state).await;
        let Path(path) = path.map_err(|why| invalid(why.body_text()))?;
        let Query(query) = Query::from_request_parts(parts, state).await?;
        Ok(Self(path, query))
    }
}

#[derive(Deserialize)]
struct Retrieve {
    stream: Option<bool>,
}

async fn retrieve(caller: Caller, Params(id, query): Params<String, Retrieve>) -> Answer {
    if query.stream == Some(true) {
        return Err(Error::invalid(
            "stream",
            "A stream cannot be resumed. Poll the response instead.",
        ));
    }
    current(&caller, &id).await
}

/// The stored object, brought up to date if its turn has not ended.
async fn current(caller: &Caller, id: &str) -> Answer {
    let responses = ResponseStore::of(caller);
    let StoredResponse { mut object, turn_id, .. } = responses.response(id).await?;
    if object["status"] != object::IN_PROGRESS {
        return Ok(Json(object));
    }
    if let Some(reply) = caller.gateway.join(turn_id, false).await? {
        object["output"] =
            object::output(turn_id, &reply.render(AnswerFormat::Markdown).0, object::IN_PROGRESS)
                .into();
        return Ok(Json(object));
    }
    // A turn is recorded before it stops running, unless its gateway stops first.
    object = responses.response(id).await?.object;
    if object["status"] == object::IN_PROGRESS {
        object::fail(&mut object, &Error::cut_off());
    }
    Ok(Json(object))
}

async fn cancel(caller: Caller, Params(id, _): Params<String>) -> Answer {
    let stored = ResponseStore::of(&caller).response(&id).await?;
    if stored.object["background"] != true {
        let message = "Only a response made with `background: true` can be cancelled.";
        return Err(Error::new(ErrorCode::InvalidRequest, message));
    }
    caller.gateway.cancel(stored.turn_id).await?;
    current(&caller, &id).await
}

async fn delete(caller: Caller, Params(id, _): Params<String>) -> Answer {
    let responses = ResponseStore::of(&caller);
    let StoredResponse { object, turn_id, .. } = responses.response(&id).await?;
    // A turn that is still running would store it again.
    if object["status"] == object::IN_PROGRESS {
        caller.gateway.cancel(turn_id).await?;
    }
    responses.delete(&id).await?;
    Ok(Json(json!({"id": id, "object": "response.deleted", "deleted": true})))
}

async fn input_items(caller: Caller, Params(id, page): Params<String, Page>) -> Answer {
    page.of(ResponseStore::of(&caller).input(&id).await?).map(Json)
}
