//! What the gateway shows its agents, and what it lets slip about them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::json;
use tokio_rustls::rustls::ServerConfig;

use crate::support::*;

/// Hands out `token-1`, `token-2` and so on, to a secret in the header or else in the form.
async fn token_server(in_form: bool, life: u32) -> String {
    let count = Arc::new(AtomicUsize::new(0));
    let token = async move |headers: HeaderMap, form: String| {
        let basic = headers.get("authorization").is_some_and(|value| value == "Basic aWQ6czNjcjN0");
        let known = if in_form { form.ends_with("client_secret=s3cr3t") } else { basic };
        if !known || !form.starts_with("grant_type=client_credentials&scope=a+b") {
            return Err((StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"}))));
        }
        let token = format!("token-{}", count.fetch_add(1, SeqCst) + 1);
        Ok(Json(json!({"access_token": token, "expires_in": life})))
    };
    serve(Router::new().route("/", post(token))).await
}

fn oauth(url: &str, secret: &str) -> String {
    format!("oauth: {{token_url: '{url}', client_id: id, client_secret: {secret}, scope: a b}}")
}

#[tokio::test]
async fn a_token_is_shared_and_replaced_when_it_is_revoked_or_old() {
    for in_form in [false, true] {
        let (agent, gateway) = pair(&oauth(&token_server(in_form, 3600).await, "s3cr3t")).await;
        for token in ["Bearer token-1", "Bearer token-2"] {
            agent.demand(token);
            let turns = (0..5).map(async |_| gateway.ask("a", "hi", true).await.text());
            futures_util::future::join_all(turns).await;
        }
        assert_eq!(agent.calls().len(), 10);
    }
    let (agent, gateway) = pair(&oauth(&token_server(false, 0).await, "s3cr3t")).await;
    for _ in 0..2 {
        gateway.ask("a", "hi", false).await.text();
    }
    assert_ne!(agent.calls()[0].headers["authorization"], agent.last().headers["authorization"]);
}

#[tokio::test]
async fn refused_credentials_are_explained_and_never_shown() {
    let (_agent, gateway) = pair(&oauth(&token_server(false, 60).await, "wr0ng-secret")).await;
    gateway.ask("a", "hi", false).await.assert_error(502, "agent_unreachable", "`oauth`");
    gateway.logs("invalid_client").await;
    let (agent, gateway) = pair("headers: {Authorization: Bearer s3cr3t-token}").await;
    agent.demand("another");
    gateway.ask("a", "hi", false).await.assert_error(502, "agent_failed", "credentials");
    gateway.logs("not Bearer [hidden]").await;
    assert!(!gateway.log().contains("s3cr3t"));
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_where_it_is_set() {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf = rcgen::CertificateParams::new(["127.0.0.1".into()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![leaf.into()], key.into());
    let agent = Agent::start(Kind::default()).await;
    let front = Front::new(&agent, Some(Arc::new(tls.unwrap()).into()));

    let dir = tempfile::tempdir().unwrap();
    let url = format!("url: 'https://{}'", front.address);
    std::fs::create_dir(dir.path().join("etc")).unwrap();
    std::fs::write(dir.path().join("etc/ca.pem"), authority.pem()).unwrap();
    let agents = format!("agents: [{{name: a, {url}, ca_file: ca.pem}}, {{name: b, {url}}}]");
    std::fs::write(dir.path().join("etc/g.yaml"), agents).unwrap();
    let gateway = Gateway::start_in(dir, &["serve", "--config", "etc/g.yaml"], &[]);
    assert_eq!(gateway.ask("a", "hi", true).await.text(), "echo: hi");
    gateway.ask("b", "hi", true).await.assert_error(502, "agent_unreachable", "certificate");
}

#[tokio::test]
async fn neither_a_card_nor_a_redirect_leads_to_another_host() {
    let elsewhere = Agent::start(Kind::default()).await;
    let agent =
        Agent::start(Kind { card: Some(json!({"url": elsewhere.url})), ..Kind::default() }).await;
    let target = elsewhere.url.clone();
    let redirects =
        serve(Router::new().fallback(async move || axum::response::Redirect::temporary(&target)))
            .await;
    let gateway =
        Gateway::start(&["serve", "--agent", &format!("a={},moved={redirects}", agent.url)]);
    gateway.ask("a", "hi", false).await.text();
    let moved = gateway.ask("moved", "hi", false).await;
    moved.assert_error(502, "agent_protocol_error", "same origin");
    assert!(elsewhere.calls().is_empty() && !moved.body.contains("127.0.0.1"));
}
