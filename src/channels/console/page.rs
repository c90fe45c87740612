//! Serves the files of `web/` out of the binary.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};

use super::sign_in::token_origins;
use crate::gateway::Gateway;
use crate::turn::{Error, ErrorCode};

const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    connect-src 'self'";

#[derive(rust_embed::Embed)]
#[folder = "web"]
struct WebFiles;

pub async fn file(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
) -> Result<Response, Error> {
    let policy = format!("{CSP}{}", token_origins(&gateway.snapshot()));
    let file = WebFiles::get(&name)
        .ok_or_else(|| Error::new(ErrorCode::NotFound, "The console has no such file."))?;
    let headers = [
        (header::CONTENT_TYPE, mime_guess::from_path(&name).first_raw().unwrap_or("text/plain")),
        (header::CONTENT_SECURITY_POLICY, &policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, file.data).into_response())
}
