//! What is stored of an A2A task beside its turn: its history, and where to report on it.

use serde::{Deserialize, Serialize};

use crate::owner::Owner;
use crate::share::Tenant;
use crate::turn::Part;

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskMessage {
    pub id: String,
    pub is_from_agent: bool,
    pub parts: Vec<Part>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TaskList {
    /// Oldest first.
    pub ids: Vec<String>,
}

/// A caller's webhook for one task.
#[derive(Clone, Serialize, Deserialize)]
pub struct PushConfig {
    pub id: String,
    pub url: String,
    /// The webhook gets it back, to know the sender by.
    pub token: Option<String>,
    /// The two words of the `Authorization` header.
    pub scheme: Option<String>,
    pub credentials: Option<String>,
    /// Notifications are in A2A 1.0, and not in 0.3.
    pub is_v1: bool,
}

/// A notification for one webhook, or the order to notify them all when the running turn ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct PushDelivery {
    pub owner: Owner,
    pub tenant: Tenant,
    /// The agent's id.
    pub agent: String,
    pub task_id: String,
    /// `None` for all of the task's webhooks.
    pub config_id: Option<String>,
    pub attempts: u32,
}
