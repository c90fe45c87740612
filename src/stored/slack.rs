//! What the Slack channel remembers.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The agent of a channel, user or thread, or the user who invited the bot to a channel.
#[derive(Serialize, Deserialize)]
pub struct SlackRoute {
    pub value: String,
    /// When it was last written, in Unix seconds.
    pub written: u64,
}

/// A Slack message that waits for the earlier messages of its session to be answered.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SlackQueueEntry {
    pub ts: String,
    pub gateway: Uuid,
    /// When the entry counts as abandoned, in Unix seconds.
    pub until: u64,
}
