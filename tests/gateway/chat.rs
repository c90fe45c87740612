//! The shapes of `/v1/chat/completions`, `/v1/models` and `/health`.

use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_plain_reply_has_the_shape_of_a_chat_completion() {
    let (_agent, gateway) = pair("").await;
    let mut chat =
        Chat { extra: json!({"tools": [], "stop": null, "new_field": 1}), ..Chat::default() };
    let reply = chat.say(&gateway, "héllo \"you\"\n").await.json();
    assert!(reply["id"].as_str().unwrap().starts_with("chatcmpl-"));
    assert_eq!(
        (&reply["object"], &reply["model"]),
        (&json!("chat.completion"), &json!("vystak/a"))
    );
    let message = json!({"role": "assistant", "content": "echo: héllo \"you\"\n", "refusal": null});
    let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"});
    assert_eq!(reply["choices"], json!([choice]));
    assert_eq!(
        reply["usage"],
        json!({"prompt_tokens": 4, "completion_tokens": 5, "total_tokens": 9})
    );
}

#[tokio::test]
async fn a_stream_has_the_role_once_then_stop_usage_and_done() {
    let (_agent, gateway) = pair("").await;
    let extra = json!({"stream_options": {"include_usage": true}});
    let reply = Chat { stream: true, extra, ..Chat::default() }.say(&gateway, "hi").await;
    let frames = reply.frames();
    let choices: Vec<_> = frames.iter().map(|frame| frame["choices"].clone()).collect();
    let choice =
        |delta: Value, end: Value| json!([{"index": 0, "delta": delta, "finish_reason": end}]);
    let expected = [
        choice(json!({"role": "assistant", "content": "echo: "}), Value::Null),
        choice(json!({"content": "hi"}), Value::Null),
        choice(json!({}), json!("stop")),
        json!([]),
    ];
    assert_eq!(choices, expected);
    assert_eq!(frames[3]["usage"]["total_tokens"], 3);
    assert!(
        frames
            .iter()
            .all(|frame| frame["object"] == "chat.completion.chunk"
                && frame["id"] == frames[0]["id"])
    );
    assert!(reply.body.ends_with("\n\ndata: [DONE]\n\n"));
    assert_eq!(reply.header("x-accel-buffering"), "no");
    assert!(reply.header("cache-control").contains("no-cache"));
    assert!(!gateway.ask("a", "hi", true).await.body.contains("usage"));
    assert_eq!(gateway.ask("a", "empty", true).await.field("role"), "assistant");
}

#[tokio::test]
async fn a_silent_agent_gets_keep_alives_and_a_token_is_not_held_back() {
    let (agent, gateway) = pair_with("keep_alive: 50ms").await;
    let mut response = Chat::default().open(&gateway, "mute").await;
    let mut next =
        async || String::from_utf8(response.chunk().await.unwrap().unwrap().into()).unwrap();
    assert!(next().await.contains(r#""choices":[{"index":0,"delta":{},"finish_reason":null}]"#));
    agent.release();
    while !next().await.contains("wait ") {}
    agent.release();
    assert_eq!(Reply::read(response).await.text(), "done");
}

#[tokio::test]
async fn models_are_listed_and_found_by_any_form_of_their_name() {
    let (_agent, gateway) = pair("").await;
    gateway.ask("a", "hi", false).await.text();
    let list = Reply::of(gateway.get("/v1/models")).await.json();
    let model = &list["data"][0];
    assert_eq!((&model["id"], &model["root"]), (&json!("vystak/a"), &json!("vystak/a")));
    assert_eq!(model["description"], "A scripted agent.");
    for id in ["vystak/a", "vystak%2Fa", "a", "a/"] {
        assert_eq!(&Reply::of(gateway.get(&format!("/v1/models/{id}"))).await.json(), model);
    }
    Reply::of(gateway.get("/v1/models/b")).await.assert_error(404, "model_not_found", "vystak/a");
    let health = Reply::of(gateway.get("/health")).await;
    assert_eq!(health.body, r#"{"status":"ok","agents":["a"]}"#);
}

#[tokio::test]
async fn bad_requests_name_their_cause_and_reach_no_agent() {
    let (agent, gateway) = pair_with("limits: {body: 1KiB}").await;
    let post = async |body: Vec<u8>| {
        Reply::of(gateway.post("/v1/chat/completions", &json!({})).body(body)).await
    };
    let with = |messages: Value| json!({"model": "a", "messages": messages}).to_string();
    let cases = [
        ("{\"model\":".to_owned(), None, "not valid JSON"),
        ("[]".to_owned(), None, "JSON object"),
        (json!({"messages": [user("hi")]}).to_string(), Some("model"), "missing"),
        (json!({"model": "a", "stream": "yes"}).to_string(), Some("stream"), "boolean"),
        (with(json!([])), Some("messages"), "empty"),
        (with(json!([system("be brief")])), Some("messages"), "no user message"),
        (with(json!([user("hi"), assistant("yes"), user(" ")])), Some("messages"), "last message"),
        (with(json!([{"role": "boss", "content": "hi"}])), Some("messages[0].role"), "boss"),
        (with(json!([{"role": "user", "content": 7}])), Some("messages[0].content"), "string"),
        (
            with(json!([{"role": "user", "content": [{"type": "smell"}]}])),
            Some("messages[0].content[0]"),
            "smell",
        ),
    ];
    for (body, param, words) in cases {
        let reply = post(body.into()).await;
        reply.assert_error(400, "invalid_request", words);
        assert_eq!(reply.error()["param"].as_str(), param);
    }
    post(b"{\"model\":\"\xe9\"}".into()).await.assert_error(400, "invalid_request", "UTF-8");
    post(vec![b' '; 8 << 20]).await.assert_error(413, "request_too_large", "1.0 KiB");
    gateway.ask("vystak/b", "hi", true).await.assert_error(404, "model_not_found", "vystak/a");
    Reply::of(gateway.get("/chat/completions")).await.assert_error(404, "not_found", "/v1");
    Reply::of(gateway.get("/v1/chat/completions")).await.assert_error(
        405,
        "invalid_request",
        "GET",
    );
    let bad_id = json!({"metadata": {"sessionId": "a\r\nSet-Cookie: x"}});
    let reply = Chat { extra: bad_id, ..Chat::default() }.say(&gateway, "hi").await;
    reply.assert_error(400, "invalid_request", "one line");
    assert!(agent.calls().is_empty());
    let saved_on_windows = format!("\u{feff}{}\r\n", with(json!([user("hi")])));
    assert_eq!(post(saved_on_windows.into()).await.text(), "echo: hi");
}
