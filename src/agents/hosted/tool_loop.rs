//! Calls a hosted agent's model and runs the tools that it asks for, until it answers or must wait.

use futures_util::future::join_all;
use serde_json::Value;

use super::api_format::{Ending, ModelRequest, ToolResult, too_long};
use super::model::Step;
use super::tool_history::ToolHistory;
use super::toolbox::Toolbox;
use super::{HostedAgent, prompt};
use crate::agents::{Call, agent_failed};
use crate::stored::{CallState, ModelCall, ModelConversation};
use crate::turn::{Delivery, Error, Outcome, Role, TurnWriter, Usage};

impl HostedAgent {
    pub(super) async fn run_tool_loop(
        &self,
        call: Box<Call<'_>>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        let Call {
            mut input, answers, client_tools, metadata, subagents, hop, may_truncate, ..
        } = *call;
        let parameters = metadata.get("openai").unwrap_or(&Value::Null);
        let own = self.checked_tools().await?;
        let toolbox = Toolbox::new(&self.config, own, subagents, &client_tools.tools, output)?;
        let (tools, format) = (toolbox.definitions(), self.model.format);
        // Providers refuse earlier calls in a request without tools.
        let stored = input.take_tool_history().filter(|_| !tools.is_empty());
        let history = ToolHistory::new(stored, self.model.identity());
        let (paused, session_length) = (input.paused.take(), input.session_length);
        // What the user has written beside the reply, which is the last message or the results.
        let has_results = input.new.iter().any(|message| message.role == Role::Tool);
        let beside_reply = &input.new[..input.new.len().saturating_sub(usize::from(!has_results))];
        let remarks = beside_reply.iter().filter(|message| message.role == Role::User);
        let remarks = Vec::from_iter(remarks.map(|message| format.encode_message(message)));
        let prompt = prompt::build(&self.config, input.into_transcript(), !tools.is_empty())?;
        let mut request = self.model.request(prompt.system, tools, parameters);
        let system_messages = request.messages.len();

        let resumed = paused.and_then(|json| serde_json::from_str::<ModelConversation>(&json).ok());
        let is_resumed = resumed.is_some();
        let mut conversation = resumed.unwrap_or_else(|| {
            let messages = history.encode(prompt.messages, format, prompt.spare_bytes);
            let (model, work_start) = (self.model.identity(), messages.len());
            ModelConversation { model, messages, work_start, session_length, calls: Vec::new() }
        });
        request.messages.append(&mut conversation.messages);
        let mut remarks = if is_resumed { remarks } else { Vec::new() };
        if is_resumed {
            delivery.set_acted();
            if conversation.model != self.model.identity() {
                let message =
                    "The agent's model has changed since it asked. Nothing was run. Ask again.";
                return Err(agent_failed(message));
            }
            toolbox.resume(&mut conversation.calls, answers).await;
        }
        self.apply_tool_choice(&mut request, &client_tools.choice);

        let (mut usage, mut number) = (Some(Usage::default()), 0);
        let (last_message, truncated) = loop {
            let Some(results) = conversation.calls.iter().map(result_of).collect() else {
                conversation.messages = request.messages.split_off(system_messages);
                let needs = conversation.calls.iter().flat_map(ModelCall::needs).cloned().collect();
                let paused = serde_json::to_string(&conversation).ok();
                let tool_history = history.add("", Vec::new(), 0, self.config.max_history);
                return Ok(Outcome { usage, needs, paused, tool_history, ..Outcome::default() });
            };
            request.messages.extend(format.result_messages(results));
            request.messages.append(&mut remarks);
            number += 1;
            let is_first = number == 1 && !is_resumed;
            let has_answer = output.with_answer(|text| !text.is_empty());
            let step = Step { output, delivery, hop: &hop, is_first, has_answer };
            let response = self.model.call(&mut request, step).await?;
            usage = usage.zip(response.usage).map(|(sum, more)| sum.plus(more));
            match response.ending()? {
                // No tool runs whose result the model would never see.
                Ending::NextStep if number == self.config.max_steps => {
                    let message =
                        format!("The agent had no answer after {number} steps (`max_steps`).");
                    return Err(agent_failed(message));
                }
                Ending::NextStep => {
                    let calls = response.tool_calls.iter().map(|call| toolbox.start(call));
                    conversation.calls = join_all(calls).await;
                    request.messages.extend(format.message_of(response));
                    // A tool that the client requires is called once, and not in every step.
                    if !self.config.model.parameters.contains_key("tool_choice") {
                        request.fields.shift_remove("tool_choice");
                    }
                }
                Ending::TokenLimit if may_truncate && self.model.uses_limit_of(parameters) => {
                    break (None, true);
                }
                Ending::TokenLimit => return Err(too_long()),
                Ending::Done if output.with_answer(|text| text.trim().is_empty()) => {
                    return Err(agent_failed("The model gave no answer."));
                }
                Ending::Done => break (format.message_of(response).filter(|_| !is_first), false),
            }
        };
        let work = request.messages.into_iter().skip(system_messages + conversation.work_start);
        let messages = work.filter(|_| !truncated).chain(last_message).collect();
        let (replaces, max_bytes) =
            (session_length.saturating_sub(conversation.session_length), self.config.max_history);
        let tool_history =
            output.with_answer(|text| history.add(text, messages, replaces, max_bytes));
        Ok(Outcome { usage, truncated, tool_history, ..Outcome::default() })
    }

    /// Takes the client's `tool_choice`, in the form of either of OpenAI's APIs.
    fn apply_tool_choice(&self, request: &mut ModelRequest, choice: &Value) {
        let name = choice["function"]["name"].as_str().or(choice["name"].as_str());
        if name.is_some() || choice == "required" {
            request.fields.entry("tool_choice").or_insert(self.model.format.require_tool(name));
        }
    }
}

/// `None` while the call waits.
fn result_of(call: &ModelCall) -> Option<ToolResult<'_>> {
    let CallState::Done { result, failed } = &call.state else { return None };
    Some(ToolResult { call_id: &call.id, text: result, failed: *failed })
}
