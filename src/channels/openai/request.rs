//! Reads the fields and headers that chat, completions and Responses requests share.

use axum::extract::Request;
use serde_json::{Map, Value, json};

use super::background_tasks::{self, BackgroundTask};
use super::{identity, messages};
use crate::channels::body::{BodyReader, Fields};
use crate::channels::headers::from_headers;
use crate::channels::middleware::{forwarded_headers, request_id, trace_context};
use crate::gateway::{Caller, TurnRequest};
use crate::turn::{AnswerFormat, ClientTool, ClientTools, Error, Message, SessionHint, TurnReader};

/// These reach the agent under `metadata.openai`, as they were sent.
const FORWARDED_FIELDS: [&str; 16] = [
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

pub struct OpenAiRequest {
    pub turn: TurnRequest,
    /// The `X-Task` header, by which a chat UI marks a background task, such as making a title.
    task: Option<String>,
}

impl OpenAiRequest {
    pub async fn read(caller: &Caller, request: Request) -> Result<(Self, Fields), Error> {
        let (head, body) = request.into_parts();
        let fields = BodyReader::of(caller).fields(body).await?;
        if fields.get::<u64>("n")?.is_some_and(|n| n > 1) {
            return Err(Error::invalid("n", "`n` must be 1: an agent's turn is run once."));
        }
        let mut parameters = Map::new();
        for name in FORWARDED_FIELDS {
            parameters.extend(fields.get::<Value>(name)?.map(|value| (name.to_owned(), value)));
        }
        if let Some(format) = as_response_format(fields.value("text")?) {
            parameters.insert("response_format".into(), format);
        }
        let parameters = Value::Object(parameters);
        let choice = fields.value("tool_choice")?;
        let wants_tools = choice == "required"
            || choice.is_object()
            || caller.snapshot.config.agents.iter().any(|agent| agent.client_tools);
        // UIs send many tools with each request, which would cost time to parse.
        let tools = if wants_tools { fields.value("tools")? } else { Value::Null };
        let client_tools = ClientTools::new(&tools, choice);
        let (forced, wanted) = (client_tools.forced(), &parameters["response_format"]);
        let format = AnswerFormat::of_request(&wanted["type"], forced.is_some());
        let schema = match forced {
            Some(function) => Some(schema_of(function)),
            None if client_tools.choice["type"] == "function" => {
                let message = "`tool_choice` names a function that is not in `tools`.";
                return Err(Error::invalid("tool_choice", message));
            }
            None => wanted["json_schema"].get("schema").cloned(),
        };
        let users = [&fields.value("safety_identifier")?, &fields.value("user")?];
        let agent = fields.require("model")?;
        let mut turn = TurnRequest {
            request_id: request_id(&head.headers).to_owned(),
            trace: trace_context(&head.headers),
            client_headers: forwarded_headers(&head.headers, &caller.snapshot.config),
            session: identity::session_hint(&head.headers, &parameters["metadata"])?,
            end_user: identity::end_user(&head.headers, users)?,
            live: fields.flag("stream")?,
            format,
            schema,
            forced_function: forced.map(|function| function.name.clone()),
            client_tools,
            retry_alias: identity::retry_alias(&head, fields.body())?,
            ..TurnRequest::new(agent, Vec::new())
        };
        if parameters.as_object().is_some_and(|given| !given.is_empty()) {
            turn.metadata.insert("openai".into(), parameters);
        }
        let task = from_headers(&head.headers, &["x-task"])?;
        Ok((Self { turn, task }, fields))
    }

    pub fn background_task(&self, messages: &[Message]) -> Option<BackgroundTask> {
        background_tasks::recognise(self.task.as_deref(), messages, self.turn.live)
    }

    /// `param` is the field that the messages came from.
    pub async fn start(
        self,
        caller: &Caller,
        messages: Vec<Message>,
        param: &str,
    ) -> Result<TurnReader, Error> {
        messages::check(&messages, param)?;
        let background_task = self.background_task(&messages);
        let mut turn = TurnRequest { messages, ..self.turn };
        if let Some(task) = background_task {
            turn.session = SessionHint::Throwaway;
            if caller.background_agent().is_none() {
                let answer = task.answer(&turn.messages, turn.format == AnswerFormat::Json)?;
                return caller.gateway.turns.answer_directly(caller, turn, answer).await;
            }
        }
        caller.gateway.turns.start(caller, turn).await
    }
}

/// The schema of a function's parameters. It says what they are for, since the agent sees only it.
fn schema_of(function: &ClientTool) -> Value {
    let mut schema = json!({"type": "object", "title": function.name});
    if let Some(description) = &function.description {
        schema["description"] = description.as_str().into();
    }
    for (name, value) in function.parameters.iter().filter_map(Value::as_object).flatten() {
        schema[name] = value.clone();
    }
    schema
}

/// The Responses API's `text.format`, as chat's `response_format`, so agents see one form.
fn as_response_format(mut text: Value) -> Option<Value> {
    let mut format = std::mem::take(text.get_mut("format")?.as_object_mut()?);
    let kind = format.shift_remove("type")?;
    Some(match kind.as_str() {
        Some("json_schema") => json!({"type": kind, "json_schema": format}),
        _ => json!({ "type": kind }),
    })
}
