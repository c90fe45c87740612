//! `POST /v1/responses`: finds what a turn builds on, runs it, and stores how it went.

use axum::Json;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

use super::events::Events;
use super::stored::{ResponseStore, StoredResponse, not_found, weight};
use super::{current, items, object};
use crate::channels::body::Fields;
use crate::channels::openai::ask::Ask;
use crate::channels::respond;
use crate::gateway::Caller;
use crate::store::WriteIf;
use crate::turn::{Ended, Error, ErrorCode, Message, Role, SessionHint, reached_agent};

pub async fn create(caller: Caller, request: Request) -> Result<Response, Error> {
    let (mut ask, fields) = Ask::read(&caller, request).await?;
    let responses = ResponseStore::of(&caller);
    let (store, background) = (fields.get("store")? != Some(false), fields.flag("background")?);
    if background && !store {
        return Err(Error::invalid("store", "A `background` response must be stored."));
    }
    let (turn_id, live) = (ask.turn.id, ask.turn.reading.live);
    let mut input = items::read(&responses, fields.value("input")?, "input").await?;
    items::number(&mut input, turn_id.uuid, 0);
    let conversation = conversation_id(&fields)?;
    let mut added_before = 0;
    let earlier = match (fields.get::<String>("previous_response_id")?, &conversation) {
        (Some(_), Some(_)) => {
            let message = "`previous_response_id` and `conversation` cannot be used together.";
            return Err(Error::invalid("conversation", message));
        }
        (Some(id), None) => chain(&responses, &id, &mut ask.turn.session).await?,
        (None, Some(id)) => {
            let stored = responses.conversation(id).await?;
            responses.check_room(&stored.items, &input)?;
            ask.turn.session = SessionHint::Stored(stored.session);
            added_before = stored.added;
            stored.items
        }
        (None, None) => Vec::new(),
    };
    if input.is_empty() && conversation.is_none() {
        return Err(Error::invalid("input", "`input` is missing or empty."));
    }
    let instructions = fields.get::<String>("instructions")?;
    let mut messages = Vec::from_iter(instructions.map(|text| Message::text(Role::System, text)));
    for item in earlier.into_iter().chain(input.iter().cloned()) {
        messages.extend(items::message(item, || "input".into())?);
    }
    let mut object = object::new(&fields, conversation.as_deref(), store)?;
    drop(fields);
    object::identify(&mut object, turn_id);
    let id = object["id"].as_str().unwrap_or_default().to_owned();
    let response = StoredResponse { turn_id, object: object.clone(), session: None, renewed: None };
    if background {
        responses.put_response(&response, &input, WriteIf::Absent).await?;
    }
    ask.turn.detached = background;
    let continues = messages.last().is_some_and(|last| last.role == Role::Assistant);
    let conversation = conversation.filter(|_| ask.background_task(&messages).is_none());
    let record = Record {
        responses: responses.clone(),
        response,
        input,
        conversation,
        added_before,
        continues,
    };
    ask.turn.on_end = Some(Box::new(|ended| Box::pin(record.write(ended))));

    let started = ask.start(&caller, messages, "input").await;
    // The request was refused, or repeats an earlier one.
    if background && !started.as_ref().is_ok_and(|reply| reply.turn_id() == turn_id) {
        responses.delete(&id).await?;
    }
    let mut reply = started?;
    let turn_id = reply.turn_id();
    object::identify(&mut object, turn_id);
    Ok(if live {
        let events = Events::new(object, turn_id);
        respond::stream(reply, events, caller.snapshot.config.keep_alive, background).await
    } else if background {
        reply.placed().await;
        reply.mark_collected();
        let object = current(&caller, object["id"].as_str().unwrap_or_default()).await;
        respond::with_session(object.into_response(), &reply)
    } else {
        respond::whole(reply, |completed| {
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

/// The items of a response and of those before it, oldest first. Where one has gone, or the
/// chain is too long, the rest is a window, which still matches its session.
async fn chain(
    responses: &ResponseStore,
    id: &str,
    hint: &mut SessionHint,
) -> Result<Vec<Value>, Error> {
    let param = Some("previous_response_id".to_owned());
    let last = responses.build_on(id).await?.ok_or(Error { param, ..not_found("response", id) })?;
    if last.object["status"] == object::IN_PROGRESS {
        let message = "That response has not ended. Wait for it, or cancel it.";
        return Err(Error::invalid("previous_response_id", message));
    }
    *hint = last.session.clone().map_or(SessionHint::None, SessionHint::After);
    let (mut newest_first, mut bytes, mut next) = (Vec::new(), 0, Some(last));
    while let Some(StoredResponse { mut object, .. }) = next.take() {
        let previous = object["previous_response_id"].as_str().map(str::to_owned);
        let mut items = responses.input(object["id"].as_str().unwrap_or_default()).await?;
        items.extend(object::take_output(&mut object));
        bytes += weight(&items);
        newest_first.extend(items.into_iter().rev());
        if let Some(previous) = previous.filter(|_| responses.fits(newest_first.len(), bytes)) {
            next = responses.build_on(&previous).await?;
        }
    }
    newest_first.reverse();
    Ok(newest_first)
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
    async fn write(mut self, ended: Ended) -> Result<(), Error> {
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
            self.responses.put_response(&self.response, &self.input, WriteIf::Always).await?;
        }
        Ok(())
    }
}
