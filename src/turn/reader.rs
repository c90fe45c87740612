//! The reading end of a turn's log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Notify, watch};

use super::log::{Cursor, Log};
use super::{AnswerFormat, End, Error, Event, RenderedTurn, Reservation, SessionRef, TurnId};

/// The most events that one read returns, which bounds a channel's write buffer.
const EVENTS_PER_READ: usize = 256;

/// Whatever counts a turn against limits. It counts until its last holder drops it.
pub type Permit = Arc<dyn Send + Sync>;

/// What the readers of a turn tell its writer.
#[derive(Default)]
pub(super) struct Signals {
    pub id: TurnId,
    /// The log's memory. It counts for as long as the writer or a reader has the log.
    pub memory: Reservation,
    pub live_readers: AtomicUsize,
    /// By the fastest live reader.
    pub bytes_read: AtomicUsize,
    /// A live reader has read or left.
    pub reader_moved: Notify,
    pub session_awaited: AtomicBool,
    pub collected: AtomicBool,
}

/// Dropping the last reader tells the turn that its caller has left.
pub struct TurnReader {
    log: watch::Receiver<Log>,
    signals: Arc<Signals>,
    cursor: Cursor,
    live: bool,
    permit: Option<Permit>,
}

impl TurnReader {
    pub(super) fn new(log: watch::Receiver<Log>, signals: Arc<Signals>, live: bool) -> Self {
        signals.live_readers.fetch_add(live.into(), Relaxed);
        Self { log, signals, cursor: Cursor::default(), live, permit: None }
    }

    pub fn hold(&mut self, permit: Permit) {
        self.permit = Some(permit);
    }

    /// For a repeated request, this is the id of the first request's turn.
    pub fn turn_id(&self) -> TurnId {
        self.signals.id
    }

    pub fn memory(&self) -> &Reservation {
        &self.signals.memory
    }

    pub fn session(&self) -> Option<SessionRef> {
        self.log.borrow().session.clone()
    }

    /// `None` while the turn is running.
    pub fn end(&self) -> Option<End> {
        self.log.borrow().end.clone()
    }

    /// The turn's gateway has stopped without ending it. Opening it again shows how it goes on.
    pub fn is_cut_off(&self) -> bool {
        self.log.borrow().is_cut_off
    }

    /// The error of a turn that failed before its first event.
    pub fn early_failure(&self) -> Option<Error> {
        let log = self.log.borrow();
        log.end.as_ref()?.usage().err().filter(|_| log.size == 0).cloned()
    }

    /// Waits until the turn has its session, or has ended without one.
    pub async fn wait_for_session(&mut self) {
        self.signals.session_awaited.store(true, Relaxed);
        let _ = self.log.wait_for(|log| log.session.is_some() || log.end.is_some()).await;
    }

    /// Waits until a live reader has something to read, or the turn has ended. Cancel-safe.
    pub async fn wait_for_events(&mut self) {
        let _ = self
            .log
            .wait_for(|log| log.unread(&self.cursor, self.live) > 0 || log.end.is_some())
            .await;
    }

    pub async fn wait_for_end(&mut self) -> End {
        // The writer always ends the log before it is dropped.
        let _ = self.log.wait_for(|log| log.end.is_some()).await;
        self.end().unwrap_or_else(|| End::Failed(Error::cut_off()))
    }

    /// How many events the next read returns.
    pub fn unread(&self) -> usize {
        self.log.borrow().unread(&self.cursor, self.live).min(EVENTS_PER_READ)
    }

    /// Passes on some unread events. Returns the end once all of them are read.
    pub fn read(&mut self, each: impl FnMut(Event<'_>)) -> Option<End> {
        self.read_at_most(EVENTS_PER_READ, each)
    }

    pub fn read_at_most(&mut self, count: usize, each: impl FnMut(Event<'_>)) -> Option<End> {
        let log = self.log.borrow();
        let count = count.min(log.unread(&self.cursor, self.live));
        log.read(&mut self.cursor).take(count).for_each(each);
        if self.live {
            self.signals.bytes_read.fetch_max(self.cursor.bytes_read(), Relaxed);
            self.signals.reader_moved.notify_one();
        }
        log.end.as_ref().filter(|_| log.unread(&self.cursor, self.live) == 0).cloned()
    }

    /// All of the turn so far, and its end if it has one.
    pub fn render(&self, format: AnswerFormat) -> (RenderedTurn, Option<End>) {
        let log = self.log.borrow();
        let turn = RenderedTurn::new(format, log.read(&mut Cursor::default()), log.end.as_ref());
        (turn, log.end.clone())
    }

    /// Waits for the whole turn.
    pub async fn collect(&mut self, format: AnswerFormat) -> Result<RenderedTurn, Error> {
        let end = self.wait_for_end().await;
        self.mark_collected();
        end.usage().map_err(Error::clone)?;
        Ok(self.render(format).0)
    }

    /// The caller has all that it asked for, so an equal request is not a retry of this turn.
    pub fn mark_collected(&self) {
        self.signals.collected.store(true, Relaxed);
    }
}

impl Drop for TurnReader {
    fn drop(&mut self) {
        if self.live {
            self.signals.live_readers.fetch_sub(1, Relaxed);
            self.signals.reader_moved.notify_one();
        }
    }
}
