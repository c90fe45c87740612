//! The data directory.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// `tests/data/README.md` says what the archive holds.
#[tokio::test]
async fn a_format_1_store_opens_whole() {
    let data = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let dir = tempfile::tempdir().unwrap();
    let unpacked = Command::new("tar")
        .arg("-xzf")
        .arg(data.join("format-1.tar.gz"))
        .current_dir(&dir)
        .status();
    assert!(unpacked.unwrap().success());
    let ids: Value = std::fs::read_to_string(dir.path().join("ids.json")).unwrap().parse().unwrap();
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

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data");
    std::fs::create_dir(&data).unwrap();
    std::fs::write(data.join("format"), "2\n").unwrap();
    let output = Gateway::command(dir.path()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("it has format 2"), "{said}");
    assert_eq!(data.read_dir().unwrap().count(), 1);
}

/// A limit on the size of files stands in for the disk.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_turns_and_loses_nothing() {
    let (agent, mut gateway) = pair("").await;
    let set_room = |gateway: &Gateway, bytes| {
        let limits = Some((bytes, rlimit::INFINITY));
        rlimit::prlimit(gateway.pid() as i32, rlimit::Resource::FSIZE, limits, None).unwrap();
    };
    set_room(&gateway, 30_000);
    let mut answered = Vec::new();
    let refused = loop {
        let mut chat = Chat::default();
        let reply = chat.say(&gateway, &format!("chat {}", answered.len())).await;
        if reply.status != 200 {
            break reply;
        }
        answered.push((chat, reply.session().to_owned()));
    };
    refused.assert_error(503, "store_unavailable", "disk may be full");
    eventually("it is not ready", async || Reply::of(gateway.get("/ready")).await.status == 503)
        .await;
    let calls = agent.calls().len();
    gateway.ask("a", "hi", false).await.assert_error(503, "store_unavailable", "disk may be full");
    assert!(agent.calls().len() == calls && answered.len() > 10);

    set_room(&gateway, rlimit::INFINITY);
    eventually("it is ready", async || Reply::of(gateway.get("/ready")).await.status == 200).await;
    for _ in 0..2 {
        for (chat, session) in &mut answered {
            assert_eq!(chat.say(&gateway, "more").await.session(), session);
        }
        gateway.crash_and_restart();
    }
}
