//! A scripted A2A agent that records its calls. The user's first word picks what it does:
//!
//! | Word | It |
//! |---|---|
//! | `hold` | says "wait ", then "done" once the test calls `release` |
//! | `mute` | is like `hold`, but sends no event until it is released |
//! | `linger` | is like `hold`, also as the answer to a question |
//! | `draft` | says "Here is a draft.", then asks "Send it?" |
//! | `ask` | asks "Which city?"; the next message on that task gets "answer: ..." |
//! | `fail`, `reject` | ends in that state |
//! | `cut`, `vanish` | breaks the stream after "half"; a poll then finds the task completed, or unknown |
//! | `stuck` | closes the stream after "half", and leaves the task working |
//! | `silent` | breaks the stream after "half", and completes the task once it is released |
//! | `garbage`, `binary`, `endless` | follows "half" with text that is not JSON, not UTF-8, or has no end |
//! | `flood` | streams chunks for as long as they are read |
//! | `http N` | answers with that HTTP status and a page of HTML |
//! | `raw TEXT` | answers with that text as its stream |
//! | `context ID` | answers in that context |
//! | `think` | says "thought" between the progress notes "before" and "after" |
//! | `tokens` | says "ha", "ha" as working messages, then "haha" |
//! | `data` | answers with one data part |
//! | `empty` | completes without a word |
//! | anything else | says "echo: ..." |

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

#[derive(Clone)]
pub struct Kind {
    /// `1.0`, `0.3` or `0.1`: whose methods it takes.
    pub version: &'static str,
    pub streams: bool,
    /// Fields to lay over the usual card; `None` for no card.
    pub card: Option<Value>,
    pub path: &'static str,
}

impl Default for Kind {
    fn default() -> Self {
        Self { version: "1.0", streams: true, card: Some(json!({})), path: "/" }
    }
}

/// A message that reached the agent.
#[derive(Clone, Debug)]
pub struct Call {
    pub headers: HeaderMap,
    pub params: Value,
    pub streamed: bool,
}

impl Call {
    pub fn texts(&self) -> Vec<&str> {
        let parts = self.params["message"]["parts"].as_array().unwrap();
        parts.iter().filter_map(|part| part["text"].as_str()).collect()
    }

    /// The lines of the history that the message brings.
    pub fn history(&self) -> Vec<&str> {
        self.lines_under("[Earlier turns")
    }

    pub fn unanswered(&self) -> Vec<&str> {
        self.lines_under("[Earlier messages that got no answer")
    }

    fn lines_under(&self, heading: &str) -> Vec<&str> {
        let part = self.texts().into_iter().find(|text| text.starts_with(heading));
        part.unwrap_or_default()
            .lines()
            .filter(|line| !line.starts_with('[') && !line.is_empty())
            .collect()
    }

    /// The system text that the message brings.
    pub fn system(&self) -> Option<&str> {
        let heading = "[System instructions for this conversation]";
        self.texts().into_iter().find_map(|text| Some(text.strip_prefix(heading)?.trim()))
    }

    pub fn session(&self) -> &str {
        self.params["metadata"]["sessionId"].as_str().unwrap()
    }

    pub fn context(&self) -> &str {
        self.params["message"]["contextId"].as_str().unwrap()
    }
}

pub struct Agent {
    pub url: String,
    shared: Arc<Shared>,
}

struct Shared {
    kind: Kind,
    calls: Mutex<Vec<Call>>,
    /// Each task's state and text.
    tasks: Mutex<HashMap<String, (&'static str, String)>>,
    demands: Mutex<Option<String>>,
    answer: Mutex<Option<Value>>,
    cards: AtomicUsize,
    cancels: AtomicUsize,
    flooded: AtomicUsize,
    gate: Semaphore,
}

impl Agent {
    pub async fn start(kind: Kind) -> Self {
        Self::start_on(Self::reserve().0, kind)
    }

    /// On a given address. Waits while another run of the tests has it.
    pub async fn start_at(address: SocketAddr) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        super::eventually(&format!("{address} is free"), async || socket.bind(address).is_ok())
            .await;
        Self::start_on(socket, Kind::default())
    }

    /// An address that refuses connections until an agent starts on it.
    pub fn reserve() -> (TcpSocket, String) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        (socket, url)
    }

    pub fn start_on(socket: TcpSocket, kind: Kind) -> Self {
        let url = format!("http://{}", socket.local_addr().unwrap());
        let mut router = Router::new().route(kind.path, post(rpc));
        if let Some(Value::Object(overrides)) = kind.card.clone() {
            let mut card = json!({
                "name": "scripted", "description": "A scripted agent.",
                "url": format!("http://localhost:8000{}", kind.path),
                "protocolVersion": kind.version, "capabilities": {"streaming": kind.streams},
            });
            card.as_object_mut().unwrap().extend(overrides);
            let name = if kind.version == "1.0" { "agent-card" } else { "agent" };
            let serve = async move |State(shared): State<Arc<Shared>>| {
                shared.cards.fetch_add(1, Ordering::SeqCst);
                Json(card)
            };
            router = router.route(&format!("/.well-known/{name}.json"), get(serve));
        }
        let (calls, tasks, demands, answer, cards, cancels, flooded) = Default::default();
        let shared = Arc::new(Shared {
            kind,
            calls,
            tasks,
            demands,
            answer,
            cards,
            cancels,
            flooded,
            gate: Semaphore::new(0),
        });
        let router = router.layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let listener: TcpListener = socket.listen(1024).unwrap();
        let listener =
            axum::serve::ListenerExt::tap_io(listener, |tcp| drop(tcp.set_nodelay(true)));
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { url, shared }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().unwrap().clone()
    }

    pub fn last(&self) -> Call {
        self.shared.calls.lock().unwrap().last().unwrap().clone()
    }

    /// From now on it has a task with this id, which waits for an answer.
    pub fn add_asking_task(&self, id: &str) {
        self.shared.tasks.lock().unwrap().insert(id.into(), ("input-required", String::new()));
    }

    pub fn forget_tasks(&self) {
        self.shared.tasks.lock().unwrap().clear();
    }

    /// From now on, calls without this `Authorization` get a 401 that quotes what they had.
    pub fn demand(&self, authorization: &str) {
        *self.shared.demands.lock().unwrap() = Some(authorization.into());
    }

    pub fn cards_served(&self) -> usize {
        self.shared.cards.load(Ordering::SeqCst)
    }

    pub fn cancels(&self) -> usize {
        self.shared.cancels.load(Ordering::SeqCst)
    }

    /// Bytes that `flood` has got rid of.
    pub fn flooded(&self) -> usize {
        self.shared.flooded.load(Ordering::SeqCst)
    }

    /// From now on it says this, whatever the first word is.
    pub fn answer_with(&self, text: &str) {
        self.answer_with_part(json!({ "text": text }));
    }

    pub fn answer_with_part(&self, part: Value) {
        *self.shared.answer.lock().unwrap() = Some(part);
    }

    pub fn answer_as_usual(&self) {
        self.shared.answer.lock().unwrap().take();
    }

    /// Lets one held turn go on.
    pub fn release(&self) {
        self.shared.gate.add_permits(1);
    }

    pub async fn wait_for_calls(&self, count: usize) {
        super::eventually("the agent is called", async || self.calls().len() >= count).await;
    }
}

fn refuse(code: i32, message: &str) -> Response {
    Json(json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}))
        .into_response()
}

async fn rpc(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let shown = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    if shared.demands.lock().unwrap().as_ref().is_some_and(|demanded| demanded != shown) {
        return (StatusCode::UNAUTHORIZED, format!("not {shown}")).into_response();
    }
    let mut request: Value = serde_json::from_slice(&body).unwrap();
    let params = request["params"].take();
    let methods = match shared.kind.version {
        "1.0" => ["SendMessage", "SendStreamingMessage", "GetTask", "CancelTask"],
        "0.3" => ["message/send", "message/stream", "tasks/get", "tasks/cancel"],
        _ => ["tasks/send", "tasks/sendSubscribe", "tasks/get", "tasks/cancel"],
    };
    let id = params["id"].as_str().unwrap_or_default().to_owned();
    match methods.iter().position(|method| request["method"] == *method) {
        None => refuse(-32601, "Method not found"),
        Some(_) if headers.contains_key("a2a-version") != (shared.kind.version == "1.0") => {
            refuse(-32009, "Wrong version")
        }
        Some(1) if !shared.kind.streams => refuse(-32004, "Streaming is not supported"),
        Some(2) => shared.snapshot(&id),
        Some(3) => {
            shared.cancels.fetch_add(1, Ordering::SeqCst);
            shared.snapshot(&id)
        }
        Some(method) => shared.accept(Call { headers, params, streamed: method == 1 }).await,
    }
}

impl Shared {
    fn snapshot(&self, id: &str) -> Response {
        let Some((state, text)) = self.tasks.lock().unwrap().get(id).cloned() else {
            return refuse(-32001, "Task not found");
        };
        let artifacts = json!([{"artifactId": "0", "parts": [{"text": text}]}]);
        let task = json!({"id": id, "status": status(state), "artifacts": artifacts});
        Json(json!({"jsonrpc": "2.0", "id": 1, "result": task})).into_response()
    }

    async fn accept(self: Arc<Self>, call: Call) -> Response {
        let named = call.params["message"]["taskId"].as_str();
        let given = named.or(call.params["id"].as_str());
        let id = given.map_or_else(|| uuid::Uuid::new_v4().to_string(), str::to_owned);
        let resumed = self.tasks.lock().unwrap().contains_key(&id);
        if named.is_some() && !resumed {
            return refuse(-32001, "Task not found");
        }
        self.tasks.lock().unwrap().insert(id.clone(), ("working", String::new()));
        self.calls.lock().unwrap().push(call.clone());
        let text = call.texts().last().unwrap_or(&"").to_string();
        if let Some(status) = text.strip_prefix("http ") {
            let status: StatusCode = status.parse().unwrap();
            return (status, [("location", "/elsewhere")], Html("<h1>Oops</h1>")).into_response();
        }
        if let Some(events) = text.strip_prefix("raw ") {
            return ([("content-type", "text/event-stream")], events.to_owned()).into_response();
        }
        let own = text.strip_prefix("context ").map(|id| json!(id));
        let context = own.unwrap_or(call.params["message"]["contextId"].clone());
        let (out, events) = mpsc::channel(1);
        let immediate = self.snapshot(&id);
        let task = Task { shared: self.clone(), id: id.clone(), context, out };
        let task = tokio::spawn(task.run(text, resumed));
        if !call.streamed {
            drop(events);
            if !self.kind.streams {
                return immediate;
            }
            task.await.unwrap();
            return self.snapshot(&id);
        }
        let body = Body::from_stream(ReceiverStream::new(events));
        ([("content-type", "text/event-stream")], body).into_response()
    }
}

fn status(state: &str) -> Value {
    let text = match state {
        "input-required" => "Which city?",
        "failed" | "rejected" => "on purpose",
        _ => return json!({ "state": state }),
    };
    said(state, text)["status"].take()
}

fn said(state: &str, text: &str) -> Value {
    json!({"status": {"state": state, "message": {"role": "agent", "parts": [{"text": text}]}}})
}

struct Task {
    shared: Arc<Shared>,
    id: String,
    context: Value,
    out: mpsc::Sender<io::Result<Bytes>>,
}

impl Task {
    async fn run(self, text: String, resumed: bool) {
        let first_word = text.split(' ').next().unwrap();
        let word = if resumed && first_word != "linger" { "resumed" } else { first_word };
        if word == "mute" {
            self.wait().await;
        }
        self.state("working").await;
        let answer = self.shared.answer.lock().unwrap().clone();
        match word {
            _ if answer.is_some() => self.event(json!({"artifact": {"parts": [answer]}})).await,
            "resumed" => self.chunk(&format!("answer: {text}")).await,
            "hold" | "mute" | "linger" => {
                self.chunk("wait ").await;
                self.wait().await;
                self.chunk("done").await;
            }
            "echo-later" => {
                self.wait().await;
                self.chunk(&text).await;
            }
            "ask" => return self.state("input-required").await,
            "draft" => {
                self.chunk("Here is a draft.").await;
                self.update(|task| task.0 = "input-required");
                return self.event(said("input-required", "Send it?")).await;
            }
            "fail" => return self.state("failed").await,
            "reject" => return self.state("rejected").await,
            "cut" | "stuck" | "silent" | "vanish" | "garbage" | "binary" | "endless" => {
                return self.break_down(word).await;
            }
            "flood" => {
                let chunk = "x".repeat(16 * 1024);
                while !self.out.is_closed() {
                    self.event(json!({"artifact": {"parts": [{"text": chunk}]}, "append": true}))
                        .await;
                    self.shared.flooded.fetch_add(chunk.len(), Ordering::SeqCst);
                }
            }
            "think" => {
                self.event(said("working", "before")).await;
                self.chunk("thought").await;
                self.event(said("working", "after")).await;
            }
            "tokens" => {
                for (state, text) in [("working", "ha"), ("working", "ha"), ("completed", "haha")] {
                    self.event(said(state, text)).await;
                }
            }
            "data" => self.event(json!({"artifact": {"parts": [{"data": {"n": 1}}]}})).await,
            "empty" => {}
            _ => {
                self.chunk("echo: ").await;
                self.chunk(&text).await;
            }
        }
        self.state("completed").await;
    }

    async fn break_down(&self, how: &str) {
        self.chunk("half").await;
        match how {
            "garbage" => return self.write("data: <html>\n\n").await,
            "binary" => return self.write(&b"data: \xff\xfe\n\n"[..]).await,
            "endless" => {
                while !self.out.is_closed() {
                    self.write(vec![b'x'; 65536]).await;
                }
            }
            "cut" => self.update(|task| *task = ("completed", "half and the rest".into())),
            "vanish" => drop(self.shared.tasks.lock().unwrap().remove(&self.id)),
            "stuck" => return,
            _ => {}
        }
        // An error that follows at once would drop what is not flushed yet.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        let _ = self.out.send(Err(io::Error::other("cut"))).await;
        if how == "silent" {
            self.wait().await;
            self.update(|task| *task = ("completed", "half and the rest".into()));
        }
    }

    async fn wait(&self) {
        self.shared.gate.acquire().await.unwrap().forget();
    }

    fn update(&self, change: impl FnOnce(&mut (&'static str, String))) {
        change(self.shared.tasks.lock().unwrap().get_mut(&self.id).unwrap());
    }

    async fn chunk(&self, text: &str) {
        self.update(|task| task.1 += text);
        let artifact = json!({"artifactId": "0", "parts": [{"text": text}]});
        self.event(json!({"artifact": artifact, "append": true})).await;
    }

    async fn state(&self, state: &'static str) {
        self.update(|task| task.0 = state);
        self.event(json!({ "status": status(state) })).await;
    }

    async fn event(&self, mut event: Value) {
        event[if self.shared.kind.version == "0.1" { "id" } else { "taskId" }] = json!(self.id);
        event["contextId"] = self.context.clone();
        self.write(format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": 1, "result": event})))
            .await;
    }

    async fn write(&self, bytes: impl Into<Bytes>) {
        let _ = self.out.send(Ok(bytes.into())).await;
    }
}
