//! Sends a turn to its caller, as one body or as server-sent events, for any API.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use futures_util::stream::unfold;
use tokio::time::{Instant, sleep, timeout};

use crate::turn::{AnswerFormat, End, RenderedTurn, Renderer, Text, TurnReader, UNCOUNTED_BYTES};

/// About the size of the server-sent event for one token.
const EVENT_BYTES: usize = 256;

pub const STREAM_HEADERS: [(HeaderName, HeaderValue); 3] = [
    (CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
    (CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")),
    (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
];

/// Writes the server-sent events of one API straight into the body's buffer.
pub trait StreamEncoder: Send + 'static {
    /// Called once, before all other events.
    fn start(&mut self, _out: &mut Vec<u8>) {}
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>);
    /// The text that the turn's end adds to its answer, such as a question.
    fn closing_text(&mut self, out: &mut Vec<u8>, text: &str) {
        self.text(out, Text::Answer(text));
    }
    fn keep_alive(&mut self, out: &mut Vec<u8>);
    fn end(&mut self, out: &mut Vec<u8>, end: End, reader: &TurnReader);
    /// Writes the next event that follows `end`, if there is one. Each may repeat a large answer.
    fn next_closing_event(&mut self, _out: &mut Vec<u8>) -> bool {
        false
    }
}

/// Which part of a stream is written next.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Start,
    Events,
    Closing,
    Done,
}

/// Waits for the turn to end, and answers with one body.
pub async fn buffered<R: IntoResponse>(
    mut reader: TurnReader,
    format: AnswerFormat,
    encode: impl FnOnce(RenderedTurn) -> R,
) -> Response {
    with_session(reader.collect(format).await.map(encode), &reader)
}

/// Unless `start_at_once`, the headers wait for output, so an early failure gets an error status.
pub async fn stream(
    mut reader: TurnReader,
    format: AnswerFormat,
    encoder: impl StreamEncoder,
    keep_alive: Duration,
    start_at_once: bool,
) -> Response {
    if !start_at_once {
        let _ = timeout(keep_alive, reader.wait_for_events()).await;
        if let Some(error) = reader.early_failure() {
            return with_session(error, &reader);
        }
    }
    reader.wait_for_session().await;
    let mut response = with_session(STREAM_HEADERS, &reader);
    // Boxed, or the future of each write would hold further copies of it all.
    let state = Box::new((reader, Renderer::new(format), encoder, Box::pin(sleep(keep_alive))));
    let chunks = unfold((state, Stage::Start), move |(mut state, mut stage)| async move {
        let (reader, renderer, encoder, timer) = &mut *state;
        match stage {
            Stage::Events => {
                // Putting a timer off is much cheaper than making one for each token.
                timer.as_mut().reset(Instant::now() + keep_alive);
                tokio::select! { biased; () = reader.wait_for_events() => {}, () = timer => {} }
            }
            Stage::Done => return None,
            Stage::Start | Stage::Closing => {}
        }
        let mut out = Vec::with_capacity(reader.unread().max(1) * EVENT_BYTES);
        if stage == Stage::Start {
            encoder.start(&mut out);
        }
        if stage != Stage::Closing {
            stage = write_events(reader, renderer, encoder, &mut out);
        }
        while stage == Stage::Closing && out.len() <= UNCOUNTED_BYTES {
            if !encoder.next_closing_event(&mut out) {
                reader.mark_collected();
                stage = Stage::Done;
            }
        }
        let chunk = reader.memory().count_reply(out.into());
        Some((Ok::<_, Infallible>(chunk), (state, stage)))
    });
    *response.body_mut() = Body::from_stream(chunks);
    response
}

/// Writes the events that are ready, or else a keep-alive. Returns the stage that follows.
fn write_events(
    reader: &mut TurnReader,
    renderer: &mut Renderer,
    encoder: &mut impl StreamEncoder,
    out: &mut Vec<u8>,
) -> Stage {
    let end = reader.read(|event| renderer.event(event, &mut |text| encoder.text(out, text)));
    let Some(end) = end else {
        if out.is_empty() {
            encoder.keep_alive(out);
        }
        return Stage::Events;
    };
    let closing = renderer.finish(&end);
    if !closing.is_empty() {
        encoder.closing_text(out, &closing);
    }
    encoder.end(out, end, reader);
    Stage::Closing
}

pub fn with_session(response: impl IntoResponse, reader: &TurnReader) -> Response {
    let mut response = response.into_response();
    if let Some(session) = reader.session()
        && let Ok(id) = HeaderValue::from_bytes(session.id.as_bytes())
    {
        let headers = response.headers_mut();
        headers.insert("x-session-id", id);
        headers.insert("x-session-source", HeaderValue::from_static(session.source.as_str()));
    }
    response
}
