//! Counts what is open. Unlike with a semaphore, the limit can change at any time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

/// Decrements its counter when dropped.
pub struct CounterGuard(Counter);

impl Counter {
    /// Increments the counter, unless it has reached `limit`.
    pub fn try_acquire(&self, limit: usize) -> Option<CounterGuard> {
        let increment = |open| (open < limit).then(|| open + 1);
        self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, increment).ok()?;
        Some(CounterGuard(self.clone()))
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::Acquire)
    }
}

impl Drop for CounterGuard {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::AcqRel);
    }
}
