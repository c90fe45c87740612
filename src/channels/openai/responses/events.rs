//! A response as a stream of events.

use std::io::Write;

use serde_json::{Value, json};

use crate::channels::errors::error_json;
use crate::channels::respond::StreamEncoder;
use crate::json;
use crate::responses::object::{self, COMPLETED, IN_PROGRESS, OutputItem};
use crate::turn::{AnswerFormat, End, RenderedTurn, Text, TurnId, TurnReader};

/// An item is closed by an event for its text, one for its part and one for itself.
const CLOSING_STEPS: usize = 3;

pub struct ResponseEncoder {
    object: Value,
    turn_id: TurnId,
    format: AnswerFormat,
    sequence: u64,
    /// The output items so far, each with the JSON fields that all of its delta events share.
    items: Vec<(OutputItem, String)>,
    /// The text of the reasoning item before the answer, until that item is closed.
    reasoning: String,
    /// The turn once it has ended well, and how many closing events have been sent.
    closing: Option<(Box<RenderedTurn>, usize)>,
}

/// What events call an item's part, the part's text and the part's index.
fn wire_names(kind: OutputItem) -> [&'static str; 3] {
    match kind {
        OutputItem::Answer => ["content_part", "output_text", "content_index"],
        OutputItem::Before | OutputItem::After => {
            ["reasoning_summary_part", "reasoning_summary_text", "summary_index"]
        }
    }
}

impl ResponseEncoder {
    pub fn new(object: Value, turn_id: TurnId, format: AnswerFormat) -> Self {
        let (sequence, items, reasoning, closing) = Default::default();
        Self { object, turn_id, format, sequence, items, reasoning, closing }
    }

    fn send(&mut self, out: &mut Vec<u8>, kind: &str, mut event: Value) {
        event["type"] = kind.into();
        event["sequence_number"] = self.sequence.into();
        self.sequence += 1;
        let _ = write!(out, "event: {kind}\ndata: {event}\n\n");
    }

    /// Sends the events that start the stream, unless they have been sent.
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

    /// An event for the one part of the item at index `at`, with `field` set to `value`.
    fn part_event(&self, kind: OutputItem, at: usize, field: &str, value: Value) -> Value {
        let (id, [.., part_index]) = (kind.id(self.turn_id), wire_names(kind));
        let mut event = json!({"item_id": id, "output_index": at, part_index: 0});
        event[field] = value;
        event
    }

    fn open_item(&mut self, out: &mut Vec<u8>, kind: OutputItem) -> usize {
        self.begin(out);
        let reasoning = std::mem::take(&mut self.reasoning);
        if !reasoning.is_empty() {
            (0..CLOSING_STEPS).for_each(|step| {
                self.close_item(out, OutputItem::Before, &reasoning, COMPLETED, step)
            });
        }
        let (at, id) = (self.items.len(), kind.id(self.turn_id));
        let [part, _, index] = wire_names(kind);
        let item = kind.item(self.turn_id, None, IN_PROGRESS);
        self.send(out, "response.output_item.added", json!({"output_index": at, "item": item}));
        let part_added = self.part_event(kind, at, "part", kind.part(""));
        self.send(out, &format!("response.{part}.added"), part_added);
        let logprobs = if kind == OutputItem::Answer { r#","logprobs":[]"# } else { "" };
        let fields = format!(r#""item_id":"{id}","output_index":{at},"{index}":0{logprobs}"#);
        self.items.push((kind, fields));
        at
    }

    /// Sends one of the `CLOSING_STEPS` events that close an item. Each has the item's whole text.
    fn close_item(
        &mut self,
        out: &mut Vec<u8>,
        kind: OutputItem,
        text: &str,
        status: &str,
        step: usize,
    ) {
        let Some(at) = self.index(kind) else { return };
        let [part, text_name, _] = wire_names(kind);
        let (name, mut event) = match step {
            0 => (text_name, self.part_event(kind, at, "text", text.into())),
            1 => (part, self.part_event(kind, at, "part", kind.part(text))),
            _ => {
                let mut event = json!({ "output_index": at });
                event["item"] = kind.item(self.turn_id, Some(text), status);
                ("output_item", event)
            }
        };
        if step == 0 && kind == OutputItem::Answer {
            event["logprobs"] = json!([]);
        }
        self.send(out, &format!("response.{name}.done"), event);
    }

    fn send_object(&mut self, out: &mut Vec<u8>, kind: &str) {
        let event = Value::from_iter([("response", self.object.take())]);
        self.send(out, kind, event);
    }
}

impl StreamEncoder for ResponseEncoder {
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>) {
        let has_answer = || self.index(OutputItem::Answer).is_some();
        let (kind, text) = match text {
            Text::Answer(text) => (OutputItem::Answer, text),
            Text::Progress(text) if has_answer() => (OutputItem::After, text),
            Text::Progress(text) => (OutputItem::Before, text),
        };
        let at = self.index(kind).unwrap_or_else(|| self.open_item(out, kind));
        if kind == OutputItem::Before {
            self.reasoning.push_str(text);
        }
        let (name, number, fields) = (wire_names(kind)[1], self.sequence, &self.items[at].1);
        let _ = write!(
            out,
            "event: response.{name}.delta\ndata: {{\"type\":\"response.{name}.delta\",\
             \"sequence_number\":{number},{fields},\"delta\":"
        );
        json::write(out, text);
        out.extend(b"}\n\n");
        self.sequence += 1;
    }

    /// The first keep-alive is the opening events, which tell the client its response's id.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        if self.sequence == 0 {
            return self.begin(out);
        }
        self.send(out, "keepalive", json!({}));
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, reader: &TurnReader) {
        self.begin(out);
        let Err(error) = end.usage() else {
            if self.index(OutputItem::Answer).is_none() {
                self.open_item(out, OutputItem::Answer);
            }
            self.closing = Some((Box::new(reader.render(self.format).0), 0));
            return;
        };
        // Some clients read these fields flat, and others under `error`.
        let mut event = error_json(error);
        for field in ["code", "message", "param"] {
            event[field] = event["error"][field].clone();
        }
        self.send(out, "error", event);
        object::fail(&mut self.object, error);
        self.send_object(out, "response.failed");
    }

    fn next_closing_event(&mut self, out: &mut Vec<u8>) -> bool {
        let Some((turn, sent)) = self.closing.take() else { return false };
        let items = [(OutputItem::Answer, &turn.answer), (OutputItem::After, &turn.progress_after)];
        let status = object::final_status(&turn);
        if let Some((kind, text)) = items.get(sent / CLOSING_STEPS) {
            self.close_item(out, *kind, text, status, sent % CLOSING_STEPS);
            self.closing = Some((turn, sent + 1));
        } else {
            object::complete(&mut self.object, self.turn_id, &turn);
            drop(turn);
            self.send_object(out, &format!("response.{status}"));
        }
        true
    }
}
