//! The two append-only outputs, answer and progress, and what has gone into them.

use std::collections::HashSet;

use super::content::{Content, ToolPart};
use crate::a2a::working::{AddedText, new_suffix};
use crate::digest::Digest;
use crate::turn::{Event, Item, Part};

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

    /// Passes attachments on, except for repeats. Appended ones are never repeats.
    pub fn attach(&mut self, parts: &[Part], appended: bool) {
        for item in self.unshown(parts, appended).into_iter().filter_map(Item::of_attachment) {
            (self.emit)(Event::Item(&item));
        }
    }

    /// The attachments that are not repeats. From now on they count as shown.
    pub fn unshown(&mut self, parts: &[Part], appended: bool) -> Vec<Part> {
        let is_new = |part: &&Part| self.shown.insert(Digest::of([&*part.content()])) || appended;
        let new: Vec<Part> = parts.iter().filter(is_new).cloned().collect();
        self.has_attachment |= !new.is_empty();
        new
    }

    pub fn tool(&mut self, item: &Item) {
        self.open_line = None;
        (self.emit)(Event::Item(item));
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
        for ToolPart { digest, kind, item } in &content.tools {
            match item {
                _ if !self.shown.insert(*digest) => {}
                Some(item) => self.tool(item),
                None => self.note(&format!("Tool: {kind}.")),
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
