//! Named locks that hold across all gateways. Within one gateway, waiters are served in order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use super::jetstream::{JetStream, SharedLock};
use super::{Bucket, Key, Result, Store};
use crate::digest::Digest;

const FIRST_POLL_DELAY: Duration = Duration::from_millis(10);
const MAX_POLL_DELAY: Duration = Duration::from_millis(250);
/// Added to a lock's timeout, because a turn that timed out holds it while its agent is stopped.
const GRACE_PERIOD: Duration = Duration::from_secs(60);

type LockTable = Arc<Mutex<HashMap<Digest, Arc<AsyncMutex<()>>>>>;

pub struct Locks {
    table: LockTable,
    nats: Option<Arc<JetStream>>,
}

/// A lock that is held or waited for. The last one of a name removes that name from the table.
pub struct Lock {
    table: LockTable,
    key: Digest,
    mutex: Option<Arc<AsyncMutex<()>>>,
    guard: Option<OwnedMutexGuard<()>>,
    /// With a NATS store, the part that excludes other gateways.
    shared_lock: Option<Box<SharedLock>>,
}

impl Locks {
    pub fn new(store: &Store) -> Self {
        Self { table: LockTable::default(), nats: store.shared().cloned() }
    }

    /// Waits for the lock. `timeout` is the longest that the caller will hold it.
    pub async fn lock(&self, names: &[&str], timeout: Duration) -> Result<Lock> {
        let (mut lock, mut delay) = (self.lock_locally(names).await, FIRST_POLL_DELAY);
        while !self.try_shared(&mut lock, timeout).await? {
            Box::pin(tokio::time::sleep(delay)).await;
            delay = MAX_POLL_DELAY.min(delay * 2);
        }
        Ok(lock)
    }

    pub async fn try_lock(&self, names: &[&str], timeout: Duration) -> Result<Option<Lock>> {
        let (mut lock, mutex) = self.register(Digest::of(names));
        lock.guard = mutex.try_lock_owned().ok();
        Ok((lock.guard.is_some() && self.try_shared(&mut lock, timeout).await?).then_some(lock))
    }

    /// Excludes only other tasks of this gateway.
    pub async fn lock_locally(&self, names: &[&str]) -> Lock {
        let (mut lock, mutex) = self.register(Digest::of(names));
        lock.guard = Some(mutex.lock_owned().await);
        lock
    }

    async fn try_shared(&self, lock: &mut Lock, timeout: Duration) -> Result<bool> {
        let Some(store) = &self.nats else { return Ok(true) };
        let key = Key::new("lock", &[&lock.key.bytes()]).in_bucket(Bucket::Turns);
        lock.shared_lock =
            Box::pin(store.try_lock(key, timeout + GRACE_PERIOD)).await?.map(Box::new);
        Ok(lock.shared_lock.is_some())
    }

    fn register(&self, key: Digest) -> (Lock, Arc<AsyncMutex<()>>) {
        let table = self.table.clone();
        let mutex = table.lock().entry(key).or_default().clone();
        (Lock { table, key, mutex: Some(mutex.clone()), guard: None, shared_lock: None }, mutex)
    }
}

impl Lock {
    /// Unlike `drop`, this returns only once other gateways can take the lock.
    pub async fn release(mut self) {
        if let Some(shared_lock) = self.shared_lock.take() {
            Box::pin(shared_lock.release()).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        (self.guard, self.mutex) = (None, None);
        if table.get(&self.key).is_some_and(|mutex| Arc::strong_count(mutex) == 1) {
            table.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_lock_excludes_only_its_own_names_and_leaves_nothing_behind() {
        let locks = Locks { table: LockTable::default(), nats: None };
        let held = locks.lock(&["s", "a"], GRACE_PERIOD).await;
        assert!(locks.try_lock(&["s", "a"], GRACE_PERIOD).await.unwrap().is_none());
        assert!(locks.try_lock(&["s", "b"], GRACE_PERIOD).await.unwrap().is_some());
        let mut waiting = Box::pin(locks.lock(&["s", "a"], GRACE_PERIOD));
        assert!((&mut waiting).now_or_never().is_none());
        drop(held);
        drop(waiting);
        assert!(locks.table.lock().is_empty());
    }
}
