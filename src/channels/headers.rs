//! What several channels read from a request's headers.

use axum::http::HeaderMap;

use crate::config::Config;
use crate::turn::Error;

pub const SESSION_HEADERS: &[&str] = &["x-session-id", "x-conversation-id"];
pub const USER_HEADERS: &[&str] = &["x-openwebui-user-id", "x-user-id"];

/// The id in the first of these headers that has one.
pub fn from_headers(headers: &HeaderMap, names: &[&str]) -> Result<Option<String>, Error> {
    for &name in names {
        let Some(value) = headers.get(name) else { continue };
        let text = std::str::from_utf8(value.as_bytes())
            .map_err(|_| Error::invalid(name, format!("The header {name} is not UTF-8.")))?;
        if let Some(id) = id(text) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// A placeholder that a UI failed to fill in is the same for everyone, so it is no id.
pub fn id(text: &str) -> Option<String> {
    let text = text.trim();
    let placeholder = text.starts_with("{{") && text.ends_with("}}");
    (!text.is_empty() && !placeholder).then(|| text.to_owned())
}

/// The address at which the client has reached the gateway. The client can forge it, so it may only
/// shape the reply to that client.
pub fn requested_base_url(config: &Config, headers: &HeaderMap) -> String {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let scheme = header("x-forwarded-proto").unwrap_or(config.scheme());
    let host = header("x-forwarded-host").or(header("host")).unwrap_or_default();
    let prefix = header("x-forwarded-prefix").unwrap_or_default().trim_end_matches('/');
    format!("{scheme}://{host}{prefix}")
}
