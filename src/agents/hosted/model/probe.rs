//! What the gateway and `check` ask of a model's provider, without running a turn.

use std::sync::Weak;
use std::time::{Duration, Instant};

use reqwest::Response;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{Failure, Model};
use crate::agents::health::CHECK_WHILE_UP;
use crate::agents::hosted::api_format::Tool;
use crate::agents::{Health, agent_failed};
use crate::turn::{Error, Message, Role};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LIST_BYTES: usize = 8 << 20;
/// OpenAI refuses more. Other servers have no such limit.
const TOOLS_THAT_ALL_ACCEPT: usize = 128;

impl Model {
    /// Not every server has a list of models, so only a refused key or a server error is a failure.
    async fn list_models(&self) -> Result<Response, Error> {
        let response =
            self.execute(self.http.get(self.models_url.clone()).timeout(PROBE_TIMEOUT)).await?;
        match response.status().as_u16() {
            401 | 500 | 502.. => Err(self.status_failure(response).await.into()),
            _ => Ok(response),
        }
    }

    /// Asks for the list of models now and then, for as long as the agent exists.
    pub async fn watch_health(model: Weak<Self>) {
        while let Some(model) = model.upgrade() {
            match model.list_models().await {
                Err(error) => _ = model.health.set_fault(Health::Doubtful, &error),
                Ok(_) => model.health.set_up(),
            }
            drop(model);
            sleep(CHECK_WHILE_UP).await;
        }
    }

    /// Checks that the provider has the model, and returns the time of a round trip.
    pub async fn probe(&self, tools: Vec<Tool>) -> Result<Duration, Error> {
        let start = Instant::now();
        let mut response = self.list_models().await?;
        let (round_trip, mut body) = (start.elapsed(), Vec::new());
        while body.len() < MAX_LIST_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let (list, name) =
            (serde_json::from_slice(&body).unwrap_or(Value::Null), &self.config.name);
        let models = list["data"].as_array();
        let doubt = if models.is_some_and(|models| models.iter().all(|model| model["id"] != **name))
        {
            format!("The provider does not list the model '{name}'")
        } else if tools.len() > TOOLS_THAT_ALL_ACCEPT {
            format!("The agent has {} tools; `tools` on an MCP server picks some", tools.len())
        } else {
            return Ok(round_trip);
        };
        self.try_request(tools, &doubt).await.map(|()| round_trip)
    }

    /// Starts a request and drops it, since many servers accept aliases, or any name at all.
    async fn try_request(&self, tools: Vec<Tool>, doubt: &str) -> Result<(), Error> {
        let mut request = self.request(String::new(), tools, &Value::Null);
        request.messages.push(self.format.encode_message(&Message::text(Role::User, "Say OK.")));
        match timeout(PROBE_TIMEOUT, self.send(&request)).await {
            Ok(Err(Failure::Refused(Error { message, detail, .. }))) => {
                Err(Error { detail, ..agent_failed(format!("{doubt}. {message}")) })
            }
            _ => Ok(()),
        }
    }
}
