//! The tools of one turn: a tool for each subagent, and the agent's own.

use std::collections::HashMap;

use rmcp::model::CallToolRequestParams;
use serde_json::{Map, Value, json};

use super::api_format::{Tool, ToolCall, ToolResult};
use super::ask_agent::Question;
use super::mcp::Server;
use super::python::PythonTools;
use super::{skills, truncate};
use crate::agents::{AgentEntry, Subagents, agent_failed};
use crate::config::SkillConfig;
use crate::turn::{AgentName, Error, Event, ToolKind, ToolUse, TurnWriter};

/// The name and the description of a tool must fit the strictest provider's limits.
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 1024;
const MAX_LINE_BYTES: usize = 200;
const MAX_RESULT_BYTES: usize = 64 << 10;

/// A tool that is not a subagent.
pub struct OwnTool<'a> {
    pub definition: Tool,
    /// What its source calls it.
    name: String,
    source: Source<'a>,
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

pub struct Toolbox<'a> {
    pub subagents: Vec<AgentEntry>,
    pub subagent_calls: &'a dyn Subagents,
    pub own: Vec<OwnTool<'a>>,
    pub output: &'a TurnWriter,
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
        agent_tools.chain(self.own.iter().map(|tool| tool.definition.clone())).collect()
    }

    /// A failure is a result too: the model decides what to make of it.
    pub async fn run(&self, call: &ToolCall) -> ToolResult {
        let subagent = self.subagents.iter().find(|entry| ask_tool_name(entry.name()) == call.name);
        let (kind, name) = match subagent {
            Some(subagent) => (ToolKind::Subagent, subagent.label.clone()),
            None => (ToolKind::Mcp, sanitize_name(&call.name)),
        };
        let tool = ToolUse { id: Some(call.id.clone()), name, kind };
        let result = self.report(tool, &call.arguments, self.call(call, subagent)).await;
        let failed = result.is_err();
        let (Ok(mut text) | Err(mut text)) = result;
        if text.len() > MAX_RESULT_BYTES {
            let start = truncate(&text, MAX_RESULT_BYTES);
            text = format!("{start}\n[Cut short: {} bytes in all.]", text.len());
        }
        // Quoted as a JSON string, so that a tool's output cannot pass for instructions.
        let key = if failed { "error" } else { "result" };
        ToolResult { text: json!({key: text}).to_string(), failed }
    }

    /// Writes a call and its result into the turn.
    async fn report(
        &self,
        tool: ToolUse,
        arguments: &str,
        call: impl Future<Output = Result<String, String>>,
    ) -> Result<String, String> {
        self.output.push(Event::Item(&tool.clone().call(arguments)));
        let result = call.await;
        let (Ok(text) | Err(text)) = &result;
        self.output.push(Event::Item(&tool.result(text, result.is_err())));
        result
    }

    async fn call(&self, call: &ToolCall, subagent: Option<&AgentEntry>) -> Result<String, String> {
        let input = call.input().ok_or("The arguments are not a JSON object.")?;
        if let Some(subagent) = subagent {
            let question = input.get("question").and_then(Value::as_str).unwrap_or_default();
            return self.ask(subagent, question, Map::new()).await;
        }
        let tool = self.own.iter().find(|tool| tool.definition.name == call.name);
        let tool = tool.ok_or("There is no such tool.")?;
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
    ) -> Result<String, String> {
        if question.trim().is_empty() {
            return Err("`question` must be a text.".into());
        }
        let answer = self.subagent_calls.ask(subagent, question.into(), metadata).await;
        answer.map_err(|error| error.message)
    }

    /// Answers a Python tool's `ask_agent`.
    async fn ask_for_tool(&self, asked: Question) -> Result<String, String> {
        let Question { agent, question, metadata, .. } = asked;
        let mut named = self.subagents.iter().filter(|entry| entry.name().answers_to(&agent));
        let (Some(subagent), None) = (named.next(), named.next()) else {
            let names: Vec<_> = self.subagents.iter().map(|entry| &*entry.label).collect();
            let names = names.join(", ");
            return Err(format!(
                "'{agent:.200}' is not one of this agent's `subagents`: [{names}]."
            ));
        };
        let tool = ToolUse { id: None, name: subagent.label.clone(), kind: ToolKind::Subagent };
        self.report(tool, &question, self.ask(subagent, &question, metadata)).await
    }
}

/// Fails if two tools have the same name, or if a skill needs a tool that does not exist. `python`
/// names Python tools that have not been started.
pub fn check(
    subagents: &[AgentName],
    own: &[OwnTool<'_>],
    python: &[String],
    skills: &[SkillConfig],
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
