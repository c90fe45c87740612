//! Gets and caches an agent's bearer token: from a program, or with the OAuth 2 client credentials
//! grant (RFC 6749, section 4.4).

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Client, StatusCode};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use url::form_urlencoded::byte_serialize;

use super::response::read_body;
use crate::agents::child::ChildProcess;
use crate::config::{OAuth, TokenSource};
use crate::turn::{Error, ErrorCode};

/// Short enough that two requests end before the card's timeout, so the error names the real cause.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// The longest that a token is cached, and the default for one without `expires_in`.
const MAX_CACHE_TIME: Duration = Duration::from_secs(3600);
/// The fraction of a token's lifetime after which it is replaced.
const RENEW_AT_FRACTION: f64 = 0.8;
/// How long a failure is cached, so that waiting turns do not each ask again.
const FAILURE_CACHE_TIME: Duration = Duration::from_secs(1);

pub struct TokenCache {
    source: TokenSource,
    /// The last token or failure, and when it expires.
    cached: Mutex<Option<(Instant, Result<HeaderValue, Error>)>>,
}

impl TokenCache {
    pub fn new(source: TokenSource) -> Self {
        Self { source, cached: Mutex::default() }
    }

    /// The `Authorization` header. Fetches a new token if the cached one is expired or `refused`.
    pub async fn header(
        &self,
        client: &Client,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, Error> {
        let mut cached = self.cached.lock().await;
        if let Some((expires, token)) = &*cached
            && Instant::now() < *expires
            && (refused.is_none() || token.as_ref().ok() != refused)
        {
            return token.clone();
        }
        let (fetched, setting) = match &self.source {
            TokenSource::OAuth(settings) => {
                (fetch(settings, client, &[("grant_type", "client_credentials")]).await, "oauth")
            }
            TokenSource::Command { words, working_dir, ttl } => (
                run(words, working_dir)
                    .await
                    .map(|token| (token, *ttl))
                    .map_err(|why| format!("{why:#}")),
                "token_command",
            ),
        };
        let header = |(token, time): (String, _)| {
            Ok((bearer(&token).ok_or("the token is not one line of text")?, time))
        };
        let (token, cache_time) = match fetched.and_then(header) {
            Ok((token, cache_time)) => (Ok(token), cache_time),
            Err(cause) => {
                let message = format!(
                    "The gateway could not get a token for the agent. Check its `{setting}`."
                );
                let error = Error::new(ErrorCode::AgentUnreachable, message).with_detail(cause);
                (Err(error), FAILURE_CACHE_TIME)
            }
        };
        *cached = Some((Instant::now() + cache_time, token.clone()));
        token
    }

    /// The token and the client secret, to redact from errors.
    pub async fn secrets(&self) -> Vec<String> {
        let cached = self.cached.lock().await;
        let token = cached.as_ref().and_then(|(_, token)| token.as_ref().ok()?.to_str().ok());
        let client_secret = match &self.source {
            TokenSource::OAuth(settings) => Some(&*settings.client_secret),
            TokenSource::Command { .. } => None,
        };
        token.into_iter().chain(client_secret).map(str::to_owned).collect()
    }
}

fn bearer(token: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

async fn run(words: &[String], working_dir: &Path) -> anyhow::Result<String> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).current_dir(working_dir);
    let (mut process, mut printed) =
        (ChildProcess::spawn(command, "token_command", &[])?, String::new());
    let stdout = process.child.stdout.take().context("no pipe")?;
    drop(process.child.stdin.take());
    let running = async {
        stdout.take(MAX_RESPONSE_BYTES as u64).read_to_string(&mut printed).await?;
        process.child.wait().await
    };
    let status = timeout(COMMAND_TIMEOUT, running).await.context("it takes too long")??;
    ensure!(status.success(), "{status}: {}", process.kill_and_explain().await);
    let token = Some(printed.trim()).filter(|token| !token.is_empty() && bearer(token).is_some());
    token.map(Into::into).context("it must print one line, which is the token")
}

/// Returns the token, and for how long it may be used. `grant` is the form fields of the grant.
pub async fn fetch(
    settings: &OAuth,
    client: &Client,
    grant: &[(&str, &str)],
) -> Result<(String, Duration), String> {
    let mut reply = request(settings, client, grant, false).await?;
    // The RFC requires support for HTTP Basic, but some servers accept only form fields.
    if matches!(reply.0, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED) {
        reply = request(settings, client, grant, true).await?;
    }
    let (status, body) = reply;
    let token = body["access_token"].as_str().filter(|_| status.is_success());
    let code = body["error"].as_str().unwrap_or("no token");
    let token = token
        .map(str::to_owned)
        .ok_or_else(|| format!("the token endpoint answered {status}: {code:.50}"))?;
    let seconds = body["expires_in"].as_f64().or_else(|| body["expires_in"].as_str()?.parse().ok());
    let cache_time =
        seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds * RENEW_AT_FRACTION).ok());
    Ok((token, cache_time.unwrap_or(MAX_CACHE_TIME).min(MAX_CACHE_TIME)))
}

/// Sends the client's id and secret as form fields if `in_form`, and else by HTTP Basic.
async fn request(
    settings: &OAuth,
    client: &Client,
    grant: &[(&str, &str)],
    in_form: bool,
) -> Result<(StatusCode, Value), String> {
    let OAuth { token_url, client_id, client_secret, scope, audience } = settings;
    let mut form = grant.to_vec();
    form.extend(scope.as_deref().map(|scope| ("scope", scope)));
    form.extend(audience.as_deref().map(|audience| ("audience", audience)));
    let mut request = client.post(token_url.clone()).header(ACCEPT, "application/json");
    if in_form {
        form.extend([("client_id", &**client_id), ("client_secret", &**client_secret)]);
    } else {
        let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        request = request.basic_auth(encode(client_id), Some(encode(client_secret)));
    }
    let response = request.form(&form).timeout(REQUEST_TIMEOUT).send().await;
    let response =
        response.map_err(|error| format!("{:#}", anyhow::Error::from(error.without_url())))?;
    let status = response.status();
    let body = read_body(response, MAX_RESPONSE_BYTES, &Default::default()).await;
    let body = body.map_err(|_| "the token endpoint's reply broke off")?;
    Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
}
