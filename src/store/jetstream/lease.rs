//! Keeps other gateways out of something. A lease lasts as long as its gateway's heartbeat.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{BEAT_EVERY, JetStream, name};
use crate::store::{Expect, Key, Revision};
use crate::turn::{Error, THIS_GATEWAY};

/// Dropping it frees it in the background.
pub struct Lease(Option<Held>);

struct Held {
    store: Arc<JetStream>,
    key: Key,
    ttl: Duration,
    /// The gateway's id, then one of the lease's own.
    value: Vec<u8>,
    /// Unknown while the write is under way, which may be applied even if it is given up.
    revision: Option<Revision>,
}

impl JetStream {
    /// The caller must keep out the rest of its own process. `None` if another gateway has it.
    pub async fn lease(self: &Arc<Self>, key: Key, ttl: Duration) -> Result<Option<Lease>, Error> {
        let value = [THIS_GATEWAY.into_bytes(), Uuid::new_v4().into_bytes()].concat();
        let held = Held { store: self.clone(), key, ttl, value: value.clone(), revision: None };
        let mut lease = Lease(Some(held));
        let mut revision = self.put(key, &value, ttl, Expect::Absent).await?;
        if revision.is_none() {
            let expect = match self.get(key).await? {
                None => Some(Expect::Absent),
                Some((other, revision)) => {
                    let holder = Uuid::from_bytes(other.first_chunk().copied().unwrap_or_default());
                    let free = holder == *THIS_GATEWAY || !self.is_alive(holder).await?;
                    free.then_some(Expect::Revision(revision))
                }
            };
            if let Some(expect) = expect {
                revision = self.put(key, &value, ttl, expect).await?;
            }
        }
        let held = lease.0.take().filter(|_| revision.is_some());
        Ok(held.map(|held| Lease(Some(Held { revision, ..held }))))
    }
}

impl Held {
    async fn free(&self) -> Result<(), Error> {
        let revision = match self.revision {
            None => {
                self.store.get(self.key).await?.filter(|own| own.0 == self.value).map(|own| own.1)
            }
            known => known,
        };
        let Some(revision) = revision else { return Ok(()) };
        self.store.kv(self.key)?.erase(&name(self.key), revision).await
    }
}

impl Lease {
    /// Frees it now, so that a request which follows at once finds it free.
    pub async fn release(mut self) {
        if let Some(held) = &self.0
            && held.free().await.is_ok()
        {
            self.0 = None;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(held) = self.0.take() {
            tokio::spawn(timeout(held.ttl, async move {
                while held.free().await.is_err() {
                    sleep(BEAT_EVERY).await;
                }
            }));
        }
    }
}
