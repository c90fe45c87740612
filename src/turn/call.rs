//! What goes to an agent in a turn, what comes back, and how far the call has got.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::SetOnce;

use super::{Answer, Need, Part, Question, Reservation, TraceContext, Usage};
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
    /// One for each of that turn's [`Outcome::needs`]. They are sent in place of `parts`.
    pub answers: Vec<Answer>,
    /// The names of the tools that the client runs.
    pub client_tools: Vec<String>,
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
    /// A question that the next message answers, whoever sends it.
    pub question: Option<Question>,
    /// What only the person who is asked may answer. The turn that resumes gets an [`Answer`] for each.
    pub needs: Vec<Need>,
    /// The data that the needs came in, for callers that read a framework's own form.
    pub question_data: Vec<Part>,
    pub unsent: Unsent,
    /// The answer stops at the token limit that the caller has set.
    pub truncated: bool,
    /// The agent has answered with an A2A message, and has made no task.
    pub is_bare_message: bool,
    pub usage: Option<Usage>,
    /// What the session is to keep of a hosted agent's tool calls. Only that agent's code reads it.
    pub tool_history: Option<String>,
    /// Which replica now holds the session.
    pub replica: Digest,
}

impl Outcome {
    /// What the agent asks, for a caller that will not answer it.
    pub fn as_question(&self) -> Option<Question> {
        let needs = Some(&self.needs).filter(|needs| !needs.is_empty());
        needs.map(|needs| Question::asking_for(needs.clone(), None)).or(self.question.clone())
    }
}

/// What a turn has not told its agent. It goes with the next ordinary message.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Unsent {
    #[default]
    Nothing,
    /// Changed system text, and turns that the agent has missed.
    Context,
    /// Those, and the user's own message.
    ContextAndMessage,
}

/// Work at an agent that can be cancelled.
#[derive(Debug, Default)]
pub struct TaskRef {
    pub id: String,
    pub replica: Digest,
    /// Any gateway can follow it to its end by its id.
    pub can_reattach: bool,
    /// See [`AgentMessage::headers`].
    pub headers: Vec<(String, String)>,
}

/// How far a call has got. It outlives the call, which may be dropped at any point.
#[derive(Default)]
pub struct Delivery {
    sent: AtomicBool,
    acted: AtomicBool,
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

    /// The turn has had an effect, whatever becomes of its message.
    pub fn set_acted(&self) {
        self.acted.store(true, Relaxed);
    }

    pub fn may_have_arrived(&self) -> bool {
        self.sent.load(Relaxed) || self.acted.load(Relaxed)
    }

    /// Dropping this call will not stop the agent: its `task` must be learnt and cancelled.
    pub fn expect_task(&self) {
        self.expects_task.store(true, Relaxed);
    }

    pub fn expects_task(&self) -> bool {
        self.expects_task.load(Relaxed) && self.sent.load(Relaxed)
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
