mod agent;
mod client;
mod front;
mod issuer;
pub mod model;
mod nats;
mod process;
pub mod server;

use std::time::Duration;

pub use agent::{Agent, Call, Kind};
pub use client::{Chat, Reply, a2a_message, assistant, system, user};
pub use front::Front;
pub use issuer::Issuer;
pub use nats::{CLUSTER_SERVER, Nats, SYSTEM_SERVER};
pub use process::{Gateway, signal};

/// A scripted A2A 1.0 agent, and a gateway that serves it as `a`, with more settings for it.
pub async fn pair(settings: &str) -> (Agent, Gateway) {
    let agent = Agent::start(Kind::default()).await;
    let gateway =
        Gateway::serve(&format!("agents:\n- {{name: a, url: '{}', {settings}}}", agent.url));
    (agent, gateway)
}

/// The same, with settings for the gateway.
pub async fn pair_with(settings: &str) -> (Agent, Gateway) {
    let agent = Agent::start(Kind::default()).await;
    let gateway = Gateway::serve(&config(settings, &agent));
    (agent, gateway)
}

pub fn config(settings: &str, agent: &Agent) -> String {
    format!("gateway: {{{settings}}}\nagents:\n- {{name: a, url: '{}'}}\n", agent.url)
}

/// Serves a test's own routes on a free port, and returns their base URL.
pub async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// Waits for something that must happen. The limit only keeps a failure from hanging.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..1500 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("never happened: {what}");
}

/// Awaits something that must happen. The limit only keeps a failure from hanging.
pub async fn within_limit<T>(what: &str, future: impl Future<Output = T>) -> T {
    let result = tokio::time::timeout(Duration::from_secs(30), future).await;
    result.unwrap_or_else(|_| panic!("never happened: {what}"))
}

/// The lines of history for the messages `turn N` and the scripted agent's answers.
pub fn echo_history(turns: impl IntoIterator<Item = usize>) -> Vec<String> {
    let lines = |n| [format!("user: turn {n}"), format!("assistant: echo: turn {n}")];
    turns.into_iter().flat_map(lines).collect()
}

/// Writes a new `cert.pem` and `key.pem` for 127.0.0.1, and returns the certificate.
pub fn write_certificate(dir: &std::path::Path) -> rcgen::Certificate {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(dir.join("cert.pem"), made.cert.pem()).unwrap();
    std::fs::write(dir.join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    made.cert
}
