//! `POST /v1/chat/completions`, and `/v1/completions`, which differs only in its choices.

use std::io::Write;

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::messages;
use super::request::OpenAiRequest;
use crate::channels::body::Fields;
use crate::channels::errors::error_json;
use crate::channels::respond::{self, StreamEncoder};
use crate::gateway::Caller;
use crate::json;
use crate::turn::{End, Error, Message, Need, RenderedTurn, Role, Text, TurnId, TurnReader, Usage};

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    Completions,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub async fn serve(caller: Caller, request: Request, api: Api) -> Result<Response, Error> {
    let (mut parsed, fields) = OpenAiRequest::read(&caller, request).await?;
    let (messages, param) = match api {
        Api::Chat => (messages::convert(fields.require("messages")?)?, "messages"),
        Api::Completions => (vec![prompt(&fields)?], "prompt"),
    };
    if api == Api::Completions {
        parsed.turn.client_tools = Default::default();
        if parsed.turn.forced_function.take().is_some() {
            (parsed.turn.format, parsed.turn.schema) = Default::default();
        }
    }
    let options: Option<StreamOptions> = fields.get("stream_options")?;
    drop(fields);
    let (model, live, format) = (parsed.turn.agent.clone(), parsed.turn.live, parsed.turn.format);
    let reader = parsed.start(&caller, messages, param).await?;
    let turn_id = reader.turn_id();
    if !live {
        let encode = |turn| completion(api, turn_id, &model, turn);
        return Ok(respond::buffered(reader, format, encode).await);
    }
    let mut prefix = b"data: ".to_vec();
    write_prefix(&mut prefix, api, turn_id, &model, true);
    let include_usage = options.is_some_and(|options| options.include_usage == Some(true));
    let encoder = ChunkEncoder { api, prefix, role_sent: false, include_usage };
    Ok(respond::stream(reader, format, encoder, caller.snapshot.config.keep_alive, false).await)
}

fn prompt(fields: &Fields) -> Result<Message, Error> {
    let prompt = match fields.require("prompt")? {
        Value::Array(mut prompts) if prompts.len() == 1 => prompts.remove(0),
        prompt => prompt,
    };
    match prompt {
        Value::String(text) => Ok(Message::text(Role::User, text)),
        _ => Err(Error::invalid("prompt", "`prompt` must be one string, not tokens or a batch.")),
    }
}

/// Writes the JSON of a completion, or of one chunk of it, up to its first choice.
fn write_prefix(out: &mut Vec<u8>, api: Api, turn_id: TurnId, model: &str, is_chunk: bool) {
    let (kind, object) = match api {
        Api::Chat if is_chunk => ("chatcmpl", "chat.completion.chunk"),
        Api::Chat => ("chatcmpl", "chat.completion"),
        Api::Completions => ("cmpl", "text_completion"),
    };
    let (id, created) = (turn_id.uuid.simple(), turn_id.created);
    let _ = write!(out, r#"{{"id":"{kind}-{id}","object":"{object}","created":{created},"model":"#);
    json::write(out, model);
    out.extend(br#","choices":["#);
}

fn completion(api: Api, turn_id: TurnId, model: &str, turn: RenderedTurn) -> Response {
    let mut out = Vec::with_capacity(turn.answer.len() + 512);
    write_prefix(&mut out, api, turn_id, model, false);
    if api == Api::Chat {
        out.extend(br#"{"index":0,"message":{"role":"assistant","content":"#);
        let calls = tool_calls(&turn.needs);
        json::write(
            &mut out,
            &Some(&turn.answer).filter(|text| !text.is_empty() || calls.is_empty()),
        );
        if !calls.is_empty() {
            out.extend(br#","tool_calls":"#);
            json::write(&mut out, &calls);
        }
        let reasoning = turn.progress_before + &turn.progress_after;
        if !reasoning.is_empty() {
            out.extend(br#","reasoning_content":"#);
            json::write(&mut out, &reasoning);
        }
        out.extend(br#","refusal":null}"#);
    } else {
        out.extend(br#"{"index":0,"text":"#);
        json::write(&mut out, &turn.answer);
    }
    let reason = finish_reason(turn.truncated, &turn.needs);
    let _ = write!(out, r#","logprobs":null,"finish_reason":"{reason}"}}]"#);
    write_last_fields(&mut out, Some(turn.usage), &turn.needs);
    ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], out).into_response()
}

fn finish_reason(truncated: bool, needs: &[Need]) -> &'static str {
    match needs.first().and_then(Need::client_call) {
        Some(_) => "tool_calls",
        None if truncated => "length",
        None => "stop",
    }
}

fn tool_calls(needs: &[Need]) -> Vec<Value> {
    let calls = needs.iter().filter_map(Need::client_call).map(|call| {
        let function = json!({"name": call.name, "arguments": call.arguments});
        json!({"id": call.id, "type": "function", "function": function})
    });
    calls.collect()
}

/// Writes what follows the list of choices, and ends the object.
fn write_last_fields(out: &mut Vec<u8>, usage: Option<Usage>, needs: &[Need]) {
    if let Some(usage) = usage {
        let (Usage { input_tokens, output_tokens }, total) = (usage, usage.total());
        let _ = write!(
            out,
            r#","usage":{{"prompt_tokens":{input_tokens},"completion_tokens":{output_tokens},"total_tokens":{total}}}"#
        );
    }
    if let Some(needs) = Need::for_person(needs) {
        out.extend(br#","needs":"#);
        json::write(out, needs);
    }
    out.push(b'}');
}

struct ChunkEncoder {
    api: Api,
    /// What every chunk starts with.
    prefix: Vec<u8>,
    /// The role goes out once, with the first text: load testers time any choice as a token.
    role_sent: bool,
    include_usage: bool,
}

impl ChunkEncoder {
    /// Writes a chat chunk that sets one field of its `delta`.
    fn delta(&mut self, out: &mut Vec<u8>, field: &[u8], value: &(impl Serialize + ?Sized)) {
        out.extend(&self.prefix);
        out.extend(br#"{"index":0,"delta":{"#);
        if !std::mem::replace(&mut self.role_sent, true) {
            out.extend(br#""role":"assistant","#);
        }
        out.extend(field);
        json::write(out, value);
        out.extend(b"},\"finish_reason\":null}]}\n\n");
    }

    fn text_chunk(&self, out: &mut Vec<u8>, text: &str) {
        out.extend(&self.prefix);
        out.extend(br#"{"index":0,"text":"#);
        json::write(out, text);
        out.extend(b",\"logprobs\":null,\"finish_reason\":null}]}\n\n");
    }

    fn empty_choice(&self) -> &'static str {
        if self.api == Api::Chat { r#""delta":{}"# } else { r#""text":"","logprobs":null"# }
    }

    fn last_choice(&mut self, out: &mut Vec<u8>, end: &End) {
        for (index, mut call) in tool_calls(end.needs()).into_iter().enumerate() {
            call["index"] = index.into();
            self.delta(out, br#""tool_calls":"#, &[call]);
        }
        if self.api == Api::Chat && !self.role_sent {
            self.text(out, Text::Answer(""));
        }
        let empty = self.empty_choice();
        let reason = finish_reason(matches!(end, End::Truncated(_)), end.needs());
        out.extend(&self.prefix);
        let _ = write!(out, r#"{{"index":0,{empty},"finish_reason":"{reason}"}}]"#);
        write_last_fields(out, None, end.needs());
        out.extend(b"\n\n");
    }
}

impl StreamEncoder for ChunkEncoder {
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        match (self.api, text) {
            (Api::Chat, Text::Answer(text)) => self.delta(out, br#""content":"#, text),
            (Api::Chat, Text::Progress(text)) => self.delta(out, br#""reasoning_content":"#, text),
            (Api::Completions, Text::Answer(text)) => self.text_chunk(out, text),
            (Api::Completions, Text::Progress(_)) => {}
        }
    }

    /// An SSE comment would do for most clients, but LangChain's idle timer counts only chunks.
    /// Only a client that asks for the usage expects a chunk without a choice.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        out.extend(&self.prefix);
        if !self.include_usage {
            let _ = write!(out, r#"{{"index":0,{},"finish_reason":null}}"#, self.empty_choice());
        }
        out.extend(b"]}\n\n");
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, _: &TurnReader) {
        match end.usage() {
            Ok(usage) => {
                self.last_choice(out, &end);
                if self.include_usage {
                    out.extend(&self.prefix);
                    out.push(b']');
                    write_last_fields(out, Some(usage), end.needs());
                    out.extend(b"\n\n");
                }
            }
            Err(error) => {
                out.extend(b"data: ");
                json::write(out, &error_json(error));
                out.extend(b"\n\n");
            }
        }
        out.extend(b"data: [DONE]\n\n");
    }
}
