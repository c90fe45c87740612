//! Anthropic's Messages API.

use reqwest::RequestBuilder;
use reqwest::header::HeaderValue;
use serde_json::{Value, json};

use super::api_format::*;
use super::prompt::Prompt;
use crate::turn::{FileSource, Message, Part};

/// The API requires `max_tokens` and has no default.
const DEFAULT_MAX_TOKENS: u64 = 8192;

pub struct Anthropic;

impl ApiFormat for Anthropic {
    fn name(&self) -> &'static str {
        "Anthropic"
    }

    fn paths(&self, base: &str) -> [&'static str; 2] {
        if base.ends_with("/v1") {
            ["/messages", "/models"]
        } else {
            ["/v1/messages", "/v1/models"]
        }
    }

    fn authorize(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let request = request.header("anthropic-version", "2023-06-01");
        let Some(Ok(mut key)) = key.map(HeaderValue::from_str) else { return request };
        key.set_sensitive(true);
        request.header("x-api-key", key)
    }

    fn request(&self, prompt: Prompt, tools: Vec<Tool>, parameters: &Value) -> ModelRequest {
        // Newer models refuse `temperature` together with `top_p`.
        let sampling = if parameters["temperature"].is_null() { "top_p" } else { "temperature" };
        let mut fields = pick_parameters(parameters, sampling);
        let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        let max_tokens = names.iter().find_map(|name| parameters[name].as_u64());
        fields.insert("max_tokens".into(), max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).into());
        if let Some(stop) = parameters.get("stop") {
            let stops = if stop.is_array() { stop.clone() } else { json!([stop]) };
            fields.insert("stop_sequences".into(), stops);
        }
        if !prompt.system.is_empty() {
            fields.insert("system".into(), prompt.system.into());
        }
        if !tools.is_empty() {
            let tools = tools.into_iter().map(|Tool { name, description, schema }| {
                json!({"name": name, "description": description, "input_schema": schema})
            });
            fields.insert("tools".into(), tools.collect());
        }
        ModelRequest { fields, messages: prompt.messages.iter().map(encode_message).collect() }
    }

    fn apply_event<'a>(&self, event: &'a Value, response: &mut ModelResponse) -> TextDelta<'a> {
        let (block, delta) = (&event["content_block"], &event["delta"]);
        let index = event["index"].as_u64();
        match (str_or_empty(&event["type"]), str_or_empty(&block["type"])) {
            ("message_start", _) => record_usage(&event["message"]["usage"], response),
            ("message_delta", _) => {
                record_usage(&event["usage"], response);
                if let Some(reason) = delta["stop_reason"].as_str() {
                    response.stop_reason = Some(reason.into());
                }
            }
            ("content_block_start", "tool_use") => {
                let [id, name] = ["id", "name"].map(|key| str_or_empty(&block[key]).into());
                response.tool_calls.push(ToolCall { index, id, name, arguments: String::new() });
            }
            ("content_block_start", "thinking" | "redacted_thinking") => {
                response.thinking_blocks.push(block.clone());
            }
            ("content_block_start", "text") => {
                return TextDelta { reasoning: "", text: str_or_empty(&block["text"]) };
            }
            ("content_block_delta", _) => {
                let ModelResponse { tool_calls, thinking_blocks, .. } = response;
                if let Some(call) = tool_calls.iter_mut().find(|call| call.index == index) {
                    call.arguments += str_or_empty(&delta["partial_json"]);
                }
                for key in ["thinking", "signature"] {
                    if let Some((block, addition)) = thinking_blocks.last_mut().zip(delta.get(key))
                    {
                        match &mut block[key] {
                            Value::String(existing) => *existing += str_or_empty(addition),
                            unset => *unset = addition.clone(),
                        }
                    }
                }
                let [reasoning, text] = [&delta["thinking"], &delta["text"]].map(str_or_empty);
                return TextDelta { reasoning, text };
            }
            _ => {}
        }
        TextDelta::default()
    }

    fn tool_messages(&self, response: ModelResponse, results: Vec<ToolResult>) -> Vec<Value> {
        let mut assistant_blocks = response.thinking_blocks;
        if !response.text.trim().is_empty() {
            assistant_blocks.push(json!({"type": "text", "text": response.text}));
        }
        assistant_blocks.extend(response.tool_calls.iter().map(|call| {
            let input = call.input().unwrap_or_default();
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
        }));
        let results = response.tool_calls.iter().zip(results).map(|(call, result)| {
            let (id, ToolResult { text, failed }) = (&call.id, result);
            json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed})
        });
        vec![
            json!({"role": "assistant", "content": assistant_blocks}),
            json!({"role": "user", "content": results.collect::<Value>()}),
        ]
    }
}

/// Counts are running totals, and an event may omit any. `input_tokens` leaves out cached input.
fn record_usage(counts: &Value, response: &mut ModelResponse) {
    if counts.is_object() {
        let usage = response.usage.get_or_insert_default();
        let names = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
        let input = names.iter().filter_map(|name| counts[name].as_u64());
        usage.input_tokens = usage.input_tokens.max(input.fold(0, u64::saturating_add));
        usage.output_tokens = counts["output_tokens"].as_u64().unwrap_or(usage.output_tokens);
    }
}

fn encode_message(message: &Message) -> Value {
    let parts = message.parts.iter().map(|part| match part {
        Part::File(file) => {
            let source = match &file.source {
                FileSource::Base64(bytes) => {
                    json!({"type": "base64", "media_type": file.media_type, "data": bytes})
                }
                FileSource::Url(url) => json!({"type": "url", "url": url}),
            };
            json!({"type": "image", "source": source})
        }
        other => json!({"type": "text", "text": other.content()}),
    });
    json!({"role": message.role.as_str(), "content": parts.collect::<Value>()})
}
