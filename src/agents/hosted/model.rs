//! Calls a model over HTTP, and tries again where the provider has surely done nothing.
//!
//! No provider crate is used: genai buffers events and error bodies without a limit.

mod probe;
mod stream;

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use tokio::time::sleep;
use url::Url;

use super::anthropic::Anthropic;
use super::api_format::{ApiFormat, ModelRequest, ModelResponse, Tool};
use super::openai::OpenAi;
use super::truncate;
use crate::agents::health::HealthRecord;
use crate::agents::http_client::{client_for, retry_after};
use crate::agents::remote::secrets;
use crate::agents::{Health, agent_failed};
use crate::config::{Limits, ModelApi, ModelConfig};
use crate::digest::Digest;
use crate::json;
use crate::stored::Hop;
use crate::turn::{Delivery, Error, ErrorCode, TurnWriter};

/// How much of a provider's error text is logged.
const MAX_DETAIL_BYTES: usize = 1024;
const MAX_TOKENS_PARAMETERS: [&str; 3] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const SAMPLING_PARAMETERS: [&str; 2] = ["temperature", "top_p"];
/// The waits before each retry at a busy provider, unless it names a time.
const RETRY_WAITS_MS: [u64; 4] = [500, 1000, 2000, 4000];
/// A longer wait is left to the caller.
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);

pub struct Model {
    pub format: &'static dyn ApiFormat,
    pub health: HealthRecord,
    config: ModelConfig,
    chat_url: Url,
    models_url: Url,
    secrets: Vec<String>,
    limits: Limits,
    http: Client,
}

/// One call of the model within a turn.
pub struct Step<'a> {
    pub output: &'a TurnWriter,
    pub delivery: &'a Delivery,
    pub hop: &'a Hop,
    /// No tool has run yet, so the turn is safe to repeat if the provider refuses.
    pub is_first: bool,
    /// The turn has answer text already, so this step's text starts a new paragraph.
    pub has_answer: bool,
}

/// Why a call of the model has failed.
enum Failure {
    /// The provider is overloaded or limits our rate, and may have said for how long.
    Busy(Error, Option<Duration>),
    /// The provider has not taken the request, or got none.
    Refused(Error),
    /// The model had started.
    Broken(Error),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Busy(error, wait) => error.retry_after(wait.unwrap_or_default()),
            Failure::Refused(error) | Failure::Broken(error) => error,
        }
    }
}

impl Model {
    pub fn new(config: &ModelConfig, limits: Limits, http: &Client) -> Result<Self, Error> {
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
        let http = client_for(http, config.proxy.as_ref(), None)
            .map_err(|_| agent_failed("The provider's `proxy` cannot be used."))?;
        let (config, health) = (config.clone(), HealthRecord::default());
        Ok(Self { format, health, config, chat_url, models_url, secrets, limits, http })
    }

    /// The address to show: without the URL's password or query, which may be secrets.
    pub fn address(&self) -> String {
        self.chat_url.origin().ascii_serialization() + self.chat_url.path()
    }

    /// Equal for models that accept each other's messages.
    pub fn identity(&self) -> Digest {
        Digest::of([self.address(), self.config.name.clone()])
    }

    /// Whether the token limit of a request with these parameters is the caller's own.
    pub fn uses_limit_of(&self, parameters: &Value) -> bool {
        !self.has_token_limit()
            && MAX_TOKENS_PARAMETERS.iter().any(|name| parameters[name].is_u64())
    }

    fn has_token_limit(&self) -> bool {
        MAX_TOKENS_PARAMETERS
            .iter()
            .any(|name| self.config.parameters.get(*name).is_some_and(|it| !it.is_null()))
    }

    /// Configured parameters override the caller's, so that a caller cannot lift a cap on cost.
    pub fn request(&self, system: String, tools: Vec<Tool>, parameters: &Value) -> ModelRequest {
        let mut request = self.format.request(system, tools, parameters);
        let (fields, configured) = (&mut request.fields, &self.config.parameters);
        if self.has_token_limit() {
            fields.retain(|name, _| !MAX_TOKENS_PARAMETERS.contains(&name.as_str()));
        }
        // Claude refuses `temperature` together with `top_p`.
        let has_sampling = SAMPLING_PARAMETERS.iter().any(|name| configured.contains_key(*name));
        if has_sampling && self.config.api == ModelApi::Anthropic {
            fields.retain(|name, _| !SAMPLING_PARAMETERS.contains(&name.as_str()));
        }
        fields.extend(configured.clone());
        fields.retain(|_, value| !value.is_null());
        fields.insert("model".into(), self.config.name.clone().into());
        fields.insert("stream".into(), true.into());
        request
    }

    /// Streams the model's response into the turn.
    pub async fn call(
        &self,
        request: &mut ModelRequest,
        step: Step<'_>,
    ) -> Result<ModelResponse, Error> {
        let mut waits = RETRY_WAITS_MS.map(Duration::from_millis).into_iter();
        loop {
            step.delivery.set_sent(true);
            let failure =
                match async { self.read_stream(self.send(request).await?, &step).await }.await {
                    Ok(response) => return Ok(response),
                    Err(Failure::Broken(error)) => return Err(error),
                    Err(failure) => failure,
                };
            step.delivery.set_sent(!step.is_first);
            match &failure {
                Failure::Busy(error, named) => {
                    let wait = waits.next().map(|wait| named.unwrap_or(wait));
                    let wait =
                        wait.filter(|wait| *wait <= MAX_RETRY_WAIT && *wait < step.hop.time_left());
                    let Some(wait) = wait else { return Err(failure.into()) };
                    tracing::warn!(detail = error.detail, ?wait, "a model is busy; trying again");
                    sleep(wait).await;
                }
                Failure::Refused(error) if self.remove_refused_sampling(request, error) => {}
                _ => return Err(failure.into()),
            }
        }
    }

    /// Many clients send a `temperature` unasked, and newer models refuse any. Returns whether the
    /// error names such a parameter of the caller, which is then removed.
    fn remove_refused_sampling(&self, request: &mut ModelRequest, error: &Error) -> bool {
        let detail = error.detail.as_deref().filter(|_| error.code == ErrorCode::AgentRejected);
        SAMPLING_PARAMETERS.iter().any(|name| {
            detail.is_some_and(|detail| detail.contains(name))
                && !self.config.parameters.contains_key(*name)
                && request.fields.shift_remove(*name).is_some()
        })
    }

    async fn send(&self, request: &ModelRequest) -> Result<Response, Failure> {
        let mut body = Vec::new();
        json::write(&mut body, request);
        let request = self.http.post(self.chat_url.clone()).body(body);
        let response = self.execute(request.header(CONTENT_TYPE, "application/json")).await;
        let result = match response {
            Ok(response) if response.status().is_success() => Ok(response),
            Ok(response) => Err(self.status_failure(response).await),
            Err(error) => Err(Failure::Refused(error)),
        };
        match &result {
            Err(Failure::Refused(error)) if error.code != ErrorCode::AgentRejected => {
                self.health.set_fault(Health::Doubtful, error);
            }
            _ => self.health.set_up(),
        }
        result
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

    async fn status_failure(&self, mut response: Response) -> Failure {
        let status = response.status().as_u16();
        let error = |code, advice: &str| {
            Error::new(code, format!("The model's provider answered HTTP {status}. {advice}"))
        };
        let error = match status {
            // The body is not logged: it may quote any part of the key.
            401 => {
                let advice = "Check the gateway's API key for it.";
                return Failure::Refused(error(ErrorCode::AgentFailed, advice));
            }
            404 => error(
                ErrorCode::AgentFailed,
                "The model may be retired. Check `model_name` and `base_url`.",
            ),
            429 => error(ErrorCode::RateLimitExceeded, "Try again later."),
            529 => error(ErrorCode::AgentFailed, "Try again later."),
            400 | 413 | 422 => error(
                ErrorCode::AgentRejected,
                "The chat may be too long, or a parameter or an image unwelcome.",
            ),
            _ => error(ErrorCode::AgentFailed, "The gateway's log has its words."),
        };
        let wait = retry_after(response.headers());
        let mut body = Vec::new();
        while body.len() < MAX_DETAIL_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let error = self.with_provider_detail(error, &String::from_utf8_lossy(&body));
        if matches!(status, 429 | 529) {
            Failure::Busy(error, wait)
        } else {
            Failure::Refused(error)
        }
    }

    /// Attaches the provider's text for the log only, since it may quote the agent's instructions.
    fn with_provider_detail(&self, error: Error, provider_text: &str) -> Error {
        let redacted = secrets::redact(provider_text, &self.secrets);
        let start = truncate(&redacted, MAX_DETAIL_BYTES);
        error.with_detail(format_args!("{}: {start}", self.address()))
    }
}
