//! Server-sent events, through eventsource-stream behind a guard.
//!
//! That crate is quadratic in a chunk's size, panics on a byte order mark, goes silent on invalid
//! UTF-8 and limits nothing. The guard feeds it one whole, checked line at a time.
//! It also costs as much as decoding an event does, so the simplest events go round it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::{Stream, StreamExt};

const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, PartialEq)]
pub enum StreamError<E> {
    Transport(E),
    /// The stream ended in the middle of a line.
    Truncated,
    NotUtf8,
    TooLarge,
}

/// The `data` of each event. No event may pass `limit` bytes.
pub fn sse_data<S, E>(
    chunks: S,
    limit: usize,
) -> impl Stream<Item = Result<String, StreamError<E>>> + Unpin
where
    S: Stream<Item = Result<Bytes, E>> + Unpin,
{
    let lines = Lines {
        chunks,
        chunk: Bytes::new(),
        partial: Vec::new(),
        after_cr: false,
        event_len: 0,
        limit,
        ended: false,
    };
    lines.eventsource().map(|event| match event {
        Ok(event) => Ok(event.data),
        Err(EventStreamError::Transport(bypassed)) => bypassed,
        Err(EventStreamError::Utf8(_) | EventStreamError::Parser(_)) => Err(StreamError::NotUtf8),
    })
}

struct Lines<S> {
    chunks: S,
    chunk: Bytes,
    /// The start of a line that earlier chunks brought.
    partial: Vec<u8>,
    /// The last line ended with CR, so an LF that follows belongs to it.
    after_cr: bool,
    event_len: usize,
    limit: usize,
    ended: bool,
}

impl<S> Lines<S> {
    /// The data of the usual event: one line, which has arrived whole. It needs no parser.
    fn take_plain_event(&mut self) -> Option<String> {
        let rest = self.chunk.strip_prefix(b"data: ").filter(|_| self.event_len == 0)?;
        let (data, rest) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest)?);
        let rest = rest.strip_prefix(b"\n\n").or(rest.strip_prefix(b"\r\n\r\n"))?;
        let data =
            std::str::from_utf8(data).ok().filter(|data| data.len() < self.limit)?.to_owned();
        self.chunk.advance(self.chunk.len() - rest.len());
        self.after_cr = false;
        Some(data)
    }

    /// The next line, ended by LF, or `None` when the chunk is used up.
    fn take_line<E>(&mut self) -> Result<Option<Bytes>, StreamError<E>> {
        if !self.chunk.is_empty() && std::mem::take(&mut self.after_cr) && self.chunk[0] == b'\n' {
            self.chunk.advance(1);
        }
        let end = memchr::memchr2(b'\n', b'\r', &self.chunk);
        let len = end.unwrap_or(self.chunk.len());
        self.event_len += len;
        if self.event_len > self.limit {
            return Err(StreamError::TooLarge);
        }
        let Some(end) = end else {
            self.partial.extend_from_slice(&std::mem::take(&mut self.chunk));
            return Ok(None);
        };
        let mut line = self.chunk.split_to(end + 1);
        self.after_cr = line[end] == b'\r';
        if self.after_cr || !self.partial.is_empty() {
            self.partial.extend_from_slice(&line[..end]);
            self.partial.push(b'\n');
            line = std::mem::take(&mut self.partial).into();
        }
        while line.starts_with(BOM) {
            line.advance(BOM.len());
        }
        if line.len() == 1 {
            self.event_len = 0;
        }
        std::str::from_utf8(&line).map_err(|_| StreamError::NotUtf8)?;
        Ok(Some(line))
    }
}

impl<S: Stream<Item = Result<Bytes, E>> + Unpin, E> Stream for Lines<S> {
    /// A line for the parser, or what goes past it: the parser hands errors on untouched.
    type Item = Result<Bytes, Result<String, StreamError<E>>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let bypass = |item| Poll::Ready(Some(Err(item)));
        loop {
            if let Some(data) = self.take_plain_event() {
                return bypass(Ok(data));
            }
            match self.take_line() {
                Ok(Some(line)) => return Poll::Ready(Some(Ok(line))),
                Err(error) => return bypass(Err(error)),
                Ok(None) => {}
            }
            if self.ended {
                return Poll::Ready(None);
            }
            match ready!(self.chunks.poll_next_unpin(cx)) {
                Some(Ok(chunk)) => self.chunk = chunk,
                Some(Err(error)) => return bypass(Err(StreamError::Transport(error))),
                None if self.partial.last().is_some_and(|byte| *byte != b'}') => {
                    return bypass(Err(StreamError::Truncated));
                }
                None => {
                    // Some servers leave out the line ends after their last event.
                    (self.chunk, self.ended) = (Bytes::from_static(b"\r\r"), true);
                }
            }
        }
    }
}
