//! The output of a running turn: an append-only log with one writer and its readers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use futures_util::future::{Either, select};
use tokio::sync::{Notify, watch};

use super::log::{Cursor, Log};
use super::{AnswerFormat, Completed, Error, Event, OutputMode, SessionRef, Text, TurnId, Usage};

/// How many bytes the writer may run ahead of a live reader.
const READ_AHEAD: usize = 64 * 1024;

/// Whatever counts a turn against limits. It counts until its last holder lets go.
pub type Permit = Arc<dyn Send + Sync>;

struct Shared {
    turn_id: TurnId,
    bytes_read: AtomicUsize,
    /// How many readers have come after the first.
    joined: AtomicUsize,
    /// A reader has got as far as the ending.
    collected: AtomicBool,
    session_awaited: AtomicBool,
    moved: Notify,
}

/// The writing end. Dropping it ends the turn with an error, never with a short success.
pub struct TurnWriter {
    log: watch::Sender<Log>,
    shared: Arc<Shared>,
    live: bool,
}

impl TurnWriter {
    pub fn new(turn_id: TurnId, reading: OutputMode) -> (Self, TurnReader) {
        let (log, receiver) = watch::channel(Log::new(reading.attachments));
        let (bytes_read, joined, collected, session_awaited, moved) = Default::default();
        let shared =
            Arc::new(Shared { turn_id, bytes_read, joined, collected, session_awaited, moved });
        let reply = TurnReader {
            log: receiver,
            shared: shared.clone(),
            cursor: Cursor::default(),
            permit: None,
        };
        (Self { log, shared, live: reading.live }, reply)
    }

    /// Another reader, who starts at the start.
    pub fn join(&self) -> TurnReader {
        self.shared.joined.fetch_add(1, Relaxed);
        TurnReader {
            log: self.log.subscribe(),
            shared: self.shared.clone(),
            cursor: Cursor::default(),
            permit: None,
        }
    }

    pub fn set_session(&self, session: SessionRef) {
        self.log.send_if_modified(|log| {
            log.session = Some(session);
            self.shared.session_awaited.load(Relaxed)
        });
    }

    /// Marks the answer as a question.
    pub fn set_asking(&self) {
        self.log.send_if_modified(|log| {
            log.asks = true;
            false
        });
    }

    pub fn push(&self, event: Event<'_>) {
        self.add(event);
        self.flush();
    }

    /// Adds without waking the reader, so that one write can carry all the events that are ready.
    pub fn add(&self, event: Event<'_>) {
        self.log.send_if_modified(|log| {
            log.add(event);
            false
        });
    }

    pub fn flush(&self) {
        self.log.send_if_modified(|_| self.live);
    }

    /// Waits while the reader is far behind, so a slow client slows only its own agent stream.
    pub async fn room(&self) {
        while self.live && self.unread() > READ_AHEAD {
            self.flush();
            // Boxed, as most streams never wait here.
            let (moved, closed) =
                (Box::pin(self.shared.moved.notified()), Box::pin(self.log.closed()));
            if let Either::Right(_) = select(moved, closed).await {
                return;
            }
        }
    }

    fn unread(&self) -> usize {
        self.log.borrow().len().saturating_sub(self.shared.bytes_read.load(Relaxed))
    }

    /// Bytes of output so far.
    pub fn len(&self) -> usize {
        self.log.borrow().size()
    }

    pub fn is_live(&self) -> bool {
        self.live
    }

    pub fn answer(&self) -> String {
        self.log.borrow().answer.clone()
    }

    /// The answer, once the agent has no more to say.
    pub fn whole_answer(&self) -> String {
        self.log.send_if_modified(|log| {
            log.release_lone_data();
            false
        });
        self.answer()
    }

    /// What the readers will get if the turn ends with this usage.
    pub fn completed(&self, usage: Usage) -> Completed {
        self.log.borrow().completed(usage)
    }

    pub fn session(&self) -> Option<SessionRef> {
        self.log.borrow().session.clone()
    }

    pub fn first_text(&self) -> Option<std::time::Instant> {
        self.log.borrow().first_text
    }

    pub fn ending(&self) -> Option<Result<Usage, Error>> {
        self.log.borrow().end.clone()
    }

    /// Resolves once nobody is reading.
    pub async fn abandoned(&self) {
        self.log.closed().await;
    }

    pub fn is_abandoned(&self) -> bool {
        self.log.is_closed()
    }

    pub fn times_joined(&self) -> usize {
        self.shared.joined.load(Relaxed)
    }

    pub fn was_collected(&self) -> bool {
        self.shared.collected.load(Relaxed)
    }

    /// The first ending counts.
    pub fn end(&self, end: Result<Usage, Error>) {
        self.log.send_if_modified(|log| {
            let first = log.end.is_none();
            log.end.get_or_insert(end);
            first
        });
    }
}

impl Drop for TurnWriter {
    fn drop(&mut self) {
        if self.log.borrow().end.is_none() {
            self.end(Err(Error::cut_off()));
        }
    }
}

/// The reading end. Dropping it tells the turn that its caller has left.
pub struct TurnReader {
    log: watch::Receiver<Log>,
    shared: Arc<Shared>,
    cursor: Cursor,
    permit: Option<Permit>,
}

impl TurnReader {
    /// The reply of a turn that has ended already.
    pub fn ended(
        turn_id: TurnId,
        session: Option<SessionRef>,
        end: Result<Completed, Error>,
    ) -> Self {
        let (output, reply) =
            TurnWriter::new(turn_id, OutputMode { live: false, attachments: AnswerFormat::Parts });
        output.end(end.map(|Completed { before, answer, after, usage, asks, attachments }| {
            let texts = [Event::Progress(&before), Event::Answer(&answer), Event::Progress(&after)];
            let events = texts.into_iter().chain(attachments.iter().map(Event::Attachment));
            events.for_each(|event| output.add(event));
            output.log.send_modify(|log| log.asks = asks);
            usage
        }));
        output.log.send_modify(|log| log.session = session);
        reply
    }

    pub fn hold(&mut self, permit: Permit) {
        self.permit = Some(permit);
    }

    /// That of the turn that is being read, which for a repeated request is the first one.
    pub fn turn_id(&self) -> TurnId {
        self.shared.turn_id
    }

    pub fn session(&self) -> Option<SessionRef> {
        self.log.borrow().session.clone()
    }

    /// Waits until the turn has its session, or has failed to get one.
    pub async fn placed(&mut self) {
        self.shared.session_awaited.store(true, Relaxed);
        let _ = self.log.wait_for(|log| log.session.is_some() || log.end.is_some()).await;
    }

    /// The caller has all that it asked for, so an equal request is not its retry.
    pub fn mark_collected(&self) {
        self.shared.collected.store(true, Relaxed);
    }

    /// Waits until there is something to read, or the turn has ended. Cancel-safe.
    pub async fn ready(&mut self) {
        // The writer always ends the log before it goes.
        let _ = self.log.wait_for(|log| log.has_more(&self.cursor) || log.end.is_some()).await;
    }

    pub fn ending(&self) -> Option<Result<Usage, Error>> {
        self.log.borrow().end.clone()
    }

    pub fn asks(&self) -> bool {
        self.log.borrow().asks
    }

    /// The error of a turn that failed before it said anything.
    pub fn early_failure(&self) -> Option<Error> {
        let log = self.log.borrow();
        log.end.clone()?.err().filter(|_| log.len() == 0)
    }

    /// Whether a read would hand over a piece or the ending.
    pub fn has_more(&self) -> bool {
        let log = self.log.borrow();
        log.has_more(&self.cursor) || log.end.is_some()
    }

    /// How many pieces the next read hands over.
    pub fn unread_pieces(&self) -> usize {
        self.log.borrow().next_pieces(&self.cursor)
    }

    /// Hands over unread pieces, and the ending once all of them are read.
    pub fn read(&mut self, each: impl FnMut(Text<'_>)) -> Option<Result<Usage, Error>> {
        let log = self.log.borrow();
        let bytes_read = log.read(&mut self.cursor, each);
        self.shared.bytes_read.fetch_max(bytes_read, Relaxed);
        self.shared.moved.notify_one();
        let end = log.end.as_ref().filter(|_| !log.has_more(&self.cursor))?;
        self.mark_collected();
        Some(end.clone())
    }

    /// Waits for the whole answer.
    pub async fn completed(&mut self) -> Result<Completed, Error> {
        let log = self.log.wait_for(|log| log.end.is_some()).await.map_err(|_| Error::cut_off())?;
        self.shared.collected.store(true, Relaxed);
        log.end.clone().ok_or_else(Error::cut_off)?.map(|usage| log.completed(usage))
    }

    /// All that has been said, whether or not the turn went well.
    pub fn so_far(&self) -> Completed {
        self.log.borrow().completed(Usage::default())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::turn::{ErrorCode, Part};

    #[tokio::test]
    async fn a_slow_reader_holds_the_writer_back_until_it_reads_or_leaves() {
        let (output, mut reply) =
            TurnWriter::new(TurnId::new(), OutputMode { live: true, ..OutputMode::default() });
        let flood = "x".repeat(READ_AHEAD + 1);
        output.push(Event::Answer(&flood));
        assert!(output.room().now_or_never().is_none());
        reply.read(|_| {});
        assert!(output.room().now_or_never().is_some());
        output.push(Event::Progress(&flood));
        drop(reply);
        assert!(output.room().now_or_never().is_some());
    }

    #[tokio::test]
    async fn a_writer_that_vanishes_is_a_failure() {
        let (output, mut reply) = TurnWriter::new(TurnId::new(), OutputMode::default());
        output.push(Event::Answer("half"));
        drop(output);
        assert_eq!(reply.completed().await.unwrap_err().code, ErrorCode::AgentFailed);
    }

    #[test]
    fn data_is_bare_only_if_json_was_asked_for_and_it_stands_alone() {
        let data = Part::Data(serde_json::json!([]));
        let answer = |attachments, events: &[Event<'_>]| {
            let (output, _reply) =
                TurnWriter::new(TurnId::new(), OutputMode { live: true, attachments });
            events.iter().for_each(|event| output.push(*event));
            output.whole_answer()
        };
        let (data, fenced) = (Event::Attachment(&data), "```json\n[]\n```");
        assert_eq!(answer(AnswerFormat::Json, &[data, Event::Progress("done")]), "[]");
        assert_eq!(answer(AnswerFormat::Markdown, &[data]), fenced);
        assert_eq!(
            answer(AnswerFormat::Json, &[data, Event::Answer("ok")]),
            format!("{fenced}\n\nok")
        );
        assert_eq!(answer(AnswerFormat::Json, &[data, data]), format!("{fenced}\n\n{fenced}"));
    }
}
