//! Keeps room in a bucket, and knows what each tenant has there once that begins to matter.
//!
//! NATS can only drop a full stream's oldest messages, so the gateway chooses what goes. One
//! gateway at a time scans the bucket, and stores a summary for the others.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::bucket_stream::BucketStream;
use super::kv::KvBucket;
use super::scan::{Scan, ScannedMessage};
use crate::share::Tenant;
use crate::store::EvictionClass::{self, Coordination, NeverEvicted, Normal};
use crate::store::usage::{Eviction, Usage};
use crate::store::{Bucket, Key, Retention, WriteIf};
use crate::turn::unix_millis;

/// How full a bucket is, in percent, when its tenants' usage is counted, when records are evicted,
/// and after that.
const COUNT_AT: u64 = 50;
const EVICT_AT: u64 = 90;
const EVICT_TO: u64 = 80;
/// How much of a bucket the records that are never evicted may take, in percent.
const PROTECTED: u64 = 75;
/// A bucket is scanned again once its size has changed by this many percent, or after `SUMMARY`.
const RESCAN_AFTER: u64 = 5;
const SUMMARY: Retention = Retention::never_evicted(Tenant::NONE, Duration::from_secs(300));
/// After this long, another gateway may take over a scan.
const CLAIM_MS: u64 = 60_000;
/// The longest that a request waits for fresh figures.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How far the clocks of two gateways may differ.
const CLOCK_TOLERANCE_MS: u64 = 1000;

pub struct Cleanup {
    bucket: Bucket,
    /// The usage, and the bytes that the bucket can hold.
    latest: Mutex<(Usage, u64)>,
    checked: Notify,
}

#[derive(Default, Serialize, Deserialize)]
struct Summary {
    usage: Usage,
    /// The size of the bucket after the scan.
    bytes: u64,
    claimed_until: u64,
}

/// The bytes to remove, by tenant and class. `None` stands for deleted and expired records.
type Removals = HashMap<Option<(Tenant, usize)>, u64>;

impl Cleanup {
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, latest: Mutex::new((Usage::default(), u64::MAX)), checked: Notify::new() }
    }

    pub async fn has_room(
        &self,
        stream: &BucketStream,
        tenant: Tenant,
        class: EvictionClass,
    ) -> bool {
        let checked = self.checked.notified();
        if stream.is_check_due() {
            let _ = timeout(MAX_WAIT, checked).await;
        }
        let (usage, capacity) = &*self.latest.lock();
        usage.has_room(tenant, class, capacity / 100 * PROTECTED)
    }

    /// `summaries` is a bucket that is never full.
    pub async fn check(&self, stream: &BucketStream, summaries: &KvBucket) -> Result<()> {
        let unchecked = stream.unchecked_bytes.load(Relaxed);
        let info = stream.handle.get_info().await?;
        let (bytes, refuses_tenants) =
            (info.state.bytes, matches!(self.bucket, Bucket::Results | Bucket::Messages));
        // If an operator has lifted a stream's limit, only messages keep theirs.
        let unlimited =
            if matches!(self.bucket, Bucket::Messages) { stream.size } else { u64::MAX };
        let capacity = u64::try_from(info.config.max_bytes).unwrap_or(unlimited);
        let mut summary = Summary::default();
        if bytes > capacity / 100 * if refuses_tenants { COUNT_AT } else { EVICT_AT } {
            let key = Key::new("usage", &[stream.name.as_bytes()]);
            let mut condition = WriteIf::Absent;
            if let Some((stored, revision)) = summaries.get(key).await? {
                (summary, condition) =
                    (rmp_serde::from_slice(&stored)?, WriteIf::Revision(revision));
            }
            let save = async |summary: &Summary, condition| {
                anyhow::Ok(
                    summaries
                        .put(key, &rmp_serde::to_vec_named(summary)?, SUMMARY, condition)
                        .await?,
                )
            };
            if summary.bytes.abs_diff(bytes) > capacity / 100 * RESCAN_AFTER
                && summary.claimed_until < unix_millis()
            {
                summary.claimed_until = unix_millis() + CLAIM_MS;
                if let Some(claim) = save(&summary, condition).await? {
                    let scanned = self
                        .scan_and_evict(stream, info.state.last_sequence, bytes, capacity)
                        .await;
                    // A scan that failed leaves the old figures, and gives up its claim.
                    summary.claimed_until = 0;
                    let result = scanned.map(|new| summary = new);
                    save(&summary, WriteIf::Revision(claim)).await?;
                    result?;
                }
            }
        }
        *self.latest.lock() = (summary.usage, capacity);
        stream.unchecked_bytes.fetch_sub(unchecked, Relaxed);
        self.checked.notify_waiters();
        Ok(())
    }

    async fn scan_and_evict(
        &self,
        stream: &BucketStream,
        last_sequence: u64,
        bytes: u64,
        capacity: u64,
    ) -> Result<Summary> {
        let (mut usage, mut dead_bytes) = (Usage::default(), 0);
        let mut scan = Scan::start(&stream.handle, last_sequence).await?;
        while let Some(batch) = scan.next_batch().await? {
            for message in batch {
                match self.owner_of(&message) {
                    // Earlier releases did not say which messages have ended.
                    Some((_, NeverEvicted)) if message.label.is_none() => {}
                    Some((tenant, class)) => usage.add(tenant, class, message.bytes),
                    None => dead_bytes += message.bytes,
                }
            }
        }
        if bytes <= capacity / 100 * EVICT_AT {
            return Ok(Summary { usage, bytes, claimed_until: 0 });
        }
        let protected = usage.total(Coordination) + usage.total(NeverEvicted);
        let room = capacity / 100 * EVICT_TO - protected.min(capacity / 100 * PROTECTED);
        let mut removals = Removals::from([(None, dead_bytes)]);
        while let Some(Eviction { tenant, class, bytes }) = usage.next_eviction(room) {
            usage.subtract(tenant, class, bytes);
            *removals.entry(Some((tenant, class as usize))).or_default() += bytes;
        }
        let freed = self.remove(stream, last_sequence, removals).await?;
        Ok(Summary { usage, bytes: bytes.saturating_sub(freed), claimed_until: 0 })
    }

    /// Removes the oldest messages of each kind, and returns their bytes.
    async fn remove(
        &self,
        stream: &BucketStream,
        last_sequence: u64,
        mut removals: Removals,
    ) -> Result<u64> {
        let mut scan = Scan::start(&stream.handle, last_sequence).await?;
        let (mut freed, mut has_kept_any) = (0, false);
        while removals.values().any(|bytes| *bytes > 0)
            && let Some(batch) = scan.next_batch().await?
        {
            // All messages before the first that stays can go in one request.
            let (mut purge_before, mut sequences) = (0, Vec::new());
            for message in batch {
                let owner = self.owner_of(&message).map(|(tenant, class)| (tenant, class as usize));
                let Some(left) = removals.get_mut(&owner).filter(|left| **left > 0) else {
                    has_kept_any = true;
                    continue;
                };
                (*left, freed) = (left.saturating_sub(message.bytes), freed + message.bytes);
                if !has_kept_any {
                    purge_before = message.sequence;
                    sequences.clear();
                }
                sequences.push(message.sequence);
            }
            // To older servers, a purge before the sequence number 1 means the whole stream.
            if purge_before > 1 {
                stream.handle.purge().sequence(purge_before).await?;
            }
            stream.remove_messages(sequences).await?;
        }
        Ok(freed)
    }

    /// `None` for a message that nobody needs any more.
    fn owner_of(&self, message: &ScannedMessage) -> Option<(Tenant, EvictionClass)> {
        match message.label {
            _ if message.is_deletion => None,
            Some(label) if label.deadline + CLOCK_TOLERANCE_MS < unix_millis() => None,
            Some(label) => Some((label.tenant, label.class)),
            // A record without a label is treated as by the release that wrote it.
            None if matches!(self.bucket, Bucket::Messages) => Some((Tenant::NONE, NeverEvicted)),
            None => Some((Tenant::NONE, Normal)),
        }
    }
}
