//! Files, parameters, tool messages and `/v1/completions`.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn files_become_file_parts_in_each_dialect_and_api() {
    let content = json!([
        {"type": "text", "text": "see"},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AQI="}},
        {"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/cat.jpg"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "AQ\nI="}},
        {"type": "input_audio", "input_audio": {"format": "mp3", "data": "AQI="}},
    ]);
    let message = json!({"role": "user", "content": content});
    let (agent, gateway) = pair("").await;
    Chat::of([message.clone()]).send(&gateway).await.text();
    let expected = json!([
        {"text": "see"},
        {"raw": "AQI=", "mediaType": "image/png"},
        {"url": "http://127.0.0.1:9/cat.jpg", "mediaType": "image/jpeg"},
        {"raw": "AQI=", "filename": "a.pdf", "mediaType": "application/pdf"},
        {"raw": "AQI=", "mediaType": "audio/mpeg"},
    ]);
    assert_eq!(agent.last().params["message"]["parts"], expected);

    let content = json!([
        {"type": "input_text", "text": "see"},
        {"type": "input_image", "image_url": "data:image/png;base64,AQI="},
        {"type": "input_image", "image_url": "http://127.0.0.1:9/cat.jpg"},
        {"type": "input_file", "filename": "a.pdf", "file_data": "data:application/pdf;base64,AQI="},
        {"type": "input_audio", "input_audio": {"format": "mp3", "data": "AQI="}},
    ]);
    gateway.respond(json!({"input": [{"role": "user", "content": content}]})).await;
    assert_eq!(agent.last().params["message"]["parts"], expected);

    let old = Agent::start(Kind { version: "0.3", ..Kind::default() }).await;
    let gateway = Gateway::start(&["serve", "--agent", &format!("a={}", old.url)]);
    Chat::of([message]).send(&gateway).await.text();
    let file = json!({"kind": "file", "file": {"bytes": "AQI=", "name": "a.pdf", "mimeType": "application/pdf"}});
    assert_eq!(old.last().params["message"]["parts"][3], file);
    let in_system =
        json!({"role": "system", "content": [{"type": "file", "file": {"file_data": "AQI="}}]});
    Chat::of([in_system]).say(&gateway, "hi").await.assert_error(
        400,
        "invalid_request",
        "holds a file",
    );
    let by_id = json!({"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]});
    Chat::of([by_id]).send(&gateway).await.assert_error(404, "not_found", "no file 'f'");
}

#[tokio::test]
async fn a_large_image_arrives_intact_once_and_again_after_a_fork() {
    let (agent, gateway) = pair("").await;
    let base64: String = (0..(10 << 20) / 6).map(|n| format!("{n:08x}")).collect();
    let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{base64}")}});
    let mut chat =
        Chat::of([json!({"role": "user", "content": [image, {"type": "text", "text": "one"}]})]);
    chat.send(&gateway).await.text();
    assert!(agent.last().params["message"]["parts"][0]["raw"] == base64);
    assert_eq!(chat.clone().say(&gateway, "two").await.source(), "transcript");
    assert_eq!(agent.last().params["message"]["parts"], json!([{"text": "two"}]));
    assert_eq!(chat.say(&gateway, "edited").await.source(), "fork");
    assert!(agent.last().params["message"]["parts"][1]["raw"] == base64);
}

#[tokio::test]
async fn parameters_and_the_end_user_reach_the_agent() {
    let (agent, gateway) = pair("").await;
    let passed =
        json!({"temperature": 0.5, "max_tokens": 9, "stop": ["x"], "metadata": {"team": "a"}});
    let mut extra = passed.clone();
    extra["user"] = json!("ann");
    extra["seed"] = json!(null);
    extra["n"] = json!(1);
    let reply = Chat { extra, ..Chat::default() }.say(&gateway, "hi").await;
    let expected = json!({"sessionId": reply.session(), "user_id": "ann", "hop_count": 0, "trace": ["a"], "openai": passed});
    assert_eq!(agent.last().params["metadata"], expected);
    let reply = Chat { extra: json!({"n": 2}), ..Chat::default() }.say(&gateway, "hi").await;
    reply.assert_error(400, "invalid_request", "`n` must be 1");
}

#[tokio::test]
async fn with_a_json_format_the_schema_goes_out_and_lone_data_comes_back_bare() {
    let (agent, gateway) = pair("").await;
    let format =
        json!({"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "object"}}});
    for stream in [false, true] {
        let mut chat =
            Chat { stream, extra: json!({ "response_format": format }), ..Chat::default() };
        assert_eq!(chat.say(&gateway, "data").await.text(), r#"{"n":1}"#);
        assert_eq!(agent.last().params["metadata"]["openai"]["response_format"], format);
        assert_eq!(chat.say(&gateway, "more").await.source(), "transcript");
    }
    let text =
        json!({"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}});
    let object = gateway.respond(json!({"input": "data", "text": text})).await.json();
    assert_eq!(object["output"][0]["content"][0]["text"], r#"{"n":1}"#);
    assert_eq!(agent.last().params["metadata"]["openai"]["response_format"], format);
    assert!(gateway.ask("a", "data", false).await.text().starts_with("```json\n"));
}

#[tokio::test]
async fn a_history_with_tool_messages_works() {
    let (agent, gateway) = pair("").await;
    let call =
        json!({"id": "1", "type": "function", "function": {"name": "clock", "arguments": "{}"}});
    let mut chat = Chat::of([
        user("time?"),
        json!({"role": "assistant", "content": null, "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": "1", "content": "noon"}),
    ]);
    let first = chat.send(&gateway).await;
    assert_eq!(first.text(), "echo: noon");
    assert_eq!(
        agent.last().history()[1],
        r#"assistant: {"tool_call":{"name":"clock","arguments":"{}"}}"#
    );
    assert_eq!(chat.say(&gateway, "thanks").await.session(), first.session());
}

#[tokio::test]
async fn completions_have_text_choices() {
    let (_agent, gateway) = pair("").await;
    let complete = async |body| Reply::of(gateway.post("/v1/completions", &body)).await;
    let plain = complete(json!({"model": "a", "prompt": ["hi"], "logprobs": null})).await.json();
    assert_eq!(
        (&plain["object"], &plain["choices"][0]["text"]),
        (&json!("text_completion"), &json!("echo: hi"))
    );
    let body = json!({"model": "a", "prompt": "hi", "stream": true, "stream_options": {"include_usage": true}});
    let frames = complete(body).await.frames();
    let choice =
        |text, end| json!([{"index": 0, "text": text, "logprobs": null, "finish_reason": end}]);
    let choices: Vec<_> = frames.iter().map(|frame| frame["choices"].clone()).collect();
    assert_eq!(
        choices,
        [choice("echo: ", None), choice("hi", None), choice("", Some("stop")), json!([])]
    );
    assert_eq!(frames[3]["usage"], plain["usage"]);
    complete(json!({"model": "a", "prompt": [1, 2]})).await.assert_error(
        400,
        "invalid_request",
        "one string",
    );
}
