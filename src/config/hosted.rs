//! What an agent needs to run in the gateway: instructions, skills and MCP servers.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::header::HeaderMap;
use url::Url;

use super::agent::{HTTP_KEYS, parse_url};
use super::http::read_headers;
use super::reader::{Section, SectionKeys, Value};
use super::{Fingerprint, Flags, ModelConfig, PythonConfig, SkillConfig};

const MCP_SERVER: SectionKeys = SectionKeys {
    known: "name command args env url headers transport tools",
    vystak: "install",
    strict: true,
};
const REMOTE_AGENT_KEYS: &str = "history working_text profile context";
const UNSUPPORTED_KEYS: &str = "vault volumes services resources workspace memory guardrails \
                                compaction heartbeat schedules port";
/// Vystak gives an agent with a `workspace` the tools whose names start like this.
const WORKSPACE_TOOLS: [&str; 3] = ["fs.", "exec.", "git."];
/// The settings that make up an agent's hash, beside its model and its files.
const HASHED_KEYS: &str = "instructions description skills mcp_servers subagents secrets \
                           max_steps max_history timeout tool_timeout on_disconnect \
                           needs_approval client_tools";

#[derive(Clone, PartialEq)]
pub struct HostedConfig {
    pub model: ModelConfig,
    pub instructions: String,
    pub skills: Vec<SkillConfig>,
    pub mcp_servers: Vec<McpConfig>,
    pub python: Option<PythonConfig>,
    /// The tools and subagents that wait for a person's yes, including those that skills list.
    pub needs_approval: Vec<String>,
    /// How many times one turn may call the model.
    pub max_steps: usize,
    /// How many bytes of earlier turns go to the model.
    pub max_history: usize,
    pub fingerprint: Fingerprint,
}

#[derive(Clone, PartialEq)]
pub struct McpConfig {
    pub name: String,
    pub transport: McpTransport,
    /// The only tools that the model gets; `None` for all.
    pub tools: Option<Vec<String>>,
}

#[derive(Clone, PartialEq)]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String>, env: Vec<(String, String)>, working_dir: PathBuf },
    Http { url: Url, headers: HeaderMap },
}

impl HostedConfig {
    pub(super) fn read(
        agent: &Section<'_>,
        model: Value<'_>,
        top: &Section<'_>,
        flags: &Flags,
    ) -> Result<Self> {
        warn_of_unused_keys(agent, top);
        let (model, mut fingerprint) =
            (ModelConfig::read(model, top, flags)?, Fingerprint::default());
        fingerprint.add("`model`", model.digest());
        for value in HASHED_KEYS.split_whitespace().filter_map(|key| agent.get(key)) {
            fingerprint.add(format!("`{}`", value.key), value.digest());
        }
        let mut skills =
            agent.list("skills", |skill| SkillConfig::read(skill, &mut fingerprint))?;
        if let Some(workspace) = agent.get("workspace") {
            skills.iter_mut().for_each(|skill| remove_workspace_tools(skill, workspace));
        }
        agent.reject_null("needs_approval")?;
        let mut needs_approval = agent.list("needs_approval", Value::text)?;
        needs_approval.extend(skills.iter().flat_map(|skill| skill.needs_approval.clone()));
        Ok(Self {
            model,
            needs_approval,
            instructions: agent.get_or("instructions", String::new(), Value::prompt)?,
            python: PythonConfig::read(agent, &skills, &mut fingerprint)?,
            skills,
            mcp_servers: agent.list("mcp_servers", read_mcp_server)?,
            max_steps: agent.get_or("max_steps", 10, Value::count)?,
            max_history: agent.get_or("max_history", 256 << 10, Value::size)?,
            fingerprint,
        })
    }
}

fn warn_of_unused_keys(agent: &Section<'_>, top: &Section<'_>) {
    for value in REMOTE_AGENT_KEYS
        .split_whitespace()
        .chain(HTTP_KEYS.split_whitespace())
        .filter_map(|key| agent.get(key))
    {
        value.warn("not used by a hosted agent");
    }
    let unsupported = UNSUPPORTED_KEYS.split_whitespace();
    let unsupported = unsupported.filter_map(|key| agent.get(key).or_else(|| top.get(key)));
    // In a single-agent file, a `models` map is the top-level one, which is used.
    let further_models = agent.get("models").filter(|models| !models.is_map());
    unsupported.chain(further_models).for_each(|value| value.note_unsupported(value.key));
}

fn remove_workspace_tools(skill: &mut SkillConfig, workspace: Value<'_>) {
    skill.tools.retain(|tool| {
        let prefix = WORKSPACE_TOOLS.iter().find(|prefix| tool.starts_with(*prefix));
        prefix.inspect(|prefix| workspace.note_unsupported(&format!("{prefix}*"))).is_none()
    });
}

fn read_mcp_server(value: Value<'_>) -> Result<McpConfig> {
    let server = value.section(&[&MCP_SERVER])?;
    let (transport, kind, unused_key) = match (server.get("command"), server.get("url")) {
        (Some(command), None) => {
            let env = server.get_or("env", Vec::new(), Value::entries)?;
            let env = env.into_iter().map(|entry| Ok((entry.key.into(), entry.text()?)));
            let (mut program, mut args) = (command.text()?, server.list("args", Value::text)?);
            // Vystak's projects write the arguments into `command`.
            if args.is_empty() && !command.path()?.exists() {
                args = program.split_whitespace().map(str::to_owned).collect();
                program = if args.is_empty() { program } else { args.remove(0) };
            }
            let stdio = McpTransport::Stdio {
                command: program,
                args,
                env: env.collect::<Result<_>>()?,
                working_dir: command.directory(),
            };
            (stdio, "stdio", server.get("headers"))
        }
        (None, Some(url)) => {
            let headers = server.get_or("headers", HeaderMap::new(), read_headers)?;
            let http = McpTransport::Http { url: url.parse(parse_url)?, headers };
            (http, "streamable_http", server.get("env").or(server.get("args")))
        }
        _ => return Err(value.error("expected either `command` or `url`")),
    };
    if let Some(value) = unused_key {
        return Err(value.error(format_args!("not used over {kind}")));
    }
    server.get("transport").map(|named| named.one_of(&[(kind, ())])).transpose()?;
    server.get("install").inspect(|value| value.note_unsupported("install"));
    server.reject_null("tools")?;
    let tools = server.get("tools").map(|_| server.list("tools", Value::text)).transpose()?;
    Ok(McpConfig { name: server.require("name")?.text()?, transport, tools })
}
