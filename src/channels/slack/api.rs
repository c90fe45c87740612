//! Slack's Web API, within its rate limits.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper_rustls::HttpsConnectorBuilder;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use slack_morphism::errors::SlackClientError;
use slack_morphism::hyper_tokio::SlackClientHyperHttpsConnector;
use slack_morphism::{
    ClientResult, SlackApiToken, SlackClient, SlackClientApiCallContext, SlackClientHttpConnector,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mrkdwn::defuse;
use crate::config::SlackLogin;

const ONE_CALL: Duration = Duration::from_secs(10);
const TRIES: u32 = 5;
/// Faults on Slack's side, after which a call may or may not have been applied.
const PASSING: [&str; 4] =
    ["internal_error", "fatal_error", "service_unavailable", "request_timeout"];
/// A call fails rather than wait longer than this for a rate limit.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// Slack allows an app about 50 edits a minute, so all unfinished answers share this pace.
const BETWEEN_PREVIEWS: Duration = Duration::from_millis(1500);
const UPDATE: &str = "chat.update";

pub struct Api {
    pub client: Arc<SlackClient<SlackClientHyperHttpsConnector>>,
    pub app_token: SlackApiToken,
    bot_token: SlackApiToken,
    /// Until when each method is not to be called, by Slack's `Retry-After`.
    paused: Mutex<HashMap<&'static str, Instant>>,
    next_preview: Mutex<Instant>,
}

/// The bot's own ids and names.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub user_id: String,
    pub bot_id: Option<String>,
    pub user: String,
    pub team: String,
}

/// Holds no body or URL, either of which may have a secret or a user's text.
#[derive(Debug)]
pub enum Fault {
    Limited(Duration),
    Refused(String),
    /// The call may have had its effect.
    Lost(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limited(_) => f.write_str("Slack's rate limit was reached"),
            Self::Refused(code) => write!(f, "Slack says {code:.100}"),
            Self::Lost(why) => write!(f, "the call to Slack failed: {why}"),
        }
    }
}

impl std::error::Error for Fault {}

impl Api {
    pub fn new(login: &SlackLogin) -> anyhow::Result<Self> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let tls = HttpsConnectorBuilder::new().with_provider_and_platform_verifier(provider);
        let http = tls.context("cannot set up TLS for Slack")?.https_or_http().enable_http1();
        let connector = SlackClientHyperHttpsConnector::with_connector(http.build());
        Ok(Self {
            client: Arc::new(SlackClient::new(connector.with_slack_api_url(&login.api_url))),
            app_token: SlackApiToken::new(login.app_token.clone().into()),
            bot_token: SlackApiToken::new(login.bot_token.clone().into()),
            paused: Mutex::default(),
            next_preview: Mutex::new(Instant::now()),
        })
    }

    pub async fn identity(&self) -> Result<Identity, Fault> {
        let answer = self.once("auth.test", &json!({})).await?;
        let me = Identity::deserialize(answer).ok().filter(|me| !me.user_id.is_empty());
        me.ok_or_else(|| Fault::Lost("the answer names no bot".into()))
    }

    pub async fn try_app_token(&self) -> Result<(), Fault> {
        let (session, body) = (self.client.open_session(&self.app_token), json!({}));
        outcome(session.http_session_api.http_post("apps.connections.open", &body, None))
            .await
            .map(drop)
    }

    /// Returns the new message's `ts`.
    pub async fn post(
        &self,
        channel: &str,
        thread: Option<&str>,
        text: &str,
    ) -> Result<String, Fault> {
        let mut body = message(channel, text);
        // A preview would have Slack fetch whatever address an agent writes.
        body["unfurl_links"] = false.into();
        body["unfurl_media"] = false.into();
        if let Some(thread) = thread {
            body["thread_ts"] = thread.into();
        }
        let posted = self.call("chat.postMessage", &body, false).await;
        let posted =
            posted.inspect_err(|fault| tracing::error!(channel, "cannot post: {fault}"))?;
        posted["ts"].as_str().map(Into::into).ok_or(Fault::Lost("the answer has no ts".into()))
    }

    pub async fn update(&self, channel: &str, ts: &str, text: &str) -> Result<(), Fault> {
        self.call(UPDATE, &edit(channel, ts, text), true).await.map(drop)
    }

    /// Edits a message if the rate limit has room now, and says whether it did.
    pub async fn preview(&self, channel: &str, ts: &str, text: impl FnOnce() -> String) -> bool {
        {
            let (now, mut next) = (Instant::now(), self.next_preview.lock());
            if now < *next || self.pause_of(UPDATE).is_some() {
                return false;
            }
            *next = now + BETWEEN_PREVIEWS;
        }
        self.once(UPDATE, &edit(channel, ts, &text())).await.is_ok()
    }

    /// One page of a thread, oldest first.
    pub async fn replies(&self, query: &[(&str, &str)]) -> Result<Value, Fault> {
        let query: Vec<_> = query.iter().map(|(name, value)| (*name, Some(*value))).collect();
        let (method, session) =
            ("conversations.replies", self.client.open_session(&self.bot_token));
        self.retrying(method, true, || session.http_session_api.http_get(method, &query, None))
            .await
    }

    /// Answers a command, for its user's eyes only. That works where the bot is no member, too.
    pub async fn respond(&self, url: url::Url, text: &str) -> Result<(), Fault> {
        let body = json!({"response_type": "ephemeral", "text": defuse(text)});
        let context = SlackClientApiCallContext {
            rate_control_params: None,
            token: None,
            tracing_span: &tracing::Span::none(),
            is_sensitive_url: true,
        };
        let send =
            || self.client.http_api.connector.http_post_uri(url.clone(), &body, context.clone());
        self.retrying("response_url", false, send).await.map(drop)
    }

    async fn once(&self, method: &'static str, body: &Value) -> Result<Value, Fault> {
        let session = self.client.open_session(&self.bot_token);
        self.heeding(method, session.http_session_api.http_post(method, body, None)).await
    }

    async fn call(&self, method: &'static str, body: &Value, safe: bool) -> Result<Value, Fault> {
        let session = self.client.open_session(&self.bot_token);
        self.retrying(method, safe, || session.http_session_api.http_post(method, body, None)).await
    }

    /// A call that is not `safe` to repeat is made again only when Slack has turned it away.
    async fn retrying<F: Future<Output = ClientResult<Value>>>(
        &self,
        method: &'static str,
        safe: bool,
        send: impl Fn() -> F,
    ) -> Result<Value, Fault> {
        let (mut tries, deadline) = (0, Instant::now() + LONGEST_WAIT);
        loop {
            while let Some(until) = self.pause_of(method) {
                if until > deadline {
                    return Err(Fault::Limited(until - Instant::now()));
                }
                sleep_until(until).await;
            }
            match self.heeding(method, send()).await {
                Err(Fault::Limited(_)) => {}
                Err(Fault::Lost(_)) if safe && tries + 1 < TRIES => {
                    tries += 1;
                    sleep(Duration::from_millis(250) * tries).await;
                }
                result => return result,
            }
        }
    }

    async fn heeding(
        &self,
        method: &'static str,
        call: impl Future<Output = ClientResult<Value>>,
    ) -> Result<Value, Fault> {
        let result = outcome(call).await;
        if let Err(Fault::Limited(wait)) = result {
            self.paused.lock().insert(method, Instant::now() + wait);
        }
        result
    }

    fn pause_of(&self, method: &str) -> Option<Instant> {
        self.paused.lock().get(method).copied().filter(|until| *until > Instant::now())
    }
}

async fn outcome(call: impl Future<Output = ClientResult<Value>>) -> Result<Value, Fault> {
    let result = timeout(ONE_CALL, call).await.map_err(|_| Fault::Lost("no answer".into()))?;
    result.map_err(|error| match error {
        SlackClientError::RateLimitError(limit) => {
            let (least, most) = (Duration::from_secs(1), Duration::from_secs(3600));
            Fault::Limited(limit.retry_after.unwrap_or_default().clamp(least, most))
        }
        SlackClientError::ApiError(error) if PASSING.contains(&&*error.code) => {
            Fault::Lost(error.code)
        }
        SlackClientError::ApiError(error) => Fault::Refused(error.code),
        SlackClientError::HttpError(error) => Fault::Lost(error.status_code.to_string()),
        SlackClientError::ProtocolError(_) => Fault::Lost("the answer is not JSON".into()),
        _ => Fault::Lost("no connection".into()),
    })
}

/// Slack is told to find no names in the text.
fn message(channel: &str, text: &str) -> Value {
    json!({"channel": channel, "text": defuse(text), "parse": "none", "link_names": false})
}

fn edit(channel: &str, ts: &str, text: &str) -> Value {
    let mut body = message(channel, text);
    body["ts"] = ts.into();
    body
}
