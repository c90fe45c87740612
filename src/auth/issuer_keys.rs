//! Fetches and caches what an issuer publishes: its endpoints and its public keys.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jsonwebtoken::jwk::{Jwk, KeyAlgorithm, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::RwLock;
use reqwest::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::agents::{client_for, http_client};
use crate::config::{IssuerAddress, is_secure};
use crate::turn::{Error, ErrorCode};

/// So a key that the issuer withdraws is accepted for at most this long.
const REFRESH_EVERY: Duration = Duration::from_secs(300);
/// However many tokens name unknown keys, the issuer is not asked more often.
const MIN_PAUSE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

type Fetched = Result<Arc<Published>, Error>;

pub struct IssuerKeys {
    url: String,
    client: Client,
    /// It stays when a fetch fails.
    known: RwLock<Option<Arc<Published>>>,
    /// When the last fetch ended, and why it failed. Locked during a fetch.
    last_fetch: Mutex<Option<(Instant, Fetched)>>,
}

/// The issuer's discovery document, with the keys that it points to.
#[derive(Deserialize)]
pub struct Published {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    jwks_uri: Url,
    #[serde(skip)]
    keys: Vec<(Jwk, DecodingKey)>,
}

impl Published {
    /// The keys that may have signed a token with this header.
    pub fn keys_for(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        let fits = |(Jwk { common, .. }, key): &&(Jwk, DecodingKey)| {
            key.family() == header.alg.family()
                && header.kid.as_ref().is_none_or(|id| common.key_id.as_ref() == Some(id))
                && common.key_algorithm.is_none_or(|own| own == KeyAlgorithm::from(header.alg))
                && common.public_key_use != Some(PublicKeyUse::Encryption)
        };
        self.keys.iter().filter(fits).map(|(_, key)| key)
    }
}

impl IssuerKeys {
    /// Fetches the keys in the background, for as long as they are in use.
    pub fn start(address: &IssuerAddress) -> Result<Arc<Self>> {
        let IssuerAddress { url, ca_pem, proxy } = address;
        let client = client_for(&http_client()?, proxy.as_ref(), ca_pem.as_deref())?;
        let (known, last_fetch) = Default::default();
        let keys = Arc::new(Self { url: url.clone(), client, known, last_fetch });
        tokio::spawn(refresh_until_dropped(Arc::downgrade(&keys)));
        Ok(keys)
    }

    pub fn known(&self) -> Option<Arc<Published>> {
        self.known.read().clone()
    }

    /// What the issuer publishes now, or did at most `MIN_PAUSE` ago.
    pub async fn refreshed(self: &Arc<Self>) -> Fetched {
        let this = self.clone();
        // In a task of its own, so that a client who leaves cannot stop a fetch.
        let refreshing = tokio::spawn(async move {
            let mut last = this.last_fetch.lock().await;
            if let Some((_, result)) = last.as_ref().filter(|(end, _)| end.elapsed() < MIN_PAUSE) {
                return result.clone();
            }
            let result = this.fetch_and_keep().await;
            *last = Some((Instant::now(), result.clone()));
            result
        });
        refreshing.await.map_err(|_| Error::cut_off())?
    }

    async fn fetch_and_keep(&self) -> Fetched {
        let fetched = timeout(FETCH_TIMEOUT, self.fetch()).await.context("it takes too long");
        match fetched.flatten() {
            Ok(published) => Ok(self.known.write().insert(published.into()).clone()),
            Err(cause) => {
                let detail = format!("{cause:#}");
                tracing::warn!(issuer = self.url, detail, "cannot fetch the issuer's keys");
                let message = "The gateway cannot fetch the keys of the token's issuer. Try again.";
                let error = Error::new(ErrorCode::Overloaded, message);
                Err(error.with_detail(detail).retry_after(MIN_PAUSE))
            }
        }
    }

    async fn fetch(&self) -> Result<Published> {
        let url = format!("{}/.well-known/openid-configuration", self.url).parse()?;
        let mut published: Published = self.get(url).await?;
        let Published { issuer, jwks_uri, .. } = &published;
        ensure!(issuer.trim_end_matches('/') == self.url, "it calls itself {issuer:.200}");
        ensure!(is_secure(jwks_uri), "its `jwks_uri` does not start with https://");
        let set: Value = self.get(jwks_uri.clone()).await?;
        // One key of an unknown kind must not hide the others.
        let usable = set["keys"].as_array().into_iter().flatten().filter_map(|key| {
            let jwk = Jwk::deserialize(key).ok()?;
            DecodingKey::from_jwk(&jwk).ok().map(|key| (jwk, key))
        });
        published.keys = usable.collect();
        ensure!(!published.keys.is_empty(), "it publishes no key that can be used");
        Ok(published)
    }

    async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T> {
        let mut response = self.client.get(url.clone()).send().await?;
        ensure!(response.status().is_success(), "{url} answers {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_DOCUMENT_BYTES, "{url} is over 1 MiB");
        }
        serde_json::from_slice(&body).with_context(|| format!("{url} is not as OIDC describes"))
    }
}

async fn refresh_until_dropped(keys: Weak<IssuerKeys>) {
    while let Some(keys) = keys.upgrade() {
        let pause = if keys.refreshed().await.is_ok() { REFRESH_EVERY } else { MIN_PAUSE * 6 };
        drop(keys);
        sleep(pause).await;
    }
}
