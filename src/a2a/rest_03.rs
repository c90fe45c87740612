//! The REST binding of A2A 0.3, which is 1.0's but for its paths, its parts and its errors.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::codes::{INTERNAL, INVALID_PARAMS, TASK_NOT_FOUND, UNSUPPORTED_OPERATION};
use crate::turn::{FileSource, Part};

/// The Python SDK, which most such servers run on, puts a file's base64 into base64 again.
pub fn encode_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({ "text": text }),
        Part::Data(data) if data.is_object() => json!({"data": {"data": data}}),
        Part::Data(data) => json!({"data": {"data": {"value": data}}}),
        Part::File(file) => {
            let (key, content) = match &file.source {
                FileSource::Base64(bytes) => ("fileWithBytes", BASE64_STANDARD.encode(bytes)),
                FileSource::Url(url) => ("fileWithUri", url.clone()),
            };
            json!({"file": {key: content, "mimeType": file.media_type, "name": file.name}})
        }
    }
}

/// A response or an event with this HTTP status, in the form of 1.0. `None` if it is not JSON.
pub fn rest_03_as_v1(status: u16, json: &str) -> Option<String> {
    let mut value: Value = serde_json::from_str(json).ok()?;
    let message = value["message"].as_str().unwrap_or_default();
    let code = match status {
        _ if message.is_empty() => None,
        404 if message.to_lowercase().contains("task") => Some(TASK_NOT_FOUND),
        400 | 422 => Some(INVALID_PARAMS),
        500 => Some(INTERNAL),
        501 => Some(UNSUPPORTED_OPERATION),
        _ => None,
    };
    if let Some(code) = code {
        return Some(json!({"error": {"code": code, "message": message}}).to_string());
    }
    convert(&mut value);
    Some(value.to_string())
}

fn convert(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(convert),
        Value::Object(fields) => {
            let parts = fields.shift_remove("content").or_else(|| fields.shift_remove("parts"));
            fields
                .iter_mut()
                .filter(|(key, _)| *key != "metadata")
                .for_each(|(_, inner)| convert(inner));
            if let Some(Value::Array(parts)) = parts {
                fields.insert("parts".into(), parts.into_iter().map(convert_part).collect());
            }
        }
        _ => {}
    }
}

fn convert_part(mut part: Value) -> Value {
    if let Some(data) = part.get_mut("data") {
        *data = data.get_mut("data").map_or(json!({}), Value::take);
    }
    if let Some(Value::Object(file)) = part.get_mut("file") {
        file.extend(file.get("fileWithUri").map(|uri| ("uri".into(), uri.clone())));
        if let Some(Value::String(bytes)) = file.shift_remove("fileWithBytes") {
            let inner = BASE64_STANDARD
                .decode(&bytes)
                .ok()
                .filter(|inner| BASE64_STANDARD.decode(inner).is_ok());
            let inner = inner.and_then(|inner| String::from_utf8(inner).ok());
            file.insert("bytes".into(), inner.unwrap_or(bytes).into());
        }
    }
    part
}
