//! One connection to a NATS cluster, shared by all agents with the same settings.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use crate::agents::remote::response::unreachable_error;
use crate::config::NatsConfig;
use crate::turn::Error;

/// Covers trying every server of the cluster, and waiting for another turn's attempt to connect.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Global, so that a connection survives a reload. It closes when its last agent is dropped.
static CONNECTIONS: Mutex<Vec<Weak<SharedConnection>>> = Mutex::new(Vec::new());

pub struct SharedConnection {
    pub cluster: NatsConfig,
    client: OnceCell<Client>,
}

impl SharedConnection {
    /// The connection with these settings. A new one connects on first use.
    pub fn get(cluster: NatsConfig) -> Arc<Self> {
        let mut connections = CONNECTIONS.lock();
        connections.retain(|open| open.strong_count() > 0);
        let existing =
            connections.iter().filter_map(Weak::upgrade).find(|open| open.cluster == cluster);
        existing.unwrap_or_else(|| {
            let created = Arc::new(Self { cluster, client: OnceCell::new() });
            connections.push(Arc::downgrade(&created));
            created
        })
    }

    pub fn has_connected(&self) -> bool {
        self.client.initialized()
    }

    pub fn error(&self) -> Option<Error> {
        (self.client.get()?.connection_state() != State::Connected).then(|| {
            unreachable_error("the connection to its NATS server is down")
                .with_detail(self.cluster.address())
        })
    }

    /// Fails while disconnected, since the client would buffer a message and send it much later.
    pub async fn client(&self) -> Result<&Client, Error> {
        let connect = || {
            // Unbounded, as a full subscription drops messages silently. `Inbox` has the limit.
            let options = ConnectOptions::new().subscription_capacity(Semaphore::MAX_PERMITS);
            Box::pin(crate::nats::connect_with(&self.cluster, options))
        };
        let cause = match timeout(CONNECT_TIMEOUT, self.client.get_or_try_init(connect)).await {
            Ok(Ok(client)) => return self.error().map_or(Ok(client), Err),
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => "timed out".into(),
        };
        // The cause can name hosts, so only the log gets it.
        let reason = match cause.to_lowercase() {
            cause if cause.contains("certificate") => {
                "its NATS server's TLS certificate is not trusted"
            }
            cause if cause.contains("authoriz") || cause.contains("authentic") => {
                "its NATS server refuses the gateway's credentials"
            }
            _ => "no connection could be made to its NATS server",
        };
        Err(unreachable_error(reason).with_detail(format!("{} {cause}", self.cluster.address())))
    }
}
