//! Finds the entries that are past their time, by reading the notes of one second after another.
//!
//! The place that has been reached is stored. Gateways that read at once only repeat each other.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::queues::read;
use super::{JetStream, patiently};
use crate::store::queue::{Entry, OVERDUE_AT_ONCE};
use crate::store::{Bucket, Expect, Key};
use crate::turn::{Error, unix_now};

/// Longer than any entry may wait.
const PLACE_KEPT: Duration = Duration::from_secs(8 * 24 * 3600);
const SECONDS_PER_SAVE: u64 = 10;

impl JetStream {
    pub async fn overdue(&self) -> Result<Vec<Entry>, Error> {
        let (queues, key) = (self.queues()?, Key::new("overdue", &[]).within(Bucket::Messages));
        let stored = self.get(key).await?.and_then(|(bytes, _)| rmp_serde::from_slice(&bytes).ok());
        let (mut second, mut after): (u64, u64) = stored.unwrap_or((unix_now() - 1, 0));
        let mut saves = stored.is_none();
        while second < unix_now() || saves {
            if saves {
                let place = rmp_serde::to_vec(&(second, after)).unwrap_or_default();
                self.put(key, &place, PLACE_KEPT, Expect::Anything).await?;
            }
            let subject = queues.note_subject(second);
            let notes = read(&queues.notes, &subject, after, OVERDUE_AT_ONCE).await?;
            let sequences = notes.iter().filter_map(|note| note.payload.first_chunk().copied());
            let entries =
                try_join_all(sequences.map(|bytes| queues.entry(u64::from_be_bytes(bytes))));
            let entries: Vec<_> = entries.await?.into_iter().flatten().collect();
            if !entries.is_empty() || second >= unix_now() {
                return Ok(entries);
            }
            if notes.is_empty() && after > 0 {
                patiently(|| queues.notes.purge().filter(&subject).into_future()).await?;
            }
            (second, after) = notes.last().map_or((second + 1, 0), |last| (second, last.sequence));
            saves = after > 0 || second.is_multiple_of(SECONDS_PER_SAVE);
        }
        Ok(Vec::new())
    }
}
