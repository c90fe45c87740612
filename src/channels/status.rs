//! The routes for probes and scrapers, and the API's description.

use std::sync::{Arc, LazyLock};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use strum::VariantNames;

use crate::agents::Listing;
use crate::counter::Counter;
use crate::gateway::{Access, Gateway};
use crate::telemetry::Now;
use crate::turn::{Code, Error};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(connections: Counter) -> Router<Arc<Gateway>> {
    Router::new()
        .route("/health", get(health))
        .route("/openapi.json", get(describe))
        .route("/ready", get(ready))
        .route("/metrics", get(async move |access| metrics(&access, &connections).await))
}

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let mut api: Value = serde_saphyr::from_str(include_str!("openapi.yaml")).unwrap_or_default();
    api["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    api["components"]["schemas"]["Code"]["enum"] = Code::VARIANTS.into();
    api
});

async fn describe() -> Json<&'static Value> {
    Json(&DESCRIPTION)
}

async fn health(access: Result<Access, Error>) -> Json<Value> {
    let Ok(access) = access else { return Json(json!({"status": "ok"})) };
    let names: Vec<_> = access.visible().map(|listing| &listing.label).collect();
    Json(json!({"status": "ok", "agents": names}))
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<Json<Value>, Error> {
    // A probe is no request to count or log.
    gateway.readiness().map_err(|error| Error { reported: true, ..error })?;
    Ok(Json(json!({"status": "ready"})))
}

async fn metrics(access: &Access, connections: &Counter) -> Response {
    let gateway = &access.gateway;
    let health = |listing: &Listing| {
        (
            listing.label.clone(),
            listing.agent.replicas.iter().map(|replica| replica.is_up()).collect(),
        )
    };
    let now = Now {
        mailboxes: access.mailboxes().await,
        open_turns: gateway.open_turns.get(),
        open_streams: gateway.open_streams.get(),
        open_connections: connections.get(),
        agents: access.setup.directory.listings.iter().map(health).collect(),
    };
    ([(CONTENT_TYPE, OPEN_METRICS)], gateway.metrics.render(now, |agent| access.sees(agent)))
        .into_response()
}
