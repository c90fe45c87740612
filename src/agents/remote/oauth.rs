//! Access tokens by the OAuth 2 client credentials grant (RFC 6749, section 4.4).

use std::time::Duration;

use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Client, StatusCode};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::form_urlencoded::byte_serialize;

use super::http::read;
use crate::config::OAuth;
use crate::turn::{Error, ErrorCode};

/// Two of these fit into the wait for a card, so that a stalled endpoint is named as the cause.
const TIMEOUT: Duration = Duration::from_secs(4);
const REPLY_BYTES: usize = 1 << 20;
/// For a token that does not say, and the most that one is trusted for.
const LONGEST_USE: Duration = Duration::from_secs(3600);
/// The share of its life after which a token is replaced.
const USABLE: f64 = 0.8;
/// How long a failure stands, so that waiting turns do not each ask again.
const FAILURE_STANDS: Duration = Duration::from_secs(1);

pub struct Tokens {
    settings: OAuth,
    current: Mutex<Option<(Instant, Result<HeaderValue, Error>)>>,
}

impl Tokens {
    pub fn new(settings: OAuth) -> Self {
        Self { settings, current: Mutex::default() }
    }

    /// The `Authorization` header. `refused` is one that the agent has just turned down.
    pub async fn header(
        &self,
        client: &Client,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Error> {
        let mut current = self.current.lock().await;
        if let Some((until, token)) = &*current
            && Instant::now() < *until
            && (refused.is_none() || token.as_ref().ok() != refused)
        {
            return token.clone();
        }
        let (token, life) = match self.fetch(client).await {
            Ok((token, life)) => (Ok(token), life),
            Err(why) => {
                let message = "The gateway could not get a token for the agent. Check its `oauth`.";
                (
                    Err(Error::new(ErrorCode::AgentUnreachable, message).with_detail(why)),
                    FAILURE_STANDS,
                )
            }
        };
        *current = Some((Instant::now() + life, token.clone()));
        token
    }

    /// What must not show in an error.
    pub async fn secrets(&self) -> Vec<String> {
        let current = self.current.lock().await;
        let token = current.as_ref().and_then(|(_, token)| token.as_ref().ok()?.to_str().ok());
        token.into_iter().chain([&*self.settings.client_secret]).map(str::to_owned).collect()
    }

    async fn fetch(&self, client: &Client) -> Result<(HeaderValue, Duration), String> {
        let mut reply = self.request(client, false).await?;
        // Servers must take HTTP Basic, and some take the secret only in the form.
        if matches!(reply.0, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED) {
            reply = self.request(client, true).await?;
        }
        let (status, body) = reply;
        let token = body["access_token"].as_str().filter(|_| status.is_success());
        let token = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
        let code = body["error"].as_str().unwrap_or("no token");
        let mut token =
            token.ok_or_else(|| format!("the token endpoint answered {status}: {code:.50}"))?;
        token.set_sensitive(true);
        let seconds =
            body["expires_in"].as_f64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds * USABLE).ok());
        Ok((token, life.unwrap_or(LONGEST_USE).min(LONGEST_USE)))
    }

    async fn request(&self, client: &Client, in_form: bool) -> Result<(StatusCode, Value), String> {
        let OAuth { token_url, client_id, client_secret, scope, audience } = &self.settings;
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(scope.as_deref().map(|scope| ("scope", scope)));
        form.extend(audience.as_deref().map(|audience| ("audience", audience)));
        let mut request = client.post(token_url.clone()).header(ACCEPT, "application/json");
        if in_form {
            form.extend([("client_id", &**client_id), ("client_secret", &**client_secret)]);
        } else {
            let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encode(client_id), Some(encode(client_secret)));
        }
        let response = request.form(&form).timeout(TIMEOUT).send().await;
        let response =
            response.map_err(|why| format!("{:#}", anyhow::Error::from(why.without_url())))?;
        let status = response.status();
        let body = read(response, REPLY_BYTES)
            .await
            .map_err(|_| "the token endpoint's reply broke off")?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}
