mod agent;
mod client;
mod process;

use std::time::Duration;

pub use agent::{Agent, Kind};
pub use client::{Chat, Reply, assistant, system, user};
pub use process::Gateway;

/// A scripted A2A 1.0 agent, and a gateway that serves it as `a`, with more settings for it.
pub async fn pair(settings: &str) -> (Agent, Gateway) {
    let agent = Agent::start(Kind::default()).await;
    let gateway =
        Gateway::serve(&format!("agents:\n- {{name: a, url: '{}', {settings}}}", agent.url));
    (agent, gateway)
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
