//! An A2A server over anything that can run tasks: the gateway, or a demo agent.

use std::io::Write;
use std::mem::replace;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::a2a::{IncomingMessage, Method, TaskEncoder, codes};
use crate::channels::body::{BodyReader, Fields};
use crate::channels::respond::{self, StreamEncoder};
use crate::config::Config;
use crate::turn::{AnswerFormat, End, Error, ErrorCode, RenderedTurn, Text, TurnReader};

pub struct Task {
    pub id: String,
    pub context_id: String,
    /// Its latest turn, running or ended.
    pub reader: TurnReader,
    /// The latest turn answers a question. If the agent does not get it, the question stays open.
    pub resumed: bool,
    /// Why the last answer to its question did not reach the agent.
    pub undelivered: Option<ErrorCode>,
}

/// What a server needs from the agent behind it.
pub trait TaskRunner {
    /// Starts a task, or resumes one that has asked a question.
    async fn start(&self, message: IncomingMessage, live: bool) -> Result<Task, RequestError>;
    async fn find(&self, id: &str, live: bool) -> Result<Task, RequestError>;
    /// Returns once a task that was running, or asking, has ended.
    async fn cancel(&self, task: Task) -> Result<(), RequestError>;
}

/// Why a request failed, with its JSON-RPC error code.
pub struct RequestError(i64, Box<Error>);

impl RequestError {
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

    /// Clients and proxies know what to do with a 401 or a 429, so those keep their HTTP status.
    pub fn into_response(self, id: &Value) -> Response {
        use ErrorCode::{InvalidApiKey, MailboxFull, RateLimitExceeded};
        if matches!(self.1.code, InvalidApiKey | RateLimitExceeded | MailboxFull) {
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

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        let code = match error.code {
            ErrorCode::InvalidRequest | ErrorCode::RequestTooLarge => codes::INVALID_PARAMS,
            ErrorCode::NotFound => codes::TASK_NOT_FOUND,
            _ => codes::SERVER_ERROR,
        };
        Self(code, Box::new(error))
    }
}

pub async fn serve(
    tasks: &impl TaskRunner,
    body: Body,
    reader: BodyReader<'_>,
    config: &Config,
) -> Response {
    let request = match reader.fields(body).await {
        Ok(request) => request,
        Err(error) if error.code == ErrorCode::Overloaded => return error.into_response(),
        Err(error) => {
            return RequestError(codes::PARSE_ERROR, error.into()).into_response(&Value::Null);
        }
    };
    let id = request.value("id").unwrap_or_default();
    handle(tasks, request, &id, config).await.unwrap_or_else(|error| error.into_response(&id))
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct TaskParams {
    id: String,
}

async fn handle(
    tasks: &impl TaskRunner,
    request: Fields,
    id: &Value,
    config: &Config,
) -> Result<Response, RequestError> {
    let invalid = |error: Error| RequestError(codes::INVALID_REQUEST, error.into());
    let name: String = request.require("method").map_err(invalid)?;
    let (method, dialect) = Method::from_name(&name).ok_or_else(|| {
        let message =
            format!("'{name:.100}' is not served. Send, stream, get, subscribe and cancel are.");
        RequestError::new(codes::METHOD_NOT_FOUND, message)
    })?;
    let task = match method {
        Method::Send | Method::Stream => {
            let message = IncomingMessage::parse(request.require_json("params")?)?;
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
            if method == Method::Cancel {
                let task = tasks.find(&id, false).await?;
                if matches!(task.reader.end(), Some(End::Completed(_) | End::Failed(_))) {
                    let message = "The task has ended.";
                    return Err(RequestError::new(codes::TASK_NOT_CANCELABLE, message));
                }
                tasks.cancel(task).await?;
            }
            tasks.find(&id, method == Method::Subscribe).await?
        }
    };
    let Task { id: task_id, context_id, reader, resumed, undelivered } = task;
    let task = TaskEncoder { dialect, id: task_id, context_id, undelivered };
    let format = AnswerFormat::Parts;
    if matches!(method, Method::Stream | Method::Subscribe) {
        let encoder = EventEncoder { task, request_id: id.clone(), resumed, append: false };
        return Ok(respond::stream(reader, format, encoder, config.keep_alive, true).await);
    }
    let (turn, end) = reader.render(format);
    // A task that has lost its gateway may go on at the next one.
    let end = end.filter(|_| !reader.is_cut_off());
    if let Some(error) = RequestError::of_undelivered_answer(resumed, end.as_ref()) {
        return Err(error);
    }
    let encode = if method == Method::Send { TaskEncoder::task_event } else { TaskEncoder::task };
    let result = encode(&task, &turn, end.as_ref());
    Ok(Json(json!({"jsonrpc": "2.0", "id": id, "result": result})).into_response())
}

struct EventEncoder {
    task: TaskEncoder,
    request_id: Value,
    resumed: bool,
    /// The answer's artifact has been started, so further text is appended to it.
    append: bool,
}

impl EventEncoder {
    fn write(&self, out: &mut Vec<u8>, result: &Value) {
        let id = &self.request_id;
        let _ = write!(out, "data: {{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n\n");
    }
}

impl StreamEncoder for EventEncoder {
    fn start(&mut self, out: &mut Vec<u8>) {
        self.write(out, &self.task.task_event(&RenderedTurn::default(), None));
    }

    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        let event = match text {
            Text::Answer(text) => self.task.answer_event(text, replace(&mut self.append, true)),
            Text::Progress(text) => self.task.progress_event(text),
        };
        self.write(out, &event);
    }

    /// A question is not part of the answer here: it goes in the task's last status.
    fn closing_text(&mut self, _: &mut Vec<u8>, _: &str) {}

    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        out.extend(b": ping\n\n");
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, reader: &TurnReader) {
        let cut_off = reader.is_cut_off().then(|| {
            let message = "The gateway has stopped. Get the task to see how it goes on.";
            Error::new(ErrorCode::Overloaded, message).into()
        });
        if let Some(error) =
            cut_off.or(RequestError::of_undelivered_answer(self.resumed, Some(&end)))
        {
            return out.extend(format!("data: {}\n\n", error.to_json(&self.request_id)).bytes());
        }
        for event in self.task.last_events(reader.render(AnswerFormat::Parts).0, &end) {
            self.write(out, &event);
        }
    }
}
