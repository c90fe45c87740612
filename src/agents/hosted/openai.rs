//! OpenAI's Chat Completions, as its many imitators serve it too.

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use uuid::Uuid;

use super::prompt::Prompt;
use super::step::{Format, Request, Said, Step, Tool, ToolCall, ToolResult, pick, text};
use crate::turn::{FileSource, Message, Part, Usage};

const PASSED_ON: &str = "temperature top_p max_tokens max_completion_tokens stop seed \
                         frequency_penalty presence_penalty reasoning_effort response_format";

pub struct OpenAi;

impl Format for OpenAi {
    fn name(&self) -> &'static str {
        "OpenAI"
    }

    fn paths(&self, _: &str) -> [&'static str; 2] {
        ["/chat/completions", "/models"]
    }

    fn sign(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        key.into_iter().fold(request, RequestBuilder::bearer_auth)
    }

    fn request(&self, prompt: Prompt, tools: Vec<Tool>, given: &Value) -> Request {
        let mut fields = pick(given, PASSED_ON);
        if let Some(most) = given.get("max_output_tokens") {
            fields.insert("max_completion_tokens".into(), most.clone());
        }
        fields.insert("stream_options".into(), json!({"include_usage": true}));
        if !tools.is_empty() {
            let tools = tools.into_iter().map(|Tool { name, description, schema }| {
                let tool = json!({"name": name, "description": description, "parameters": schema});
                json!({"type": "function", "function": tool})
            });
            fields.insert("tools".into(), tools.collect());
        }
        let system = Some(prompt.system).filter(|system| !system.is_empty());
        let system = system.map(|system| json!({"role": "system", "content": system}));
        let messages = system.into_iter().chain(prompt.messages.iter().map(message));
        Request { fields, messages: messages.collect() }
    }

    fn read<'a>(&self, event: &'a Value, step: &mut Step) -> Said<'a> {
        let tokens = |name: &str| event["usage"][name].as_u64();
        if let Some(counts) = tokens("prompt_tokens").zip(tokens("completion_tokens")) {
            step.usage = Some(Usage { input_tokens: counts.0, output_tokens: counts.1 });
        }
        let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            step.stop_reason = Some(reason.into());
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            add_to_call(piece, &mut step.calls);
            if step.check_calls().is_err() {
                break;
            }
        }
        let either = |one: &str, other: &str| match text(&delta[one]) {
            "" => text(&delta[other]),
            text => text,
        };
        Said {
            thought: either("reasoning_content", "reasoning"),
            text: either("content", "refusal"),
        }
    }

    fn follow_up(&self, step: Step, results: Vec<ToolResult>) -> Vec<Value> {
        let calls = step.calls.iter().map(|call| {
            // Some servers refuse a history with arguments that do not parse.
            let arguments = Value::Object(call.input().unwrap_or_default()).to_string();
            let function = json!({"name": call.name, "arguments": arguments});
            json!({"id": call.id, "type": "function", "function": function})
        });
        let calls: Value = calls.collect();
        let asked = json!({"role": "assistant", "content": step.text, "tool_calls": calls});
        let results = step.calls.iter().zip(results).map(|(call, result)| {
            json!({"role": "tool", "tool_call_id": call.id, "content": result.text})
        });
        [asked].into_iter().chain(results).collect()
    }
}

/// Some servers give every call the same index, or none, and some give no id.
fn add_to_call(piece: &Value, calls: &mut Vec<ToolCall>) {
    let (index, id, function) = (piece["index"].as_u64(), text(&piece["id"]), &piece["function"]);
    let is_it = |call: &&mut ToolCall| call.index == index && (id.is_empty() || id == call.id);
    let (name, arguments) = (text(&function["name"]), text(&function["arguments"]));
    match calls.iter_mut().rfind(is_it) {
        Some(call) => {
            call.arguments += arguments;
            if call.name.is_empty() {
                call.name = name.into();
            }
        }
        None => {
            let id = if id.is_empty() { Uuid::new_v4().simple().to_string() } else { id.into() };
            calls.push(ToolCall { index, id, name: name.into(), arguments: arguments.into() });
        }
    }
}

fn message(message: &Message) -> Value {
    let part = |part: &Part| match part {
        Part::File(file) => {
            let url = match (&file.source, file.media_type.as_deref().unwrap_or_default()) {
                (FileSource::Base64(bytes), kind) => format!("data:{kind};base64,{bytes}"),
                (FileSource::Url(url), _) => url.clone(),
            };
            json!({"type": "image_url", "image_url": {"url": url}})
        }
        other => json!({"type": "text", "text": other.content()}),
    };
    // Not every server takes a list of parts.
    let content = match message.parts.iter().any(|part| matches!(part, Part::File(_))) {
        true => message.parts.iter().map(part).collect(),
        false => json!(message.parts.iter().map(Part::content).collect::<Vec<_>>().join("\n")),
    };
    json!({"role": message.role.as_str(), "content": content})
}
