//! Faults under load. After each, the gateway is at rest again. It reads `/proc`.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::limits::{connect, rest};
use crate::support::*;

/// Far above what an allocator keeps, and below what these faults would leak.
const SLACK_KIB: usize = 48 * 1024;

fn sockets(gateway: &Gateway) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", gateway.pid())).unwrap();
    let targets = files.filter_map(|file| file.ok()?.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

fn memory_kib(gateway: &Gateway) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

struct Rest {
    sockets: usize,
    memory_kib: usize,
}

impl Rest {
    async fn of(gateway: &Gateway) -> Self {
        gateway.ask("a", "hi", true).await.text();
        Self { sockets: sockets(gateway), memory_kib: memory_kib(gateway) }
    }

    async fn returns(&self, gateway: &mut Gateway) {
        // Closes the test's own idle connections.
        gateway.http = reqwest::Client::builder().no_proxy().build().unwrap();
        for gauge in ["open_turns", "open_streams"] {
            eventually(gauge, async || gateway.metric(gauge).await == Some(0.0)).await;
        }
        eventually("its sockets close", async || sockets(gateway) <= self.sockets).await;
        assert_eq!(gateway.ask("a", "hi", true).await.text(), "echo: hi");
        eventually("its memory returns", async || {
            memory_kib(gateway) < self.memory_kib + SLACK_KIB
        })
        .await;
        assert!(!gateway.log().contains("panicked"));
    }
}

#[tokio::test]
async fn agents_that_reset_stall_flood_or_babble() {
    let agent = Agent::start(Kind::default()).await;
    let settings = config("limits: {agent_event: 2MiB, answer: 2MiB}", &agent);
    let mut gateway =
        Gateway::serve(&format!("{settings}- {{name: brief, url: '{}', timeout: 1s}}", agent.url));
    let rest = Rest::of(&gateway).await;
    let faults = [
        ("a", "vanish", "agent_failed"),
        ("brief", "hold", "agent_timeout"),
        ("a", "flood", "agent_protocol_error"),
        ("a", "endless", "agent_protocol_error"),
        ("a", "binary", "agent_protocol_error"),
    ];
    for (model, fault, code) in faults {
        for _ in 0..if matches!(fault, "flood" | "endless") { 8 } else { 1 } {
            let turns = [true, false, true, false].map(|stream| gateway.ask(model, fault, stream));
            assert!(
                join_all(turns).await.iter().all(|reply| reply.error()["code"] == code),
                "{fault}"
            );
        }
        rest.returns(&mut gateway).await;
    }
}

#[tokio::test]
async fn clients_that_stall_stop_reading_or_vanish() {
    let (agent, mut gateway) =
        pair_with("limits: {header_time: 3s, body_time: 1s, write_time: 2s}").await;
    let at_rest = Rest::of(&gateway).await;
    let post = |body: &str, len| {
        format!(
            "POST /v1/chat/completions HTTP/1.1\r\nHost: g\r\nContent-Length: {len}\r\n\r\n{body}"
        )
    };
    let (in_headers, in_body) =
        (connect(&gateway, "POST /v1/chat").await, connect(&gateway, &post("{", 99)).await);
    assert!(rest(in_body).await.contains("limits.body_time"));
    rest(in_headers).await;
    at_rest.returns(&mut gateway).await;

    let turn = |text| {
        let body =
            serde_json::json!({"model": "a", "stream": true, "messages": [user(text)]}).to_string();
        post(&body, body.len())
    };
    let deaf = connect(&gateway, &turn("flood")).await;
    eventually("its task is cancelled", async || agent.cancels() == 1).await;
    at_rest.returns(&mut gateway).await;
    drop(deaf);

    let (calls, request) = (agent.calls().len(), turn("hold"));
    let vanishing = join_all((0..50).map(|_| connect(&gateway, &request))).await;
    agent.wait_for_calls(calls + 50).await;
    drop(vanishing);
    eventually("their tasks are cancelled", async || agent.cancels() == 51).await;
    at_rest.returns(&mut gateway).await;
}

/// Streams turns until one is refused or the gateway is gone. Gives each conversation that was
/// answered, with its session.
async fn load(
    gateway: &Gateway,
    name: String,
    go_on: &Cell<bool>,
    count: &Cell<usize>,
) -> Vec<(Chat, String)> {
    let mut answered = Vec::new();
    while go_on.get() && answered.len() < 5000 {
        let mut chat = Chat { stream: true, ..Chat::default() };
        let mut session = String::new();
        for turn in 0..1 + answered.len() % 3 {
            let text = format!("{name} {} {turn}", answered.len());
            chat.messages.push(user(&text));
            let Ok(response) = chat.request(gateway).send().await else { return answered };
            if response.status() == 503 {
                return answered;
            }
            session = response.headers()["x-session-id"].to_str().unwrap().to_owned();
            let Ok(body) = response.text().await else { return answered };
            assert!(body.contains("\"stop\""), "{body}");
            chat.messages.push(assistant(&format!("echo: {text}")));
        }
        answered.push((chat, session));
        count.set(count.get() + 1);
    }
    answered
}

/// Does `deed` once eight clients are well under way. They go on until it says otherwise.
async fn under_load(
    gateway: &Gateway,
    name: usize,
    deed: impl AsyncFnOnce(&Cell<bool>),
) -> Vec<(Chat, String)> {
    let (go_on, count) = (Cell::new(true), Cell::new(0));
    let clients =
        join_all((0..8).map(|client| load(gateway, format!("{name} {client}"), &go_on, &count)));
    let deed = async {
        while count.get() < 10 + name {
            sleep(Duration::from_millis(1)).await;
        }
        deed(&go_on).await;
    };
    tokio::join!(clients, deed).0.concat()
}

#[tokio::test]
async fn reloads_and_a_drain_under_load_cut_no_turn() {
    let (agent, mut gateway) = pair_with("").await;
    let rest = Rest::of(&gateway).await;
    let reloads = async |go_on: &Cell<bool>| {
        for seconds in 101..104 {
            let changed =
                format!("agents: [{{name: a, url: '{}', timeout: {seconds}s}}]", agent.url);
            gateway.reconfigure(&changed, "was reloaded").await;
        }
        go_on.set(false);
    };
    under_load(&gateway, 0, reloads).await;
    rest.returns(&mut gateway).await;
    under_load(&gateway, 1, async |_| gateway.signal("TERM")).await;
    gateway.exits().await;
    assert_eq!(gateway.log().matches("outcome=\"ok\"").count(), agent.calls().len());
}

#[tokio::test]
async fn twenty_kills_under_load_lose_no_answered_conversation() {
    let (_agent, mut gateway) = pair_with("").await;
    let mut answered = Vec::new();
    for round in 0..20 {
        answered.extend(under_load(&gateway, round, async |_| gateway.signal("KILL")).await);
        gateway.crash_and_restart();
    }
    let rest = Rest::of(&gateway).await;
    for (chat, session) in &mut answered {
        assert_eq!(chat.say(&gateway, "more").await.session(), session);
    }
    rest.returns(&mut gateway).await;
}
