//! What goes to an agent in a turn, what comes back, and how far the call has got.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::SetOnce;

use super::{Need, Part, Reservation, TraceContext, Usage};
use crate::digest::Digest;

/// The one message that a replica gets for a turn.
#[derive(Debug, Default)]
pub struct AgentMessage {
    pub session_id: String,
    pub context_id: String,
    /// The agent has answered no turn of this session yet.
    pub first: bool,
    /// Only what the agent has not seen; the user's own text comes last.
    pub parts: Vec<Part>,
    /// The [`Outcome::paused`] of the turn before, which this one resumes.
    pub paused: Option<String>,
    pub metadata: serde_json::Map<String, serde_json::Value>,
    pub trace: TraceContext,
    /// HTTP headers that go with the message, and with each poll and cancel of its task.
    pub headers: Vec<(String, String)>,
}

/// What an agent returns from a turn that did not fail, beside the events that it wrote.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    /// The context that the agent said it used.
    pub context_id: Option<String>,
    /// What is needed to resume after a question. It is opaque to all but the agent's own code.
    pub paused: Option<String>,
    /// If there are any, the turn is suspended.
    pub needs: Vec<Need>,
    /// The answer stops at the token limit that the caller has set.
    pub truncated: bool,
    pub usage: Option<Usage>,
    /// What the session is to keep of a hosted agent's tool calls. Only that agent's code reads it.
    pub tool_history: Option<String>,
    /// Which replica now holds the session.
    pub replica: Digest,
}

/// Work at an agent that can be cancelled.
#[derive(Debug, Default)]
pub struct TaskRef {
    pub id: String,
    pub replica: Digest,
    /// See [`AgentMessage::headers`].
    pub headers: Vec<(String, String)>,
}

/// How far a call has got. It outlives the call, which may be dropped at any point.
#[derive(Default)]
pub struct Delivery {
    sent: AtomicBool,
    ended: AtomicBool,
    expects_task: AtomicBool,
    pub task: SetOnce<TaskRef>,
    request_memory: Reservation,
}

impl Delivery {
    pub fn new(request_memory: Reservation) -> Self {
        Self { request_memory, ..Self::default() }
    }

    /// The agent has the message, so the gateway no longer holds it.
    pub fn set_task(&self, task: TaskRef) {
        let _ = self.task.set(task);
        self.request_memory.release();
    }

    /// Set before the first byte leaves, and cleared only when the agent surely did not start.
    pub fn set_sent(&self, sent: bool) {
        self.sent.store(sent, Relaxed);
    }

    pub fn may_have_arrived(&self) -> bool {
        self.sent.load(Relaxed)
    }

    /// Dropping this call will not stop the agent: its `task` must be learnt and cancelled.
    pub fn expect_task(&self) {
        self.expects_task.store(true, Relaxed);
    }

    pub fn expects_task(&self) -> bool {
        self.expects_task.load(Relaxed) && self.may_have_arrived()
    }

    /// The agent has reported a failure, so there is nothing to cancel.
    pub fn set_ended(&self) {
        self.ended.store(true, Relaxed);
    }

    pub fn task_to_cancel(&self) -> Option<&TaskRef> {
        self.task.get().filter(|_| !self.ended.load(Relaxed))
    }
}

/// How to read the text in an agent's `working` status messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum WorkingText {
    /// The answer where the agent's framework is known to stream it so, else progress.
    #[default]
    Auto,
    Progress,
    Answer,
    /// The answer, and known to come as deltas.
    Deltas,
    /// The answer, as the current model message so far.
    Snapshots,
    /// The answer, as whole model messages.
    Messages,
}
