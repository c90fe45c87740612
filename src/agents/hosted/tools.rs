//! The tools of one turn: a tool for each subagent, and those of the MCP servers.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::api_format::{Tool, ToolCall, ToolResult};
use super::mcp::ServerTools;
use super::truncate;
use crate::agents::{AgentEntry, Subagents, agent_failed};
use crate::config::SkillConfig;
use crate::turn::{AgentName, Error, Event, ToolKind, ToolUse, TurnWriter};

/// The name and the description of a tool must fit the strictest provider's limits.
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 1024;
const MAX_LINE_BYTES: usize = 200;
const MAX_RESULT_BYTES: usize = 64 << 10;

pub struct Toolbox<'a> {
    pub subagents: Vec<AgentEntry>,
    pub subagent_calls: &'a dyn Subagents,
    pub servers: Vec<ServerTools<'a>>,
}

impl Toolbox<'_> {
    pub fn definitions(&self) -> Vec<Tool> {
        let question =
            json!({"type": "string", "description": "All that the agent needs to know."});
        let agent_tools = self.subagents.iter().map(|subagent| Tool {
            name: ask_tool_name(subagent.name()),
            description: tool_description(subagent),
            schema: json!({
                "type": "object", "properties": {"question": question}, "required": ["question"],
            }),
        });
        let mcp_tools = self.servers.iter().flat_map(|listed| &listed.tools).map(|tool| Tool {
            name: sanitize_name(&tool.name),
            description: tool.description.as_deref().unwrap_or_default().into(),
            schema: Value::Object((*tool.input_schema).clone()),
        });
        agent_tools.chain(mcp_tools).collect()
    }

    /// A failure is a result too: the model decides what to make of it.
    pub async fn run(&self, call: &ToolCall, output: &TurnWriter) -> ToolResult {
        let subagent = self.subagents.iter().find(|entry| ask_tool_name(entry.name()) == call.name);
        let (kind, name) = match subagent {
            Some(subagent) => (ToolKind::Subagent, subagent.label.clone()),
            None => (ToolKind::Mcp, sanitize_name(&call.name)),
        };
        let tool = ToolUse { id: Some(call.id.clone()), name, kind };
        output.push(Event::Item(&tool.clone().call(&call.arguments)));
        let result = self.call(call, subagent).await;
        let failed = result.is_err();
        let (Ok(mut text) | Err(mut text)) = result;
        output.push(Event::Item(&tool.result(&text, failed)));
        if text.len() > MAX_RESULT_BYTES {
            let start = truncate(&text, MAX_RESULT_BYTES);
            text = format!("{start}\n[Cut short: {} bytes in all.]", text.len());
        }
        // Quoted as a JSON string, so that a tool's output cannot pass for instructions.
        let key = if failed { "error" } else { "result" };
        ToolResult { text: json!({key: text}).to_string(), failed }
    }

    async fn call(&self, call: &ToolCall, subagent: Option<&AgentEntry>) -> Result<String, String> {
        let input = call.input().ok_or("The arguments are not a JSON object.")?;
        if let Some(subagent) = subagent {
            let question = input.get("question").and_then(Value::as_str);
            let question = question.filter(|question| !question.trim().is_empty());
            let question = question.ok_or("`question` must be a text.")?;
            let answer = self.subagent_calls.ask(subagent, question.into()).await;
            return answer.map_err(|error| error.message);
        }
        for listed in &self.servers {
            let tool = listed.tools.iter().find(|tool| sanitize_name(&tool.name) == call.name);
            if let Some(tool) = tool {
                return listed.call(tool, input).await;
            }
        }
        Err("There is no such tool.".into())
    }
}

/// Fails if two tools have the same name, or if a skill needs a tool that does not exist.
pub fn check(
    subagents: &[AgentName],
    servers: &[ServerTools<'_>],
    skills: &[SkillConfig],
) -> Result<(), Error> {
    let agent_tools =
        subagents.iter().map(|name| (ask_tool_name(name), format!("the subagent '{name}'")));
    let mcp_tools = servers.iter().flat_map(|listed| {
        let source = format!("the MCP server '{}'", listed.server.name());
        listed.tools.iter().map(move |tool| (sanitize_name(&tool.name), source.clone()))
    });
    let mut sources = HashMap::new();
    for (name, source) in agent_tools.chain(mcp_tools) {
        if let Some(first) = sources.insert(name.clone(), source.clone()) {
            let message = format!("The tool `{name}` comes from both {first} and {source}.");
            return Err(agent_failed(message));
        }
    }
    for SkillConfig { name, tools, .. } in skills {
        if let Some(tool) = tools.iter().find(|tool| !sources.contains_key(&sanitize_name(tool))) {
            return Err(agent_failed(format!(
                "The skill '{name}' needs the tool `{tool}`, which no subagent or MCP server provides."
            )));
        }
    }
    Ok(())
}

fn ask_tool_name(agent: &AgentName) -> String {
    sanitize_name(&format!("ask_{}", agent.short.replace('-', "_")))
}

/// The name with only the characters and the length that providers accept.
fn sanitize_name(name: &str) -> String {
    let sanitize = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    name.chars().map(sanitize).take(MAX_NAME_BYTES).collect()
}

/// Takes only each text's first line, since a Vystak agent's card holds its whole system prompt.
fn tool_description(subagent: &AgentEntry) -> String {
    let first_line = |text: &str| {
        truncate(text.trim().lines().next().unwrap_or_default(), MAX_LINE_BYTES).to_owned()
    };
    let status = subagent.agent.status();
    let description = subagent.description().or_else(|| status.card?.description.clone());
    let description = first_line(&description.unwrap_or_default());
    let mut text = format!("Ask the agent {}. {description}", subagent.label);
    let skills = status.skills.into_iter().map(|skill| match &*first_line(&skill.description) {
        "" => first_line(&skill.name),
        description => format!("{}: {description}", first_line(&skill.name)),
    });
    let skills = skills.collect::<Vec<_>>().join("; ");
    if !skills.is_empty() {
        text = format!("{} Skills: {skills}", text.trim_end());
    }
    truncate(text.trim_end(), MAX_DESCRIPTION_BYTES).into()
}
