//! One connection to a NATS cluster, for all agents with the same settings.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectOptions};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use super::unreachable;
use crate::config::NatsConfig;
use crate::turn::Error;

/// For all of a cluster's servers, and for the attempts of others that are waited for.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection outlives a reload, and closes with its last agent.
static LINKS: Mutex<Vec<Weak<Link>>> = Mutex::new(Vec::new());

pub struct Link {
    pub cluster: NatsConfig,
    client: OnceCell<Client>,
}

impl Link {
    /// Contacts nothing yet.
    pub fn shared(cluster: NatsConfig) -> Arc<Self> {
        let mut links = LINKS.lock();
        links.retain(|link| link.strong_count() > 0);
        let known = links.iter().filter_map(Weak::upgrade).find(|link| link.cluster == cluster);
        known.unwrap_or_else(|| {
            let link = Arc::new(Self { cluster, client: OnceCell::new() });
            links.push(Arc::downgrade(&link));
            link
        })
    }

    pub fn has_connected(&self) -> bool {
        self.client.initialized()
    }

    pub fn fault(&self) -> Option<Error> {
        (self.client.get()?.connection_state() != State::Connected).then(|| {
            unreachable("the connection to its NATS server is down")
                .with_detail(self.cluster.address())
        })
    }

    /// Only while it is connected: otherwise it would keep a message, and send it much later.
    pub async fn client(&self) -> Result<&Client, Error> {
        let connect = || {
            // A full subscription drops messages unseen. The inbox has a limit that fails loudly.
            let options = ConnectOptions::new().subscription_capacity(Semaphore::MAX_PERMITS);
            Box::pin(crate::nats::connect_with(&self.cluster, options))
        };
        let cause = match timeout(CONNECT_TIMEOUT, self.client.get_or_try_init(connect)).await {
            Ok(Ok(client)) => return self.fault().map_or(Ok(client), Err),
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => "timed out".into(),
        };
        // The cause itself can name hosts, which are for the log only.
        let why = match cause.to_lowercase() {
            cause if cause.contains("certificate") => {
                "its NATS server's TLS certificate is not trusted"
            }
            cause if cause.contains("authoriz") || cause.contains("authentic") => {
                "its NATS server refuses the gateway's credentials"
            }
            _ => "no connection could be made to its NATS server",
        };
        Err(unreachable(why).with_detail(format_args!("{} {cause}", self.cluster.address())))
    }
}
