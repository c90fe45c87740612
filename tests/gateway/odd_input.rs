//! No request body and no event of an agent causes a panic. Good ones are changed at random.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::support::*;

/// One to three of the values in `seed`, at any depth, replaced by odd ones. Always the same ones.
fn mutants(seed: &Value, count: usize) -> Vec<Value> {
    let odd = json!([null, true, -1, 1e300, "", "é\n\u{0}", "data:", "msg_", [], [null], {}, {"id": 1}, "assistant", "completed"]);
    let edits = prop::collection::vec(
        (any::<Index>(), prop::sample::select(odd.as_array().unwrap().clone())),
        1..4,
    );
    let mut runner = TestRunner::deterministic();
    let mutate = |_| {
        let mut mutant = seed.clone();
        for (at, value) in edits.new_tree(&mut runner).unwrap().current() {
            let places = pointers(&mutant, String::new());
            *mutant.pointer_mut(at.get::<String>(&places)).unwrap() = value;
        }
        mutant
    };
    (0..count).map(mutate).collect()
}

fn pointers(value: &Value, own: String) -> Vec<String> {
    let inner: Vec<_> = match value {
        Value::Array(values) => {
            values.iter().zip(0..).map(|(value, at)| (format!("{at}"), value)).collect()
        }
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), value)).collect(),
        _ => Vec::new(),
    };
    let inner = inner.into_iter().flat_map(|(key, value)| pointers(value, format!("{own}/{key}")));
    inner.chain([own.clone()]).collect()
}

#[tokio::test]
async fn any_request_gets_an_answer_or_a_client_error() {
    let (_agent, gateway) = pair("").await;
    let image = "data:image/png;base64,AQI=";
    let chat = json!({
        "model": "a", "stream": true, "stream_options": {"include_usage": true}, "n": 1, "user": "u",
        "metadata": {"sessionId": "s"}, "response_format": {"type": "json_object"}, "prompt": ["hi"],
        "messages": [system("s"), {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}},
                {"type": "file", "file": {"file_data": image}}, {"type": "text", "text": "hi"}]}],
    });
    let items = json!([
        {"type": "function_call", "name": "f"}, {"type": "function_call_output", "output": "o"},
        {"type": "reasoning", "id": "rs_1"}, assistant("a"),
        {"id": "m", "role": "user", "content": [{"type": "input_image", "image_url": image}]},
    ]);
    let response = json!({
        "model": "a", "stream": false, "instructions": "s", "store": true, "background": false, "input": items,
        "conversation": null, "previous_response_id": null, "text": {"format": {"type": "json_schema"}},
    });
    let seeds = [
        ("/v1/chat/completions", chat.clone(), 300),
        ("/v1/completions", chat, 60),
        ("/v1/responses", response, 300),
        ("/v1/conversations", json!({"items": items, "metadata": {"a": "b"}}), 100),
    ];
    for (path, seed, count) in seeds {
        for body in mutants(&seed, count) {
            let reply = Reply::of(gateway.post(path, &body)).await;
            let fine = reply.status == 200 && reply.error().is_null();
            assert!(
                fine || matches!(reply.status, 400 | 404) && reply.error()["code"].is_string(),
                "{body}: {reply:?}"
            );
        }
    }
}

#[tokio::test]
async fn any_events_end_in_an_answer_or_an_error_about_the_agent() {
    let (_agent, gateway) = pair("").await;
    let message = |text| json!({"role": "agent", "messageId": "m", "parts": [{"text": text, "metadata": {"adk_thought": false}}]});
    let parts = json!([{"text": "héllo"}, {"url": "u", "filename": "f"}, {"file": {"bytes": "AQI="}}, {"data": {"a": 1}}]);
    let events = json!([
        {"result": {"task": {"id": "t", "contextId": "c", "status": {"state": "working"}, "history": [message("h")]}}},
        {"status": {"state": "working", "message": message("hé")}, "metadata": {"adk_author": "a", "adk_event_id": "e", "usage": {"input_tokens": 1}}},
        {"artifact": {"artifactId": "a", "index": 0, "parts": parts}, "append": true, "lastChunk": false},
        {"message": message("é")},
        {"kind": "task", "artifacts": [{"artifactId": "a", "parts": parts}], "status": {"state": "input-required", "message": message("ok?")}, "final": true},
    ]);
    for (events, n) in mutants(&events, 400).into_iter().zip(0..) {
        let stream: String = events
            .as_array()
            .into_iter()
            .flatten()
            .map(|event| format!("data: {event}\n\n"))
            .collect();
        let error = gateway.ask("a", &format!("raw {stream}"), n % 2 == 0).await.error();
        let about_agent =
            error["message"].as_str().is_some_and(|message| message.starts_with("The agent"));
        assert!(error.is_null() || about_agent, "{stream}{error}");
    }
}
