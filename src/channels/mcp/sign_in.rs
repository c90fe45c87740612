//! Tells MCP clients where people sign in, by RFC 9728.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::channels::headers::requested_base_url;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::turn::{Error, ErrorCode};

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";

pub async fn metadata(
    State(gateway): State<Arc<Gateway>>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<Value>, Error> {
    let config = &gateway.snapshot().config;
    if config.issuers.is_empty() {
        return Err(Error::new(ErrorCode::NotFound, "This gateway has no `oidc` issuer."));
    }
    let path = uri.path().trim_start_matches(METADATA_PATH);
    Ok(Json(json!({
        "resource": format!("{}{path}", base_url(config, &headers)),
        "authorization_servers": Vec::from_iter(config.issuers.iter().map(|it| &it.address.url)),
        "bearer_methods_supported": ["header"],
    })))
}

/// The refusal of a caller. A 401 names the metadata, if there is any.
pub fn challenge(error: Error, gateway: &Gateway, headers: &HeaderMap) -> Response {
    let config = &gateway.snapshot().config;
    if error.code != ErrorCode::InvalidApiKey || config.issuers.is_empty() {
        return error.into_response();
    }
    let url = format!("{}{METADATA_PATH}/mcp", base_url(config, headers));
    ([(WWW_AUTHENTICATE, format!("Bearer resource_metadata={url:?}"))], error).into_response()
}

fn base_url(config: &Config, headers: &HeaderMap) -> String {
    let url = config.public_url.clone().unwrap_or_else(|| requested_base_url(config, headers));
    url.trim_end_matches('/').into()
}
