//! Every agent as an A2A server. The real SDKs' clients are in `tests/interop/`.

use serde_json::{Value, json};

use crate::support::*;

fn in_context(text: &str, context: &str) -> Value {
    let mut params = a2a_message(text, json!({}));
    params["message"]["contextId"] = json!(context);
    params
}

fn answer_to(task: &Value, text: &str) -> Value {
    let mut params = a2a_message(text, json!({}));
    params["message"]["taskId"] = task["id"].clone();
    params
}

/// The state of a task or of a status update, and the text of its message.
fn status(task: &Value) -> (&str, &str) {
    let status = &task["status"];
    let text = status["message"]["parts"][0]["text"].as_str();
    (status["state"].as_str().unwrap_or_default(), text.unwrap_or_default())
}

/// The text of all artifact updates among the complete frames of a stream.
fn artifact_text(stream: &str) -> String {
    let lines = stream.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let text = |data: &str| {
        let frame: Value = serde_json::from_str(data).unwrap();
        let parts = frame["result"]["artifactUpdate"]["artifact"]["parts"].as_array()?;
        Some(parts.iter().filter_map(|part| part["text"].as_str()).collect::<String>())
    };
    lines.filter_map(|line| text(line.strip_prefix("data: ")?)).collect()
}

#[tokio::test]
async fn a_gateway_is_an_agent_to_another_gateway() {
    let (agent, inner) = pair_with("keys: [{name: k, key: k}]").await;
    let url = format!("{}/agents/a", inner.url);
    let outer = Gateway::serve(&format!(
        "agents: [{{name: a, url: '{url}', headers: {{Authorization: Bearer k}}}}]"
    ));
    for stream in [true, false] {
        let mut chat = Chat { stream, ..Chat::default() };
        let first = chat.say(&outer, "think").await;
        assert_eq!(
            (first.text(), first.field("reasoning_content").contains("before")),
            ("thought".into(), true)
        );
        assert_eq!(chat.say(&outer, "ask").await.text(), "Which city?");
        assert_eq!(chat.say(&outer, "Oslo").await.text(), "answer: Oslo");
        assert_eq!(agent.last().session(), format!("k:{}", first.session()));
        assert_eq!(chat.say(&outer, "data").await.text(), "```json\n{\n  \"n\": 1\n}\n```");
        chat.say(&outer, "fail").await.assert_error(502, "agent_failed", "on purpose");
    }
    assert!(agent.calls().iter().all(|call| !call.headers.contains_key("authorization")));
}

#[tokio::test]
async fn a_task_belongs_to_its_key_and_outlives_its_connection_and_the_gateway() {
    let (agent, mut gateway) =
        pair_with("keys: [{name: k, key: k}, {name: other, key: other}]").await;
    let call = async |gateway: &Gateway, key, method, params| {
        Reply::of(gateway.rpc("a", method, params).bearer_auth(key)).await
    };
    let mut params = in_context("hold", "c");
    params["configuration"] = json!({"returnImmediately": true});
    let id = json!({"id": call(&gateway, "k", "SendMessage", params.clone()).await.task()["id"]});
    for method in ["GetTask", "CancelTask", "SubscribeToTask"] {
        assert_eq!(call(&gateway, "other", method, id.clone()).await.error()["code"], -32001);
    }
    agent.release();
    let followed = call(&gateway, "k", "tasks/resubscribe", id.clone()).await.frames();
    assert_eq!(followed.last().unwrap()["result"]["status"]["state"], "completed");

    let cut = json!({"id": call(&gateway, "k", "SendMessage", params).await.task()["id"]});
    agent.wait_for_calls(2).await;
    gateway.crash_and_restart();
    agent.forget_tasks();
    let task = call(&gateway, "k", "GetTask", id.clone()).await.task();
    assert_eq!(
        (&task["contextId"], &task["artifacts"][0]["parts"]),
        (&json!("c"), &json!([{"text": "wait done"}]))
    );
    assert_eq!(call(&gateway, "k", "CancelTask", id).await.error()["code"], -32002);
    let followed = call(&gateway, "k", "tasks/resubscribe", cut).await.frames();
    assert_eq!(followed.last().unwrap()["result"]["status"]["state"], "failed");
}

#[tokio::test]
async fn a_question_takes_one_answer() {
    let (agent, gateway) = pair("").await;
    let send = async |params| Reply::of(gateway.rpc("a", "SendMessage", params)).await;
    let asked = send(in_context("ask", "c")).await.task();
    assert_eq!(
        (&asked["status"]["message"]["parts"][0]["text"], &asked["artifacts"]),
        (&json!("Which city?"), &json!([]))
    );
    let aside = send(in_context("hello", "c")).await.task();
    assert_eq!(aside["artifacts"][0]["parts"][0]["text"], "echo: hello");
    let answer = |context| {
        let mut params = in_context("Oslo", context);
        params["message"]["taskId"] = asked["id"].clone();
        params
    };
    send(answer("wrong")).await.assert_refusal("invalid_request", "contextId");
    let replies = tokio::join!(send(answer("c")), send(answer("c")));
    let mut codes = [replies.0, replies.1].map(|reply| reply.error()["code"].as_i64());
    codes.sort();
    assert_eq!((codes, agent.calls().len()), ([None, Some(-32004)], 3));
    assert!(agent.last().params["message"]["taskId"].is_string());

    let id = json!({"id": send(in_context("ask", "d")).await.task()["id"]});
    let cancelled = Reply::of(gateway.rpc("a", "tasks/cancel", id)).await.task();
    assert_eq!(cancelled["status"]["state"], "canceled");
}

/// Answers a question with `method` while the agent is down, and checks that the question can
/// still be answered afterwards. Returns the reply to the first answer.
async fn answer_while_the_agent_is_down(method: &str) -> Reply {
    let agent = Agent::start(Kind::default()).await;
    let mut front = Front::new(&agent, None);
    let gateway =
        Gateway::serve(&format!("agents: [{{name: a, url: 'http://{}'}}]", front.address));
    let call = async |method, params| Reply::of(gateway.rpc("a", method, params)).await;
    let asked = call("SendMessage", in_context("ask", "c")).await.task();

    front.down().await;
    let refused = call(method, answer_to(&asked, "Oslo")).await;
    let task = call("GetTask", json!({"id": asked["id"]})).await.task();
    assert_eq!(status(&task), ("TASK_STATE_INPUT_REQUIRED", "Which city?"));
    assert_eq!(task["metadata"]["code"], "agent_unreachable");
    refused.assert_refusal("agent_unreachable", "refused");

    front.up();
    let up = r#"agent_up{agent="a",replica="0"}"#;
    eventually("the agent is back", async || gateway.metric(up).await == Some(1.0)).await;
    let task = call("SendMessage", answer_to(&asked, "Oslo")).await.task();
    assert_eq!((&task["id"], status(&task).0), (&asked["id"], "TASK_STATE_COMPLETED"));
    // The agent says "answer" only when a task that it has is resumed.
    assert_eq!(task["artifacts"][0]["parts"], json!([{"text": "answer: Oslo"}]));
    assert_eq!(agent.calls().len(), 2);
    let fetched = call("GetTask", json!({"id": asked["id"]})).await.task();
    assert_eq!(fetched["metadata"].get("code"), None);
    refused
}

#[tokio::test]
async fn a_question_outlasts_an_answer_that_cannot_reach_the_agent() {
    let reply = answer_while_the_agent_is_down("SendMessage").await.json();
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(7), &json!(-32000)));
}

#[tokio::test]
async fn a_question_outlasts_a_streamed_answer_that_cannot_reach_the_agent() {
    let reply = answer_while_the_agent_is_down("SendStreamingMessage").await;
    assert_eq!(reply.header("content-type"), "text/event-stream");
    let last = reply.frames().pop().unwrap();
    assert_eq!((&last["id"], &last["error"]["code"]), (&json!(7), &json!(-32000)));
    assert_eq!((&last["jsonrpc"], last.get("result")), (&json!("2.0"), None));
}

/// Subscribes to a task that the agent holds, and releases it once its first text has come.
async fn follow_held_task(gateway: &Gateway, agent: &Agent, task: &Value) {
    let subscribe = gateway.rpc("a", "SubscribeToTask", json!({"id": task["id"]}));
    let (mut response, mut stream) = (subscribe.send().await.unwrap(), String::new());
    within_limit("the text so far comes while the agent is held", async {
        while artifact_text(&stream).is_empty() {
            stream += std::str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
        }
    })
    .await;
    assert_eq!(artifact_text(&stream), "wait ");
    agent.release();
    let mut reply = Reply::read(response).await;
    reply.body.insert_str(0, &stream);
    assert_eq!(artifact_text(&reply.body), "wait done");
    assert_eq!(reply.body.matches("wait ").count(), 1, "{}", reply.body);
    let last = reply.frames().pop().unwrap();
    assert_eq!(status(&last["result"]["statusUpdate"]), ("TASK_STATE_COMPLETED", ""));
}

#[tokio::test]
async fn a_subscriber_gets_the_text_so_far_of_a_task_that_was_not_streamed() {
    let (agent, gateway) = pair("").await;
    let mut params = in_context("hold", "c");
    params["configuration"] = json!({"returnImmediately": true});
    let task = Reply::of(gateway.rpc("a", "SendMessage", params)).await.task();
    follow_held_task(&gateway, &agent, &task).await;
}

#[tokio::test]
async fn a_subscriber_gets_the_text_so_far_while_the_sender_waits_for_all_of_it() {
    let (agent, gateway) = pair("").await;
    // A caller who waits knows the task's id only if it resumes the task.
    let task = Reply::of(gateway.rpc("a", "SendMessage", in_context("ask", "c"))).await.task();
    let waiting =
        tokio::spawn(Reply::of(gateway.rpc("a", "SendMessage", answer_to(&task, "linger"))));
    agent.wait_for_calls(2).await;
    follow_held_task(&gateway, &agent, &task).await;
    let task = waiting.await.unwrap().task();
    assert_eq!(task["artifacts"][0]["parts"], json!([{"text": "wait done"}]));
}

#[tokio::test]
async fn text_before_a_question_is_sent_once() {
    let (_agent, gateway) = pair("").await;
    let (asking, both) = ("TASK_STATE_INPUT_REQUIRED", "Here is a draft.\n\nSend it?");
    for stream in [false, true] {
        assert_eq!(gateway.ask("a", "draft", stream).await.text(), both);
    }
    let send =
        async |method| Reply::of(gateway.rpc("a", method, a2a_message("draft", json!({})))).await;
    let task = send("SendMessage").await.task();
    assert_eq!((status(&task), &task["artifacts"]), ((asking, both), &json!([])));

    let streamed = send("SendStreamingMessage").await;
    let last = streamed.frames().pop().unwrap();
    assert_eq!(status(&last["result"]["statusUpdate"]), (asking, "Send it?"));
    assert_eq!(artifact_text(&streamed.body), "Here is a draft.");
}

#[tokio::test]
async fn refusals_are_json_rpc_errors_but_for_keys_and_rates() {
    let (agent, gateway) = pair_with("keys: [{name: k, key: k, rate: 1/day}]").await;
    let send = async |agent, method, params| {
        Reply::of(gateway.rpc(agent, method, params).bearer_auth("k")).await
    };
    let hi = || a2a_message("hi", json!({}));
    let cases = [
        ("a", "tasks/shout", hi(), -32601, "not served"),
        ("a", "SendMessage", json!({"message": {}}), -32602, "parts"),
        ("a", "SendMessage", a2a_message(" ", json!({})), -32602, "empty"),
        ("a", "SendMessage", in_context("hi", "two\nlines"), -32602, "one line"),
        ("a", "GetTask", json!({}), -32602, "id"),
        ("none", "SendStreamingMessage", hi(), -32000, "does not exist"),
    ];
    for (agent, method, params, code, words) in cases {
        let reply = send(agent, method, params).await.json();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&json!(7), &json!(code)), "{reply}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(words), "{reply}");
    }
    assert!(agent.calls().is_empty());
    assert_eq!(Reply::of(gateway.rpc("a", "SendMessage", hi())).await.status, 401);
    send("a", "SendMessage", hi()).await.task();
    assert_eq!(send("a", "SendMessage", hi()).await.status, 429);
}

#[tokio::test]
async fn cards_and_routes_point_at_the_gateway_and_names_resolve_in_the_callers_namespace() {
    let agent = Agent::start(Kind::default()).await;
    let at = |name, space, more| {
        format!(
            "- {{name: {name}, url: '{}', platform: {{namespace: {space}}}, {more}}}\n",
            agent.url
        )
    };
    let agents =
        [at("a", "x", "subagents: [b, b.agents.y]"), at("b", "x", ""), at("b", "y", "")].concat();
    let gateway = Gateway::serve(&format!(
        "gateway: {{keys: [{{name: k, key: k, acts_as: a}}]}}\nagents:\n{agents}"
    ));
    let get = async |path: &str| Reply::of(gateway.get(path).bearer_auth("k")).await;
    let routes = get("/v1/routes").await.json();
    assert_eq!(routes.as_object().unwrap().keys().collect::<Vec<_>>(), ["b", "b.agents.y"]);
    assert_eq!(routes["b"]["canonical"], "b.agents.x");
    for route in routes.as_object().unwrap().values() {
        let path = route["card_url"].as_str().unwrap().strip_prefix(&gateway.url).unwrap();
        let card = get(path).await.json();
        assert_eq!(
            (&card["url"], &card["supportedInterfaces"][0]["url"]),
            (&route["address"], &route["address"])
        );
        assert_eq!(
            get(&path.replace("agent.json", "agent-card.json")).await.json()["name"],
            card["name"]
        );
    }
    get("/agents/a/.well-known/agent.json").await.assert_error(403, "route_denied", "subagents");
}
