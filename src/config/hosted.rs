//! What an agent needs to run in the gateway: instructions, skills and MCP servers.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::header::HeaderMap;
use url::Url;

use super::ModelConfig;
use super::agent::parse_url;
use super::credentials::read_headers;
use super::reader::{Section, SectionKeys, Value};

const SKILL: SectionKeys = SectionKeys {
    known: "name description prompt tools",
    vystak: "version requires dependencies",
    strict: false,
};
const MCP_SERVER: SectionKeys = SectionKeys::strict("name command args env url headers transport");
const IGNORED_AGENT_KEYS: &str = "headers oauth ca_file history working_text port models memory \
                                  workspace guardrails compaction heartbeat schedules";

#[derive(Clone, PartialEq)]
pub struct HostedConfig {
    pub model: ModelConfig,
    pub instructions: String,
    pub skills: Vec<SkillConfig>,
    pub mcp_servers: Vec<McpConfig>,
    /// How many times one turn may call the model.
    pub max_steps: usize,
    /// How many bytes of earlier turns go to the model.
    pub max_history: usize,
}

#[derive(Clone, PartialEq)]
pub struct SkillConfig {
    pub name: String,
    pub description: String,
    pub prompt: String,
    pub tools: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct McpConfig {
    pub name: String,
    pub transport: McpTransport,
}

#[derive(Clone, PartialEq)]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String>, env: Vec<(String, String)>, working_dir: PathBuf },
    Http { url: Url, headers: HeaderMap },
}

impl HostedConfig {
    pub(super) fn read(agent: &Section<'_>, model: Value<'_>, top: &Section<'_>) -> Result<Self> {
        for value in IGNORED_AGENT_KEYS.split_whitespace().filter_map(|key| agent.get(key)) {
            // In a single-agent file, a `models` map is the top-level one, which is used.
            if !(value.key == "models" && value.is_map()) {
                value.warn("not used by a hosted agent");
            }
        }
        Ok(Self {
            model: ModelConfig::read(model, top)?,
            instructions: agent.get_or("instructions", String::new(), read_prompt)?,
            skills: agent.list("skills", read_skill)?,
            mcp_servers: agent.list("mcp_servers", read_mcp_server)?,
            max_steps: agent.get_or("max_steps", 10, Value::count)?,
            max_history: agent.get_or("max_history", 256 << 10, Value::size)?,
        })
    }
}

/// `${VAR}` is not expanded, so that no secret from the environment reaches the model.
fn read_prompt(value: Value<'_>) -> Result<String> {
    Ok(value.literal()?.trim().into())
}

fn read_skill(value: Value<'_>) -> Result<SkillConfig> {
    if !value.is_map() || value.get("path").is_some() {
        return Err(value.error("skill folders are not read; write {name, prompt, tools}"));
    }
    let skill = value.section(&[&SKILL])?;
    Ok(SkillConfig {
        name: skill.require("name")?.text()?,
        description: skill.get_or("description", String::new(), Value::text)?,
        prompt: skill.get_or("prompt", String::new(), read_prompt)?,
        tools: skill.list("tools", Value::text)?,
    })
}

fn read_mcp_server(value: Value<'_>) -> Result<McpConfig> {
    let server = value.section(&[&MCP_SERVER])?;
    let (transport, kind, unused_key) = match (server.get("command"), server.get("url")) {
        (Some(command), None) => {
            let env = server.get_or("env", Vec::new(), Value::entries)?;
            let env = env.into_iter().map(|entry| Ok((entry.key.into(), entry.text()?)));
            let stdio = McpTransport::Stdio {
                command: command.text()?,
                args: server.list("args", Value::text)?,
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
    Ok(McpConfig { name: server.require("name")?.text()?, transport })
}
