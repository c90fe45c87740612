//! Leases messages out: each to one receiver at a time, and a thread's one after the other.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::correlation::LOOK_EVERY;
use super::{Broker, State, StoredMessage, key, queue_name};
use crate::store::{Entry, EvictionClass, Expect, Retention};
use crate::turn::{Error, unix_millis};

/// A message that waits for its thread is looked at again after this, in case nothing woke it.
const PARKED_MS: u64 = 60_000;
const MOST_WAITERS: usize = 8;
/// How long past its `wait` a request looks through messages that cannot be leased yet.
const SEARCH_TIME: Duration = Duration::from_secs(3);

/// What a receiver asks for.
pub struct ReceiveOptions<'a> {
    pub mailbox: &'a str,
    /// Set for a topic.
    pub consumer: Option<&'a str>,
    pub correlation_id: Option<&'a str>,
    pub limit: usize,
    pub wait: Duration,
    pub lease: Duration,
    /// For a message that has no lower limit of its own.
    pub most_deliveries: u32,
    /// The receiver may call agents, and [`Broker::leased_in`] must then find the message.
    pub calls_agents: bool,
}

impl Broker {
    pub async fn receive(&self, terms: &ReceiveOptions<'_>) -> Result<Vec<StoredMessage>, Error> {
        let (queue, end) = (queue_name(terms.mailbox, terms.consumer), Instant::now() + terms.wait);
        let mut leased = Vec::new();
        loop {
            let rung = self.bells.listen(terms.correlation_id.unwrap_or(terms.mailbox));
            let behind = self.catch_up(terms).await?;
            let wait =
                if leased.is_empty() && !behind { end - Instant::now() } else { Duration::ZERO };
            // Only a plain queue can be waited on.
            let polls = terms.correlation_id.or(terms.consumer).is_some();
            let (room, mut more) = (terms.limit - leased.len(), behind);
            if let Some(correlation) = terms.correlation_id {
                for entry in self.correlated(&queue, correlation).await? {
                    if leased.len() < terms.limit {
                        leased.extend(self.offer(&entry, terms).await?);
                    }
                }
            } else {
                let wait = if polls { Duration::ZERO } else { wait };
                let entries = self.store.pull(key("queue", &[&queue]), room, wait).await?;
                more |= !entries.is_empty();
                for offered in join_all(entries.iter().map(|entry| self.offer(entry, terms))).await
                {
                    leased.extend(offered?);
                }
            }
            let is_over = if more { Instant::now() > end + SEARCH_TIME } else { wait.is_zero() };
            if is_over || leased.len() == terms.limit || !leased.is_empty() && !more {
                return Ok(leased);
            }
            if polls && !more {
                let _ = timeout(wait.min(LOOK_EVERY), rung).await;
            }
        }
    }

    /// Leases the entry's message if its turn has come, and hides or removes the entry.
    async fn offer(
        &self,
        entry: &Entry,
        terms: &ReceiveOptions<'_>,
    ) -> Result<Option<StoredMessage>, Error> {
        let mut thread_is_free = false;
        loop {
            let lease = |letter: &mut StoredMessage| {
                let is_due = letter.state == State::Queued && letter.until <= unix_millis();
                let leases = is_due && (letter.after.is_none() || thread_is_free);
                if leases {
                    letter.lease(entry, terms);
                } else if !is_due && letter.is_open() && terms.correlation_id.is_none() {
                    // It may have been leased by its correlation, and a `nack` must find this.
                    letter.changed |= letter.entry.replace(entry.clone()).as_ref() != Some(entry);
                }
                (is_due, leases)
            };
            let changed = self.change(entry.item, lease).await?;
            let Some((letter, (is_due, leased))) = changed.filter(|(letter, _)| letter.is_open())
            else {
                return self.discard(entry).await.map(|()| None);
            };
            if leased || !is_due {
                self.store.hide(entry, letter.until).await?;
                if leased && terms.calls_agents {
                    self.note_lease(&letter).await?;
                }
                return Ok(leased.then_some(letter));
            }
            if self.waits_for_thread(&letter, entry, terms.correlation_id.is_none()).await? {
                return Ok(None);
            }
            thread_is_free = true;
        }
    }

    /// If an earlier message of its thread is open, an entry that was `pulled` is hidden until
    /// that one ends.
    async fn waits_for_thread(
        &self,
        letter: &StoredMessage,
        entry: &Entry,
        pulled: bool,
    ) -> Result<bool, Error> {
        let mut earlier = letter.after;
        while let Some(id) = earlier {
            let Some(before) = self.letter(id).await? else { break };
            if !before.is_open() {
                earlier = before.after;
                continue;
            }
            if !pulled {
                return Ok(true);
            }
            let wait = |before: &mut StoredMessage| {
                before.changed = true;
                before.waiters.retain(|other| other.sequence != entry.sequence);
                before.waiters.truncate(MOST_WAITERS - 1);
                before.waiters.insert(0, entry.clone());
            };
            // Noted first, so that a crash leaves nothing hidden that nobody will wake. Hiding may
            // then undo a waking, which the last look makes up for.
            self.change(id, wait).await?;
            self.store.hide(entry, unix_millis() + PARKED_MS).await?;
            if self.letter(id).await?.is_some_and(|before| before.is_open()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn note_lease(&self, letter: &StoredMessage) -> Result<(), Error> {
        let envelope = &letter.envelope;
        let ttl = Duration::from_millis(envelope.expires_at.saturating_sub(unix_millis()));
        let (key, keep) = (
            key("lease", &[&envelope.to, &envelope.session_id]),
            Retention { ttl, rank: EvictionClass::Guard },
        );
        self.store.put(key, &envelope.id, keep, Expect::Anything).await.map(drop)
    }

    /// The message of a session that a mailbox's owner is working on.
    pub async fn leased_in(
        &self,
        mailbox: &str,
        session: &str,
    ) -> Result<Option<StoredMessage>, Error> {
        let Some(id) = self.store.get::<Uuid>(key("lease", &[mailbox, session])).await?.0 else {
            return Ok(None);
        };
        Ok(self.letter(id).await?.filter(|letter| letter.state == State::Leased))
    }
}

impl StoredMessage {
    fn lease(&mut self, entry: &Entry, terms: &ReceiveOptions<'_>) {
        (self.state, self.until) = (State::Leased, unix_millis() + terms.lease.as_millis() as u64);
        (self.entry, self.after) = (Some(entry.clone()), None);
        self.deliveries += 1;
        self.most_deliveries = if self.is_of_turn() { 1 } else { terms.most_deliveries };
        self.note("leased", Some(&self.queue()));
    }
}
