//! Finds what is new in the text of `working` status updates. That text may come as deltas, as
//! growing snapshots or as separate notes, and is often repeated in full at the end.

/// How a chunk of working text relates to the chunks before it.
pub enum ChunkKind {
    Unknown,
    Delta,
    /// A delta of the model message with this id, or that message's final, complete copy.
    DeltaOrFinalCopy(String),
}

/// The working text of the current model message, as far as the chunks show where one ends.
#[derive(Default)]
pub struct WorkingMessage {
    text: String,
    /// The next chunk starts a new message.
    closed: bool,
    /// The last chunk repeated all the text before it.
    repeated: bool,
    model_message_id: Option<String>,
}

/// The text that a chunk added to a message.
pub struct AddedText<'a> {
    pub text: &'a str,
    pub starts_message: bool,
}

impl WorkingMessage {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn add(&mut self, chunk: &str, kind: ChunkKind) -> AddedText<'_> {
        let repeated = std::mem::take(&mut self.repeated);
        if let ChunkKind::DeltaOrFinalCopy(id) = &kind
            && self.model_message_id.as_ref() != Some(id)
        {
            self.model_message_id = Some(id.clone());
            self.closed = true;
        }
        if std::mem::take(&mut self.closed) {
            self.text.clear();
        }
        let mut known_len = self.text.len();
        match kind {
            ChunkKind::Delta => self.text.push_str(chunk),
            ChunkKind::DeltaOrFinalCopy(_) => {
                if repeated {
                    // Nothing follows a final copy, so the last chunk was a delta: "ha", "ha".
                    self.text.extend_from_within(..);
                }
                self.repeated = chunk == self.text;
                if !self.repeated {
                    self.text.push_str(chunk);
                }
            }
            ChunkKind::Unknown if chunk.starts_with(&self.text) && !self.text.trim().is_empty() => {
                self.repeated = true;
                self.text.push_str(&chunk[known_len..]);
            }
            ChunkKind::Unknown => {
                if repeated {
                    self.text.clear();
                    known_len = 0;
                }
                self.text.push_str(chunk);
            }
        }
        AddedText { text: &self.text[known_len..], starts_message: known_len == 0 }
    }
}

/// What `new` adds to `known`, or `None` if it is a different text.
pub fn new_suffix<'a>(new: &'a str, known: &str) -> Option<&'a str> {
    new.strip_prefix(known)
        .or_else(|| known.trim_end().ends_with(new.trim()).then_some(""))
        .or_else(|| new.trim_start().strip_prefix(known.trim()))
}
