//! The shared store: JetStream KV, and a heartbeat that tells gateways which of them are alive.

mod kv;
mod overdue_entries;
mod peers;
mod queues;
mod shared_lock;
mod streams;

use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::ContextBuilder;
use parking_lot::RwLock;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{Bucket, Key, Result, WriteIf};
use crate::config::NatsConfig;
use crate::turn::{Error, ErrorCode, THIS_GATEWAY};
use kv::KvBucket;
use queues::NatsQueues;

pub use peers::PendingReply;
pub use shared_lock::SharedLock;

const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// A gateway whose heartbeat is this old counts as dead, and its locks are free.
const DEAD_AFTER: Duration = Duration::from_secs(5);
/// Streams are checked periodically, and created again if NATS has lost them.
const HEARTBEATS_PER_STREAM_CHECK: u64 = 5;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a request is tried again. A cluster needs up to about 10 s to elect a leader.
const RETRY_FOR: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// Each bucket's name, and its tenths of `limits.store`. In the order of [`Bucket`].
const BUCKETS: [(&str, Option<u64>); 5] = [
    ("sessions", Some(5)),
    ("results", Some(4)),
    ("turns", Some(1)),
    ("messages", None),
    ("routes", None),
];

pub struct JetStream {
    config: NatsConfig,
    capacity: u64,
    connection: SetOnce<Connection>,
    /// Since when heartbeats have been written without a gap, or why the last one failed.
    health: RwLock<Result<Instant>>,
}

struct Connection {
    client: Client,
    buckets: Vec<KvBucket>,
    queues: NatsQueues,
}

impl JetStream {
    /// If NATS cannot be used yet, the store starts out unhealthy, and keeps trying.
    pub async fn open(config: NatsConfig, capacity: u64) -> Arc<Self> {
        let health = RwLock::new(Ok(Instant::now()));
        let store = Arc::new(Self { config, capacity, connection: SetOnce::new(), health });
        store.update_health(0).await;
        tokio::spawn(send_heartbeats(Arc::downgrade(&store)));
        store
    }

    pub fn health(&self) -> Result<()> {
        self.health.read().clone()?;
        match self.connection()?.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(nats_error("the connection to NATS is down")),
        }
    }

    /// Assumes yes after a gap in our own heartbeat, since NATS may have caused both gaps.
    pub async fn is_alive(&self, gateway: Uuid) -> Result<bool> {
        let key = heartbeat_key(gateway);
        let has_heartbeat = self.bucket(key)?.get(key).await?.is_some();
        Ok(has_heartbeat
            || !self.health.read().as_ref().is_ok_and(|since| since.elapsed() > DEAD_AFTER))
    }

    fn connection(&self) -> Result<&Connection> {
        self.connection.get().ok_or_else(|| nats_error("NATS has not been reached yet"))
    }

    pub(super) fn queues(&self) -> Result<&NatsQueues> {
        Ok(&self.connection()?.queues)
    }

    pub(super) fn bucket(&self, key: Key) -> Result<&KvBucket> {
        Ok(&self.connection()?.buckets[key.bucket as usize])
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let client = crate::nats::connect(&self.config).await?;
        let context = ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
        let mut buckets = Vec::new();
        for (name, tenths) in BUCKETS {
            let name = format!("{}_{name}", self.config.store_name());
            let max_bytes = tenths.map(|tenths| self.capacity / 10 * tenths);
            buckets.push(KvBucket::open(context.clone(), &name, max_bytes).await?);
        }
        let queues = NatsQueues::open(&context, self.config.store_name()).await?;
        Ok(Connection { client, buckets, queues })
    }

    async fn write_heartbeat(&self, count: u64) -> anyhow::Result<()> {
        let check_streams =
            count.is_multiple_of(HEARTBEATS_PER_STREAM_CHECK) || self.health.read().is_err();
        match self.connection.get() {
            None => drop(self.connection.set(self.connect().await?)),
            Some(connection) if check_streams => {
                for bucket in &connection.buckets {
                    bucket.ensure().await?;
                }
                connection.queues.ensure().await?;
            }
            Some(_) => {}
        }
        let key = heartbeat_key(*THIS_GATEWAY);
        let write = self.bucket(key)?.put(key, &[], DEAD_AFTER, WriteIf::Always);
        timeout(DEAD_AFTER - HEARTBEAT_EVERY * 2, write).await??;
        Ok(())
    }

    async fn update_health(&self, count: u64) {
        let written =
            self.write_heartbeat(count).await.map_err(|cause| nats_error(format!("{cause:#}")));
        let (mut health, store) = (self.health.write(), self.config.address());
        match (written, &*health) {
            (Ok(()), Ok(_)) => {}
            (Ok(()), Err(_)) => {
                tracing::info!(store, "the store can be used");
                *health = Ok(Instant::now());
            }
            (Err(error), last) => {
                if last.as_ref().err() != Some(&error) {
                    let detail = &error.detail;
                    tracing::error!(store, detail, "the store cannot be used; turns are refused");
                }
                *health = Err(error);
            }
        }
    }
}

async fn send_heartbeats(store: Weak<JetStream>) {
    for count in 1.. {
        sleep(HEARTBEAT_EVERY).await;
        let Some(store) = store.upgrade() else { return };
        store.update_health(count).await;
    }
}

fn heartbeat_key(gateway: Uuid) -> Key {
    Key::new("gateway", &[gateway.as_bytes()]).in_bucket(Bucket::Turns)
}

/// Retries an idempotent request for as long as a cluster may take to elect a leader.
async fn with_retries<T, E: Display, F: Future<Output = Result<T, E>>>(
    mut request: impl FnMut() -> F,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let error = match timeout(REQUEST_TIMEOUT, request()).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(cause)) => nats_error(cause),
            Err(elapsed) => nats_error(elapsed),
        };
        if start.elapsed() > RETRY_FOR {
            return Err(error);
        }
        sleep(RETRY_DELAY).await;
    }
}

fn nats_error(cause: impl Display) -> Error {
    let message = "The gateway cannot use its session store in NATS. Try again; its log says why.";
    Error::new(ErrorCode::StoreUnavailable, message).with_detail(cause).retry_soon()
}
