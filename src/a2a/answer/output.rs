//! The two append-only outputs, answer and progress, and what has gone into them.

use std::collections::HashSet;

use super::content::Content;
use crate::a2a::working::{AddedText, new_suffix};
use crate::digest::Digest;
use crate::turn::{Event, Part};

pub struct Output<E> {
    emit: E,
    answer: String,
    thoughts: String,
    /// Digests of the attachments and tool events that were passed on.
    pub shown: HashSet<Digest>,
    pub has_attachment: bool,
    /// The kind of the last progress, while its line is open.
    open_line: Option<Progress>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Thought,
    Working,
    /// Working text that reads like a note, not like a token.
    Sentence,
}

impl<E: FnMut(Event<'_>)> Output<E> {
    pub fn new(emit: E, shown: HashSet<Digest>) -> Self {
        let (answer, thoughts) = Default::default();
        Self { emit, answer, thoughts, shown, has_attachment: false, open_line: None }
    }

    pub fn answer(&self) -> &str {
        &self.answer
    }

    pub fn say(&mut self, text: &str) {
        if !text.is_empty() {
            self.answer.push_str(text);
            (self.emit)(Event::Answer(text));
        }
    }

    /// Says the text as a new paragraph.
    pub fn say_apart(&mut self, text: &str) {
        if self.answer.is_empty() || text.is_empty() {
            self.say(text);
        } else {
            self.say(&format!("\n\n{text}"));
        }
    }

    /// Passes an attachment on, unless it is a repeat. Appended ones never are.
    pub fn attach(&mut self, parts: &[Part], appended: bool) {
        for part in parts {
            if self.shown.insert(Digest::of([part.content().as_bytes()])) || appended {
                self.has_attachment = true;
                (self.emit)(Event::Attachment(part));
            }
        }
    }

    /// A line of progress.
    pub fn note(&mut self, text: &str) {
        let start = if self.open_line.take().is_some() { "\n" } else { "" };
        (self.emit)(Event::Progress(&format!("{start}{text}\n")));
    }

    pub fn working(&mut self, AddedText { text, starts_message }: AddedText<'_>) {
        let sentence = text.starts_with(char::is_uppercase) && text.trim_end().contains(' ');
        let apart = starts_message || sentence && self.open_line == Some(Progress::Sentence);
        self.progress(text, if sentence { Progress::Sentence } else { Progress::Working }, apart);
    }

    /// Thoughts come again in the whole message, in its artifact and in every snapshot.
    pub fn think(&mut self, thought: &str, snapshot: bool) {
        if thought.is_empty() || snapshot && self.thoughts.contains(thought) {
            return;
        }
        let new = new_suffix(thought, &self.thoughts).unwrap_or(thought);
        self.thoughts.push_str(new);
        self.progress(new, Progress::Thought, self.open_line != Some(Progress::Thought));
    }

    pub fn tools(&mut self, content: &Content<'_>) {
        for (digest, note) in &content.tools {
            if self.shown.insert(*digest) {
                self.note(note);
            }
        }
    }

    fn progress(&mut self, text: &str, kind: Progress, apart: bool) {
        if text.is_empty() {
            return;
        }
        match self.open_line.replace(kind) {
            Some(_) if apart => (self.emit)(Event::Progress(&format!("\n{text}"))),
            _ => (self.emit)(Event::Progress(text)),
        }
        self.open_line.take_if(|_| text.ends_with('\n'));
    }
}
