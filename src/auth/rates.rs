//! Rate limits for keys and end users, by the generic cell rate algorithm.
//!
//! Each gateway decides alone, and tells the others what it has admitted. So a turn waits for no
//! round trip, and what the gateways admit too much at one moment is paid back by a longer wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::Credential;
use crate::config::RateLimit;
use crate::digest::Digest;
use crate::store::{JetStream, Store};
use crate::turn::{Error, ErrorCode};

const SHARE_EVERY: Duration = Duration::from_millis(100);
const CHARGES_PER_MESSAGE: usize = 500;
const CLEANUP_EVERY: Duration = Duration::from_secs(10);
/// The most end users of one key or issuer who are counted at a time.
const MAX_USERS: usize = 100_000;

#[derive(Default)]
pub struct Rates(Mutex<State>);

#[derive(Default)]
struct State {
    /// By limit and end user: when the whole allowance will be free again.
    free_at: HashMap<Digest, HashMap<Digest, Instant>>,
    /// What the other gateways have not been told yet. `None` if there can be no others.
    untold: Option<Vec<Charge>>,
}

/// One turn, as a part of a limit's period.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Charge {
    limit: Digest,
    user: Digest,
    cost: Duration,
}

impl Charge {
    /// A limit that a reload has changed counts as a new one.
    fn new(name: &str, RateLimit { turns, per }: RateLimit, user: Option<&str>) -> Self {
        let (count, period) = (turns.get().to_le_bytes(), per.as_nanos().to_le_bytes());
        let limit = Digest::of([name.as_bytes(), &count, &period, &[user.is_some().into()]]);
        Self { limit, user: Digest::of(user), cost: per / turns.get() }
    }
}

impl State {
    /// How long the charge must wait until it fits in the period.
    fn wait_for(&self, charge: Charge, period: Duration, now: Instant) -> Duration {
        let Some(users) = self.free_at.get(&charge.limit) else { return Duration::ZERO };
        match users.get(&charge.user) {
            Some(free_at) => (*free_at + charge.cost).saturating_duration_since(now + period),
            None if users.len() >= MAX_USERS => CLEANUP_EVERY,
            None => Duration::ZERO,
        }
    }

    fn add(&mut self, Charge { limit, user, cost }: Charge, now: Instant) {
        let free_at = self.free_at.entry(limit).or_default().entry(user).or_insert(now);
        *free_at = now.max(*free_at) + cost;
    }
}

impl Rates {
    pub fn start(store: &Store) -> Arc<Self> {
        let rates = Arc::new(Self::default());
        tokio::spawn(rates.clone().clean_up());
        if let Some(store) = store.shared() {
            rates.0.lock().untold = Some(Vec::new());
            tokio::spawn(rates.clone().tell_others(store.clone()));
            tokio::spawn(rates.clone().hear_others(store.clone()));
        }
        rates
    }

    /// Counts a turn against the caller's limits. A turn that one of them refuses counts for none.
    pub fn charge(&self, credential: &Credential, end_user: Option<&str>) -> Result<(), Error> {
        let Credential { access, person, .. } = credential;
        let (user, over_user_rate) = match person {
            Some(person) => (Some(&*person.subject), "You are over your `rate`."),
            None => (end_user, "This end user is over the key's `user_rate`."),
        };
        let limits = [
            (access.user_rate.filter(|_| user.is_some()), user, over_user_rate),
            (access.rate, None, "This key is over its `rate`."),
        ];
        let charges = Vec::from_iter(limits.into_iter().filter_map(|(rate, user, refusal)| {
            Some((Charge::new(&access.name, rate?, user), rate?.per, refusal))
        }));
        if charges.is_empty() {
            return Ok(());
        }
        let (mut state, now) = (self.0.lock(), Instant::now());
        for &(charge, period, refusal) in &charges {
            let wait = state.wait_for(charge, period, now);
            if !wait.is_zero() {
                let message = format!("{refusal} Slow down.");
                return Err(Error::new(ErrorCode::RateLimitExceeded, message).retry_after(wait));
            }
        }
        for (charge, ..) in charges {
            state.add(charge, now);
            state.untold.iter_mut().for_each(|untold| untold.push(charge));
        }
        Ok(())
    }

    async fn clean_up(self: Arc<Self>) {
        loop {
            sleep(CLEANUP_EVERY).await;
            let now = Instant::now();
            self.0.lock().free_at.retain(|_, users| {
                users.retain(|_, free_at| *free_at > now);
                !users.is_empty()
            });
        }
    }

    async fn tell_others(self: Arc<Self>, store: Arc<JetStream>) {
        loop {
            sleep(SHARE_EVERY).await;
            let untold = self.0.lock().untold.replace(Vec::new()).unwrap_or_default();
            for charges in untold.chunks(CHARGES_PER_MESSAGE) {
                store.broadcast(&charges).await;
            }
        }
    }

    async fn hear_others(self: Arc<Self>, store: Arc<JetStream>) {
        let Ok(mut told) = store.broadcasts::<Vec<Charge>>().await else { return };
        while let Some(charges) = told.next().await {
            let (mut state, now) = (self.0.lock(), Instant::now());
            charges.into_iter().for_each(|charge| state.add(charge, now));
        }
    }
}
