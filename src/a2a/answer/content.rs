//! Sorts the parts of a message or artifact into text, attachments, thoughts and tool activity.

use std::borrow::Cow;

use serde_json::Value;

use crate::a2a::hints::{Hints, tool_item};
use crate::a2a::parts::WirePart;
use crate::a2a::profiles::{PROFILES, Profile};
use crate::a2a::working::starts_next_message;
use crate::digest::Digest;
use crate::turn::{Item, Part};

#[derive(Default)]
pub struct Content<'a> {
    pub text: Cow<'a, str>,
    /// How many parts the text came in.
    pub text_parts: usize,
    pub attachments: Vec<Part>,
    pub thought: String,
    pub tools: Vec<ToolPart>,
}

/// A data part that reports tool activity.
pub struct ToolPart {
    /// A digest of the data, to detect a repeat of the part.
    pub digest: Digest,
    /// The kind, if it is neither a call nor a result.
    pub item: Result<Item, String>,
}

impl<'a> Content<'a> {
    /// Text parts join with nothing between them: stored artifacts keep one part per chunk.
    pub fn add(&mut self, parts: Option<Vec<WirePart<'a>>>, profile: &Profile) {
        for mut part in parts.into_iter().flatten() {
            let mut hints = Hints::of([part.metadata]);
            if let Some(data) = &part.data {
                PROFILES.iter().for_each(|profile| (profile.read_data)(data, &mut hints));
                if hints.is_noise {
                    continue;
                } else if let Some(tool) = tool_activity(data, &mut hints) {
                    self.tools.push(tool);
                    continue;
                }
            }
            match part.text.take().map(|text| text.0).filter(|text| !text.is_empty()) {
                Some(text) if hints.is_thought => self.thought.push_str(&text),
                Some(text) => self.add_text(text, profile),
                None => self.attachments.extend(part.into_attachment()),
            }
        }
    }

    fn add_text(&mut self, text: Cow<'a, str>, profile: &Profile) {
        self.text_parts += 1;
        if self.text.is_empty() {
            self.text = text;
        } else if profile.hides_tool_calls && starts_next_message(&self.text, &text) {
            self.text.to_mut().extend(["\n\n", &text]);
        } else {
            self.text.to_mut().push_str(&text);
        }
    }

    pub fn of(parts: Option<Vec<WirePart<'a>>>, profile: &Profile) -> Self {
        let mut content = Self::default();
        content.add(parts, profile);
        content
    }
}

fn tool_activity(data: &Value, hints: &mut Hints) -> Option<ToolPart> {
    let item = hints.tool.take().map(Ok).or_else(|| {
        let kind = hints.tool_kind.take()?;
        let payload = data.get("args").unwrap_or(&data["response"]);
        Some(tool_item(&kind, data["name"].as_str(), data["id"].as_str(), payload).ok_or(kind))
    })?;
    Some(ToolPart { digest: Digest::of([data.to_string()]), item })
}
