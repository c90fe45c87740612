//! The current content of a task's artifacts, and what the task's earlier turns passed on of it.

use std::ops::Range;

use indexmap::IndexMap;

use crate::digest::Digest;
use crate::stored::Paused;
use crate::turn::Part;

/// The memory counted for an artifact or attachment, on top of its id and content.
const ENTRY_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub struct ArtifactState {
    /// Leaves out the text that earlier turns of the task passed on.
    pub text: ArtifactText,
    /// Buffered until the turn ends, if the caller is not streaming.
    pub attachments: Vec<Part>,
    /// Whether its last chunk has arrived. A snapshot does not say.
    pub closed: Option<bool>,
    /// How many chunks its text came in.
    pub chunks: usize,
    pub follows_tool: bool,
    /// It has been seen in a snapshot of the task, and not only in the stream.
    pub polled: bool,
}

impl ArtifactState {
    /// Whether it is a text of its own. Some agents send each token as an artifact that stays open.
    pub fn ends_paragraph(&self) -> bool {
        self.chunks > 1 || self.closed != Some(false)
    }
}

/// An artifact's text is usually a part of the turn's answer, and then is not held a second time.
pub enum ArtifactText {
    InAnswer(Range<usize>),
    Separate(String),
}

impl Default for ArtifactText {
    fn default() -> Self {
        Self::Separate(String::new())
    }
}

impl ArtifactText {
    pub fn get<'a>(&'a self, answer: &'a str) -> &'a str {
        match self {
            Self::InAnswer(range) => &answer[range.clone()],
            Self::Separate(text) => text,
        }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Separate(text) if text.is_empty())
    }

    fn separate_bytes(&self) -> usize {
        if let Self::Separate(text) = self { text.len() } else { 0 }
    }
}

#[derive(Default)]
pub struct Artifacts {
    /// By id, in order of arrival.
    pub list: IndexMap<String, ArtifactState>,
    pub bytes: usize,
    /// The index of the artifact that last got text.
    pub newest_with_text: Option<usize>,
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

    /// `text` is not empty. `answer` is the turn's answer so far.
    pub fn store_text(&mut self, index: usize, text: &str, append: bool, answer: &str) {
        use ArtifactText::{InAnswer, Separate};
        let old = self.take_text(index);
        let new = match if append { old } else { ArtifactText::default() } {
            InAnswer(range) if answer[range.end..] == *text => InAnswer(range.start..answer.len()),
            InAnswer(range) => Separate([&answer[range], text].concat()),
            Separate(start) if start.is_empty() && answer.ends_with(text) => {
                InAnswer(answer.len() - text.len()..answer.len())
            }
            Separate(start) => Separate(start + text),
        };
        self.bytes += new.separate_bytes();
        self.list[index].text = new;
    }

    pub fn take_text(&mut self, index: usize) -> ArtifactText {
        self.bytes -= self.list[index].text.separate_bytes();
        std::mem::take(&mut self.list[index].text)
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

    pub fn record_artifacts(&mut self, artifacts: &Artifacts, answer: &str) {
        for (id, ArtifactState { text, .. }) in &artifacts.list {
            let text = text.get(answer);
            if !text.is_empty() {
                self.said.entry(id.clone()).or_default().push((text.len(), Digest::of([text])));
            }
        }
    }
}
