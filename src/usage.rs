//! Sums turns and tokens by day, agent, key and end user.
//!
//! A turn only adds to a table in memory. Each second that table is added to the store's records,
//! which all gateways share.

use std::collections::{BTreeMap, HashMap};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::digest::Digest;
use crate::share::Tenant;
use crate::store::{Bucket, Key, Retention, Store};
use crate::stored::{UsageCounts, UsageGroup};
use crate::turn::{Error, unix_now};

pub const DAY_SECONDS: u64 = 24 * 3600;
pub const KEPT_DAYS: u64 = 90;
const SAVE_EVERY: Duration = Duration::from_secs(1);
const LAST_SAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// A day's rows are spread over this many records by their end user, so each write stays small.
const RECORDS_PER_DAY: u8 = 16;
/// A key can make end users up. Past this many rows of it in a record, new ones count as no user.
const MAX_ROWS_OF_KEY: usize = 1024;
const MAX_USER_BYTES: usize = 255;
const READS_AT_ONCE: usize = 32;
const RETENTION: Retention =
    Retention::never_evicted(Tenant::NONE, Duration::from_secs(KEPT_DAYS * DAY_SECONDS));

/// Days are counted from 1970, in UTC.
pub type Day = u64;
type Rows = Vec<(UsageGroup, UsageCounts)>;

pub struct UsageLedger {
    store: Store,
    unsaved: Mutex<HashMap<(Day, UsageGroup), UsageCounts>>,
    /// Held while counts are on their way from `unsaved` to the store.
    saving: tokio::sync::Mutex<()>,
}

pub fn today() -> Day {
    unix_now() / DAY_SECONDS
}

fn record_key(day: Day, number: u8) -> Key {
    Key::new("usage", &[&day.to_le_bytes(), &[number]]).in_bucket(Bucket::Routes)
}

fn record_number(user: Option<&str>) -> u8 {
    Digest::of(user).bytes()[0] % RECORDS_PER_DAY
}

impl UsageLedger {
    pub fn start(store: Store) -> Arc<Self> {
        let (unsaved, saving) = Default::default();
        let ledger = Arc::new(Self { store, unsaved, saving });
        let saver = ledger.clone();
        tokio::spawn(async move {
            loop {
                sleep(SAVE_EVERY).await;
                // The store logs its own failures, and the counts wait for the next try.
                let _ = saver.save().await;
            }
        });
        ledger
    }

    pub fn add(&self, agent: &str, key: Option<&str>, user: Option<&str>, counts: UsageCounts) {
        let user = user.map(|user| user[..user.floor_char_boundary(MAX_USER_BYTES)].into());
        let group = UsageGroup { agent: Some(agent.into()), key: key.map(Into::into), user };
        *self.unsaved.lock().entry((today(), group)).or_default() += counts;
    }

    pub async fn save_before_exit(&self) {
        if timeout(LAST_SAVE_TIMEOUT, self.save()).await != Ok(Ok(())) {
            tracing::warn!("the usage of the last turns could not be stored");
        }
    }

    async fn save(&self) -> Result<(), Error> {
        let _saving = self.saving.lock().await;
        let mut by_record: HashMap<_, Rows> = HashMap::new();
        for ((day, group), counts) in take(&mut *self.unsaved.lock()) {
            let number = record_number(group.user.as_deref());
            by_record.entry((day, number)).or_default().push((group, counts));
        }
        let mut result = Ok(());
        for ((day, number), new) in by_record {
            let add = |rows: &mut Rows| {
                add_rows(rows, &new);
                RETENTION
            };
            if result.is_ok() {
                result = self.store.update(record_key(day, number), add).await.map(drop);
            }
            if result.is_err() {
                let mut unsaved = self.unsaved.lock();
                for (group, counts) in new {
                    *unsaved.entry((day, group)).or_default() += counts;
                }
            }
        }
        result
    }

    /// The sums from the day `since` on. `regroup` says which group a row counts for, if any.
    /// With `user`, rows of other end users may be left out.
    pub async fn sums(
        self: &Arc<Self>,
        since: Day,
        user: Option<&str>,
        regroup: impl Fn(UsageGroup) -> Option<UsageGroup>,
    ) -> Result<BTreeMap<(Day, UsageGroup), UsageCounts>, Error> {
        let ledger = self.clone();
        // In a task of its own, so that a caller who leaves cannot lose counts.
        tokio::spawn(async move { ledger.save().await }).await.map_err(|_| Error::cut_off())??;
        let own = user.map(|user| record_number(Some(user)));
        let numbers = own.map_or(0..RECORDS_PER_DAY, |number| number..number + 1);
        let days = since.max(today().saturating_sub(KEPT_DAYS))..=today();
        let records = Vec::from_iter(days.flat_map(|day| numbers.clone().map(move |n| (day, n))));
        let read = |(day, number)| async move {
            let (rows, _) = self.store.get::<Rows>(record_key(day, number)).await?;
            Ok::<_, Error>((day, rows.unwrap_or_default()))
        };
        let mut reading = stream::iter(records).map(read).buffer_unordered(READS_AT_ONCE);
        let mut sums = BTreeMap::<_, UsageCounts>::new();
        while let Some((day, rows)) = reading.try_next().await? {
            for (group, counts) in rows {
                if let Some(group) = regroup(group) {
                    *sums.entry((day, group)).or_default() += counts;
                }
            }
        }
        Ok(sums)
    }
}

fn add_rows(rows: &mut Rows, new: &Rows) {
    let mut sums: HashMap<_, _> = take(rows).into_iter().collect();
    let mut rows_of_key = HashMap::<_, usize>::new();
    sums.keys().for_each(|group| *rows_of_key.entry(group.key.clone()).or_default() += 1);
    for (mut group, counts) in new.iter().cloned() {
        if !sums.contains_key(&group) {
            let count = rows_of_key.entry(group.key.clone()).or_default();
            group.user.take_if(|_| *count >= MAX_ROWS_OF_KEY);
            *count += 1;
        }
        *sums.entry(group).or_default() += counts;
    }
    rows.extend(sums);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_makes_users_up_fills_only_its_own_rows_and_loses_no_turn() {
        let row = |key: &str, user: usize| {
            let group =
                UsageGroup { agent: None, key: Some(key.into()), user: Some(user.to_string()) };
            (group, UsageCounts { turns: 1, ..UsageCounts::default() })
        };
        let mut rows = Rows::new();
        add_rows(&mut rows, &(0..3000).map(|user| row("flood", user)).collect());
        add_rows(&mut rows, &vec![row("quiet", 0)]);
        assert_eq!(rows.len(), MAX_ROWS_OF_KEY + 2);
        assert_eq!(rows.iter().map(|(_, counts)| counts.turns).sum::<u64>(), 3001);
        assert!(rows.iter().any(|(group, _)| *group == row("quiet", 0).0));
    }
}
