//! Anthropic's Messages API.

use reqwest::RequestBuilder;
use reqwest::header::HeaderValue;
use serde_json::{Value, json};

use super::api_format::*;
use crate::turn::{FileSource, Message, Part};

/// The API requires `max_tokens` and has no default.
const DEFAULT_MAX_TOKENS: u64 = 8192;
/// The field in which the input of a call is streamed, also for the provider's own tools.
const PARTIAL_INPUT: &str = "partial_json";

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

    fn request(&self, system: String, tools: Vec<Tool>, parameters: &Value) -> ModelRequest {
        // Claude refuses `temperature` together with `top_p`.
        let sampling = if parameters["temperature"].is_null() { "top_p" } else { "temperature" };
        let mut fields = pick_parameters(parameters, sampling);
        let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        let max_tokens = names.iter().find_map(|name| parameters[name].as_u64());
        fields.insert("max_tokens".into(), max_tokens.unwrap_or(DEFAULT_MAX_TOKENS).into());
        if let Some(stop) = parameters.get("stop") {
            let stops = if stop.is_array() { stop.clone() } else { json!([stop]) };
            fields.insert("stop_sequences".into(), stops);
        }
        if !system.is_empty() {
            fields.insert("system".into(), system.into());
        }
        if !tools.is_empty() {
            let tools = tools.into_iter().map(|Tool { name, description, schema }| {
                json!({"name": name, "description": description, "input_schema": schema})
            });
            fields.insert("tools".into(), tools.collect());
        }
        ModelRequest { fields, messages: Vec::new() }
    }

    fn apply_event<'a>(&self, event: &'a Value, response: &mut ModelResponse) -> TextDelta<'a> {
        let (block, delta) = (&event["content_block"], &event["delta"]);
        let index = event["index"].as_u64().unwrap_or_default();
        match str_or_empty(&event["type"]) {
            "message_start" => record_usage(&event["message"]["usage"], response),
            "message_delta" => {
                record_usage(&event["usage"], response);
                if let Some(reason) = delta["stop_reason"].as_str() {
                    response.stop_reason = Some(reason.into());
                }
            }
            "content_block_start" if block.is_object() => {
                response.blocks.insert(index, block.clone());
                if block["type"] == "tool_use" {
                    let [id, name] = ["id", "name"].map(|key| str_or_empty(&block[key]).into());
                    response.tool_calls.push(ToolCall {
                        index: Some(index),
                        id,
                        name,
                        ..ToolCall::default()
                    });
                }
                return text_of(block);
            }
            "content_block_delta" => {
                let block = response.blocks.entry(index).or_insert_with(|| json!({"type": "text"}));
                match response.tool_calls.iter_mut().rfind(|call| call.index == Some(index)) {
                    Some(call) => call.arguments += str_or_empty(&delta["partial_json"]),
                    None => add_to_block(block, delta),
                }
                return text_of(delta);
            }
            _ => {}
        }
        TextDelta::default()
    }

    fn message_of(&self, response: ModelResponse) -> Option<Value> {
        let ModelResponse { mut blocks, tool_calls, .. } = response;
        for (index, block) in &mut blocks {
            let streamed =
                block.as_object_mut().and_then(|block| block.shift_remove(PARTIAL_INPUT));
            if let Some(call) = tool_calls.iter().find(|call| call.index == Some(*index)) {
                block["input"] = call.input().unwrap_or_default().into();
            } else if let Some(input) = streamed.and_then(|json| json.as_str()?.parse().ok()) {
                block["input"] = input;
            }
        }
        // The API sends blank text blocks, but refuses to take them back.
        blocks.retain(|_, block| {
            block["type"] != "text" || !str_or_empty(&block["text"]).trim().is_empty()
        });
        message("assistant", blocks.into_values().collect())
    }

    fn result_messages(&self, results: Vec<ToolResult<'_>>) -> Vec<Value> {
        let block = |ToolResult { call_id: id, text, failed }| json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed});
        Vec::from_iter(message("user", results.into_iter().map(block).collect()))
    }

    fn require_tool(&self, name: Option<&str>) -> Value {
        name.map_or(json!({"type": "any"}), |name| json!({"type": "tool", "name": name}))
    }

    fn encode_message(&self, message: &Message) -> Value {
        let parts = message.parts.iter().map(encode_part);
        json!({"role": message.role.as_str(), "content": parts.collect::<Value>()})
    }
}

/// The API refuses a message without content.
fn message(role: &str, content: Vec<Value>) -> Option<Value> {
    (!content.is_empty()).then(|| json!({"role": role, "content": content}))
}

fn text_of(value: &Value) -> TextDelta<'_> {
    let [reasoning, text] = ["thinking", "text"].map(|key| str_or_empty(&value[key]).into());
    TextDelta { reasoning, text }
}

fn add_to_block(block: &mut Value, delta: &Value) {
    for key in ["text", "thinking", "signature", PARTIAL_INPUT] {
        if let Some(piece) = delta.get(key) {
            append(&mut block[key], piece);
        }
    }
    if let Some(citation) = delta.get("citation") {
        append(&mut block["citations"], &json!([citation]));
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

fn encode_part(part: &Part) -> Value {
    let Part::File(file) = part else { return json!({"type": "text", "text": part.content()}) };
    let source = match &file.source {
        FileSource::Base64(bytes) => {
            json!({"type": "base64", "media_type": file.media_type, "data": bytes})
        }
        FileSource::Url(url) => json!({"type": "url", "url": url}),
    };
    json!({"type": "image", "source": source})
}
