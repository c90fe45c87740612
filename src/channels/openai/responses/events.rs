//! A response as a stream of events.

use std::io::Write;

use serde_json::{Value, json};

use crate::channels::errors::error_json;
use crate::channels::respond::Frames;
use crate::json;
use crate::responses::object::{self, COMPLETED, IN_PROGRESS, OutputItem};
use crate::turn::{AnswerFormat, End, Text, TurnId, TurnReader};

pub struct Events {
    object: Value,
    turn_id: TurnId,
    format: AnswerFormat,
    sequence: u64,
    /// The items so far, each with the fields that its deltas start with.
    items: Vec<(OutputItem, String)>,
    /// The progress before the answer, while its item is open.
    before: String,
}

/// The names in the events of an item: its part, its text and the field that numbers its parts.
fn names(kind: OutputItem) -> [&'static str; 3] {
    match kind {
        OutputItem::Answer => ["content_part", "output_text", "content_index"],
        OutputItem::Before | OutputItem::After => {
            ["reasoning_summary_part", "reasoning_summary_text", "summary_index"]
        }
    }
}

impl Events {
    pub fn new(object: Value, turn_id: TurnId, format: AnswerFormat) -> Self {
        Self { object, turn_id, format, sequence: 0, items: Vec::new(), before: String::new() }
    }

    fn send(&mut self, out: &mut Vec<u8>, kind: &str, mut event: Value) {
        event["type"] = kind.into();
        event["sequence_number"] = self.sequence.into();
        self.sequence += 1;
        let _ = write!(out, "event: {kind}\ndata: {event}\n\n");
    }

    fn begin(&mut self, out: &mut Vec<u8>) {
        if self.sequence == 0 {
            for kind in ["response.created", "response.in_progress"] {
                self.send(out, kind, json!({ "response": self.object }));
            }
        }
    }

    fn index(&self, kind: OutputItem) -> Option<usize> {
        self.items.iter().position(|(open, _)| *open == kind)
    }

    /// An event about the one part of an item.
    fn about(&self, kind: OutputItem, at: usize, field: &str, value: Value) -> Value {
        json!({"item_id": kind.id(self.turn_id), "output_index": at, names(kind)[2]: 0, field: value})
    }

    fn open(&mut self, out: &mut Vec<u8>, kind: OutputItem) -> usize {
        self.begin(out);
        let before = std::mem::take(&mut self.before);
        if !before.is_empty() {
            self.close(out, OutputItem::Before, &before);
        }
        let (at, [part, _, index]) = (self.items.len(), names(kind));
        let item = kind.item(self.turn_id, None, IN_PROGRESS);
        self.send(out, "response.output_item.added", json!({"output_index": at, "item": item}));
        self.send(
            out,
            &format!("response.{part}.added"),
            self.about(kind, at, "part", kind.part("")),
        );
        let logprobs = if kind == OutputItem::Answer { r#","logprobs":[]"# } else { "" };
        let id = kind.id(self.turn_id);
        self.items
            .push((kind, format!(r#""item_id":"{id}","output_index":{at},"{index}":0{logprobs}"#)));
        at
    }

    fn close(&mut self, out: &mut Vec<u8>, kind: OutputItem, text: &str) {
        let Some(at) = self.index(kind) else { return };
        let [part, text_name, _] = names(kind);
        let mut done = self.about(kind, at, "text", text.into());
        if kind == OutputItem::Answer {
            done["logprobs"] = json!([]);
        }
        self.send(out, &format!("response.{text_name}.done"), done);
        self.send(
            out,
            &format!("response.{part}.done"),
            self.about(kind, at, "part", kind.part(text)),
        );
        let item = kind.item(self.turn_id, Some(text), COMPLETED);
        self.send(out, "response.output_item.done", json!({"output_index": at, "item": item}));
    }
}

impl Frames for Events {
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        let (kind, text) = match text {
            Text::Answer(text) => (OutputItem::Answer, text),
            Text::Progress(text) if self.index(OutputItem::Answer).is_some() => {
                (OutputItem::After, text)
            }
            Text::Progress(text) => (OutputItem::Before, text),
        };
        let at = self.index(kind).unwrap_or_else(|| self.open(out, kind));
        if kind == OutputItem::Before {
            self.before.push_str(text);
        }
        let (name, number, fields) = (names(kind)[1], self.sequence, &self.items[at].1);
        let _ = write!(
            out,
            "event: response.{name}.delta\ndata: {{\"type\":\"response.{name}.delta\",\
             \"sequence_number\":{number},{fields},\"delta\":"
        );
        json::write(out, text);
        out.extend(b"}\n\n");
        self.sequence += 1;
    }

    /// The first of these also tells the client its response's id.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        if self.sequence == 0 {
            return self.begin(out);
        }
        self.send(out, "keepalive", json!({}));
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, reader: &TurnReader) {
        self.begin(out);
        let kind = match end.usage() {
            Ok(_) => {
                let (turn, _) = reader.render(self.format);
                if self.index(OutputItem::Answer).is_none() {
                    self.open(out, OutputItem::Answer);
                }
                self.close(out, OutputItem::Answer, &turn.answer);
                self.close(out, OutputItem::After, &turn.progress_after);
                object::complete(&mut self.object, self.turn_id, &turn);
                "response.completed"
            }
            Err(error) => {
                // Some clients read these fields flat, and others under `error`.
                let mut event = error_json(error);
                for field in ["code", "message", "param"] {
                    event[field] = event["error"][field].clone();
                }
                self.send(out, "error", event);
                object::fail(&mut self.object, error);
                "response.failed"
            }
        };
        let response = self.object.take();
        self.send(out, kind, json!({ "response": response }));
    }
}
