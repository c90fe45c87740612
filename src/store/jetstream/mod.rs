//! The shared store: JetStream KV, and a heartbeat that tells gateways which of them are alive.

mod bucket_stream;
mod cleanup;
mod kv;
mod label;
mod overdue_entries;
mod peers;
mod queues;
mod scan;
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

use super::{Bucket, EvictionClass, Key, Result, Retention, WriteIf};
use crate::config::NatsConfig;
use crate::share::Tenant;
use crate::turn::{Error, ErrorCode, THIS_GATEWAY};
use bucket_stream::BucketStream;
use cleanup::Cleanup;
use kv::KvBucket;
use queues::NatsQueues;
use streams::Streams;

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
const CLEANUP_EVERY: Duration = Duration::from_secs(5);
const HEARTBEAT: Retention = Retention::coordination(Tenant::NONE, DEAD_AFTER);
/// Each bucket with its name, its tenths of `limits.store`, and whether NATS enforces that size.
/// In the order of [`Bucket`].
const BUCKETS: [(Bucket, &str, u64, bool); 5] = [
    (Bucket::Sessions, "sessions", 5, true),
    (Bucket::Results, "results", 4, true),
    (Bucket::Turns, "turns", 1, true),
    (Bucket::Messages, "messages", 10, false),
    (Bucket::Routes, "routes", 1, false),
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
    buckets: Vec<(KvBucket, Cleanup)>,
    queues: NatsQueues,
}

impl Connection {
    async fn open(config: &NatsConfig, capacity: u64, is_check: bool) -> anyhow::Result<Self> {
        let client = crate::nats::connect(config).await?;
        let context = ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client.clone());
        let streams = Streams { context, config: config.clone(), capacity, is_check };
        let mut buckets = Vec::new();
        for (bucket, name, tenths, is_capped) in BUCKETS {
            let (name, size) = (format!("{}_{name}", config.store_name()), capacity / 10 * tenths);
            let stream = BucketStream::open(streams.clone(), name, size, is_capped).await?;
            buckets.push((KvBucket { stream }, Cleanup::new(bucket)));
        }
        Ok(Self { client, buckets, queues: NatsQueues::open(&streams).await? })
    }
}

impl JetStream {
    /// If NATS cannot be used yet, the store starts out unhealthy, and keeps trying.
    pub async fn open(config: NatsConfig, capacity: u64) -> Arc<Self> {
        let health = RwLock::new(Ok(Instant::now()));
        let store = Arc::new(Self { config, capacity, connection: SetOnce::new(), health });
        store.update_health(0).await;
        tokio::spawn(send_heartbeats(Arc::downgrade(&store)));
        for bucket in [Bucket::Sessions, Bucket::Results, Bucket::Turns, Bucket::Messages] {
            tokio::spawn(keep_room(Arc::downgrade(&store), bucket));
        }
        store
    }

    /// Finds what would keep a gateway from using the store. Missing streams are created for that.
    pub async fn check(config: &NatsConfig, capacity: u64) -> anyhow::Result<()> {
        let connection = Connection::open(config, capacity, true).await?;
        let (key, turns) =
            (heartbeat_key(*THIS_GATEWAY), &connection.buckets[Bucket::Turns as usize].0);
        let written = turns.put(key, &[], HEARTBEAT, WriteIf::Always).await;
        written
            .map(drop)
            .map_err(|error| anyhow::anyhow!("cannot write: {}", error.detail.unwrap_or_default()))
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
        Ok(&self.connection()?.buckets[key.bucket as usize].0)
    }

    pub(super) async fn has_room(
        &self,
        tenant: Tenant,
        class: EvictionClass,
        bucket: Bucket,
    ) -> Result<bool> {
        let (kv, cleanup) = &self.connection()?.buckets[bucket as usize];
        Ok(cleanup.has_room(&kv.stream, tenant, class).await)
    }

    async fn write_heartbeat(&self, count: u64) -> anyhow::Result<()> {
        let check_streams =
            count.is_multiple_of(HEARTBEATS_PER_STREAM_CHECK) || self.health.read().is_err();
        match self.connection.get() {
            None => drop(
                self.connection.set(Connection::open(&self.config, self.capacity, false).await?),
            ),
            Some(connection) if check_streams => {
                for (bucket, _) in &connection.buckets {
                    bucket.stream.ensure().await?;
                }
                connection.queues.ensure().await?;
            }
            Some(_) => {}
        }
        let key = heartbeat_key(*THIS_GATEWAY);
        // Conditional, or a heartbeat that a stalled server delivers late would replace a newer one.
        let write = async |bucket: &KvBucket| {
            let last = bucket.get(key).await?;
            let condition =
                last.map_or(WriteIf::Absent, |(_, revision)| WriteIf::Revision(revision));
            bucket.put(key, &[], HEARTBEAT, condition).await
        };
        let written = timeout(DEAD_AFTER - HEARTBEAT_EVERY * 2, write(self.bucket(key)?)).await??;
        anyhow::ensure!(written.is_some(), "the heartbeat was not written");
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

async fn keep_room(store: Weak<JetStream>, bucket: Bucket) {
    while let Some(store) = store.upgrade() {
        let Ok(Connection { buckets, .. }) = store.connection() else {
            sleep(HEARTBEAT_EVERY).await;
            continue;
        };
        let (kv, cleanup) = &buckets[bucket as usize];
        if let Err(error) = cleanup.check(&kv.stream, &store).await {
            if store.health().is_ok() {
                tracing::warn!(bucket = kv.stream.name, "cannot check for room: {error:#}");
            }
            sleep(HEARTBEAT_EVERY).await;
        }
        let _ = timeout(CLEANUP_EVERY, kv.stream.check_wanted.notified()).await;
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
