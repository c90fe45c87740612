//! What an agent needs to run in the gateway: instructions, skills and MCP servers.

use std::path::PathBuf;

use anyhow::Result;
use reqwest::header::HeaderMap;
use url::Url;

use super::agent::parse_url;
use super::credentials::read_headers;
use super::reader::{Section, SectionKeys, Value};
use super::{Env, ModelConfig};

const SKILL: SectionKeys = SectionKeys {
    known: "name description prompt tools",
    vystak: "version requires dependencies",
    strict: false,
};
const MCP_SERVER: SectionKeys =
    SectionKeys { known: "name command args env url headers transport", vystak: "", strict: true };
const IGNORED_AGENT_KEYS: &str = "headers oauth ca_file history working_text port models memory \
                                  workspace guardrails compaction heartbeat schedules";

#[derive(Clone, Debug, PartialEq)]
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

#[derive(Clone, Debug, PartialEq)]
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

impl std::fmt::Debug for McpConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl HostedConfig {
    /// `None` if the agent has no model.
    pub(super) fn read(
        agent: &Section<'_>,
        top: &Section<'_>,
        env: Env<'_>,
    ) -> Result<Option<Self>> {
        let Some(model) = agent.get("model").or(agent.get("default_model")) else {
            return Ok(None);
        };
        for value in IGNORED_AGENT_KEYS.split_whitespace().filter_map(|key| agent.get(key)) {
            // In a single-agent file, a `models` map is the top-level one, which is used.
            if !(value.key == "models" && value.is_map()) {
                value.warn("not used by a hosted agent");
            }
        }
        let mut hosted = Self {
            model: ModelConfig::read(model, top, env)?,
            instructions: read_prompt(agent, "instructions")?,
            skills: read_list(agent, "skills", read_skill)?,
            mcp_servers: read_list(agent, "mcp_servers", read_mcp_server)?,
            max_steps: 10,
            max_history: 256 << 10,
        };
        agent.set("max_steps", &mut hosted.max_steps, Value::count)?;
        agent.set("max_history", &mut hosted.max_history, Value::size)?;
        Ok(Some(hosted))
    }
}

fn read_list<'a, T>(
    section: &Section<'a>,
    key: &str,
    read: impl Fn(Value<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    section.list(key)?.into_iter().map(read).collect()
}

/// `${VAR}` is not expanded, so that no secret from the environment reaches the model.
fn read_prompt(section: &Section<'_>, key: &str) -> Result<String> {
    Ok(section.get(key).map_or(Ok(""), Value::literal)?.trim().into())
}

fn read_skill(value: Value<'_>) -> Result<SkillConfig> {
    if !value.is_map() || value.get("path").is_some() {
        return Err(value.error("skill folders are not read; write {name, prompt, tools}"));
    }
    let skill = value.section(&[&SKILL])?;
    Ok(SkillConfig {
        name: skill.require("name")?.text()?,
        description: skill.get("description").map(Value::text).transpose()?.unwrap_or_default(),
        prompt: read_prompt(&skill, "prompt")?,
        tools: read_list(&skill, "tools", Value::text)?,
    })
}

fn read_mcp_server(value: Value<'_>) -> Result<McpConfig> {
    let server = value.section(&[&MCP_SERVER])?;
    let (transport, kind, unused_key) = match (server.get("command"), server.get("url")) {
        (Some(command), None) => {
            let env = server.get("env").map_or(Ok(Vec::new()), Value::entries)?;
            let env = env.into_iter().map(|entry| Ok((entry.key.into(), entry.text()?)));
            let stdio = McpTransport::Stdio {
                command: command.text()?,
                args: read_list(&server, "args", Value::text)?,
                env: env.collect::<Result<_>>()?,
                working_dir: command.directory(),
            };
            (stdio, "stdio", server.get("headers"))
        }
        (None, Some(url)) => {
            let headers = server.get("headers").map(read_headers).transpose()?.unwrap_or_default();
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
