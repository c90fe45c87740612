//! Calls a model over HTTP, once, and streams what it says into the feed.
//!
//! No provider crate is used: genai buffers events and error bodies without a limit.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use url::Url;

use super::anthropic::Anthropic;
use super::openai::OpenAi;
use super::prompt::Prompt;
use super::step::{Format, Request, Step, Tool};
use super::{cut, failed};
use crate::a2a::{StreamError, data_frames};
use crate::agents::remote::secrets;
use crate::config::{Limits, ModelApi, ModelConfig};
use crate::json;
use crate::turn::{Error, ErrorCode, Event, TurnWriter};

/// How much of a provider's complaint goes to the log.
const COMPLAINT_BYTES: usize = 1024;
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const LENGTH_LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

pub struct Model {
    pub format: &'static dyn Format,
    config: ModelConfig,
    chat_url: Url,
    list_url: Url,
    secrets: Vec<String>,
    limits: Limits,
    http: Client,
}

impl Model {
    pub fn new(config: &ModelConfig, limits: Limits, http: &Client) -> Self {
        let format: &dyn Format = match config.api {
            ModelApi::Anthropic => &Anthropic,
            ModelApi::OpenAi => &OpenAi,
        };
        let base = config.base_url.path().trim_end_matches('/');
        let [chat_url, list_url] = format.paths(base).map(|path| {
            let mut url = config.base_url.clone();
            url.set_path(&format!("{base}{path}"));
            url
        });
        let mut secrets = secrets::in_url(&config.base_url);
        secrets.extend(config.api_key.clone());
        let (config, http) = (config.clone(), http.clone());
        Self { format, config, chat_url, list_url, secrets, limits, http }
    }

    /// Without the password or query, which may be secrets.
    pub fn address(&self) -> String {
        self.chat_url.origin().ascii_serialization() + self.chat_url.path()
    }

    /// The configured parameters beat the caller's, so that a cap on cost holds.
    pub fn request(&self, mut prompt: Prompt, tools: Vec<Tool>, given: &Value) -> Request {
        if !tools.is_empty() {
            prompt.warn_of_tool_results();
        }
        let mut request = self.format.request(prompt, tools, given);
        let (fields, own) = (&mut request.fields, &self.config.parameters);
        if LENGTH_LIMITS.iter().any(|name| own.contains_key(*name)) {
            fields.retain(|name, _| !LENGTH_LIMITS.contains(&name.as_str()));
        }
        fields.extend(own.clone());
        fields.insert("model".into(), self.config.name.clone().into());
        fields.insert("stream".into(), true.into());
        request
    }

    /// Not every server lists its models, so only a refused key or a server's fault counts.
    pub async fn probe(&self) -> Result<Duration, Error> {
        let start = Instant::now();
        let response = self.execute(self.http.get(self.list_url.clone()).timeout(PROBE_TIMEOUT));
        let response = response.await?;
        match response.status().as_u16() {
            401 | 500 | 502.. => Err(self.refusal(response).await),
            _ => Ok(start.elapsed()),
        }
    }

    pub async fn send(&self, request: &Request) -> Result<Response, Error> {
        let mut body = Vec::new();
        json::write(&mut body, request);
        let request = self.http.post(self.chat_url.clone()).body(body);
        let response = self.execute(request.header(CONTENT_TYPE, "application/json")).await?;
        match response.status().is_success() {
            true => Ok(response),
            false => Err(self.refusal(response).await),
        }
    }

    async fn execute(&self, request: RequestBuilder) -> Result<Response, Error> {
        let sent = self.format.sign(request, self.config.api_key.as_deref()).send().await;
        sent.map_err(|why| {
            let error =
                Error::new(ErrorCode::AgentUnreachable, "The agent's model cannot be reached.");
            self.explained(error, &format!("{:#}", anyhow::Error::new(why.without_url())))
        })
    }

    async fn refusal(&self, mut response: Response) -> Error {
        let status = response.status().as_u16();
        let said = format!("The model's provider answered HTTP {status}");
        let error = match status {
            // Its body may quote any part of the key.
            401 => return failed(format!("{said}. Check the gateway's API key for it.")),
            429 => {
                let wait = response.headers().get(RETRY_AFTER);
                let wait = wait.and_then(|wait| wait.to_str().ok()?.parse().ok()).unwrap_or(1);
                Error::new(ErrorCode::RateLimitExceeded, format!("{said}. Try again later."))
                    .retry_after(Duration::from_secs(wait))
            }
            400 | 413 | 422 => Error::new(
                ErrorCode::AgentRejected,
                format!("{said}. The chat may be too long, or a parameter or an image unwelcome."),
            ),
            _ => failed(format!("{said}. The gateway's log has its words.")),
        };
        let mut body = Vec::new();
        while body.len() < COMPLAINT_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        self.explained(error, &String::from_utf8_lossy(&body))
    }

    /// A provider's words stay out of the message, since they may quote the instructions.
    fn explained(&self, error: Error, words: &str) -> Error {
        let words = secrets::hidden(words, &self.secrets);
        error.with_detail(format_args!("{}: {}", self.address(), cut(&words, COMPLAINT_BYTES)))
    }

    /// If an earlier step `spoke`, this one starts a new paragraph.
    pub async fn read(
        &self,
        response: Response,
        output: &TurnWriter,
        spoke: bool,
    ) -> Result<Step, Error> {
        let unreadable =
            || Error::new(ErrorCode::AgentProtocolError, "The model's stream is not valid.");
        let too_large = || failed("The model's answer is larger than the gateway's limits allow.");
        let mut frames = data_frames(response.bytes_stream(), self.limits.agent_event);
        let (mut step, mut unsaid) = (Step::default(), 0);
        while let Some(frame) = frames.next().await {
            let frame = frame.map_err(|why| match why {
                StreamError::TooLarge => too_large(),
                StreamError::NotUtf8 => unreadable(),
                _ => failed("The model's answer was cut off."),
            })?;
            match frame.trim() {
                "" => continue,
                "[DONE]" => break,
                frame if json::has_too_many_values(frame) => return Err(too_large()),
                _ => {}
            }
            let event: Value = serde_json::from_str(&frame).map_err(|_| unreadable())?;
            if !event["error"].is_null() {
                return Err(self.explained(failed("The model failed in mid-answer."), &frame));
            } else if event["type"] == "message_stop" {
                break;
            }
            let said = self.format.read(&event, &mut step);
            step.check_calls()?;
            // What is not in the feed, such as a call's arguments, is bounded by its events.
            let bytes = said.thought.len() + said.text.len();
            unsaid += if bytes == 0 || !step.calls.is_empty() { frame.len() } else { 0 };
            if output.size() + bytes > self.limits.answer || unsaid > self.limits.agent_event {
                return Err(too_large());
            }
            if !said.thought.is_empty() {
                output.push(Event::Progress(said.thought));
            }
            if !said.text.is_empty() {
                if spoke && step.text.is_empty() {
                    output.add(Event::Answer("\n\n"));
                }
                step.text += said.text;
                output.push(Event::Answer(said.text));
            }
            output.wait_for_room().await;
        }
        step.finished()
    }
}
