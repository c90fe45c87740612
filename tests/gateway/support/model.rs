//! A model server in both providers' formats. It plays the steps that a test gives it, in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

pub const APIS: [&str; 2] = ["openai", "anthropic"];
pub const MODEL_KEY: &str = "sk-the-key-of-the-model";

/// Each step that streams reports 10 tokens in and 3 out.
#[derive(Clone)]
pub enum Step {
    /// Thinks "hmm", then says this.
    Say(&'static str),
    /// Thinks, says "On it.", and calls these tools with these arguments.
    Call(Vec<(&'static str, Value)>),
    /// Says "half", and runs into its token limit.
    Long,
    /// Says "half", and closes the stream.
    Cut,
    /// Says "half", then sends an error.
    Fail,
    /// Answers with this status, and quotes the key and the request.
    Status(u16),
    /// The same, with these seconds in `Retry-After`.
    Busy(u16, u32),
    /// Sends exactly these events.
    Events(Vec<Value>),
}

#[derive(Default)]
struct Script {
    steps: VecDeque<Step>,
    requests: Vec<(HeaderMap, Value)>,
}

pub struct Model {
    api: &'static str,
    pub url: String,
    script: Arc<Mutex<Script>>,
}

impl Model {
    pub async fn start(api: &'static str, steps: impl Into<VecDeque<Step>>) -> Self {
        let script = Arc::new(Mutex::new(Script { steps: steps.into(), requests: Vec::new() }));
        let path = if api == "openai" { "/chat/completions" } else { "/v1/messages" };
        let list = get(async || Json(json!({"data": [{"id": "tiny"}]})));
        let router = Router::new().route(path, post(play)).route("/models", list);
        let url = super::serve(router.with_state(script.clone()));
        Self { api, url: url.await, script }
    }

    /// A file with the hosted agent `a`, which has these further settings.
    pub fn config(&self, settings: &str) -> String {
        let Self { api, url, .. } = self;
        format!(
            "providers: {{p: {{type: {api}, base_url: '{url}', api_key: {MODEL_KEY}}}}}\n\
             models: {{m: {{provider: p, model_name: tiny, parameters: {{max_tokens: 99}}}}}}\n\
             agents:\n- {{name: a, model: m, instructions: 'Hush ${{HOME}}.', {settings}}}\n"
        )
    }

    pub fn requests(&self) -> Vec<Value> {
        self.script.lock().unwrap().requests.iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn headers(&self) -> HeaderMap {
        self.script.lock().unwrap().requests[0].0.clone()
    }
}

async fn play(
    State(script): State<Arc<Mutex<Script>>>,
    uri: Uri,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let mut script = script.lock().unwrap();
    script.requests.push((headers, body.clone()));
    let step = script.steps.pop_front().unwrap();
    let (text, calls) = match &step {
        Step::Status(status) => {
            let status = StatusCode::from_u16(*status).unwrap();
            return (status, format!("no: {MODEL_KEY} {body}")).into_response();
        }
        Step::Busy(status, seconds) => {
            let status = StatusCode::from_u16(*status).unwrap();
            return (status, [("retry-after", seconds.to_string())]).into_response();
        }
        Step::Events(events) => return stream(events),
        Step::Say(text) => (*text, &[][..]),
        Step::Call(calls) => ("On it.", &calls[..]),
        _ => ("half", &[][..]),
    };
    let write = if uri.path() == "/v1/messages" { anthropic } else { openai };
    let (mut events, ending) = write(text, calls, matches!(step, Step::Long));
    match step {
        Step::Cut => {}
        Step::Fail => events.push(json!({"type": "error", "error": {"message": MODEL_KEY}})),
        _ => events.extend(ending),
    }
    stream(&events)
}

fn stream(events: &[Value]) -> Response {
    let frame = |event: &Value| {
        format!("data: {}\n\n", event.as_str().map_or(event.to_string(), Into::into))
    };
    ([("content-type", "text/event-stream")], events.iter().map(frame).collect::<String>())
        .into_response()
}

fn halves(arguments: &Value) -> [String; 2] {
    let mut start = arguments.to_string();
    let end = start.split_off(1);
    [start, end]
}

fn openai(text: &str, calls: &[(&str, Value)], long: bool) -> (Vec<Value>, Vec<Value>) {
    let mut deltas = vec![json!({"reasoning_content": "hmm"})];
    deltas.extend(text.split_inclusive(' ').map(|word| json!({"content": word})));
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let [start, end] = halves(arguments);
        let function = json!({"name": name, "arguments": start});
        deltas.extend([
            json!({"tool_calls": [{"index": index, "id": format!("c{index}"), "function": function}]}),
            json!({"tool_calls": [{"index": index, "function": {"arguments": end}}]}),
        ]);
    }
    let done = if calls.is_empty() { "stop" } else { "tool_calls" };
    let ending = vec![
        json!({"choices": [{"delta": {}, "finish_reason": if long { "length" } else { done }}]}),
        json!({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 3}}),
        json!("[DONE]"),
    ];
    (deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]})).collect(), ending)
}

fn anthropic(text: &str, calls: &[(&str, Value)], long: bool) -> (Vec<Value>, Vec<Value>) {
    let thinking = vec![
        json!({"type": "thinking_delta", "thinking": "hmm"}),
        json!({"type": "signature_delta", "signature": "signed"}),
    ];
    let words = text.split_inclusive(' ').map(|word| json!({"type": "text_delta", "text": word}));
    let mut blocks = vec![
        (json!({"type": "thinking", "thinking": ""}), thinking),
        (json!({"type": "text", "text": ""}), words.collect()),
    ];
    blocks.extend(calls.iter().enumerate().map(|(at, (name, arguments))| {
        let piece = |json| json!({"type": "input_json_delta", "partial_json": json});
        let block = json!({"type": "tool_use", "id": format!("c{at}"), "name": name, "input": {}});
        (block, halves(arguments).map(piece).into())
    }));
    let usage = json!({"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 1});
    let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let event = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        events.extend(deltas.into_iter().map(event));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let done = if calls.is_empty() { "end_turn" } else { "tool_use" };
    let delta = json!({"stop_reason": if long { "max_tokens" } else { done }});
    let ending = vec![
        json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": 3}}),
        json!({"type": "message_stop"}),
    ];
    (events, ending)
}
