//! Asks the weather and time agents through the gateway's A2A endpoint, and joins their answers.

use std::net::SocketAddr;

use futures_util::future::try_join_all;

use super::locations::locations_in;
use super::{CardText, FIRST_QUESTION, Input, Reply, mentions, time, weather};
use crate::agents::{RemoteAgent, http_client};
use crate::config::Limits;
use crate::turn::{
    AgentMessage, AnswerFormat, Delivery, End, Error, Event, Part, TurnId, TurnWriter, Usage,
};

pub static CARD: CardText = CardText {
    name: "assistant-agent",
    description: "A rule-based demo agent that asks weather-agent and time-agent about a city, \
                  and joins their answers.",
    skill: "assistant",
    examples: &[FIRST_QUESTION],
};

pub struct Assistant {
    weather: RemoteAgent,
    time: RemoteAgent,
}

impl Assistant {
    pub fn new(gateway: SocketAddr) -> anyhow::Result<Self> {
        let (base_url, http) = (format!("http://{gateway}/agents"), http_client()?);
        let client = |config| RemoteAgent::new(&config, Limits::default(), &http);
        let weather = client(weather::CARD.agent_config(&base_url)?)?;
        Ok(Self { weather, time: client(time::CARD.agent_config(&base_url)?)? })
    }

    pub async fn reply(&self, input: &Input, output: &TurnWriter) -> Result<Reply, Error> {
        let subagents = [
            (weather::CARD.name, &self.weather, mentions(&input.text, weather::KEYWORDS)),
            (time::CARD.name, &self.time, mentions(&input.text, time::KEYWORDS)),
        ];
        let has_topic = subagents.iter().any(|(_, _, wanted)| *wanted);
        if locations_in(&input.text).is_empty() {
            let question = "For which city? I know large ones, such as Tokyo or Oslo.";
            return Ok(if has_topic { Reply::Question(question) } else { Reply::Help });
        }
        let chosen = subagents.into_iter().filter(|(_, _, wanted)| *wanted || !has_topic);
        let answers = try_join_all(chosen.map(|(name, subagent, _)| {
            output.push(Event::Progress(&format!("Asking {name}.\n")));
            ask(subagent, input)
        }));
        Ok(Reply::Text(answers.await?.join("\n\n")))
    }
}

async fn ask(subagent: &RemoteAgent, input: &Input) -> Result<String, Error> {
    let message = Box::new(AgentMessage {
        session_id: input.metadata["sessionId"].as_str().unwrap_or(&input.context_id).to_owned(),
        context_id: input.context_id.clone(),
        parts: vec![Part::Text(input.text.clone())],
        ..AgentMessage::default()
    });
    let output = TurnWriter::new(TurnId::new(), Default::default());
    let outcome = subagent.replicas[0].call(message, &output, &Delivery::default()).await?;
    Ok(output
        .render(AnswerFormat::Markdown, &End::new(Usage::default(), outcome.as_question()))
        .answer)
}
