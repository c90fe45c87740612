//! An agent as a tool, and its files as content.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{ContentBlock, Resource, ResourceContents, Tool, object};
use serde_json::json;

use crate::agents::AgentEntry;
use crate::digest::Digest;
use crate::turn::{File, FileSource, Part};

/// Models take tool names of up to 64 characters.
const MAX_LABEL_BYTES: usize = 60;
/// The images that models take.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// A label that has to be changed gets a digest, so that two agents do not end up with one name.
pub fn name(agent: &AgentEntry) -> String {
    let is_invalid = |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c);
    let label = agent.label.replace(is_invalid, "_");
    if label == agent.label && label.len() <= MAX_LABEL_BYTES {
        return format!("ask_{label}");
    }
    format!("ask_{label:.47}_{:.12}", hex::encode(Digest::of([&agent.id]).bytes()))
}

pub fn describe(agent: &AgentEntry) -> Tool {
    let text = |description: &str| json!({"type": "string", "description": description});
    let input = json!({"type": "object", "required": ["question"], "properties": {
        "question": text("What to ask or tell the agent."),
        "session_id": text("From an earlier result, to continue that conversation."),
    }});
    let output = json!({"type": "object", "properties": {
        "answer": text("What the agent has said."),
        "session_id": text("Pass it back to continue this conversation."),
        "error": {"type": "object", "description": "Why the call has failed."},
    }});
    let about =
        format!("Ask the agent {}. {}", agent.label, agent.description().unwrap_or_default());
    Tool::new(name(agent), about.trim_end().to_owned(), object(input))
        .with_title(&agent.label)
        .with_raw_output_schema(object(output).into())
}

/// Audio and links are only for clients that `know_all_kinds` of content.
pub fn content(part: Part, know_all_kinds: bool) -> ContentBlock {
    let Part::File(File { name, media_type, source }) = part else {
        return ContentBlock::text(part.content());
    };
    let name = name.unwrap_or("file".into());
    let kind = media_type.unwrap_or("application/octet-stream".into());
    match source {
        FileSource::Url(url) if know_all_kinds => {
            ContentBlock::resource_link(Resource::new(url, name).with_mime_type(kind))
        }
        FileSource::Url(url) => ContentBlock::text(format!("{name}: {url}")),
        FileSource::Base64(data) if IMAGE_TYPES.contains(&&*kind) => {
            ContentBlock::image(data, kind)
        }
        FileSource::Base64(data) if know_all_kinds && kind.starts_with("audio/") => {
            ContentBlock::audio(data, kind)
        }
        FileSource::Base64(data) => {
            const ESCAPED: &percent_encoding::AsciiSet =
                &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
            let uri = format!("attachment:///{}", utf8_percent_encode(&name, ESCAPED));
            ContentBlock::resource(ResourceContents::blob(data, uri).with_mime_type(kind))
        }
    }
}
