//! Lets those who name the same thing take turns: at all gateways, and at each in order of arrival.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

use super::jetstream::{JetStream, Lease};
use super::{Bucket, Key, Store};
use crate::digest::Digest;
use crate::turn::Error;

const FIRST_POLL: Duration = Duration::from_millis(10);
const SLOWEST_POLL: Duration = Duration::from_millis(250);
/// A turn that has timed out keeps its lock while its agent is being stopped.
const WIND_UP: Duration = Duration::from_secs(60);

type Queues = Arc<Mutex<HashMap<Digest, Arc<Queue<()>>>>>;

pub struct Locks {
    queues: Queues,
    shared: Option<Arc<JetStream>>,
}

/// A place in one queue. The last to leave removes the queue.
pub struct Lock {
    queues: Queues,
    key: Digest,
    queue: Option<Arc<Queue<()>>>,
    guard: Option<OwnedMutexGuard<()>>,
    /// Keeps other gateways out.
    lease: Option<Box<Lease>>,
}

impl Locks {
    pub fn new(store: &Store) -> Self {
        Self { queues: Queues::default(), shared: store.shared().cloned() }
    }

    /// `timeout` is the longest that it may be held.
    pub async fn lock<const N: usize>(
        &self,
        names: [&str; N],
        timeout: Duration,
    ) -> Result<Lock, Error> {
        let (mut lock, mut pause) = (self.lock_here(names).await, FIRST_POLL);
        while !self.lease(&mut lock, timeout).await? {
            Box::pin(tokio::time::sleep(pause)).await;
            pause = SLOWEST_POLL.min(pause * 2);
        }
        Ok(lock)
    }

    pub async fn try_lock<const N: usize>(
        &self,
        names: [&str; N],
        timeout: Duration,
    ) -> Result<Option<Lock>, Error> {
        let (mut lock, queue) = self.join(Digest::of(names));
        lock.guard = queue.try_lock_owned().ok();
        Ok((lock.guard.is_some() && self.lease(&mut lock, timeout).await?).then_some(lock))
    }

    /// Keeps out only the rest of this gateway.
    pub async fn lock_here<const N: usize>(&self, names: [&str; N]) -> Lock {
        let (mut lock, queue) = self.join(Digest::of(names));
        lock.guard = Some(queue.lock_owned().await);
        lock
    }

    async fn lease(&self, lock: &mut Lock, timeout: Duration) -> Result<bool, Error> {
        let Some(store) = &self.shared else { return Ok(true) };
        let key = Key::new("lock", &[&lock.key.bytes()]).within(Bucket::Turns);
        lock.lease = Box::pin(store.lease(key, timeout + WIND_UP)).await?.map(Box::new);
        Ok(lock.lease.is_some())
    }

    fn join(&self, key: Digest) -> (Lock, Arc<Queue<()>>) {
        let queues = self.queues.clone();
        let queue = queues.lock().entry(key).or_default().clone();
        (Lock { queues, key, queue: Some(queue.clone()), guard: None, lease: None }, queue)
    }
}

impl Lock {
    /// As dropping it, but on return every gateway finds it free.
    pub async fn release(mut self) {
        if let Some(lease) = self.lease.take() {
            Box::pin(lease.release()).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut queues = self.queues.lock();
        (self.guard, self.queue) = (None, None);
        if queues.get(&self.key).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_lock_excludes_only_its_own_names_and_leaves_nothing_behind() {
        let locks = Locks { queues: Queues::default(), shared: None };
        let held = locks.lock(["s", "a"], WIND_UP).await;
        assert!(locks.try_lock(["s", "a"], WIND_UP).await.unwrap().is_none());
        assert!(locks.try_lock(["s", "b"], WIND_UP).await.unwrap().is_some());
        let mut waiting = Box::pin(locks.lock(["s", "a"], WIND_UP));
        assert!((&mut waiting).now_or_never().is_none());
        drop(held);
        drop(waiting);
        assert!(locks.queues.lock().is_empty());
    }
}
