//! The OpenAI API. Chat, completions and Responses are thin translations over one pipeline.

mod background_tasks;
mod chat;
mod files;
mod identity;
mod messages;
mod models;
mod pages;
mod request;
mod responses;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::gateway::Gateway;
use chat::Api;

pub fn routes() -> Router<Arc<Gateway>> {
    let serve = |api| post(move |caller, request| chat::serve(caller, request, api));
    Router::new()
        .route("/v1/chat/completions", serve(Api::Chat))
        .route("/v1/completions", serve(Api::Completions))
        .merge(responses::routes())
        .merge(files::routes())
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::retrieve))
}
