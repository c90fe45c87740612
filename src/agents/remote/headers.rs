//! The HTTP headers that differ from turn to turn: templates, and those of the client.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::header::HeaderValue;

use crate::config::HttpConfig;
use crate::session::own_context_id;

const PLACEHOLDERS: [&str; 3] = ["{session_id}", "{context_id}", "{user_id}"];
/// With `{` and `%` encoded too, an id can neither bring in a placeholder nor pass for another id.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'{');

pub fn is_template(value: &HeaderValue) -> bool {
    value.to_str().is_ok_and(|text| PLACEHOLDERS.iter().any(|name| text.contains(name)))
}

/// A header that needs the end user is left out if there is none.
pub fn for_turn(
    config: &HttpConfig,
    session_id: &str,
    end_user: Option<&str>,
    client_headers: &[(String, String)],
) -> Vec<(String, String)> {
    let is_forwarded = |(name, _): &&(String, String)| {
        config.forward_headers.iter().any(|listed| listed == &**name)
            && !config.headers.contains_key(name)
    };
    let fill = |template: &HeaderValue| {
        let context_id = own_context_id(session_id);
        let mut text = template.to_str().ok()?.to_owned();
        for (name, value) in
            PLACEHOLDERS.into_iter().zip([Some(session_id), Some(&context_id), end_user])
        {
            if text.contains(name) {
                text = text.replace(name, &utf8_percent_encode(value?, ENCODED).to_string());
            }
        }
        Some(text)
    };
    let templates = config.headers.iter().filter(|(_, value)| is_template(value));
    let filled = templates.filter_map(|(name, value)| Some((name.to_string(), fill(value)?)));
    client_headers.iter().filter(is_forwarded).cloned().chain(filled).collect()
}

/// The `Authorization` among a turn's headers. A person's token comes last.
pub fn authorization(headers: &[(String, String)]) -> Option<&str> {
    headers.iter().rfind(|(name, _)| name == "authorization").map(|(_, value)| &**value)
}
