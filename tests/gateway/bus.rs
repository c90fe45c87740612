//! Agents on a real NATS server.

use std::path::PathBuf;
use std::sync::Arc;

use async_nats::{Client, ConnectOptions};
use base64::prelude::*;
use futures_util::StreamExt;
use futures_util::future::join_all;
use nkeys::KeyPair;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::support::*;

const SUBJECT: &str = "vystak.default.agents.a.tasks";
const EVENTS: &str = "tasks/sendSubscribe";

/// One member of the queue group. It takes turns by one method.
struct Replica {
    turns: Arc<Mutex<Vec<Value>>>,
    /// Lets a turn that said `hold` go on after its first token.
    release: Arc<Notify>,
    client: Client,
    task: JoinHandle<()>,
}

impl Replica {
    async fn start(nats: &Nats, method: &'static str) -> Self {
        Self::on(async_nats::connect(&nats.url).await.unwrap(), method).await
    }

    async fn on(client: Client, method: &'static str) -> Self {
        let mut requests = client.queue_subscribe(SUBJECT, "agents.a".into()).await.unwrap();
        round_trip(&client).await;
        let (turns, release) = <(Arc<Mutex<Vec<Value>>>, Arc<Notify>)>::default();
        let (seen, released, out) = (turns.clone(), release.clone(), client.clone());
        let task = tokio::spawn(async move {
            while let Some(message) = requests.next().await {
                let request: Value = serde_json::from_slice(&message.payload).unwrap();
                if request["method"] == method {
                    seen.lock().push(request["params"].clone());
                }
                for reply in replies(method, &request) {
                    let to = message.reply.clone().unwrap();
                    out.publish(to, reply.to_string().into()).await.unwrap();
                    if reply["text"] == "echo: " && said(&request["params"]) == "hold" {
                        released.notified().await;
                    }
                }
            }
        });
        Self { turns, release, client, task }
    }

    async fn stop(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
        let gone = async || {
            self.client
                .request(SUBJECT, "{}".into())
                .await
                .is_err_and(|error| error.kind() == async_nats::RequestErrorKind::NoResponders)
        };
        eventually("the subscription ends", gone).await;
    }

    fn texts(&self) -> Vec<String> {
        self.turns.lock().iter().map(|turn| said(turn).into()).collect()
    }

    fn last(&self) -> Value {
        self.turns.lock().last().unwrap().clone()
    }
}

/// Afterwards the server has dealt with all that the client sent before.
async fn round_trip(client: &Client) {
    client.request("nobody", "".into()).await.unwrap_err();
}

fn said(params: &Value) -> &str {
    params["message"]["parts"].as_array().unwrap().last().unwrap()["text"].as_str().unwrap()
}

fn replies(method: &str, request: &Value) -> Vec<Value> {
    let error = |code: i32| json!({"jsonrpc": "2.0", "error": {"code": code, "message": "boom"}});
    if request["method"] != method {
        let knows = method == "message/send" && request["method"] == "tasks/get";
        return vec![error(if knows { -32001 } else { -32601 })];
    }
    let text = said(&request["params"]);
    let answer = format!("echo: {text}");
    let message = json!({"parts": [{"text": answer}]});
    let event = |kind: &str, text: &str, data: Value| json!({"type": kind, "text": text, "data": data, "final": kind == "final"});
    let token = |text: &str| event("token", text, Value::Null);
    match (method, text) {
        ("tasks/send", _) => vec![json!({"id": "1", "result": {"status": {"message": message}}})],
        ("message/send", _) => {
            let status = json!({"state": "completed", "message": message});
            vec![json!({"id": "1", "result": {"kind": "task", "id": "t", "status": status}})]
        }
        (_, "crash") => vec![token("half"), error(-32603)],
        (_, "fail") => vec![event("final", "no luck", json!({"state": "failed"}))],
        (_, "flood") => vec![token(&"x".repeat(1000)); 30_000],
        _ => vec![
            event("tool_call", "", json!({"tool_name": "look"})),
            token("echo: "),
            token(text),
            event("final", &answer, json!({"state": "completed"})),
        ],
    }
}

fn serve(nats: &Nats) -> Gateway {
    Gateway::start(&["serve", "--agent", &format!("a={}", nats.url)])
}

async fn first_token(gateway: &Gateway) -> reqwest::Response {
    let mut response = Chat::default().open(gateway, "hold").await;
    let mut seen = String::new();
    while !seen.contains("echo: ") {
        seen += &String::from_utf8_lossy(&response.chunk().await.unwrap().unwrap());
    }
    response
}

async fn is_up(gateway: &Gateway) -> bool {
    Reply::of(gateway.get("/console/agents")).await.json()["agents"][0]["up"] == true
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_hundred_turns_to_three_replicas_each_run_once() {
    let nats = Nats::start("");
    let replicas = join_all([(); 3].map(|()| Replica::start(&nats, EVENTS))).await;
    let gateway = serve(&nats);
    let texts: Vec<_> = (100..200).map(|n| n.to_string()).collect();
    let turns = texts.iter().enumerate().map(|(n, text)| gateway.ask("a", text, n % 2 == 0));
    for (reply, text) in join_all(turns).await.iter().zip(&texts) {
        assert_eq!(reply.text(), format!("echo: {text}"));
    }
    let mut ran: Vec<_> = replicas.iter().flat_map(Replica::texts).collect();
    ran.sort();
    assert_eq!(ran, texts);
    assert!(replicas.iter().all(|replica| !replica.texts().is_empty()));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn tokens_stream_as_they_come_and_failures_are_loud() {
    let nats = Nats::start("max_payload: 4096");
    let (agent, gateway) = (Replica::start(&nats, EVENTS).await, serve(&nats));
    let held = first_token(&gateway).await;
    agent.release.notify_one();
    assert_eq!(Reply::read(held).await.text(), "hold");
    assert!(
        gateway.ask("a", "hi", true).await.field("reasoning_content").contains("Calling look.")
    );
    gateway.ask("a", "crash", false).await.assert_error(502, "agent_failed", "boom");
    gateway.ask("a", "fail", false).await.assert_error(502, "agent_failed", "no luck");
    let large = gateway.ask("a", &"x".repeat(5000), false).await;
    large.assert_error(413, "request_too_large", "max_payload");
    assert_eq!(agent.texts(), ["hold", "hi", "crash", "fail"]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn each_form_keeps_its_memory_from_the_first_turn_on() {
    for (method, replays) in [(EVENTS, false), ("tasks/send", false), ("message/send", true)] {
        let nats = Nats::start("");
        let (agent, mut gateway) = (Replica::start(&nats, method).await, serve(&nats));
        let mut chat = Chat::default();
        let first = chat.say(&gateway, "apple").await;
        assert_eq!(first.text(), "echo: apple");
        gateway.crash_and_restart();
        assert_eq!(chat.say(&gateway, "two").await.text(), "echo: two");
        assert_eq!(agent.texts(), ["apple", "two"]);
        let last = agent.last();
        assert_eq!(last["metadata"]["sessionId"], first.session());
        assert_eq!(last.to_string().contains("apple"), replays, "{last}");
        assert_eq!(last["configuration"]["historyLength"] == 1, replays);
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_agent_that_turns_into_one_that_forgets_never_gets_a_turn_without_its_past() {
    let nats = Nats::start("");
    let (old, gateway) = (Replica::start(&nats, EVENTS).await, serve(&nats));
    let mut chat = Chat::default();
    chat.say(&gateway, "apple").await.text();
    old.stop().await;
    let new = Replica::start(&nats, "message/send").await;
    if chat.say(&gateway, "two").await.status != 200 {
        chat.send(&gateway).await.text();
    }
    assert_eq!(new.texts(), ["two"]);
    assert!(new.last().to_string().contains("apple"));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn no_responders_is_unreachable_until_an_agent_subscribes() {
    let nats = Nats::start("");
    let gateway = serve(&nats);
    for _ in 0..2 {
        let reply = gateway.ask("a", "lost", false).await;
        reply.assert_error(502, "agent_unreachable", "nothing is subscribed");
        assert_ne!(reply.header("x-should-retry"), "false");
        assert!(!is_up(&gateway).await);
        let agent = Replica::start(&nats, EVENTS).await;
        assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
        assert!(is_up(&gateway).await);
        assert_eq!(agent.texts(), ["hi"]);
        agent.stop().await;
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_lost_broker_fails_the_turn_and_its_return_heals() {
    let mut nats = Nats::start("");
    let (agent, gateway) = (Replica::start(&nats, EVENTS).await, serve(&nats));
    let held = first_token(&gateway).await;
    nats.down();
    Reply::read(held).await.assert_error(200, "agent_failed", "connection to NATS broke");
    assert!(!is_up(&gateway).await);
    gateway.ask("a", "lost", false).await.assert_error(502, "agent_unreachable", "is down");
    nats.up();
    agent.release.notify_one();
    eventually("it heals by itself", async || is_up(&gateway).await).await;
    assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
    assert_eq!(agent.texts(), ["hold", "hi"]);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_agent_that_leaves_in_mid_turn_fails_it() {
    let nats = Nats::start("");
    let (agent, gateway) = (Replica::start(&nats, EVENTS).await, serve(&nats));
    let held = first_token(&gateway).await;
    agent.stop().await;
    Reply::read(held).await.assert_error(200, "agent_failed", "left NATS");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_reader_that_falls_behind_gets_an_error_and_no_hole() {
    let nats = Nats::start("");
    let _agent = Replica::start(&nats, EVENTS).await;
    let limits = "limits: {agent_event: 64KiB, answer: 64MiB}";
    let gateway = Gateway::serve(&format!(
        "gateway: {{{limits}}}\nagents: [{{name: a, url: '{}'}}]",
        nats.url
    ));
    let unread = Chat::default().open(&gateway, "flood").await;
    // The agent takes one request at a time, so this one ends after the flood.
    assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
    Reply::read(unread).await.assert_error(200, "agent_failed", "faster than it was read");
}

/// A folder with a self-signed certificate for loopback, and its key.
fn certificate() -> (tempfile::TempDir, PathBuf, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (cert, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
    std::fs::write(&cert, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    (dir, cert, key)
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn passwords_and_tls_work_and_no_secret_is_shown() {
    let (_dir, cert, key) = certificate();
    let nats = Nats::start(&format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, timeout: 30 }}
         authorization {{ user: u, password: s3cr3t-right, timeout: 30 }}"
    ));
    let options = ConnectOptions::with_user_and_password("u".into(), "s3cr3t-right".into());
    let client = options.add_root_certificates(cert.clone()).connect(&nats.url).await.unwrap();
    let _agent = Replica::on(client, EVENTS).await;
    let host = nats.url.trim_start_matches("nats://");
    let gateway = Gateway::serve(&format!(
        "gateway: {{nats: {{user: u, password: s3cr3t-right, ca_file: {cert:?}}}}}
agents:
- {{name: a, url: 'tls://{host}'}}
- {{name: wrong, url: 'tls://u:s3cr3t-wrong@{host}'}}
- {{name: wary, url: 'tls://{host}', nats: {{user: u, password: s3cr3t-right}}}}"
    ));
    assert_eq!(gateway.ask("a", "hi", true).await.text(), "echo: hi");
    gateway.ask("wrong", "hi", false).await.assert_error(502, "agent_unreachable", "credentials");
    gateway.ask("wary", "hi", false).await.assert_error(502, "agent_unreachable", "certificate");
    let check = tokio::task::spawn_blocking({
        let mut command = Gateway::command(gateway.dir.path());
        move || command.arg("check").output().unwrap()
    });
    let check = String::from_utf8(check.await.unwrap().stdout).unwrap();
    assert!(check.contains("NATS events") && check.matches("FAILED").count() == 2, "{check}");
    let console = Reply::of(gateway.get("/console/agents")).await.body;
    assert!(console.contains(SUBJECT), "{console}");
    let shown = [check, console, gateway.log()].concat();
    assert!(!shown.contains("s3cr3t"), "{shown}");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_nkey_and_a_client_certificate_open_agents_and_the_store() {
    let (_dir, cert, key) = certificate();
    let user = KeyPair::new_user();
    let (public, seed) = (user.public_key(), user.seed().unwrap());
    let nats = Nats::start(&format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?}, verify: true, timeout: 30 }}
         authorization {{ users: [{{ nkey: {public} }}], timeout: 30 }}"
    ));
    let options = ConnectOptions::with_nkey(seed.clone()).add_root_certificates(cert.clone());
    let client = options.add_client_certificate(cert.clone(), key.clone()).connect(&nats.url);
    let _agent = Replica::on(client.await.unwrap(), EVENTS).await;
    let (url, identity) = (&nats.url, format!("cert_file: {cert:?}, key_file: {key:?}"));
    let gateway = Gateway::serve(&format!(
        "gateway: {{store: '{url}', nats: {{nkey: {seed}, ca_file: {cert:?}, {identity}}}}}
agents:
- {{name: a, url: '{url}'}}
- {{name: keyless, url: '{url}', nats: {{ca_file: {cert:?}, {identity}}}}}
- {{name: faceless, url: '{url}', nats: {{nkey: {seed}, ca_file: {cert:?}}}}}"
    ));
    gateway.until_ready_is(200).await;
    assert_eq!(gateway.ask("a", "hi", true).await.text(), "echo: hi");
    for refused in ["keyless", "faceless"] {
        gateway.ask(refused, "hi", false).await.assert_error(502, "agent_unreachable", "NATS");
    }
    assert!(!gateway.log().contains(&seed));
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_creds_file_opens_agents_and_the_store() {
    let jwt = |issuer: &KeyPair, subject: &KeyPair, nats: Value| {
        let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
        let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap());
        format!("{signed}.{signature}")
    };
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1});
    let nats = Nats::start(&format!(
        "operator: {:?}\nsystem_account: {1}\nresolver: MEMORY\nauthorization {{ timeout: 30 }}
         resolver_preload: {{ {1}: {2:?}, {3}: {4:?} }}",
        jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account", "version": 2})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "version": 2, "limits": limits})),
    ));
    let rights = json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1});
    let creds = format!(
        "-----BEGIN NATS USER JWT-----\n{}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
        jwt(&account, &user, rights),
        user.seed().unwrap()
    );
    let client = ConnectOptions::with_credentials(&creds).unwrap().connect(&nats.url).await;
    let _agent = Replica::on(client.unwrap(), EVENTS).await;
    let (file, url) = (tempfile::NamedTempFile::new().unwrap(), &nats.url);
    std::fs::write(&file, creds).unwrap();
    let gateway = Gateway::serve(&format!(
        "gateway: {{store: '{url}', nats: {{creds_file: {:?}}}}}\nagents: [{{name: a, url: '{url}'}}]",
        file.path()
    ));
    gateway.until_ready_is(200).await;
    assert_eq!(gateway.ask("a", "hi", true).await.text(), "echo: hi");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_decision_goes_to_vystaks_resume_method() {
    let nats = Nats::start("");
    let client = async_nats::connect(&nats.url).await.unwrap();
    let mut requests = client.subscribe(SUBJECT).await.unwrap();
    round_trip(&client).await;
    let pending =
        |tool| json!({"kind": "approval_pending", "thread_id": "t", "payload": {"tool": tool}});
    tokio::spawn(async move {
        while let Some(message) = requests.next().await {
            let request: Value = serde_json::from_slice(&message.payload).unwrap();
            let resume = &request["params"]["resume"];
            let reply = match request["method"].as_str().unwrap() {
                "message/send" => {
                    json!({"result": server::task_status("input-required", &pending("stop").to_string())})
                }
                "responses/resumeThread" if request["params"]["thread_id"] == "t" => {
                    let next = (resume["approved"] == true).then(|| pending("start"));
                    json!({"result": {"text": format!("Got {}.", resume["note"]), "pending_approval": next}})
                }
                _ => json!({"error": {"code": -32001, "message": "Task not found"}}),
            };
            client.publish(message.reply.unwrap(), reply.to_string().into()).await.unwrap();
        }
    });
    let gateway = Gateway::serve(&format!("agents: [{{name: a, url: '{}'}}]", nats.url));
    let mut chat = Chat::default();
    assert_eq!(chat.say(&gateway, "Go").await.needs()[0]["tool"], "stop");
    let again = chat.say(&gateway, "yes").await;
    assert_eq!(
        (again.text().starts_with("Got null."), &again.needs()[0]["tool"]),
        (true, &json!("start"))
    );
    assert_eq!(chat.say(&gateway, "later").await.text(), "Got \"later\".");
}
