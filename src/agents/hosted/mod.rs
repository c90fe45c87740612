//! Agents that run in the gateway: a model, its instructions and its tools.

mod anthropic;
mod api_format;
mod mcp;
mod model;
mod openai;
mod prompt;
mod tools;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};
use serde_json::Value;

use super::{Agent, AgentStatus, Call, Health, agent_failed};
use crate::a2a::Skill;
use crate::config::{AgentConfig, HostedConfig, Limits};
use crate::turn::{AgentName, Delivery, Error, ErrorCode, Outcome, TurnWriter, Usage};
use model::Model;
use tools::Toolbox;

pub struct HostedAgent {
    config: HostedConfig,
    subagents: Vec<AgentName>,
    model: Model,
    servers: Vec<mcp::Server>,
    up: AtomicBool,
}

impl HostedAgent {
    /// Contacts nothing, so the tools that skills need are checked only if there is no MCP server.
    pub fn new(
        agent: &AgentConfig,
        config: &HostedConfig,
        limits: Limits,
        http: &reqwest::Client,
    ) -> Result<Self, Error> {
        let skills = if config.mcp_servers.is_empty() { &config.skills[..] } else { &[] };
        tools::check(&agent.subagents, &[], skills)?;
        Ok(Self {
            config: config.clone(),
            subagents: agent.subagents.clone(),
            model: Model::new(&config.model, limits, http),
            servers: config.mcp_servers.iter().map(|each| mcp::Server::new(each, http)).collect(),
            up: AtomicBool::new(true),
        })
    }

    /// Tries the tools and the provider without running a turn, and returns the round-trip time.
    pub async fn probe(&self) -> Result<Duration, Error> {
        self.start().await?;
        self.model.probe().await
    }

    pub fn address(&self) -> String {
        self.model.address()
    }

    /// Calls the model and runs the tools that it asks for, until it answers without a tool call.
    async fn run_tool_loop(
        &self,
        call: Box<Call<'_>>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Option<Usage>, Error> {
        let Call { input, metadata, subagents, .. } = *call;
        let prompt = prompt::build(&self.config, input.into_transcript())?;
        let (entries, servers) = (subagents.list(), self.list_mcp_tools().await?);
        let toolbox = Toolbox { subagents: entries, subagent_calls: subagents, servers };
        let parameters = metadata.get("openai").unwrap_or(&Value::Null);
        let mut request = self.model.request(prompt, toolbox.definitions(), parameters);
        let (mut usage, mut has_answer) = (Some(Usage::default()), false);
        for step in 1..=self.config.max_steps {
            delivery.set_sent(true);
            // If the first request fails, no tool has run, so the turn is safe to repeat.
            let sent = self.model.send(&request).await;
            let stream = sent.inspect_err(|_| delivery.set_sent(step > 1))?;
            let response = self.model.read_stream(stream, output, has_answer).await?;
            has_answer |= !response.text.is_empty();
            usage = usage.zip(response.usage).map(|(sum, more)| Usage {
                input_tokens: sum.input_tokens.saturating_add(more.input_tokens),
                output_tokens: sum.output_tokens.saturating_add(more.output_tokens),
            });
            if response.tool_calls.is_empty() {
                return Ok(usage);
            }
            // No tool runs whose result the model would never see.
            if step < self.config.max_steps {
                let calls = response.tool_calls.iter().map(|call| toolbox.run(call, output));
                let results = join_all(calls).await;
                request.messages.extend(self.model.format.tool_messages(response, results));
            }
        }
        let steps = self.config.max_steps;
        Err(agent_failed(format!("The agent had no answer after {steps} steps (`max_steps`).")))
    }

    /// Called for each turn, since a server may have been restarted with other tools.
    async fn list_mcp_tools(&self) -> Result<Vec<mcp::ServerTools<'_>>, Error> {
        let servers = try_join_all(self.servers.iter().map(mcp::Server::list_tools)).await?;
        tools::check(&self.subagents, &servers, &self.config.skills)?;
        Ok(servers)
    }
}

#[async_trait]
impl Agent for HostedAgent {
    /// Dropping the future stops the turn.
    async fn run(
        &self,
        call: Box<Call<'_>>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        let result = self.run_tool_loop(call, output, delivery).await;
        let is_down = result.as_ref().is_err_and(|error| error.code == ErrorCode::AgentUnreachable);
        self.up.store(!is_down, Relaxed);
        result.map(|usage| Outcome { usage, ..Outcome::default() })
    }

    async fn needs_history(&self) -> bool {
        true
    }

    fn status(&self) -> AgentStatus {
        let skills = self.config.skills.iter().map(|skill| Skill {
            id: skill.name.clone(),
            name: skill.name.clone(),
            description: skill.description.clone(),
            examples: Vec::new(),
        });
        AgentStatus {
            health: if self.up.load(Relaxed) { Health::Up } else { Health::DownUntilNextTurn },
            dialect: Some(format!("Hosted ({})", self.model.format.name())),
            skills: skills.collect(),
            ..AgentStatus::default()
        }
    }

    /// Connects to the MCP servers and checks their tools.
    async fn start(&self) -> Result<(), Error> {
        self.list_mcp_tools().await.map(drop)
    }

    fn stop(&self) {
        self.servers.iter().for_each(mcp::Server::stop);
    }
}

fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
