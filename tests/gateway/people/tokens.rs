//! Which tokens are accepted, and what their groups allow.

use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::future::join_all;
use jsonwebtoken::{EncodingKey, Header, encode};

use super::*;
use crate::support::server::Server;

async fn models(gateway: &Gateway, token: &str) -> Reply {
    Reply::of(gateway.get("/v1/models").bearer_auth(token)).await
}

#[tokio::test]
async fn a_token_is_refused_with_its_fault_and_nothing_that_it_names_is_fetched() {
    let (issuer, agent, gateway) = staffed("").await;
    let elsewhere = Server::start(|_| ().into_response()).await;
    let claims = issuer.claims(json!({}));
    let secret = EncodingKey::from_secret(&[7; 32]).unwrap();
    let unsigned = [json!({"alg": "none"}), claims.clone()]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".");
    for (token, fault) in [
        (issuer.token(json!({"exp": Issuer::now() - 40})), "expired"),
        (issuer.token(json!({"exp": null})), "`exp`"),
        (issuer.token(json!({"nbf": Issuer::now() + 300})), "not valid yet"),
        (issuer.token(json!({"aud": "other"})), "`aud`"),
        (issuer.token(json!({"aud": null})), "`aud`"),
        (issuer.token(json!({"iss": elsewhere.url})), "`iss`"),
        (issuer.token(json!({"sub": ""})), "`sub`"),
        (issuer.token(json!({"cnf": {"jkt": "x"}})), "bearer"),
        (issuer.token(json!({"sub": 7})), "`sub`"),
        (issuer.forged(&elsewhere.url, true), "not signed by"),
        (issuer.forged(&elsewhere.url, false), "not signed by"),
        (encode(&Header::default(), &claims, &secret).unwrap(), "asymmetric"),
        (unsigned.concat(), "supported algorithm"),
    ] {
        chat_as(&token).say(&gateway, "hi").await.assert_error(401, "invalid_api_key", fault);
    }
    assert!(agent.calls().is_empty() && elsewhere.received().is_empty());
    for secret in [&issuer.token(json!({})), "ui"] {
        assert_eq!(chat_as(secret).say(&gateway, "hi").await.text(), "echo: hi");
    }
}

#[tokio::test]
async fn keys_rotate_and_neither_a_flood_nor_an_outage_locks_anyone_out() {
    let (mut issuer, _agent, gateway) = staffed("").await;
    let old = issuer.token(json!({}));
    let forged = Vec::from_iter((0..100).map(|_| issuer.forged("", false)));
    let replies = join_all(forged.iter().map(|token| models(&gateway, token))).await;
    assert!(replies.iter().all(|reply| reply.status == 401));
    assert!(issuer.server.received().len() < 20);

    issuer.rotate();
    let new = issuer.token(json!({}));
    eventually("the new key is known", async || models(&gateway, &new).await.status == 200).await;
    assert_eq!(models(&gateway, &old).await.status, 401);

    issuer.go_down();
    eventually("the outage is seen", async || models(&gateway, &old).await.status == 503).await;
    gateway.signal("HUP");
    gateway.logs("reloaded").await;
    assert_eq!(models(&gateway, &new).await.status, 200);
}

#[tokio::test]
async fn groups_decide_the_agents_and_who_is_an_admin() {
    let (issuer, agent) = (Issuer::start().await, Agent::start(Kind::default()).await);
    let groups =
        "groups_claim: realm.roles, groups: {x: [a], y: [b], ops: ['*']}, admin_groups: [ops]";
    let gateway = Gateway::serve(&format!(
        "gateway: {{oidc: [{}]}}\nagents: [{{name: a, url: '{1}'}}, {{name: b, url: '{1}'}}]",
        issuer.entry(groups),
        agent.url
    ));
    let token = |roles| issuer.token(json!({"realm": {"roles": roles}}));
    for (roles, count, is_admin) in
        [(json!("x"), 1, false), (json!(["x", "y", "z"]), 2, false), (json!(["x", "ops"]), 2, true)]
    {
        let token = token(roles);
        assert_eq!(models(&gateway, &token).await.json()["data"].as_array().unwrap().len(), count);
        let activity = Reply::of(gateway.get("/console/activity").bearer_auth(token)).await;
        assert_eq!(activity.status == 200, is_admin);
    }
    models(&gateway, &token(json!(["z"]))).await.assert_error(403, "route_denied", "No group");
    chat_as(&token(json!("y"))).say(&gateway, "hi").await.assert_error(404, "model_not_found", "");
    Reply::of(gateway.get("/v1/models")).await.assert_error(401, "invalid_api_key", "token");
}
