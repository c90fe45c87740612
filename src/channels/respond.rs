//! Sends a turn's reply, whole or as server-sent events, in whichever API's shape.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use tokio::time::timeout;

use crate::turn::{AnswerFormat, End, RenderedTurn, Renderer, Text, TurnReader};

/// About the size of one token's frame.
const FRAME_BYTES: usize = 256;

/// Writes the frames of one API straight into the body's buffer.
pub trait Frames: Send + 'static {
    /// Called once, before all other frames.
    fn start(&mut self, _out: &mut Vec<u8>) {}
    fn text(&mut self, out: &mut Vec<u8>, text: Text<'_>);
    /// The text that the turn's end adds to its answer, such as a question.
    fn closing_text(&mut self, out: &mut Vec<u8>, text: &str) {
        self.text(out, Text::Answer(text));
    }
    fn keep_alive(&mut self, out: &mut Vec<u8>);
    fn end(&mut self, out: &mut Vec<u8>, end: End, reply: &TurnReader);
}

pub async fn whole<R: IntoResponse>(
    mut reply: TurnReader,
    format: AnswerFormat,
    shape: impl FnOnce(RenderedTurn) -> R,
) -> Response {
    let result = reply.collect(format).await.map(shape);
    with_session(result.into_response(), &reply)
}

/// The headers wait for the first piece, so that an early failure gets a real status, unless
/// the caller needs the first frame `at_once`.
pub async fn stream(
    mut reply: TurnReader,
    format: AnswerFormat,
    frames: impl Frames,
    keep_alive: Duration,
    at_once: bool,
) -> Response {
    if !at_once {
        let _ = timeout(keep_alive, reply.wait_for_events()).await;
        if let Some(error) = reply.early_failure() {
            return with_session(error.into_response(), &reply);
        }
    }
    reply.wait_for_session().await;
    let headers = [
        (CONTENT_TYPE, HeaderValue::from_static("text/event-stream")),
        (CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform")),
        (HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no")),
    ];
    let mut response = with_session(headers.into_response(), &reply);
    // Boxed, or the future of each write would hold further copies of them.
    let state = Box::new((reply, Renderer::new(format), frames));
    let chunks = futures_util::stream::unfold(Some((state, true)), move |next| async move {
        let (mut state, first) = next?;
        let (reply, renderer, frames) = &mut *state;
        if !first {
            let _ = timeout(keep_alive, reply.wait_for_events()).await;
        }
        let mut out = Vec::with_capacity(reply.unread().max(1) * FRAME_BYTES);
        if first {
            frames.start(&mut out);
        }
        let end =
            reply.read(|event| renderer.event(event, &mut |text| frames.text(&mut out, text)));
        let goes_on = end.is_none();
        match end {
            Some(end) => {
                let closing = renderer.finish(&end);
                if !closing.is_empty() {
                    frames.closing_text(&mut out, &closing);
                }
                frames.end(&mut out, end, reply);
                reply.mark_collected();
            }
            None if out.is_empty() => frames.keep_alive(&mut out),
            None => {}
        }
        Some((Ok::<_, Infallible>(out), goes_on.then_some((state, false))))
    });
    *response.body_mut() = Body::from_stream(chunks);
    response
}

pub fn with_session(mut response: Response, reply: &TurnReader) -> Response {
    if let Some(session) = reply.session()
        && let Ok(id) = HeaderValue::from_bytes(session.id.as_bytes())
    {
        let headers = response.headers_mut();
        headers.insert("x-session-id", id);
        headers.insert("x-session-source", HeaderValue::from_static(session.source.as_str()));
    }
    response
}
