//! `POST /v1/responses`: reads a turn's history, runs the turn, and stores the result.

use axum::Json;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use super::events::Events;
use super::stored::{ResponseStore, StoredResponse};
use super::{chain, current, items, object};
use crate::channels::body::Fields;
use crate::channels::openai::request::OpenAiRequest;
use crate::channels::respond;
use crate::gateway::Caller;
use crate::store::Expect;
use crate::stored::ChainSummary;
use crate::turn::{
    Error, ErrorCode, Message, OutputMode, Role, SessionHint, StoredEnd, reached_agent,
};

pub async fn create(caller: Caller, request: Request) -> Result<Response, Error> {
    let (mut parsed, fields) = OpenAiRequest::read(&caller, request).await?;
    let responses = ResponseStore::of(&caller);
    let (store, background) = (fields.get("store")? != Some(false), fields.flag("background")?);
    if background && !store {
        return Err(Error::invalid("store", "A `background` response must be stored."));
    }
    let (turn_id, OutputMode { live, format }) = (parsed.turn.id, parsed.turn.reading);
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
            let max_items = caller.snapshot.config.limits.messages.saturating_sub(input.len());
            let messages;
            (messages, summary) = chain::read(&responses, &id, &mut parsed.turn, max_items).await?;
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
    let mut object = object::new(&fields, conversation.as_deref(), store)?;
    drop(fields);
    object::identify(&mut object, turn_id);
    let id = object["id"].as_str().unwrap_or_default().to_owned();
    let response = StoredResponse {
        turn_id,
        object: object.clone(),
        session: None,
        renewed: None,
        chain: Some(summary),
    };
    if background {
        responses.put_response(&response, &input, Expect::Absent).await?;
    }
    parsed.turn.detached = background;
    let continues = messages.last().is_some_and(|last| last.role == Role::Assistant);
    let conversation = conversation.filter(|_| parsed.background_task(&messages).is_none());
    let record = Record {
        responses: responses.clone(),
        response,
        input,
        conversation,
        added_before,
        continues,
    };
    parsed.turn.on_end = Some(Box::new(|ended| Box::pin(record.write(ended))));

    let started = parsed.start(&caller, messages, "input").await;
    // The request was refused, or repeats an earlier one.
    if background && !started.as_ref().is_ok_and(|reply| reply.turn_id() == turn_id) {
        responses.delete(&id).await?;
    }
    let mut reply = started?;
    let turn_id = reply.turn_id();
    object::identify(&mut object, turn_id);
    Ok(if live {
        let events = Events::new(object, turn_id, format);
        respond::stream(reply, format, events, caller.snapshot.config.keep_alive, background).await
    } else if background {
        reply.wait_for_session().await;
        reply.mark_collected();
        let object = current(&caller, object["id"].as_str().unwrap_or_default()).await;
        respond::with_session(object.into_response(), &reply)
    } else {
        respond::whole(reply, format, |completed| {
            object::complete(&mut object, turn_id, &completed);
            Json(object)
        })
        .await
    })
}

fn conversation_id(fields: &Fields) -> Result<Option<String>, Error> {
    let given = fields.value("conversation")?;
    match given.as_str().or(given["id"].as_str()) {
        None if !given.is_null() => Err(Error::invalid(
            "conversation",
            "`conversation` must be an id, or an object with `id`.",
        )),
        id => Ok(id.map(str::to_owned)),
    }
}

/// What is stored when the turn ends.
struct Record {
    responses: ResponseStore,
    response: StoredResponse,
    input: Vec<Value>,
    /// The conversation that gets its items, and that one's count of added items at the start.
    conversation: Option<String>,
    added_before: usize,
    /// The turn carries on an answer, which the session counts as one message with it.
    continues: bool,
}

impl Record {
    async fn write(mut self, ended: StoredEnd) -> Result<(), Error> {
        let object = &mut self.response.object;
        match &ended.result {
            Ok(completed) => object::complete(object, self.response.turn_id, completed),
            Err(error) if error.cancelled => object["status"] = "cancelled".into(),
            Err(error) => object::fail(object, error),
        }
        let reached = reached_agent(&ended.result);
        if let Some(id) = self.conversation.filter(|_| reached) {
            let items = self.input.iter().chain(object["output"].as_array().into_iter().flatten());
            let added = self.responses.change(&id, |conversation| {
                conversation.items.extend(items.clone().cloned());
                if self.continues || conversation.added != self.added_before {
                    conversation.session = uuid::Uuid::new_v4().to_string();
                }
                Ok(())
            });
            // The conversation may have been deleted meanwhile; the answer stands all the same.
            added.await.or_else(|error| {
                if error.code == ErrorCode::NotFound { Ok(()) } else { Err(error) }
            })?;
        }
        if object["store"] == true && (reached || object["background"] == true) {
            self.response.session = ended.session;
            self.responses.put_response(&self.response, &self.input, Expect::Anything).await?;
        }
        Ok(())
    }
}
