//! The token that an agent gets for a signed-in person: their own, or one exchanged for it by
//! RFC 8693. Tokens live in memory only.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Client;
use tokio::time::Instant;

use super::{secrets, token};
use crate::config::UserToken;
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode};

const MAX_CACHED: usize = 10_000;
/// Short, since a turn that starts with a token goes on with it until its end.
const MAX_CACHE_TIME: Duration = Duration::from_secs(60);

pub struct UserTokens {
    how: UserToken,
    client: Client,
    /// By the digest of the person's token, each with the end of its use.
    exchanged: Mutex<HashMap<Digest, (Instant, String)>>,
}

impl UserTokens {
    pub fn new(how: &UserToken, client: &Client) -> Self {
        Self { how: how.clone(), client: client.clone(), exchanged: Mutex::default() }
    }

    pub async fn for_agent(&self, own: &str) -> Result<String, Error> {
        let UserToken::Exchange(settings) = &self.how else { return Ok(own.into()) };
        let (key, now) = (Digest::of([own]), Instant::now());
        if let Some((_, token)) = self.exchanged.lock().get(&key).filter(|(end, _)| *end > now) {
            return Ok(token.clone());
        }
        let grant = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token", own),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:access_token"),
        ];
        let fetched = token::fetch(settings, &self.client, &grant).await.and_then(|fetched| {
            let is_text = fetched.0.bytes().all(|byte| byte.is_ascii_graphic());
            is_text.then_some(fetched).ok_or("the token is not one word of ASCII".into())
        });
        let (token, cache_time) = fetched.map_err(|cause| {
            let message = "The gateway could not exchange your token for one for the agent.";
            let cause = secrets::redact(&cause, &[own.into(), settings.client_secret.clone()]);
            Error::new(ErrorCode::AgentUnreachable, message).with_detail(cause)
        })?;
        let mut exchanged = self.exchanged.lock();
        exchanged.retain(|_, (end, _)| *end > now);
        if exchanged.len() < MAX_CACHED {
            exchanged.insert(key, (now + cache_time.min(MAX_CACHE_TIME), token.clone()));
        }
        Ok(token)
    }
}
