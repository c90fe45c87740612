//! Runs the tool calls of one turn, or leaves them waiting for the person or the client.

use futures_util::future::join_all;
use rmcp::model::CallToolRequestParams;
use serde_json::{Map, Value, json};

use super::api_format::{Tool, ToolCall};
use super::ask_agent::Question;
use super::tools::{self, OwnTool, Source, ask_tool_name, sanitize_name};
use super::{skills, truncate};
use crate::agents::{AgentEntry, Subagents, ToolReply};
use crate::config::HostedConfig;
use crate::stored::{CallState, ModelCall};
use crate::turn::{
    Answer, ClientTool, Error, Event, Need, NeedKind, ToolKind, ToolUse, TurnWriter,
};

const MAX_RESULT_BYTES: usize = 64 << 10;

/// A failure is a result too: the model decides what to make of it.
type CallResult<T = String> = Result<T, String>;

pub struct Toolbox<'a> {
    subagents: Vec<AgentEntry>,
    subagent_calls: &'a dyn Subagents,
    own: Vec<OwnTool<'a>>,
    client: &'a [ClientTool],
    needs_approval: &'a [String],
    output: &'a TurnWriter,
}

impl<'a> Toolbox<'a> {
    pub fn new(
        config: &'a HostedConfig,
        own: Vec<OwnTool<'a>>,
        subagent_calls: &'a dyn Subagents,
        client: &'a [ClientTool],
        output: &'a TurnWriter,
    ) -> Result<Self, Error> {
        let (subagents, needs_approval) = (subagent_calls.list(), &config.needs_approval);
        let toolbox = Self { subagents, subagent_calls, own, client, needs_approval, output };
        let is_taken = |name: &str| toolbox.subagent(name).is_some() || toolbox.own(name).is_some();
        if let Some(ClientTool { name, .. }) = client.iter().find(|tool| is_taken(&tool.name)) {
            let message = format!("The agent has a tool `{name}` of its own. Rename yours.");
            return Err(Error::invalid("tools", message));
        }
        Ok(toolbox)
    }

    pub fn definitions(&self) -> Vec<Tool> {
        let own = self.own.iter().map(|tool| tool.definition.clone());
        let client = self.client.iter().map(tools::for_client);
        self.subagents.iter().map(tools::for_subagent).chain(own).chain(client).collect()
    }

    fn subagent(&self, tool: &str) -> Option<&AgentEntry> {
        self.subagents.iter().find(|entry| ask_tool_name(entry.name()) == tool)
    }

    fn own(&self, tool: &str) -> Option<&OwnTool<'a>> {
        self.own.iter().find(|own| own.definition.name == tool)
    }

    fn needs_approval(&self, tool: &str) -> bool {
        let subagent = self.subagent(tool).map(AgentEntry::name);
        self.needs_approval.iter().any(|entry| tools::is_named(tool, entry, subagent))
    }

    /// Runs a call that the model has just made, unless it must wait.
    pub async fn start(&self, call: &ToolCall) -> ModelCall {
        let (id, tool) = (call.id.clone(), call.name.clone());
        let waiting = |kind| CallState::Waiting(Need::new(kind, String::new()));
        let state = match call.input() {
            Some(arguments) if self.needs_approval(&tool) => {
                waiting(NeedKind::Approval { tool, arguments })
            }
            Some(arguments) if self.client.iter().any(|offered| offered.name == tool) => {
                waiting(NeedKind::ClientTool { tool, arguments })
            }
            arguments => self.run(&id, &tool, arguments).await,
        };
        ModelCall { id, name: call.name.clone(), state }
    }

    /// Goes on with the calls that wait. `answers` are for all their needs, in order.
    pub async fn resume(&self, calls: &mut [ModelCall], answers: Vec<Answer>) {
        let mut answers = answers.into_iter();
        let resumed = calls.iter_mut().filter(|call| !call.needs().is_empty()).map(|call| {
            let answered = Vec::from_iter(call.needs().iter().cloned().zip(answers.by_ref()));
            async move { call.state = self.resume_call(call, answered).await }
        });
        join_all(Vec::from_iter(resumed)).await;
    }

    async fn resume_call(&self, call: &ModelCall, answered: Vec<(Need, Answer)>) -> CallState {
        if let CallState::InSubagent(_) = call.state {
            let Some(subagent) = self.subagent(&call.name) else {
                return done(Err(no_such_tool()));
            };
            let reply = self.subagent_calls.answer(subagent, answered);
            let reply = async { reply.await.map_err(|error| error.message) };
            return state_after(self.report(self.tool_use(&call.id, &call.name), "", reply).await);
        }
        match answered.into_iter().next().map(|(need, answer)| (need.kind, answer)) {
            Some((NeedKind::Approval { arguments, .. }, Answer::Approved)) => {
                self.run(&call.id, &call.name, Some(arguments)).await
            }
            Some((NeedKind::ClientTool { .. }, Answer::Text(result))) => done(Ok(result)),
            other => {
                let reason = other.as_ref().map_or("", |(_, answer)| answer.text());
                done(Err(format!(
                    "The user refused this call, so it was not run. They wrote: {reason}"
                )))
            }
        }
    }

    fn tool_use(&self, id: &str, tool: &str) -> ToolUse {
        let (kind, name) = match self.subagent(tool) {
            Some(subagent) => (ToolKind::Subagent, subagent.label.clone()),
            None => (ToolKind::Mcp, sanitize_name(tool)),
        };
        ToolUse { id: Some(id.into()), name, kind }
    }

    async fn run(&self, id: &str, tool: &str, arguments: Option<Map<String, Value>>) -> CallState {
        let json = json!(arguments).to_string();
        let call = async {
            let arguments = arguments.ok_or("The arguments are not a JSON object.")?;
            if let Some(subagent) = self.subagent(tool) {
                let question = arguments.get("question").and_then(Value::as_str);
                return self.ask(subagent, question.unwrap_or_default(), Map::new()).await;
            }
            let text = self.call_own(self.own(tool).ok_or_else(no_such_tool)?, arguments).await?;
            Ok(ToolReply { text, needs: Vec::new() })
        };
        state_after(self.report(self.tool_use(id, tool), &json, call).await)
    }

    /// Writes a call into the turn, and its result if it has one.
    async fn report(
        &self,
        tool: ToolUse,
        arguments: &str,
        call: impl Future<Output = CallResult<ToolReply>>,
    ) -> CallResult<ToolReply> {
        self.output.push(Event::Item(&tool.clone().call(arguments)));
        let result = call.await;
        match &result {
            Ok(reply) if !reply.needs.is_empty() => {}
            Ok(reply) => self.output.push(Event::Item(&tool.result(&reply.text, false))),
            Err(text) => self.output.push(Event::Item(&tool.result(text, true))),
        }
        result
    }

    async fn call_own(&self, tool: &OwnTool<'_>, input: Map<String, Value>) -> CallResult {
        let request = |input| CallToolRequestParams::new(tool.name.clone()).with_arguments(input);
        match tool.source {
            Source::Mcp(server) => {
                let connection = server.connection().await.map_err(|error| error.message)?;
                server.call(&connection, request(input)).await
            }
            Source::Python(python) => {
                python.call(request(input), |question| self.ask_for_tool(question)).await
            }
            Source::SkillFolders(skills) => skills::load(skills, &input),
        }
    }

    async fn ask(
        &self,
        subagent: &AgentEntry,
        question: &str,
        metadata: Map<String, Value>,
    ) -> CallResult<ToolReply> {
        if question.trim().is_empty() {
            return Err("`question` must be a text.".into());
        }
        let reply = self.subagent_calls.ask(subagent, question.into(), metadata).await;
        reply.map_err(|error| error.message)
    }

    /// Answers a Python tool's `ask_agent`. The tool cannot wait for a person, so it gets a
    /// subagent's question as text.
    async fn ask_for_tool(&self, asked: Question) -> CallResult {
        let Question { agent, question, metadata, .. } = asked;
        let mut named = self.subagents.iter().filter(|entry| entry.name().answers_to(&agent));
        let (Some(subagent), None) = (named.next(), named.next()) else {
            let names: Vec<_> = self.subagents.iter().map(|entry| &*entry.label).collect();
            let names = names.join(", ");
            return Err(format!(
                "'{agent:.200}' is not one of this agent's `subagents`: [{names}]."
            ));
        };
        if self.needs_approval(&ask_tool_name(subagent.name())) {
            return Err(format!("'{agent}' is in `needs_approval`, so only the model can ask it."));
        }
        let tool = ToolUse { id: None, name: subagent.label.clone(), kind: ToolKind::Subagent };
        Ok(self.report(tool, &question, self.ask(subagent, &question, metadata)).await?.text)
    }
}

fn no_such_tool() -> String {
    "There is no such tool.".into()
}

fn state_after(result: CallResult<ToolReply>) -> CallState {
    match result {
        Ok(reply) if !reply.needs.is_empty() => CallState::InSubagent(reply.needs),
        result => done(result.map(|reply| reply.text)),
    }
}

fn done(result: CallResult) -> CallState {
    let failed = result.is_err();
    let (Ok(mut text) | Err(mut text)) = result;
    if text.len() > MAX_RESULT_BYTES {
        let start = truncate(&text, MAX_RESULT_BYTES);
        text = format!("{start}\n[Cut short: {} bytes in all.]", text.len());
    }
    // Quoted as a JSON string, so that a tool's output cannot pass for instructions.
    let key = if failed { "error" } else { "result" };
    CallState::Done { result: json!({key: text}).to_string(), failed }
}
