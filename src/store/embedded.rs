//! Runs the embedded store. Disk work never runs on the async runtime, and requests that arrive
//! together share one hand-off to a thread and one commit.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc as std_mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{spawn_blocking, yield_now};
use uuid::Uuid;

use super::database::sync_journals;
use super::memory_queues::{MemoryQueues, READ_AHEAD};
use super::queue::{PushResult, QueueDepth};
use super::tables::Tables;
use super::{KeyId, Result, Revision, unavailable};
use crate::stored::{EmbeddedQueueEntry, QueueEntry};
use crate::turn::{Error, Reservation, unix_millis};

/// Callers beyond this wait for room in the channel.
const MAX_QUEUED_REQUESTS: usize = 4096;
const REQUESTS_PER_COMMIT: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SYNC_EVERY: Duration = Duration::from_millis(250);
const REOPEN_EVERY: Duration = Duration::from_secs(2);

/// Runs on the store's thread, and is given the time in Unix milliseconds.
type Request = Box<dyn FnOnce(Result<&mut Tables>, u64) -> OnCommit + Send>;
/// Answers a request's caller, given the result of the commit.
type OnCommit = Box<dyn FnOnce(Result<()>) + Send>;
type Batch = (Vec<Request>, oneshot::Sender<(Vec<OnCommit>, Result<()>)>);
type WriteError = Arc<RwLock<Option<Error>>>;

#[derive(Clone)]
pub struct Embedded {
    requests: mpsc::Sender<Request>,
    write_error: WriteError,
    pub queues: Arc<Mutex<MemoryQueues>>,
}

impl Embedded {
    pub async fn open(dir: &Path, capacity: u64) -> anyhow::Result<Self> {
        let queues = Arc::new(Mutex::default());
        let (path, to_fill) = (dir.to_owned(), queues.clone());
        let tables = spawn_blocking(move || open_tables(&path, capacity, &to_fill))
            .await?
            .with_context(|| format!("cannot open the data directory {}", dir.display()))?;
        let (requests, receiver) = mpsc::channel(MAX_QUEUED_REQUESTS);
        let store = Self { requests, write_error: WriteError::default(), queues };
        let (write_error, queues) = (store.write_error.clone(), store.queues.clone());
        let mut thread =
            StoreThread { tables: Ok(tables), dir: dir.to_owned(), capacity, write_error, queues };
        // A thread of its own: the runtime's pool can fill up with stalled name lookups.
        let (batches, waiting) = std_mpsc::channel::<Batch>();
        std::thread::Builder::new().name("store".into()).spawn(move || {
            waiting.into_iter().try_for_each(|(batch, done)| done.send(thread.run(batch)).ok())
        })?;
        tokio::spawn(send_batches(batches, receiver));
        let (dir, handles) = (dir.to_owned(), store.requests.downgrade());
        std::thread::Builder::new().name("store-sync".into()).spawn(move || {
            while handles.strong_count() > 0 {
                std::thread::sleep(SYNC_EVERY);
                // A journal may just have been deleted, and a failing disk shows in the next write.
                let _ = sync_journals(&dir);
            }
        })?;
        tokio::spawn(sweep_while_open(store.clone()));
        Ok(store)
    }

    pub fn health(&self) -> Result<()> {
        self.write_error.read().clone().map_or(Ok(()), Err)
    }

    /// Runs `request` on the store's thread, and returns once its changes are committed.
    pub async fn run<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Tables, u64) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let request: Request = Box::new(|tables, now| {
            let result = tables.and_then(|tables| request(tables, now).map_err(unavailable));
            // The caller may have stopped waiting.
            Box::new(|committed| drop(sender.send(committed.and(result))))
        });
        self.requests.send(request).await.map_err(unavailable)?;
        receiver.await.map_err(unavailable)?
    }

    /// A record that `memory` has no room for is dropped on the store's thread, so that a batch of
    /// reads cannot pile up.
    pub async fn get(
        &self,
        key: KeyId,
        memory: Reservation,
    ) -> Result<Option<(Vec<u8>, Revision)>> {
        let count = move |found: (Vec<u8>, _)| memory.try_add(found.0.len()).map(|()| found);
        self.run(move |tables, now| Ok(tables.get(key, now)?.map(count))).await?.transpose()
    }

    /// The in-memory queue changes on the store's thread, so that its count and order are exact.
    pub async fn push(&self, queue: KeyId, item: Uuid, due: u64, limit: u64) -> PushResult {
        let queues = self.queues.clone();
        self.run(move |tables, pushed| {
            let has_room = queues.lock().depth(queue).entries < limit;
            Ok(has_room.then(|| {
                let stored = EmbeddedQueueEntry { queue, item, pushed, due };
                let sequence = tables.push(stored);
                queues.lock().add(sequence, stored);
                stored.at(sequence)
            }))
        })
        .await
    }

    pub async fn pull(
        &self,
        queue: KeyId,
        limit: usize,
        wait: Duration,
    ) -> Result<Vec<QueueEntry>> {
        let head_changed = self.queues.lock().head_changed(queue);
        let woken = head_changed.notified();
        self.load_entries(queue, limit).await?;
        let (entries, until_next) = self.queues.lock().pull(queue, limit);
        if !entries.is_empty() || wait.is_zero() {
            return Ok(entries);
        }
        let _ = tokio::time::timeout(wait.min(until_next), woken).await;
        self.load_entries(queue, limit).await?;
        Ok(self.queues.lock().pull(queue, limit).0)
    }

    pub async fn depth(&self, queue: KeyId) -> Result<QueueDepth> {
        self.load_entries(queue, 0).await?;
        Ok(self.queues.lock().depth(queue))
    }

    pub async fn peek(&self, queue: KeyId, after: u64, limit: usize) -> Result<Vec<QueueEntry>> {
        self.load_entries(queue, 0).await?;
        let after = after.max(self.queues.lock().empty_until(queue));
        let entries = self.run(move |tables, _| tables.entries_after(queue, after, limit)).await?;
        Ok(entries.into_iter().map(|(sequence, entry)| entry.at(sequence)).collect())
    }

    pub async fn remove(&self, sequence: u64) -> Result<()> {
        let queues = self.queues.clone();
        self.run(move |tables, _| {
            let loaded = queues.lock().loaded_entry(sequence);
            if let Some(entry) = loaded.map_or_else(|| tables.entry(sequence), |it| Ok(Some(it)))? {
                tables.remove_entry(sequence, entry);
                queues.lock().remove(sequence, entry.queue);
            }
            Ok(())
        })
        .await
    }

    /// Loads entries from the disk, unless `visible` of them can be pulled already.
    async fn load_entries(&self, queue: KeyId, visible: usize) -> Result<()> {
        if self.queues.lock().load_after(queue, visible).is_none() {
            return Ok(());
        }
        let queues = self.queues.clone();
        self.run(move |tables, _| {
            let Some(after) = queues.lock().load_after(queue, visible) else { return Ok(()) };
            for (sequence, entry) in tables.entries_after(queue, after, READ_AHEAD)? {
                queues.lock().load(sequence, entry);
            }
            Ok(())
        })
        .await
    }
}

/// Opens the tables, and fills `queues` from them.
fn open_tables(dir: &Path, capacity: u64, queues: &Mutex<MemoryQueues>) -> anyhow::Result<Tables> {
    let tables = Tables::open(dir, capacity)?;
    queues.lock().clear();
    for found in tables.all_entries() {
        let (sequence, entry) = found?;
        queues.lock().add(sequence, entry);
    }
    Ok(tables)
}

/// Removes expired records until every other handle of the store is dropped.
async fn sweep_while_open(store: Embedded) {
    while store.requests.strong_count() > 1 {
        while let Ok(true) = store.run(Tables::sweep).await {}
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

/// Sends the thread one batch at a time, and answers its callers from the async runtime, which is
/// cheaper than waking each from the thread.
async fn send_batches(batches: std_mpsc::Sender<Batch>, mut requests: mpsc::Receiver<Request>) {
    while let Some(first) = requests.recv().await {
        // Lets other ready tasks add their requests to this batch.
        yield_now().await;
        let ready = std::iter::from_fn(|| requests.try_recv().ok()).take(REQUESTS_PER_COMMIT);
        let (done, results) = oneshot::channel();
        let sent = batches.send(([first].into_iter().chain(ready).collect(), done));
        let (Ok(()), Ok((callers, committed))) = (sent, results.await) else { return };
        callers.into_iter().for_each(|notify| notify(committed.clone()));
    }
}

struct StoreThread {
    /// After a failed write fjall must be reopened. Until then: the error, and the last attempt.
    tables: Result<Tables, (Error, Instant)>,
    dir: PathBuf,
    capacity: u64,
    write_error: WriteError,
    queues: Arc<Mutex<MemoryQueues>>,
}

impl StoreThread {
    fn run(&mut self, batch: Vec<Request>) -> (Vec<OnCommit>, Result<()>) {
        self.reopen_after_error();
        let now = unix_millis();
        let run = |each: Request| each(self.tables.as_mut().map_err(|(e, _)| e.clone()), now);
        (batch.into_iter().map(run).collect(), self.commit())
    }

    fn commit(&mut self) -> Result<()> {
        let Ok(tables) = &mut self.tables else { return Ok(()) };
        tables.commit().map_err(unavailable).inspect_err(|error| {
            let detail = &error.detail;
            tracing::error!(detail, "the store cannot be written; turns are refused until it can");
            *self.write_error.write() = Some(error.clone());
            self.tables = Err((error.clone(), Instant::now()));
        })
    }

    fn reopen_after_error(&mut self) {
        let Err((_, last_try)) = &mut self.tables else { return };
        if last_try.elapsed() < REOPEN_EVERY {
            return;
        }
        match open_tables(&self.dir, self.capacity, &self.queues).and_then(Tables::check_writable) {
            Ok(tables) => {
                self.tables = Ok(tables);
                *self.write_error.write() = None;
                tracing::info!("the store can be written again");
            }
            Err(_) => *last_try = Instant::now(),
        }
    }
}
