//! Converts OpenAI's messages and content parts to the gateway's own.

use serde::Deserialize;
use serde_json::Value;

use crate::turn::{Error, File, FileSource, Message, Part, Role, UPLOAD_SCHEME, own_call_id};

#[derive(Deserialize)]
#[serde(expecting = "an object with `role` and `content`")]
pub struct ChatMessage {
    role: WireRole,
    #[serde(default)]
    content: Value,
    tool_calls: Option<Vec<Value>>,
    function_call: Option<Value>,
    #[serde(default)]
    tool_call_id: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WireRole {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    Function,
}

/// A call that the gateway has made becomes a message of its own, as in the Responses API.
pub fn convert(wire: Vec<ChatMessage>) -> Result<Vec<Message>, Error> {
    let mut messages = Vec::with_capacity(wire.len());
    for (at, wire) in wire.into_iter().enumerate() {
        let (role, mut own_calls) = (wire.role.into(), Vec::new());
        let mut parts = content(wire.content, || format!("messages[{at}].content"))?;
        let calls = wire.tool_calls.into_iter().flatten();
        let calls = calls.map(|call| (call["function"].clone(), own_call_id(&call["id"])));
        for (function, id) in calls.chain(wire.function_call.map(|function| (function, None))) {
            match Message::tool_call(function, id) {
                own if own.call_id.is_some() => own_calls.push(own),
                other => parts.extend(other.parts),
            }
        }
        messages.push(match role {
            Role::Tool => tool_result(parts, &wire.tool_call_id),
            _ => Message::new(role, parts),
        });
        messages.append(&mut own_calls);
    }
    Ok(messages)
}

pub fn tool_result(parts: Vec<Part>, call_id: &Value) -> Message {
    let mut result = Message { call_id: own_call_id(call_id), ..Message::new(Role::Tool, parts) };
    // A blank message would not count, but an empty result answers its call.
    if result.call_id.is_some() && result.is_blank() {
        result.parts = vec![Part::Text("(no output)".into())];
    }
    result
}

/// Checks that there is something to answer. `param` is the field that the messages came from.
pub fn check(messages: &[Message], param: &str) -> Result<(), Error> {
    // An empty assistant message at the end is a placeholder for the answer.
    let is_turn_message = |message: &&Message| match message.role {
        Role::System => false,
        Role::Assistant => !message.is_blank(),
        Role::User | Role::Tool => true,
    };
    let mut system = messages.iter().filter(|message| message.role == Role::System);
    let problem = match messages.iter().rfind(is_turn_message) {
        _ if messages.is_empty() => format!("`{param}` is empty. Send at least one user message."),
        _ if system.any(|message| message.parts.iter().any(|part| part.as_text().is_none())) => {
            format!("A system message in `{param}` holds a file. Move it to a user message.")
        }
        None => format!("`{param}` holds no user message."),
        Some(last) if last.is_blank() => format!("The last message in `{param}` is empty."),
        Some(_) => return Ok(()),
    };
    Err(Error::invalid(param, problem))
}

impl From<WireRole> for Role {
    fn from(role: WireRole) -> Self {
        match role {
            WireRole::System | WireRole::Developer => Self::System,
            WireRole::User => Self::User,
            WireRole::Assistant => Self::Assistant,
            WireRole::Tool | WireRole::Function => Self::Tool,
        }
    }
}

/// A message's content, in the form of either API. `param` is its path in the request, for errors.
pub fn content(content: Value, param: impl Fn() -> String) -> Result<Vec<Part>, Error> {
    match content {
        Value::Null => Ok(Vec::new()),
        Value::String(text) => Ok(vec![Part::Text(text)]),
        Value::Array(parts) => {
            let invalid = |at, why: String| invalid_field(&format!("{}[{at}]", param()), &why);
            let convert_part = |(at, each)| part(each).map_err(|why| invalid(at, why)).transpose();
            parts.into_iter().enumerate().filter_map(convert_part).collect()
        }
        _ => Err(invalid_field(&param(), "must be a string or an array of parts")),
    }
}

fn part(mut wire: Value) -> Result<Option<Part>, String> {
    if let Value::String(text) = wire {
        return Ok(Some(Part::Text(text)));
    }
    let kind = take(&mut wire, "/type").unwrap_or_default();
    let content_fields = ["/file_data", "/file_url", "/image_url", "/file/file_data"];
    let has_content =
        content_fields.iter().any(|it| wire.pointer(it).is_some_and(|it| !it.is_null()));
    let mut field = |pointer: &str| {
        take(&mut wire, pointer).ok_or(format!("has no `{}`", pointer[1..].replace('/', ".")))
    };
    if let Ok(id) = field("/file_id").or_else(|_| field("/file/file_id"))
        && !has_content
    {
        let source = FileSource::Url(format!("{UPLOAD_SCHEME}{id}"));
        return Ok(Some(Part::File(File { name: Some(id), media_type: None, source })));
    }
    Ok(Some(match kind.as_str() {
        "text" | "input_text" | "output_text" | "" => Part::Text(field("/text")?),
        "refusal" => Part::Text(field("/refusal")?),
        "reasoning" | "thinking" => return Ok(None),
        "image_url" | "input_image" => {
            Part::File(by_url(field("/image_url/url").or_else(|_| field("/image_url"))?, None)?)
        }
        "input_file" => {
            let name = field("/filename").ok();
            Part::File(match field("/file_url") {
                Ok(url) => by_url(url, name)?,
                Err(_) => inline(field("/file_data")?, name)?,
            })
        }
        "input_audio" => {
            let media_type = Some(match field("/input_audio/format")?.as_str() {
                "mp3" => "audio/mpeg".into(),
                format => format!("audio/{format}"),
            });
            Part::File(File { media_type, ..inline(field("/input_audio/data")?, None)? })
        }
        "file" => {
            let data = field("/file/file_data")?;
            Part::File(inline(data, field("/file/filename").ok())?)
        }
        other => return Err(unsupported_type(other)),
    }))
}

pub fn invalid_field(param: &str, why: &str) -> Error {
    Error::invalid(param, format!("`{param}` {why}."))
}

pub fn unsupported_type(kind: &str) -> String {
    format!("has the type '{kind:.50}', which an agent cannot be sent")
}

fn take(value: &mut Value, pointer: &str) -> Option<String> {
    match value.pointer_mut(pointer)? {
        Value::String(text) => Some(std::mem::take(text)),
        _ => None,
    }
}

/// Base64, bare or in a data URL.
fn inline(data: String, name: Option<String>) -> Result<File, String> {
    if data.starts_with("data:") {
        return by_url(data, name);
    }
    Ok(File { media_type: name.as_deref().and_then(guess_type), name, source: base64(data)? })
}

fn by_url(mut url: String, name: Option<String>) -> Result<File, String> {
    let Some(rest) = url.strip_prefix("data:") else {
        let parsed = url::Url::parse(&url).map_err(|why| format!("has no valid URL: {why}"))?;
        let media_type = guess_type(name.as_deref().unwrap_or(parsed.path()));
        return Ok(File { name, media_type, source: FileSource::Url(url) });
    };
    let head = rest.split_once(',').map(|(head, _)| head);
    let head =
        head.filter(|head| head.ends_with(";base64")).ok_or("is a data URL without base64")?;
    let media_type = head.split(';').next().filter(|kind| !kind.is_empty()).map(str::to_owned);
    url.drain(.."data:,".len() + head.len());
    Ok(File { name, media_type, source: base64(url)? })
}

fn base64(mut text: String) -> Result<FileSource, String> {
    // The `base64` command wraps its lines.
    if text.bytes().any(|byte| byte.is_ascii_whitespace()) {
        text.retain(|c| !c.is_ascii_whitespace());
    }
    if text.is_empty() || !text.bytes().all(|b| b.is_ascii_alphanumeric() || b"+/=-_".contains(&b))
    {
        return Err("holds data that is not base64".into());
    }
    Ok(FileSource::Base64(text))
}

fn guess_type(name: &str) -> Option<String> {
    mime_guess::from_path(name).first_raw().map(str::to_owned)
}
