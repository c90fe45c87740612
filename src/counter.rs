//! Counts what is open. Unlike a semaphore's, a counter's limit can change at any time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

/// One of a counter's, until it is dropped.
pub struct Slot(Counter);

impl Counter {
    pub fn take(&self, most: usize) -> Option<Slot> {
        let more = |open| (open < most).then(|| open + 1);
        self.0
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, more)
            .ok()
            .map(|_| Slot(self.clone()))
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::Acquire)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::AcqRel);
    }
}
