//! A small A2A 1.0 server for one demo agent: a card, and send, stream, get and cancel.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, SetOnce};
use tokio_stream::StreamExt;
use uuid::Uuid;

use super::{Ending, Heard, Rules, say};
use crate::turn::{Feed, Reading, Reply, Text, Ticket, Usage};

/// How many ended tasks can still be fetched or resumed.
const ENDED_TASKS: usize = 1000;

struct Server {
    rules: Arc<dyn Rules>,
    tasks: Mutex<Tasks>,
}

#[derive(Default)]
struct Tasks {
    by_id: HashMap<String, Arc<Task>>,
    ended: VecDeque<Arc<Task>>,
}

struct Task {
    id: String,
    context_id: String,
    feed: Feed,
    cancel: Notify,
    /// The last status and its metadata.
    end: SetOnce<(Value, Value)>,
}

pub fn routes(rules: Arc<dyn Rules>, url: &url::Url, body_limit: usize) -> Router {
    let about = rules.about();
    let card = Json(json!({
        "name": about.name,
        "description": about.description,
        "version": env!("CARGO_PKG_VERSION"),
        "supportedInterfaces":
            [{"url": url.as_str(), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{
            "id": about.skill, "name": about.skill, "description": about.description,
            "tags": ["demo"], "examples": about.examples,
        }],
    }));
    Router::new()
        .route("/.well-known/agent-card.json", get(card))
        .route("/", post(rpc))
        .layer(DefaultBodyLimit::max(body_limit))
        .with_state(Arc::new(Server { rules, tasks: Mutex::default() }))
}

type Refusal = (i32, &'static str);

async fn rpc(State(server): State<Arc<Server>>, body: Bytes) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (id, params) = (&request["id"], &request["params"]);
    let result = match request["method"].as_str() {
        Some("SendStreamingMessage") => match server.start(params, true) {
            Ok((task, reply)) => return stream(id.clone(), task, reply),
            Err(refusal) => Err(refusal),
        },
        Some("SendMessage") => server.send(params).await,
        Some("GetTask") => server.task(&params["id"]).map(|task| task.snapshot()),
        Some("CancelTask") => server.cancel(params).await,
        Some(_) => Err((-32601, "Method not found")),
        None => Err((-32600, "Invalid request")),
    };
    Json(match result {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err((code, message)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    })
    .into_response()
}

impl Server {
    fn task(&self, id: &Value) -> Result<Arc<Task>, Refusal> {
        let task = self.tasks.lock().by_id.get(id.as_str().unwrap_or_default()).cloned();
        task.ok_or((-32001, "Task not found"))
    }

    fn start(self: &Arc<Self>, params: &Value, live: bool) -> Result<(Arc<Task>, Reply), Refusal> {
        let message = &params["message"];
        let parts = message["parts"].as_array().ok_or((-32602, "The message has no parts"))?;
        let new_id = || Uuid::new_v4().to_string();
        let (id, context_id) = match &message["taskId"] {
            Value::Null => {
                (new_id(), message["contextId"].as_str().map_or_else(new_id, Into::into))
            }
            id => match self.task(id)? {
                task if task.is_asking() => (task.id.clone(), task.context_id.clone()),
                _ => return Err((-32004, "The task takes no more messages")),
            },
        };
        let mut leading: Vec<String> =
            parts.iter().filter_map(|part| Some(part["text"].as_str()?.into())).collect();
        let text = leading.pop().unwrap_or_default();
        let metadata = params["metadata"].clone();
        let heard = Heard { text, leading, context_id: context_id.clone(), metadata };
        let (feed, reply) = Feed::new(Ticket::new(), Reading { live, json: false });
        let task =
            Arc::new(Task { id, context_id, feed, cancel: Notify::new(), end: SetOnce::new() });
        self.tasks.lock().by_id.insert(task.id.clone(), task.clone());
        tokio::spawn(self.clone().work(task.clone(), heard));
        Ok((task, reply))
    }

    async fn work(self: Arc<Self>, task: Arc<Task>, heard: Heard) {
        let end = tokio::select! {
            () = task.cancel.notified() => (status("CANCELED", None), json!({})),
            ending = self.rules.respond(&heard, &task.feed) => {
                match ending.map(|ending| ending.unwrap_or_else(|| self.help(&task.feed))) {
                    Ok(Ending::Answered) => (status("COMPLETED", None), json!({})),
                    Ok(Ending::Counted(usage)) => (status("COMPLETED", None), json!({"usage": usage})),
                    Ok(Ending::Asks(question)) => (status("INPUT_REQUIRED", Some(question)), json!({})),
                    Err(error) => (status("FAILED", Some(&error.message)), json!({})),
                }
            }
        };
        let _ = task.end.set(end);
        task.feed.end(Ok(Usage::default()));
        let mut tasks = self.tasks.lock();
        tasks.ended.push_back(task);
        if tasks.ended.len() > ENDED_TASKS
            && let Some(oldest) = tasks.ended.pop_front()
            && tasks.by_id.get(&oldest.id).is_some_and(|latest| Arc::ptr_eq(latest, &oldest))
        {
            tasks.by_id.remove(&oldest.id);
        }
    }

    fn help(&self, out: &Feed) -> Ending {
        let about = self.rules.about();
        say(out, &format!("{} Try \"{}\".", about.description, about.examples.join("\" or \"")))
    }

    async fn send(self: &Arc<Self>, params: &Value) -> Result<Value, Refusal> {
        let (task, _) = self.start(params, false)?;
        if params["configuration"]["returnImmediately"] != true {
            task.end.wait().await;
        }
        Ok(json!({ "task": task.snapshot() }))
    }

    async fn cancel(&self, params: &Value) -> Result<Value, Refusal> {
        let task = self.task(&params["id"])?;
        if task.end.initialized() {
            return Err((-32002, "The task has ended"));
        }
        task.cancel.notify_one();
        task.end.wait().await;
        Ok(task.snapshot())
    }
}

impl Task {
    fn is_asking(&self) -> bool {
        self.end.get().is_some_and(|(status, _)| status["state"] == "TASK_STATE_INPUT_REQUIRED")
    }

    fn snapshot(&self) -> Value {
        let (status, metadata) =
            self.end.get().cloned().unwrap_or((status("WORKING", None), json!({})));
        let answer = Some(self.feed.answer()).filter(|answer| !answer.is_empty());
        let artifacts: Vec<_> = answer.iter().map(|answer| artifact(answer)).collect();
        json!({
            "id": self.id, "contextId": self.context_id, "status": status,
            "artifacts": artifacts, "metadata": metadata,
        })
    }

    fn update(&self, kind: &str, mut event: Value) -> Value {
        event["taskId"] = self.id.as_str().into();
        event["contextId"] = self.context_id.as_str().into();
        json!({ kind: event })
    }
}

fn status(state: &str, text: Option<&str>) -> Value {
    let mut status = json!({ "state": format!("TASK_STATE_{state}") });
    if let Some(text) = text {
        let id = Uuid::new_v4().to_string();
        status["message"] =
            json!({"messageId": id, "role": "ROLE_AGENT", "parts": [{"text": text}]});
    }
    status
}

fn artifact(text: &str) -> Value {
    json!({"artifactId": "answer", "parts": [{"text": text}]})
}

fn stream(id: Value, task: Arc<Task>, reply: Reply) -> Response {
    let frame = move |result: Value| {
        format!("data: {{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n\n")
    };
    let opening =
        json!({"id": task.id, "contextId": task.context_id, "status": status("WORKING", None)});
    let opening = frame(json!({ "task": opening }));
    let updates = futures_util::stream::unfold(Some((task, reply, frame, false)), async |state| {
        let (task, mut reply, frame, mut append) = state?;
        reply.ready().await;
        let mut out = String::new();
        let end = reply.read(|text| {
            out += &frame(match text {
                Text::Answer(text) => {
                    let append = std::mem::replace(&mut append, true);
                    task.update(
                        "artifactUpdate",
                        json!({"artifact": artifact(text), "append": append}),
                    )
                }
                Text::Progress(text) => {
                    task.update("statusUpdate", json!({ "status": status("WORKING", Some(text)) }))
                }
            });
        });
        let Some((status, metadata)) = end.and(task.end.get()) else {
            return Some((out, Some((task, reply, frame, append))));
        };
        out += &frame(task.update("statusUpdate", json!({"status": status, "metadata": metadata})));
        Some((out, None))
    });
    let frames = tokio_stream::once(opening).chain(updates).map(Ok::<_, Infallible>);
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(frames)).into_response()
}
