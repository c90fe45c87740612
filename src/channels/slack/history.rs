//! What was said in a thread before the bot was brought into it.

use serde::Deserialize;

use super::api::{Api, Fault};
use super::event::Said;
use crate::config::SlackConfig;

/// Slack pages from the oldest message on, so the newest of a longer thread are out of reach.
const PAGES: usize = 5;
const MESSAGE_CHARS: usize = 2000;
const MOST_BYTES: usize = 64 * 1024;

/// The last messages before `said`, as one text. Those whom the policy bars are left out.
pub async fn before(api: &Api, said: &Said, config: &SlackConfig) -> Result<Option<String>, Fault> {
    let (mut lines, mut cursor) = (Vec::new(), String::new());
    for _ in 0..PAGES {
        let mut query = vec![("channel", &*said.channel), ("ts", said.thread())];
        query.extend([("latest", &*said.ts), ("limit", "200")]);
        query.extend((!cursor.is_empty()).then_some(("cursor", &*cursor)));
        let page = api.replies(&query).await?;
        let messages = page["messages"].as_array().into_iter().flatten();
        for earlier in messages.filter_map(|message| Said::deserialize(message).ok()) {
            if earlier.ts < said.ts && config.allows_user(earlier.sender(), false) {
                // Left as Slack escaped it, and indented, so that it cannot pose as another's.
                let text = earlier.text.replace(['\n', '\r'], "\n  ");
                lines.push(format!("<@{}>: {text:.MESSAGE_CHARS$}\n", earlier.sender()));
            }
        }
        cursor = page["response_metadata"]["next_cursor"].as_str().unwrap_or_default().into();
        if cursor.is_empty() {
            break;
        }
    }
    let mut bytes = 0;
    let fit = lines.iter().rev().take(config.history_limit).take_while(|line| {
        bytes += line.len();
        bytes <= MOST_BYTES
    });
    let text = lines[lines.len() - fit.count()..].concat();
    Ok((!text.is_empty()).then(|| format!("<thread_history>\n{text}</thread_history>\n\n")))
}
