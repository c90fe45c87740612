//! Reads server-sent events. eventsource-stream parses them, and gets its input through
//! [`LineReader`], one checked line at a time, because on raw chunks that crate:
//!
//! - buffers without a limit, and after invalid UTF-8 reports nothing until the stream ends;
//! - takes quadratic time: it copies a chunk's rest after each line, and rescans a partial line;
//! - panics on a byte order mark;
//! - holds back a line that ends in CR, and drops a last event that lacks its blank line.

use bytes::{Buf, Bytes};
use eventsource_stream::{EventStreamError, Eventsource};
use futures_util::stream::{Fuse, try_unfold};
use futures_util::{Stream, StreamExt};

use crate::turn::{Error, Reservation, UNCOUNTED_BYTES};

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Debug, PartialEq)]
pub enum StreamError<E> {
    Transport(E),
    /// The stream ended in the middle of a line.
    Truncated,
    NotUtf8,
    TooLarge,
    NoMemory(Error),
}

/// The `data` of each event. An event of more than `max_event_bytes` is an error.
pub fn sse_data<S: Stream<Item = Result<Bytes, E>> + Unpin, E>(
    chunks: S,
    max_event_bytes: usize,
    memory: &Reservation,
) -> impl Stream<Item = Result<String, StreamError<E>>> + Unpin + use<S, E> {
    let lines =
        try_unfold(LineReader::new(chunks, max_event_bytes, memory), |mut reader| async move {
            Ok(reader.next_line().await?.map(|line| (line, reader)))
        });
    Box::pin(lines).eventsource().map(|event| match event {
        Ok(event) => Ok(event.data),
        Err(EventStreamError::Transport(error)) => Err(error),
        Err(EventStreamError::Utf8(_) | EventStreamError::Parser(_)) => Err(StreamError::NotUtf8),
    })
}

/// Each line as an event, which is how some proxies pass a stream on.
pub fn json_lines<S: Stream<Item = Result<Bytes, E>> + Unpin, E>(
    chunks: S,
    max_event_bytes: usize,
    memory: &Reservation,
) -> impl Stream<Item = Result<String, StreamError<E>>> + use<S, E> {
    try_unfold(LineReader::new(chunks, max_event_bytes, memory), |mut reader| async move {
        reader.event_bytes = 0;
        Ok(reader.next_line().await?.map(|line| (line, reader)))
    })
}

struct LineReader<S> {
    chunks: Fuse<S>,
    /// The unread rest of the current chunk.
    chunk: Bytes,
    /// The last line ended with CR, so an LF that follows belongs to it.
    after_cr: bool,
    /// The bytes read since the last blank line.
    event_bytes: usize,
    max_event_bytes: usize,
    /// Counts an event that spans several chunks, until the next one is asked for.
    memory: Reservation,
}

impl<S: Stream<Item = Result<Bytes, E>> + Unpin, E> LineReader<S> {
    fn new(chunks: S, max_event_bytes: usize, memory: &Reservation) -> Self {
        let (chunk, after_cr, event_bytes) = Default::default();
        let (chunks, memory) = (chunks.fuse(), memory.another());
        Self { chunks, chunk, after_cr, event_bytes, max_event_bytes, memory }
    }

    /// The next line, always ended by LF.
    async fn next_line(&mut self) -> Result<Option<String>, StreamError<E>> {
        if self.event_bytes == 0 {
            self.memory.release();
        }
        let mut line = Vec::new();
        loop {
            if !self.chunk.is_empty() && std::mem::take(&mut self.after_cr) {
                self.chunk.advance(usize::from(self.chunk[0] == b'\n'));
            }
            let len = memchr::memchr2(b'\n', b'\r', &self.chunk).unwrap_or(self.chunk.len());
            self.event_bytes += len;
            if self.event_bytes > self.max_event_bytes {
                return Err(StreamError::TooLarge);
            }
            // With room for the LF.
            line.reserve(len + 1);
            line.extend_from_slice(&self.chunk[..len]);
            self.chunk.advance(len);
            if let Ok(line_end) = self.chunk.try_get_u8() {
                self.after_cr = line_end == b'\r';
                break;
            } else if self.chunks.is_done() {
                return Ok(None);
            }
            if self.event_bytes > UNCOUNTED_BYTES {
                Box::pin(self.memory.grow_to(self.event_bytes))
                    .await
                    .map_err(StreamError::NoMemory)?;
            }
            self.chunk = match self.chunks.next().await {
                Some(chunk) => chunk.map_err(StreamError::Transport)?,
                // Some servers leave out the line ends after the JSON of their last event.
                None if matches!(line.last(), None | Some(b'}')) => Bytes::from_static(b"\r\r"),
                None => return Err(StreamError::Truncated),
            };
        }
        let mut line = String::from_utf8(line).map_err(|_| StreamError::NotUtf8)?;
        line.drain(..line.len() - line.trim_start_matches(BYTE_ORDER_MARK).len());
        if line.is_empty() {
            self.event_bytes = 0;
        }
        Ok(Some(line + "\n"))
    }
}
