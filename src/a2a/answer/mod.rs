//! The answer rule: from a task's events, the answer exactly once, with progress apart.
//!
//! Frameworks stream tokens as artifacts, as working messages or not at all, and most say the
//! whole answer again at the end. `docs/architecture.md` states the rule; this is a pure state
//! machine for it.

mod artifacts;
mod content;
mod output;
mod status;

use std::borrow::Cow;
use std::collections::HashMap;

use super::RpcError;
use super::hints::Hints;
use super::update::{Artifact, Body, Message, Update};
use super::working::{WorkingMessage, new_suffix};
use crate::digest::Digest;
use crate::turn::{Error, Event, Need, Outcome, Usage, WorkingText};
use artifacts::{Artifacts, Paused};
use content::Content;
use output::Output;

/// The most model calls of one turn whose usage is added up.
const USAGE_REPORTS: usize = 10_000;

/// Where the turn stands after an update.
#[derive(Debug, PartialEq)]
pub enum Step {
    Continue,
    /// The agent will send no more here, though its task is still running.
    Poll,
    Done,
    Fault(RpcError),
    Failed(Error),
}

/// How an artifact's content relates to what is known of it.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Append,
    Replace,
    /// A replacement that may lag behind the stream.
    Snapshot,
}

pub struct Answer<E> {
    out: Output<E>,
    working_text: WorkingText,
    /// If not, artifacts wait for the end, so that a replacement really replaces.
    live: bool,
    task_id: Option<String>,
    context_id: Option<String>,
    artifacts: Artifacts,
    /// The artifact that last added to the answer.
    speaking: Option<usize>,
    run: WorkingMessage,
    /// Earlier turns of this task, and at the end this one too.
    paused: Paused,
    need: Option<Need>,
    /// Working text may have been missed, so only snapshots can be trusted.
    polling: bool,
    last_was_message: bool,
    /// The status that was last seen, so that polls do not repeat its note.
    last_status: Option<Digest>,
    usage: HashMap<Option<String>, Usage>,
}

impl<E: FnMut(Event<'_>)> Answer<E> {
    pub fn new(working_text: WorkingText, live: bool, paused: Option<&str>, emit: E) -> Self {
        let mut paused: Paused =
            paused.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        Self {
            out: Output::new(emit, std::mem::take(&mut paused.shown)),
            working_text,
            live,
            task_id: None,
            context_id: None,
            artifacts: Artifacts::default(),
            speaking: None,
            run: WorkingMessage::default(),
            paused,
            need: None,
            polling: false,
            last_was_message: false,
            last_status: None,
            usage: HashMap::new(),
        }
    }

    /// The task that this turn resumes.
    pub fn resumes(&self) -> Option<&str> {
        Some(self.paused.task_id.as_str()).filter(|id| !id.is_empty())
    }

    /// The agent no longer knows the paused task, so this turn starts a new one.
    pub fn start_afresh(&mut self) {
        self.paused = Paused::default();
        self.out.shown.clear();
    }

    pub fn task_id(&self) -> Option<&str> {
        self.task_id.as_deref()
    }

    /// Bytes held here that may not have been passed on.
    pub fn held_bytes(&self) -> usize {
        self.artifacts.bytes
    }

    pub fn has_begun(&self) -> bool {
        !self.out.answer().is_empty()
    }

    /// Whether a clean close now ends the turn well. Bare messages have no end event.
    pub fn may_close(&self) -> bool {
        self.last_was_message
    }

    pub fn start_polling(&mut self) {
        self.polling = true;
    }

    pub fn apply(&mut self, update: Update<'_>) -> Step {
        let is_message = matches!(update.body, Body::Message(_));
        if self.task_id.is_none() {
            self.task_id = update.task_id.map(Cow::into_owned);
        }
        if self.context_id.is_none() {
            self.context_id = update.context_id.map(Cow::into_owned);
        }
        let hints = Hints::new(update.metadata);
        self.count(&hints);
        let step = match update.body {
            Body::Unknown => return Step::Continue,
            Body::Error(fault) => return Step::Fault(fault),
            Body::Progress(note) => {
                self.run.close();
                self.out.note(&note);
                Step::Continue
            }
            Body::Tool(item) => {
                self.run.close();
                self.out.tool(&item);
                Step::Continue
            }
            Body::Message(message) if message.is_from_user() => return Step::Continue,
            Body::Message(message) => {
                self.bare_message(message);
                Step::Continue
            }
            Body::Artifact(mut artifact) => {
                self.count(&Hints::new(artifact.metadata));
                let append = artifact.append == Some(true);
                let change = if append { Change::Append } else { Change::Replace };
                let closed = artifact.last_chunk == Some(true);
                self.artifact(&artifact.take_id(), Content::of(artifact.parts), change, closed);
                Step::Continue
            }
            Body::Status { status, is_final } => match self.status(status, hints, None) {
                Step::Continue if is_final => Step::Poll,
                step => step,
            },
            Body::Task { status, .. } if self.is_old_question(&status) => return Step::Continue,
            Body::Task { status, artifacts, history } => {
                self.snapshot(artifacts);
                self.status(status, hints, history)
            }
        };
        self.last_was_message = is_message;
        step
    }

    /// Call once the turn has ended well.
    pub fn finish(mut self) -> Outcome {
        self.release_artifacts();
        let paused = self.task_id.filter(|_| self.need.is_some()).and_then(|task_id| {
            self.paused.remember(&self.artifacts);
            serde_json::to_string(&Paused { task_id, shown: self.out.shown, ..self.paused }).ok()
        });
        let usage = self.usage.into_values().reduce(|sum, usage| Usage {
            input_tokens: sum.input_tokens.saturating_add(usage.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(usage.output_tokens),
        });
        Outcome {
            context_id: self.context_id,
            paused,
            needs: Vec::from_iter(self.need),
            usage,
            ..Outcome::default()
        }
    }

    /// ADK reports each model call; others report a total, of which the last counts.
    fn count(&mut self, hints: &Hints<'_>) {
        if let Some(usage) = hints.usage().filter(|_| self.usage.len() < USAGE_REPORTS) {
            self.usage.insert(hints.model_message_id(), usage);
        }
    }

    fn bare_message(&mut self, message: Message<'_>) {
        let content = self.read(message.parts, false);
        self.release_artifacts();
        // Bare messages in a row are deltas. One that follows a task's events may repeat them.
        if self.last_was_message {
            self.out.say(&content.text);
        } else {
            self.say_rest(&content.text);
        }
        self.out.attach(&content.attachments, false);
    }

    /// Passes on the thoughts and tool activity in the parts, and returns the content.
    fn read<'a>(&mut self, parts: Option<Vec<super::WirePart<'a>>>, polled: bool) -> Content<'a> {
        let content = Content::of(parts);
        self.out.think(&content.thought, polled);
        self.out.tools(&content);
        content
    }

    fn snapshot(&mut self, artifacts: Vec<Artifact<'_>>) {
        let mut artifacts = artifacts.into_iter().map(|mut each| (each.take_id(), each)).peekable();
        while let Some((id, artifact)) = artifacts.next() {
            self.count(&Hints::new(artifact.metadata));
            let mut content = Content::of(artifact.parts);
            // 0.1 servers store each chunk as an artifact of its own.
            while let Some((_, chunk)) = artifacts.next_if(|(next, _)| *next == id) {
                content.add(chunk.parts);
            }
            self.artifact(&id, content, Change::Snapshot, true);
        }
    }

    fn artifact(&mut self, id: &str, mut content: Content<'_>, change: Change, closed: bool) {
        self.out.think(&content.thought, change == Change::Snapshot);
        let append = change == Change::Append;
        let text = if append { &content.text } else { self.paused.unsaid(id, &content.text) };
        let place = self.artifacts.place(id);
        let known = &self.artifacts.list[place].text;
        let lags = change == Change::Snapshot && known.starts_with(text);
        if !text.is_empty() && !lags {
            if self.live {
                self.say_artifact(place, text, append);
            }
            self.artifacts.store(place, text, append);
        }
        self.artifacts.list[place].closed = closed;
        let attachments = std::mem::take(&mut content.attachments);
        if self.live {
            self.out.attach(&attachments, append);
        } else if !attachments.is_empty() {
            self.artifacts.hold(place, attachments, append);
        }
        self.out.tools(&content);
    }

    fn say_artifact(&mut self, place: usize, text: &str, append: bool) {
        let known = &self.artifacts.list[place].text;
        match self.speaking.replace(place) {
            None => self.say_rest(text),
            Some(last) if known.is_empty() && self.artifacts.list[last].closed => {
                self.out.say_apart(text);
            }
            Some(_) if append => self.out.say(text),
            Some(_) => match new_suffix(text, known) {
                Some(new) => self.out.say(new),
                None => self.out.say_apart(text),
            },
        }
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Passes on the artifacts that were waiting for the end. Later ones no longer wait.
    pub fn release_artifacts(&mut self) {
        if std::mem::replace(&mut self.live, true) {
            return;
        }
        for place in 0..self.artifacts.list.len() {
            let text = std::mem::take(&mut self.artifacts.list[place].text);
            if !text.is_empty() {
                self.say_artifact(place, &text, false);
            }
            self.artifacts.list[place].text = text;
            self.out.attach(&self.artifacts.list[place].attachments, false);
        }
    }

    /// What `text` adds to the whole answer, or else to its last stretch.
    fn unsaid<'a>(&self, text: &'a str) -> Option<&'a str> {
        let answer = self.out.answer();
        let last = self.speaking.map_or(self.run.text(), |at| &self.artifacts.list[at].text);
        let last = Some(last).filter(|last| !last.is_empty() && answer.ends_with(last));
        new_suffix(text, answer).or_else(|| new_suffix(text, last?))
    }

    fn say_rest(&mut self, text: &str) {
        match self.unsaid(text) {
            Some(new) => self.out.say(new),
            None => self.out.say_apart(text),
        }
    }
}
