//! The shared store: JetStream KV, and a heartbeat that tells gateways which of them are alive.

mod kv;
mod lease;
mod overdue;
mod peers;
mod queues;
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

use super::{Bucket, Expect, Key, Revision};
use crate::config::NatsConfig;
use crate::turn::{Error, ErrorCode, THIS_GATEWAY};
use kv::Kv;
use queues::Queues;

pub use lease::Lease;
pub use peers::PendingReply;

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// A gateway whose heartbeat is this old counts as dead, and its leases are free.
const DEAD_AFTER: Duration = Duration::from_secs(5);
/// The buckets are checked at every this many beats, in case NATS has lost them.
const BEATS_PER_CHECK: u64 = 5;
const ONE_TRY: Duration = Duration::from_secs(2);
/// How long a request is tried again. A cluster needs up to about 10 s to elect a leader.
const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);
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
    link: SetOnce<Link>,
    /// Since when every heartbeat has been written, or why the last one was not.
    health: RwLock<Result<Instant, Error>>,
}

struct Link {
    client: Client,
    buckets: Vec<Kv>,
    queues: Queues,
}

impl JetStream {
    /// If NATS cannot be used yet, the store starts out unhealthy, and keeps trying.
    pub async fn open(config: NatsConfig, capacity: u64) -> Arc<Self> {
        let health = RwLock::new(Ok(Instant::now()));
        let store = Arc::new(Self { config, capacity, link: SetOnce::new(), health });
        store.beat(0).await;
        tokio::spawn(keep_beating(Arc::downgrade(&store)));
        store
    }

    pub fn health(&self) -> Result<(), Error> {
        self.health.read().clone()?;
        match self.link()?.client.connection_state() {
            State::Connected => Ok(()),
            _ => Err(unreachable("the connection to NATS is down")),
        }
    }

    pub async fn get(&self, key: Key) -> Result<Option<(Vec<u8>, Revision)>, Error> {
        self.kv(key)?.get(&name(key)).await
    }

    pub async fn put(
        &self,
        key: Key,
        value: &[u8],
        ttl: Duration,
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        self.kv(key)?.put(&name(key), value, ttl, expect).await
    }

    pub async fn delete(&self, key: Key) -> Result<(), Error> {
        self.kv(key)?.delete(&name(key)).await
    }

    /// While this gateway could not write its own heartbeat, a missing one shows nothing.
    pub async fn is_alive(&self, gateway: Uuid) -> Result<bool, Error> {
        let beats = self.get(heartbeat(gateway)).await?.is_some();
        Ok(beats || !self.health.read().as_ref().is_ok_and(|since| since.elapsed() > DEAD_AFTER))
    }

    fn link(&self) -> Result<&Link, Error> {
        self.link.get().ok_or_else(|| unreachable("NATS has not been reached yet"))
    }

    pub(super) fn queues(&self) -> Result<&Queues, Error> {
        Ok(&self.link()?.queues)
    }

    fn kv(&self, key: Key) -> Result<&Kv, Error> {
        Ok(&self.link()?.buckets[key.bucket as usize])
    }

    async fn connect(&self) -> anyhow::Result<Link> {
        let client = crate::nats::connect(&self.config).await?;
        let context = ContextBuilder::new().timeout(ONE_TRY).build(client.clone());
        let mut buckets = Vec::new();
        for (name, tenths) in BUCKETS {
            let name = format!("{}_{name}", self.config.store_name());
            buckets.push(
                Kv::open(&context, name, tenths.map(|tenths| self.capacity / 10 * tenths)).await?,
            );
        }
        Ok(Link {
            client,
            buckets,
            queues: Queues::open(&context, self.config.store_name()).await?,
        })
    }

    async fn write_heartbeat(&self, count: u64) -> anyhow::Result<()> {
        let checks = count.is_multiple_of(BEATS_PER_CHECK) || self.health.read().is_err();
        match self.link.get() {
            None => drop(self.link.set(self.connect().await?)),
            Some(link) if checks => {
                for bucket in &link.buckets {
                    bucket.ensure().await?;
                }
                link.queues.ensure().await?;
            }
            Some(_) => {}
        }
        let write = self.put(heartbeat(*THIS_GATEWAY), &[], DEAD_AFTER, Expect::Anything);
        timeout(DEAD_AFTER - BEAT_EVERY * 2, write).await??;
        Ok(())
    }

    async fn beat(&self, count: u64) {
        let written =
            self.write_heartbeat(count).await.map_err(|why| unreachable(format!("{why:#}")));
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

async fn keep_beating(store: Weak<JetStream>) {
    for count in 1.. {
        sleep(BEAT_EVERY).await;
        let Some(store) = store.upgrade() else { return };
        store.beat(count).await;
    }
}

fn heartbeat(gateway: Uuid) -> Key {
    Key::new("gateway", &[gateway.as_bytes()]).within(Bucket::Turns)
}

fn name(key: Key) -> String {
    hex::encode(key.id)
}

/// Tries a request that is safe to repeat, for as long as a cluster may take to heal.
async fn patiently<T, E: Display, F: Future<Output = Result<T, E>>>(
    mut request: impl FnMut() -> F,
) -> Result<T, Error> {
    let start = Instant::now();
    loop {
        let error = match timeout(ONE_TRY, request()).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(why)) => unreachable(why),
            Err(late) => unreachable(late),
        };
        if start.elapsed() > PATIENCE {
            return Err(error);
        }
        sleep(BETWEEN_TRIES).await;
    }
}

fn unreachable(cause: impl Display) -> Error {
    let message = "The gateway cannot use its session store in NATS. Try again; its log says why.";
    Error::new(ErrorCode::StoreUnavailable, message).with_detail(cause).retry_soon()
}
