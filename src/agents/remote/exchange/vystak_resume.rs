//! Gives a Vystak agent the decision on its tool. That goes by a route of its own, not by A2A.

use futures_util::StreamExt;
use serde_json::{Value, json};
use url::Url;

use super::Exchange;
use crate::a2a::{Request, RpcError, decode, error_with_quote, vystak};
use crate::agents::remote::response::{
    AgentResponse, EventStream, TransportError, invalid_a2a_error, status_error,
};
use crate::agents::{agent_failed, protocol_error};
use crate::turn::{Error, ErrorCode, Event, ToolKind, ToolUse, Unsent};

impl Exchange<'_> {
    pub(super) async fn resume_vystak(
        &mut self,
        mut parameters: Value,
        end_user: &Value,
        headers: &[(String, String)],
    ) -> Result<(), Error> {
        if let Some(decision) = parameters["resume"].as_object_mut() {
            decision.insert("decided_by".into(), end_user.as_str().unwrap_or("user").into());
        }
        let thread = parameters["thread_id"].clone();
        let body = match self.replica.is_on_nats() {
            true => json!({
                "jsonrpc": "2.0", "id": "1", "method": "responses/resumeThread", "params": parameters,
            }),
            false => parameters,
        };
        self.delivery.set_sent(true);
        let response = self.send_other(self.route("resume"), Some(body), headers).await;
        self.delivery.set_sent(!matches!(response, Err(TransportError::NotDelivered(_))));
        let next_approval = match response.map_err(TransportError::into_error)? {
            AgentResponse::Stream(events) => match self.read_response_events(events).await? {
                true => None,
                false => Some(self.pending_interrupt(&thread, headers).await?),
            },
            AgentResponse::Whole(status, _) if matches!(status.as_u16(), 404 | 405) => {
                return Err(self.lacks_route());
            }
            AgentResponse::Whole(status, _) if !status.is_success() => {
                self.delivery.set_sent(!status.is_client_error());
                return Err(status_error(status));
            }
            AgentResponse::Whole(_, body) => self.read_nats_reply(&body)?,
        };
        self.unsent = Unsent::Context;
        if let Some(payload) = next_approval {
            let status = vystak::asking_status(&thread, &payload).to_string();
            self.assembler.apply(decode(&status).map_err(super::invalid_json_error)?);
        }
        self.check_size()
    }

    fn lacks_route(&self) -> Error {
        self.delivery.set_sent(false);
        protocol_error("The agent has no route for a decision. Reply no to go on without the tool.")
    }

    /// The agent's own routes are beside its `/a2a`.
    fn route(&self, name: &str) -> Url {
        let mut url = self.settings.endpoint.clone();
        let path = url.path().trim_end_matches('/');
        url.set_path(&format!("{}/v1/_vystak/{name}", path.strip_suffix("/a2a").unwrap_or(path)));
        url
    }

    async fn send_other(
        &self,
        url: Url,
        body: Option<Value>,
        headers: &[(String, String)],
    ) -> Result<AgentResponse, TransportError> {
        self.replica.transport.send(&url, Request::other(body), headers, self.output.memory()).await
    }

    /// Reads a stream of the Responses API. Returns false if it stops with no end, as it does for
    /// a further approval.
    async fn read_response_events(&self, mut events: EventStream) -> Result<bool, Error> {
        let (mut has_text, mut follows_tool) = (false, false);
        while let Some(event) = events.next().await {
            let json = event.map_err(TransportError::into_error)?;
            let event = parse(json.as_bytes());
            match event["type"].as_str().unwrap_or_default() {
                "response.output_text.delta" => {
                    if std::mem::take(&mut follows_tool) && has_text {
                        self.output.add(Event::Answer("\n\n"));
                    }
                    self.output.push(Event::Answer(event["delta"].as_str().unwrap_or_default()));
                    has_text = true;
                }
                "response.output_item.added" if event["item"]["type"] == "function_call" => {
                    let name = event["item"]["name"].as_str().unwrap_or("a tool").into();
                    let tool = ToolUse { id: None, name, kind: ToolKind::Remote };
                    self.output.push(Event::Item(&tool.call("")));
                    follows_tool = true;
                }
                "response.completed" => return Ok(true),
                "response.failed" => {
                    let reason = event["response"]["error"]["message"].as_str().unwrap_or_default();
                    return Err(error_with_quote(
                        ErrorCode::AgentFailed,
                        "The agent failed",
                        reason,
                    ));
                }
                _ => {}
            }
            self.check_size()?;
            self.output.wait_for_room(0).await?;
        }
        Ok(false)
    }

    async fn pending_interrupt(
        &self,
        thread: &Value,
        headers: &[(String, String)],
    ) -> Result<Value, Error> {
        let mut url = self.route("checkpoint");
        url.query_pairs_mut().append_pair("thread_id", thread.as_str().unwrap_or_default());
        let checkpoint = match self.send_other(url, None, headers).await {
            Ok(AgentResponse::Whole(_, body)) => parse(&body),
            _ => Value::Null,
        };
        let interrupt =
            checkpoint["interrupts"].get(0).filter(|_| checkpoint["interrupted"] == true);
        let cut_off =
            || agent_failed("The agent closed its stream before its answer was complete.");
        interrupt.cloned().ok_or_else(cut_off)
    }

    /// Returns what the agent asks next, if anything.
    fn read_nats_reply(&self, body: &[u8]) -> Result<Option<Value>, Error> {
        let reply = parse(body);
        if let Some(error) = reply.get("error").filter(|it| !it.is_null()).map(RpcError::from_json)
        {
            return Err(if error.is_wrong_dialect() {
                self.lacks_route()
            } else {
                error.into_error()
            });
        }
        let text = reply["result"]["text"].as_str();
        self.output.push(Event::Answer(text.ok_or_else(|| invalid_a2a_error("it has no text"))?));
        Ok(reply["result"]["pending_approval"].get("payload").cloned())
    }
}

/// Null for anything but JSON of an acceptable size.
fn parse(json: &[u8]) -> Value {
    let json = str::from_utf8(json).ok().filter(|json| !crate::json::has_too_many_values(json));
    json.and_then(|json| json.parse().ok()).unwrap_or_default()
}
