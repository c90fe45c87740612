//! The vocabulary that channels, the pipeline and agents share. It knows no wire format.

mod call;
mod clock;
mod error;
mod log;
pub mod markdown;
mod message;
mod name;
mod output;

pub use call::{Call, Delivery, Outcome, WorkingText};
#[cfg(test)]
pub use clock::stop_auto_advance;
pub use clock::{unix_millis, unix_now};
pub use error::{Error, ErrorCode};
pub use log::{Completed, Event, Text};
pub use message::{File, FileSource, Message, Part, Role};
pub use name::{AgentName, DEFAULT_NAMESPACE, key_address};
pub use output::{Permit, TurnReader, TurnWriter};

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::digest::Digest;

/// One request for an answer, as a channel hands it to the pipeline.
pub struct TurnRequest {
    pub id: TurnId,
    pub request_id: String,
    pub trace: TraceContext,
    pub agent: String,
    pub session: SessionHint,
    pub origin: CallOrigin,
    pub answers: ResumeTarget,
    pub end_user: Option<String>,
    /// The conversation as the caller sent it, oldest first.
    pub messages: Vec<Message>,
    /// For the agent, beside the session id and the end user.
    pub metadata: Map<String, Value>,
    pub reading: OutputMode,
    pub repeat: RetryKey,
    /// It runs on with nobody reading, until it ends or is cancelled by its ticket.
    pub detached: bool,
    pub on_end: Option<OnEnd>,
}

impl TurnRequest {
    /// A client's first turn, which is read whole.
    pub fn new(agent: String, messages: Vec<Message>) -> Self {
        Self {
            id: TurnId::new(),
            request_id: String::new(),
            trace: Vec::new(),
            agent,
            session: SessionHint::None,
            origin: CallOrigin::Client,
            answers: ResumeTarget::Latest,
            end_user: None,
            messages,
            metadata: Map::new(),
            reading: OutputMode::default(),
            repeat: RetryKey::Unknown,
            detached: false,
            on_end: None,
        }
    }
}

/// How a turn came in, which says where its parent may be.
#[derive(Clone, Debug, PartialEq)]
pub enum CallOrigin {
    Client,
    /// As agents call agents. Where its own trace ends is a hint for when there are no keys.
    Peer {
        last_hop: Option<String>,
    },
    /// From the broker, which has counted its hops. The deadline is in Unix milliseconds.
    Message {
        trace: Vec<String>,
        deadline: u64,
    },
}

/// Which of its agent's questions a turn is the answer to.
#[derive(Clone, Debug)]
pub enum ResumeTarget {
    /// That of the turn before, if it ended with one.
    Latest,
    /// The one that was left [`Ended::paused`], or none.
    Only(Option<String>),
}

/// The W3C `traceparent` and `tracestate`, by name, where there are any.
pub type TraceContext = Vec<(String, String)>;

/// A channel's own record of a turn. It is made before any reader learns that the turn has
/// ended, also if none is left, and its failure is the turn's.
pub type OnEnd = Box<dyn FnOnce(Ended) -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    pub session: Option<SessionRef>,
    pub result: Result<Completed, Error>,
    /// See [`Outcome::paused`].
    #[serde(default)]
    pub paused: Option<String>,
}

/// Whether a turn that has ended this way may have reached its agent.
pub fn reached_agent<T>(end: &Result<T, Error>) -> bool {
    end.as_ref().err().is_none_or(|error| error.delivered)
}

/// Identifies a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TurnId {
    pub uuid: Uuid,
    /// In Unix seconds.
    pub created: u64,
    /// The gateway that runs it.
    pub gateway: Uuid,
}

/// This run of the process, among those that have used its store.
pub static THIS_GATEWAY: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

impl TurnId {
    pub fn new() -> Self {
        Self { uuid: Uuid::new_v4(), created: unix_now(), gateway: *THIS_GATEWAY }
    }
}

/// How the caller takes the answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct OutputMode {
    /// As it comes, so nothing can be taken back.
    pub live: bool,
    pub attachments: AnswerFormat,
}

/// What becomes of the files and data in an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AnswerFormat {
    #[default]
    Markdown,
    /// The same, but a lone data part is the answer as it is.
    Json,
    /// They stay apart from the text.
    Parts,
}

/// How to tell that a request has been made before. `request` is a digest of all of it.
#[derive(Clone, Debug, Default)]
pub enum RetryKey {
    /// Equal requests alone are never a repeat.
    #[default]
    Unknown,
    Key {
        key: String,
        request: Digest,
    },
    /// An SDK's count of its attempts, from 0.
    Attempt {
        number: u32,
        request: Digest,
    },
}

/// What the caller said about which conversation a turn belongs to.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum SessionHint {
    #[default]
    None,
    /// A session id that the caller owns.
    Named(String),
    /// The same, from an A2A caller, for whom each agent has a history of its own.
    Peer(String),
    /// That, for the whole id of a parent's session.
    Inherited(String),
    /// The session of a conversation that the gateway stores for the caller.
    Stored(String),
    /// The session of an earlier reply. It forks unless that reply was its latest.
    After(SessionRef),
    /// A chat UI's id, which stays the same over edits and branches.
    Chat(String),
    /// A new session that is never recorded.
    Throwaway,
}

impl SessionHint {
    /// The id goes back in a header. `param` is where it came from.
    pub fn named(id: String, param: &str, most_bytes: usize) -> Result<Self, Error> {
        if id.len() > most_bytes || id.contains(char::is_control) {
            let message = format!("A session id is one line of at most {most_bytes} bytes.");
            return Err(Error::invalid(param, message));
        }
        Ok(Self::Named(id))
    }
}

/// The session that answers a turn, and how it was found.
#[derive(Clone, Debug, PartialEq)]
pub struct SessionRef {
    pub id: String,
    pub source: SessionSource,
    /// The turn's place in the session, from 1.
    pub turn: u32,
    /// Why the source is a fork.
    pub fork: Option<ForkReason>,
}

/// Why a conversation could not go on in its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ForkReason {
    /// No session has had these earlier messages.
    Unknown,
    /// They are not the session's latest.
    Diverged,
    /// The session's last turn failed, was stopped, or is still running.
    Unsettled,
    /// Two chats may know the id that the caller named.
    Contested,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SessionSource {
    New,
    Named,
    Response,
    Chat,
    Transcript,
    Fork,
}

impl SessionSource {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
