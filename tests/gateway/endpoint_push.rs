//! Push notifications of the A2A endpoint.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::support::server::Server;
use crate::support::*;

async fn allowing(webhook: &Server) -> (Agent, Gateway) {
    let keys = "keys: [{name: k, key: k}, {name: o, key: o}]";
    pair_with(&format!("push_allow: ['{}/hooks'], {keys}", webhook.url)).await
}

async fn call(gateway: &Gateway, method: &str, params: Value) -> Reply {
    Reply::of(gateway.rpc("a", method, params).bearer_auth("k")).await
}

fn with_webhook(text: &str, url: String) -> Value {
    let mut params = a2a_message(text, json!({}));
    let authentication = json!({"scheme": "Bearer", "credentials": "secret"});
    let config = json!({"url": url, "token": "t", "authentication": authentication});
    params["configuration"] =
        json!({"returnImmediately": true, "taskPushNotificationConfig": config});
    params
}

async fn until_posted(webhook: &Server, count: usize) {
    eventually("the webhook is called", async || webhook.posts().len() >= count).await;
}

#[tokio::test]
async fn only_allowed_urls_are_taken_and_nothing_runs_for_another() {
    let webhook = Server::start(|_| ().into_response()).await;
    let (agent, gateway) = allowing(&webhook).await;
    let elsewhere = with_webhook("hi", format!("{}/admin", webhook.url));
    call(&gateway, "SendMessage", elsewhere.clone())
        .await
        .assert_refusal("invalid_request", "push_allow");
    assert!(agent.calls().is_empty());
    let (_agent, without) = pair("").await;
    let in_v1 = without.rpc("a", "SendMessage", elsewhere.clone()).header("a2a-version", "1.0");
    assert_eq!(Reply::of(in_v1).await.error()["code"], -32003);
    assert!(call(&without, "SendMessage", elsewhere).await.task()["id"].is_string());
}

#[tokio::test]
async fn an_answer_with_one_webhook_too_many_is_refused_and_each_of_the_others_is_called() {
    let webhook = Server::start(|_| ().into_response()).await;
    let (agent, gateway) = allowing(&webhook).await;
    let id =
        call(&gateway, "SendMessage", a2a_message("ask", json!({}))).await.task()["id"].clone();
    for number in 0..10 {
        let config = json!({"taskId": id, "url": format!("{}/hooks/{number}", webhook.url)});
        call(&gateway, "CreateTaskPushNotificationConfig", config).await;
    }
    let mut answer = with_webhook("Oslo", format!("{}/hooks/10", webhook.url));
    answer["message"]["task_id"] = id;
    call(&gateway, "SendMessage", answer.clone()).await.assert_refusal("invalid_request", "10");
    assert_eq!(agent.calls().len(), 1);

    answer["configuration"].take();
    call(&gateway, "SendMessage", answer).await.task();
    until_posted(&webhook, 10).await;
    let paths = BTreeSet::from_iter(webhook.posts().iter().map(|post| post.uri.to_string()));
    assert_eq!(paths.len(), 10);
}

#[tokio::test]
async fn a_notification_outlives_a_crash_is_retried_and_follows_no_redirect() {
    let tries = AtomicUsize::new(0);
    let webhook = Server::start(move |_| match tries.fetch_add(1, SeqCst) {
        0 => (StatusCode::TEMPORARY_REDIRECT, [("location", "/elsewhere")]).into_response(),
        _ => ().into_response(),
    })
    .await;
    let (agent, mut gateway) = allowing(&webhook).await;
    let task =
        call(&gateway, "SendMessage", with_webhook("hold", format!("{}/hooks/1", webhook.url)))
            .await
            .task();
    agent.wait_for_calls(1).await;
    // A subscriber gets text only after the agent has named its task, which is then stored.
    let mut events = gateway
        .rpc("a", "SubscribeToTask", json!({"id": task["id"]}))
        .bearer_auth("k")
        .send()
        .await
        .unwrap();
    while !String::from_utf8_lossy(&events.chunk().await.unwrap().unwrap()).contains("wait") {}
    call(&gateway, "GetTask", json!({"id": task["id"]})).await;
    gateway.crash_and_restart();
    agent.release();

    until_posted(&webhook, 2).await;
    for post in webhook.posts() {
        assert_eq!((post.uri.path(), &post.body["task"]["id"]), ("/hooks/1", &task["id"]));
        assert_eq!(post.body["task"]["artifacts"][0]["parts"][0]["text"], "wait done");
        assert_eq!(post.headers["authorization"], "Bearer secret");
        assert_eq!(post.headers["x-a2a-notification-token"], "t");
    }
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn a_webhook_is_set_listed_and_deleted_by_the_tasks_owner_in_0_3() {
    let webhook = Server::start(|_| ().into_response()).await;
    let (_agent, gateway) = allowing(&webhook).await;
    let id =
        call(&gateway, "SendMessage", a2a_message("ask", json!({}))).await.task()["id"].clone();
    let method = |name| format!("tasks/pushNotificationConfig/{name}");
    for name in ["kept", "deleted"] {
        let config = json!({"id": name, "url": format!("{}/hooks/{name}", webhook.url)});
        let params = json!({"taskId": id, "pushNotificationConfig": config});
        let of_other = gateway.rpc("a", &method("set"), params.clone()).bearer_auth("o");
        assert_eq!(Reply::of(of_other).await.error()["code"], -32001);
        assert_eq!(call(&gateway, &method("set"), params.clone()).await.json()["result"], params);
    }
    call(&gateway, &method("delete"), json!({"id": id, "pushNotificationConfigId": "deleted"}))
        .await;
    let listed = call(&gateway, &method("list"), json!({ "id": id })).await.json();
    assert_eq!(listed["result"].as_array().unwrap().len(), 1);

    call(&gateway, "tasks/cancel", json!({ "id": id })).await.task();
    until_posted(&webhook, 1).await;
    let post = &webhook.posts()[0];
    assert_eq!(
        (post.uri.path(), &post.body["status"]["state"]),
        ("/hooks/kept", &json!("canceled"))
    );
}
