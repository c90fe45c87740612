//! The vocabulary that channels, the pipeline and agents share. It knows no wire format.

mod call;
mod error;
mod feed;
mod markdown;
mod message;

pub use call::{Call, Delivery, Outcome, WorkingText};
pub use error::{Code, Error};
pub use feed::{Completed, Event, Feed, Reply, Text};
pub use message::{File, FileSource, Message, Part, Role};

use serde::{Deserialize, Serialize};

/// One request for an answer, as a channel hands it to the pipeline.
#[derive(Debug, Default)]
pub struct Turn {
    pub agent: String,
    pub session: SessionHint,
    pub end_user: Option<String>,
    /// The conversation as the caller sent it, oldest first.
    pub messages: Vec<Message>,
    /// The caller reads the answer as it comes, so nothing can be taken back.
    pub live: bool,
}

/// What the caller said about which conversation a turn belongs to.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum SessionHint {
    #[default]
    None,
    /// A session id that the caller owns.
    Named(String),
    /// A chat UI's id, which stays the same over edits and branches.
    Chat(String),
}

/// The session that answers a turn, and how it was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionRef {
    pub id: String,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    New,
    Named,
    Chat,
    Transcript,
    Fork,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Named => "named",
            Self::Chat => "chat",
            Self::Transcript => "transcript",
            Self::Fork => "fork",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Usage {
    /// For agents that report nothing: a token for every four bytes of text.
    pub fn estimate(input_bytes: usize, output_bytes: usize) -> Self {
        let tokens = |bytes: usize| bytes.div_ceil(4) as u64;
        Self { input_tokens: tokens(input_bytes), output_tokens: tokens(output_bytes) }
    }

    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}
