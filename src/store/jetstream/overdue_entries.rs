//! Finds overdue queue entries, by reading the due index one second at a time.
//!
//! The cursor is stored and shared. Gateways that read at the same time only duplicate work.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::queues::read_subject;
use super::{JetStream, with_retries};
use crate::share::Tenant;
use crate::store::queue::OVERDUE_BATCH_SIZE;
use crate::store::{Bucket, Key, Result, Retention, WriteIf};
use crate::stored::QueueEntry;
use crate::turn::unix_now;

/// Longer than any entry may stay in a queue.
const CURSOR: Retention =
    Retention::never_evicted(Tenant::NONE, Duration::from_secs(8 * 24 * 3600));
const SECONDS_PER_SAVE: u64 = 10;

impl JetStream {
    pub async fn overdue(&self) -> Result<Vec<QueueEntry>> {
        let (queues, key) = (self.queues()?, Key::new("overdue", &[]).in_bucket(Bucket::Messages));
        let stored = self.bucket(key)?.get(key).await?;
        let stored = stored.and_then(|(bytes, _)| rmp_serde::from_slice(&bytes).ok());
        let (mut second, mut after): (u64, u64) = stored.unwrap_or((unix_now() - 1, 0));
        let mut save_cursor = stored.is_none();
        while second < unix_now() || save_cursor {
            if save_cursor {
                let cursor = rmp_serde::to_vec(&(second, after)).unwrap_or_default();
                self.bucket(key)?.put(key, &cursor, CURSOR, WriteIf::Always).await?;
            }
            let subject = queues.due_subject(second);
            let due = read_subject(&queues.due_index, &subject, after, OVERDUE_BATCH_SIZE).await?;
            let sequences = due.iter().filter_map(|message| message.payload.first_chunk().copied());
            let reads = sequences.map(|bytes| queues.entry(u64::from_be_bytes(bytes)));
            let entries: Vec<_> = try_join_all(reads).await?.into_iter().flatten().collect();
            if !entries.is_empty() || second >= unix_now() {
                return Ok(entries);
            }
            if due.is_empty() && after > 0 {
                with_retries(|| queues.due_index.purge().filter(&subject).into_future()).await?;
            }
            (second, after) = due.last().map_or((second + 1, 0), |last| (second, last.sequence));
            save_cursor = after > 0 || second.is_multiple_of(SECONDS_PER_SAVE);
        }
        Ok(Vec::new())
    }
}
