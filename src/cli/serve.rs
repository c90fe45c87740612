//! Wires the gateway together and runs it until a signal stops it.

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use futures_util::future::OptionFuture;
use serde_json::json;

use super::signals::Signals;
use super::{ConfigArgs, ServerArgs, block_on, reload};
use crate::agents::http_client;
use crate::channels::{self, with_middleware};
use crate::config::Config;
use crate::counter::Counter;
use crate::demo;
use crate::gateway::{ConfigSnapshot, Gateway};
use crate::server::{self, Server};
use crate::store::Store;
use crate::telemetry::{Logger, Traces};

/// With no `config_args`, it serves the demo.
pub fn run(args: ServerArgs, config_args: Option<ConfigArgs>) -> Result<()> {
    let _logger = Logger::start(args.log_format);
    let traces = Traces::from_env()?;
    let result = block_on(serve(args, config_args, traces.clone()));
    traces.shut_down();
    result
}

async fn serve(args: ServerArgs, config_args: Option<ConfigArgs>, traces: Traces) -> Result<()> {
    let (mut stop, mut hangup) = (Signals::stop()?, Signals::reload()?);
    let ((config, files), sample_question) = match &config_args {
        Some(config_args) => (config_args.load_with_files(), "Hello"),
        None => ((args.apply_to(Config::default()), Default::default()), demo::FIRST_QUESTION),
    };
    let mut config = config?;
    config.check_exposure()?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if config.is_open_to_network() {
        let listen = config.listen;
        tracing::warn!("there are no API keys: anyone who can reach {listen} can use the agents");
    }
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let listener = server::bind(config.listen)
        .with_context(|| format!("cannot listen on {} (--listen sets another)", config.listen))?;
    if config_args.is_none() {
        config = args.apply_to(demo::start(local_address(listener.local_addr()?))?)?;
    }
    let data_subdir = config_args.as_ref().map_or(Ok("demo".into()), ConfigArgs::data_subdir)?;
    let default_dir = || Some(dirs::data_local_dir()?.join("vystak-gateway").join(data_subdir));
    let (limits, connections) = (config.limits, Counter::default());
    let store = match (config.store.clone(), args.data_dir.or_else(default_dir)) {
        (Some(nats), _) => Store::connect(nats, limits.store as u64).await,
        (None, Some(dir)) => Store::open(&dir, limits.store as u64).await?,
        (None, None) => bail!("this user has no data directory; pass --data-dir"),
    };
    // Installing an agent's tools can take minutes.
    let gateway = tokio::select! {
        gateway = Gateway::new(config, store, traces) => gateway?,
        () = stop.next() => return Ok(()),
    };
    tokio::spawn(channels::send_push_notifications(gateway.clone(), http_client()?));
    let slack = channels::Slack::start(&gateway)?;
    let banner = banner(&gateway.snapshot(), listener.local_addr()?, sample_question);
    // A closed standard output is no reason to stop serving.
    let _ = std::io::stdout().write_all(banner.as_bytes());

    let router = with_middleware(channels::routes(&gateway, connections.clone()), gateway.clone());
    let for_tls = gateway.clone();
    let tls = Box::new(move || for_tls.snapshot().tls.clone());
    let server = Server { router, limits, connections, tls };
    let shutdown = async {
        let reloading = config_args.map(|args| reload::watch(&gateway, args, files, &mut hangup));
        tokio::select! {
            () = stop.next() => {}
            Some(()) = OptionFuture::from(reloading) => {}
        }
        let open_turns = gateway.turns.open.total();
        tracing::info!(open_turns, "draining; a second signal stops at once");
        let drain = gateway.drain(stop.next());
        match &slack {
            Some(slack) => slack.shut_down(drain).await,
            None => drain.await,
        }
    };
    server.serve(listener, shutdown).await;
    Ok(())
}

/// The address at which a client on this machine reaches a listener: loopback for a wildcard.
fn local_address(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address
}

fn banner(snapshot: &ConfigSnapshot, address: SocketAddr, sample_question: &str) -> String {
    let scheme = snapshot.config.scheme();
    let mut text = format!("vystak-gateway is listening on {scheme}://{address}\n\nModels:\n");
    let mut offered = snapshot.directory.entries.iter().filter(|entry| entry.offered);
    for agent in offered.clone() {
        text += &format!("  {}\n", agent.model());
    }
    let address = local_address(address);
    let Some(model) = offered.next().map(|agent| agent.model()) else {
        return text
            + &format!("  none over chat\n\nTry it:\n  curl {scheme}://{address}/health\n\n");
    };
    let (model, message) = (json!(model), json!({"role": "user", "content": sample_question}));
    let key = if snapshot.config.is_open() { "" } else { r#"-H "Authorization: Bearer $KEY" "# };
    if snapshot.config.console {
        text += &format!("\nChat in a browser:\n  {scheme}://{address}/\n");
    }
    text + &format!(
        "\nTry it:\n  curl -N {scheme}://{address}/v1/chat/completions -H 'Content-Type: application/json' \
         {key}-d '{{\"model\":{model},\"stream\":true,\"messages\":[{message}]}}'\n\n"
    )
}
