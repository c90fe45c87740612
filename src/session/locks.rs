//! Lets the turns of one session at one agent run one at a time, in order of arrival.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

use crate::digest::Digest;

type Queues = Arc<Mutex<HashMap<Digest, Arc<Queue<()>>>>>;

#[derive(Default)]
pub struct Locks(Queues);

/// A place in one queue. The last to leave removes the queue.
pub struct Lock {
    queues: Queues,
    key: Digest,
    queue: Option<Arc<Queue<()>>>,
    guard: Option<OwnedMutexGuard<()>>,
}

impl Locks {
    pub async fn lock(&self, session: &str, agent: &str) -> Lock {
        let (mut lock, queue) = self.join(session, agent);
        lock.guard = Some(queue.lock_owned().await);
        lock
    }

    pub fn try_lock(&self, session: &str, agent: &str) -> Option<Lock> {
        let (mut lock, queue) = self.join(session, agent);
        lock.guard = Some(queue.try_lock_owned().ok()?);
        Some(lock)
    }

    fn join(&self, session: &str, agent: &str) -> (Lock, Arc<Queue<()>>) {
        let key = Digest::of([session, agent]);
        let queue = self.0.lock().entry(key).or_default().clone();
        (Lock { queues: self.0.clone(), key, queue: Some(queue.clone()), guard: None }, queue)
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
    async fn a_lock_excludes_only_its_own_session_and_agent_and_leaves_nothing_behind() {
        let locks = Locks::default();
        let held = locks.lock("s", "a").await;
        assert!(locks.try_lock("s", "a").is_none());
        assert!(locks.try_lock("s", "b").is_some());
        let mut waiting = Box::pin(locks.lock("s", "a"));
        assert!((&mut waiting).now_or_never().is_none());
        drop(held);
        drop(waiting);
        assert!(locks.0.lock().is_empty());
    }
}
