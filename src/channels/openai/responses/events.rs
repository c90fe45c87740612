//! A response as a stream of events.

use std::io::Write;

use serde_json::{Value, json};

use super::object::{self, COMPLETED, IN_PROGRESS, Slot};
use crate::channels::errors::error_json;
use crate::channels::respond::Frames;
use crate::json;
use crate::turn::{AnswerFormat, End, Text, TurnId, TurnReader};

pub struct Events {
    object: Value,
    turn_id: TurnId,
    format: AnswerFormat,
    sequence: u64,
    /// The items so far, each with the fields that its deltas start with.
    items: Vec<(Slot, String)>,
    /// The progress before the answer, while its item is open.
    before: String,
}

/// The names in the events of an item: its part, its text and the field that numbers its parts.
fn names(slot: Slot) -> [&'static str; 3] {
    match slot {
        Slot::Answer => ["content_part", "output_text", "content_index"],
        Slot::Before | Slot::After => {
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

    fn index(&self, slot: Slot) -> Option<usize> {
        self.items.iter().position(|(open, _)| *open == slot)
    }

    /// An event about the one part of an item.
    fn about(&self, slot: Slot, at: usize, field: &str, value: Value) -> Value {
        json!({"item_id": slot.id(self.turn_id), "output_index": at, names(slot)[2]: 0, field: value})
    }

    fn open(&mut self, out: &mut Vec<u8>, slot: Slot) -> usize {
        self.begin(out);
        let before = std::mem::take(&mut self.before);
        if !before.is_empty() {
            self.close(out, Slot::Before, &before);
        }
        let (at, [part, _, index]) = (self.items.len(), names(slot));
        let item = slot.item(self.turn_id, None, IN_PROGRESS);
        self.send(out, "response.output_item.added", json!({"output_index": at, "item": item}));
        self.send(
            out,
            &format!("response.{part}.added"),
            self.about(slot, at, "part", slot.part("")),
        );
        let logprobs = if slot == Slot::Answer { r#","logprobs":[]"# } else { "" };
        let id = slot.id(self.turn_id);
        self.items
            .push((slot, format!(r#""item_id":"{id}","output_index":{at},"{index}":0{logprobs}"#)));
        at
    }

    fn close(&mut self, out: &mut Vec<u8>, slot: Slot, text: &str) {
        let Some(at) = self.index(slot) else { return };
        let [part, text_name, _] = names(slot);
        let mut done = self.about(slot, at, "text", text.into());
        if slot == Slot::Answer {
            done["logprobs"] = json!([]);
        }
        self.send(out, &format!("response.{text_name}.done"), done);
        self.send(
            out,
            &format!("response.{part}.done"),
            self.about(slot, at, "part", slot.part(text)),
        );
        let item = slot.item(self.turn_id, Some(text), COMPLETED);
        self.send(out, "response.output_item.done", json!({"output_index": at, "item": item}));
    }
}

impl Frames for Events {
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        let (slot, text) = match text {
            Text::Answer(text) => (Slot::Answer, text),
            Text::Progress(text) if self.index(Slot::Answer).is_some() => (Slot::After, text),
            Text::Progress(text) => (Slot::Before, text),
        };
        let at = self.index(slot).unwrap_or_else(|| self.open(out, slot));
        if slot == Slot::Before {
            self.before.push_str(text);
        }
        let (name, number, fields) = (names(slot)[1], self.sequence, &self.items[at].1);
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

    fn end(&mut self, out: &mut Vec<u8>, end: End, reply: &TurnReader) {
        self.begin(out);
        let kind = match end.usage() {
            Ok(_) => {
                let (said, _) = reply.render(self.format);
                if self.index(Slot::Answer).is_none() {
                    self.open(out, Slot::Answer);
                }
                self.close(out, Slot::Answer, &said.answer);
                self.close(out, Slot::After, &said.progress_after);
                object::complete(&mut self.object, self.turn_id, &said);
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
