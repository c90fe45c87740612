//! What `check` asks of a model's provider.

use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::time::timeout;

use super::{Failure, Model};
use crate::agents::agent_failed;
use crate::agents::hosted::api_format::Tool;
use crate::turn::{Error, Message, Role};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LIST_BYTES: usize = 8 << 20;
/// OpenAI refuses more. Other servers have no such limit.
const TOOLS_THAT_ALL_ACCEPT: usize = 128;

impl Model {
    /// Times a request for the list of models. Not every server has that list, so only a refused
    /// key or a server error fails that request.
    pub async fn probe(&self, tools: Vec<Tool>) -> Result<Duration, Error> {
        let start = Instant::now();
        let request = self.http.get(self.models_url.clone()).timeout(PROBE_TIMEOUT);
        let mut response = self.execute(request).await?;
        if let 401 | 500 | 502.. = response.status().as_u16() {
            return Err(self.status_failure(response).await.into());
        }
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
