//! Sums turns and tokens by day, agent, key and end user.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::digest::Digest;
use crate::share::Tenant;
use crate::store::{Batch, BatchWriter, Bucket, EvictionClass, Key, Retention, Store};
use crate::stored::{UsageCounts, UsageGroup};
use crate::turn::{Error, Reservation, unix_now};

pub const DAY_SECONDS: u64 = 24 * 3600;
pub const KEPT_DAYS: u64 = 90;
/// A day's rows are spread over this many records by their end user, so each write stays small.
const RECORDS_PER_DAY: u8 = 16;
/// A key can make end users up. Past this many rows of it in a record, new ones count as no user.
const MAX_ROWS_OF_KEY: usize = 1024;
const MAX_USER_BYTES: usize = 255;
/// About what a row of a reply takes.
const ROW_BYTES: usize = 512;
const READS_AT_ONCE: usize = 32;
/// Usage shares the store as a key does, so it is evicted only if nobody has stored more.
static RETENTION: LazyLock<Retention> = LazyLock::new(|| Retention {
    tenant: Tenant::named(":usage"),
    ttl: Duration::from_secs(KEPT_DAYS * DAY_SECONDS),
    eviction: EvictionClass::Normal,
});

/// Days are counted from 1970, in UTC.
pub type Day = u64;
type Rows = HashMap<UsageGroup, UsageCounts>;

pub struct UsageLedger {
    store: Store,
    pub writer: Arc<BatchWriter<Rows>>,
}

pub fn today() -> Day {
    unix_now() / DAY_SECONDS
}

fn record_key(day: Day, number: u8) -> Key {
    Key::new("daily usage", &[&day.to_le_bytes(), &[number]]).in_bucket(Bucket::Routes)
}

fn record_number(user: Option<&str>) -> u8 {
    Digest::of(user).bytes()[0] % RECORDS_PER_DAY
}

impl UsageLedger {
    pub fn start(store: Store) -> Self {
        Self { writer: BatchWriter::start(store.clone()), store }
    }

    pub fn add(&self, agent: &str, key: Option<&str>, user: Option<&str>, counts: UsageCounts) {
        let user = user.map(|user| &user[..user.floor_char_boundary(MAX_USER_BYTES)]);
        let record = record_key(today(), record_number(user));
        let [agent, key, user] = [Some(agent), key, user].map(|name| name.map(Into::into));
        let group = UsageGroup { agent, key, user };
        self.writer.change(record, *RETENTION, |rows| *rows.entry(group).or_default() += counts);
    }

    /// The sums from the day `since` on. `regroup` says which group a row counts for, if any.
    /// With `user`, rows of other end users may be left out.
    pub async fn sums(
        &self,
        since: Day,
        user: Option<&str>,
        memory: &Reservation,
        regroup: impl Fn(UsageGroup) -> Option<UsageGroup>,
    ) -> Result<BTreeMap<(Day, UsageGroup), UsageCounts>, Error> {
        self.writer.save().await?;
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
            memory.try_grow_to(sums.len() * ROW_BYTES)?;
        }
        Ok(sums)
    }
}

impl Batch for Rows {
    fn add(&mut self, newer: &Self) {
        let mut rows_of_key = HashMap::<_, usize>::new();
        self.keys().for_each(|group| *rows_of_key.entry(group.key.clone()).or_default() += 1);
        for (mut group, counts) in newer.clone() {
            if !self.contains_key(&group) {
                let count = rows_of_key.entry(group.key.clone()).or_default();
                group.user.take_if(|_| *count >= MAX_ROWS_OF_KEY);
                *count += 1;
            }
            *self.entry(group).or_default() += counts;
        }
    }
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
        rows.add(&(0..3000).map(|user| row("flood", user)).collect());
        rows.add(&[row("quiet", 0)].into());
        assert_eq!(rows.len(), MAX_ROWS_OF_KEY + 2);
        assert_eq!(rows.values().map(|counts| counts.turns).sum::<u64>(), 3001);
        assert!(rows.contains_key(&row("quiet", 0).0));
    }
}
