//! Anthropic's Messages API.

use reqwest::RequestBuilder;
use reqwest::header::HeaderValue;
use serde_json::{Value, json};

use super::prompt::Prompt;
use super::step::{Format, Request, Said, Step, Tool, ToolCall, ToolResult, pick, text};
use crate::turn::{FileSource, Message, Part};

/// The API has no default of its own.
const MAX_TOKENS: u64 = 8192;

pub struct Anthropic;

impl Format for Anthropic {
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

    fn sign(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let request = request.header("anthropic-version", "2023-06-01");
        let Some(Ok(mut key)) = key.map(HeaderValue::from_str) else { return request };
        key.set_sensitive(true);
        request.header("x-api-key", key)
    }

    fn request(&self, prompt: Prompt, tools: Vec<Tool>, given: &Value) -> Request {
        // Newer models refuse the two together.
        let sampling = if given["temperature"].is_null() { "top_p" } else { "temperature" };
        let mut fields = pick(given, sampling);
        let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        let most = names.iter().find_map(|name| given[name].as_u64());
        fields.insert("max_tokens".into(), most.unwrap_or(MAX_TOKENS).into());
        if let Some(stop) = given.get("stop") {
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
        Request { fields, messages: prompt.messages.iter().map(message).collect() }
    }

    fn read<'a>(&self, event: &'a Value, step: &mut Step) -> Said<'a> {
        let (block, delta) = (&event["content_block"], &event["delta"]);
        let index = event["index"].as_u64();
        match (text(&event["type"]), text(&block["type"])) {
            ("message_start", _) => count(&event["message"]["usage"], step),
            ("message_delta", _) => {
                count(&event["usage"], step);
                if let Some(reason) = delta["stop_reason"].as_str() {
                    step.stop_reason = Some(reason.into());
                }
            }
            ("content_block_start", "tool_use") => {
                let (id, name) = (text(&block["id"]).into(), text(&block["name"]).into());
                step.calls.push(ToolCall { index, id, name, arguments: String::new() });
            }
            ("content_block_start", "thinking" | "redacted_thinking") => {
                step.thinking.push(block.clone());
            }
            ("content_block_start", "text") => {
                return Said { thought: "", text: text(&block["text"]) };
            }
            ("content_block_delta", _) => {
                if let Some(call) = step.calls.iter_mut().find(|call| call.index == index) {
                    call.arguments += text(&delta["partial_json"]);
                }
                for key in ["thinking", "signature"] {
                    if let Some((block, more)) = step.thinking.last_mut().zip(delta.get(key)) {
                        match &mut block[key] {
                            Value::String(so_far) => *so_far += text(more),
                            unset => *unset = more.clone(),
                        }
                    }
                }
                return Said { thought: text(&delta["thinking"]), text: text(&delta["text"]) };
            }
            _ => {}
        }
        Said::default()
    }

    fn follow_up(&self, step: Step, results: Vec<ToolResult>) -> Vec<Value> {
        let mut asked = step.thinking;
        if !step.text.trim().is_empty() {
            asked.push(json!({"type": "text", "text": step.text}));
        }
        asked.extend(step.calls.iter().map(|call| {
            let input = call.input().unwrap_or_default();
            json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
        }));
        let results = step.calls.iter().zip(results).map(|(call, ToolResult { text, failed })| {
            json!({"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": failed})
        });
        vec![
            json!({"role": "assistant", "content": asked}),
            json!({"role": "user", "content": results.collect::<Value>()}),
        ]
    }
}

/// Counts are totals so far, and an event may leave any out. Cached input is counted apart.
fn count(counts: &Value, step: &mut Step) {
    if counts.is_object() {
        let usage = step.usage.get_or_insert_default();
        let names = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
        let input = names.iter().filter_map(|name| counts[name].as_u64());
        usage.input_tokens = usage.input_tokens.max(input.fold(0, u64::saturating_add));
        usage.output_tokens = counts["output_tokens"].as_u64().unwrap_or(usage.output_tokens);
    }
}

fn message(message: &Message) -> Value {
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
