//! Turns that outlive a connection: the client's, the agent's, or the gateway's own life.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::model::{Model, Step};
use crate::support::server::{Server, events};
use crate::support::*;

fn events_in(stream: &str) -> Vec<Value> {
    let whole = &stream[..stream.rfind("\n\n").unwrap_or(0)];
    whole
        .lines()
        .filter_map(|line| line.strip_prefix("data: "))
        .map(|it| it.parse().unwrap())
        .collect()
}

fn deltas(events: &[Value]) -> String {
    let is_text = |event: &&Value| event["type"] == "response.output_text.delta";
    events.iter().filter(is_text).map(|event| event["delta"].as_str().unwrap()).collect()
}

/// Starts a background stream, and leaves it once it has shown `words`.
async fn read_until(gateway: &Gateway, input: &str, words: &str) -> (String, Vec<Value>) {
    let body = json!({"model": "a", "input": input, "background": true, "stream": true});
    let (mut response, mut text) =
        (gateway.post("/v1/responses", &body).send().await.unwrap(), String::new());
    while !text.contains(words) {
        text += str::from_utf8(&response.chunk().await.unwrap().unwrap()).unwrap();
    }
    let events = events_in(&text);
    (format!("/v1/responses/{}", events[0]["response"]["id"].as_str().unwrap()), events)
}

async fn resume(gateway: &Gateway, path: &str, seen: &[Value]) -> Vec<Value> {
    let after = seen.last().map(|event| format!("&starting_after={}", event["sequence_number"]));
    let reply =
        Reply::of(gateway.get(&format!("{path}?stream=true{}", after.unwrap_or_default()))).await;
    [seen, &events_in(&reply.body)].concat()
}

#[track_caller]
fn assert_whole(events: &[Value], text: &str, last: &str) {
    let numbers = events.iter().map(|event| event["sequence_number"].as_u64().unwrap());
    assert!(numbers.eq(0..events.len() as u64), "{events:#?}");
    assert_eq!((&*deltas(events), &events.last().unwrap()["type"]), (text, &json!(last)));
}

#[tokio::test]
async fn a_background_stream_resumes_at_any_event_while_it_runs_and_afterwards() {
    let (agent, gateway) = pair_with("keep_alive: 1s").await;
    let (path, seen) = read_until(&gateway, "hold", "wait \"}\n\n: keep-alive").await;
    let release = async {
        eventually("it is read", async || gateway.metric("open_connections").await >= Some(2.0))
            .await;
        agent.release();
    };
    let (all, ()) = tokio::join!(resume(&gateway, &path, &seen), release);
    assert_whole(&all, "wait done", "response.completed");
    for count in 0..=all.len() {
        assert_eq!(resume(&gateway, &path, &all[..count]).await, all);
    }

    let (path, failed) = read_until(&gateway, "garbage", "response.failed").await;
    assert_eq!(resume(&gateway, &path, &failed[..5]).await, failed);
    let plain = gateway.respond(json!({"input": "hi"})).await.json();
    let refused =
        gateway.get(&format!("/v1/responses/{}?stream=true", plain["id"].as_str().unwrap()));
    Reply::of(refused).await.assert_error(400, "invalid_request", "background");
}

#[tokio::test]
async fn a_background_response_goes_on_after_a_crash_or_a_restart_in_its_session() {
    for crashes in [true, false] {
        let (agent, mut gateway) = pair_with("drain_timeout: 1ms").await;
        let (path, seen) = read_until(&gateway, "hold", "wait \"}\n\n").await;
        if !crashes {
            gateway.signal("TERM");
            gateway.exits().await;
        }
        gateway.crash_and_restart();
        let running = Reply::of(gateway.get(&path)).await.json();
        assert_eq!(running["status"], "in_progress");
        agent.release();
        let all = resume(&gateway, &path, &seen).await;
        assert_whole(&all, "wait done", "response.completed");
        assert_eq!(resume(&gateway, &path, &[]).await, all);

        let next =
            gateway.respond(json!({"input": "more", "previous_response_id": running["id"]})).await;
        let calls = agent.calls();
        assert_eq!((next.source(), calls.len(), agent.cancels()), ("response", 2, 0));
        assert_eq!((calls[1].session(), calls[1].texts()), (calls[0].session(), vec!["more"]));
    }
}

#[tokio::test]
async fn what_cannot_be_reattached_fails_and_is_not_sent_again() {
    let (agent, mut gateway) = pair("").await;
    let (path, seen) = read_until(&gateway, "hold", "wait \"}\n\n").await;
    gateway.crash_and_restart();
    agent.forget_tasks();
    assert_whole(&resume(&gateway, &path, &seen).await, "wait ", "response.failed");
    assert_eq!(
        (&Reply::of(gateway.get(&path)).await.json()["status"], agent.calls().len()),
        (&json!("failed"), 1)
    );

    let model =
        Model::start("openai", [Step::Call(vec![("ask_b", json!({"question": "hold"}))])]).await;
    let hosted = model.config("subagents: [b]");
    let mut gateway = Gateway::serve(&format!("{hosted}- {{name: b, url: '{}'}}\n", agent.url));
    let (path, seen) = read_until(&gateway, "Go", "Asking b\\n\"}\n\n").await;
    gateway.crash_and_restart();
    assert_whole(&resume(&gateway, &path, &seen).await, "On it.", "response.failed");
}

#[tokio::test]
async fn a_task_goes_on_after_a_crash_and_can_still_be_cancelled() {
    let (agent, mut gateway) = pair("").await;
    let mut tasks = Vec::new();
    for _ in 0..2 {
        let mut params = a2a_message("hold", json!({}));
        params["configuration"] = json!({"returnImmediately": true});
        let id =
            json!({"id": Reply::of(gateway.rpc("a", "SendMessage", params)).await.task()["id"]});
        let mut stream = gateway.rpc("a", "SubscribeToTask", id.clone()).send().await.unwrap();
        while !str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap().contains("wait") {}
        tasks.push(id);
    }
    // The store writes in order, so after this turn it has the ids of both tasks.
    gateway.ask("a", "hi", false).await.text();
    gateway.crash_and_restart();
    let call = async |method, at: usize| {
        Reply::of(gateway.rpc("a", method, tasks[at].clone())).await.task()
    };
    assert_eq!(call("CancelTask", 1).await["status"]["state"], "TASK_STATE_CANCELED");
    eventually("the agent is told", async || agent.cancels() == 1).await;
    assert_eq!(call("GetTask", 0).await["status"]["state"], "TASK_STATE_WORKING");
    agent.release();
    eventually("it ends", async || {
        call("GetTask", 0).await["status"]["state"] == "TASK_STATE_COMPLETED"
    })
    .await;
    assert_eq!(call("GetTask", 0).await["artifacts"][0]["parts"][0]["text"], "wait done");
    assert_eq!(agent.calls().len(), 3);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn another_gateway_resumes_the_stream_and_takes_the_turn_over_once() {
    let (nats, agent) = (Nats::start(""), Agent::start(Kind::default()).await);
    let [mut first, second, third] =
        [(); 3].map(|()| Gateway::serve(&config(&format!("store: '{}'", nats.url), &agent)));
    for gateway in [&first, &second, &third] {
        gateway.until_ready_is(200).await;
    }
    let (path, seen) = read_until(&first, "hold", "wait \"}\n\n").await;
    let relayed = second.get(&format!("{path}?stream=true")).send().await.unwrap();
    first.crash();
    let mut relayed = events_in(&relayed.text().await.unwrap());
    let lost = relayed.pop().unwrap();
    assert_eq!(
        (&lost["type"], &lost["sequence_number"], &relayed),
        (&json!("error"), &Value::Null, &seen)
    );

    agent.release();
    let (here, there) = tokio::join!(resume(&second, &path, &seen), resume(&third, &path, &[]));
    assert_whole(&here, "wait done", "response.completed");
    assert_eq!((here, agent.calls().len()), (there, 1));
}

#[tokio::test]
async fn after_a_cut_stream_a_silent_task_has_its_whole_timeout() {
    let (agent, gateway) = pair("").await;
    let silence = async {
        tokio::time::sleep(Duration::from_secs(13)).await;
        agent.release();
    };
    let (reply, ()) = tokio::join!(gateway.ask("a", "silent", true), silence);
    assert_eq!(
        (reply.text(), agent.calls().len(), agent.cancels()),
        ("half and the rest".into(), 1, 0)
    );
}

#[tokio::test]
async fn a_turn_outlasts_an_outage_of_the_proxy_before_its_agent() {
    let back_at = std::time::Instant::now() + Duration::from_secs(13);
    let working = json!({"result": {"taskId": "t", "status": {"state": "working"}}});
    let done = json!({"id": "t", "status": {"state": "completed"}, "artifacts": [{"parts": [{"text": "Done."}]}]});
    let agent = Server::start(move |request| match request.body["method"].as_str() {
        Some("SendStreamingMessage") => {
            let start = stream::iter([Ok(format!("data: {working}\n\n"))]);
            let cut = stream::once(tokio::time::sleep(Duration::from_millis(200)));
            let body = Body::from_stream(start.chain(cut.map(|()| Err("cut"))));
            ([("content-type", "text/event-stream")], body).into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
        _ if std::time::Instant::now() < back_at => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        _ => axum::Json(json!({ "result": done })).into_response(),
    });
    let gateway = Gateway::serve(&format!("agents: [{{name: a, url: '{}'}}]", agent.await.url));
    assert_eq!(gateway.ask("a", "Go", false).await.text(), "Done.");
}

#[tokio::test]
async fn a_subscription_stands_in_for_an_agent_that_cannot_be_polled() {
    let artifact = |text| json!({"artifactId": "0", "parts": [{"text": text}]});
    let chunk = move |text| json!({"taskId": "t", "artifact": artifact(text), "append": true});
    let agent = Server::start(move |request| match request.body["method"].as_str() {
        Some("SendStreamingMessage") => events(&[chunk("one ")]),
        Some("SubscribeToTask") => events(&[
            json!({"task": {"id": "t", "status": {"state": "working"}, "artifacts": [artifact("one two ")]}}),
            chunk("three"),
            json!({"taskId": "t", "status": {"state": "completed"}}),
        ]),
        _ => StatusCode::NOT_FOUND.into_response(),
    });
    let gateway = Gateway::serve(&format!("agents: [{{name: a, url: '{}'}}]", agent.await.url));
    for stream in [true, false] {
        assert_eq!(gateway.ask("a", "Go", stream).await.text(), "one two three");
    }
}
