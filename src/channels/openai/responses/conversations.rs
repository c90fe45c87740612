//! `/v1/conversations`: lists of items that responses read and add to.

use axum::Json;
use axum::body::Body;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{JsonResult, items};
use crate::channels::body::{BodyReader, Fields};
use crate::channels::openai::pages::{self, Page};
use crate::channels::params::{Path, Query};
use crate::gateway::Caller;
use crate::responses::{not_found, uuid_in};
use crate::stored::Conversation;
use crate::turn::{Error, unix_now};

fn object(id: &str, conversation: &Conversation) -> Json<Value> {
    let Conversation { created_at: created, metadata, .. } = conversation;
    Json(json!({"id": id, "object": "conversation", "created_at": created, "metadata": metadata}))
}

async fn fields(caller: &Caller, body: Body) -> Result<Fields, Error> {
    caller.charge(None)?;
    BodyReader::of(caller).optional_fields(body).await
}

fn metadata(fields: &Fields) -> Result<Value, Error> {
    Ok(fields.get::<Map<String, Value>>("metadata")?.unwrap_or_default().into())
}

pub async fn create(caller: Caller, body: Body) -> JsonResult {
    let (responses, fields) = (caller.responses(), fields(&caller, body).await?);
    let owner = Uuid::new_v4();
    let id = format!("conv_{}", owner.simple());
    let mut items = items::read(&responses, fields.value("items")?, "items").await?;
    items::number(&mut items, owner, 0);
    let (created_at, metadata, added) = (unix_now(), metadata(&fields)?, items.len());
    let conversation = Conversation { created_at, metadata, items, session: id.clone(), added };
    responses.add_conversation(&id, &conversation).await?;
    Ok(object(&id, &conversation))
}

pub async fn retrieve(caller: Caller, Path(id): Path<String>) -> JsonResult {
    Ok(object(&id, &caller.responses().conversation(&id).await?))
}

pub async fn update(caller: Caller, Path(id): Path<String>, body: Body) -> JsonResult {
    let metadata = metadata(&fields(&caller, body).await?)?;
    let change = |conversation: &mut Conversation| {
        conversation.metadata = metadata.clone();
        Ok(object(&id, conversation))
    };
    caller.responses().change(&id, change).await
}

pub async fn delete(caller: Caller, Path(id): Path<String>) -> JsonResult {
    let responses = caller.responses();
    responses.conversation(&id).await?;
    responses.delete(&id).await?;
    Ok(Json(json!({"id": id, "object": "conversation.deleted", "deleted": true})))
}

pub async fn list_items(caller: Caller, Path(id): Path<String>, page: Query<Page>) -> JsonResult {
    page.0.select(caller.responses().conversation(&id).await?.items).map(Json)
}

pub async fn add_items(caller: Caller, Path(id): Path<String>, body: Body) -> JsonResult {
    let (responses, given) = (caller.responses(), fields(&caller, body).await?.require("items")?);
    let given = items::read(&responses, given, "items").await?;
    let change = |conversation: &mut Conversation| {
        responses.check_room(&conversation.items, &given)?;
        let mut items = given.clone();
        items::number(&mut items, uuid_in(&id).unwrap_or_default(), conversation.added);
        conversation.added += items.len();
        let list = pages::list(&items, false);
        conversation.items.extend(items);
        Ok(Json(list))
    };
    responses.change(&id, change).await
}

pub async fn get_item(caller: Caller, Path((id, item)): Path<(String, String)>) -> JsonResult {
    let mut conversation = caller.responses().conversation(&id).await?;
    remove(&mut conversation, &item).map(Json)
}

pub async fn delete_item(caller: Caller, Path((id, item)): Path<(String, String)>) -> JsonResult {
    let change = |conversation: &mut Conversation| {
        if remove(conversation, &item)?["type"] != "reasoning" {
            conversation.session = Uuid::new_v4().to_string();
        }
        Ok(object(&id, conversation))
    };
    caller.responses().change(&id, change).await
}

fn remove(conversation: &mut Conversation, id: &str) -> Result<Value, Error> {
    let at = conversation.items.iter().position(|item| item["id"] == id);
    Ok(conversation.items.remove(at.ok_or_else(|| not_found("item", id))?))
}
