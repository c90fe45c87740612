//! Several gateways on one store in NATS.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::*;

async fn fleet<const N: usize>(store: &str) -> (Agent, [Gateway; N]) {
    fleet_with(store, "").await
}

/// `settings` are the agent's.
async fn fleet_with<const N: usize>(store: &str, settings: &str) -> (Agent, [Gateway; N]) {
    let agent = Agent::start(Kind::default()).await;
    let url = &agent.url;
    let config =
        format!("gateway: {{store: '{store}'}}\nagents: [{{name: a, url: '{url}', {settings}}}]");
    let gateways = [(); N].map(|()| Gateway::serve(&config));
    for gateway in &gateways {
        gateway.until_ready_is(200).await;
    }
    (agent, gateways)
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn conversations_alternate_between_gateways_and_of_two_racing_ones_one_forks() {
    let nats = Nats::start("");
    let (agent, gateways) = fleet::<3>(&nats.url).await;
    let converse = async |(n, mut chat): (usize, Chat)| {
        let first = chat.say(&gateways[n % 3], &format!("chat {n}")).await;
        for turn in 1..7 {
            let reply = chat.say(&gateways[(n + turn) % 3], "more").await;
            assert_eq!((reply.text(), reply.session()), ("echo: more".into(), first.session()));
        }
        chat
    };
    let kinds = [Chat::default(), Chat::with("x-chat-id", "c"), Chat::with("x-session-id", "s")];
    let chats = kinds.into_iter().chain(vec![Chat::default(); 20]);
    let chats = join_all(chats.enumerate().map(converse)).await;
    assert!(agent.calls().iter().all(|call| call.texts().len() == 1));

    for chat in &chats[3..] {
        let (mut left, mut right) = (chat.clone(), chat.clone());
        let replies =
            tokio::join!(left.say(&gateways[0], "left"), right.say(&gateways[1], "right"));
        let sources = HashSet::from([replies.0.source(), replies.1.source()]);
        assert_eq!(sources, HashSet::from(["transcript", "fork"]));
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_repeat_at_another_gateway_reads_the_first_turn() {
    let nats = Nats::start("");
    let (agent, [one, two]) = fleet(&nats.url).await;
    let keyed = |key: &str| Chat::with("idempotency-key", key);
    for n in 0..20 {
        let (mut left, mut right) = (keyed(&n.to_string()), keyed(&n.to_string()));
        let (left, right) = tokio::join!(left.say(&one, "hi"), right.say(&two, "hi"));
        assert_eq!((left.text(), left.json()), ("echo: hi".into(), right.json()));
    }
    assert_eq!(agent.calls().len(), 20);

    // Both are open while the turn runs, and its first caller has left.
    drop(keyed("held").open(&one, "hold").await);
    let repeat = keyed("held").open(&two, "hold").await;
    drop(Chat::with("x-stainless-retry-count", "0").open(&one, "hold on").await);
    let retry = Chat::with("x-stainless-retry-count", "1").open(&two, "hold on").await;
    (0..2).for_each(|_| agent.release());
    for response in [repeat, retry] {
        assert_eq!(Reply::read(response).await.text(), "wait done");
    }

    let large = "é".repeat(1_500_000);
    let (mut left, mut right) = (keyed("large"), keyed("large"));
    let replies = tokio::join!(left.say(&one, &large), right.say(&two, &large));
    for reply in [replies.0, replies.1, keyed("large").say(&two, &large).await] {
        assert!(reply.text() == format!("echo: {large}"));
    }
    assert_eq!((agent.calls().len(), agent.cancels()), (23, 0));
}

/// Afterwards NATS has all that the client sent, and the client all that NATS had for it.
async fn round_trip(client: &async_nats::Client) {
    client.request("$JS.API.INFO", "".into()).await.unwrap();
}

fn attempt(number: u32, stream: bool) -> Chat {
    let chat = Chat::with("x-stainless-retry-count", &number.to_string());
    Chat { stream, messages: vec![user("hold")], ..chat }
}

/// An attempt on a connection of its own, so that the test can see the gateway close it.
struct OpenAttempt(TcpStream);

impl OpenAttempt {
    /// A streamed attempt returns once it has the agent's first text.
    async fn send(gateway: &Gateway, number: u32, stream: bool) -> Self {
        let request = attempt(number, stream).request(gateway).build().unwrap();
        let body = std::str::from_utf8(request.body().unwrap().as_bytes().unwrap()).unwrap();
        let (address, length) = (gateway.url.trim_start_matches("http://"), body.len());
        let request = format!(
            "POST /v1/chat/completions HTTP/1.1\r\nhost: {address}\r\n\
             x-stainless-retry-count: {number}\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        let mut connection = TcpStream::connect(address).await.unwrap();
        connection.write_all(request.as_bytes()).await.unwrap();
        let mut received = Vec::new();
        while stream && !String::from_utf8_lossy(&received).contains("wait ") {
            let read = within_limit("text comes", connection.read_buf(&mut received)).await;
            assert!(read.unwrap() > 0, "{}", String::from_utf8_lossy(&received));
        }
        Self(connection)
    }

    /// Returns once the gateway has seen the client leave.
    async fn abandon(mut self) {
        self.0.shutdown().await.unwrap();
        // A reset closes it too.
        let _ = within_limit("the gateway closes", self.0.read_to_end(&mut Vec::new())).await;
    }
}

/// Two gateways. A held turn runs at the first, where attempt 0 has been abandoned, and attempt 1
/// reads it through the second.
async fn second_attempt(nats: &Nats, stream: bool) -> (Agent, [Gateway; 2], OpenAttempt) {
    let (agent, [one, two]) = fleet_with(&nats.url, "on_disconnect: finish").await;
    let first = OpenAttempt::send(&one, 0, stream).await;
    agent.wait_for_calls(1).await;
    first.abandon().await;

    // An attempt that is not streamed shows only by the request from one gateway to the other.
    let client = async_nats::connect(&nats.url).await.unwrap();
    let mut requests = client.subscribe("vystak.gateways.>").await.unwrap();
    round_trip(&client).await;
    let second = OpenAttempt::send(&two, 1, stream).await;
    within_limit("a gateway asks the other for the turn", requests.next()).await;
    (agent, [one, two], second)
}

/// Sends attempt 2, and lets the agent go on. Returns the answer and how often the agent ran.
async fn last_attempt(gateway: &Gateway, agent: &Agent, stream: bool) -> (String, usize) {
    let mut sending = Box::pin(attempt(2, stream).request(gateway).send());
    // Gives it time to find the turn still running. The result is the same if it comes later.
    let early = timeout(Duration::from_secs(1), &mut sending).await;
    // The second lets a wrong second run end too.
    (0..2).for_each(|_| agent.release());
    let response = match early {
        Ok(response) => response,
        Err(_) => within_limit("the last attempt is answered", sending).await,
    };
    (Reply::read(response.unwrap()).await.text(), agent.calls().len())
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn three_attempts_at_two_gateways_are_one_run() {
    let mut results = Vec::new();
    for (stream, last) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let nats = Nats::start("");
        let (agent, gateways, second) = second_attempt(&nats, stream).await;
        second.abandon().await;
        results.push(last_attempt(&gateways[last], &agent, stream).await);
    }
    assert_eq!(results, vec![("wait done".to_owned(), 1); 4]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_retry_takes_over_a_turn_that_was_read_through_a_killed_gateway() {
    let mut results = Vec::new();
    for stream in [false, true] {
        let nats = Nats::start("");
        let (agent, [one, mut two], _second) = second_attempt(&nats, stream).await;
        two.crash();
        results.push(last_attempt(&one, &agent, stream).await);
    }
    assert_eq!(results, vec![("wait done".to_owned(), 1); 2]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_retry_gets_the_result_of_a_turn_whose_reader_at_another_gateway_had_left() {
    let mut results = Vec::new();
    for (stream, last) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let nats = Nats::start("");
        let (agent, gateways, second) = second_attempt(&nats, stream).await;
        second.abandon().await;
        agent.release();
        eventually("the turn ends", async || gateways[0].metric("open_turns").await == Some(0.0))
            .await;
        results.push(last_attempt(&gateways[last], &agent, stream).await);
    }
    assert_eq!(results, vec![("wait done".to_owned(), 1); 4]);
}

/// Runs a chain of 40 responses, and checks that the last turn reads no more than the fifth.
/// `settings` are the agent's. `history` is what the agent must get with the last turn.
async fn assert_reads_do_not_grow(settings: &str, history: &[String]) {
    let nats = Nats::start("");
    let (agent, [gateway]) = fleet_with(&nats.url, settings).await;
    let client = async_nats::connect(&nats.url).await.unwrap();
    let mut reads = client.subscribe("$JS.API.STREAM.MSG.GET.KV_vystak_sessions").await.unwrap();
    round_trip(&client).await;
    let (mut previous, mut counts) = (Value::Null, Vec::new());
    for turn in 1..=40 {
        let body = json!({"input": format!("turn {turn}"), "previous_response_id": previous});
        let reply = gateway.respond(body).await;
        assert_eq!(reply.source(), if turn == 1 { "new" } else { "response" });
        previous = reply.json()["id"].take();
        round_trip(&client).await;
        // Tokio's budget would end the count early.
        let next_read = || tokio::task::unconstrained(reads.next()).now_or_never().flatten();
        counts.push(std::iter::from_fn(next_read).count());
    }
    assert_eq!(agent.last().history(), history);
    assert!(counts[1..].iter().sum::<usize>() > 0, "reads use another subject");
    assert!(counts[39] <= counts[4], "reads of each turn: {counts:?}");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn store_reads_do_not_grow_with_a_chain_of_responses() {
    assert_reads_do_not_grow("", &[]).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn store_reads_do_not_grow_with_a_chain_that_is_replayed_to_its_agent() {
    assert_reads_do_not_grow("history: replay", &echo_history(1..40)).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_background_response_is_read_and_cancelled_at_any_gateway() {
    let nats = Nats::start("");
    let (agent, [one, two]) = fleet(&nats.url).await;
    let id = one.respond(json!({"input": "hold", "background": true})).await.json()["id"].clone();
    let path = format!("/v1/responses/{}", id.as_str().unwrap());
    agent.wait_for_calls(1).await;
    assert_eq!(Reply::of(two.get(&path)).await.json()["status"], "in_progress");
    let cancelled = Reply::of(two.post(&format!("{path}/cancel"), &json!({}))).await;
    assert_eq!(cancelled.json()["status"], "cancelled");
    eventually("the task is cancelled", async || agent.cancels() == 1).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_session_waits_for_its_turn_at_another_gateway_until_that_one_dies() {
    let nats = Nats::start("");
    let (agent, [mut one, two]) = fleet(&nats.url).await;
    let named = || Chat::with("x-session-id", "s");
    let mut held = named();
    held.headers.push(("idempotency-key", "k".into()));
    let _open = held.clone().open(&one, "hold").await;
    let mut next = named();
    let (next, ()) = tokio::join!(next.say(&two, "next"), async {
        eventually("the turn waits", async || two.metric("open_turns").await == Some(1.0)).await;
        assert_eq!(two.ask("a", "other", false).await.text(), "echo: other");
        assert_eq!(agent.calls().len(), 2);
        one.crash();
    });
    assert_eq!(next.text(), "echo: next");
    Reply::read(held.open(&two, "hold").await).await.assert_error(502, "agent_failed", "stopped");
    assert_eq!(agent.calls().len(), 3);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn without_its_store_a_gateway_refuses_turns_and_then_recovers() {
    let mut nats = Nats::start("authorization { token: \"p@ss\" }");
    let (agent, [gateway]) = fleet(&nats.url.replace("//", "//p%40ss@")).await;
    let mut chat = Chat::default();
    let first = chat.say(&gateway, "one").await;
    nats.down();
    gateway.until_ready_is(503).await;
    chat.say(&gateway, "two").await.assert_error(503, "store_unavailable", "NATS");
    assert_eq!(agent.calls().len(), 1);

    let late =
        Gateway::serve(&config(&format!("store: '{}', nats: {{token: p@ss}}", nats.url), &agent));
    late.until_ready_is(503).await;
    nats.up();
    for gateway in [&gateway, &late] {
        gateway.until_ready_is(200).await;
    }
    assert_eq!(chat.send(&gateway).await.session(), first.session());
    assert_eq!(chat.say(&late, "three").await.session(), first.session());

    let wrong = Gateway::serve(&config(
        &format!("store: '{}'", nats.url.replace("//", "//secret@")),
        &agent,
    ));
    wrong.logs("authorization violation").await;
    assert!(!wrong.log().contains("secret"));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_lost_bucket_comes_back_and_one_without_limits_keeps_none() {
    let nats = Nats::start("");
    let (_agent, [gateway]) = fleet(&nats.url).await;
    gateway.ask("a", "hi", false).await.text();
    let context = async_nats::jetstream::new(async_nats::connect(&nats.url).await.unwrap());
    let found = async || {
        Some(context.get_stream("KV_vystak_sessions").await.ok()?.cached_info().config.clone())
    };
    let mut config = found().await.unwrap();
    context.delete_stream(&config.name).await.unwrap();
    eventually("it is back", async || found().await.as_ref() == Some(&config)).await;

    (config.max_bytes, config.max_age) = (-1, Duration::ZERO);
    context.update_stream(&config).await.unwrap();
    let (_agent, [later]) = fleet(&nats.url).await;
    later.ask("a", "hi", false).await.text();
    assert_eq!(found().await, Some(config));
}

/// Two-turn chats, each turn at the next gateway, until `stop`. Only a turn that may have begun
/// and then failed excuses a fork.
async fn load(urls: &[String], n: usize, turns: &AtomicUsize, stop: &AtomicBool) -> Vec<Chat> {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let (mut answered, mut chat, mut session) = (Vec::new(), Chat::default(), None);
    for turn in (n..).take_while(|_| !stop.load(SeqCst)) {
        chat.messages.push(user(&format!("{n} says {turn}")));
        let body = json!({"model": "a", "messages": chat.messages}).to_string();
        let request = http.post(format!("{}/v1/chat/completions", urls[turn % urls.len()]));
        let reply = match request.body(body).send().await {
            Ok(response) if response.status() == 200 => Reply::read(response).await,
            failed => {
                chat.messages.pop();
                session.take_if(|_| !failed.is_err_and(|error| error.is_connect()));
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        turns.fetch_add(1, SeqCst);
        assert_eq!(session.get_or_insert(reply.session().to_owned()), reply.session());
        chat.messages.push(assistant(&reply.text()));
        if chat.messages.len() == 4 {
            chat.extra = json!({"session": session.take()});
            answered.push(std::mem::take(&mut chat));
        }
    }
    answered
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn killing_a_gateway_and_then_a_node_under_load_loses_no_answered_conversation() {
    let mut nodes = Nats::cluster::<3>(CLUSTER_SERVER).await;
    let urls = nodes.each_ref().map(|node| node.url.clone()).join(",");
    let (agent, mut gateways) = fleet::<3>(&urls).await;
    let addresses = gateways.each_ref().map(|gateway| gateway.url.clone());
    let (turns, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let more_turns = async || {
        let before = turns.load(SeqCst);
        eventually("turns are answered", async || turns.load(SeqCst) > before + 100).await;
    };
    let client = async_nats::connect(&nodes[0].url).await.unwrap();
    let (context, mut leader) = (async_nats::jetstream::new(client), None);
    eventually("the sessions have a leader", async || {
        let sessions = context.get_stream("KV_vystak_sessions").await.ok();
        leader = sessions.and_then(|sessions| sessions.cached_info().cluster.clone()?.leader);
        leader.is_some()
    })
    .await;
    let leader = leader.unwrap();
    let (chats, ()) =
        tokio::join!(join_all((0..8).map(|n| load(&addresses, n, &turns, &stop))), async {
            more_turns().await;
            gateways[2].crash();
            more_turns().await;
            nodes.iter_mut().find(|node| node.url.ends_with(&leader[1..])).unwrap().down();
            more_turns().await;
            stop.store(true, SeqCst);
        });

    let mut chats = chats.concat();
    assert!(chats.len() > 30, "{}", chats.len());
    for (n, chat) in chats.iter_mut().enumerate() {
        gateways[n % 2].until_ready_is(200).await;
        let reply = chat.say(&gateways[n % 2], &format!("last {n}")).await;
        assert_eq!(
            (reply.source(), &json!(reply.session())),
            ("transcript", &chat.extra["session"])
        );
    }
    let said: HashSet<_> = agent.calls().iter().map(|call| call.texts().concat()).collect();
    assert_eq!(said.len(), agent.calls().len());
}
