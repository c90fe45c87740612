//! People who sign in at an issuer: their tokens, their things, their limits and their usage.

mod forgetting;
mod limits;
mod ownership;
mod tokens;
mod usage;
mod user_token;

use serde_json::json;

use crate::support::*;

/// A gateway with the issuer `staff`, the key `ui` and the admin key `ops`.
async fn staffed(issuer_settings: &str) -> (Issuer, Agent, Gateway) {
    let issuer = Issuer::start().await;
    let keys = "keys: [{name: ui, key: ui}, {name: ops, key: ops, admin: true}]";
    let (agent, gateway) =
        pair_with(&format!("{keys}, oidc: [{}]", issuer.entry(issuer_settings))).await;
    (issuer, agent, gateway)
}

fn tokens_of<const N: usize>(issuer: &Issuer, people: [&str; N]) -> [String; N] {
    people.map(|person| issuer.token(json!({ "sub": person })))
}

fn chat_as(secret: &str) -> Chat {
    Chat::with("authorization", &format!("Bearer {secret}"))
}

fn with(mut chat: Chat, name: &'static str, value: &str) -> Chat {
    chat.headers.push((name, value.into()));
    chat
}
