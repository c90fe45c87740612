//! The tools of one turn: a tool for each subagent, and those of the MCP servers.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::api_format::{Tool, ToolCall, ToolResult};
use super::mcp::ServerTools;
use super::{Ask, cut, failed};
use crate::agents::AgentEntry;
use crate::config::SkillConfig;
use crate::turn::{AgentName, Error, Event, TurnWriter};

/// The strictest that providers allow.
const NAME_BYTES: usize = 64;
const DESCRIPTION_BYTES: usize = 1024;
const LINE_BYTES: usize = 200;
const RESULT_BYTES: usize = 64 << 10;

pub struct Toolbox<'a, 'b> {
    pub peers: Vec<AgentEntry>,
    pub ask: &'a Ask<'a>,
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
        let (verb, name) = match peer {
            Some(peer) => ("Asking", peer.label.clone()),
            None => ("Calling", tool_name(&call.name)),
        };
        output.push(Event::Progress(&format!("{verb} {name}\n")));
        let (key, mut text) = match self.call(call, peer).await {
            Ok(text) => ("result", text),
            Err(text) => ("error", text),
        };
        let failed = key == "error";
        output.push(Event::Progress(&format!(
            "{name} {}\n",
            if failed { "failed" } else { "answered" }
        )));
        if text.len() > RESULT_BYTES {
            text =
                format!("{}\n[Cut short: {} bytes in all.]", cut(&text, RESULT_BYTES), text.len());
        }
        // As a JSON string, no reply can pose as anything else.
        ToolResult { text: json!({key: text}).to_string(), failed }
    }

    async fn call(&self, call: &ToolCall, peer: Option<&AgentEntry>) -> Result<String, String> {
        let input = call.input().ok_or("The arguments are not a JSON object.")?;
        if let Some(peer) = peer {
            let question = input.get("question").and_then(Value::as_str);
            let question = question.filter(|question| !question.trim().is_empty());
            let question = question.ok_or("`question` must be a text.")?;
            return (self.ask)(peer, question.into()).await.map_err(|error| error.message);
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
    let about = peer.agent.description().or_else(|| peer.agent.card()?.description.clone());
    let mut text = format!("Ask the agent {}. {}", peer.label, line(&about.unwrap_or_default()));
    let skills = peer.agent.skills().into_iter().map(|skill| match line(&skill.description) {
        about if about.is_empty() => line(&skill.name),
        about => format!("{}: {about}", line(&skill.name)),
    });
    let skills = skills.collect::<Vec<_>>().join("; ");
    if !skills.is_empty() {
        text = format!("{} Skills: {skills}", text.trim_end());
    }
    cut(text.trim_end(), DESCRIPTION_BYTES).into()
}
