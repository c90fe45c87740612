//! Sends a turn to its caller, as one body or as server-sent events, for any API.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use tokio::time::timeout;

use crate::turn::{AnswerFormat, End, RenderedTurn, Renderer, Text, TurnReader};

/// About the size of the server-sent event for one token.
const EVENT_BYTES: usize = 256;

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
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
        (CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")),
        (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
    ];
    let mut response = with_session(headers, &reader);
    // Boxed, or the future of each write would hold further copies of all three.
    let state = Box::new((reader, Renderer::new(format), encoder));
    let chunks = futures_util::stream::unfold(Some((state, true)), move |next| async move {
        let (mut state, first) = next?;
        let (reader, renderer, encoder) = &mut *state;
        if !first {
            let _ = timeout(keep_alive, reader.wait_for_events()).await;
        }
        let mut out = Vec::with_capacity(reader.unread().max(1) * EVENT_BYTES);
        if first {
            encoder.start(&mut out);
        }
        let end =
            reader.read(|event| renderer.event(event, &mut |text| encoder.text(&mut out, text)));
        let Some(end) = end else {
            if out.is_empty() {
                encoder.keep_alive(&mut out);
            }
            return Some((Ok::<_, Infallible>(out), Some((state, false))));
        };
        let closing = renderer.finish(&end);
        if !closing.is_empty() {
            encoder.closing_text(&mut out, &closing);
        }
        encoder.end(&mut out, end, reader);
        reader.mark_collected();
        Some((Ok(out), None))
    });
    *response.body_mut() = Body::from_stream(chunks);
    response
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
