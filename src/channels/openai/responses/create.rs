//! `POST /v1/responses`: reads a turn's history, runs the turn, and stores the result.

use axum::Json;
use axum::extract::Request;
use axum::response::Response;
use serde_json::{Value, json};

use super::events::ResponseEncoder;
use super::{chain, current_object, items};
use crate::channels::body::Fields;
use crate::channels::openai::request::OpenAiRequest;
use crate::channels::respond;
use crate::gateway::{AliasRecord, Caller, TurnRequest};
use crate::responses::PendingResponse;
use crate::responses::object::{self, IN_PROGRESS};
use crate::stored::{ChainSummary, StoredResponse};
use crate::turn::{Error, Message, Role, SessionHint};

pub async fn create(caller: Caller, request: Request) -> Result<Response, Error> {
    let (mut parsed, fields) = OpenAiRequest::read(&caller, request).await?;
    let (responses, config) = (caller.responses(), &caller.snapshot.config);
    let (store, background) = (fields.get("store")? != Some(false), fields.flag("background")?);
    if background && !store {
        return Err(Error::invalid("store", "A `background` response must be stored."));
    }
    let TurnRequest { id: turn_id, live, format, .. } = parsed.turn;
    let mut input = items::read(&responses, fields.value("input")?, "input").await?;
    items::number(&mut input, turn_id.uuid, 0);
    let conversation = conversation_id(&fields)?;
    let (mut added_before, mut summary) = (0, ChainSummary::new(turn_id.uuid));
    let earlier = match (fields.get::<String>("previous_response_id")?, &conversation) {
        (Some(_), Some(_)) => {
            let message = "`previous_response_id` and `conversation` cannot be used together.";
            return Err(Error::invalid("conversation", message));
        }
        (Some(id), None) => {
            let max_items = config.limits.messages.saturating_sub(input.len());
            let messages;
            (messages, summary) = chain::read(&caller, &id, &mut parsed.turn, max_items).await?;
            messages
        }
        (None, Some(id)) => {
            let stored = responses.conversation(id).await?;
            responses.check_room(&stored.items, &input)?;
            parsed.turn.session = SessionHint::Stored(stored.session);
            added_before = stored.added;
            items::messages(stored.items)?
        }
        (None, None) => Vec::new(),
    };
    if input.is_empty() && conversation.is_none() {
        return Err(Error::invalid("input", "`input` is missing or empty."));
    }
    let instructions = fields.get::<String>("instructions")?;
    let mut messages = Vec::from_iter(instructions.map(|text| Message::text(Role::System, text)));
    messages.extend(earlier.into_iter().chain(items::messages(input.clone())?));
    let mut object = new_object(&fields, conversation.as_deref(), store)?;
    if parsed.turn.forced_function.is_some()
        || !parsed.turn.client_tools.tools.is_empty()
            && caller.find(&parsed.turn.agent)?.config.client_tools
    {
        object["tools"] = fields.value("tools")?;
        object["tool_choice"] = fields.get("tool_choice")?.unwrap_or("auto".into());
        object["parallel_tool_calls"] = true.into();
    }
    drop(fields);
    object::set_id(&mut object, turn_id);
    let (session, renewed, chain, stream) = (None, None, Some(summary), background.then(Vec::new));
    let response =
        StoredResponse { turn_id, object: object.clone(), session, renewed, chain, stream };
    parsed.turn.detached = background;
    let continues = messages.last().is_some_and(|last| last.role == Role::Assistant);
    let conversation = conversation.filter(|_| parsed.background_task(&messages).is_none());
    let pending = PendingResponse { response, input, conversation, added_before, continues };
    parsed.turn.alias_record = Some(Box::new(AliasRecord::Response(pending)));

    let mut reader = parsed.start(&caller, messages, "input").await?;
    // A repeated request gets the id of the first.
    let turn_id = reader.turn_id();
    object::set_id(&mut object, turn_id);
    Ok(if live {
        let encoder = ResponseEncoder::new(object, turn_id, None);
        respond::stream(reader, format, encoder, config.keep_alive, background).await
    } else if background {
        reader.wait_for_session().await;
        reader.mark_collected();
        let object = current_object(&caller, object["id"].as_str().unwrap_or_default()).await;
        // If the response could not be stored, the turn has the reason.
        let object = object.map_err(|error| reader.early_failure().unwrap_or(error));
        respond::with_session(object, &reader)
    } else {
        respond::buffered(reader, format, |completed| {
            object::complete(&mut object, turn_id, &completed);
            Json(object)
        })
        .await
    })
}

fn conversation_id(fields: &Fields) -> Result<Option<String>, Error> {
    let given = fields.value("conversation")?;
    let id = given.as_str().or(given["id"].as_str());
    if id.is_none() && !given.is_null() {
        let message = "`conversation` must be an id, or an object with `id`.";
        return Err(Error::invalid("conversation", message));
    }
    Ok(id.map(str::to_owned))
}

/// Fields that the object repeats as the request had them.
const ECHOED: [&str; 8] = [
    "model",
    "instructions",
    "previous_response_id",
    "max_output_tokens",
    "temperature",
    "top_p",
    "reasoning",
    "user",
];

/// An object in progress, with no id yet.
fn new_object(fields: &Fields, conversation: Option<&str>, store: bool) -> Result<Value, Error> {
    let mut object = json!({
        "id": null,
        "object": "response",
        "created_at": null,
        "status": IN_PROGRESS,
        "error": null,
        "incomplete_details": null,
        "output": [],
        "usage": null,
        "background": fields.flag("background")?,
        "store": store,
        "conversation": conversation.map(|id| json!({ "id": id })),
        "metadata": fields.get("metadata")?.unwrap_or(json!({})),
        "text": fields.get("text")?.unwrap_or(json!({"format": {"type": "text"}})),
        "parallel_tool_calls": false,
        "tool_choice": "auto",
        "tools": [],
    });
    for name in ECHOED {
        object[name] = fields.value(name)?;
    }
    Ok(object)
}
