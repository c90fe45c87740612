//! Reloading and draining.

use crate::support::*;

const RELOADED: &str = "was reloaded";

#[tokio::test]
async fn a_reload_rebuilds_only_what_changed_and_streams_go_on() {
    let (a, gateway) = pair_with("").await;
    let b = Agent::start(Kind::default()).await;
    let open = Chat::default().open(&gateway, "hold").await;
    let cards = a.cards_served();
    let with_b = |settings| format!("{}- {{name: b, url: '{}'}}", config(settings, &a), b.url);
    gateway.reconfigure(&with_b(""), RELOADED).await;
    for model in ["a", "b"] {
        gateway.ask(model, "hi", false).await.text();
    }
    assert_eq!(a.cards_served(), cards);

    gateway.reconfigure("agents: [{name: a, ulr: x}]", "did you mean `url`").await;
    gateway.ask("b", "hi", false).await.text();

    let keys = "keys: [{name: k, key: secret, rate: 1/hour}]";
    let ask = async |model: &str| {
        Chat { model: model.into(), ..Chat::with("authorization", "Bearer secret") }
            .say(&gateway, "hi")
            .await
            .status
    };
    gateway.reconfigure(&with_b(keys), RELOADED).await;
    assert_eq!((gateway.ask("a", "hi", false).await.status, ask("a").await), (401, 200));
    gateway.reconfigure(&config(keys, &b), RELOADED).await;
    assert_eq!((ask("b").await, ask("a").await), (404, 429));

    let reloads = gateway.log().matches(RELOADED).count();
    gateway.signal("HUP");
    eventually("it reloads", async || gateway.log().matches(RELOADED).count() > reloads).await;
    a.release();
    assert_eq!(Reply::read(open).await.text(), "wait done");
}

#[tokio::test]
async fn a_drain_lets_open_turns_finish_and_refuses_new_ones() {
    let (agent, mut gateway) = pair_with("").await;
    let open = Chat::default().open(&gateway, "hold").await;
    gateway.signal("TERM");
    gateway.until_ready_is(503).await;
    gateway.ask("a", "hi", false).await.assert_error(503, "overloaded", "shutting down");
    assert_eq!(Reply::of(gateway.get("/health")).await.status, 200);
    agent.release();
    assert_eq!(Reply::read(open).await.text(), "wait done");
    gateway.exits().await;
    assert_eq!((agent.cancels(), gateway.log().matches("outcome=\"ok\"").count()), (0, 1));
}

#[tokio::test]
async fn at_the_deadline_turns_get_an_error_and_their_tasks_are_cancelled() {
    let (agent, mut gateway) = pair_with("drain_timeout: 200ms").await;
    let plain = tokio::spawn(Reply::of(Chat::of([user("hold")]).request(&gateway)));
    let streamed = Chat::default().open(&gateway, "hold").await;
    agent.wait_for_calls(2).await;
    gateway.signal("TERM");
    Reply::read(streamed).await.assert_error(200, "overloaded", "shutting down");
    let plain = plain.await.unwrap();
    assert_eq!((plain.status, plain.header("x-should-retry")), (503, "false"));
    gateway.exits().await;
    assert_eq!(agent.cancels(), 2);
}
