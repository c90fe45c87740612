//! What a turn has said. Pieces are ranges of two growing strings, so passing a token on
//! allocates nothing.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{AnswerFormat, Error, Part, SessionRef, Usage, markdown};

/// The most pieces that one read hands over, which bounds a channel's write buffer.
const PIECES_PER_READ: usize = 256;

/// What an agent puts into a feed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event<'a> {
    Answer(&'a str),
    /// Notes, thoughts and tool activity.
    Progress(&'a str),
    /// A file or data in the answer.
    Attachment(&'a Part),
}

/// What a reader gets. Attachments are Markdown by now, so the session records the very answer
/// that the client will send back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Text<'a> {
    Answer(&'a str),
    Progress(&'a str),
}

/// A whole answer, with the progress from before and after its first word.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Completed {
    pub before: String,
    pub answer: String,
    pub after: String,
    pub usage: Usage,
    /// The answer is a question, and the agent waits for the next turn.
    #[serde(default)]
    pub asks: bool,
    /// Only with [`AnswerFormat::Parts`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Part>,
}

/// Where a piece ends, in the string that it belongs to.
#[derive(Clone, Copy)]
enum Piece {
    Answer(usize),
    Progress(usize),
}

#[derive(Default)]
pub struct Cursor {
    piece: usize,
    answer: usize,
    progress: usize,
}

#[derive(Default)]
pub struct Log {
    pub session: Option<SessionRef>,
    pub answer: String,
    pub end: Option<Result<Usage, Error>>,
    pub first_text: Option<Instant>,
    pub asks: bool,
    progress: String,
    progress_before_answer: usize,
    pieces: Vec<Piece>,
    after_attachment: bool,
    form: AnswerFormat,
    attachments: Vec<Part>,
    attachment_bytes: usize,
    /// Data that will be the bare answer, if nothing joins it.
    lone_data: Option<Box<Part>>,
}

impl Log {
    pub fn new(form: AnswerFormat) -> Self {
        Self { form, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.answer.len() + self.progress.len()
    }

    /// With what is kept apart from the text.
    pub fn size(&self) -> usize {
        self.len() + self.attachment_bytes
    }

    pub fn add(&mut self, event: Event<'_>) {
        match event {
            _ if self.end.is_some() => {}
            Event::Progress("") | Event::Answer("") => {}
            Event::Progress(text) => {
                self.progress.push_str(text);
                self.pieces.push(Piece::Progress(self.progress.len()));
                if self.answer.is_empty() {
                    self.progress_before_answer = self.progress.len();
                }
            }
            Event::Attachment(data @ Part::Data(_))
                if self.form == AnswerFormat::Json
                    && self.answer.is_empty()
                    && self.lone_data.is_none() =>
            {
                self.lone_data = Some(Box::new(data.clone()));
            }
            Event::Attachment(part) if self.form == AnswerFormat::Parts => {
                self.attachment_bytes += part.content().len() + size_of::<Part>();
                self.attachments.push(part.clone());
            }
            Event::Attachment(part) => self.add_answer(&markdown::render(part), true),
            Event::Answer(text) => self.add_answer(text, false),
        }
        self.first_text.get_or_insert_with(Instant::now);
    }

    pub fn release_lone_data(&mut self) {
        if let Some(data) = self.lone_data.take() {
            self.add_answer(&data.content(), false);
        }
    }

    /// An attachment is a paragraph of its own.
    fn add_answer(&mut self, text: &str, attachment: bool) {
        if let Some(data) = self.lone_data.take() {
            self.add_answer(&markdown::render(&data), true);
        }
        let apart = attachment || self.after_attachment;
        if apart && !self.answer.is_empty() && !text.starts_with("\n\n") {
            self.answer.push_str("\n\n");
        }
        self.after_attachment = attachment;
        self.answer.push_str(text);
        self.pieces.push(Piece::Answer(self.answer.len()));
    }

    pub fn has_more(&self, at: &Cursor) -> bool {
        at.piece < self.pieces.len()
    }

    pub fn next_pieces(&self, at: &Cursor) -> usize {
        (self.pieces.len() - at.piece).min(PIECES_PER_READ)
    }

    /// Returns how many bytes lie behind the cursor afterwards.
    pub fn read(&self, at: &mut Cursor, mut each: impl FnMut(Text<'_>)) -> usize {
        for piece in &self.pieces[at.piece..][..self.next_pieces(at)] {
            each(match *piece {
                Piece::Answer(end) => Text::Answer(advance(&self.answer, &mut at.answer, end)),
                Piece::Progress(end) => {
                    Text::Progress(advance(&self.progress, &mut at.progress, end))
                }
            });
            at.piece += 1;
        }
        at.answer + at.progress
    }

    pub fn completed(&self, usage: Usage) -> Completed {
        let (before, after) = self.progress.split_at(self.progress_before_answer);
        Completed {
            before: before.into(),
            answer: self.answer.clone(),
            after: after.into(),
            usage,
            asks: self.asks,
            attachments: self.attachments.clone(),
        }
    }
}

fn advance<'a>(text: &'a str, start: &mut usize, end: usize) -> &'a str {
    &text[std::mem::replace(start, end)..end]
}
