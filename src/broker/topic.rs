//! A topic keeps its messages until they expire. Each consumer gets copies in a queue of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Broker, LOCK_TIME, ReceiveOptions, StoredMessage, WEEK_MS, key};
use crate::store::{EvictionClass, Retention};
use crate::turn::{Error, ErrorCode, unix_millis};

const MOST_CONSUMERS: usize = 100;
const COPIES_AT_ONCE: usize = 100;
const PLACES: Retention =
    Retention { ttl: Duration::from_millis(WEEK_MS), rank: EvictionClass::Kept };

/// For each consumer, the last entry that it has a copy of, and when that was made.
type Places = BTreeMap<String, (u64, u64)>;

impl Broker {
    /// Copies some of what a consumer has not had, and says whether there was any.
    pub(super) async fn catch_up(&self, terms: &ReceiveOptions<'_>) -> Result<bool, Error> {
        let (Some(consumer), topic) = (terms.consumer, terms.mailbox) else { return Ok(false) };
        let unseen = async |most| {
            let (places, expect) = self.store.get::<Places>(key("consumers", &[topic])).await?;
            let places = places.unwrap_or_default();
            let after = places.get(consumer).map_or(0, |(sequence, _)| *sequence);
            Ok::<_, Error>((
                self.store.peek(key("queue", &[topic]), after, most).await?,
                places,
                expect,
            ))
        };
        if unseen(1).await?.0.is_empty() {
            return Ok(false);
        }
        let lock = self.locks.lock(["topic", topic], LOCK_TIME).await?;
        let (entries, mut places, expect) = unseen(terms.limit.min(COPIES_AT_ONCE)).await?;
        // All that such a consumer has had has expired, so it loses nothing.
        places.retain(|_, (_, copied)| *copied + WEEK_MS > unix_millis());
        if places.len() >= MOST_CONSUMERS && !places.contains_key(consumer) {
            let message =
                format!("This topic has {MOST_CONSUMERS} consumers. Use the name of one.");
            return Err(Error {
                param: Some("consumer".into()),
                ..Error::new(ErrorCode::InvalidRequest, message)
            });
        }
        for entry in entries {
            let count = |letter: &mut StoredMessage| {
                if letter.is_open() {
                    letter.deliveries += 1;
                    letter.note("copied", Some(consumer));
                }
            };
            if let Some((letter, ())) =
                self.change(entry.item, count).await?.filter(|(letter, ())| letter.is_open())
            {
                let StoredMessage { envelope, body, sender, inherits_session, end_user, .. } =
                    letter;
                let copy = StoredMessage::new(envelope.copy_for(consumer), body, sender);
                let consumer = Some(consumer.into());
                self.post(StoredMessage { consumer, inherits_session, end_user, ..copy }, u64::MAX)
                    .await?;
            }
            places.insert(consumer.into(), (entry.sequence, unix_millis()));
        }
        self.store.put(key("consumers", &[topic]), &places, PLACES, expect).await?;
        lock.release().await;
        Ok(true)
    }
}
