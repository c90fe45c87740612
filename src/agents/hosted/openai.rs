//! OpenAI's Chat Completions API, which many other providers also serve.

use reqwest::RequestBuilder;
use serde_json::{Value, json};
use uuid::Uuid;

use super::api_format::*;
use super::prompt::Prompt;
use crate::turn::{FileSource, Message, Part, Usage};

const FORWARDED_PARAMETERS: &str = "temperature top_p max_tokens max_completion_tokens stop seed \
    frequency_penalty presence_penalty reasoning_effort response_format";

pub struct OpenAi;

impl ApiFormat for OpenAi {
    fn name(&self) -> &'static str {
        "OpenAI"
    }

    fn paths(&self, _: &str) -> [&'static str; 2] {
        ["/chat/completions", "/models"]
    }

    fn authorize(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        key.into_iter().fold(request, RequestBuilder::bearer_auth)
    }

    fn request(&self, prompt: Prompt, tools: Vec<Tool>, parameters: &Value) -> ModelRequest {
        let mut fields = pick_parameters(parameters, FORWARDED_PARAMETERS);
        if let Some(max_tokens) = parameters.get("max_output_tokens") {
            fields.insert("max_completion_tokens".into(), max_tokens.clone());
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
        let messages = system.into_iter().chain(prompt.messages.iter().map(encode_message));
        ModelRequest { fields, messages: messages.collect() }
    }

    fn apply_event<'a>(&self, event: &'a Value, response: &mut ModelResponse) -> TextDelta<'a> {
        let tokens = |name: &str| event["usage"][name].as_u64();
        if let Some(counts) = tokens("prompt_tokens").zip(tokens("completion_tokens")) {
            response.usage = Some(Usage { input_tokens: counts.0, output_tokens: counts.1 });
        }
        let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            response.stop_reason = Some(reason.into());
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            merge_tool_call(piece, &mut response.tool_calls);
            if response.check_tool_call_count().is_err() {
                break;
            }
        }
        let first_non_empty = |first: &str, other: &str| match str_or_empty(&delta[first]) {
            "" => str_or_empty(&delta[other]),
            found => found,
        };
        let reasoning = first_non_empty("reasoning_content", "reasoning");
        TextDelta { reasoning, text: first_non_empty("content", "refusal") }
    }

    fn tool_messages(&self, response: ModelResponse, results: Vec<ToolResult>) -> Vec<Value> {
        let tool_calls = response.tool_calls.iter().map(|call| {
            // Some servers refuse a history with arguments that do not parse.
            let arguments = Value::Object(call.input().unwrap_or_default()).to_string();
            let function = json!({"name": call.name, "arguments": arguments});
            json!({"id": call.id, "type": "function", "function": function})
        });
        let tool_calls: Value = tool_calls.collect();
        let assistant_message =
            json!({"role": "assistant", "content": response.text, "tool_calls": tool_calls});
        let results = response.tool_calls.iter().zip(results).map(|(call, result)| {
            json!({"role": "tool", "tool_call_id": call.id, "content": result.text})
        });
        [assistant_message].into_iter().chain(results).collect()
    }
}

/// Merges a streamed piece into its call. Some servers send one index for all, no index, or no id.
fn merge_tool_call(piece: &Value, tool_calls: &mut Vec<ToolCall>) {
    let (index, id, function) =
        (piece["index"].as_u64(), str_or_empty(&piece["id"]), &piece["function"]);
    let is_same = |call: &&mut ToolCall| call.index == index && (id.is_empty() || id == call.id);
    let (name, arguments) = (str_or_empty(&function["name"]), str_or_empty(&function["arguments"]));
    match tool_calls.iter_mut().rfind(is_same) {
        Some(call) => {
            call.arguments += arguments;
            if call.name.is_empty() {
                call.name = name.into();
            }
        }
        None => {
            let id = if id.is_empty() { Uuid::new_v4().simple().to_string() } else { id.into() };
            tool_calls.push(ToolCall { index, id, name: name.into(), arguments: arguments.into() });
        }
    }
}

fn encode_message(message: &Message) -> Value {
    let part = |part: &Part| match part {
        Part::File(file) => {
            let media_type = file.media_type.as_deref().unwrap_or_default();
            let url = match &file.source {
                FileSource::Base64(bytes) => format!("data:{media_type};base64,{bytes}"),
                FileSource::Url(url) => url.clone(),
            };
            json!({"type": "image_url", "image_url": {"url": url}})
        }
        other => json!({"type": "text", "text": other.content()}),
    };
    // Not every server accepts a list of parts, so a message without files is sent as a string.
    let content = match message.parts.iter().any(|part| matches!(part, Part::File(_))) {
        true => message.parts.iter().map(part).collect(),
        false => json!(message.parts.iter().map(Part::content).collect::<Vec<_>>().join("\n")),
    };
    json!({"role": message.role.as_str(), "content": content})
}
