//! Finding an agent's dialect, and following its task.

use serde_json::json;

use crate::support::*;

fn gateway_for(url: &str) -> Gateway {
    Gateway::start(&["serve", "--agent", &format!("a={url}")])
}

#[tokio::test]
async fn every_dialect_works_with_or_without_a_card_or_a_stream() {
    for version in ["1.0", "0.3", "0.1"] {
        for (streams, card) in [(true, true), (true, false), (false, true), (false, false)] {
            let kind = Kind { version, streams, card: card.then(|| json!({})), path: "/rpc" };
            let agent = Agent::start(kind).await;
            let gateway = gateway_for(&format!("{}{}", agent.url, if card { "" } else { "/rpc" }));
            let mut chat = Chat { stream: true, ..Chat::default() };
            assert_eq!(chat.say(&gateway, "ask").await.text(), "Which city?");
            let reply = chat.say(&gateway, "Oslo").await;
            assert_eq!(reply.text(), "answer: Oslo", "{version} {streams} {card}");
            assert_eq!(chat.say(&gateway, "hi").await.text(), "echo: hi");
            assert_eq!(agent.calls().len(), 3);
            let params = agent.last().params;
            assert_eq!(params["metadata"]["sessionId"], reply.session());
            assert_eq!(params["message"]["metadata"]["sessionId"], reply.session());
            let (part, context) = match version {
                "1.0" => (json!({"text": "hi"}), &params["message"]["contextId"]),
                "0.3" => (json!({"kind": "text", "text": "hi"}), &params["message"]["contextId"]),
                _ => (json!({"type": "text", "text": "hi"}), &params["sessionId"]),
            };
            assert_eq!(
                (&params["message"]["parts"], context),
                (&json!([part]), &json!(reply.session()))
            );
        }
    }
}

#[tokio::test]
async fn an_early_vystak_agent_is_found_from_its_base_url_its_endpoint_or_its_card() {
    let card =
        json!({"protocolVersion": null, "url": "http://localhost:8000", "models": ["vystak/w"]});
    let agent =
        Agent::start(Kind { version: "0.1", card: Some(card), path: "/a2a", ..Kind::default() })
            .await;
    for path in ["", "/a2a", "/.well-known/agent.json"] {
        let gateway = gateway_for(&format!("{}{path}", agent.url));
        assert_eq!(gateway.ask("a", "hi", true).await.text(), "echo: hi", "{path}");
    }
}

#[tokio::test]
async fn a_tenant_and_configured_headers_are_sent_but_not_the_clients() {
    let entry = |binding| json!({"url": "/", "protocolBinding": binding, "protocolVersion": "1.0", "tenant": "t"});
    let card = json!({"supportedInterfaces": [entry("GRPC"), entry("JSONRPC")]});
    let agent = Agent::start(Kind { card: Some(card), ..Kind::default() }).await;
    let gateway = Gateway::serve(&format!(
        "agents: [{{name: a, url: '{}', headers: {{X-Token: t1}}}}]",
        agent.url
    ));
    Chat::with("authorization", "Bearer mine").say(&gateway, "hi").await.text();
    let call = agent.last();
    assert_eq!(call.params["tenant"], "t");
    assert_eq!(call.headers["x-token"], "t1");
    assert!(!call.headers.contains_key("authorization"));
}

#[tokio::test]
async fn an_agent_that_starts_late_works_and_the_failed_turn_costs_no_session() {
    let early = Agent::start(Kind::default()).await;
    let (socket, url) = Agent::reserve();
    let gateway = Gateway::start(&[
        "serve",
        "--agent",
        &format!("a={}", early.url),
        "--agent",
        &format!("late={url}"),
    ]);
    let mut chat = Chat::default();
    let first = chat.say(&gateway, "hi").await;
    chat.model = "late".into();
    let down = chat.say(&gateway, "again").await;
    down.assert_error(502, "agent_unreachable", "refused");
    assert_eq!(down.header("x-should-retry"), "");
    let _late = Agent::start_on(socket, Kind::default());
    let up = chat.send(&gateway).await;
    assert_eq!((up.text().as_str(), up.session()), ("echo: again", first.session()));
}

#[tokio::test]
async fn a_polled_agent_still_streams() {
    let agent = Agent::start(Kind { streams: false, ..Kind::default() }).await;
    let gateway = gateway_for(&agent.url);
    let response = Chat::default().open(&gateway, "hold").await;
    agent.release();
    let deltas = Reply::read(response).await.frames();
    let delta = |at: usize| deltas[at]["choices"][0]["delta"]["content"].clone();
    assert_eq!([delta(0), delta(1)], ["wait ", "done"]);
}

#[tokio::test]
async fn a_lost_stream_is_recovered_by_polling() {
    let (agent, gateway) = pair("").await;
    for stream in [true, false] {
        assert_eq!(gateway.ask("a", "cut", stream).await.text(), "half and the rest");
    }
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn a_question_that_the_agent_has_forgotten_starts_a_new_task() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::default();
    chat.say(&gateway, "ask").await;
    agent.forget_tasks();
    assert_eq!(chat.say(&gateway, "Oslo").await.text(), "echo: Oslo");
}

#[tokio::test]
async fn a_client_that_stops_reading_stalls_its_own_agent_stream_only() {
    let (agent, gateway) = pair("").await;
    let stalled = Chat::default().open(&gateway, "flood").await;
    let mut before = 0;
    eventually("the flood stalls", async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        std::mem::replace(&mut before, agent.flooded()) == agent.flooded()
    })
    .await;
    // Unpaced, it would have run into the answer's limit and been cancelled.
    assert_eq!(agent.cancels(), 0);
    assert_eq!(gateway.ask("a", "hi", true).await.text(), "echo: hi");
    drop(stalled);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_does_not_change_how_an_agent_is_called() {
    let (agent, gateway) = pair("").await;
    let turns = (0..16).map(async |_| {
        for _ in 0..50 {
            assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
        }
    });
    futures_util::future::join_all(turns).await;
    assert_eq!(gateway.ask("a", "think", false).await.field("reasoning_content"), "beforeafter");
    assert!(agent.calls().iter().all(|call| call.streamed));
}

#[tokio::test]
async fn stream_false_asks_for_one_reply_whatever_the_caller_wants() {
    let (agent, gateway) = pair("stream: false").await;
    for stream in [false, true] {
        assert_eq!(gateway.ask("a", "hi", stream).await.text(), "echo: hi");
        let call = agent.last();
        assert!(!call.streamed && call.params["configuration"]["returnImmediately"] != true);
    }
}
