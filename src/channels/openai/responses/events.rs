//! A response as a stream of events.

use std::io::Write;

use serde_json::{Value, json};

use crate::channels::errors::error_json;
use crate::channels::respond::StreamEncoder;
use crate::json;
use crate::responses::object::{self, COMPLETED, IN_PROGRESS, OutputItem};
use crate::turn::{End, RenderedTurn, Text, TurnId, TurnReader};

/// An item is closed by an event for its text, one for its part and one for itself.
const CLOSING_STEPS: usize = 3;

pub struct ResponseEncoder {
    object: Value,
    turn_id: TurnId,
    sequence: u64,
    /// The client has had the events up to this one.
    starting_after: Option<u64>,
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
    pub fn new(object: Value, turn_id: TurnId, starting_after: Option<u64>) -> Self {
        let (sequence, items, reasoning, closing) = Default::default();
        Self { object, turn_id, sequence, starting_after, items, reasoning, closing }
    }

    /// Counts an event, and returns its number if it is to be sent.
    fn next_number(&mut self) -> Option<u64> {
        self.sequence += 1;
        Some(self.sequence - 1).filter(|number| Some(*number) > self.starting_after)
    }

    fn send(&mut self, out: &mut Vec<u8>, kind: &str, mut event: Value) {
        let Some(number) = self.next_number() else { return };
        event["type"] = kind.into();
        event["sequence_number"] = number.into();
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
        self.close_reasoning(out);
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

    fn close_reasoning(&mut self, out: &mut Vec<u8>) {
        let reasoning = std::mem::take(&mut self.reasoning);
        for step in (0..CLOSING_STEPS).filter(|_| !reasoning.is_empty()) {
            self.close_item(out, OutputItem::Before, &reasoning, COMPLETED, step);
        }
    }

    fn send_call(&mut self, out: &mut Vec<u8>, at: usize, call: Value) {
        let (id, name, arguments) = (&call["id"], &call["name"], &call["arguments"]);
        let mut opened = call.clone();
        (opened["status"], opened["arguments"]) = (IN_PROGRESS.into(), "".into());
        for (kind, mut event) in [
            ("output_item.added", json!({ "item": opened })),
            ("function_call_arguments.delta", json!({"item_id": id, "delta": arguments})),
            (
                "function_call_arguments.done",
                json!({"item_id": id, "name": name, "arguments": arguments}),
            ),
            ("output_item.done", json!({ "item": call })),
        ] {
            event["output_index"] = at.into();
            self.send(out, &format!("response.{kind}"), event);
        }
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
        let Some(number) = self.next_number() else { return };
        let (name, fields) = (wire_names(kind)[1], &self.items[at].1);
        let _ = write!(
            out,
            "event: response.{name}.delta\ndata: {{\"type\":\"response.{name}.delta\",\
             \"sequence_number\":{number},{fields},\"delta\":"
        );
        json::write(out, text);
        out.extend(b"}\n\n");
    }

    /// Some clients' idle timers count only events, so this sends one that changes nothing. The
    /// first is the opening events, which tell the client its response's id.
    fn keep_alive(&mut self, out: &mut Vec<u8>) {
        match self.items.last() {
            _ if self.sequence == 0 => self.begin(out),
            _ if self.object["background"] == true => {}
            None => self.send(out, "response.in_progress", json!({ "response": self.object })),
            Some((OutputItem::Answer, _)) => self.text(out, Text::Answer("")),
            Some(_) => self.text(out, Text::Progress("")),
        }
        // All readers of a background response must number its events alike.
        if out.is_empty() {
            out.extend(b": keep-alive\n\n");
        }
    }

    fn end(&mut self, out: &mut Vec<u8>, end: End, reader: &TurnReader) {
        self.begin(out);
        let Err(error) = end.usage() else {
            let has_calls = end.needs().iter().any(|need| need.client_call().is_some());
            self.close_reasoning(out);
            if self.index(OutputItem::Answer).is_none() && !has_calls {
                self.open_item(out, OutputItem::Answer);
            }
            self.closing = Some((Box::new(reader.render(object::format(&self.object)).0), 0));
            return;
        };
        // Some clients read these fields flat, and others under `error`.
        let mut event = error_json(error);
        for field in ["code", "message", "param"] {
            event[field] = event["error"][field].clone();
        }
        if reader.is_cut_off() && self.object["background"] == true {
            // The response may go on at another gateway, so this event takes no number.
            event["type"] = "error".into();
            let _ = write!(out, "event: error\ndata: {event}\n\n");
            return;
        }
        self.send(out, "error", event);
        object::finish(&mut self.object, self.turn_id, Err(error));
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
            let calls = object::function_calls(self.turn_id, &turn.needs);
            for (call, at) in calls.into_iter().zip(self.items.len()..) {
                self.send_call(out, at, call);
            }
            object::complete(&mut self.object, self.turn_id, &turn);
            drop(turn);
            self.send_object(out, &format!("response.{status}"));
        }
        true
    }
}
