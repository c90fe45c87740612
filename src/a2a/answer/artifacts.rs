//! The artifacts of a task as they stand, and what a paused task had already said.

use indexmap::IndexMap;

use crate::digest::Digest;
pub use crate::stored::Paused;
use crate::turn::Part;

/// What an entry costs beside its id and content.
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub struct Held {
    /// Without what earlier turns of the task said.
    pub text: String,
    /// Attachments that wait for the end, for a caller who is not reading live.
    pub attachments: Vec<Part>,
    pub closed: bool,
}

#[derive(Default)]
pub struct Artifacts {
    /// By their ids, in the order in which they came.
    pub list: IndexMap<String, Held>,
    pub bytes: usize,
    pub has_text: bool,
}

impl Artifacts {
    /// The place in `list` of the artifact with this id, which is added if it is new.
    pub fn place(&mut self, id: &str) -> usize {
        self.list.get_index_of(id).unwrap_or_else(|| {
            self.bytes += id.len() + ENTRY_BYTES;
            // Most tasks have just one.
            self.list.reserve_exact(usize::from(self.list.is_empty()));
            self.list.insert_full(id.to_owned(), Held::default()).0
        })
    }

    pub fn store(&mut self, place: usize, text: &str, append: bool) {
        let held = &mut self.list[place].text;
        if !append {
            self.bytes -= held.len();
            held.clear();
        }
        self.bytes += text.len();
        held.push_str(text);
        self.has_text = true;
    }

    pub fn hold(&mut self, place: usize, parts: Vec<Part>, append: bool) {
        let size = |parts: &[Part]| -> usize {
            parts.iter().map(|part| part.content().len() + ENTRY_BYTES).sum()
        };
        let held = &mut self.list[place].attachments;
        if !append {
            self.bytes -= size(held);
            held.clear();
        }
        self.bytes += size(&parts);
        held.extend(parts);
    }
}

impl Paused {
    /// An artifact's whole text, less what earlier turns said.
    pub fn unsaid<'a>(&self, id: &str, mut text: &'a str) -> &'a str {
        for (len, digest) in self.said.get(id).into_iter().flatten() {
            if let Some((start, rest)) = text.split_at_checked(*len)
                && Digest::of([start]) == *digest
            {
                text = rest;
            }
        }
        text
    }

    pub fn remember(&mut self, artifacts: &Artifacts) {
        for (id, Held { text, .. }) in &artifacts.list {
            if !text.is_empty() {
                self.said.entry(id.clone()).or_default().push((text.len(), Digest::of([text])));
            }
        }
    }
}
