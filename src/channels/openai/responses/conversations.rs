//! `/v1/conversations`: lists of items that responses read and add to.

use axum::Json;
use axum::body::Body;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::items::{self, Page};
use super::stored::{Conversation, Shelf, not_found, uuid_in};
use super::{Answer, Params};
use crate::channels::body::{self, Fields};
use crate::gateway::Access;
use crate::turn::{Error, unix_now};

fn object(id: &str, conversation: &Conversation) -> Json<Value> {
    let Conversation { created_at, metadata, .. } = conversation;
    Json(
        json!({"id": id, "object": "conversation", "created_at": created_at, "metadata": metadata}),
    )
}

async fn fields(access: &Access, body: Body) -> Result<Fields, Error> {
    access.charge()?;
    let body = body::read(body, access.setup.config.limits).await?;
    if body.is_empty() { Ok(Fields::default()) } else { Fields::parse(&body) }
}

fn metadata(fields: &Fields) -> Result<Value, Error> {
    Ok(fields.get::<Map<String, Value>>("metadata")?.unwrap_or_default().into())
}

pub async fn create(access: Access, body: Body) -> Answer {
    let (shelf, fields) = (Shelf::of(&access), fields(&access, body).await?);
    let owner = Uuid::new_v4();
    let id = format!("conv_{}", owner.simple());
    let mut items = items::read(&shelf, fields.value("items")?, "items").await?;
    items::number(&mut items, owner, 0);
    let conversation = Conversation {
        created_at: unix_now(),
        metadata: metadata(&fields)?,
        added: items.len(),
        items,
        session: id.clone(),
    };
    shelf.add_conversation(&id, &conversation).await?;
    Ok(object(&id, &conversation))
}

pub async fn retrieve(access: Access, Params(id, _): Params<String>) -> Answer {
    Ok(object(&id, &Shelf::of(&access).conversation(&id).await?))
}

pub async fn update(access: Access, Params(id, _): Params<String>, body: Body) -> Answer {
    let metadata = metadata(&fields(&access, body).await?)?;
    let change = |conversation: &mut Conversation| {
        conversation.metadata = metadata.clone();
        Ok(object(&id, conversation))
    };
    Shelf::of(&access).change(&id, change).await
}

pub async fn delete(access: Access, Params(id, _): Params<String>) -> Answer {
    let shelf = Shelf::of(&access);
    shelf.conversation(&id).await?;
    shelf.delete(&id).await?;
    Ok(Json(json!({"id": id, "object": "conversation.deleted", "deleted": true})))
}

pub async fn list_items(access: Access, Params(id, page): Params<String, Page>) -> Answer {
    page.of(Shelf::of(&access).conversation(&id).await?.items).map(Json)
}

pub async fn add_items(access: Access, Params(id, _): Params<String>, body: Body) -> Answer {
    let shelf = Shelf::of(&access);
    let given =
        items::read(&shelf, fields(&access, body).await?.require("items")?, "items").await?;
    let change = |conversation: &mut Conversation| {
        shelf.check_room(&conversation.items, &given)?;
        let mut items = given.clone();
        items::number(&mut items, uuid_in(&id).unwrap_or_default(), conversation.added);
        conversation.added += items.len();
        let list = items::list(&items, false);
        conversation.items.extend(items);
        Ok(Json(list))
    };
    shelf.change(&id, change).await
}

pub async fn get_item(access: Access, Params((id, item), _): Params<(String, String)>) -> Answer {
    let mut conversation = Shelf::of(&access).conversation(&id).await?;
    remove(&mut conversation, &item).map(Json)
}

pub async fn delete_item(
    access: Access,
    Params((id, item), _): Params<(String, String)>,
) -> Answer {
    let change = |conversation: &mut Conversation| {
        if remove(conversation, &item)?["type"] != "reasoning" {
            conversation.session = Uuid::new_v4().to_string();
        }
        Ok(object(&id, conversation))
    };
    Shelf::of(&access).change(&id, change).await
}

fn remove(conversation: &mut Conversation, id: &str) -> Result<Value, Error> {
    let at = conversation.items.iter().position(|item| item["id"] == id);
    Ok(conversation.items.remove(at.ok_or_else(|| not_found("item", id))?))
}
