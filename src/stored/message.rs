//! The broker's messages, and the queue entries that point to them. Times are in Unix milliseconds.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::digest::Digest;
use crate::share::Tenant;
use crate::turn::ErrorCode;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StoredMessage {
    pub envelope: Envelope,
    /// JSON, as it was sent. Emptied when the message ends, unless it is a dead letter.
    pub body: String,
    /// Where a failure reply goes. `None` for a reply, and for a request that a turn waits on.
    #[serde(rename = "sender")]
    pub sender_mailbox: Option<String>,
    /// Its session id comes from a parent turn or message, and was not chosen by the sender.
    pub inherits_session: bool,
    pub end_user: Option<String>,
    /// For a copy of a topic's message, the consumer that it was made for.
    pub consumer: Option<String>,
    pub state: MessageState,
    /// How often it has been leased. For a topic's original, how many consumers have a copy.
    pub deliveries: u32,
    /// 0 until it is first leased.
    #[serde(rename = "most_deliveries")]
    pub max_deliveries: u32,
    /// When its lease or its `nack` delay ends. Once the message has ended, the time of that.
    pub until: u64,
    pub audit: Vec<AuditEvent>,
    /// The code and message for its failure reply.
    pub failure: Option<(String, String)>,
    /// The previous message of its thread. Cleared when this one is leased.
    #[serde(rename = "after")]
    pub predecessor: Option<Uuid>,
    /// The entry of the thread's next message, hidden until this ends. A crash can leave several.
    #[serde(rename = "waiters")]
    pub blocked_entries: Vec<QueueEntry>,
    pub entry: Option<QueueEntry>,
    pub dead_entry: Option<QueueEntry>,
    /// A reply's digest, so that a repeated reply is recognized after the body is emptied.
    pub digest: Option<Digest>,
    #[serde(rename = "life")]
    pub requeues: u32,
    /// Whose part of the store it uses. A reply counts against the sender of its request.
    #[serde(default, skip_serializing_if = "Tenant::is_none")]
    pub tenant: Tenant,
    /// Changed in memory, and needs writing.
    #[serde(skip)]
    pub dirty: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Envelope {
    pub id: Uuid,
    pub kind: MessageKind,
    pub from: String,
    pub to: String,
    pub thread_id: Option<String>,
    /// The thread id with the key's prefix, so that two keys never share a session.
    pub session_id: String,
    pub correlation_id: String,
    pub reply_to: String,
    pub parent_id: Option<Uuid>,
    /// For a copy made by a broadcast, fan-out or topic, the id of the original.
    pub copy_of: Option<Uuid>,
    pub hop_count: usize,
    pub trace: Vec<String>,
    pub created_at: u64,
    pub expires_at: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageKind {
    #[default]
    Request,
    /// A broadcast. It expects no reply.
    Announcement,
    Reply,
    /// The gateway's own reply to a request that expired or became a dead letter.
    Failure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MessageState {
    #[default]
    Queued,
    Leased,
    Done,
    Expired,
    Dead,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEvent {
    pub at: u64,
    pub event: String,
    /// Who caused the event. `None` for a timeout, or for the gateway itself.
    pub by: Option<String>,
}

/// The result of sending a message. It is stored under the idempotency key, if there is one.
#[derive(Clone, Serialize, Deserialize)]
pub struct SendReceipt {
    #[serde(rename = "letter")]
    pub message: StoredMessage,
    /// Set for a broadcast or fan-out, of which only the copies are stored.
    pub copies: Option<Vec<CopyReceipt>>,
    #[serde(rename = "stored")]
    pub enqueued: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CopyReceipt {
    pub id: Uuid,
    pub to: String,
    /// The receiver's label, as it appears in `Envelope::trace`.
    pub agent: String,
    /// Why the receiver's mailbox refused the copy.
    pub error: Option<ErrorCode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub item: Uuid,
    /// Increases with each entry of a queue.
    pub sequence: u64,
    /// The NATS subject on which to acknowledge an entry that was pulled.
    #[serde(rename = "receipt")]
    pub ack_subject: Option<String>,
}

/// A queue entry in the embedded store. It is stored without names, so its field order is fixed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct EmbeddedQueueEntry {
    pub queue: [u8; 16],
    pub item: Uuid,
    pub pushed: u64,
    /// When the entry becomes overdue.
    pub due: u64,
}

impl EmbeddedQueueEntry {
    pub fn at(self, sequence: u64) -> QueueEntry {
        QueueEntry { item: self.item, sequence, ack_subject: None }
    }
}
