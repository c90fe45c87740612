//! Who is calling: the holder of an API key, or a person with an issuer's token.

mod issuer;
mod issuer_keys;
mod rates;

use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::{Access, Config};
use crate::counter::{Counter, CounterGuard};
use crate::owner::Owner;
use crate::turn::{Error, ErrorCode};

pub use issuer::Issuer;
pub use rates::Rates;

/// The keys and issuers of one configuration.
#[derive(Default)]
pub struct Authenticator {
    /// Each with the digest of its secret.
    keys: Vec<([u8; 32], Arc<Credential>)>,
    pub issuers: Vec<Issuer>,
}

/// An API key, or a token that has been verified.
pub struct Credential {
    pub access: Access,
    pub owner: Owner,
    pub person: Option<Person>,
    open_turns: Counter,
    large_uploads: Option<Semaphore>,
}

/// It does not implement `Debug`, so that the token cannot be logged by mistake.
pub struct Person {
    /// The token's `sub`.
    pub subject: String,
    pub token: Arc<str>,
}

fn refuse(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidApiKey, message)
}

impl Authenticator {
    /// The count of each key's open turns, and each issuer's public keys, carry over from `old`.
    pub fn new(config: &Config, old: &Self) -> anyhow::Result<Self> {
        let key = |access: &Access| {
            let old = old.keys.iter().find(|(_, old)| old.access.name == access.name);
            let permits = access.concurrency.map(|count| count.min(Semaphore::MAX_PERMITS));
            Arc::new(Credential {
                access: access.clone(),
                owner: Owner::of_key(&access.name),
                person: None,
                open_turns: old.map(|(_, old)| old.open_turns.clone()).unwrap_or_default(),
                large_uploads: permits.map(Semaphore::new),
            })
        };
        let issuers = config.issuers.iter().map(|issuer| Issuer::new(issuer, &old.issuers));
        Ok(Self {
            keys: config.keys.iter().map(|each| (each.digest, key(&each.access))).collect(),
            issuers: issuers.collect::<Result<_, _>>()?,
        })
    }

    /// `None` if the gateway has no keys and no issuers.
    pub async fn authenticate(
        &self,
        secret: Option<&[u8]>,
    ) -> Result<Option<Arc<Credential>>, Error> {
        let wanted = match (self.keys.is_empty(), self.issuers.is_empty()) {
            (true, true) => return Ok(None),
            (false, true) => "an API key, as `Authorization: Bearer <key>`",
            (_, false) => "an API key or an access token, as `Authorization: Bearer <token>`",
        };
        let secret = secret.ok_or_else(|| refuse(format!("Send {wanted}.")))?;
        let digest = Sha256::digest(secret);
        // Every key is compared, so that timing does not reveal which one matched.
        let key =
            self.keys.iter().fold(
                None,
                |found, (own, key)| {
                    if own.ct_eq(&digest).into() { Some(key) } else { found }
                },
            );
        match key {
            Some(key) => Ok(Some(key.clone())),
            None => Ok(Some(Box::pin(issuer::verify(&self.issuers, secret)).await?.into())),
        }
    }
}

impl Credential {
    fn of_person(access: Access, person: Person) -> Self {
        let owner = Owner::of_person(&access.name, &person.subject);
        let (open_turns, large_uploads) = Default::default();
        Self { access, owner, person: Some(person), open_turns, large_uploads }
    }

    /// Counts one more turn against the key's concurrency.
    pub fn admit_turn(&self) -> Result<CounterGuard, Error> {
        let limit = self.access.concurrency.unwrap_or(usize::MAX);
        self.open_turns.try_acquire(limit).ok_or_else(|| {
            let message = format!("This key has {limit} turns open, which is its `concurrency`.");
            Error::new(ErrorCode::RateLimitExceeded, message).retry_soon()
        })
    }

    /// Waits until the key is sending fewer large bodies than its `concurrency`.
    pub async fn admit_large_upload(&self) -> Option<SemaphorePermit<'_>> {
        self.large_uploads.as_ref()?.acquire().await.ok()
    }
}
