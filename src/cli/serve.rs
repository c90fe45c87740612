//! Wires the gateway together and runs it until it is told to stop.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::signals::Signals;
use super::{Place, Source, block_on, reload};
use crate::config::Config;
use crate::counter::Counter;
use crate::gateway::{ConfigSnapshot, Gateway};
use crate::server::{self, Server};
use crate::store::Store;
use crate::telemetry::Traces;
use crate::{channels, demo};

/// With no `source`, it serves the demo.
pub fn run(place: &Place, source: Option<Source>) -> Result<()> {
    let traces = Traces::from_env()?;
    let served = block_on(serve(place.clone(), source, traces.clone()));
    traces.shut_down();
    served
}

async fn serve(place: Place, source: Option<Source>, traces: Traces) -> Result<()> {
    let (mut stop, mut hangup) = (Signals::stop()?, Signals::reload()?);
    let (mut config, folder, question) = match &source {
        Some(source) => (source.load()?, "serve", "Hello"),
        None => (place.over(Config::default())?, "demo", demo::FIRST_QUESTION),
    };
    config.check_exposure()?;
    warn_about(&config);
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let listener = server::bind(config.listen)
        .with_context(|| format!("cannot listen on {} (--listen sets another)", config.listen))?;
    if source.is_none() {
        config = place.over(demo::start(reachable(listener.local_addr()?))?)?;
    }
    let own_dir = || Some(dirs::data_local_dir()?.join("vystak-gateway").join(folder));
    let (limits, connections) = (config.limits, Counter::default());
    let store = match (config.store.clone(), place.data_dir.or_else(own_dir)) {
        (Some(nats), _) => Store::connect(nats, limits.store as u64).await,
        (None, Some(dir)) => Store::open(&dir, limits.store as u64).await?,
        (None, None) => bail!("this user has no data directory; pass --data-dir"),
    };
    let gateway = Gateway::new(config, store, traces).await?;
    let slack = channels::Slack::start(&gateway)?;
    // A closed standard output is no reason to stop serving.
    let _ = std::io::stdout()
        .write_all(banner(&gateway.snapshot(), listener.local_addr()?, question).as_bytes());

    let router = channels::router(&gateway, connections.clone());
    let server = Server { router, refusal: channels::refusal(&gateway), limits, connections };
    let until = async {
        tokio::select! {
            () = stop.next() => {}
            () = reload::follow(&gateway, source, &mut hangup) => {}
        }
        tracing::info!(
            open_turns = gateway.open_turns.get(),
            "draining; a second signal stops at once"
        );
        let drain = gateway.drain(stop.next());
        match &slack {
            Some(slack) => slack.shut_down(drain).await,
            None => drain.await,
        }
    };
    server.serve(listener, until).await;
    Ok(())
}

fn warn_about(config: &Config) {
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if config.is_exposed() {
        tracing::warn!(
            "there are no API keys: anyone who can reach {} can use the agents",
            config.listen
        );
    }
}

/// Where this machine reaches a listener.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

fn banner(snapshot: &ConfigSnapshot, address: SocketAddr, question: &str) -> String {
    let mut text = format!("vystak-gateway is listening on http://{address}\n\nModels:\n");
    let mut offered = snapshot.directory.entries.iter().filter(|entry| entry.offered);
    for agent in offered.clone() {
        text += &format!("  {}\n", agent.model());
    }
    let address = reachable(address);
    let Some(model) = offered.next().map(|agent| agent.model()) else {
        return text + &format!("  none over chat\n\nTry it:\n  curl http://{address}/health\n\n");
    };
    let (model, message) = (json!(model), json!({"role": "user", "content": question}));
    let key =
        if snapshot.config.keys.is_empty() { "" } else { r#"-H "Authorization: Bearer $KEY" "# };
    if snapshot.config.console {
        text += &format!("\nChat in a browser:\n  http://{address}/\n");
    }
    text + &format!(
        "\nTry it:\n  curl -N http://{address}/v1/chat/completions -H 'Content-Type: application/json' \
         {key}-d '{{\"model\":{model},\"stream\":true,\"messages\":[{message}]}}'\n\n"
    )
}
