//! Reads a model's stream into the turn.

use futures_util::StreamExt;
use reqwest::Response;
use serde_json::Value;

use super::{Failure, Model, Step};
use crate::a2a::{StreamError, sse_data};
use crate::agents::hosted::api_format::ModelResponse;
use crate::agents::{agent_failed, protocol_error};
use crate::json;
use crate::turn::Event;

impl Model {
    pub(super) async fn read_stream(
        &self,
        http_response: Response,
        step: &Step<'_>,
    ) -> Result<ModelResponse, Failure> {
        let (output, size_before) = (step.output, step.output.size());
        let failed = |message| Failure::Broken(agent_failed(message));
        let invalid = || Failure::Broken(protocol_error("The model's stream is not valid."));
        let too_large = || failed("The model's answer is larger than the gateway's limits allow.");
        let mut events =
            sse_data(http_response.bytes_stream(), self.limits.agent_event, output.memory());
        let (mut response, mut buffered_bytes) = (ModelResponse::default(), 0);
        while let Some(data) = events.next().await {
            let data = data.map_err(|cause| match cause {
                StreamError::TooLarge => too_large(),
                StreamError::NotUtf8 => invalid(),
                StreamError::NoMemory(error) => Failure::Broken(error),
                _ => failed("The model's answer was cut off."),
            })?;
            match data.trim() {
                "" => continue,
                "[DONE]" => break,
                data if json::has_too_many_values(data) => return Err(too_large()),
                _ => {}
            }
            let event: Value = serde_json::from_str(&data).map_err(|_| invalid())?;
            if !event["error"].is_null() {
                let error = |message| self.with_provider_detail(agent_failed(message), &data);
                return Err(match reports_busy(&event["error"]) && output.size() == size_before {
                    true => Failure::Busy(
                        error("The model's provider is overloaded. Try again later."),
                        None,
                    ),
                    false => Failure::Broken(error("The model failed in mid-answer.")),
                });
            } else if event["type"] == "message_stop" {
                break;
            }
            let delta = self.format.apply_event(&event, &mut response);
            response.check_tool_call_count().map_err(Failure::Broken)?;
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
                output.push(Event::Progress(&delta.reasoning));
            }
            if !delta.text.is_empty() {
                if step.has_answer && response.text.is_empty() {
                    output.add(Event::Answer("\n\n"));
                }
                response.text += &delta.text;
                output.push(Event::Answer(&delta.text));
            }
            output.wait_for_room(buffered_bytes).await.map_err(Failure::Broken)?;
        }
        Ok(response)
    }
}

/// Whether an error in a stream stands for HTTP 429 or 529.
fn reports_busy(error: &Value) -> bool {
    matches!(error["type"].as_str(), Some("overloaded_error" | "rate_limit_error"))
        || matches!(error["code"].as_u64(), Some(429 | 529))
}
