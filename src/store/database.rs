//! Opens fjall, tuned for many small records with random keys. A keyspace keeps the options that
//! it was created with.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use fjall::compaction::Leveled;
use fjall::config::{FilterPolicy, PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions};

use super::directory;

#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;
/// Whatever the number of cores. A lone worker can block on its own full queue for good, and of
/// two, one spins while the other compacts.
const WORKERS: usize = 4;
const CACHE_BYTES: u64 = 16 << 20;
/// The least that fjall takes. A start replays the journal.
const JOURNAL_BYTES: u64 = 64 << 20;
/// How many memtables are merged into the first level at once. Each merge rewrites that level.
const MERGED_AT_ONCE: u8 = 8;

/// The database, with its keyspaces `records` and `order`.
pub fn open(dir: &Path) -> Result<(Database, Keyspace, Keyspace)> {
    let builder = Database::builder(directory::prepare(dir)?)
        .worker_threads(WORKERS)
        .cache_size(CACHE_BYTES)
        .max_journaling_size(JOURNAL_BYTES);
    let db = match at_low_priority(|| builder.open())? {
        Err(fjall::Error::Locked) => {
            bail!("another gateway is using it; stop that one, or pass another --data-dir")
        }
        Err(fjall::Error::Io(error)) => bail!(error),
        opened => opened?,
    };
    // Filters and indexes stay in memory, so that a lookup reads one block at most.
    let records = db.keyspace("records", || {
        sized(16 << 20, 32 << 20)
            .filter_block_pinning_policy(PinningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(true))
            .filter_block_partitioning_policy(PartitioningPolicy::all(false))
            .index_block_partitioning_policy(PartitioningPolicy::all(false))
    })?;
    // Scans need no filter. Its keys grow with time, so small tables can sink without a rewrite.
    let order =
        db.keyspace("order", || sized(8 << 20, 1 << 20).filter_policy(FilterPolicy::disabled()))?;
    Ok((db, records, order))
}

fn sized(memtable_bytes: u64, table_bytes: u64) -> KeyspaceCreateOptions {
    let levels =
        Leveled::default().with_l0_threshold(MERGED_AT_ONCE).with_table_target_size(table_bytes);
    KeyspaceCreateOptions::default()
        .max_memtable_size(memtable_bytes)
        .compaction_strategy(Arc::new(levels))
}

/// On Linux, the threads that fjall starts inherit this, so compaction yields to turns.
fn at_low_priority<T: Send>(start: impl FnOnce() -> T + Send) -> Result<T> {
    let start = || {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(NICENESS);
        start()
    };
    std::thread::scope(|scope| scope.spawn(start).join()).ok().context("the store did not start")
}
