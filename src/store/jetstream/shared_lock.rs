//! A lock in NATS that excludes other gateways. It is free once its holder's heartbeat stops.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{HEARTBEAT_EVERY, JetStream};
use crate::share::Tenant;
use crate::store::{Key, Result, Retention, Revision, WriteIf};
use crate::turn::THIS_GATEWAY;

/// Dropping it releases the lock in the background.
pub struct SharedLock(Option<LockRecord>);

struct LockRecord {
    store: Arc<JetStream>,
    key: Key,
    ttl: Duration,
    /// The holder's gateway id, followed by a random id for this acquisition.
    value: Vec<u8>,
    /// `None` while the write is in flight. A write that is cancelled may still be applied.
    revision: Option<Revision>,
}

impl JetStream {
    /// `None` if another gateway holds it. The caller must exclude this gateway's other tasks.
    pub async fn try_lock(self: &Arc<Self>, key: Key, ttl: Duration) -> Result<Option<SharedLock>> {
        let value = [THIS_GATEWAY.into_bytes(), Uuid::new_v4().into_bytes()].concat();
        let record =
            LockRecord { store: self.clone(), key, ttl, value: value.clone(), revision: None };
        let mut lock = SharedLock(Some(record));
        let bucket = self.bucket(key)?;
        let put = |condition| {
            bucket.put(key, &value, Retention::coordination(Tenant::NONE, ttl), condition)
        };
        let mut revision = put(WriteIf::Absent).await?;
        if revision.is_none() {
            match bucket.get(key).await? {
                None => revision = put(WriteIf::Absent).await?,
                Some((other, current)) => {
                    let holder = Uuid::from_bytes(other.first_chunk().copied().unwrap_or_default());
                    if holder == *THIS_GATEWAY || !self.is_alive(holder).await? {
                        revision = put(WriteIf::Revision(current)).await?;
                    }
                }
            }
        }
        let record = lock.0.take().filter(|_| revision.is_some());
        Ok(record.map(|record| SharedLock(Some(LockRecord { revision, ..record }))))
    }
}

impl LockRecord {
    async fn delete(&self) -> Result<()> {
        let bucket = self.store.bucket(self.key)?;
        let revision = match self.revision {
            None => match bucket.get(self.key).await? {
                Some((value, revision)) if value == self.value => revision,
                _ => return Ok(()),
            },
            Some(revision) => revision,
        };
        bucket.delete_revision(self.key, revision).await
    }
}

impl SharedLock {
    /// Releases the lock before returning, so that the client's next request finds it free.
    pub async fn release(mut self) {
        if let Some(record) = &self.0
            && record.delete().await.is_ok()
        {
            self.0 = None;
        }
    }
}

impl Drop for SharedLock {
    fn drop(&mut self) {
        if let Some(record) = self.0.take() {
            tokio::spawn(timeout(record.ttl, async move {
                while record.delete().await.is_err() {
                    sleep(HEARTBEAT_EVERY).await;
                }
            }));
        }
    }
}
