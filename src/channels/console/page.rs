//! Serves the files of `web/` out of the binary.

use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};

use crate::turn::{Error, ErrorCode};

const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";

#[derive(rust_embed::Embed)]
#[folder = "web"]
struct WebFiles;

pub async fn file(Path(name): Path<String>) -> Result<Response, Error> {
    let file = WebFiles::get(&name)
        .ok_or_else(|| Error::new(ErrorCode::NotFound, "The console has no such file."))?;
    let headers = [
        (header::CONTENT_TYPE, mime_guess::from_path(&name).first_raw().unwrap_or("text/plain")),
        (header::CONTENT_SECURITY_POLICY, CSP),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, file.data).into_response())
}
