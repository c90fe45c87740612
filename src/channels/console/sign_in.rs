//! Tells the console where people sign in. The browser then talks to the issuer itself.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use futures_util::future::join_all;
use serde_json::{Value, json};
use url::Url;

use crate::auth::Issuer;
use crate::config::is_secure;
use crate::gateway::{ConfigSnapshot, Gateway};

fn issuers(snapshot: &ConfigSnapshot) -> impl Iterator<Item = &Issuer> {
    snapshot.authenticator.issuers.iter().filter(|issuer| issuer.config.client_id.is_some())
}

/// Needs no key. An issuer that cannot be reached has no endpoints.
pub async fn list(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let describe = async |Issuer { config, keys }: &Issuer| {
        let published = match keys.known() {
            None => keys.refreshed().await.ok(),
            known => known,
        };
        let endpoints =
            published.map(|it| [&it.authorization_endpoint, &it.token_endpoint].map(Clone::clone));
        let [authorization, token] = endpoints.unwrap_or_default().map(|url| url.filter(is_secure));
        json!({
            "name": config.access.name, "client_id": config.client_id, "scope": config.scope,
            "audience": config.audience,
            "authorization_endpoint": authorization, "token_endpoint": token,
        })
    };
    let snapshot = gateway.snapshot();
    let described = join_all(Vec::from_iter(issuers(&snapshot).map(describe))).await;
    Json(json!({"issuers": described, "has_keys": !snapshot.config.keys.is_empty()}))
}

/// The origins that the page must be allowed to fetch tokens from, each after a space.
pub fn token_origins(snapshot: &ConfigSnapshot) -> String {
    let endpoints = issuers(snapshot).filter_map(|it| it.keys.known()?.token_endpoint.clone());
    endpoints.map(|url: Url| format!(" {}", url.origin().ascii_serialization())).collect()
}
