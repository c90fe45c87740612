//! A server that answers each request as a test says, and records it.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Received {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

pub struct Server {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

impl Server {
    pub async fn start(answer: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        let (received, answer) = (Arc::new(Mutex::new(Vec::new())), Arc::new(answer));
        let log = received.clone();
        let handle = async move |method, uri, headers, body: Bytes| {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let request = Received { method, uri, headers, body };
            log.lock().unwrap().push(request.clone());
            answer(&request)
        };
        Self { url: super::serve(Router::new().fallback(handle)).await, received }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    pub fn posts(&self) -> Vec<Received> {
        let all = self.received.lock().unwrap();
        all.iter().filter(|request| request.method == Method::POST).cloned().collect()
    }
}

pub fn sse(body: impl IntoResponse) -> Response {
    ([("content-type", "text/event-stream")], body).into_response()
}

pub fn events(results: &[Value]) -> Response {
    let frame =
        |result| format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": "1", "result": result}));
    sse(results.iter().map(frame).collect::<String>())
}

pub fn task_status(state: &str, text: &str) -> Value {
    let message = json!({"role": "agent", "parts": [{"text": text}]});
    json!({"taskId": "t", "status": {"state": state, "message": message}})
}
