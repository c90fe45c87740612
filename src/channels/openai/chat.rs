//! `POST /v1/chat/completions`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::body::{self, required};
use super::errors::error_json;
use super::messages::{self, ChatMessage};
use super::respond::{self, Frames, write_json};
use super::{identity, unix_now};
use crate::gateway::Gateway;
use crate::turn::{Completed, Error, Text, Turn, Usage};

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChatRequest {
    model: Option<String>,
    messages: Option<Vec<ChatMessage>>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    metadata: Value,
    safety_identifier: Value,
    user: Value,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub async fn complete(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Error> {
    let (head, body) = request.into_parts();
    let request: ChatRequest = body::parse(&body::read(body, gateway.config.limits.body).await?)?;
    let model = required(request.model, "model")?;
    let live = request.stream == Some(true);
    let reply = gateway.start(Turn {
        agent: model.clone(),
        session: identity::session_hint(&head.headers, &request.metadata)?,
        end_user: identity::end_user(&head.headers, [&request.safety_identifier, &request.user])?,
        messages: messages::convert(required(request.messages, "messages")?)?,
        live,
    })?;
    let id = format!("chatcmpl-{}", uuid::Uuid::new_v4().simple());
    Ok(if live {
        let usage = request.stream_options.and_then(|options| options.include_usage);
        let chunks = Chunks::new(&id, &model, usage == Some(true));
        respond::stream(reply, chunks, gateway.config.keep_alive).await
    } else {
        respond::whole(reply, |completed| Json(completion(&id, &model, completed))).await
    })
}

fn completion(id: &str, model: &str, Completed { answer, progress, usage }: Completed) -> Value {
    let mut message = json!({"role": "assistant", "content": answer, "refusal": null});
    if !progress.is_empty() {
        message["reasoning_content"] = progress.into();
    }
    json!({
        "id": id,
        "object": "chat.completion",
        "created": unix_now(),
        "model": model,
        "choices": [{"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"}],
        "usage": WireUsage::from(usage),
    })
}

#[derive(Serialize)]
struct WireUsage {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
}

impl From<Usage> for WireUsage {
    fn from(usage: Usage) -> Self {
        let Usage { input_tokens, output_tokens } = usage;
        Self {
            prompt_tokens: input_tokens,
            completion_tokens: output_tokens,
            total_tokens: usage.total(),
        }
    }
}

struct Chunks {
    /// What every chunk starts with, up to its choices.
    head: Vec<u8>,
    /// The role goes out once, with the first text: load testers time any choice as a token.
    role_sent: bool,
    include_usage: bool,
}

impl Chunks {
    fn new(id: &str, model: &str, include_usage: bool) -> Self {
        let created = unix_now();
        let mut head = format!(
            r#"data: {{"id":"{id}","object":"chat.completion.chunk","created":{created},"model":"#
        )
        .into_bytes();
        write_json(&mut head, model);
        head.extend(br#","choices":["#);
        Self { head, role_sent: false, include_usage }
    }

    fn delta(&mut self, out: &mut Vec<u8>, field: &[u8], text: &str) {
        out.extend(&self.head);
        out.extend(br#"{"index":0,"delta":{"#);
        if !std::mem::replace(&mut self.role_sent, true) {
            out.extend(br#""role":"assistant","#);
        }
        out.extend(field);
        write_json(out, text);
        out.extend(b"},\"finish_reason\":null}]}\n\n");
    }
}

impl Frames for Chunks {
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        match text {
            Text::Answer(text) => self.delta(out, br#""content":"#, text),
            Text::Progress(text) => self.delta(out, br#""reasoning_content":"#, text),
        }
    }

    /// A comment would do for most clients, but LangChain's idle timer counts only chunks.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        out.extend(&self.head);
        out.extend(b"]}\n\n");
    }

    fn end(&mut self, out: &mut Vec<u8>, end: Result<Usage, Error>) {
        match end {
            Ok(usage) => {
                if !self.role_sent {
                    self.text(out, Text::Answer(""));
                }
                out.extend(&self.head);
                out.extend(b"{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n");
                if self.include_usage {
                    out.extend(&self.head);
                    out.extend(br#"],"usage":"#);
                    write_json(out, &WireUsage::from(usage));
                    out.extend(b"}\n\n");
                }
            }
            Err(error) => {
                out.extend(b"data: ");
                write_json(out, &error_json(&error));
                out.extend(b"\n\n");
            }
        }
        out.extend(b"data: [DONE]\n\n");
    }
}
