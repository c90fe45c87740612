//! API keys: who is calling, which agents they may use, and how much.

use std::sync::Arc;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{KeyConfig, Rate};
use crate::counter::{Counter, Slot};
use crate::turn::{AgentName, Error, ErrorCode};

#[derive(Default)]
pub struct Keys(Vec<Arc<Key>>);

pub struct Key {
    pub config: KeyConfig,
    limiter: Option<Arc<DefaultDirectRateLimiter>>,
    open: Counter,
}

impl Keys {
    /// What a key has used carries over from `old`, so a reload hands out no fresh allowance.
    pub fn new(configs: &[KeyConfig], old: &Self) -> Self {
        let key = |config: &KeyConfig| {
            let old = old.0.iter().find(|old| old.config.name == config.name);
            let limiter = match old.filter(|old| old.config.rate == config.rate) {
                Some(old) => old.limiter.clone(),
                None => config.rate.and_then(limiter),
            };
            let open = old.map(|old| old.open.clone()).unwrap_or_default();
            Arc::new(Key { config: config.clone(), limiter, open })
        };
        Self(configs.iter().map(key).collect())
    }

    /// The caller's key, or `None` if no keys are configured.
    pub fn identify(&self, secret: Option<&[u8]>) -> Result<Option<Arc<Key>>, Error> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let refuse = |message| Error::new(ErrorCode::InvalidApiKey, message);
        let secret =
            secret.ok_or_else(|| refuse("Send an API key, as `Authorization: Bearer <key>`."))?;
        let digest = Sha256::digest(secret);
        // Every key is compared, so the time taken tells nothing.
        let found = self.0.iter().fold(None, |found, key| {
            if key.config.digest.ct_eq(&digest).into() { Some(key) } else { found }
        });
        found.cloned().map(Some).ok_or_else(|| refuse("The API key is not valid."))
    }
}

fn limiter(Rate { turns, per }: Rate) -> Option<Arc<DefaultDirectRateLimiter>> {
    let quota = Quota::with_period(per / turns.get())?.allow_burst(turns);
    Some(Arc::new(RateLimiter::direct(quota)))
}

impl Key {
    pub fn may_use(&self, agent: &AgentName) -> bool {
        self.config.agents.as_ref().is_none_or(|agents| agents.contains(agent))
    }

    /// Counts one more turn against the key's concurrency and rate.
    pub fn admit(&self) -> Result<Slot, Error> {
        let most = self.config.concurrency.unwrap_or(usize::MAX);
        let slot = self.open.take(most).ok_or_else(|| {
            let message = format!("This key has {most} turns open, which is its `concurrency`.");
            Error::new(ErrorCode::RateLimitExceeded, message).retry_soon()
        })?;
        self.charge().map(|()| slot)
    }

    pub fn charge(&self) -> Result<(), Error> {
        if let Some(limiter) = &self.limiter
            && let Err(until) = limiter.check()
        {
            let error =
                Error::new(ErrorCode::RateLimitExceeded, "This key is over its `rate`. Slow down.");
            return Err(error.retry_after(until.wait_time_from(limiter.clock().now())));
        }
        Ok(())
    }
}
