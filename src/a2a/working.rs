//! Text that an agent sends while it works. It may be deltas, growing snapshots or notes, and
//! is often said again whole; this finds what is new.

/// What is known about a piece of working text.
pub enum Shape {
    Unknown,
    Delta,
    /// A delta of this model message, or at last the whole of it.
    PartOf(String),
}

/// One stretch of speech: a model message, as far as that can be told.
#[derive(Default)]
pub struct Run {
    text: String,
    /// The next text starts a new run.
    closed: bool,
    /// The last piece held all that came before it.
    repeated: bool,
    model_message: Option<String>,
}

pub struct Added<'a> {
    pub text: &'a str,
    pub starts_run: bool,
}

impl Run {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn add(&mut self, piece: &str, shape: Shape) -> Added<'_> {
        let repeated = std::mem::take(&mut self.repeated);
        if let Shape::PartOf(id) = &shape
            && self.model_message.as_ref() != Some(id)
        {
            self.model_message = Some(id.clone());
            self.closed = true;
        }
        if std::mem::take(&mut self.closed) {
            self.text.clear();
        }
        let mut known = self.text.len();
        match shape {
            Shape::Delta => self.text.push_str(piece),
            Shape::PartOf(_) => {
                if repeated {
                    // The whole message comes last, so that was a delta after all: "ha", "ha".
                    self.text.extend_from_within(..);
                }
                self.repeated = piece == self.text;
                if !self.repeated {
                    self.text.push_str(piece);
                }
            }
            Shape::Unknown if piece.starts_with(&self.text) && !self.text.trim().is_empty() => {
                self.repeated = true;
                self.text.push_str(&piece[known..]);
            }
            Shape::Unknown => {
                if repeated {
                    self.text.clear();
                    known = 0;
                }
                self.text.push_str(piece);
            }
        }
        Added { text: &self.text[known..], starts_run: known == 0 }
    }
}

/// What `new` adds to `known`, or `None` if it is a different text.
pub fn rest<'a>(new: &'a str, known: &str) -> Option<&'a str> {
    new.strip_prefix(known)
        .or_else(|| known.trim_end().ends_with(new.trim()).then_some(""))
        .or_else(|| new.trim_start().strip_prefix(known.trim()))
}
