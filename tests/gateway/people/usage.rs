//! `GET /v1/usage`.

use serde_json::Value;

use super::*;
use crate::support::model::{Model, Step};

/// The named fields of each row.
async fn usage(gateway: &Gateway, secret: &str, query: &str, fields: &[&str]) -> Value {
    let reply = Reply::of(gateway.get(&format!("/v1/usage?{query}")).bearer_auth(secret)).await;
    let row = |row: &Value| Value::from_iter(fields.iter().map(|field| row[field].clone()));
    reply.json()["data"].as_array().unwrap().iter().map(row).collect()
}

/// A test that ran over midnight would find its turns in two rows.
async fn avoid_midnight() {
    while Issuer::now() % 86_400 > 86_370 {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

#[tokio::test]
async fn each_sees_their_own_and_an_admin_sees_all_also_after_a_crash() {
    avoid_midnight().await;
    let (issuer, _agent, mut gateway) = staffed("").await;
    let [ann, bob] = tokens_of(&issuer, ["ann", "bob"]);
    for (secret, text) in [(&*ann, "12345678"), (&ann, "fail"), (&bob, "hi"), ("ui", "hi")] {
        with(chat_as(secret), "x-user-id", "ann").say(&gateway, text).await;
    }
    let counts =
        ["turns", "failures", "input_tokens", "output_tokens", "estimated_tokens", "estimated"];
    assert_eq!(usage(&gateway, &ann, "", &counts).await, json!([[2, 1, 2, 4, 6, true]]));
    gateway.crash_and_restart();

    let (query, fields) = ("group_by=agent,key,user", ["agent", "key", "user", "turns"]);
    let rows = [
        json!(["a", "staff", "ann", 2]),
        json!(["a", "staff", "bob", 1]),
        json!(["a", "ui", "ann", 1]),
    ];
    assert_eq!(usage(&gateway, "ops", query, &fields).await, json!(rows));
    for (secret, row) in [&*ann, &bob, "ui"].into_iter().zip(rows) {
        assert_eq!(usage(&gateway, secret, query, &fields).await, json!([row]));
    }
    for (since, rows) in
        [("2020-01-01", 1), ("2020-01-01T10:00:00+02:00", 1), ("0", 1), ("9000-01-01", 0)]
    {
        let found = usage(&gateway, "ops", &format!("since={since}"), &["turns"]).await;
        assert_eq!(found, json!(vec![[4]; rows]), "{since}");
    }
    for (query, param) in [("since=yesterday", "since"), ("group_by=colour", "group_by")] {
        let reply = Reply::of(gateway.get(&format!("/v1/usage?{query}")).bearer_auth("ops")).await;
        reply.assert_error(400, "invalid_request", param);
    }
}

#[tokio::test]
async fn a_subagents_turn_counts_for_who_asked_and_a_shutdown_loses_nothing() {
    avoid_midnight().await;
    let steps = vec![Step::Call(vec![("ask_b", json!({"question": "hi"}))]), Step::Say("Done.")];
    let (model, agent) = (Model::start("openai", steps).await, Agent::start(Kind::default()).await);
    let mut gateway = Gateway::serve(&format!(
        "gateway: {{keys: [{{name: ui, key: ui}}]}}\n{}- {{name: b, url: '{}'}}\n",
        model.config("subagents: [b]"),
        agent.url
    ));
    with(chat_as("ui"), "x-user-id", "ann").say(&gateway, "Go").await.text();
    gateway.signal("TERM");
    gateway.exits().await;
    gateway.crash_and_restart();
    let rows = usage(&gateway, "ui", "group_by=agent,user", &["agent", "user", "estimated"]).await;
    assert_eq!(rows, json!([["a", "ann", false], ["b", "ann", true]]));
}
