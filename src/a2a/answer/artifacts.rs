//! The current content of a task's artifacts, and what the task's earlier turns passed on of it.

use indexmap::IndexMap;

use crate::digest::Digest;
use crate::stored::Paused;
use crate::turn::Part;

/// The memory counted for an artifact or attachment, on top of its id and content.
const ENTRY_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct ArtifactState {
    /// Leaves out the text that earlier turns of the task passed on.
    pub text: String,
    /// Buffered until the turn ends, if the caller is not streaming.
    pub attachments: Vec<Part>,
    /// Its last chunk has arrived.
    pub closed: bool,
}

#[derive(Default)]
pub struct Artifacts {
    /// By id, in order of arrival.
    pub list: IndexMap<String, ArtifactState>,
    pub bytes: usize,
    pub has_text: bool,
}

impl Artifacts {
    /// The index in `list` of the artifact with this id, which is added if it is new.
    pub fn index_or_insert(&mut self, id: &str) -> usize {
        self.list.get_index_of(id).unwrap_or_else(|| {
            self.bytes += id.len() + ENTRY_OVERHEAD_BYTES;
            // Most tasks have just one.
            self.list.reserve_exact(usize::from(self.list.is_empty()));
            self.list.insert_full(id.to_owned(), ArtifactState::default()).0
        })
    }

    pub fn store_text(&mut self, index: usize, text: &str, append: bool) {
        let stored = &mut self.list[index].text;
        if !append {
            self.bytes -= stored.len();
            stored.clear();
        }
        self.bytes += text.len();
        stored.push_str(text);
        self.has_text = true;
    }

    pub fn store_attachments(&mut self, index: usize, parts: Vec<Part>, append: bool) {
        let size = |parts: &[Part]| -> usize {
            parts.iter().map(|part| part.content().len() + ENTRY_OVERHEAD_BYTES).sum()
        };
        let stored = &mut self.list[index].attachments;
        if !append {
            self.bytes -= size(stored);
            stored.clear();
        }
        self.bytes += size(&parts);
        stored.extend(parts);
    }
}

impl Paused {
    /// An artifact's whole text, without the start that earlier turns passed on.
    pub fn strip_earlier_text<'a>(&self, id: &str, mut text: &'a str) -> &'a str {
        for (len, digest) in self.said.get(id).into_iter().flatten() {
            if let Some((start, rest)) = text.split_at_checked(*len)
                && Digest::of([start]) == *digest
            {
                text = rest;
            }
        }
        text
    }

    pub fn record_artifacts(&mut self, artifacts: &Artifacts) {
        for (id, ArtifactState { text, .. }) in &artifacts.list {
            if !text.is_empty() {
                self.said.entry(id.clone()).or_default().push((text.len(), Digest::of([text])));
            }
        }
    }
}
