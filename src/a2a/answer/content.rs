//! Sorts the parts of a message or artifact into text, attachments, thoughts and tool activity.

use std::borrow::Cow;

use crate::a2a::hints::{Hints, tool_item};
use crate::a2a::parts::WirePart;
use crate::digest::Digest;
use crate::turn::{Item, Part};

#[derive(Default)]
pub struct Content<'a> {
    pub text: Cow<'a, str>,
    pub attachments: Vec<Part>,
    pub thought: String,
    pub tools: Vec<ToolPart>,
}

/// A data part that reports tool activity.
pub struct ToolPart {
    /// A digest of the data, to detect a repeat of the part.
    pub digest: Digest,
    pub kind: String,
    /// `None` if its kind is neither a call nor a result.
    pub item: Option<Item>,
}

impl<'a> Content<'a> {
    /// Text parts join with nothing between them: stored artifacts keep one part per chunk.
    pub fn add(&mut self, parts: Option<Vec<WirePart<'a>>>) {
        for mut part in parts.into_iter().flatten() {
            let hints = Hints::new(part.metadata);
            if let Some(tool) = tool_activity(&part, &hints) {
                self.tools.push(tool);
                continue;
            }
            match part.text.take().map(|text| text.0).filter(|text| !text.is_empty()) {
                Some(text) if hints.is_thought() => self.thought.push_str(&text),
                Some(text) if self.text.is_empty() => self.text = text,
                Some(text) => self.text.to_mut().push_str(&text),
                None => self.attachments.extend(part.into_attachment()),
            }
        }
    }

    pub fn of(parts: Option<Vec<WirePart<'a>>>) -> Self {
        let mut content = Self::default();
        content.add(parts);
        content
    }
}

fn tool_activity(part: &WirePart<'_>, hints: &Hints<'_>) -> Option<ToolPart> {
    let data = part.data.as_ref()?;
    let kind = hints.tool_kind().or(data.get("tool_results").map(|_| "tool_result".into()))?;
    let item = tool_item(&kind, data["name"].as_str(), data);
    Some(ToolPart { digest: Digest::of([data.to_string()]), kind, item })
}
