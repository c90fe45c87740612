//! Rule-based agents for trying the gateway. They are real A2A servers on loopback, and the
//! gateway reaches them like any other agent.

mod assistant;
mod load;
mod locations;
mod notes;
mod ops;
mod server;
mod time;
mod weather;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use serde_json::Value;

use crate::config::{AgentConfig, Config, Limits};
use crate::counter::Counter;
use crate::server::Server;
use crate::turn::{Answer, Error, Need, NeedKind, TurnWriter, Usage};

pub const FIRST_QUESTION: &str = "weather and time in Tokyo?";

/// The text of a demo agent's card.
struct CardText {
    name: &'static str,
    description: &'static str,
    skill: &'static str,
    examples: &'static [&'static str],
}

impl CardText {
    /// The configuration that calls this agent at `<base_url>/<name>`.
    fn agent_config(&self, base_url: &str) -> anyhow::Result<AgentConfig> {
        let name = self.name.parse().map_err(anyhow::Error::msg)?;
        Ok(AgentConfig::new(name, vec![format!("{base_url}/{}", self.name).parse()?]))
    }
}

/// A message to a demo agent.
struct Input {
    /// The last text part, which is what the user wrote.
    text: String,
    /// The other text parts, such as history that the gateway added.
    earlier_parts: Vec<String>,
    context_id: String,
    metadata: Value,
    /// What the agent has asked for, if the message is the answer to that.
    decision: Option<(NeedKind, Answer)>,
}

enum Reply {
    Text(String),
    Question(&'static str),
    Approval(Need),
    /// The agent has already written its answer to the output.
    Streamed(Usage),
    /// No rule applies, so the server answers with what the agent can do.
    Help,
}

enum DemoAgent {
    Assistant(assistant::Assistant),
    Time,
    Weather,
    Notes(notes::NotesAgent),
    Ops,
    Load,
}

impl DemoAgent {
    async fn reply(&self, input: &Input, output: &TurnWriter) -> Result<Reply, Error> {
        Ok(match self {
            // Boxed, so that the other agents' tasks stay small.
            Self::Assistant(assistant) => Box::pin(assistant.reply(input, output)).await?,
            Self::Time => time::reply(&input.text),
            Self::Weather => weather::reply(&input.text),
            Self::Notes(notes) => notes.reply(input),
            Self::Ops => ops::reply(input),
            Self::Load => load::reply(input, output).await?,
        })
    }
}

/// Whether one of the words is in the text, in any case.
fn mentions(text: &str, words: &[&str]) -> bool {
    text.split(is_separator).any(|found| words.iter().any(|word| word.eq_ignore_ascii_case(found)))
}

fn is_separator(c: char) -> bool {
    !c.is_alphanumeric()
}

/// Starts the agents on a free port, and returns a configuration that serves them. The assistant
/// calls its subagents through the `gateway`.
pub fn start(gateway: SocketAddr) -> anyhow::Result<Config> {
    let listener = crate::server::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let origin = format!("http://{}", listener.local_addr()?);
    let agents = [
        (&assistant::CARD, DemoAgent::Assistant(assistant::Assistant::new(gateway)?)),
        (&time::CARD, DemoAgent::Time),
        (&weather::CARD, DemoAgent::Weather),
        (&notes::CARD, DemoAgent::Notes(Default::default())),
        (&ops::CARD, DemoAgent::Ops),
        (&load::CARD, DemoAgent::Load),
    ];
    // Any message that the gateway accepts must fit, with the history that the gateway adds.
    let limits = Limits { body: Limits::default().agent_event, ..Limits::default() };
    let server_config = Arc::new(Config { limits, ..Config::default() });
    let (mut router, mut configs) = (Router::new(), Vec::new());
    for (card, agent) in agents {
        let config = card.agent_config(&origin)?;
        let url = &config.urls[0];
        router = router.nest(url.path(), server::routes(card, agent, url, server_config.clone()));
        configs.push(config);
    }
    configs[0].subagents = configs[1..3].iter().map(|config| config.name.clone()).collect();
    let connections = Counter::default();
    let server = Server { router, limits, connections, tls: Box::new(|| None) };
    tokio::spawn(server.serve(listener, std::future::pending()));
    Ok(Config { agents: configs, ..Config::default() })
}
