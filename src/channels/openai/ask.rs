//! What a request for a turn has, whichever API it uses.

use axum::extract::Request;
use serde_json::{Map, Value};

use super::chores::{self, Chore};
use super::{identity, messages};
use crate::channels::body::{self, Fields};
use crate::channels::front::{request_id, trace_context};
use crate::gateway::Access;
use crate::turn::{Attachments, Error, Message, Reading, Reply, SessionHint, Turn};

/// These reach the agent under `metadata.openai`, as they were sent.
const PASSED_ON: [&str; 16] = [
    "temperature",
    "top_p",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "stop",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "logit_bias",
    "reasoning_effort",
    "reasoning",
    "verbosity",
    "top_k",
    "response_format",
    "metadata",
];

pub struct Ask {
    pub turn: Turn,
    /// The `X-Task` header, by which a chat UI marks its chores.
    task: Option<String>,
}

impl Ask {
    pub async fn read(access: &Access, request: Request) -> Result<(Self, Fields), Error> {
        let (head, body) = request.into_parts();
        let body = body::read(body, access.setup.config.limits).await?;
        let fields = Fields::parse(&body)?;
        if fields.get::<u64>("n")?.is_some_and(|n| n > 1) {
            return Err(Error::invalid("n", "`n` must be 1: an agent's turn is run once."));
        }
        let mut parameters = Map::new();
        for name in PASSED_ON {
            parameters.extend(fields.get::<Value>(name)?.map(|value| (name.to_owned(), value)));
        }
        if let Some(format) = as_response_format(fields.value("text")?) {
            parameters.insert("response_format".into(), format);
        }
        let parameters = Value::Object(parameters);
        let format = parameters["response_format"]["type"].as_str();
        let users = [&fields.value("safety_identifier")?, &fields.value("user")?];
        let json = format.is_some_and(|format| format.starts_with("json"));
        let attachments = if json { Attachments::Json } else { Attachments::Markdown };
        let agent = fields.require("model")?;
        let mut turn = Turn {
            request_id: request_id(&head.headers).to_owned(),
            trace: trace_context(&head.headers),
            session: identity::session_hint(&head.headers, &parameters["metadata"])?,
            end_user: identity::end_user(&head.headers, users)?,
            reading: Reading { live: fields.flag("stream")?, attachments },
            repeat: identity::repeat(&head, &body)?,
            ..Turn::new(agent, Vec::new())
        };
        if parameters.as_object().is_some_and(|given| !given.is_empty()) {
            turn.metadata.insert("openai".into(), parameters);
        }
        let task = identity::from_headers(&head.headers, ["x-task"])?;
        Ok((Self { turn, task }, fields))
    }

    pub fn chore(&self, messages: &[Message]) -> Option<Chore> {
        chores::recognise(self.task.as_deref(), messages, self.turn.reading.live)
    }

    /// `param` is the field that the messages came from.
    pub async fn start(
        self,
        access: &Access,
        messages: Vec<Message>,
        param: &str,
    ) -> Result<Reply, Error> {
        messages::check(&messages, param)?;
        let chore = self.chore(&messages);
        let mut turn = Turn { messages, ..self.turn };
        if let Some(chore) = chore {
            turn.session = SessionHint::Throwaway;
            if access.background_agent().is_none() {
                let answer =
                    chore.answer(&turn.messages, turn.reading.attachments == Attachments::Json);
                return access.answer_directly(turn, answer).await;
            }
        }
        access.start(turn).await
    }
}

/// The Responses API's `text.format`, as chat says it, so that agents need know only one form.
fn as_response_format(mut text: Value) -> Option<Value> {
    let mut format = std::mem::take(text.get_mut("format")?.as_object_mut()?);
    let kind = format.shift_remove("type")?;
    Some(match kind.as_str() {
        Some("json_schema") => serde_json::json!({"type": kind, "json_schema": format}),
        _ => serde_json::json!({ "type": kind }),
    })
}
