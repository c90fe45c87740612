//! Rule-based agents for trying the gateway. They are real A2A servers on loopback, and the
//! gateway reaches them like any other agent.

mod assistant;
mod load;
mod notes;
mod places;
mod tasks;
mod time;
mod weather;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use futures_util::future::BoxFuture;
use serde_json::Value;

use crate::config::{AgentConfig, Config};
use crate::counter::Counter;
use crate::server::Server;
use crate::turn::{Error, Event, TurnWriter, Usage};

pub const FIRST_QUESTION: &str = "weather and time in Tokyo?";

/// What an agent's card says.
struct About {
    name: &'static str,
    description: &'static str,
    skill: &'static str,
    examples: &'static [&'static str],
}

impl About {
    fn at(&self, folder: &str) -> anyhow::Result<AgentConfig> {
        let name = self.name.parse().map_err(anyhow::Error::msg)?;
        Ok(AgentConfig::new(name, vec![format!("{folder}/{}", self.name).parse()?]))
    }
}

struct Heard {
    /// The last text part, which is the user's own.
    text: String,
    /// The text parts before it.
    leading: Vec<String>,
    context_id: String,
    metadata: Value,
}

enum Ending {
    Answered,
    Counted(Usage),
    Asks(&'static str),
}

trait Rules: Send + Sync + 'static {
    fn about(&self) -> &'static About;

    /// `None` if no rule applies; the server then says what the agent can do.
    fn respond<'a>(&'a self, heard: &'a Heard, out: &'a TurnWriter) -> Response<'a>;
}

type Response<'a> = BoxFuture<'a, Result<Option<Ending>, Error>>;

/// Streams the text word by word.
fn say(out: &TurnWriter, text: &str) -> Ending {
    text.split_inclusive(' ').for_each(|word| out.push(Event::Answer(word)));
    Ending::Answered
}

fn at_once<'a>(ending: Option<Ending>) -> Response<'a> {
    Box::pin(std::future::ready(Ok(ending)))
}

/// Whether one of the words is in the text, in any case.
fn mentions(text: &str, words: &[&str]) -> bool {
    let mut found = text.split(|c: char| !c.is_alphanumeric());
    found.any(|found| words.iter().any(|word| word.eq_ignore_ascii_case(found)))
}

/// Starts the agents on a free port, and returns a configuration that serves them. The assistant
/// calls its peers through the `gateway`.
pub fn start(gateway: SocketAddr) -> anyhow::Result<Config> {
    let listener = crate::server::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let origin = format!("http://{}", listener.local_addr()?);
    let agents: [Arc<dyn Rules>; 5] = [
        Arc::new(assistant::Assistant::new(gateway)?),
        Arc::new(time::Time),
        Arc::new(weather::Weather),
        Arc::new(notes::Notes::default()),
        Arc::new(load::Load),
    ];
    let mut own = Config::default();
    // What the gateway has taken must fit, with the history that it adds.
    own.limits.body = own.limits.agent_event;
    let (own, mut router, mut configs) = (Arc::new(own), Router::new(), Vec::new());
    for agent in agents {
        let config = agent.about().at(&origin)?;
        let url = &config.urls[0];
        router = router.nest(url.path(), tasks::routes(agent, url, own.clone()));
        configs.push(config);
    }
    configs[0].subagents = configs[1..3].iter().map(|peer| peer.name.clone()).collect();
    let (limits, connections) = (own.limits, Counter::default());
    let server = Server { router, overload_router: Router::new(), limits, connections };
    tokio::spawn(server.serve(listener, std::future::pending()));
    Ok(Config { agents: configs, ..Config::default() })
}
