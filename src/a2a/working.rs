//! Finds what is new in the text of `working` status updates. That text may come as deltas, as
//! growing snapshots or as separate notes, and is often repeated in full at the end.

use std::mem::take;

/// A longer chunk that starts with the chunk before it is a snapshot, and not a token.
const MAX_TOKEN_BYTES: usize = 8;
/// More than this of undecided chunks are deltas.
const MAX_UNDECIDED_BYTES: usize = 256;
/// Text before a tool call is short. In a longer one, a sentence without a space is left as it is.
const MAX_PREAMBLE_BYTES: usize = 400;
const MAX_SCANNED_BYTES: usize = 8192;

/// How a chunk of working text relates to the chunks before it.
#[derive(Clone)]
pub enum ChunkKind {
    Unknown,
    Delta,
    /// A delta of the model message with this id, or that message's final, complete copy.
    DeltaOrFinalCopy(String),
    Snapshot,
    WholeMessage,
}

/// The working text of the current model message, as far as the chunks show where one ends.
#[derive(Default)]
pub struct WorkingMessage {
    text: String,
    /// The next chunk starts a new message.
    closed: bool,
    /// The last chunk repeated all the text before it.
    repeated: bool,
    /// A chunk of this turn has surely been a growing snapshot.
    has_snapshots: bool,
    undecided: Option<Box<Undecided>>,
    model_message_id: Option<String>,
}

/// Short chunks that each start with the one before, such as "1", "1", "10". Only a later chunk
/// shows whether they are deltas or snapshots, so they wait for it.
#[derive(Default)]
struct Undecided {
    as_deltas: String,
    last: String,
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

    /// Ends the message. Chunks that are still undecided count as snapshots.
    pub fn close(&mut self) -> AddedText<'_> {
        let known_len = self.text.len();
        if let Some(undecided) = self.undecided.take() {
            self.text = undecided.last;
        }
        self.closed = true;
        AddedText { text: &self.text[known_len..], starts_message: false }
    }

    pub fn add(&mut self, chunk: &str, kind: ChunkKind) -> AddedText<'_> {
        let repeated = take(&mut self.repeated);
        let starts_anew = match &kind {
            // A tool call does not end a message whose final copy is still to come.
            ChunkKind::DeltaOrFinalCopy(id) => {
                self.model_message_id.replace(id.clone()).as_ref() != Some(id)
            }
            ChunkKind::WholeMessage => true,
            ChunkKind::Snapshot => self.closed || !chunk.starts_with(&self.text),
            ChunkKind::Unknown => self.closed || repeated && !chunk.starts_with(&self.text),
            ChunkKind::Delta => self.closed,
        };
        self.closed = false;
        if starts_anew {
            (self.undecided, self.text) = (None, String::new());
        }
        let known_len = self.text.len();
        if !matches!(kind, ChunkKind::Unknown) {
            self.text.extend(self.undecided.take().map(|undecided| undecided.as_deltas));
        }
        match kind {
            ChunkKind::Delta | ChunkKind::WholeMessage => self.text.push_str(chunk),
            ChunkKind::Snapshot => self.text.push_str(&chunk[known_len..]),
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
            ChunkKind::Unknown => self.add_unknown(chunk),
        }
        AddedText { text: &self.text[known_len..], starts_message: known_len == 0 }
    }

    fn add_unknown(&mut self, chunk: &str) {
        let mut undecided = self.undecided.take();
        let last = undecided.as_ref().map_or(&self.text, |undecided| &undecided.last);
        let may_be_token =
            chunk.len() <= MAX_TOKEN_BYTES && !chunk.trim().contains(char::is_whitespace);
        if last.trim().is_empty() || !chunk.starts_with(last) {
            self.text.extend(undecided.map(|undecided| undecided.as_deltas));
            self.text.push_str(chunk);
        } else if may_be_token && !self.has_snapshots {
            let waiting = undecided.get_or_insert_default();
            waiting.as_deltas.push_str(chunk);
            waiting.last = chunk.into();
            match waiting.as_deltas.len() {
                ..MAX_UNDECIDED_BYTES => self.undecided = undecided,
                _ => self.text.push_str(&waiting.as_deltas),
            }
        } else {
            self.has_snapshots |= chunk.len() > last.len();
            self.repeated = true;
            self.text.push_str(&chunk[self.text.len()..]);
        }
    }
}

/// Whether a delta starts the model's next message, for frameworks that send nothing in between.
/// A model puts a space after a sentence, so a capital straight after one shows a new message.
/// Code and JSON, where that does not hold, are left alone.
pub fn starts_next_message(before: &str, delta: &str) -> bool {
    let Some(sentence) = before.strip_suffix(['.', '!', '?', ':']) else { return false };
    let is_acronym = delta.chars().take_while(|c| c.is_uppercase()).count() > 1;
    if !delta.starts_with(char::is_uppercase) || is_acronym || before.len() > MAX_SCANNED_BYTES {
        return false;
    }
    let paragraph = sentence.rsplit("\n\n").next().unwrap_or_default();
    let last_word = paragraph.rsplit_once(' ').unwrap_or_default().1;
    paragraph.len() <= MAX_PREAMBLE_BYTES
        && paragraph.starts_with(char::is_uppercase)
        && last_word.chars().skip(1).any(char::is_lowercase)
        && last_word.chars().all(char::is_alphabetic)
        && !before.starts_with(['{', '['])
        && before.matches('`').count().is_multiple_of(2)
}

/// `text` without `known` at its start. The gateway may have added paragraph breaks to `known`.
pub fn strip_known<'a>(text: &'a str, known: &str) -> Option<&'a str> {
    text.strip_prefix(known).or_else(|| {
        // Even with a break after each letter it would not fit, so a long text need not be read.
        let known = Some(known).filter(|known| known.len() <= 3 * text.len())?;
        let mut paragraphs = known.split("\n\n");
        let rest = text.strip_prefix(paragraphs.next()?)?;
        paragraphs.try_fold(rest, |rest, paragraph| {
            let after_break =
                rest.strip_prefix("\n\n").and_then(|rest| rest.strip_prefix(paragraph));
            after_break.or_else(|| rest.strip_prefix(paragraph))
        })
    })
}

/// What `new` adds to `known`, or `None` if it is a different text.
pub fn new_suffix<'a>(new: &'a str, known: &str) -> Option<&'a str> {
    strip_known(new, known)
        .or_else(|| known.trim_end().ends_with(new.trim()).then_some(""))
        .or_else(|| new.trim_start().strip_prefix(known.trim()))
}
