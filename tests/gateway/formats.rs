//! What earlier builds have stored. `tests/data/README.md` says what the archives hold.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::slack::fake::{Slack, TOKENS};
use crate::slack::reply;
use crate::support::*;

fn unpack(name: &str) -> (TempDir, Value) {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data").join(name);
    let dir = tempfile::tempdir().unwrap();
    let unpacked = Command::new("tar").arg("-xzf").arg(archive).current_dir(&dir).status();
    assert!(unpacked.unwrap().success());
    let ids = std::fs::read_to_string(dir.path().join("ids.json")).unwrap().parse().unwrap();
    (dir, ids)
}

#[tokio::test]
async fn a_format_1_store_opens_whole() {
    let (dir, ids) = unpack("format-1.tar.gz");
    let agent = Agent::start(Kind::default()).await;
    let settings = format!("agents: [{{name: notes-agent, url: '{}'}}]", agent.url);
    std::fs::write(dir.path().join("vystak.yaml"), settings).unwrap();
    let gateway = Gateway::start_in(dir, &["serve"], &[]);

    let opening = |n: u32| {
        vec![system("Be brief."), user(&format!("note {n}")), assistant(&format!("Noted: {n}"))]
    };
    let window = (2..6).flat_map(|n| opening(10 + n).split_off(1));
    let chats = [
        ("transcript", Chat::of(opening(1))),
        ("chat", Chat { messages: opening(2), ..Chat::with("x-chat-id", "c") }),
        ("window", Chat::of([system("Be brief.")].into_iter().chain(window).collect::<Vec<_>>())),
    ];
    for (kind, chat) in chats {
        let reply = Chat { model: "notes-agent".into(), ..chat }.say(&gateway, "more").await;
        assert_eq!(reply.session(), ids[kind], "{kind}");
    }
    Chat { model: "notes-agent".into(), ..Chat::with("x-session-id", "named") }
        .say(&gateway, "more")
        .await;
    assert_eq!(agent.last().history(), ["user: note 3", "assistant: Noted: 3"]);
    for (field, n) in [("previous_response_id", 4), ("conversation", 5)] {
        let body = json!({"model": "notes-agent", "input": "more", field: ids[field]});
        assert_eq!(Reply::of(gateway.post("/v1/responses", &body)).await.source(), "response");
        assert_eq!(agent.last().history()[0], format!("user: note {n}"));
    }
}

#[tokio::test]
async fn format_1_tasks_messages_and_routes_open_whole() {
    let (dir, ids) = unpack("format-1-embedded.tar.gz");
    everything_goes_on(dir, &ids, "").await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_format_1_store_in_nats_opens_whole() {
    let (dir, ids) = unpack("format-1-nats.tar.gz");
    let nats = Nats::start_on(&dir.path().join("jetstream"));
    everything_goes_on(dir, &ids, &nats.url).await;
}

fn settings(slack: &Slack, agent: &Agent) -> String {
    let (url, api) = (&agent.url, &slack.url);
    format!(
        "gateway: {{limits: {{deliveries: 1}}}}
agents:
- {{name: a, url: '{url}'}}
- {{name: b, url: '{url}'}}
- {{name: box, mailbox: queue}}
- {{name: news, mailbox: topic}}
channels:
- {{type: chat, agents: [a]}}
- {{type: slack, config: {{api_url: '{api}/api/'}}, agents: [a, b]}}"
    )
}

async fn everything_goes_on(dir: TempDir, ids: &Value, store: &str) {
    let (slack, agent) = (Slack::start().await, Agent::start(Kind::default()).await);
    std::fs::write(dir.path().join("vystak.yaml"), settings(&slack, &agent)).unwrap();
    let env = [TOKENS[0], TOKENS[1], ("VYSTAK_GATEWAY_STORE", store)];
    let gateway = Gateway::start_in(dir, &["serve"], &env);
    let get =
        async |path: &str| Reply::of(gateway.get(&format!("/v1/messages{path}"))).await.json();
    let post = async |path: &str, body| {
        Reply::of(gateway.post(&format!("/v1/messages{path}"), &body)).await.json()
    };

    let mut chat = Chat::with("idempotency-key", "k");
    assert_eq!(chat.say(&gateway, "once").await.text(), "echo: once");
    assert!(agent.calls().is_empty());
    chat.headers.clear();
    assert_eq!(chat.say(&gateway, "more").await.session(), ids["session"]);
    let task = Reply::of(gateway.rpc("a", "GetTask", json!({"id": ids["task"]}))).await.task();
    assert_eq!(task["status"]["message"]["parts"][0]["text"], "Which city?");

    let repeat = json!({"to": "agent:box", "body": "again", "idempotency_key": "k"});
    assert_eq!(post("", repeat).await["id"], ids["first"]);
    post("", json!({"to": "agent:box", "body": "third", "thread_id": "t"})).await;
    for body in ["first", "second", "third"] {
        let got = get("?agent=box&limit=5&wait=50").await["data"].take();
        assert_eq!((&got[0]["body"], &got[1]), (&json!(body), &Value::Null));
        post(&format!("/{}/ack", got[0]["id"].as_str().unwrap()), json!({})).await;
    }
    assert_eq!(get("/dead").await["data"][0]["id"], ids["dead"]);
    assert_eq!(get("?correlation_id=c").await["data"][0]["body"]["error"]["code"], "dead");
    assert_eq!(get("?agent=news&consumer=old").await["data"], json!([]));
    assert_eq!(get("?agent=news&consumer=new").await["data"][0]["body"], "news");

    slack.connected(1).await;
    assert_eq!(slack.command("U1", "status").await, "This channel: `b`\nYour direct messages: `a`");
    assert_eq!(slack.command("U1", "unroute").await, "This channel: no agent");
    slack.event(&reply("1.1", "1.2", "still you")).await;
    assert_eq!(slack.answers("1.1", 1).await, ["echo: still you"]);
}
