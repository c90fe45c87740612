//! The OpenAI API. Chat, completions and Responses are thin translations over one pipeline.

mod background_tasks;
mod chat;
mod identity;
mod messages;
mod models;
mod request;
mod responses;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::gateway::Gateway;

pub fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/v1/chat/completions", post(chat::chat))
        .route("/v1/completions", post(chat::complete))
        .merge(responses::routes())
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::retrieve))
}
