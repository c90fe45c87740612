//! The routes for probes and scrapers, and the API's description.

use std::sync::{Arc, LazyLock};

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use strum::VariantNames;

use crate::agents::AgentEntry;
use crate::counter::Counter;
use crate::gateway::{Caller, Gateway};
use crate::telemetry::Gauges;
use crate::turn::{Error, ErrorCode};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(connections: Counter) -> Router<Arc<Gateway>> {
    Router::new()
        .route("/health", get(health))
        .route("/openapi.json", get(describe))
        .route("/ready", get(ready))
        .route("/metrics", get(async move |caller| metrics(&caller, &connections).await))
}

static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let mut api: Value = serde_saphyr::from_str(include_str!("openapi.yaml")).unwrap_or_default();
    api["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    api["components"]["schemas"]["Code"]["enum"] = ErrorCode::VARIANTS.into();
    api
});

async fn describe() -> Json<&'static Value> {
    Json(&DESCRIPTION)
}

async fn health(caller: Result<Caller, Error>) -> Json<Value> {
    let Ok(caller) = caller else { return Json(json!({"status": "ok"})) };
    let names: Vec<_> = caller.visible().map(|entry| &entry.label).collect();
    Json(json!({"status": "ok", "agents": names}))
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<Json<Value>, Error> {
    // A probe is no request to count or log.
    gateway.turns.readiness().map_err(|error| Error { reported: true, ..error })?;
    Ok(Json(json!({"status": "ready"})))
}

async fn metrics(caller: &Caller, connections: &Counter) -> Response {
    let gateway = &caller.gateway;
    let health = |entry: &AgentEntry| {
        let replicas = entry.agent.status().replicas;
        (entry.label.clone(), replicas.iter().map(|replica| replica.error.is_none()).collect())
    };
    let now = Gauges {
        mailboxes: caller.mailbox_gauges().await,
        open_turns: gateway.turns.open.get(),
        open_streams: gateway.turns.streamed.get(),
        open_connections: connections.get(),
        agents: caller.snapshot.directory.entries.iter().map(health).collect(),
    };
    ([(CONTENT_TYPE, OPEN_METRICS)], gateway.metrics.render(now, |agent| caller.sees(agent)))
        .into_response()
}
