//! Asks the weather and time agents through the gateway's A2A endpoint, and joins their answers.

use std::net::SocketAddr;

use futures_util::future::try_join_all;

use super::places::places_in;
use super::{About, Ending, FIRST_QUESTION, Heard, Response, Rules, mentions, say, time, weather};
use crate::agents::{RemoteAgent, http_client};
use crate::config::Limits;
use crate::turn::{
    AgentMessage, AnswerFormat, Delivery, End, Error, Event, Part, TurnId, TurnWriter, Usage,
};

static ABOUT: About = About {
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
        let (folder, http) = (format!("http://{gateway}/agents"), http_client()?);
        let peer = |about: &About| RemoteAgent::new(&about.at(&folder)?, Limits::default(), &http);
        Ok(Self { weather: peer(&weather::ABOUT)?, time: peer(&time::ABOUT)? })
    }
}

impl Rules for Assistant {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn respond<'a>(&'a self, heard: &'a Heard, out: &'a TurnWriter) -> Response<'a> {
        Box::pin(async move {
            let peers = [
                (&weather::ABOUT, &self.weather, mentions(&heard.text, weather::WORDS)),
                (&time::ABOUT, &self.time, mentions(&heard.text, time::WORDS)),
            ];
            let has_topic = peers.iter().any(|(_, _, wanted)| *wanted);
            if places_in(&heard.text).is_empty() {
                let question = "For which city? I know large ones, such as Tokyo or Oslo.";
                return Ok(has_topic.then_some(Ending::Asks(question)));
            }
            let asked = peers.into_iter().filter(|(_, _, wanted)| *wanted || !has_topic);
            let answers = try_join_all(asked.map(|(about, peer, _)| {
                out.push(Event::Progress(&format!("Asking {}.\n", about.name)));
                ask(peer, heard)
            }));
            Ok(Some(say(out, &answers.await?.join("\n\n"))))
        })
    }
}

async fn ask(peer: &RemoteAgent, heard: &Heard) -> Result<String, Error> {
    let message = Box::new(AgentMessage {
        session_id: heard.metadata["sessionId"].as_str().unwrap_or(&heard.context_id).to_owned(),
        context_id: heard.context_id.clone(),
        parts: vec![Part::Text(heard.text.clone())],
        ..AgentMessage::default()
    });
    let output = TurnWriter::new(TurnId::new());
    let outcome = peer.replicas[0].call(message, &output, &Delivery::default()).await?;
    Ok(output.render(AnswerFormat::Markdown, &End::new(Usage::default(), outcome.needs)).answer)
}
