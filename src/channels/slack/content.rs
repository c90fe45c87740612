//! What a Slack message says, for an agent. Alerts and forwarded messages have their words in
//! blocks and attachments. All text here is still escaped as Slack sends it.

use serde_json::Value;

use super::event::SlackMessage;

/// The message's text, and below it what it has attached, as a quotation. So a forwarded `yes`
/// approves nothing.
pub fn full_text(message: &SlackMessage) -> String {
    let in_blocks = message.blocks.iter().flatten().flat_map(block_texts);
    // An app's `text` often repeats its blocks, for notifications.
    let in_blocks = in_blocks.filter(|text| *text != message.text).map(String::from);
    let attached = in_blocks.chain(message.attachments.iter().flatten().flat_map(attachment_texts));
    let mut text = message.text.clone();
    for each in attached {
        text += "\n&gt; ";
        text += &each.replace('\n', "\n&gt; ");
    }
    without_link_markup(text.trim_start())
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text_of(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

/// A person's `rich_text` block only repeats the message's `text`, and gives nothing here.
fn block_texts(block: &Value) -> impl Iterator<Item = &str> {
    let objects = items(&block["fields"]).iter().chain(items(&block["elements"]));
    let texts = [&block["text"]["text"]].into_iter().chain(objects.map(|object| &object["text"]));
    texts.filter_map(text_of)
}

fn attachment_texts(attachment: &Value) -> Vec<String> {
    let own = ["pretext", "author_name", "title", "title_link", "text"];
    let own = own.into_iter().filter_map(|name| text_of(&attachment[name]));
    let in_blocks = items(&attachment["blocks"]).iter().flat_map(block_texts);
    let fields = items(&attachment["fields"]).iter().map(|field| {
        let both = [&field["title"], &field["value"]].into_iter().filter_map(text_of);
        Vec::from_iter(both).join(": ")
    });
    let mut texts = Vec::from_iter(own.chain(in_blocks).map(String::from).chain(fields));
    if texts.is_empty() {
        texts.extend(text_of(&attachment["fallback"]).map(String::from));
    }
    texts
}

/// Slack writes links, channels and dates as `<target|label>`. A user's mention stays as it is.
fn without_link_markup(text: &str) -> String {
    let mut pieces = text.split('<');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let Some((markup, rest)) = piece.split_once('>') else {
            plain += "&lt;";
            plain += piece;
            continue;
        };
        let (target, label) = markup.split_once('|').unwrap_or((markup, ""));
        // Slack makes a link of a host or a mail address that someone has typed.
        let typed = target.split_once(':').map(|(_, rest)| rest.trim_start_matches('/'));
        plain += &match (target.split_at_checked(1), label) {
            (Some(("@", _)), _) => format!("<{target}>"),
            (Some(("!", name)), "") => format!("@{name}"),
            (_, "") => target.into(),
            (Some(("#", _)), _) => format!("#{label}"),
            (Some(("!", _)), _) => label.into(),
            _ if label == target || Some(label) == typed => label.into(),
            _ => format!("[{label}]({target})"),
        };
        plain += rest;
    }
    plain
}
