//! The data directory.

use crate::support::*;

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let data = dir.path().join("data");
    std::fs::create_dir(&data).unwrap();
    std::fs::write(data.join("format"), "3\n").unwrap();
    let output = Gateway::command(dir.path()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && said.contains("it has format 3"), "{said}");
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
    gateway.until_ready_is(503).await;
    let calls = agent.calls().len();
    gateway.ask("a", "hi", false).await.assert_error(503, "store_unavailable", "disk may be full");
    assert!(agent.calls().len() == calls && answered.len() > 10);

    set_room(&gateway, rlimit::INFINITY);
    gateway.until_ready_is(200).await;
    for _ in 0..2 {
        for (chat, session) in &mut answered {
            assert_eq!(chat.say(&gateway, "more").await.session(), session);
        }
        gateway.crash_and_restart();
    }
}
