//! The gateway and `check` judge an agent alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::*;

async fn replica(gateway: &Gateway, agent: usize) -> Value {
    Reply::of(gateway.get("/console/agents")).await.json()["agents"][agent]["replicas"][0].take()
}

async fn becomes(gateway: &Gateway, agent: &str, up: f64) {
    let series = format!(r#"agent_up{{agent="{agent}",replica="0"}}"#);
    eventually(&format!("{series} is {up}"), async || gateway.metric(&series).await == Some(up))
        .await;
}

#[tokio::test]
async fn an_agent_that_dies_behind_a_proxy_is_down_with_a_reason_until_it_is_back() {
    let is_dead = Arc::new(AtomicBool::new(false));
    let seen = is_dead.clone();
    let agent = Server::start(move |request| match request.method {
        _ if seen.load(SeqCst) => StatusCode::BAD_GATEWAY.into_response(),
        Method::GET => Json(json!({"name": "a", "protocolVersion": "1.0"})).into_response(),
        _ => Json(json!({"error": {"code": -32001, "message": "Task not found"}})).into_response(),
    })
    .await;
    let gateway = Gateway::serve(&format!("agents: [{{name: a, url: '{}'}}]", agent.url));
    gateway.logs("found its card").await;
    assert!(agent.posts().is_empty());
    is_dead.store(true, SeqCst);
    gateway.ask("a", "hi", false).await.assert_error(502, "agent_failed", "HTTP 502");
    becomes(&gateway, "a", 0.0).await;
    let replica = replica(&gateway, 0).await;
    assert!(replica["fault"].as_str().unwrap().contains("HTTP 502") && replica["since"].is_u64());
    is_dead.store(false, SeqCst);
    becomes(&gateway, "a", 1.0).await;
}

#[tokio::test]
async fn a_frozen_agent_a_dead_model_and_an_unread_mailbox_are_down_without_a_turn() {
    let frozen = serve(axum::Router::new().fallback(std::future::pending::<()>)).await;
    let (_socket, dead) = Agent::reserve();
    let gateway = Gateway::serve(&format!(
        "agents:\n- {{name: frozen, url: '{frozen}'}}\n- {{name: box, mailbox: queue}}\n\
         - {{name: hosted, model: {{model_name: m, provider: {{type: openai, base_url: '{dead}'}}}}}}"
    ));
    let reasons =
        [("frozen", "did not answer"), ("box", "has not asked"), ("hosted", "cannot be reached")];
    for (at, (name, words)) in reasons.into_iter().enumerate() {
        becomes(&gateway, name, 0.0).await;
        let replica = replica(&gateway, at).await;
        assert!(
            replica["fault"].as_str().unwrap().contains(words) && replica["since"].is_u64(),
            "{replica}"
        );
    }
}

#[tokio::test]
async fn a_frozen_agent_whose_card_is_still_served_is_down_after_a_turn_has_timed_out() {
    let card = axum::routing::get(async || Json(json!({"name": "a"})));
    let router = axum::Router::new().route("/.well-known/agent-card.json", card);
    let url = serve(router.fallback(std::future::pending::<()>)).await;
    let gateway = Gateway::serve(&format!("agents: [{{name: a, url: '{url}', timeout: 1s}}]"));
    gateway.ask("a", "hi", false).await.assert_error(504, "agent_timeout", "");
    becomes(&gateway, "a", 0.0).await;
}
