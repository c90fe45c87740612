//! Where model providers differ from each other, and how they fail.

use serde_json::{Value, json};

use crate::hosted::{ask, team};
use crate::support::model::Step::{Busy, Events, Long, Say, Status};
use crate::support::model::{APIS, Model, Step};
use crate::support::{Chat, Gateway, Reply};

fn deltas(deltas: Value) -> Step {
    let chunk = |delta| json!({"choices": [{"delta": delta}]});
    let end = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    Events(deltas.as_array().unwrap().iter().map(chunk).chain([end]).collect())
}

fn blocks(blocks: &Value, stop_reason: &str) -> Step {
    let start = |(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block});
    let end = json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}});
    Events(blocks.as_array().unwrap().iter().enumerate().map(start).chain([end]).collect())
}

fn with_parameters(model: &Model, parameters: &str) -> Gateway {
    Gateway::serve(&model.config("").replace("max_tokens: 99", parameters))
}

async fn say(gateway: &Gateway, stream: bool, extra: Value) -> Reply {
    Chat { stream, extra, ..Chat::default() }.say(gateway, "go").await
}

#[tokio::test]
async fn content_in_list_form_is_not_lost() {
    let thought = json!({"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]});
    let start = json!({"type": "text", "text": "Do not "});
    let step = deltas(json!([{"content": [thought, start]}, {"content": "delete the file."}]));
    let model = Model::start("openai", [step]).await;
    let reply = say(&Gateway::serve(&model.config("")), false, json!({})).await;
    assert_eq!(
        (&*reply.text(), &*reply.field("reasoning_content")),
        ("Do not delete the file.", "hm")
    );
}

#[tokio::test]
async fn reasoning_and_signatures_go_back_as_they_came_and_calls_without_ids_stay_apart() {
    let signature = json!({"google": {"thought_signature": "signed"}});
    let call = |arguments: &str| json!({"index": 0, "function": {"name": "ask_b_1", "arguments": arguments}});
    let mut signed = call(r#"{"question":"#);
    signed["extra_content"] = signature.clone();
    let step = deltas(json!([
        {"reasoning_content": "I need "}, {"reasoning_content": "b.", "reasoning": null},
        {"tool_calls": [signed]}, {"tool_calls": [call(r#""Oslo"}"#)]},
        {"tool_calls": [call(r#"{"question":"Rome"}"#)]},
    ]));
    let model = Model::start("openai", [step, Say("Done.")]).await;
    let (_peer, gateway) = team(&model, "").await;
    gateway.ask("a", "go", false).await.text();
    let messages = &model.requests()[1]["messages"];
    assert_eq!(
        (&messages[2]["reasoning_content"], messages[2].get("reasoning")),
        (&json!("I need b."), None)
    );
    let calls = &messages[2]["tool_calls"];
    assert_eq!((&calls[0]["extra_content"], calls[1].get("extra_content")), (&signature, None));
    assert_eq!(messages[3]["content"], r#"{"result":"echo: Oslo"}"#);
    assert_eq!(messages[4]["content"], r#"{"result":"echo: Rome"}"#);
}

#[tokio::test]
async fn claudes_blocks_keep_their_order_and_a_pause_or_a_silent_end_is_no_failure() {
    let think = |id| json!({"type": "thinking", "thinking": id, "signature": id});
    let call = |id| json!({"type": "tool_use", "id": id, "name": "ask_b_1", "input": {}});
    let first =
        json!([think("1"), call("1"), {"type": "text", "text": "Saved."}, think("2"), call("2")]);
    let paused = json!([{"type": "server_tool_use", "id": "3", "name": "web_search", "input": {}}]);
    let steps =
        [blocks(&first, "tool_use"), blocks(&paused, "pause_turn"), blocks(&json!([]), "end_turn")];
    let model = Model::start("anthropic", steps).await;
    let (_peer, gateway) = team(&model, "").await;
    assert_eq!(gateway.ask("a", "go", false).await.text(), "Saved.");
    let messages = &model.requests()[2]["messages"];
    assert_eq!((&messages[1]["content"], &messages[3]["content"]), (&first, &paused));
}

#[tokio::test]
async fn a_callers_sampling_is_dropped_where_the_model_or_the_file_refuses_it() {
    let sampling = |model: &Model| -> Vec<_> {
        model.requests().iter().map(|sent| json!([sent["temperature"], sent["top_p"]])).collect()
    };
    // The refusal quotes the request, and so names the parameter.
    let model = Model::start("anthropic", [Status(400), Say("Hi")]).await;
    let gateway = with_parameters(&model, "");
    assert_eq!(say(&gateway, false, json!({"temperature": 0.7})).await.text(), "Hi");
    assert_eq!(sampling(&model), [json!([0.7, null]), json!([null, null])]);

    for (parameters, sent) in
        [("temperature: null", json!(null)), ("temperature: 0.30", json!(0.3))]
    {
        let model = Model::start("anthropic", [Status(400), Status(400)]).await;
        let gateway = with_parameters(&model, parameters);
        for extra in [json!({"temperature": 0.7}), json!({"top_p": 0.9})] {
            say(&gateway, false, extra).await.assert_error(400, "agent_rejected", "HTTP 400");
        }
        assert_eq!(sampling(&model), vec![json!([sent, null]); 2]);
    }
}

#[tokio::test]
async fn parameters_keep_their_types_and_a_models_key_may_have_a_colon() {
    let model = Model::start("openai", [Say("Hi")]).await;
    let config =
        model.config("").replace("max_tokens: 99", "stop: ['1', 'true'], user: '7', min_p: '0.10'");
    let gateway = Gateway::serve(
        &config.replace("{m: ", "{qwen3:8b: ").replace("model: m", "model: qwen3:8b"),
    );
    let request = json!({"model": "a", "input": "go", "reasoning": {"effort": "low"}});
    assert_eq!(Reply::of(gateway.post("/v1/responses", &request)).await.status, 200);
    let sent = &model.requests()[0];
    let sent = json!([sent["stop"], sent["user"], sent["min_p"], sent["reasoning_effort"]]);
    assert_eq!(sent, json!([["1", "true"], "7", 0.1, "low"]));
}

#[tokio::test]
async fn the_callers_own_token_limit_is_an_ending_and_any_other_a_failure() {
    for api in APIS {
        let model = Model::start(api, vec![Long; 6]).await;
        let gateway = with_parameters(&model, "");
        for stream in [false, true] {
            let reply = say(&gateway, stream, json!({"max_tokens": 1})).await;
            assert_eq!(reply.text(), "half");
            assert!(reply.body.contains(r#""finish_reason":"length""#), "{}", reply.body);
        }

        let mut request = json!({"model": "a", "input": "go", "max_output_tokens": 16});
        let send = |request: &Value| gateway.post("/v1/responses", request);
        for _ in 0..2 {
            let response = Reply::of(send(&request).header("idempotency-key", "k")).await.json();
            assert_eq!(response["status"], "incomplete");
            assert_eq!(response["incomplete_details"]["reason"], "max_output_tokens");
        }
        request["stream"] = true.into();
        assert!(Reply::of(send(&request)).await.body.contains("event: response.incomplete"));

        say(&gateway, false, json!({})).await.assert_error(502, "agent_failed", "length limit");
        let message =
            json!({"role": "user", "messageId": "m", "parts": [{"kind": "text", "text": "go"}]});
        let params = json!({"message": message, "metadata": {"openai": {"max_tokens": 1}}});
        let reply = Reply::of(gateway.rpc("a", "message/send", params)).await;
        assert!(reply.body.contains("length limit"), "{}", reply.body);
    }
}

#[tokio::test]
async fn a_busy_provider_is_tried_again_and_no_tool_runs_twice() {
    let overloaded = Events(vec![json!({"type": "error", "error": {"type": "overloaded_error"}})]);
    let mut steps = vec![overloaded, Busy(429, 0), ask("hi"), Busy(529, 0), Say("Done.")];
    steps.extend(vec![Busy(429, 0); 5]);
    steps.push(Busy(529, 30));
    let model = Model::start("anthropic", steps).await;
    let (peer, gateway) = team(&model, "timeout: 29s").await;
    assert_eq!(gateway.ask("a", "go", false).await.text(), "On it.\n\nDone.");
    assert_eq!(peer.calls().len(), 1);

    gateway.ask("a", "go", false).await.assert_error(429, "rate_limit_exceeded", "HTTP 429");
    let reply = gateway.ask("a", "go", false).await;
    reply.assert_error(502, "agent_failed", "HTTP 529");
    assert_eq!((reply.header("retry-after"), reply.header("x-should-retry")), ("30", ""));
    assert_eq!(model.requests().len(), 11);
}

#[tokio::test(flavor = "multi_thread")]
async fn check_fails_for_a_model_that_is_neither_listed_nor_served() {
    let model = Model::start("openai", [Say("An alias"), Status(404)]).await;
    let dir = tempfile::tempdir().unwrap();
    for (name, passes) in [("tiny", true), ("alias", true), ("retired", false)] {
        std::fs::write(dir.path().join("vystak.yaml"), model.config("").replace("tiny", name))
            .unwrap();
        let output = Gateway::command(dir.path()).arg("check").output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.success(), passes, "{said}");
        assert_eq!(said.contains("does not list the model 'retired'"), !passes, "{said}");
    }
}
