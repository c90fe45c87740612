//! The web console: the page of `web/`, and the routes that only it uses. It chats through `/v1`.

mod agents;
mod markdown;
mod page;

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::Uri;
use axum::http::header::{CACHE_CONTROL, HOST};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::body::{self, Fields};
use super::errors::no_route;
use super::middleware::is_own_host;
use crate::gateway::{Caller, Gateway};
use crate::turn::{Error, ErrorCode};

const ACTIVITY_ROWS: usize = 100;
/// Rendering takes no more than this many threads from the turns.
static RENDERING: Semaphore = Semaphore::const_new(2);

pub fn routes(gateway: &Arc<Gateway>) -> Router<Arc<Gateway>> {
    Router::new()
        .route("/console/agents", get(agents::list))
        .route("/console/activity", get(activity))
        .route("/console/turns/{request_id}", get(turn))
        .route("/console/markdown", post(render))
        .route_layer(from_fn_with_state(gateway.clone(), for_own_page))
        .route("/", get(page::index))
        .route("/console/files/{*name}", get(page::file))
        .route_layer(from_fn_with_state(gateway.clone(), if_enabled))
}

async fn if_enabled(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Response {
    match gateway.snapshot().config.console {
        true => next.run(request).await,
        false => no_route(request.method().clone(), request.uri().clone()).await.into_response(),
    }
}

/// A page's GET to its own host has no `Origin`, so the host is checked in its place.
async fn for_own_page(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
    next: Next,
) -> Result<impl IntoResponse, Error> {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
    if !host.is_some_and(|host| is_own_host(host, &gateway.snapshot().config)) {
        let message = "With no API keys, the console opens only by an IP address or localhost. \
                       To use this host name, add keys, or list its origin in `cors_origins`.";
        return Err(Error::new(ErrorCode::RouteDenied, message));
    }
    Ok(([(CACHE_CONTROL, "no-store")], next.run(request).await))
}

async fn activity(caller: Caller, uri: Uri) -> Result<Json<Value>, Error> {
    if !caller.is_admin() {
        return Err(Error::new(ErrorCode::RouteDenied, "Activity needs a key with `admin: true`."));
    }
    let activity = &caller.gateway.activity;
    Ok(Json(json!({
        "open_turns": caller.gateway.open_turns.get(),
        "turns": activity.latest(ACTIVITY_ROWS, uri.query() == Some("errors")),
        "buckets": activity.buckets(),
        "mailboxes": caller.mailbox_gauges().await,
    })))
}

/// Empty if this gateway has no such turn in memory.
async fn turn(caller: Caller, Path(request_id): Path<String>) -> Json<Value> {
    let sees = |agent: &str| caller.sees(agent);
    Json(json!(caller.gateway.activity.of_request(caller.owner(), &request_id, sees)))
}

async fn render(caller: Caller, request: Request) -> Result<Json<Value>, Error> {
    let body = body::read(request.into_body(), caller.snapshot.config.limits).await?;
    let text: String = Fields::parse(&body)?.require("text")?;
    let permit = RENDERING.acquire().await;
    let html = tokio::task::spawn_blocking(move || (markdown::to_html(&text), permit).0).await;
    let stopped =
        |why| Error::new(ErrorCode::Overloaded, "Rendering was stopped.").with_detail(why);
    Ok(Json(json!({"html": html.map_err(stopped)?})))
}
