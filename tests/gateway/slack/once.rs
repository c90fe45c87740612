//! One turn for each message, through repeats, reconnects, restarts and several gateways.

use super::*;

#[tokio::test]
async fn a_message_runs_once_through_repeats_reconnects_and_a_crash() {
    let (slack, agent, mut gateway) = workspace("agents: [a]").await;
    let first = mention("1.1", "one");
    for event in [&first, &message("1.1", "<@UBOT> one"), &first] {
        slack.event(event).await;
    }
    slack.frame(0, json!({"type": "disconnect", "reason": "refresh_requested"}));
    slack.connected(2).await;
    slack.frame(1, json!("not an envelope"));
    slack.envelope(1, "interactive", json!({"type": "block_actions"})).await;
    slack.state().sockets[1] = None;
    slack.connected(3).await;
    slack.event(&reply("1.1", "1.2", "hold")).await;
    slack.shows("1.1", "wait").await;
    gateway.crash_and_restart();
    slack.connected(4).await;
    for event in [first, reply("1.1", "1.2", "hold"), reply("1.1", "1.3", "three")] {
        slack.event(&event).await;
    }
    let texts = slack.answers("1.1", 2).await;
    assert!(texts.len() == 3 && texts[1].contains("Working…"), "{texts:?}");
    assert_eq!(heard(&agent), ["one", "hold", "three"]);
}

#[tokio::test]
async fn a_socket_takes_events_until_its_replacement_is_up_and_is_then_closed() {
    let (slack, _agent, _gateway) = workspace("agents: [a]").await;
    slack.frame(0, json!({"type": "disconnect", "reason": "warning"}));
    slack.event_on(0, &mention("1.1", "one")).await;
    assert_eq!(slack.answers("1.1", 1).await, ["echo: one"]);
    slack.connected(2).await;
    let closed = async || slack.state().sockets[0].as_ref().unwrap().is_closed();
    eventually("the first socket closes", closed).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn two_gateways_answer_once_and_in_order_and_say_when_the_store_is_down() {
    let (mut nats, slack) = (Nats::start(""), Slack::start().await);
    let agent = Agent::start(Kind::default()).await;
    let file = file(&slack, &agent, "agents: [a]") + &format!("gateway: {{store: '{}'}}", nats.url);
    let gateways = [(); 2].map(|()| Gateway::serve_with(&file, &TOKENS));
    let ready_is = async |status| {
        for gateway in &gateways {
            gateway.until_ready_is(status).await;
        }
    };
    ready_is(200).await;
    slack.connected(2).await;
    let first = mention("1.1", "hold");
    tokio::join!(slack.event_on(0, &first), slack.event_on(1, &first));
    slack.shows("1.1", "wait").await;
    for (socket, ts) in [(1, "1.2"), (0, "1.3"), (1, "1.4")] {
        slack.event_on(socket, &reply("1.1", ts, ts)).await;
    }
    // Events are taken in order, so these answers show that the replies are in line.
    for (socket, ts) in [(0, "2.1"), (1, "2.2")] {
        slack.event_on(socket, &mention(ts, "other")).await;
        slack.answers(ts, 1).await;
    }
    agent.release();
    assert_eq!(slack.answers("1.1", 4).await, ["wait done", "echo: 1.2", "echo: 1.3", "echo: 1.4"]);
    nats.down();
    ready_is(503).await;
    slack.event(&mention("3.1", "anyone?")).await;
    slack.event(&reply("1.1", "3.2", "anyone?")).await;
    slack.shows("3.1", "cannot use its session store").await;
    slack.shows("1.1", "cannot use its session store").await;
    assert_eq!(agent.calls().len(), 6);
}
