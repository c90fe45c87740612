//! Assembles a task's events into its answer, without repeats, and separates out the progress.
//!
//! Frameworks stream tokens as artifacts, as `working` messages or not at all, and most send the
//! whole answer again at the end. `docs/architecture.md` states this as "the answer rule".

mod artifact_text;
mod artifacts;
mod content;
mod emitter;
mod failure;
mod question;
mod status;

use std::collections::HashMap;
use std::mem::take;

use serde_json::Value;
use serde_json::value::RawValue;

use super::hints::Hints;
use super::update::{Body, Message, Update, parse_history};
use super::working::{WorkingMessage, new_suffix};
use super::{Profile, RpcError};
use crate::digest::Digest;
use crate::stored::Paused;
use crate::turn::{Error, ErrorCode, Need, Outcome, Question, TurnWriter, Usage, WorkingText};
use artifacts::Artifacts;
use content::Content;
use emitter::Emitter;
use failure::FailureReason;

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

pub struct AnswerAssembler<'w> {
    emitter: Emitter<'w>,
    profile: &'static Profile,
    working_text: WorkingText,
    /// The last working text went to the answer.
    working_is_answer: bool,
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
    /// The data parts that may make up a question, each with its metadata.
    question_data: Vec<(Value, Value)>,
    /// See [`Outcome`]. At most one of the two is set.
    question: Option<Question>,
    needs: Vec<Need>,
    /// The task's last status has come.
    has_ended: bool,
    failure: Option<Box<FailureReason>>,
    /// Working text may have been missed, so only snapshots can be trusted.
    polling: bool,
    /// The last event was a message outside any task, and not marked as a delta.
    last_was_bare_message: bool,
    /// A digest of the last status text, so that polls do not emit it again.
    last_status: Option<Digest>,
    /// By model message id, if the agent gives one.
    usage: HashMap<Option<String>, Usage>,
}

impl<'w> AnswerAssembler<'w> {
    /// Adds events to `output`, and leaves it to the caller to flush them.
    pub fn new(
        output: &'w TurnWriter,
        profile: &'static Profile,
        working_text: WorkingText,
        paused: Option<&str>,
    ) -> Self {
        let mut paused: Paused =
            paused.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Self {
            emitter: Emitter::new(output, take(&mut paused.shown)),
            profile,
            working_text: match working_text {
                WorkingText::Auto | WorkingText::Answer
                    if profile.working_text != WorkingText::Auto =>
                {
                    profile.working_text
                }
                configured => configured,
            },
            working_is_answer: false,
            live: output.is_live(),
            task_id: None,
            context_id: None,
            artifacts: Artifacts::default(),
            last_artifact: None,
            working_message: WorkingMessage::default(),
            paused,
            question_data: Vec::new(),
            question: None,
            needs: Vec::new(),
            has_ended: false,
            failure: None,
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
        self.task_id = self.task_id.take().or_else(|| update.task_id.map(Into::into));
        self.context_id = self.context_id.take().or_else(|| update.context_id.map(Into::into));
        let (mut step, mut may_be_last) = (Step::Continue, false);
        match update.body {
            Body::Unknown => return Step::Continue,
            Body::Error(error) => return Step::RpcError(error),
            Body::Progress(note) => {
                self.close_working_message();
                self.emitter.push_note(&note);
            }
            Body::Tool(item) => {
                self.close_working_message();
                self.emitter.push_tool(&item);
            }
            Body::Message(message) if message.is_from_user() => return Step::Continue,
            Body::Message(message) => {
                let hints = self.read_hints([update.metadata]);
                may_be_last = !hints.is_delta;
                self.apply_bare_message(message, &hints);
            }
            Body::Artifact(artifact) => {
                self.read_hints([update.metadata]);
                self.apply_artifact_event(artifact);
            }
            Body::Status { status, is_final } => {
                match self.apply_status(status, update.metadata, None) {
                    Step::Continue if is_final => step = Step::Poll,
                    other => step = other,
                }
            }
            Body::Task { status, .. } if self.is_old_question(&status) => return Step::Continue,
            Body::Task { status, artifacts, history } => {
                self.apply_snapshot(artifacts);
                step = self.apply_status(status, update.metadata, history);
            }
        }
        self.last_was_bare_message = may_be_last;
        step
    }

    /// Applies an event that follows the task's last status: a file, the usage, a failure's reason.
    pub fn apply_late(&mut self, update: Update<'_>) {
        self.has_ended = true;
        match update.body {
            body if self.has_failed() => self.find_reason_in(body, update.metadata),
            Body::Artifact(artifact) => self.apply_artifact_event(artifact),
            Body::Message(message) => self.apply_late_message(message),
            Body::Task { status, artifacts, history } => {
                self.apply_snapshot(artifacts);
                status.message.into_iter().for_each(|message| self.apply_late_message(*message));
                if self.has_nothing_for_user() {
                    self.push_new_text(&self.last_message_in(history));
                }
                let last = parse_history(history).pop().filter(|_| self.usage.is_empty());
                self.read_hints([update.metadata, last.and_then(|message| message.metadata)]);
            }
            _ => {}
        }
    }

    fn apply_late_message(&mut self, message: Message<'_>) {
        if !message.is_from_user() {
            let mut content = Content::of(message.parts, self.profile);
            self.drop_late_repeat(&mut content);
            self.apply_closing_message(&content);
        }
    }

    /// What follows the last status often repeats a part of the answer, or the question.
    fn drop_late_repeat(&self, content: &mut Content<'_>) {
        let text = content.text.trim();
        let is_question = || {
            let mut prompt = self.question.iter().flat_map(|question| &question.prompt);
            !self.needs.is_empty() || prompt.any(|it| it.as_text().map(str::trim) == Some(text))
        };
        if self.has_ended
            && (is_question() || self.emitter.output.with_answer(|answer| answer.contains(text)))
        {
            content.text = "".into();
        }
    }

    fn has_nothing_for_user(&self) -> bool {
        !self.emitter.has_answer && !self.emitter.has_attachment && !self.asks()
    }

    fn asks(&self) -> bool {
        self.question.is_some() || !self.needs.is_empty()
    }

    /// For a framework that reports a failed model as a completed task.
    pub fn silent_failure(&self) -> Option<Error> {
        let message = "The agent ended without an answer, as it does when its model fails. Its own log has the reason.";
        (self.profile.fails_silently && self.has_nothing_for_user())
            .then(|| Error::new(ErrorCode::AgentFailed, message))
    }

    /// Call once the turn has ended without an error.
    pub fn finish(mut self, client_tools: &[String]) -> Outcome {
        self.release_artifacts();
        let (asks, is_bare_message) =
            (self.asks(), self.last_was_bare_message && self.task_id.is_none());
        let paused = self.task_id.filter(|_| asks).and_then(|task_id| {
            self.emitter
                .output
                .with_answer(|answer| self.paused.record_artifacts(&self.artifacts, answer));
            let paused = Paused { task_id, shown: self.emitter.shown, ..self.paused };
            serde_json::to_string(&paused).ok()
        });
        let usage = self.usage.into_values().reduce(Usage::plus);
        let needs = self.needs.into_iter();
        let needs = needs.map(|need| question::for_person_unless_offered(need, client_tools));
        let (context_id, question, needs) = (self.context_id, self.question, needs.collect());
        let question_data = question::to_pass_on(self.question_data);
        Outcome {
            context_id,
            paused,
            question,
            needs,
            question_data,
            is_bare_message,
            usage,
            ..Outcome::default()
        }
    }

    fn read_hints<const N: usize>(&mut self, metadata: [Option<&RawValue>; N]) -> Hints {
        let hints = Hints::of(metadata);
        self.record_usage(&hints);
        hints
    }

    /// Some agents report each model call; others a total, of which the last counts.
    fn record_usage(&mut self, hints: &Hints) {
        if let Some(usage) = hints.usage.filter(|_| self.usage.len() < MAX_USAGE_REPORTS) {
            self.usage.insert(hints.model_message_id.clone(), usage);
        }
    }

    fn apply_bare_message(&mut self, message: Message<'_>, hints: &Hints) {
        let content = Content::of(message.parts, self.profile);
        self.push_progress(&content, false);
        self.release_artifacts();
        if hints.is_thought {
            self.emitter.push_thought(&content.text, false);
        } else if hints.is_delta && !content.text.is_empty() && take(&mut self.emitter.used_tool) {
            self.emitter.push_paragraph(&content.text);
        } else if hints.is_delta || self.last_was_bare_message {
            self.emitter.push_answer(&content.text);
        } else {
            // A message that follows a task's events may repeat them.
            self.push_new_text(&content.text);
        }
        self.emitter.push_attachments(&content.attachments, false);
    }

    /// Passes on the thoughts and tool activity in a message.
    fn push_progress(&mut self, content: &Content<'_>, polled: bool) {
        self.emitter.push_thought(&content.thought, polled);
        self.emitter.push_tool_parts(content);
    }

    pub fn is_live(&self) -> bool {
        self.live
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
