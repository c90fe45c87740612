//! Every agent as an A2A server, and each caller's table of routes to them.

pub mod server;
mod tasks;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use url::Url;

use crate::a2a;
use crate::agents::AgentEntry;
use crate::channels::body::BodyReader;
use crate::gateway::{Caller, Gateway};
use crate::turn::Error;
use tasks::AgentTasks;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/agents/{name}/a2a", post(call))
        .route("/agents/{name}/.well-known/agent-card.json", get(card))
        .route("/agents/{name}/.well-known/agent.json", get(card))
        .route("/v1/routes", get(route_table))
}

async fn call(
    caller: Caller,
    Path(agent): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let tasks = AgentTasks { caller: caller.on_peer_routes(), agent, headers };
    server::serve(&tasks, body, BodyReader::of(&tasks.caller), &tasks.caller.snapshot.config).await
}

async fn card(
    caller: Caller,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Json<Value>, Error> {
    let caller = caller.on_peer_routes();
    let entry = caller.find(&name)?;
    let (label, skills) = (&entry.label, entry.agent.status().skills);
    let description = entry.description().unwrap_or(format!("The agent {label}."));
    let url = address(&caller, &headers, &name)? + "/a2a";
    Ok(Json(a2a::card(label, &description, &skills, &url, caller.credential.is_some())))
}

/// In the shape of Vystak's `VYSTAK_ROUTES_JSON`, by the shortest names that the caller can use.
async fn route_table(caller: Caller, headers: HeaderMap) -> Result<Json<Value>, Error> {
    let caller = caller.on_peer_routes();
    let route = |entry: &AgentEntry| {
        let canonical = entry.name();
        let is_unique = caller.find(&canonical.short).is_ok_and(|found| found.name() == canonical);
        let name = if is_unique { canonical.short.clone() } else { canonical.to_string() };
        let address = address(&caller, &headers, &name)?;
        let route = json!({
            "canonical": canonical.to_string(),
            "address": format!("{address}/a2a"),
            "card_url": format!("{address}/.well-known/agent.json"),
        });
        Ok((name, route))
    };
    caller.visible().map(route).collect::<Result<_, _>>().map(Json)
}

/// Where the caller reaches an agent. The headers only shape the reply to whoever sent them.
fn address(caller: &Caller, headers: &HeaderMap, name: &str) -> Result<String, Error> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let scheme = header("x-forwarded-proto").unwrap_or(caller.snapshot.config.scheme());
    let host = header("x-forwarded-host").or(header("host")).unwrap_or_default();
    let prefix = header("x-forwarded-prefix").unwrap_or_default().trim_end_matches('/');
    let url = Url::parse(&format!("{scheme}://{host}{prefix}/agents/{name}"));
    url.map(String::from)
        .map_err(|why| Error::invalid("Host", format!("The Host header is wrong: {why}.")))
}
