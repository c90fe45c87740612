//! Under pressure, the key that holds the most pays. `noisy` causes the pressure, and `quiet` must
//! not notice it.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::limits::{connect, rest};
use crate::support::*;

const KEYS: &str = "keys: [{name: quiet, key: quiet, admin: true}, {name: noisy, key: noisy}]";

fn chat_of(key: &str) -> Chat {
    Chat::with("authorization", &format!("Bearer {key}"))
}

async fn post(gateway: &Gateway, key: &str, path: &str, body: Value) -> Reply {
    Reply::of(gateway.post(path, &body).bearer_auth(key)).await
}

async fn status_of(gateway: &Gateway, key: &str, path: &str, created: &Reply) -> u16 {
    let path = format!("{path}/{}", created.json()["id"].as_str().unwrap());
    Reply::of(gateway.get(&path).bearer_auth(key)).await.status
}

/// A gateway with a store of 8 MiB, the agent `a`, and the mailboxes `full` and `empty`.
async fn small_store() -> (Agent, Gateway) {
    let agent = Agent::start(Kind::default()).await;
    let config = config(&format!("{KEYS}, limits: {{store: 8MiB}}"), &agent);
    let mailboxes = "- {name: full, mailbox: queue}\n- {name: empty, mailbox: queue}";
    (agent, Gateway::serve(&(config + mailboxes)))
}

fn large_text() -> String {
    "x".repeat(100_000)
}

#[tokio::test]
async fn a_full_store_evicts_from_the_key_that_holds_the_most() {
    let (_agent, mut gateway) = small_store().await;
    let (mut old, mut young) = (chat_of("quiet"), chat_of("quiet"));
    old.say(&gateway, "one").await;
    let sessions = [old.say(&gateway, "two").await, young.say(&gateway, "first").await];
    let requests = |text: String| {
        [
            ("/v1/responses", json!({"model": "a", "input": "hi", "instructions": text})),
            ("/v1/conversations", json!({"items": [user(&text)]})),
        ]
    };
    for ((path, small), (_, large)) in requests("hi".into()).into_iter().zip(requests(large_text()))
    {
        let kept = post(&gateway, "quiet", path, small).await;
        let mut flood = Vec::new();
        for count in 0..100 {
            flood.push(post(&gateway, "noisy", path, large.clone()).await);
            if count == 50 {
                gateway.crash_and_restart();
            }
        }
        assert_eq!(status_of(&gateway, "noisy", path, &flood[0]).await, 404, "{path}");
        assert_eq!(status_of(&gateway, "noisy", path, &flood[99]).await, 200, "{path}");
        assert_eq!(status_of(&gateway, "quiet", path, &kept).await, 200, "{path}");
    }
    for (mut chat, before) in [old, young].into_iter().zip(sessions) {
        assert_eq!(chat.say(&gateway, "more").await.session(), before.session());
    }
}

#[tokio::test]
async fn idempotency_keys_are_refused_to_their_owner_and_never_dropped() {
    let (agent, gateway) = small_store().await;
    let ask = async |key: &str, name: usize, text: &str| {
        let mut chat = chat_of(key);
        chat.headers.push(("idempotency-key", name.to_string()));
        chat.say(&gateway, text).await
    };
    ask("quiet", 0, "pay").await.text();
    let mut accepted = 0;
    for name in 0..100 {
        match ask("noisy", name, &large_text()).await {
            reply if reply.status == 200 => accepted += 1,
            reply => reply.assert_error(429, "rate_limit_exceeded", "limits.store"),
        }
    }
    assert!((20..50).contains(&accepted), "{accepted}");
    ask("quiet", 0, "pay").await.text();
    ask("noisy", 0, &large_text()).await.text();
    assert_eq!(agent.calls().len(), accepted + 1);
    ask("quiet", 1, "pay again").await.text();
}

#[tokio::test]
async fn results_that_arrive_together_do_not_fill_the_store_for_another_key() {
    let (agent, gateway) = small_store().await;
    let ask = async |key: &str, name: usize, text: &str| {
        let mut chat = chat_of(key);
        chat.headers.push(("idempotency-key", name.to_string()));
        chat.say(&gateway, text).await
    };
    let held = format!("echo-later {}", large_text().repeat(3));
    let release = async {
        agent.wait_for_calls(30).await;
        (0..30).for_each(|_| agent.release());
    };
    let (replies, ()) =
        tokio::join!(join_all((0..30).map(|name| ask("noisy", name, &held))), release);
    assert!(replies.iter().all(|reply| reply.status == 200));
    let repeats = join_all((0..30).map(|name| ask("noisy", name, &held))).await;
    let dropped = Vec::from_iter(repeats.iter().filter(|reply| reply.status != 200));
    assert!((10..30).contains(&dropped.len()) && agent.calls().len() == 30, "{}", dropped.len());
    dropped[0].assert_error(409, "idempotency_conflict", "was run");
    ask("quiet", 0, "pay").await.text();
}

#[tokio::test]
async fn a_topics_copies_count_against_their_reader() {
    let keys = KEYS.replace("key: noisy", "key: noisy, acts_as: news");
    let gateway = Gateway::serve(&format!(
        "gateway: {{{keys}, limits: {{store: 8MiB}}}}\nagents: [{{name: news, mailbox: topic}}]"
    ));
    let message = json!({"to": "agent:news", "body": large_text().repeat(2)});
    assert_eq!(post(&gateway, "quiet", "/v1/messages", message.clone()).await.status, 202);
    for consumer in 0..60 {
        let receive = gateway.get(&format!("/v1/messages?consumer={consumer}"));
        assert_eq!(Reply::of(receive.bearer_auth("noisy")).await.status, 200);
    }
    assert_eq!(post(&gateway, "quiet", "/v1/messages", message).await.status, 202);
}

#[tokio::test]
async fn one_keys_messages_do_not_fill_the_store_for_another() {
    let (_agent, gateway) = small_store().await;
    let send = async |key, to: &str, body: String| {
        post(&gateway, key, "/v1/messages", json!({"to": to, "body": body})).await
    };
    let first = send("noisy", "agent:full", large_text()).await;
    for _ in 0..100 {
        send("noisy", "agent:full", large_text()).await;
    }
    send("noisy", "agent:full", "x".into()).await.assert_error(429, "mailbox_full", "limits.store");
    assert_eq!(send("quiet", "agent:empty", large_text()).await.status, 202);
    assert_eq!(status_of(&gateway, "noisy", "/v1/messages", &first).await, 200);
}

#[tokio::test]
async fn one_key_cannot_take_every_open_turn() {
    let (_agent, gateway) = pair_with(&format!("{KEYS}, limits: {{open_turns: 10}}")).await;
    let mut open = Vec::new();
    for _ in 0..9 {
        open.push(chat_of("noisy").open(&gateway, "hold").await);
    }
    assert!(open.iter().all(|reply| reply.status() == 200));
    chat_of("noisy").say(&gateway, "hi").await.assert_error(503, "overloaded", "limits.open_turns");
    chat_of("quiet").say(&gateway, "hi").await.text();
}

#[tokio::test]
async fn with_every_connection_taken_another_key_and_the_status_routes_are_served() {
    let (_agent, gateway) = pair_with(&format!("{KEYS}, limits: {{connections: 10}}")).await;
    let poll =
        "GET /v1/messages?wait=60 HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer noisy\r\n\r\n";
    let mut polls = Vec::new();
    for _ in 0..10 {
        polls.push(Box::pin(rest(connect(&gateway, poll).await)));
    }
    let (refused, _, _waiting) = futures_util::future::select_all(polls).await;
    assert!(refused.contains(" 503 ") && refused.contains("limits.connections"), "{refused}");
    let _silent = [connect(&gateway, "").await, connect(&gateway, "").await];
    chat_of("quiet").say(&gateway, "hi").await.text();
    for path in ["/health", "/ready", "/metrics"] {
        assert_eq!(Reply::of(gateway.get(path).bearer_auth("noisy")).await.status, 200, "{path}");
    }
}
