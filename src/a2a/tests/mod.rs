//! The decoder and the answer rule, from bytes to answer.

mod recordings;
mod sequences;

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;

use super::*;
use crate::turn::{
    AnswerFormat, End, ErrorCode, Event, Item, Outcome, TurnId, TurnWriter, WorkingText,
};

#[derive(Debug, PartialEq)]
enum FinalState {
    Answer(String),
    Question(String),
    Error(ErrorCode),
    /// The task is still running, and this is its answer so far.
    Running(String),
}

struct Replay {
    end: FinalState,
    progress: String,
    /// The pieces of the answer, in order.
    pieces: Vec<String>,
    items: Vec<Item>,
    outcome: Outcome,
}

#[derive(Clone, Copy)]
struct Options<'a> {
    profile: &'static Profile,
    working_text: WorkingText,
    live: bool,
    paused: Option<&'a str>,
}

const LIVE: Options =
    Options { profile: &NO_PROFILE, working_text: WorkingText::Auto, live: true, paused: None };
/// Stands in a list of events for the point at which the stream breaks and polling starts.
const STREAM_LOST: Value = Value::Null;

fn sse_events(chunks: Vec<&[u8]>, limit: usize) -> Vec<Result<String, StreamError<Infallible>>> {
    let chunks = chunks.into_iter().map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
    let mut stream = sse_data(futures_util::stream::iter(chunks), limit, &Default::default());
    let mut events = Vec::new();
    while !matches!(events.last(), Some(Err(_)))
        && let Some(event) = stream.next().now_or_never().unwrap()
    {
        events.push(event);
    }
    events
}

/// Decodes the events and assembles their answer.
fn replay(events: &[impl ToString], options: Options<'_>) -> Replay {
    let output = TurnWriter::new(TurnId::new(), Default::default());
    let mut reader = output.reader(options.live);
    let mut assembler =
        AnswerAssembler::new(&output, options.profile, options.working_text, options.paused);
    let mut step = Step::Continue;
    for event in events.iter().map(ToString::to_string) {
        match event.as_str() {
            event if step == Step::Done || assembler.lacks_reason() => {
                assembler.apply_late(decode(event).unwrap())
            }
            _ if step != Step::Continue => break,
            event if event.parse().ok() == Some(STREAM_LOST) => assembler.start_polling(),
            event => step = assembler.apply(decode(event).unwrap()),
        }
    }
    let ended = step == Step::Done || assembler.can_end_on_close();
    let outcome = assembler.finish(&[]);
    let end = End::new(Default::default(), outcome.as_question());
    let turn = output.render(AnswerFormat::Markdown, &end);
    let (mut pieces, mut items) = (Vec::new(), Vec::new());
    reader.read(|event| match event {
        Event::Answer(text) => pieces.push(text.to_owned()),
        Event::Item(item) => items.push(item.clone()),
        Event::Progress(_) => {}
    });
    let end = match step {
        Step::RpcError(error) => FinalState::Error(error.into_error().code),
        Step::Failed(error) => FinalState::Error(error.code),
        _ if outcome.paused.is_some() => FinalState::Question(turn.answer),
        _ if ended => FinalState::Answer(turn.answer),
        _ => FinalState::Running(turn.answer),
    };
    Replay { end, progress: turn.progress_before + &turn.progress_after, pieces, items, outcome }
}
