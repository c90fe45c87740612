//! A turn's events as text, for the channels whose clients know nothing else.
//!
//! Rendering depends only on the events and the format, so a session can record the very answer
//! that its client will send back.

use std::mem::{replace, take};

use serde::de::IgnoredAny;

use super::{End, Event, Item, Need, NeedKind, Part, Question, ToolKind, Usage, markdown, prose};

/// How much of an answer's start is searched for the fence that opens a block.
const MAX_SPACE_BEFORE_FENCE: usize = 64;

/// What becomes of the files and data in an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AnswerFormat {
    #[default]
    Markdown,
    /// Markdown, except that an answer of just one data item or fenced block is its bare JSON.
    Json,
    /// Like `Json`, but if the turn ends with a call for the client, that replaces the answer.
    Call,
    /// They stay apart from the text.
    Parts,
}

impl AnswerFormat {
    /// For the `type` of a request's response format, and whether it forces a call.
    pub fn of_request(kind: &serde_json::Value, forces_call: bool) -> Self {
        match kind.as_str() {
            _ if forces_call => Self::Call,
            Some(kind) if kind.starts_with("json") => Self::Json,
            _ => Self::Markdown,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Text<'a> {
    Answer(&'a str),
    Progress(&'a str),
}

/// Renders the events of one turn, in their order.
#[derive(Default)]
pub struct Renderer {
    format: AnswerFormat,
    has_answer: bool,
    /// The next answer text starts a paragraph.
    starts_paragraph: bool,
    progress_line_open: bool,
    /// Only with `Parts`.
    attachments: Vec<Part>,
    /// The answer so far, while the end may still unwrap it or replace it.
    held: Option<String>,
    /// The compact JSON of the data item that the answer starts with.
    first_data: Option<String>,
}

impl Renderer {
    pub fn new(format: AnswerFormat) -> Self {
        let held = matches!(format, AnswerFormat::Json | AnswerFormat::Call).then(String::new);
        Self { format, held, ..Self::default() }
    }

    pub fn event(&mut self, event: Event<'_>, out: &mut impl FnMut(Text<'_>)) {
        match event {
            Event::Answer(text) => self.answer(text, false, out),
            Event::Progress(text) => {
                self.progress_line_open = !text.ends_with('\n');
                out(Text::Progress(text));
            }
            Event::Item(Item::File(file)) => self.attachment(Part::File(file.clone()), out),
            Event::Item(Item::Data(data)) => self.attachment(Part::Data(data.clone()), out),
            Event::Item(Item::ToolCall { tool, .. }) => match tool.kind {
                ToolKind::Remote => self.note(format_args!("Calling {}.", tool.name), out),
                ToolKind::Mcp => self.note(format_args!("Calling {}", tool.name), out),
                ToolKind::Subagent => self.note(format_args!("Asking {}", tool.name), out),
            },
            Event::Item(Item::ToolResult { tool, failed, .. }) => match (tool.kind, failed) {
                (_, true) => self.note(format_args!("{} failed", tool.name), out),
                (ToolKind::Remote, _) => {
                    self.note(format_args!("Got a result from {}.", tool.name), out)
                }
                _ => self.note(format_args!("{} answered", tool.name), out),
            },
        }
    }

    /// The text that the end adds to the answer: what has been held, and what the agent needs.
    pub fn finish(&mut self, end: &End) -> String {
        let held = self.held.take().unwrap_or_default();
        let is_call = end.needs().iter().any(|need| need.client_call().is_some());
        let mut closing = match end {
            End::Failed(_) => return String::new(),
            _ if is_call && self.format == AnswerFormat::Call => return String::new(),
            End::Suspended(_, question) if !question.prompt.is_empty() => held,
            _ => fenced_json(&held).map_or(held, |json| self.first_data.take().unwrap_or(json)),
        };
        let out = &mut |text: Text<'_>| {
            if let Text::Answer(text) = text {
                closing.push_str(text);
            }
        };
        if let End::Suspended(_, question) = end {
            self.question(question, out);
        }
        closing
    }

    fn question(&mut self, question: &Question, out: &mut impl FnMut(Text<'_>)) {
        for part in &question.prompt {
            match part {
                Part::Text(text) => self.answer(text, true, out),
                Part::Data(data) if self.format == AnswerFormat::Markdown => {
                    self.answer(&prose::describe(data), true, out);
                }
                Part::Data(data)
                    if self.format != AnswerFormat::Parts
                        && !self.has_answer
                        && question.prompt.len() == 1 =>
                {
                    self.answer(&data.to_string(), true, out);
                }
                attachment => self.attachment(attachment.clone(), out),
            }
        }
        let default = match question.needs.first().map(|need| &need.kind) {
            _ if self.has_answer || !self.attachments.is_empty() => "",
            Some(NeedKind::ClientTool { .. }) => "",
            Some(NeedKind::SignIn { .. }) => "The agent needs you to sign in before it can go on.",
            _ => "The agent needs more input before it can go on.",
        };
        self.answer(default, true, out);
    }

    fn note(&mut self, line: std::fmt::Arguments<'_>, out: &mut impl FnMut(Text<'_>)) {
        let start = if take(&mut self.progress_line_open) { "\n" } else { "" };
        out(Text::Progress(&format!("{start}{line}\n")));
    }

    fn attachment(&mut self, part: Part, out: &mut impl FnMut(Text<'_>)) {
        match (self.format, &part) {
            (AnswerFormat::Parts, _) => self.attachments.push(part),
            (_, Part::Data(data)) if self.held.is_some() && !self.has_answer => {
                self.first_data = Some(data.to_string());
                self.answer(&markdown::render(&part), true, out);
            }
            _ => self.answer(&markdown::render(&part), true, out),
        }
    }

    fn answer(&mut self, text: &str, own_paragraph: bool, out: &mut impl FnMut(Text<'_>)) {
        if text.is_empty() {
            return;
        }
        let starts_paragraph = replace(&mut self.starts_paragraph, own_paragraph) || own_paragraph;
        let needs_gap =
            replace(&mut self.has_answer, true) && starts_paragraph && !text.starts_with("\n\n");
        let text: &str = if needs_gap { &format!("\n\n{text}") } else { text };
        let Some(held) = &mut self.held else { return out(Text::Answer(text)) };
        held.push_str(text);
        let start = &held[..held.floor_char_boundary(MAX_SPACE_BEFORE_FENCE)].trim_start();
        let may_be_fenced = start.starts_with("```") || "```".starts_with(start);
        if self.format == AnswerFormat::Json && !may_be_fenced {
            out(Text::Answer(&self.held.take().unwrap_or_default()));
        }
    }
}

/// The JSON in a text that is one fenced block of it.
fn fenced_json(text: &str) -> Option<String> {
    let code = text.trim().strip_prefix("```")?.strip_suffix("```")?;
    let code = code.strip_prefix("json").or(code.strip_prefix("JSON")).unwrap_or(code);
    serde_json::from_str::<IgnoredAny>(code).is_ok().then(|| code.trim().into())
}

/// A whole turn as text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RenderedTurn {
    /// The progress from before the answer's first text.
    pub progress_before: String,
    pub answer: String,
    pub progress_after: String,
    pub usage: Usage,
    /// See [`End::Truncated`].
    pub truncated: bool,
    /// The turn is suspended, and its answer ends with a question.
    pub asks: bool,
    /// Empty in the records of earlier releases.
    pub needs: Vec<Need>,
    /// Where that question starts in the answer.
    pub question_start: usize,
    /// Only with [`AnswerFormat::Parts`].
    pub attachments: Vec<Part>,
}

impl RenderedTurn {
    pub fn new<'a>(
        format: AnswerFormat,
        events: impl Iterator<Item = Event<'a>>,
        end: Option<&End>,
    ) -> Self {
        let (mut turn, mut renderer) = (Self::default(), Renderer::new(format));
        let out = &mut |text: Text<'_>| match text {
            Text::Answer(text) => turn.answer.push_str(text),
            Text::Progress(text) if turn.answer.is_empty() => turn.progress_before.push_str(text),
            Text::Progress(text) => turn.progress_after.push_str(text),
        };
        events.for_each(|event| renderer.event(event, out));
        if let Some(end) = end {
            (turn.asks, turn.question_start) =
                (matches!(end, End::Suspended(..)), turn.answer.len());
            turn.answer += &renderer.finish(end);
            turn.needs = end.needs().to_vec();
            turn.truncated = matches!(end, End::Truncated(_));
            turn.usage = end.usage().unwrap_or_default();
        }
        if format == AnswerFormat::Parts {
            turn.attachments = renderer.attachments;
        }
        turn
    }

    /// The end of a turn whose question is `prompt`.
    pub fn end(&self, prompt: Vec<Part>) -> End {
        match self.truncated {
            true => End::Truncated(self.usage),
            false => {
                let needs = self.needs.clone();
                let question = self.asks.then(|| Question { prompt, needs, ..Question::default() });
                End::new(self.usage, question)
            }
        }
    }

    /// Splits the question off the answer, with the blank line before it.
    pub fn take_question(&mut self) -> String {
        self.answer.split_off(self.answer.floor_char_boundary(self.question_start))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::AnswerFormat::{Json, Markdown, Parts};
    use super::*;
    use crate::turn::{TurnId, TurnWriter};

    fn render(
        format: AnswerFormat,
        events: &[Event<'_>],
        question: Option<Question>,
    ) -> RenderedTurn {
        RenderedTurn::new(
            format,
            events.iter().copied(),
            Some(&End::new(Usage::default(), question)),
        )
    }

    #[test]
    fn data_is_bare_only_if_json_was_asked_for_and_it_stands_alone() {
        let answer = |format, events: &[Event<'_>]| render(format, events, None).answer;
        let (data, fenced) = (Event::Item(&Item::Data(json!([]))), "```json\n[]\n```");
        assert_eq!(answer(Json, &[data, Event::Progress("done")]), "[]");
        assert_eq!(answer(Markdown, &[data]), fenced);
        assert_eq!(answer(Json, &[data, Event::Answer("ok")]), format!("{fenced}\n\nok"));
        assert_eq!(answer(Json, &[data, data]), format!("{fenced}\n\n{fenced}"));
    }

    #[test]
    fn a_stored_result_replays_as_the_same_text() {
        let data = Event::Item(&Item::Data(json!(1)));
        let events = [Event::Progress("a"), Event::Answer("Draft."), data, Event::Progress("b")];
        let prompts = [vec![], vec![Part::Text("OK?".into()), Part::Data(json!(2))]];
        for (format, prompt) in [Markdown, Json, Parts]
            .into_iter()
            .flat_map(|format| prompts.clone().map(|prompt| (format, prompt)))
        {
            for count in 0..=events.len() {
                let first = render(
                    format,
                    &events[..count],
                    Some(Question::plain(NeedKind::Reply, prompt.clone())),
                );
                let stored =
                    TurnWriter::replay(TurnId::new(), None, Ok(first.clone()), Default::default());
                assert_eq!(stored.reader(false).render(format).0, first);
            }
        }
    }
}
