//! API keys, and pages from other origins.

use reqwest::Method;
use serde_json::json;

use crate::support::*;

/// The second key is `b0b-key`.
const KEYS: &str = "keys: [{name: ann, key: 'ann-k3y', admin: true}, \
    {name: bob, agents: [a], key: 'sha256:a8d03014f0b310a87ce329e6cad51d77e4ef3b2529f27424c2b31fd1f6f96311'}]";

fn keyed(key: &str) -> Chat {
    Chat::with("authorization", &format!("Bearer {key}"))
}

#[tokio::test]
async fn a_key_is_needed_and_sees_only_its_agents() {
    let agent = Agent::start(Kind::default()).await;
    let gateway = Gateway::serve(&format!(
        "{}- {{name: private, url: '{}'}}",
        config(KEYS, &agent),
        agent.url
    ));
    for path in [
        "/v1/models",
        "/v1/models/a",
        "/metrics",
        "/v1/responses/resp_1",
        "/v1/conversations/conv_1",
    ] {
        Reply::of(gateway.get(path)).await.assert_error(401, "invalid_api_key", "Send an API key");
    }
    let wrong = keyed("wr0ng-key").say(&gateway, "hi").await;
    wrong.assert_error(401, "invalid_api_key", "not valid");
    assert_eq!(Reply::of(gateway.get("/health")).await.body, r#"{"status":"ok"}"#);
    assert_eq!(Reply::of(gateway.get("/ready")).await.status, 200);

    let private = |key| Chat { model: "private".into(), ..keyed(key) };
    private("ann-k3y").say(&gateway, "hi").await.text();
    private("b0b-key").say(&gateway, "hi").await.assert_error(
        404,
        "model_not_found",
        "one of: vystak/a.",
    );
    let mut shown = wrong.body;
    for path in ["/v1/models", "/health", "/metrics"] {
        let get = async |key| Reply::of(gateway.get(path).bearer_auth(key)).await.body;
        assert!(
            get("ann-k3y").await.contains("private") && !get("b0b-key").await.contains("private"),
            "{path}"
        );
        shown += &get("ann-k3y").await;
    }
    gateway.logs("model_not_found").await;
    shown += &format!("{}{:?}", gateway.log(), agent.calls());
    assert!(["ann-k3y", "b0b-key", "wr0ng-key"].iter().all(|key| !shown.contains(key)));
}

#[tokio::test]
async fn nothing_crosses_keys() {
    let (agent, gateway) = pair_with(KEYS).await;
    let mut contexts = std::collections::HashSet::new();
    for (name, key) in [("ann", "ann-k3y"), ("bob", "b0b-key")] {
        let mut chat = keyed(key);
        chat.headers.extend([("x-session-id", "s".into()), ("idempotency-key", "k".into())]);
        assert_eq!(chat.say(&gateway, "hi").await.session(), "s");
        assert_eq!(agent.last().session(), format!("{name}:s"));
        assert!(contexts.insert(agent.last().context().to_owned()));
    }
    for chat_id in ["", "c"] {
        let mut ann = keyed("ann-k3y");
        ann.headers.push(("x-chat-id", chat_id.into()));
        let first = ann.say(&gateway, "one").await;
        let mut bob = ann.clone();
        bob.headers[0] = keyed("b0b-key").headers.remove(0);
        assert_eq!(bob.say(&gateway, "two").await.source(), "fork");
        assert_eq!(ann.say(&gateway, "two").await.session(), first.session());
        assert_eq!(agent.last().session(), format!("ann:{}", first.session()));
    }
    let post = async |key, path, body| Reply::of(gateway.post(path, &body).bearer_auth(key)).await;
    let response =
        post("ann-k3y", "/v1/responses", json!({"model": "a", "input": "hi"})).await.json();
    let conversation = post("ann-k3y", "/v1/conversations", json!({})).await.json();
    let uses = [
        json!({"model": "a", "input": "hi", "previous_response_id": response["id"]}),
        json!({"model": "a", "input": "hi", "conversation": conversation["id"]}),
        json!({"model": "a", "input": [{"id": response["output"][0]["id"]}, user("hi")]}),
    ];
    for body in uses {
        post("b0b-key", "/v1/responses", body.clone()).await.assert_error(
            404,
            "not_found",
            "There is no",
        );
        assert_eq!(post("ann-k3y", "/v1/responses", body).await.status, 200);
    }
    let path = format!("/v1/responses/{}", response["id"].as_str().unwrap());
    for request in
        [gateway.get(&path), gateway.get(&format!("{path}/input_items")), gateway.delete(&path)]
    {
        assert_eq!(Reply::of(request.bearer_auth("b0b-key")).await.status, 404);
    }
}

#[tokio::test]
async fn rate_and_concurrency_are_per_key_and_a_stream_counts_to_its_end() {
    let keys =
        "keys: [{name: slow, key: k1, rate: 2/hour}, {name: single, key: k2, concurrency: 1}]";
    let (agent, gateway) = pair_with(keys).await;
    for status in [200, 200, 429] {
        let reply = keyed("k1").say(&gateway, "hi").await;
        assert_eq!(reply.status, status);
        assert_eq!(
            reply.header("retry-after").parse().is_ok_and(|seconds: u32| seconds > 1000),
            status == 429
        );
    }
    assert_eq!(
        Reply::of(gateway.post("/v1/conversations", &json!({})).bearer_auth("k1")).await.status,
        429
    );
    let mut first = keyed("k2");
    first.headers.push(("idempotency-key", "k".into()));
    let open = first.clone().open(&gateway, "hold").await;
    keyed("k2").say(&gateway, "hi").await.assert_error(429, "rate_limit_exceeded", "concurrency");
    let repeat = first.open(&gateway, "hold").await;
    agent.release();
    assert_eq!(
        [Reply::read(open).await.text(), Reply::read(repeat).await.text()],
        ["wait done"; 2]
    );
    for stream in [true, false].repeat(10) {
        Chat { stream, ..keyed("k2") }.say(&gateway, "hi").await.text();
    }
}

#[tokio::test]
async fn only_listed_origins_and_its_own_can_drive_the_gateway() {
    let (agent, gateway) = pair_with("cors_origins: ['https://Chat.example:443/']").await;
    let from = async |origin| Chat::with("origin", origin).say(&gateway, "hi").await;
    for origin in ["https://other.example", "null", "http://127.0.0.1:1"] {
        from(origin).await.assert_error(403, "route_denied", "cors_origins");
    }
    let mut renamed = Chat::with("origin", "http://name.example");
    renamed.headers.push(("host", "name.example".into()));
    assert_eq!(renamed.say(&gateway, "hi").await.status, 403);
    assert!(agent.calls().is_empty());

    assert_eq!(from(&gateway.url).await.status, 200);
    let listed = from("https://chat.example").await;
    assert_eq!(listed.header("access-control-allow-origin"), "https://chat.example");
    assert!(listed.header("access-control-expose-headers").contains("x-session-id"));
    let preflight =
        gateway.http.request(Method::OPTIONS, format!("{}/v1/chat/completions", gateway.url));
    let preflight = preflight
        .header("origin", "https://chat.example")
        .header("access-control-request-headers", "authorization");
    assert_eq!(Reply::of(preflight).await.header("access-control-allow-headers"), "authorization");
}
