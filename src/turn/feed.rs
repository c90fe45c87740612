//! The output of a running turn: an append-only log with one writer and its readers.
//!
//! Pieces are ranges of two growing strings, so passing a token on allocates nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{Notify, watch};

use super::{Code, Error, Part, SessionRef, Usage, markdown};

/// How many bytes the writer may run ahead of a live reader.
const READ_AHEAD: usize = 64 * 1024;
/// The most pieces that one read hands over, which bounds a channel's write buffer.
const PIECES_PER_READ: usize = 256;

/// What an agent puts into a feed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event<'a> {
    Answer(&'a str),
    /// Notes, thoughts and tool activity.
    Progress(&'a str),
    /// A file or data in the answer.
    Attachment(&'a Part),
}

/// What a reader gets. Attachments are Markdown by now, so the session records the very answer
/// that the client will send back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Text<'a> {
    Answer(&'a str),
    Progress(&'a str),
}

/// Where a piece ends, in the string that it belongs to.
#[derive(Clone, Copy)]
enum Piece {
    Answer(usize),
    Progress(usize),
}

#[derive(Default)]
struct Log {
    session: Option<SessionRef>,
    answer: String,
    progress: String,
    pieces: Vec<Piece>,
    after_attachment: bool,
    end: Option<Result<Usage, Error>>,
}

impl Log {
    fn len(&self) -> usize {
        self.answer.len() + self.progress.len()
    }

    fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Progress(text) => {
                self.progress.push_str(text);
                self.pieces.push(Piece::Progress(self.progress.len()));
            }
            Event::Answer(text) => self.add_answer(text, false),
            Event::Attachment(part) => self.add_answer(&markdown::render(part), true),
        }
    }

    /// An attachment is a paragraph of its own.
    fn add_answer(&mut self, text: &str, attachment: bool) {
        let apart = attachment || self.after_attachment;
        if apart && !self.answer.is_empty() && !text.starts_with("\n\n") {
            self.answer.push_str("\n\n");
        }
        self.after_attachment = attachment;
        self.answer.push_str(text);
        self.pieces.push(Piece::Answer(self.answer.len()));
    }
}

#[derive(Default)]
struct Pace {
    bytes_read: AtomicUsize,
    moved: Notify,
}

/// The writing end. Dropping it ends the turn with an error, never with a short success.
pub struct Feed {
    log: watch::Sender<Log>,
    pace: Arc<Pace>,
    live: bool,
}

impl Feed {
    /// A `live` reader is woken for each piece and sets the pace; any other waits for the end.
    pub fn new(live: bool) -> (Self, Reply) {
        let (log, receiver) = watch::channel(Log::default());
        let pace = Arc::<Pace>::default();
        let reply = Reply { log: receiver, pace: pace.clone(), cursor: Cursor::default() };
        (Self { log, pace, live }, reply)
    }

    pub fn set_session(&self, session: SessionRef) {
        self.log.send_if_modified(|log| {
            log.session = Some(session);
            false
        });
    }

    pub fn push(&self, event: Event<'_>) {
        self.log.send_if_modified(|log| {
            if log.end.is_none() {
                log.add(event);
            }
            self.live
        });
    }

    /// Waits while the reader is far behind, so a slow client slows only its own agent stream.
    pub async fn room(&self) {
        while self.live && self.unread() > READ_AHEAD {
            tokio::select! {
                () = self.pace.moved.notified() => {}
                () = self.log.closed() => return,
            }
        }
    }

    fn unread(&self) -> usize {
        self.len() - self.pace.bytes_read.load(Ordering::Relaxed)
    }

    /// Bytes of answer and progress so far.
    pub fn len(&self) -> usize {
        self.log.borrow().len()
    }

    pub fn answer(&self) -> String {
        self.log.borrow().answer.clone()
    }

    /// Resolves once nobody is reading.
    pub async fn abandoned(&self) {
        self.log.closed().await;
    }

    /// The first ending counts.
    pub fn end(&self, end: Result<Usage, Error>) {
        self.log.send_modify(|log| {
            log.end.get_or_insert(end);
        });
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if self.log.borrow().end.is_none() {
            self.end(Err(cut_off()));
        }
    }
}

fn cut_off() -> Error {
    let message = "The gateway stopped before the turn ended. The agent may have acted on it.";
    Error { delivered: true, ..Error::new(Code::AgentFailed, message) }
}

#[derive(Default)]
struct Cursor {
    piece: usize,
    answer: usize,
    progress: usize,
}

/// The reading end. Dropping it tells the turn that its caller has left.
pub struct Reply {
    log: watch::Receiver<Log>,
    pace: Arc<Pace>,
    cursor: Cursor,
}

/// A whole answer.
#[derive(Debug)]
pub struct Completed {
    pub answer: String,
    pub progress: String,
    pub usage: Usage,
}

impl Reply {
    pub fn session(&self) -> Option<SessionRef> {
        self.log.borrow().session.clone()
    }

    /// Waits until there is something to read, or the turn has ended. Cancel-safe.
    pub async fn ready(&mut self) {
        let read = self.cursor.piece;
        // The writer always ends the log before it goes.
        let _ = self.log.wait_for(|log| log.pieces.len() > read || log.end.is_some()).await;
    }

    /// The error of a turn that failed before it said anything.
    pub fn early_failure(&self) -> Option<Error> {
        let log = self.log.borrow();
        log.end.clone()?.err().filter(|_| log.pieces.is_empty())
    }

    /// Hands over the unread pieces, and the ending once all of them are read.
    pub fn read(&mut self, mut each: impl FnMut(Text<'_>)) -> Option<Result<Usage, Error>> {
        let log = self.log.borrow();
        let at = &mut self.cursor;
        for piece in log.pieces[at.piece..].iter().take(PIECES_PER_READ) {
            each(match *piece {
                Piece::Answer(end) => Text::Answer(advance(&log.answer, &mut at.answer, end)),
                Piece::Progress(end) => {
                    Text::Progress(advance(&log.progress, &mut at.progress, end))
                }
            });
            at.piece += 1;
        }
        self.pace.bytes_read.fetch_max(at.answer + at.progress, Ordering::Relaxed);
        self.pace.moved.notify_one();
        log.end.as_ref().filter(|_| at.piece == log.pieces.len()).cloned()
    }

    /// Waits for the whole answer.
    pub async fn completed(&mut self) -> Result<Completed, Error> {
        let log = self.log.wait_for(|log| log.end.is_some()).await.map_err(|_| cut_off())?;
        let usage = log.end.clone().ok_or_else(cut_off)??;
        Ok(Completed { answer: log.answer.clone(), progress: log.progress.clone(), usage })
    }
}

fn advance<'a>(text: &'a str, start: &mut usize, end: usize) -> &'a str {
    &text[std::mem::replace(start, end)..end]
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_slow_reader_holds_the_writer_back_until_it_reads_or_leaves() {
        let (feed, mut reply) = Feed::new(true);
        let flood = "x".repeat(READ_AHEAD + 1);
        feed.push(Event::Answer(&flood));
        assert!(feed.room().now_or_never().is_none());
        reply.read(|_| {});
        assert!(feed.room().now_or_never().is_some());
        feed.push(Event::Progress(&flood));
        drop(reply);
        assert!(feed.room().now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_writer_that_vanishes_is_a_failure() {
        let (feed, mut reply) = Feed::new(false);
        feed.push(Event::Answer("half"));
        drop(feed);
        assert_eq!(reply.completed().await.unwrap_err().code, Code::AgentFailed);
    }
}
