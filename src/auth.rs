//! API keys: who is calling, which agents they may use, and how much.

use std::sync::Arc;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::{KeyConfig, RateLimit};
use crate::counter::{Counter, CounterGuard};
use crate::turn::{AgentName, Error, ErrorCode};

#[derive(Default)]
pub struct ApiKeys(Vec<Arc<ApiKey>>);

pub struct ApiKey {
    pub config: KeyConfig,
    limiter: Option<Arc<DefaultDirectRateLimiter>>,
    open_turns: Counter,
    large_uploads: Option<Semaphore>,
}

impl ApiKeys {
    /// Each key's usage carries over from `old`, so that a reload does not reset its limits.
    pub fn new(configs: &[KeyConfig], old: &Self) -> Self {
        let key = |config: &KeyConfig| {
            let old = old.0.iter().find(|old| old.config.name == config.name);
            let limiter = match old.filter(|old| old.config.rate == config.rate) {
                Some(old) => old.limiter.clone(),
                None => config.rate.and_then(new_limiter),
            };
            let open_turns = old.map(|old| old.open_turns.clone()).unwrap_or_default();
            let large_uploads =
                config.concurrency.map(|count| Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
            Arc::new(ApiKey { config: config.clone(), limiter, open_turns, large_uploads })
        };
        Self(configs.iter().map(key).collect())
    }

    /// The caller's key, or `None` if no keys are configured.
    pub fn authenticate(&self, secret: Option<&[u8]>) -> Result<Option<Arc<ApiKey>>, Error> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let refuse = |message| Error::new(ErrorCode::InvalidApiKey, message);
        let secret =
            secret.ok_or_else(|| refuse("Send an API key, as `Authorization: Bearer <key>`."))?;
        let digest = Sha256::digest(secret);
        // Every key is compared, so that timing does not reveal which one matched.
        let found = self.0.iter().fold(None, |found, key| {
            if key.config.digest.ct_eq(&digest).into() { Some(key) } else { found }
        });
        found.cloned().map(Some).ok_or_else(|| refuse("The API key is not valid."))
    }
}

fn new_limiter(RateLimit { turns, per }: RateLimit) -> Option<Arc<DefaultDirectRateLimiter>> {
    let quota = Quota::with_period(per / turns.get())?.allow_burst(turns);
    Some(Arc::new(RateLimiter::direct(quota)))
}

impl ApiKey {
    pub fn may_use(&self, agent: &AgentName) -> bool {
        self.config.agents.as_ref().is_none_or(|agents| agents.contains(agent))
    }

    /// Counts one more turn against the key's concurrency and rate.
    pub fn admit_turn(&self) -> Result<CounterGuard, Error> {
        let limit = self.config.concurrency.unwrap_or(usize::MAX);
        let guard = self.open_turns.try_acquire(limit).ok_or_else(|| {
            let message = format!("This key has {limit} turns open, which is its `concurrency`.");
            Error::new(ErrorCode::RateLimitExceeded, message).retry_soon()
        })?;
        self.charge_rate_limit().map(|()| guard)
    }

    /// Waits until the key is sending fewer large bodies than its `concurrency`.
    pub async fn admit_large_upload(&self) -> Option<SemaphorePermit<'_>> {
        self.large_uploads.as_ref()?.acquire().await.ok()
    }

    pub fn charge_rate_limit(&self) -> Result<(), Error> {
        let Some(limiter) = &self.limiter else { return Ok(()) };
        limiter.check().map_err(|denied| {
            Error::new(ErrorCode::RateLimitExceeded, "This key is over its `rate`. Slow down.")
                .retry_after(denied.wait_time_from(limiter.clock().now()))
        })
    }
}
