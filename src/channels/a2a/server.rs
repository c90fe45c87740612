//! An A2A server over anything that can run tasks: the gateway, or a demo agent.

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::a2a::{IncomingMessage, Method, TaskEncoder, codes};
use crate::channels::body::{self, Fields};
use crate::channels::respond::{self, Frames};
use crate::config::Config;
use crate::turn::{AnswerFormat, End, Error, ErrorCode, RenderedTurn, Text, TurnReader};

pub struct Task {
    pub id: String,
    pub context_id: String,
    /// Its latest turn, running or ended.
    pub reader: TurnReader,
    /// That turn answers a question, which stays open if the answer does not reach the agent.
    pub resumed: bool,
}

pub trait Tasks {
    /// Starts a task, or resumes one that has asked a question.
    async fn start(&self, message: IncomingMessage, live: bool) -> Result<Task, Refusal>;
    async fn find(&self, id: &str, live: bool) -> Result<Task, Refusal>;
    /// Returns once a task that was running, or asking, has ended.
    async fn cancel(&self, task: Task) -> Result<(), Refusal>;
}

/// An error, with its JSON-RPC code.
pub struct Refusal(i64, Box<Error>);

impl Refusal {
    fn new(code: i64, message: impl Into<String>) -> Self {
        Self(code, Box::new(Error::new(ErrorCode::InvalidRequest, message)))
    }

    pub fn no_such_task() -> Self {
        Error::new(ErrorCode::NotFound, "There is no such task. It may have expired.").into()
    }

    pub fn not_asking() -> Self {
        let message = "That task is not waiting for an answer. Leave out `taskId`.";
        Self::new(codes::UNSUPPORTED_OPERATION, message)
    }

    /// Clients and proxies know what to do with a 401 or a 429, so those stay as they are.
    pub fn into_response(self, id: &Value) -> Response {
        if matches!(
            self.1.code,
            ErrorCode::InvalidApiKey | ErrorCode::RateLimitExceeded | ErrorCode::MailboxFull
        ) {
            return self.1.into_response();
        }
        let mut response = Json(self.to_json(id)).into_response();
        response.extensions_mut().insert(*self.1);
        response
    }

    fn to_json(&self, id: &Value) -> Value {
        let Self(code, error) = self;
        let error = json!({"code": code, "message": error.message, "data": {"code": error.code}});
        json!({"jsonrpc": "2.0", "id": id, "error": error})
    }

    /// An answer that did not reach the agent is an error of the request, and not of the task.
    fn of_undelivered_answer(resumed: bool, end: Option<&End>) -> Option<Self> {
        let error = end?.usage().err()?;
        (resumed && !error.delivered && !error.cancelled).then(|| error.clone().into())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.code {
            ErrorCode::InvalidRequest | ErrorCode::RequestTooLarge => codes::INVALID_PARAMS,
            ErrorCode::NotFound => codes::TASK_NOT_FOUND,
            _ => codes::SERVER_ERROR,
        };
        Self(code, Box::new(error))
    }
}

pub async fn serve(tasks: &impl Tasks, body: Body, config: &Config) -> Response {
    let request = match body::read(body, config.limits).await.and_then(|body| Fields::parse(&body))
    {
        Ok(request) => request,
        Err(error) => return Refusal(codes::PARSE_ERROR, error.into()).into_response(&Value::Null),
    };
    let id = request.value("id").unwrap_or_default();
    answer(tasks, request, &id, config).await.unwrap_or_else(|refusal| refusal.into_response(&id))
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct TaskParams {
    id: String,
}

async fn answer(
    tasks: &impl Tasks,
    request: Fields,
    id: &Value,
    config: &Config,
) -> Result<Response, Refusal> {
    let name: String =
        request.require("method").map_err(|error| Refusal(codes::INVALID_REQUEST, error.into()))?;
    let (method, dialect) = Method::from_name(&name).ok_or_else(|| {
        let message =
            format!("'{name:.100}' is not served. Send, stream, get, subscribe and cancel are.");
        Refusal::new(codes::METHOD_NOT_FOUND, message)
    })?;
    let task = match method {
        Method::Send | Method::Stream => {
            let message =
                IncomingMessage::parse(request.require::<Box<RawValue>>("params")?.get())?;
            drop(request);
            let waits = message.blocking && method == Method::Send;
            let mut task = tasks.start(message, method == Method::Stream).await?;
            if waits {
                task.reader.wait_for_end().await;
            }
            task
        }
        Method::Get | Method::Subscribe | Method::Cancel => {
            let TaskParams { id } = request.require("params")?;
            let task = tasks.find(&id, method == Method::Subscribe).await?;
            let is_over = matches!(task.reader.end(), Some(End::Completed(_) | End::Failed(_)));
            match method {
                Method::Cancel if is_over => {
                    return Err(Refusal::new(codes::TASK_NOT_CANCELABLE, "The task has ended."));
                }
                Method::Cancel => {
                    tasks.cancel(task).await?;
                    tasks.find(&id, false).await?
                }
                _ => task,
            }
        }
    };
    let (encoder, reader) =
        (TaskEncoder { dialect, id: task.id, context_id: task.context_id }, task.reader);
    let result = match method {
        Method::Stream | Method::Subscribe => {
            let events = Events { encoder, id: id.clone(), resumed: task.resumed, append: false };
            return Ok(respond::stream(
                reader,
                AnswerFormat::Parts,
                events,
                config.keep_alive,
                true,
            )
            .await);
        }
        Method::Send => TaskEncoder::task_event,
        Method::Get | Method::Cancel => TaskEncoder::task,
    };
    let (turn, end) = reader.render(AnswerFormat::Parts);
    if let Some(refusal) = Refusal::of_undelivered_answer(task.resumed, end.as_ref()) {
        return Err(refusal);
    }
    let result = result(&encoder, &turn, end.as_ref());
    Ok(Json(json!({"jsonrpc": "2.0", "id": id, "result": result})).into_response())
}

struct Events {
    encoder: TaskEncoder,
    id: Value,
    resumed: bool,
    append: bool,
}

impl Events {
    fn write(&self, out: &mut Vec<u8>, result: &Value) {
        out.extend(
            format!("data: {{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{result}}}\n\n", self.id)
                .bytes(),
        );
    }
}

impl Frames for Events {
    fn start(&mut self, out: &mut Vec<u8>) {
        self.write(out, &self.encoder.task_event(&RenderedTurn::default(), None));
    }

    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        let event = match text {
            Text::Answer(text) => {
                self.encoder.answer_event(text, std::mem::replace(&mut self.append, true))
            }
            Text::Progress(text) => self.encoder.progress_event(text),
        };
        self.write(out, &event);
    }

    /// The question goes in the last status.
    fn closing_text(&mut self, _: &mut Vec<u8>, _: &str) {}

    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        out.extend(b": ping\n\n");
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, reader: &TurnReader) {
        if let Some(refusal) = Refusal::of_undelivered_answer(self.resumed, Some(&end)) {
            return out.extend(format!("data: {}\n\n", refusal.to_json(&self.id)).bytes());
        }
        for event in self.encoder.last_events(reader.render(AnswerFormat::Parts).0, &end) {
            self.write(out, &event);
        }
    }
}
