//! Keeps room in a bucket, and knows what each tenant has there once that begins to matter.
//!
//! NATS can only drop a full stream's oldest messages, so the gateway chooses what goes. One
//! gateway at a time scans the bucket, and stores a summary for the others.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use async_nats::jetstream::stream::State;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::timeout;
use uuid::Uuid;

use super::JetStream;
use super::bucket_stream::BucketStream;
use super::scan::{Scan, ScannedMessage};
use crate::share::Tenant;
use crate::store::EvictionClass::{self, Coordination, NeverEvicted, Normal};
use crate::store::usage::{Eviction, Usage};
use crate::store::{Bucket, Key, Retention, WriteIf};
use crate::turn::{THIS_GATEWAY, unix_millis};

/// How full a bucket is when its tenants' usage is counted, when records are evicted, and after that.
const COUNT_AT_PERCENT: u64 = 50;
const EVICT_AT_PERCENT: u64 = 90;
const EVICT_TO_PERCENT: u64 = 80;
/// How much of a bucket the records that are never evicted may take.
const PROTECTED_PERCENT: u64 = 75;
/// A bucket is scanned again once its size has changed by this much, or its summary has expired.
const RESCAN_AFTER_PERCENT: u64 = 5;
const SUMMARY_RETENTION: Retention =
    Retention::never_evicted(Tenant::NONE, Duration::from_secs(300));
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
    scanning_gateway: Option<Uuid>,
}

/// The bytes to remove, by tenant and class. `None` stands for deleted and expired records.
type Removals = HashMap<Option<(Tenant, EvictionClass)>, u64>;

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
        usage.has_room(tenant, class, capacity / 100 * PROTECTED_PERCENT)
    }

    pub async fn check(&self, stream: &BucketStream, store: &JetStream) -> Result<()> {
        let unchecked = stream.unchecked_bytes.load(Relaxed);
        let info = stream.handle.get_info().await?;
        // If an operator has lifted a stream's limit, only messages keep theirs.
        let unlimited =
            if matches!(self.bucket, Bucket::Messages) { stream.size } else { u64::MAX };
        let capacity = u64::try_from(info.config.max_bytes).unwrap_or(unlimited);
        let refuses_tenants = matches!(self.bucket, Bucket::Results | Bucket::Messages);
        let scan_at = if refuses_tenants { COUNT_AT_PERCENT } else { EVICT_AT_PERCENT };
        let mut usage = Usage::default();
        if info.state.bytes > capacity / 100 * scan_at {
            usage = self.update_summary(stream, &info.state, capacity, store).await?.usage;
        }
        *self.latest.lock() = (usage, capacity);
        stream.unchecked_bytes.fetch_sub(unchecked, Relaxed);
        self.checked.notify_waiters();
        Ok(())
    }

    /// Scans the bucket, unless the stored summary is still good or another gateway is at it.
    async fn update_summary(
        &self,
        stream: &BucketStream,
        state: &State,
        capacity: u64,
        store: &JetStream,
    ) -> Result<Summary> {
        // That bucket is never full.
        let key = Key::new("usage", &[stream.name.as_bytes()]).in_bucket(Bucket::Routes);
        let (mut summary, condition) = match store.bucket(key)?.get(key).await? {
            Some((bytes, revision)) => {
                (rmp_serde::from_slice(&bytes)?, WriteIf::Revision(revision))
            }
            None => (Summary::default(), WriteIf::Absent),
        };
        let save = async |summary: &Summary, condition| {
            let bytes = rmp_serde::to_vec_named(summary)?;
            anyhow::Ok(store.bucket(key)?.put(key, &bytes, SUMMARY_RETENTION, condition).await?)
        };
        let is_fresh = summary.bytes.abs_diff(state.bytes) <= capacity / 100 * RESCAN_AFTER_PERCENT;
        let other = summary.scanning_gateway.replace(*THIS_GATEWAY);
        let other = other.filter(|gateway| *gateway != *THIS_GATEWAY);
        if is_fresh
            || OptionFuture::from(other.map(|id| store.is_alive(id))).await == Some(Ok(true))
        {
            return Ok(summary);
        }
        let Some(claim) = save(&summary, condition).await? else { return Ok(summary) };
        let scanned = self.scan_and_evict(stream, state.last_sequence, state.bytes, capacity).await;
        // A scan that failed leaves the old figures, and gives up its claim.
        summary.scanning_gateway = None;
        save(scanned.as_ref().unwrap_or(&summary), WriteIf::Revision(claim)).await?;
        scanned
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
        if bytes <= capacity / 100 * EVICT_AT_PERCENT {
            return Ok(Summary { usage, bytes, scanning_gateway: None });
        }
        let protected = usage.total(Coordination) + usage.total(NeverEvicted);
        let room =
            capacity / 100 * EVICT_TO_PERCENT - protected.min(capacity / 100 * PROTECTED_PERCENT);
        let mut removals = Removals::from([(None, dead_bytes)]);
        while let Some(Eviction { tenant, class, bytes }) = usage.next_eviction(room) {
            usage.subtract(tenant, class, bytes);
            *removals.entry(Some((tenant, class))).or_default() += bytes;
        }
        let freed = self.remove(stream, last_sequence, removals).await?;
        Ok(Summary { usage, bytes: bytes.saturating_sub(freed), scanning_gateway: None })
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
                let owner = self.owner_of(&message);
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
