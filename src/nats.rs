//! Connects to NATS. Once connected, the client reconnects by itself.

use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Client, ConnectOptions, ServerAddr};

use crate::config::{NatsAuth, NatsConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// After a few missed pings, the client moves to another server.
const PING_EVERY: Duration = Duration::from_secs(2);
const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(1);

pub async fn connect(config: &NatsConfig) -> Result<Client> {
    connect_with(config, ConnectOptions::new()).await
}

pub async fn connect_with(config: &NatsConfig, options: ConnectOptions) -> Result<Client> {
    let NatsAuth { user, token, nkey, creds_file, ca_file, client_cert } = config.effective_auth();
    let mut options = options
        .name("vystak-gateway")
        .connection_timeout(CONNECT_TIMEOUT)
        .ping_interval(PING_EVERY)
        .reconnect_delay_callback(|tries| {
            MAX_RECONNECT_DELAY.min(Duration::from_millis(100 * tries.saturating_sub(1) as u64))
        });
    if let Some((user, password)) = user {
        options = options.user_and_password(user, password);
    }
    if let Some(token) = token {
        options = options.token(token);
    }
    if let Some(seed) = nkey {
        options = options.nkey(seed);
    }
    if let Some(path) = creds_file {
        options = options.credentials_file(path).await.context("its `creds_file` is wrong")?;
    }
    if let Some(path) = ca_file {
        options = options.add_root_certificates(path).require_tls(true);
    }
    if let Some((certificate, key)) = client_cert {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    let servers = config.servers.iter().cloned().map(ServerAddr::from_url);
    Ok(options.connect(servers.collect::<Result<Vec<_>, _>>()?).await?)
}
