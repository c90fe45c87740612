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

use super::{Agent, AgentStatus, Call, Health};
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
    /// Contacts nothing, so it finds only the faults that no MCP server could mend.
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

    /// Tries the tools and the provider without running a turn, and gives the round trip.
    pub async fn probe(&self) -> Result<Duration, Error> {
        self.start().await?;
        self.model.probe().await
    }

    pub fn address(&self) -> String {
        self.model.address()
    }

    async fn converse(
        &self,
        call: Box<Call<'_>>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Option<Usage>, Error> {
        let Call { input, metadata, subagents, .. } = *call;
        let prompt = prompt::build(&self.config, input.into_transcript())?;
        let toolbox = Toolbox { peers: subagents.list(), subagents, offers: self.offers().await? };
        let parameters = metadata.get("openai").unwrap_or(&Value::Null);
        let mut request = self.model.request(prompt, toolbox.describe(), parameters);
        let (mut usage, mut spoke) = (Some(Usage::default()), false);
        for number in 1..=self.config.max_steps {
            delivery.set_sent(true);
            // Until the model has said something, nothing can have happened.
            let response = self.model.send(&request).await;
            let response = response.inspect_err(|_| delivery.set_sent(number > 1))?;
            let step = self.model.read_stream(response, output, spoke).await?;
            spoke |= !step.text.is_empty();
            usage = usage.zip(step.usage).map(|(sum, more)| Usage {
                input_tokens: sum.input_tokens.saturating_add(more.input_tokens),
                output_tokens: sum.output_tokens.saturating_add(more.output_tokens),
            });
            if step.tool_calls.is_empty() {
                return Ok(usage);
            }
            // No tool runs whose result the model would never see.
            if number < self.config.max_steps {
                let results =
                    join_all(step.tool_calls.iter().map(|call| toolbox.run(call, output))).await;
                request.messages.extend(self.model.format.tool_messages(step, results));
            }
        }
        let steps = self.config.max_steps;
        Err(failed(format!("The agent had no answer after {steps} steps (`max_steps`).")))
    }

    /// Asked anew for each turn, since a server may have been restarted with other tools.
    async fn offers(&self) -> Result<Vec<mcp::ServerTools<'_>>, Error> {
        let offers = try_join_all(self.servers.iter().map(mcp::Server::list_tools)).await?;
        tools::check(&self.subagents, &offers, &self.config.skills)?;
        Ok(offers)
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
        let result = self.converse(call, output, delivery).await;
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
        self.offers().await.map(drop)
    }

    fn stop(&self) {
        self.servers.iter().for_each(mcp::Server::stop);
    }
}

fn failed(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::AgentFailed, message)
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
