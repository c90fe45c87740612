//! The items of responses and conversations: their stored form, their messages, and their pages.

use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::channels::openai::messages::{
    WireRole, content, invalid_field, tool_result, unsupported_type,
};
use crate::responses::object::take_output;
use crate::responses::{MAX_ITEMS, ResponseStore, json_size, not_found, uuid_in};
use crate::turn::{Error, ErrorCode, Message, own_call_id};

/// References may make the gateway read this many times `limits.body`.
const MAX_READS_PER_BODY: usize = 4;
const PROVIDER_ITEMS: [&str; 6] = [
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "mcp_list_tools",
];

/// Checks the items of the field `param`, and brings them into their full form, with references
/// replaced by what they point to.
pub async fn read(store: &ResponseStore, given: Value, param: &str) -> Result<Vec<Value>, Error> {
    let given = match given {
        Value::Null => Vec::new(),
        Value::String(text) => vec![json!({"role": "user", "content": text})],
        Value::Array(items) => items,
        _ => return Err(invalid_field(param, "must be a string or an array of items")),
    };
    let (mut bytes, mut referenced) = (0, ReferencedItems::default());
    let mut items = Vec::with_capacity(given.len());
    for (at, mut item) in given.into_iter().enumerate() {
        let kind = item["type"].as_str();
        let is_reference =
            kind == Some("item_reference") || kind.is_none() && item["role"].is_null();
        if let Some(id) = item["id"].as_str().filter(|_| is_reference) {
            // Reasoning items are never sent to an agent, so they need not be looked up.
            if id.starts_with("rs_") {
                continue;
            }
            item = referenced.copy(store, id).await?;
        }
        bytes += json_size([&item]);
        if !store.fits(items.len() + 1, bytes.max(referenced.bytes / MAX_READS_PER_BODY)) {
            let message = format!(
                "`{param}` is over {MAX_ITEMS} items or `limits.body`, with what it refers to."
            );
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        message(item.clone(), || format!("{param}[{at}]"))?;
        if item["role"].is_string() {
            add_default_fields(&mut item);
        }
        if item["type"] != "reasoning" && item["status"].is_null() {
            item["status"] = "completed".into();
        }
        items.push(item);
    }
    Ok(items)
}

/// The records that one request's references have made the gateway read.
#[derive(Default)]
struct ReferencedItems {
    /// The items of the record that was read last.
    last: Vec<Value>,
    bytes: usize,
}

impl ReferencedItems {
    /// A copy of the item, without its id.
    async fn copy(&mut self, store: &ResponseStore, id: &str) -> Result<Value, Error> {
        let find = |items: &[Value]| items.iter().position(|item| item["id"] == id);
        if find(&self.last).is_none() {
            let owner = uuid_in(id).ok_or_else(|| not_found("item", id))?.simple();
            let (response, conversation) = (format!("resp_{owner}"), format!("conv_{owner}"));
            let found = store.build_on(&response).await?;
            self.last = match found.map(|mut found| take_output(&mut found.object)) {
                Some(output) if find(&output).is_some() => output,
                Some(_) => store.input(&response).await?,
                None => store.find_conversation(&conversation).await?.map_or(vec![], |c| c.items),
            };
            self.bytes += json_size(&self.last);
        }
        let mut item = self.last[find(&self.last).ok_or_else(|| not_found("item", id))?].clone();
        item["id"].take();
        Ok(item)
    }
}

fn add_default_fields(message: &mut Value) {
    message["type"] = "message".into();
    message["status"] = "completed".into();
    if message["content"].is_string() {
        let text = message["content"].take();
        message["content"] = match message["role"].as_str() {
            Some("assistant") => json!([{"type": "output_text", "text": text, "annotations": []}]),
            _ => json!([{"type": "input_text", "text": text}]),
        };
    }
    for part in message["content"].as_array_mut().into_iter().flatten() {
        match part["type"].as_str() {
            Some("output_text") if part["annotations"].is_null() => part["annotations"] = json!([]),
            Some("input_image") if part["detail"].is_null() => part["detail"] = "auto".into(),
            _ => {}
        }
    }
}

/// Gives an id to each item that has none, counting from `first`.
pub fn number(items: &mut [Value], owner: Uuid, first: usize) {
    for (item, n) in items.iter_mut().zip(first..).filter(|(item, _)| !item["id"].is_string()) {
        let kind = if item["type"] == "message" { "msg" } else { "item" };
        item["id"] = format!("{kind}_{}_{n}", owner.simple()).into();
    }
}

/// The messages of items that have been checked.
pub fn messages(items: Vec<Value>) -> Result<Vec<Message>, Error> {
    items.into_iter().filter_map(|item| message(item, || "input".into()).transpose()).collect()
}

/// `None` for an item that is never sent to an agent.
fn message(mut item: Value, param: impl Fn() -> String) -> Result<Option<Message>, Error> {
    let invalid = |why: &str| invalid_field(&param(), why);
    let fields = item.as_object_mut().ok_or_else(|| invalid("must be an object"))?;
    let mut take = |name| fields.get_mut(name).map(Value::take).unwrap_or_default();
    let kind = take("type");
    Ok(Some(match kind.as_str().unwrap_or("message") {
        "reasoning" => return Ok(None),
        // What another provider's own tools have done shows in the answers that follow.
        kind if PROVIDER_ITEMS.contains(&kind) => return Ok(None),
        "message" => {
            let role = WireRole::deserialize(take("role"));
            let role =
                role.map_err(|_| invalid("needs the role user, assistant, system or developer"))?;
            Message::new(role.into(), content(take("content"), || format!("{}.content", param()))?)
        }
        "function_call_output" => tool_result(
            content(take("output"), || format!("{}.output", param()))?,
            &take("call_id"),
        ),
        "function_call" => {
            let function = json!({"name": take("name"), "arguments": take("arguments")});
            Message::tool_call(function, own_call_id(&take("call_id")))
        }
        other => return Err(invalid(&unsupported_type(other))),
    }))
}
