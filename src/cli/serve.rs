//! Wires the gateway together and runs it until it is told to stop.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use crate::channels::openai;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::server;
use crate::store::Store;

pub fn data_dir(given: Option<PathBuf>, command: &str) -> Result<PathBuf> {
    given
        .or_else(|| Some(dirs::data_local_dir()?.join("vystak-gateway").join(command)))
        .context("this user has no data directory; pass --data-dir")
}

/// `question` goes into the curl line that is printed for the first agent.
pub async fn serve(config: Config, data_dir: PathBuf, question: &str) -> Result<()> {
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    let listener = server::bind(config.listen)
        .with_context(|| format!("cannot listen on {} (--listen sets another)", config.listen))?;
    let store = Store::open(&data_dir, config.limits.store as u64).await?;
    let gateway = Gateway::new(config, store)?;
    // A closed standard output is no reason to stop serving.
    let _ =
        std::io::stdout().write_all(banner(&gateway, listener.local_addr()?, question).as_bytes());
    tokio::select! {
        () = server::serve(listener, openai::routes().with_state(gateway)) => Ok(()),
        stopped = tokio::signal::ctrl_c() => Ok(stopped?),
    }
}

fn banner(gateway: &Gateway, mut address: SocketAddr, question: &str) -> String {
    let mut text = format!("vystak-gateway is listening on http://{address}\n\nModels:\n");
    for agent in gateway.directory.offered() {
        text += &format!("  {}\n", agent.model());
    }
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let model = gateway.directory.offered().next().map(|agent| agent.model());
    let (model, message) = (json!(model), json!({"role": "user", "content": question}));
    text + &format!(
        "\nTry it:\n  curl -N http://{address}/v1/chat/completions -H 'Content-Type: application/json' \
         -d '{{\"model\":{model},\"stream\":true,\"messages\":[{message}]}}'\n\n"
    )
}
