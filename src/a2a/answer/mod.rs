//! Assembles a task's events into its answer, without repeats, and separates out the progress.
//!
//! Frameworks stream tokens as artifacts, as `working` messages or not at all, and most send the
//! whole answer again at the end. `docs/architecture.md` states this as "the answer rule".

mod artifacts;
mod content;
mod emitter;
mod status;

use std::collections::HashMap;

use super::RpcError;
use super::hints::Hints;
use super::update::{Artifact, Body, Message, Update};
use super::working::{WorkingMessage, new_suffix};
use crate::digest::Digest;
use crate::stored::Paused;
use crate::turn::{Error, Need, Outcome, TurnWriter, Usage, WorkingText};
use artifacts::{ArtifactText, Artifacts};
use content::Content;
use emitter::Emitter;

/// The most model calls of one turn whose usage is added up.
const MAX_USAGE_REPORTS: usize = 10_000;

/// Where the turn stands after an update.
#[derive(Debug, PartialEq)]
pub enum Step {
    Continue,
    /// The agent will send no more on this stream, though its task is still running.
    Poll,
    Done,
    RpcError(RpcError),
    Failed(Error),
}

/// How new content relates to an artifact's stored content.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Append,
    Replace,
    /// A replacement that may lag behind the stream.
    Snapshot,
}

pub struct AnswerAssembler<'w> {
    emitter: Emitter<'w>,
    working_text: WorkingText,
    /// The caller is streaming. If not, artifacts are buffered, so that they can still be replaced.
    live: bool,
    task_id: Option<String>,
    context_id: Option<String>,
    artifacts: Artifacts,
    /// The index of the artifact that last added to the answer.
    last_artifact: Option<usize>,
    working_message: WorkingMessage,
    /// What the task's earlier turns passed on. This turn is added if it ends with a question.
    paused: Paused,
    need: Option<Need>,
    /// Working text may have been missed, so only snapshots can be trusted.
    polling: bool,
    /// The last event was a message outside any task.
    last_was_bare_message: bool,
    /// A digest of the last status text, so that polls do not emit it again.
    last_status: Option<Digest>,
    /// By model message id, if the agent gives one.
    usage: HashMap<Option<String>, Usage>,
}

impl<'w> AnswerAssembler<'w> {
    /// Adds events to `output`, and leaves it to the caller to flush them.
    pub fn new(output: &'w TurnWriter, working_text: WorkingText, paused: Option<&str>) -> Self {
        let mut paused: Paused =
            paused.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Self {
            emitter: Emitter::new(output, std::mem::take(&mut paused.shown)),
            working_text,
            live: output.is_live(),
            task_id: None,
            context_id: None,
            artifacts: Artifacts::default(),
            last_artifact: None,
            working_message: WorkingMessage::default(),
            paused,
            need: None,
            polling: false,
            last_was_bare_message: false,
            last_status: None,
            usage: HashMap::new(),
        }
    }

    /// The task that this turn resumes.
    pub fn resumed_task_id(&self) -> Option<&str> {
        Some(self.paused.task_id.as_str()).filter(|id| !id.is_empty())
    }

    /// The agent no longer knows the paused task, so this turn starts a new one.
    pub fn forget_paused_task(&mut self) {
        self.paused = Paused::default();
        self.emitter.shown.clear();
    }

    pub fn task_id(&self) -> Option<&str> {
        self.task_id.as_deref()
    }

    /// The size of the artifacts that are held apart from the turn's log.
    pub fn buffered_bytes(&self) -> usize {
        self.artifacts.bytes
    }

    pub fn has_answer(&self) -> bool {
        self.emitter.has_answer
    }

    /// Whether the stream may close now. Messages outside a task have no final event.
    pub fn can_end_on_close(&self) -> bool {
        self.last_was_bare_message
    }

    pub fn start_polling(&mut self) {
        self.polling = true;
    }

    pub fn apply(&mut self, update: Update<'_>) -> Step {
        let is_message = matches!(update.body, Body::Message(_));
        self.task_id = self.task_id.take().or_else(|| update.task_id.map(Into::into));
        self.context_id = self.context_id.take().or_else(|| update.context_id.map(Into::into));
        let hints = Hints::new(update.metadata);
        self.record_usage(&hints);
        let mut step = Step::Continue;
        match update.body {
            Body::Unknown => return Step::Continue,
            Body::Error(error) => return Step::RpcError(error),
            Body::Progress(note) => {
                self.working_message.close();
                self.emitter.push_note(&note);
            }
            Body::Tool(item) => {
                self.working_message.close();
                self.emitter.push_tool(&item);
            }
            Body::Message(message) if message.is_from_user() => return Step::Continue,
            Body::Message(message) => self.apply_bare_message(message),
            Body::Artifact(mut artifact) => {
                self.record_usage(&Hints::new(artifact.metadata));
                let append = artifact.append == Some(true);
                let change = if append { Change::Append } else { Change::Replace };
                let closed = artifact.last_chunk == Some(true);
                let id = artifact.take_id();
                self.apply_artifact(&id, Content::of(artifact.parts), change, closed);
            }
            Body::Status { status, is_final } => match self.apply_status(status, hints, None) {
                Step::Continue if is_final => step = Step::Poll,
                other => step = other,
            },
            Body::Task { status, .. } if self.is_old_question(&status) => return Step::Continue,
            Body::Task { status, artifacts, history } => {
                self.apply_snapshot(artifacts);
                step = self.apply_status(status, hints, history);
            }
        }
        self.last_was_bare_message = is_message;
        step
    }

    /// Call once the turn has ended without an error.
    pub fn finish(mut self) -> Outcome {
        self.release_artifacts();
        let paused = self.task_id.filter(|_| self.need.is_some()).and_then(|task_id| {
            self.emitter
                .output
                .with_answer(|answer| self.paused.record_artifacts(&self.artifacts, answer));
            let paused = Paused { task_id, shown: self.emitter.shown, ..self.paused };
            serde_json::to_string(&paused).ok()
        });
        let usage = self.usage.into_values().reduce(|sum, usage| Usage {
            input_tokens: sum.input_tokens.saturating_add(usage.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(usage.output_tokens),
        });
        let needs = Vec::from_iter(self.need);
        Outcome { context_id: self.context_id, paused, needs, usage, ..Outcome::default() }
    }

    /// ADK reports each model call; others report a total, of which the last counts.
    fn record_usage(&mut self, hints: &Hints<'_>) {
        if let Some(usage) = hints.usage().filter(|_| self.usage.len() < MAX_USAGE_REPORTS) {
            self.usage.insert(hints.model_message_id(), usage);
        }
    }

    fn apply_bare_message(&mut self, message: Message<'_>) {
        let content = Content::of(message.parts);
        self.push_progress(&content, false);
        self.release_artifacts();
        // Bare messages in a row are deltas. One that follows a task's events may repeat them.
        if self.last_was_bare_message {
            self.emitter.push_answer(&content.text);
        } else {
            self.push_new_text(&content.text);
        }
        self.emitter.push_attachments(&content.attachments, false);
    }

    /// Passes on the thoughts and tool activity in a message.
    fn push_progress(&mut self, content: &Content<'_>, polled: bool) {
        self.emitter.push_thought(&content.thought, polled);
        self.emitter.push_tool_parts(content);
    }

    fn apply_snapshot(&mut self, artifacts: Vec<Artifact<'_>>) {
        let mut artifacts = artifacts.into_iter().map(|mut each| (each.take_id(), each)).peekable();
        while let Some((id, artifact)) = artifacts.next() {
            self.record_usage(&Hints::new(artifact.metadata));
            let mut content = Content::of(artifact.parts);
            // 0.1 servers store each chunk as an artifact of its own.
            while let Some((_, chunk)) = artifacts.next_if(|(next, _)| *next == id) {
                content.add(chunk.parts);
            }
            self.apply_artifact(&id, content, Change::Snapshot, true);
        }
    }

    fn apply_artifact(&mut self, id: &str, mut content: Content<'_>, change: Change, closed: bool) {
        self.emitter.push_thought(&content.thought, change == Change::Snapshot);
        let append = change == Change::Append;
        let text = &*content.text;
        let text = if append { text } else { self.paused.strip_earlier_text(id, text) };
        let index = self.artifacts.index_or_insert(id);
        let (known, output) = (&self.artifacts.list[index].text, self.emitter.output);
        let lags = change == Change::Snapshot
            && output.with_answer(|answer| known.get(answer).starts_with(text));
        if !text.is_empty() && !lags {
            if self.live {
                self.push_artifact_text(index, text, append);
            }
            output.with_answer(|answer| self.artifacts.store_text(index, text, append, answer));
        }
        self.artifacts.list[index].closed = closed;
        let attachments = std::mem::take(&mut content.attachments);
        if self.live {
            self.emitter.push_attachments(&attachments, append);
        } else if !attachments.is_empty() {
            self.artifacts.store_attachments(index, attachments, append);
        }
        self.emitter.push_tool_parts(&content);
    }

    fn push_artifact_text(&mut self, index: usize, text: &str, append: bool) {
        let known = &self.artifacts.list[index].text;
        match self.last_artifact.replace(index) {
            None => self.push_new_text(text),
            Some(last) if known.is_empty() && self.artifacts.list[last].closed => {
                self.emitter.push_paragraph(text);
            }
            Some(_) if append => self.emitter.push_answer(text),
            Some(_) => {
                match self.emitter.output.with_answer(|answer| new_suffix(text, known.get(answer)))
                {
                    Some(new) => self.emitter.push_answer(new),
                    None => self.emitter.push_paragraph(text),
                }
            }
        }
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Passes on the buffered artifacts, and stops buffering.
    pub fn release_artifacts(&mut self) {
        if std::mem::replace(&mut self.live, true) {
            return;
        }
        for index in 0..self.artifacts.list.len() {
            let (text, output) = (self.artifacts.take_text(index), self.emitter.output);
            let text = match text {
                ArtifactText::Separate(text) => text,
                in_answer => output.with_answer(|answer| in_answer.get(answer).to_owned()),
            };
            if !text.is_empty() {
                self.push_artifact_text(index, &text, false);
                output.with_answer(|answer| self.artifacts.store_text(index, &text, false, answer));
            }
            self.emitter.push_attachments(&self.artifacts.list[index].attachments, false);
        }
    }

    /// What `text` adds to the answer, or to its last artifact or message. `None` if unrelated.
    fn new_text<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.emitter.output.with_answer(|answer| {
            let artifact =
                self.last_artifact.map(|index| self.artifacts.list[index].text.get(answer));
            let last = artifact.unwrap_or(self.working_message.text());
            let last = Some(last).filter(|last| !last.is_empty() && answer.ends_with(last));
            new_suffix(text, answer).or_else(|| new_suffix(text, last?))
        })
    }

    /// Adds what is new in `text` to the answer. An unrelated text starts a new paragraph.
    fn push_new_text(&mut self, text: &str) {
        match self.new_text(text) {
            Some(new) => self.emitter.push_answer(new),
            None => self.emitter.push_paragraph(text),
        }
    }
}
