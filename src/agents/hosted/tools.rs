//! The tools of one turn: a tool for each subagent, and those of the MCP servers.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::api_format::{Tool, ToolCall, ToolResult};
use super::mcp::ServerTools;
use super::{cut, failed};
use crate::agents::{AgentEntry, Subagents};
use crate::config::SkillConfig;
use crate::turn::{AgentName, Error, Event, ToolKind, ToolUse, TurnWriter};

/// The strictest that providers allow.
const NAME_BYTES: usize = 64;
const DESCRIPTION_BYTES: usize = 1024;
const LINE_BYTES: usize = 200;
const RESULT_BYTES: usize = 64 << 10;

pub struct Toolbox<'a, 'b> {
    pub peers: Vec<AgentEntry>,
    pub subagents: &'a dyn Subagents,
    pub offers: Vec<ServerTools<'b>>,
}

impl Toolbox<'_, '_> {
    pub fn describe(&self) -> Vec<Tool> {
        let question =
            json!({"type": "string", "description": "All that the agent needs to know."});
        let peers = self.peers.iter().map(|peer| Tool {
            name: ask_name(peer.name()),
            description: describe(peer),
            schema: json!({
                "type": "object", "properties": {"question": question}, "required": ["question"],
            }),
        });
        let offered = self.offers.iter().flat_map(|offer| &offer.tools).map(|tool| Tool {
            name: tool_name(&tool.name),
            description: tool.description.as_deref().unwrap_or_default().into(),
            schema: Value::Object((*tool.input_schema).clone()),
        });
        peers.chain(offered).collect()
    }

    /// A failure is a result too: the model decides what to make of it.
    pub async fn run(&self, call: &ToolCall, output: &TurnWriter) -> ToolResult {
        let peer = self.peers.iter().find(|peer| ask_name(peer.name()) == call.name);
        let (kind, name) = match peer {
            Some(peer) => (ToolKind::Subagent, peer.label.clone()),
            None => (ToolKind::Mcp, tool_name(&call.name)),
        };
        let tool = ToolUse { id: Some(call.id.clone()), name, kind };
        output.push(Event::Item(&tool.clone().call(&call.arguments)));
        let result = self.call(call, peer).await;
        let failed = result.is_err();
        let (Ok(mut text) | Err(mut text)) = result;
        output.push(Event::Item(&tool.result(&text, failed)));
        if text.len() > RESULT_BYTES {
            text =
                format!("{}\n[Cut short: {} bytes in all.]", cut(&text, RESULT_BYTES), text.len());
        }
        // As a JSON string, no reply can pose as anything else.
        let key = if failed { "error" } else { "result" };
        ToolResult { text: json!({key: text}).to_string(), failed }
    }

    async fn call(&self, call: &ToolCall, peer: Option<&AgentEntry>) -> Result<String, String> {
        let input = call.input().ok_or("The arguments are not a JSON object.")?;
        if let Some(peer) = peer {
            let question = input.get("question").and_then(Value::as_str);
            let question = question.filter(|question| !question.trim().is_empty());
            let question = question.ok_or("`question` must be a text.")?;
            return self.subagents.ask(peer, question.into()).await.map_err(|error| error.message);
        }
        for offer in &self.offers {
            if let Some(tool) = offer.tools.iter().find(|tool| tool_name(&tool.name) == call.name) {
                return offer.call(tool, input).await;
            }
        }
        Err("There is no such tool.".into())
    }
}

/// Each tool must have a name of its own, and each skill its tools.
pub fn check(
    subagents: &[AgentName],
    offers: &[ServerTools<'_>],
    skills: &[SkillConfig],
) -> Result<(), Error> {
    let peers = subagents.iter().map(|name| (ask_name(name), format!("the subagent '{name}'")));
    let offered = offers.iter().flat_map(|offer| {
        let source = format!("the MCP server '{}'", offer.server.name());
        offer.tools.iter().map(move |tool| (tool_name(&tool.name), source.clone()))
    });
    let mut sources = HashMap::new();
    for (name, source) in peers.chain(offered) {
        if let Some(first) = sources.insert(name.clone(), source.clone()) {
            return Err(failed(format!("The tool `{name}` comes from both {first} and {source}.")));
        }
    }
    for SkillConfig { name, tools, .. } in skills {
        if let Some(tool) = tools.iter().find(|tool| !sources.contains_key(&tool_name(tool))) {
            return Err(failed(format!(
                "The skill '{name}' needs the tool `{tool}`, which no subagent or MCP server provides."
            )));
        }
    }
    Ok(())
}

fn ask_name(agent: &AgentName) -> String {
    tool_name(&format!("ask_{}", agent.short.replace('-', "_")))
}

/// As providers accept it.
fn tool_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    name.chars().map(plain).take(NAME_BYTES).collect()
}

/// Only first lines, because a Vystak agent's card holds its whole system prompt.
fn describe(peer: &AgentEntry) -> String {
    let line =
        |text: &str| cut(text.trim().lines().next().unwrap_or_default(), LINE_BYTES).to_owned();
    let status = peer.agent.status();
    let about = peer.description().or_else(|| status.card?.description.clone());
    let mut text = format!("Ask the agent {}. {}", peer.label, line(&about.unwrap_or_default()));
    let skills = status.skills.into_iter().map(|skill| match line(&skill.description) {
        about if about.is_empty() => line(&skill.name),
        about => format!("{}: {about}", line(&skill.name)),
    });
    let skills = skills.collect::<Vec<_>>().join("; ");
    if !skills.is_empty() {
        text = format!("{} Skills: {skills}", text.trim_end());
    }
    cut(text.trim_end(), DESCRIPTION_BYTES).into()
}
