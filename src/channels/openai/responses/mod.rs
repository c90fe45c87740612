//! The Responses and Conversations APIs.

mod chain;
mod conversations;
mod create;
mod events;
mod items;

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::pages::Page;
use crate::channels::params::{Path, Query};
use crate::channels::respond;
use crate::gateway::{Caller, Gateway, TurnAlias};
use crate::responses::not_found;
use crate::responses::object::{self, IN_PROGRESS};
use crate::stored::StoredResponse;
use crate::turn::{AnswerFormat, End, Error, ErrorCode};
use events::ResponseEncoder;

type JsonResult = Result<Json<Value>, Error>;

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

/// The query parameters of `retrieve`.
#[derive(Deserialize)]
struct Retrieve {
    stream: Option<bool>,
    starting_after: Option<u64>,
}

async fn retrieve(
    caller: Caller,
    Path(id): Path<String>,
    Query(Retrieve { stream, starting_after }): Query<Retrieve>,
) -> Result<Response, Error> {
    if stream != Some(true) {
        return Ok(current_object(&caller, &id).await.into_response());
    }
    let StoredResponse { mut object, turn_id, stream, .. } =
        caller.responses().response(&id).await?;
    if stream.is_none() {
        let message = "Only the stream of a `background` response can be resumed. Poll this one.";
        return Err(Error::invalid("stream", message));
    }
    drop(stream);
    let reader = caller.gateway.turns.open(&caller, &alias(&id), true).await?;
    let reader = reader.ok_or_else(|| not_found("response", &id))?;
    object::reset(&mut object);
    let format = object::format(&object);
    let encoder = ResponseEncoder::new(object, turn_id, starting_after);
    Ok(respond::stream(reader, format, encoder, caller.snapshot.config.keep_alive, true).await)
}

/// The stored response object. If that is in progress, its turn gives the output and status.
async fn current_object(caller: &Caller, id: &str) -> JsonResult {
    let StoredResponse { mut object, turn_id, .. } = caller.responses().response(id).await?;
    if object["status"] == IN_PROGRESS {
        let reader = caller.gateway.turns.open(caller, &alias(id), false).await?;
        let reader = reader.ok_or_else(|| not_found("response", id))?;
        let (turn, end) = reader.render(AnswerFormat::Markdown);
        match (turn, end.filter(|_| !reader.is_cut_off())) {
            (turn, None) => object["output"] = object::output(turn_id, &turn, IN_PROGRESS).into(),
            (_, Some(End::Failed(error))) => object::finish(&mut object, turn_id, Err(&error)),
            // The turn has just stored its object, in the format that its request asked for.
            (_, Some(_)) => object = caller.responses().response(id).await?.object,
        }
    }
    Ok(Json(object))
}

fn alias(id: &str) -> TurnAlias {
    TurnAlias::Response { id: id.into() }
}

async fn cancel(caller: Caller, Path(id): Path<String>) -> JsonResult {
    let stored = caller.responses().response(&id).await?;
    if stored.object["background"] != true {
        let message = "Only a response made with `background: true` can be cancelled.";
        return Err(Error::new(ErrorCode::InvalidRequest, message));
    }
    caller.gateway.turns.cancel(&caller, &alias(&id)).await?;
    current_object(&caller, &id).await
}

async fn delete(caller: Caller, Path(id): Path<String>) -> JsonResult {
    let responses = caller.responses();
    responses.response(&id).await?;
    // A turn that is still running would store it again.
    caller.gateway.turns.cancel(&caller, &alias(&id)).await?;
    responses.delete(&id).await?;
    Ok(Json(json!({"id": id, "object": "response.deleted", "deleted": true})))
}

async fn input_items(caller: Caller, Path(id): Path<String>, page: Query<Page>) -> JsonResult {
    page.0.select(caller.responses().input(&id).await?).map(Json)
}
