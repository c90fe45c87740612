//! Slack's Web API, within its rate limits.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode, redirect};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::mrkdwn::defuse;
use crate::config::SlackCredentials;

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
    http: Client,
    login: SlackCredentials,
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

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        Self::Lost(if error.is_timeout() { "no answer" } else { "no connection" }.into())
    }
}

impl Api {
    pub fn new(login: &SlackCredentials) -> anyhow::Result<Self> {
        let http = Client::builder().no_proxy().redirect(redirect::Policy::none()).http1_only();
        Ok(Self {
            http: http.timeout(ONE_CALL).build().context("cannot set up TLS for Slack")?,
            login: login.clone(),
            paused: Mutex::default(),
            next_preview: Mutex::new(Instant::now()),
        })
    }

    pub async fn identity(&self) -> Result<Identity, Fault> {
        let answer = self.once("auth.test", &json!({})).await?;
        let me = Identity::deserialize(answer).ok().filter(|me| !me.user_id.is_empty());
        me.ok_or_else(|| Fault::Lost("the answer names no bot".into()))
    }

    /// The address of a new Socket Mode connection. It holds a secret, so it must not be logged.
    pub async fn socket_url(&self) -> Result<String, Fault> {
        let request = self.http.post(self.url("apps.connections.open"));
        let opened =
            send(with_json(request.bearer_auth(&self.login.app_token), &json!({}))).await?;
        opened["url"].as_str().map(Into::into).ok_or(Fault::Lost("the answer has no url".into()))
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
        let method = "conversations.replies";
        let request = || self.http.get(self.url(method)).bearer_auth(&self.login.bot_token);
        self.retrying(method, true, || request().query(query)).await
    }

    /// Answers a command, for its user's eyes only. That works where the bot is no member, too.
    pub async fn respond(&self, url: url::Url, text: &str) -> Result<(), Fault> {
        let body = json!({"response_type": "ephemeral", "text": defuse(text)});
        let request = || with_json(self.http.post(url.clone()), &body);
        self.retrying("response_url", false, request).await.map(drop)
    }

    fn url(&self, method: &str) -> String {
        format!("{}/{method}", self.login.api_url)
    }

    fn bot_request(&self, method: &str, body: &Value) -> RequestBuilder {
        with_json(self.http.post(self.url(method)).bearer_auth(&self.login.bot_token), body)
    }

    async fn once(&self, method: &'static str, body: &Value) -> Result<Value, Fault> {
        self.heeding(method, self.bot_request(method, body)).await
    }

    async fn call(&self, method: &'static str, body: &Value, safe: bool) -> Result<Value, Fault> {
        self.retrying(method, safe, || self.bot_request(method, body)).await
    }

    /// A call that is not `safe` to repeat is made again only when Slack has turned it away.
    async fn retrying(
        &self,
        method: &'static str,
        safe: bool,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Value, Fault> {
        let (mut tries, deadline) = (0, Instant::now() + LONGEST_WAIT);
        loop {
            while let Some(until) = self.pause_of(method) {
                if until > deadline {
                    return Err(Fault::Limited(until - Instant::now()));
                }
                sleep_until(until).await;
            }
            match self.heeding(method, request()).await {
                Err(Fault::Limited(_)) => {}
                Err(Fault::Lost(_)) if safe && tries + 1 < TRIES => {
                    tries += 1;
                    sleep(Duration::from_millis(250) * tries).await;
                }
                result => return result,
            }
        }
    }

    async fn heeding(&self, method: &'static str, request: RequestBuilder) -> Result<Value, Fault> {
        let result = send(request).await;
        if let Err(Fault::Limited(wait)) = result {
            self.paused.lock().insert(method, Instant::now() + wait);
        }
        result
    }

    fn pause_of(&self, method: &str) -> Option<Instant> {
        self.paused.lock().get(method).copied().filter(|until| *until > Instant::now())
    }
}

fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json; charset=utf-8").body(body.to_string())
}

async fn send(request: RequestBuilder) -> Result<Value, Fault> {
    read_response(request.send().await?).await
}

async fn read_response(response: Response) -> Result<Value, Fault> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let is_json = header(CONTENT_TYPE)
        .is_none_or(|kind| kind.to_ascii_lowercase().starts_with("application/json"));
    match response.status() {
        StatusCode::OK if is_json => {}
        // A command's `response_url` may answer in plain text.
        StatusCode::OK | StatusCode::NO_CONTENT => return Ok(json!({})),
        StatusCode::TOO_MANY_REQUESTS => {
            let seconds =
                header(RETRY_AFTER).and_then(|text| text.parse::<u64>().ok()).unwrap_or(1);
            return Err(Fault::Limited(Duration::from_secs(seconds.clamp(1, 3600))));
        }
        status => return Err(Fault::Lost(status.to_string())),
    }
    let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    match body["error"].as_str() {
        _ if !body["ok"].is_boolean() => Err(Fault::Lost("the answer is not JSON".into())),
        Some(code) if PASSING.contains(&code) => Err(Fault::Lost(code.into())),
        Some(code) => Err(Fault::Refused(code.into())),
        None => Ok(body),
    }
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
