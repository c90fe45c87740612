//! Applies artifacts to the answer, from a stream or from a snapshot, with the same result.

use std::borrow::Cow;
use std::mem::{replace, take};

use serde_json::value::RawValue;

use super::AnswerAssembler;
use super::artifacts::ArtifactText;
use super::content::Content;
use crate::a2a::update::Artifact;
use crate::a2a::working::{new_suffix, starts_next_message, strip_known};

/// How new content relates to an artifact's stored content.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Append,
    Replace,
    /// A replacement that may lag behind the stream.
    Snapshot,
}

impl AnswerAssembler<'_> {
    pub(super) fn apply_artifact_event(&mut self, mut artifact: Artifact<'_>) {
        let change = if artifact.append == Some(true) { Change::Append } else { Change::Replace };
        let (id, closed) = (artifact.take_id(), artifact.last_chunk == Some(true));
        let content = self.read_artifact(artifact);
        let index = self.apply_artifact(&id, content, change);
        self.artifacts.list[index].closed = Some(closed);
    }

    fn read_artifact<'a>(&mut self, artifact: Artifact<'a>) -> Content<'a> {
        self.read_hints([artifact.metadata]);
        let mut content = Content::of(artifact.parts, self.profile);
        if let Some(name) = artifact.name.map(RawValue::get) {
            self.take_question_parts(name, &mut content);
            if name.to_lowercase().contains("error") {
                self.note_error(&content);
            }
        }
        content
    }

    pub(super) fn apply_snapshot(&mut self, artifacts: Vec<Artifact<'_>>) {
        self.question_data.clear();
        let mut contents: Vec<(_, Content<'_>)> = Vec::new();
        for mut artifact in artifacts {
            let id = artifact.take_id();
            match contents.last_mut() {
                // 0.1 servers store each chunk as an artifact of its own.
                Some((last_id, content)) if *last_id == id => {
                    content.add(artifact.parts, self.profile)
                }
                _ => contents.push((id, self.read_artifact(artifact))),
            }
        }
        let streamed =
            self.artifacts.newest_with_text.and_then(|index| self.artifacts.list.get_index(index));
        if let Some((id, _)) = streamed.filter(|(id, _)| contents.iter().all(|(own, _)| own != *id))
        {
            let id = id.clone();
            let text: String = contents.iter().map(|(_, content)| &*content.text).collect();
            if let Some(text) = self.as_last_artifact(&text) {
                self.apply_artifact(
                    &id,
                    Content { text: text.into(), ..Content::default() },
                    Change::Snapshot,
                );
                contents.iter_mut().for_each(|(_, content)| content.text = "".into());
            }
        }
        for (id, content) in contents {
            self.apply_artifact(&id, content, Change::Snapshot);
        }
    }

    /// Some agents store other artifacts than they stream. If the `stored` text continues what was
    /// streamed, returns the part of it from where the last streamed artifact starts.
    fn as_last_artifact<'a>(&self, stored: &'a str) -> Option<&'a str> {
        self.emitter.output.with_answer(|answer| {
            let last = self.artifacts.newest_with_text?;
            let texts = self.artifacts.list.values().map(|artifact| artifact.text.get(answer));
            let after_earlier = texts.take(last).try_fold(stored, strip_known);
            let last_text = self.artifacts.list[last].text.get(answer);
            after_earlier
                .into_iter()
                .chain([stored])
                .find(|rest| strip_known(rest, last_text).is_some())
        })
    }

    /// Returns the artifact's index.
    fn apply_artifact(&mut self, id: &str, mut content: Content<'_>, change: Change) -> usize {
        self.emitter.push_thought(&content.thought, change == Change::Snapshot);
        if change != Change::Append {
            self.drop_late_repeat(&mut content);
        }
        let index = self.artifacts.index_or_insert(id);
        let (output, used_tool) = (self.emitter.output, self.emitter.used_tool);
        let whole = self.paused.strip_earlier_text(id, &content.text);
        let (text, append) = output.with_answer(|answer| {
            let known = self.artifacts.list[index].text.get(answer);
            let (text, append) = match change {
                Change::Append => (&*content.text, true),
                Change::Snapshot if !known.is_empty() => match strip_known(whole, known) {
                    Some(rest) => (rest, true),
                    None if lags_behind(whole, known) => ("", true),
                    None => (whole, false),
                },
                _ => (whole, false),
            };
            let follows_tool = used_tool
                && change == Change::Append
                && known.ends_with(|c: char| !c.is_whitespace())
                && text.starts_with(|c: char| !c.is_whitespace());
            let is_next_message = append
                && (follows_tool
                    || self.profile.hides_tool_calls && starts_next_message(known, text));
            (if is_next_message { format!("\n\n{text}").into() } else { Cow::from(text) }, append)
        });
        if !text.is_empty() {
            self.count_chunks(index, change, content.text_parts.max(1));
            if self.live {
                self.push_artifact_text(index, &text, append);
            }
            output.with_answer(|answer| self.artifacts.store_text(index, &text, append, answer));
            self.emitter.used_tool = false;
        }
        self.artifacts.list[index].polled |= change == Change::Snapshot;
        let (attachments, appended) = (take(&mut content.attachments), change == Change::Append);
        if self.live {
            self.emitter.push_attachments(&attachments, appended);
        } else if !attachments.is_empty() {
            self.artifacts.store_attachments(index, attachments, appended);
        }
        self.emitter.push_tool_parts(&content);
        index
    }

    /// Notes how an artifact's text has come, which decides whether it is a paragraph of its own.
    fn count_chunks(&mut self, index: usize, change: Change, parts: usize) {
        let previous =
            self.artifacts.newest_with_text.replace(index).map(|at| &self.artifacts.list[at]);
        // The stream would have shown it as it showed the one before.
        let likely_closed = previous.filter(|it| it.chunks == 1).and_then(|it| it.closed);
        let is_after_tool = self.emitter.used_tool && change != Change::Snapshot;
        let artifact = &mut self.artifacts.list[index];
        if change == Change::Snapshot && artifact.chunks == 0 {
            artifact.closed = likely_closed;
        }
        artifact.follows_tool |= is_after_tool && artifact.chunks == 0;
        artifact.chunks += parts;
    }

    fn push_artifact_text(&mut self, index: usize, text: &str, append: bool) {
        let (list, output) = (&self.artifacts.list, self.emitter.output);
        match self.last_artifact {
            // Some frameworks end their copy of the streamed answer with a line break.
            None if !append && self.emitter.has_answer && self.new_text(text) == Some("\n") => {}
            None => self.push_new_text(text),
            Some(last) if list[index].text.is_empty() => {
                let is_mid_sentence = output.with_answer(|answer| answer.ends_with(' '))
                    || text.strip_prefix(' ').is_some_and(|rest| !rest.starts_with(' '));
                match (list[last].ends_paragraph() || list[index].follows_tool) && !is_mid_sentence
                {
                    true => self.emitter.push_paragraph(text),
                    false => self.emitter.push_answer(text),
                }
            }
            Some(_) if append => self.emitter.push_answer(text),
            Some(_) => {
                match output.with_answer(|answer| new_suffix(text, list[index].text.get(answer))) {
                    Some(new) => self.emitter.push_answer(new),
                    None => self.emitter.push_paragraph(text),
                }
            }
        }
        self.last_artifact = Some(index);
    }

    /// Passes on the buffered artifacts, and stops buffering.
    pub fn release_artifacts(&mut self) {
        if replace(&mut self.live, true) {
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
}

/// Whether a snapshot has only the start of what was streamed, whatever breaks the gateway has added.
fn lags_behind(snapshot: &str, streamed: &str) -> bool {
    streamed.replace("\n\n", "").starts_with(&snapshot.replace("\n\n", ""))
}
