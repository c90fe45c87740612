//! What the A2A endpoint does in each version and binding. `tests/tck/` runs the official kit.

use serde_json::{Value, json};

use crate::support::*;

/// A call from a client that says it speaks 1.0.
async fn strict(gateway: &Gateway, method: &str, params: Value) -> Reply {
    Reply::of(gateway.rpc("a", method, params).header("a2a-version", "1.0")).await
}

fn message(text: &str, field: &str, value: &Value) -> Value {
    let mut params = a2a_message(text, json!({}));
    params["message"][field] = value.clone();
    params
}

fn raw(result: Value) -> Value {
    a2a_message(
        &format!("raw data: {}\n\n", json!({"jsonrpc": "2.0", "id": 1, "result": result})),
        json!({}),
    )
}

#[tokio::test]
async fn only_a_client_that_says_1_0_gets_typed_errors_bare_messages_and_a_plain_card() {
    let (_agent, gateway) = pair("").await;
    let missing = json!({"id": "none"});
    let details = &strict(&gateway, "GetTask", missing.clone()).await.error()["data"][0];
    assert_eq!(
        (&details["reason"], &details["metadata"]["code"]),
        (&json!("TASK_NOT_FOUND"), &json!("not_found"))
    );
    Reply::of(gateway.rpc("a", "GetTask", missing.clone()))
        .await
        .assert_refusal("not_found", "task");
    let unknown = gateway.rpc("a", "GetTask", missing).header("a2a-version", "9.9");
    assert_eq!(Reply::of(unknown).await.error()["code"], -32009);
    for (field, value) in [("jsonrpc", json!("1.0")), ("id", json!({}))] {
        let body =
            json!({"method": "SendMessage", "params": a2a_message("hi", json!({})), field: value});
        assert_eq!(Reply::of(gateway.post("/agents/a/a2a", &body)).await.error()["code"], -32600);
    }

    let bare = raw(
        json!({"message": {"messageId": "x", "role": "ROLE_AGENT", "parts": [{"text": "Hi"}]}}),
    );
    let reply = strict(&gateway, "SendMessage", bare.clone()).await.json();
    assert_eq!(reply["result"]["message"]["parts"], json!([{"text": "Hi"}]), "{reply}");
    let task = Reply::of(gateway.rpc("a", "SendMessage", bare)).await.task();
    assert!(task["metadata"]["usage"]["output_tokens"].is_number());
    assert_eq!(
        strict(&gateway, "SubscribeToTask", json!({"id": task["id"]})).await.error()["code"],
        -32004
    );

    let card = || gateway.get("/agents/a/.well-known/agent-card.json");
    let (both, plain) =
        (Reply::of(card()).await, Reply::of(card().header("a2a-version", "1.0")).await);
    assert!(both.json()["url"].is_string() && plain.json().get("url").is_none());
    assert_eq!(both.json()["capabilities"]["pushNotifications"], false);
    for (tag, status) in [(both.header("etag"), 304), (plain.header("etag"), 200)] {
        assert_eq!(Reply::of(card().header("if-none-match", tag)).await.status, status);
    }
}

#[tokio::test]
async fn rejected_and_auth_required_keep_their_names() {
    let (_agent, gateway) = pair("").await;
    let sign_in = raw(
        json!({"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_AUTH_REQUIRED"}}}),
    );
    for (params, state) in
        [(a2a_message("reject", json!({})), "rejected"), (sign_in, "auth-required")]
    {
        let id = Reply::of(gateway.rpc("a", "SendMessage", params)).await.task()["id"].clone();
        let task = Reply::of(gateway.rpc("a", "tasks/get", json!({ "id": id }))).await.task();
        assert_eq!(task["status"]["state"], state);
    }
}

#[tokio::test]
async fn a_subscriber_to_a_question_gets_the_turn_that_answers_it_and_the_history_has_both() {
    let (_agent, gateway) = pair("").await;
    let id =
        strict(&gateway, "SendMessage", a2a_message("ask", json!({}))).await.task()["id"].clone();
    let path = format!("/agents/a/a2a/tasks/{}", id.as_str().unwrap());
    let subscription = gateway.get(&format!("{path}:subscribe")).send().await.unwrap();
    let answer = gateway.post("/agents/a/a2a/message:send", &message("Oslo", "taskId", &id));
    assert_eq!(Reply::of(answer).await.json()["task"]["id"], id);
    let events = Reply::read(subscription).await.frames();
    assert_eq!(events[0]["task"]["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
    assert_eq!(events.last().unwrap()["statusUpdate"]["status"]["state"], "TASK_STATE_COMPLETED");

    for (query, texts) in
        [("", json!(["ask", "Which city?", "Oslo"])), ("?historyLength=1", json!(["Oslo"]))]
    {
        let task = Reply::of(gateway.get(&format!("{path}{query}"))).await.json();
        let history = task["history"].as_array().unwrap().iter();
        assert_eq!(Value::from_iter(history.map(|it| it["parts"][0]["text"].clone())), texts);
    }
    let refused = Reply::of(gateway.post(&format!("{path}:cancel"), &json!({}))).await;
    assert_eq!(
        (refused.status, &refused.error()["details"][0]["reason"]),
        (409, &json!("TASK_NOT_CANCELABLE"))
    );

    let large = strict(&gateway, "SendMessage", a2a_message(&"é".repeat(200_000), json!({}))).await;
    assert!((60_000..70_000).contains(&large.task()["history"].to_string().len()));
}

#[tokio::test]
async fn tasks_are_listed_for_their_owner_newest_first_by_page_and_filter() {
    let (_agent, mut gateway) = pair_with("keys: [{name: k, key: k}, {name: o, key: o}]").await;
    let call = async |gateway: &Gateway, key, method, params| {
        Reply::of(gateway.rpc("a", method, params).bearer_auth(key)).await.json()["result"].clone()
    };
    let mut ids = Vec::new();
    for (text, context) in [("one", "c"), ("ask", "c"), ("fail", "d")] {
        let sent =
            call(&gateway, "k", "SendMessage", message(text, "contextId", &json!(context))).await;
        ids.insert(0, sent["task"]["id"].clone());
        // Tasks of one millisecond have no order.
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
    assert_eq!(call(&gateway, "o", "ListTasks", json!({})).await["totalSize"], 0);
    gateway.crash_and_restart();
    let list = async |params| {
        let page = call(&gateway, "k", "ListTasks", params).await;
        (Vec::from_iter(page["tasks"].as_array().unwrap().iter().map(|it| it["id"].clone())), page)
    };
    let (first, page) = list(json!({"pageSize": 2})).await;
    assert_eq!(
        (&first[..], &page["totalSize"], page["tasks"][0].get("artifacts")),
        (&ids[..2], &json!(3), None)
    );
    let (rest, page) =
        list(json!({"pageToken": page["nextPageToken"], "includeArtifacts": true})).await;
    assert_eq!((&rest[..], &page["nextPageToken"]), (&ids[2..], &json!("")));
    assert_eq!(page["tasks"][0]["artifacts"][0]["parts"][0]["text"], "echo: one");
    assert_eq!(list(json!({"contextId": "c"})).await.0, ids[1..]);
    assert_eq!(list(json!({"status": "TASK_STATE_INPUT_REQUIRED"})).await.0, ids[1..2]);
    assert!(list(json!({"statusTimestampAfter": "9000-01-01T00:00:00Z"})).await.0.is_empty());
    for params in [json!({"pageSize": 0}), json!({"status": "x"}), json!({"pageToken": "x"})] {
        let reply = Reply::of(gateway.rpc("a", "ListTasks", params).bearer_auth("k")).await;
        assert_eq!(reply.error()["code"], -32602);
    }
}

#[tokio::test]
async fn an_idempotency_key_runs_a_message_or_an_answer_once_and_a_message_id_does_not() {
    let (agent, gateway) = pair("").await;
    let send = async |key: &str, params: &Value| {
        Reply::of(gateway.rpc("a", "SendMessage", params.clone()).header("idempotency-key", key))
            .await
    };
    let ask = a2a_message("ask", json!({}));
    let (first, second) = tokio::join!(send("one", &ask), send("one", &ask));
    let (first, second) = (first.task(), second.task());
    assert_eq!((&first["id"], &first["contextId"]), (&second["id"], &second["contextId"]));
    let answer = message("Oslo", "taskId", &first["id"]);
    for _ in 0..2 {
        assert_eq!(
            send("two", &answer).await.task()["artifacts"][0]["parts"][0]["text"],
            "answer: Oslo"
        );
    }
    send("one", &answer).await.assert_refusal("idempotency_conflict", "another request");
    assert_eq!(agent.calls().len(), 2);
    assert_ne!(send("", &ask).await.task()["id"], send("", &ask).await.task()["id"]);
}

#[tokio::test]
async fn a_first_generation_client_finds_the_answer_or_the_error_in_the_status() {
    let (agent, gateway) = pair("").await;
    let params = |text| json!({"id": "T", "sessionId": "S", "message": {"role": "user", "parts": [{"text": text}]}});
    for (to, text, state, said) in [
        ("a", "hi", "completed", "echo: hi"),
        ("a", "ask", "input-required", "Which city?"),
        ("a", "Oslo", "completed", "answer: Oslo"),
        ("a", "reject", "failed", "on purpose"),
        ("none", "hi", "failed", "does not exist"),
    ] {
        let task = Reply::of(gateway.rpc(to, "tasks/send", params(text))).await.task();
        assert_eq!((&task["id"], &task["status"]["state"]), (&json!("T"), &json!(state)));
        assert!(
            task["status"]["message"]["parts"][0]["text"].as_str().unwrap().contains(said),
            "{task}"
        );
    }
    assert!(agent.calls().iter().all(|call| call.session() == "S"));

    let outer = Gateway::serve(&format!(
        "agents: [{{name: a, url: '{}/agents/a', dialect: '0.1'}}]",
        gateway.url
    ));
    assert_eq!(outer.ask("a", "think", true).await.text(), "thought");
    let events = Reply::of(gateway.rpc("a", "tasks/sendSubscribe", params("hi"))).await.frames();
    let first = &events[0]["result"];
    assert_eq!((&first["id"], &first["artifact"]["index"]), (&json!("T"), &json!(0)));
    let task = Reply::of(gateway.rpc("a", "tasks/get", json!({"id": "T"}))).await.task();
    assert_eq!(task["artifacts"][0]["parts"], json!([{"type": "text", "text": "echo: hi"}]));
}

#[tokio::test]
async fn a_vystak_agent_on_0_3_finds_the_answer_or_the_error_in_the_status() {
    let (_agent, gateway) = pair("").await;
    let message = json!({"messageId": "S", "contextId": "S", "parts": [{"text": "hi"}]});
    for (to, said) in [("a", "echo: hi"), ("none", "does not exist")] {
        let sent = gateway.rpc(to, "message/send", json!({ "message": message }));
        let status = Reply::of(sent).await.task()["status"].to_string();
        assert!(status.contains(said), "{status}");
    }
}

#[tokio::test]
async fn a_first_generation_task_id_that_is_used_again_mixes_nothing() {
    let (_agent, gateway) = pair("").await;
    let send = async |text: &str, session: &str| {
        let message = json!({"parts": [{ "text": text }]});
        let params = json!({"id": "T", "message": message, "metadata": {"sessionId": session}});
        let sent = gateway.rpc("a", "tasks/send", params).header("idempotency-key", text);
        Reply::of(sent).await.task()["status"].to_string()
    };
    send("one", "S").await;
    send("ask", "S").await;
    assert!(send("one", "S").await.contains("echo: one"));
    assert!(send("Oslo", "other").await.contains("not that of the task"));
}
