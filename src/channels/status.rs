//! The routes for health checks, metrics and the OpenAPI description.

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

const OPEN_METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes(connections: Counter) -> Router<Arc<Gateway>> {
    Router::new()
        .route("/health", get(health))
        .route("/openapi.json", get(async || Json(&*OPENAPI)))
        .route("/ready", get(ready))
        .route("/metrics", get(async move |caller| metrics(&caller, &connections).await))
}

static OPENAPI: LazyLock<Value> = LazyLock::new(|| {
    let mut api: Value = serde_saphyr::from_str(include_str!("openapi.yaml")).unwrap_or_default();
    api["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    api["components"]["schemas"]["Code"]["enum"] = ErrorCode::VARIANTS.into();
    api
});

/// Lists the agents too, if the caller is authenticated.
async fn health(caller: Result<Caller, Error>) -> Json<Value> {
    let Ok(caller) = caller else { return Json(json!({"status": "ok"})) };
    let names: Vec<_> = caller.visible().map(|entry| &entry.label).collect();
    Json(json!({"status": "ok", "agents": names}))
}

async fn ready(State(gateway): State<Arc<Gateway>>) -> Result<Json<Value>, Error> {
    // Marked as reported, so that a failed readiness check is not logged or counted as a refusal.
    gateway.turns.readiness().map_err(|error| Error { reported: true, ..error })?;
    Ok(Json(json!({"status": "ready"})))
}

async fn metrics(caller: &Caller, connections: &Counter) -> Response {
    let gateway = &caller.gateway;
    let replicas_up = |entry: &AgentEntry| {
        let replicas = entry.agent.status().replicas;
        (entry.label.clone(), replicas.iter().map(|replica| replica.fault.is_none()).collect())
    };
    let gauges = Gauges {
        mailboxes: caller.mailbox_gauges().await,
        open_turns: gateway.turns.open.total(),
        memory_reserved: gateway.memory.total(),
        open_streams: gateway.turns.streamed.get(),
        open_connections: connections.get(),
        agents: caller.snapshot.directory.entries.iter().map(replicas_up).collect(),
    };
    let text = gateway.metrics.render(gauges, |agent| caller.sees(agent));
    ([(CONTENT_TYPE, OPEN_METRICS_TYPE)], text).into_response()
}
