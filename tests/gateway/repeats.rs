//! "Runs once", when the client sends a request again.

use serde_json::json;

use crate::support::*;

fn keyed(key: &str, text: &str) -> Chat {
    Chat { messages: vec![user(text)], ..Chat::with("idempotency-key", key) }
}

fn attempt(number: u32, text: &str) -> Chat {
    Chat {
        messages: vec![user(text)],
        ..Chat::with("x-stainless-retry-count", &number.to_string())
    }
}

/// Sends the request, and leaves once the agent has it.
async fn abandon(chat: Chat, gateway: &Gateway, agent: &Agent) {
    let calls = agent.calls().len();
    let request = tokio::spawn(chat.request(gateway).send());
    agent.wait_for_calls(calls + 1).await;
    request.abort();
    assert!(request.await.is_err());
}

#[tokio::test]
async fn one_key_is_one_run_at_once_later_and_after_a_restart() {
    let (agent, mut gateway) = pair("").await;
    for stream in [false, true] {
        let chat = Chat { stream, ..keyed(&format!("k-{stream}"), "hold") };
        let racing: Vec<_> =
            (0..5).map(|_| tokio::spawn(Reply::of(chat.request(&gateway)))).collect();
        agent.wait_for_calls(1 + usize::from(stream)).await;
        agent.release();
        let mut replies = futures_util::future::try_join_all(racing).await.unwrap();
        gateway.crash_and_restart();
        replies.push(Reply::of(chat.request(&gateway)).await);
        for reply in &replies {
            assert_eq!((&*reply.text(), reply.session()), ("wait done", replies[0].session()));
            assert_eq!(reply.frames()[0]["id"], replies[0].frames()[0]["id"]);
        }
    }
    keyed("k-true", "another").send(&gateway).await.assert_error(
        409,
        "idempotency_conflict",
        "new key",
    );
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn a_key_repeats_a_failure_unless_the_agent_never_got_the_message() {
    let (agent, mut gateway) = pair("").await;
    for _ in 0..2 {
        keyed("failed", "fail").send(&gateway).await.assert_error(
            502,
            "agent_failed",
            "on purpose",
        );
        keyed("refused", "http 401").send(&gateway).await.assert_error(502, "agent_failed", "401");
    }
    assert_eq!(agent.calls().len(), 3);
    for (first, second) in [
        (keyed("crashed", "hold"), keyed("crashed", "hold")),
        (attempt(0, "hold"), attempt(1, "hold")),
    ] {
        abandon(first, &gateway, &agent).await;
        gateway.crash_and_restart();
        let reply = Reply::of(second.request(&gateway)).await;
        reply.assert_error(502, "agent_failed", "gateway stopped");
        assert_eq!(reply.header("x-should-retry"), "false");
    }
    assert_eq!(agent.calls().len(), 5);
}

#[tokio::test]
async fn a_repeated_background_response_is_the_same_response() {
    let (agent, gateway) = pair("").await;
    let body = json!({"model": "a", "input": "hold", "background": true});
    let send = async || {
        Reply::of(gateway.post("/v1/responses", &body).header("idempotency-key", "k")).await
    };
    assert_eq!(send().await.json()["id"], send().await.json()["id"]);
    agent.wait_for_calls(1).await;
    assert_eq!(agent.calls().len(), 1);
}

#[tokio::test]
async fn a_retry_takes_over_a_running_turn_from_its_start() {
    let (agent, gateway) = pair("").await;
    abandon(Chat { stream: true, ..attempt(0, "mute") }, &gateway, &agent).await;
    let retry =
        tokio::spawn(Reply::of(Chat { stream: true, ..attempt(1, "mute") }.request(&gateway)));
    // Past the grace of the first attempt.
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    agent.release();
    agent.release();
    assert_eq!(retry.await.unwrap().text(), "wait done");
    assert_eq!((agent.calls().len(), agent.cancels()), (1, 0));
}

#[tokio::test]
async fn a_retry_gets_the_result_or_the_cancellation_of_its_abandoned_turn() {
    let (agent, gateway) = pair("").await;
    abandon(attempt(0, "hold 1"), &gateway, &agent).await;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    agent.release();
    let taken = attempt(1, "hold 1").send(&gateway).await;
    assert_eq!((&*taken.text(), agent.calls().len()), ("wait done", 1));
    agent.release();
    assert_ne!(attempt(2, "hold 1").send(&gateway).await.session(), taken.session());

    abandon(attempt(0, "hold 2"), &gateway, &agent).await;
    eventually("the task is cancelled", async || agent.cancels() == 1).await;
    for number in [1, 2] {
        attempt(number, "hold 2").send(&gateway).await.assert_error(
            502,
            "agent_failed",
            "cancelled",
        );
    }
    assert_eq!(agent.calls().len(), 3);
}

#[tokio::test]
async fn equal_requests_of_strangers_each_run() {
    let (agent, gateway) = pair("").await;
    let answered = attempt(0, "hi").send(&gateway).await;
    assert_ne!(attempt(1, "hi").send(&gateway).await.session(), answered.session());

    let reading =
        Chat { stream: true, ..attempt(0, "hold") }.request(&gateway).send().await.unwrap();
    let other = Chat { stream: true, ..attempt(1, "hold") }.request(&gateway).send().await.unwrap();
    assert_ne!(reading.headers()["x-session-id"], other.headers()["x-session-id"]);

    abandon(attempt(0, "hold"), &gateway, &agent).await;
    let mut another_user = attempt(1, "hold");
    another_user.headers.push(("x-user-id", "bob".into()));
    abandon(another_user, &gateway, &agent).await;
    abandon(attempt(0, "hold"), &gateway, &agent).await;
    assert_eq!(agent.calls().len(), 7);
}
