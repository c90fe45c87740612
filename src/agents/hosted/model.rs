//! Calls a model over HTTP, without retries, and streams its output into the turn.
//!
//! No provider crate is used: genai buffers events and error bodies without a limit.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use url::Url;

use super::anthropic::Anthropic;
use super::api_format::{ApiFormat, ModelRequest, ModelResponse, Tool};
use super::openai::OpenAi;
use super::prompt::Prompt;
use super::truncate;
use crate::a2a::{StreamError, sse_data};
use crate::agents::remote::secrets;
use crate::agents::{agent_failed, protocol_error};
use crate::config::{Limits, ModelApi, ModelConfig};
use crate::json;
use crate::turn::{Error, ErrorCode, Event, TurnWriter};

/// How much of a provider's error text is logged.
const MAX_DETAIL_BYTES: usize = 1024;
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TOKENS_PARAMETERS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

pub struct Model {
    pub format: &'static dyn ApiFormat,
    config: ModelConfig,
    chat_url: Url,
    models_url: Url,
    secrets: Vec<String>,
    limits: Limits,
    http: Client,
}

impl Model {
    pub fn new(config: &ModelConfig, limits: Limits, http: &Client) -> Self {
        let format: &dyn ApiFormat = match config.api {
            ModelApi::Anthropic => &Anthropic,
            ModelApi::OpenAi => &OpenAi,
        };
        let base = config.base_url.path().trim_end_matches('/');
        let [chat_url, models_url] = format.paths(base).map(|path| {
            let mut url = config.base_url.clone();
            url.set_path(&format!("{base}{path}"));
            url
        });
        let mut secrets = secrets::in_url(&config.base_url);
        secrets.extend(config.api_key.clone());
        let (config, http) = (config.clone(), http.clone());
        Self { format, config, chat_url, models_url, secrets, limits, http }
    }

    /// The address to show: without the URL's password or query, which may be secrets.
    pub fn address(&self) -> String {
        self.chat_url.origin().ascii_serialization() + self.chat_url.path()
    }

    /// Configured parameters override the caller's, so that a caller cannot lift a cap on cost.
    pub fn request(&self, mut prompt: Prompt, tools: Vec<Tool>, params: &Value) -> ModelRequest {
        if !tools.is_empty() {
            prompt.add_tool_result_warning();
        }
        let mut request = self.format.request(prompt, tools, params);
        let (fields, configured) = (&mut request.fields, &self.config.parameters);
        if MAX_TOKENS_PARAMETERS.iter().any(|name| configured.contains_key(*name)) {
            fields.retain(|name, _| !MAX_TOKENS_PARAMETERS.contains(&name.as_str()));
        }
        fields.extend(configured.clone());
        fields.insert("model".into(), self.config.name.clone().into());
        fields.insert("stream".into(), true.into());
        request
    }

    /// Times a request for the list of models. Not every server has that list, so only a refused
    /// key or a server error fails the probe.
    pub async fn probe(&self) -> Result<Duration, Error> {
        let start = Instant::now();
        let response = self.execute(self.http.get(self.models_url.clone()).timeout(PROBE_TIMEOUT));
        let response = response.await?;
        match response.status().as_u16() {
            401 | 500 | 502.. => Err(self.status_error(response).await),
            _ => Ok(start.elapsed()),
        }
    }

    pub async fn send(&self, request: &ModelRequest) -> Result<Response, Error> {
        let mut body = Vec::new();
        json::write(&mut body, request);
        let request = self.http.post(self.chat_url.clone()).body(body);
        let response = self.execute(request.header(CONTENT_TYPE, "application/json")).await?;
        match response.status().is_success() {
            true => Ok(response),
            false => Err(self.status_error(response).await),
        }
    }

    async fn execute(&self, request: RequestBuilder) -> Result<Response, Error> {
        let result = self.format.authorize(request, self.config.api_key.as_deref()).send().await;
        result.map_err(|cause| {
            let error =
                Error::new(ErrorCode::AgentUnreachable, "The agent's model cannot be reached.");
            let causes = format!("{:#}", anyhow::Error::new(cause.without_url()));
            self.with_provider_detail(error, &causes)
        })
    }

    async fn status_error(&self, mut response: Response) -> Error {
        let status = response.status().as_u16();
        let summary = format!("The model's provider answered HTTP {status}");
        let error = match status {
            // The body is not logged: it may quote any part of the key.
            401 => return agent_failed(format!("{summary}. Check the gateway's API key for it.")),
            429 => {
                let wait = response.headers().get(RETRY_AFTER);
                let wait = wait.and_then(|wait| wait.to_str().ok()?.parse().ok()).unwrap_or(1);
                Error::new(ErrorCode::RateLimitExceeded, format!("{summary}. Try again later."))
                    .retry_after(Duration::from_secs(wait))
            }
            400 | 413 | 422 => {
                let advice = "The chat may be too long, or a parameter or an image unwelcome.";
                Error::new(ErrorCode::AgentRejected, format!("{summary}. {advice}"))
            }
            _ => agent_failed(format!("{summary}. The gateway's log has its words.")),
        };
        let mut body = Vec::new();
        while body.len() < MAX_DETAIL_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        self.with_provider_detail(error, &String::from_utf8_lossy(&body))
    }

    /// Attaches the provider's text for the log only, since it may quote the agent's instructions.
    fn with_provider_detail(&self, error: Error, provider_text: &str) -> Error {
        let redacted = secrets::redact(provider_text, &self.secrets);
        let start = truncate(&redacted, MAX_DETAIL_BYTES);
        error.with_detail(format_args!("{}: {start}", self.address()))
    }

    /// Streams the response into `output`. If the turn has answer text already, as `has_answer`
    /// says, this response's text starts a new paragraph.
    pub async fn read_stream(
        &self,
        http_response: Response,
        output: &TurnWriter,
        has_answer: bool,
    ) -> Result<ModelResponse, Error> {
        let invalid = || protocol_error("The model's stream is not valid.");
        let too_large =
            || agent_failed("The model's answer is larger than the gateway's limits allow.");
        let mut events =
            sse_data(http_response.bytes_stream(), self.limits.agent_event, output.memory());
        let (mut response, mut buffered_bytes) = (ModelResponse::default(), 0);
        while let Some(data) = events.next().await {
            let data = data.map_err(|cause| match cause {
                StreamError::TooLarge => too_large(),
                StreamError::NotUtf8 => invalid(),
                StreamError::NoMemory(error) => error,
                _ => agent_failed("The model's answer was cut off."),
            })?;
            match data.trim() {
                "" => continue,
                "[DONE]" => break,
                data if json::has_too_many_values(data) => return Err(too_large()),
                _ => {}
            }
            let event: Value = serde_json::from_str(&data).map_err(|_| invalid())?;
            if !event["error"].is_null() {
                let error = agent_failed("The model failed in mid-answer.");
                return Err(self.with_provider_detail(error, &data));
            } else if event["type"] == "message_stop" {
                break;
            }
            let delta = self.format.apply_event(&event, &mut response);
            response.check_tool_call_count()?;
            // Tool arguments and the like never reach `output`, so their events are counted apart.
            let bytes = delta.reasoning.len() + delta.text.len();
            buffered_bytes +=
                if bytes == 0 || !response.tool_calls.is_empty() { data.len() } else { 0 };
            if output.size() + bytes > self.limits.answer
                || buffered_bytes > self.limits.agent_event
            {
                return Err(too_large());
            }
            if !delta.reasoning.is_empty() {
                output.push(Event::Progress(delta.reasoning));
            }
            if !delta.text.is_empty() {
                if has_answer && response.text.is_empty() {
                    output.add(Event::Answer("\n\n"));
                }
                response.text += delta.text;
                output.push(Event::Answer(delta.text));
            }
            output.wait_for_room(buffered_bytes).await?;
        }
        response.check_finished()
    }
}
