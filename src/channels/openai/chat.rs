//! `POST /v1/chat/completions`, and `/v1/completions`, which differs only in its choices.

use std::io::Write;

use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;

use super::messages;
use super::request::OpenAiRequest;
use crate::channels::body::Fields;
use crate::channels::errors::error_json;
use crate::channels::respond::{self, Frames};
use crate::gateway::Caller;
use crate::json;
use crate::turn::{
    End, Error, Message, OutputMode, RenderedTurn, Role, Text, TurnId, TurnReader, Usage,
};

#[derive(Clone, Copy, PartialEq)]
enum Api {
    Chat,
    Completions,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct StreamOptions {
    include_usage: Option<bool>,
}

pub async fn chat(caller: Caller, request: Request) -> Result<Response, Error> {
    serve(&caller, request, Api::Chat).await
}

pub async fn complete(caller: Caller, request: Request) -> Result<Response, Error> {
    serve(&caller, request, Api::Completions).await
}

async fn serve(caller: &Caller, request: Request, api: Api) -> Result<Response, Error> {
    let (ask, fields) = OpenAiRequest::read(caller, request).await?;
    let (messages, param) = match api {
        Api::Chat => (messages::convert(fields.require("messages")?)?, "messages"),
        Api::Completions => (vec![prompt(&fields)?], "prompt"),
    };
    let options: Option<StreamOptions> = fields.get("stream_options")?;
    drop(fields);
    let (model, OutputMode { live, format }) = (ask.turn.agent.clone(), ask.turn.reading);
    let reply = ask.start(caller, messages, param).await?;
    let head = Head { api, turn_id: reply.turn_id(), model };
    Ok(if live {
        let include_usage = options.is_some_and(|options| options.include_usage == Some(true));
        respond::stream(
            reply,
            format,
            Chunks::new(&head, include_usage),
            caller.snapshot.config.keep_alive,
            false,
        )
        .await
    } else {
        respond::whole(reply, format, |completed| head.completion(completed)).await
    })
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

struct Head {
    api: Api,
    turn_id: TurnId,
    model: String,
}

impl Head {
    /// The reply's JSON, up to its first choice.
    fn write(&self, out: &mut Vec<u8>, chunk: bool) {
        let (prefix, object) = match self.api {
            Api::Chat => {
                ("chatcmpl", if chunk { "chat.completion.chunk" } else { "chat.completion" })
            }
            Api::Completions => ("cmpl", "text_completion"),
        };
        let (id, created) = (self.turn_id.uuid.simple(), self.turn_id.created);
        let _ = write!(
            out,
            r#"{{"id":"{prefix}-{id}","object":"{object}","created":{created},"model":"#
        );
        json::write(out, &self.model);
        out.extend(br#","choices":["#);
    }

    fn completion(
        &self,
        RenderedTurn { progress_before: before, answer, progress_after: after, usage, .. }: RenderedTurn,
    ) -> impl IntoResponse + use<> {
        let mut out = Vec::with_capacity(answer.len() + 512);
        self.write(&mut out, false);
        if self.api == Api::Chat {
            out.extend(br#"{"index":0,"message":{"role":"assistant","content":"#);
            json::write(&mut out, &answer);
            if !before.is_empty() || !after.is_empty() {
                out.extend(br#","reasoning_content":"#);
                json::write(&mut out, &(before + &after));
            }
            out.extend(br#","refusal":null}"#);
        } else {
            out.extend(br#"{"index":0,"text":"#);
            json::write(&mut out, &answer);
        }
        out.extend(br#","logprobs":null,"finish_reason":"stop"}"#);
        write_usage(&mut out, usage);
        ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], out)
    }
}

/// Closes the choices, and the object.
fn write_usage(out: &mut Vec<u8>, usage: Usage) {
    let (Usage { input_tokens, output_tokens }, total) = (usage, usage.total());
    let _ = write!(
        out,
        r#"],"usage":{{"prompt_tokens":{input_tokens},"completion_tokens":{output_tokens},"total_tokens":{total}}}}}"#
    );
}

struct Chunks {
    api: Api,
    /// What every chunk starts with.
    head: Vec<u8>,
    /// The role goes out once, with the first text: load testers time any choice as a token.
    role_sent: bool,
    include_usage: bool,
}

impl Chunks {
    fn new(head: &Head, include_usage: bool) -> Self {
        let mut start = b"data: ".to_vec();
        head.write(&mut start, true);
        Self { api: head.api, head: start, role_sent: false, include_usage }
    }

    fn delta(&mut self, out: &mut Vec<u8>, field: &[u8], text: &str) {
        out.extend(&self.head);
        out.extend(br#"{"index":0,"delta":{"#);
        if !std::mem::replace(&mut self.role_sent, true) {
            out.extend(br#""role":"assistant","#);
        }
        out.extend(field);
        json::write(out, text);
        out.extend(b"},\"finish_reason\":null}]}\n\n");
    }

    fn plain(&self, out: &mut Vec<u8>, text: &str, finish_reason: Option<&str>) {
        out.extend(&self.head);
        out.extend(br#"{"index":0,"text":"#);
        json::write(out, text);
        out.extend(br#","logprobs":null,"finish_reason":"#);
        json::write(out, &finish_reason);
        out.extend(b"}]}\n\n");
    }

    fn stop(&mut self, out: &mut Vec<u8>) {
        if self.api == Api::Completions {
            return self.plain(out, "", Some("stop"));
        }
        if !self.role_sent {
            self.text(out, Text::Answer(""));
        }
        out.extend(&self.head);
        out.extend(b"{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n");
    }
}

impl Frames for Chunks {
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        match (self.api, text) {
            (Api::Chat, Text::Answer(text)) => self.delta(out, br#""content":"#, text),
            (Api::Chat, Text::Progress(text)) => self.delta(out, br#""reasoning_content":"#, text),
            (Api::Completions, Text::Answer(text)) => self.plain(out, text, None),
            (Api::Completions, Text::Progress(_)) => {}
        }
    }

    /// A comment would do for most clients, but LangChain's idle timer counts only chunks.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        out.extend(&self.head);
        out.extend(b"]}\n\n");
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, _: &TurnReader) {
        match end.usage() {
            Ok(usage) => {
                self.stop(out);
                if self.include_usage {
                    out.extend(&self.head);
                    write_usage(out, usage);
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
