//! The broker's messages, and the queue entries that point to them. Times are in Unix milliseconds.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::digest::Digest;
use crate::turn::ErrorCode;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredMessage {
    pub envelope: Envelope,
    /// JSON, as it was sent. It is dropped once nobody can need it.
    pub body: String,
    /// The sender's own mailbox, for a failure. `None` if a turn waits for the reply instead.
    pub sender: Option<String>,
    /// Its session is that of a running turn, which did not name it.
    pub inherits_session: bool,
    pub end_user: Option<String>,
    /// Set on a topic's copy.
    pub consumer: Option<String>,
    pub state: State,
    pub deliveries: u32,
    pub most_deliveries: u32,
    /// When its lease, or the pause after a `nack`, ends. For one that has ended, when it did.
    pub until: u64,
    pub audit: Vec<Audit>,
    /// The code and message for its failure reply.
    pub failure: Option<(String, String)>,
    /// The message before it in its thread, until that is known to have ended.
    pub after: Option<Uuid>,
    /// The next of its thread, hidden until this one ends. A crash can lead to more than one.
    pub waiters: Vec<Entry>,
    pub entry: Option<Entry>,
    pub dead_entry: Option<Entry>,
    /// Of a reply's body, which it outlasts.
    pub digest: Option<Digest>,
    /// How often it has been requeued.
    pub life: u32,
    #[serde(skip)]
    pub changed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Envelope {
    pub id: Uuid,
    pub kind: Kind,
    pub from: String,
    pub to: String,
    pub thread_id: Option<String>,
    /// The thread as agents know it, so that two keys' threads never meet.
    pub session_id: String,
    pub correlation_id: String,
    pub reply_to: String,
    pub parent_id: Option<Uuid>,
    /// The message to many that this is one receiver's copy of.
    pub copy_of: Option<Uuid>,
    pub hop_count: usize,
    pub trace: Vec<String>,
    /// In Unix milliseconds.
    pub created_at: u64,
    pub expires_at: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Request,
    /// Nobody waits for an answer to it.
    Announcement,
    Reply,
    /// The gateway's reply to a request that will get no other.
    Failure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    #[default]
    Queued,
    Leased,
    Done,
    Expired,
    Dead,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audit {
    pub at: u64,
    pub event: String,
    /// Missing if time, or the gateway, has done it.
    pub by: Option<String>,
}

/// What a sender is told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    pub letter: StoredMessage,
    /// For a message to many, which is not stored itself.
    pub copies: Option<Vec<Copy>>,
    /// It is in its mailboxes.
    pub stored: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Copy {
    pub id: Uuid,
    pub to: String,
    /// The receiver's name in a trace.
    pub agent: String,
    /// Why its mailbox has not taken it.
    pub error: Option<ErrorCode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub item: Uuid,
    /// Grows within a queue.
    pub sequence: u64,
    /// Where NATS takes the answer for an entry that was pulled.
    pub receipt: Option<String>,
}

/// A queue entry in the embedded store. It is stored without names, so its field order is fixed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Queued {
    pub queue: [u8; 16],
    pub item: Uuid,
    pub pushed: u64,
    pub due: u64,
}
