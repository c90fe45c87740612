//! The names and definitions of a hosted agent's tools: one for each subagent, and its own.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::api_format::Tool;
use super::mcp::Server;
use super::python::PythonTools;
use super::{skills, truncate};
use crate::agents::{AgentEntry, agent_failed};
use crate::config::{HostedConfig, SkillConfig};
use crate::turn::{AgentName, ClientTool, Error};

/// The name and the description of a tool must fit the strictest provider's limits.
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 1024;
const MAX_LINE_BYTES: usize = 200;

/// A tool that is not a subagent.
pub struct OwnTool<'a> {
    pub definition: Tool,
    /// What its source calls it.
    pub name: String,
    pub source: Source<'a>,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Mcp(&'a Server),
    Python(&'a PythonTools),
    SkillFolders(&'a [SkillConfig]),
}

impl<'a> OwnTool<'a> {
    pub fn listed(tool: &rmcp::model::Tool, source: Source<'a>) -> Self {
        let definition = Tool {
            name: sanitize_name(&tool.name),
            description: tool.description.as_deref().unwrap_or_default().into(),
            schema: without_root_alternatives((*tool.input_schema).clone()),
        };
        Self { definition, name: tool.name.to_string(), source }
    }

    pub fn for_skill_folders(skills: &'a [SkillConfig]) -> Option<Self> {
        let definition = skills::definition(skills)?;
        Some(Self {
            name: definition.name.clone(),
            definition,
            source: Source::SkillFolders(skills),
        })
    }

    fn origin(&self) -> String {
        match self.source {
            Source::Mcp(server) => format!("the {}", server.label),
            Source::Python(_) => python_file(&self.name),
            Source::SkillFolders(_) => "the skill folders".into(),
        }
    }
}

fn python_file(tool: &str) -> String {
    format!("tools/{tool}.py")
}

pub fn for_subagent(subagent: &AgentEntry) -> Tool {
    let question = json!({"type": "string", "description": "All that the agent needs to know."});
    let schema =
        json!({"type": "object", "properties": {"question": question}, "required": ["question"]});
    Tool { name: ask_tool_name(subagent.name()), description: tool_description(subagent), schema }
}

pub fn for_client(tool: &ClientTool) -> Tool {
    let ClientTool { name, description, parameters } = tool.clone();
    let schema = parameters.unwrap_or(json!({"type": "object", "properties": {}}));
    Tool { name, description: description.unwrap_or_default(), schema }
}

/// Whether an entry of `needs_approval` means the tool that the model knows as `tool`. A subagent
/// may be listed by its own name.
pub fn is_named(tool: &str, entry: &str, subagent: Option<&AgentName>) -> bool {
    sanitize_name(entry) == tool || subagent.is_some_and(|name| name.answers_to(entry))
}

/// Fails if two tools have the same name, or if `config` names a tool that does not exist.
/// `python` names Python tools that have not been started.
pub fn check(
    subagents: &[AgentName],
    own: &[OwnTool<'_>],
    python: &[String],
    config: Option<&HostedConfig>,
) -> Result<(), Error> {
    let agent_tools = subagents
        .iter()
        .map(|name| (ask_tool_name(name), format!("the subagent '{}'", name.short)));
    let own = own.iter().map(|tool| (tool.definition.name.clone(), tool.origin()));
    let python = python.iter().map(|name| (sanitize_name(name), python_file(name)));
    let mut origins = HashMap::new();
    for (name, origin) in agent_tools.chain(own).chain(python) {
        if let Some(first) = origins.insert(name.clone(), origin.clone()) {
            let message = format!("The tool `{name}` comes from both {first} and {origin}.");
            return Err(agent_failed(message));
        }
    }
    let Some(HostedConfig { skills, needs_approval, .. }) = config else { return Ok(()) };
    for entry in needs_approval {
        let is_subagent = subagents.iter().any(|name| name.answers_to(entry));
        if !is_subagent && !origins.contains_key(&sanitize_name(entry)) {
            let message =
                format!("`needs_approval` names `{entry}`, but the agent has no such tool.");
            return Err(agent_failed(message));
        }
    }
    for SkillConfig { name, tools, .. } in skills {
        if let Some(tool) = tools.iter().find(|tool| !origins.contains_key(&sanitize_name(tool))) {
            return Err(agent_failed(format!(
                "The skill '{name}' needs the tool `{tool}`, but there is no {}, and no subagent or \
                 MCP server provides it.",
                python_file(tool)
            )));
        }
    }
    Ok(())
}

/// Anthropic and OpenAI refuse a schema with `oneOf`, `anyOf` or `allOf` at its root. The branches'
/// properties are kept, and the tool's server still checks how they are combined.
fn without_root_alternatives(mut schema: Map<String, Value>) -> Value {
    let keywords = ["oneOf", "anyOf", "allOf"];
    let lists: Vec<_> =
        keywords.iter().filter_map(|keyword| schema.shift_remove(*keyword)).collect();
    let mut schema = Value::Object(schema);
    let mut properties = schema["properties"].as_object().cloned().unwrap_or_default();
    for branch in lists.iter().filter_map(Value::as_array).flatten() {
        let target = branch["$ref"].as_str().and_then(|to| schema.pointer(to.strip_prefix('#')?));
        for (name, property) in
            target.unwrap_or(branch)["properties"].as_object().into_iter().flatten()
        {
            let known = properties.entry(name).or_insert_with(|| property.clone());
            if known != property {
                *known = json!({"anyOf": [known, property]});
            }
        }
    }
    if !lists.is_empty() {
        (schema["type"], schema["properties"]) = ("object".into(), properties.into());
    }
    schema
}

pub fn ask_tool_name(agent: &AgentName) -> String {
    sanitize_name(&format!("ask_{}", agent.short.replace('-', "_")))
}

/// The name with only the characters and the length that providers accept.
pub fn sanitize_name(name: &str) -> String {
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
