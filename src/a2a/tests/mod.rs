//! The decoder and the answer rule, from bytes to answer.

mod recordings;
mod sequences;

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};

use super::*;
use crate::turn::{
    self, AnswerFormat, ErrorCode, Event, Outcome, RenderedTurn, TurnId, TurnWriter, WorkingText,
};

#[derive(Debug, PartialEq)]
enum End {
    Answer(String),
    Question(String),
    Error(ErrorCode),
    /// The task is still running, and has said this much.
    Running(String),
}

struct Played {
    end: End,
    progress: String,
    /// The pieces of the answer, in order.
    pieces: Vec<String>,
    outcome: Outcome,
}

#[derive(Clone, Copy)]
struct Setup<'a> {
    working_text: WorkingText,
    live: bool,
    paused: Option<&'a str>,
}

const LIVE: Setup = Setup { working_text: WorkingText::Auto, live: true, paused: None };

fn frames(chunks: Vec<&[u8]>, limit: usize) -> Vec<Result<String, StreamError<Infallible>>> {
    let chunks = chunks.into_iter().map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
    let mut stream = sse_data(futures_util::stream::iter(chunks), limit);
    let mut frames = Vec::new();
    while !matches!(frames.last(), Some(Err(_)))
        && let Some(frame) = stream.next().now_or_never().unwrap()
    {
        frames.push(frame);
    }
    frames
}

/// Plays events through the rule. The event `LOST` stands for a cut stream.
fn play(events: &[String], setup: Setup<'_>) -> Played {
    let (output, mut pieces) = (TurnWriter::new(TurnId::new()), Vec::new());
    let mut answer = Answer::new(setup.working_text, setup.live, setup.paused, |event| {
        if let Event::Answer(text) = event {
            pieces.push(text.to_owned());
        }
        output.push(event);
    });
    let mut step = Step::Continue;
    for event in events {
        match event.as_str() {
            _ if step != Step::Continue => break,
            "LOST" => answer.start_polling(),
            event => step = answer.apply(decode(event).unwrap()),
        }
    }
    let ended = step == Step::Done || answer.may_close();
    let outcome = answer.finish();
    let end = turn::End::new(Default::default(), outcome.needs.clone());
    let RenderedTurn { progress_before, answer, progress_after, .. } =
        output.render(AnswerFormat::Markdown, &end);
    let end = match step {
        Step::Fault(fault) => End::Error(fault.into_error().code),
        Step::Failed(error) => End::Error(error.code),
        _ if outcome.paused.is_some() => End::Question(answer),
        _ if ended => End::Answer(answer),
        _ => End::Running(answer),
    };
    Played { end, progress: progress_before + &progress_after, pieces, outcome }
}
