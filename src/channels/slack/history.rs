//! Fetches the messages that a thread had before the bot was mentioned in it.

use serde::Deserialize;

use super::api::{Api, Result};
use super::content::full_text;
use super::event::SlackMessage;
use crate::config::SlackConfig;

/// Slack pages from the oldest message on, so the newest of a longer thread are out of reach.
const MAX_PAGES: usize = 5;
const MAX_MESSAGE_CHARS: usize = 2000;
const MAX_BYTES: usize = 64 * 1024;

/// The last messages before `current`, as one text, without those of users whom the policy bars.
/// Only a reply in a channel's thread has any.
pub async fn fetch(
    api: &Api,
    current: &SlackMessage,
    config: &SlackConfig,
) -> Result<Option<String>> {
    if current.is_direct() || current.thread() == current.ts || config.history_limit == 0 {
        return Ok(None);
    }
    let (mut lines, mut cursor) = (Vec::new(), String::new());
    for _ in 0..MAX_PAGES {
        let mut query = vec![("channel", &*current.channel), ("ts", current.thread())];
        query.extend([("latest", &*current.ts), ("limit", "200")]);
        query.extend((!cursor.is_empty()).then_some(("cursor", &*cursor)));
        let page = api.replies(&query).await?;
        let messages = page["messages"].as_array().into_iter().flatten();
        for earlier in messages.filter_map(|message| SlackMessage::deserialize(message).ok()) {
            if earlier.ts < current.ts && config.allows_user(earlier.sender(), false) {
                // Kept escaped and indented, so that it cannot pass for another user's message.
                let text = full_text(&earlier).replace(['\n', '\r'], "\n  ");
                lines.push(format!("<@{}>: {text:.MAX_MESSAGE_CHARS$}\n", earlier.sender()));
            }
        }
        cursor = page["response_metadata"]["next_cursor"].as_str().unwrap_or_default().into();
        if cursor.is_empty() {
            break;
        }
    }
    let mut bytes = 0;
    let newest_that_fit = lines.iter().rev().take(config.history_limit).take_while(|line| {
        bytes += line.len();
        bytes <= MAX_BYTES
    });
    let text = lines[lines.len() - newest_that_fit.count()..].concat();
    Ok((!text.is_empty()).then(|| format!("<thread_history>\n{text}</thread_history>\n\n")))
}
