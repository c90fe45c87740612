//! Runs the embedded store. Disk work never runs on the async runtime, and requests that arrive
//! together share one hand-off to a thread and one commit.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{spawn_blocking, yield_now};
use uuid::Uuid;

use super::backlog::{Backlog, Queued};
use super::directory::sync_journals;
use super::tables::Tables;
use super::{Entry, Expect, Id, Retention, Revision, unavailable};
use crate::turn::{Error, unix_millis};

/// Requests that may wait their turn; further callers wait to join the queue.
const QUEUE: usize = 4096;
const REQUESTS_PER_COMMIT: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SYNC_EVERY: Duration = Duration::from_millis(250);
const REOPEN_EVERY: Duration = Duration::from_secs(2);

/// Work for the store's thread, at a time in Unix milliseconds. What it returns is told the
/// result of the commit.
type Work = Box<dyn FnOnce(Result<&mut Tables, Error>, u64) -> Done + Send>;
type Done = Box<dyn FnOnce(Result<(), Error>) + Send>;
type Batch = (Vec<Work>, oneshot::Sender<(Vec<Done>, Result<(), Error>)>);
type Fault = Arc<RwLock<Option<Error>>>;

#[derive(Clone)]
pub struct Embedded {
    requests: mpsc::Sender<Work>,
    fault: Fault,
    pub backlog: Arc<Backlog>,
}

impl Embedded {
    pub async fn open(dir: &Path, capacity: u64) -> anyhow::Result<Self> {
        let path = dir.to_owned();
        let open = move || {
            let (tables, backlog) = (Tables::open(&path, capacity)?, Backlog::default());
            tables
                .entries()
                .try_for_each(|entry| entry.map(|(at, queued)| backlog.add(at, queued)))?;
            anyhow::Ok((tables, Arc::new(backlog)))
        };
        let (tables, backlog) = spawn_blocking(open)
            .await?
            .with_context(|| format!("cannot open the data directory {}", dir.display()))?;
        let (requests, queue) = mpsc::channel(QUEUE);
        let store = Self { requests, fault: Fault::default(), backlog };
        let fault = store.fault.clone();
        let mut disk = Disk { tables: Ok(tables), dir: dir.to_owned(), capacity, fault };
        // A thread of its own: the runtime's pool can fill up with stalled name lookups.
        let (batches, waiting) = std::sync::mpsc::channel::<Batch>();
        std::thread::Builder::new().name("store".into()).spawn(move || {
            waiting.into_iter().try_for_each(|(work, done)| done.send(disk.run(work)).ok())
        })?;
        tokio::spawn(serve(batches, queue));
        let (dir, open) = (dir.to_owned(), store.requests.downgrade());
        std::thread::Builder::new().name("store-sync".into()).spawn(move || {
            while open.strong_count() > 0 {
                std::thread::sleep(SYNC_EVERY);
                // A journal may just have been deleted, and a failing disk shows in the next write.
                let _ = sync_journals(&dir);
            }
        })?;
        tokio::spawn(sweep_while_open(store.requests.downgrade()));
        Ok(store)
    }

    pub fn health(&self) -> Result<(), Error> {
        self.fault.read().clone().map_or(Ok(()), Err)
    }

    pub async fn get(&self, id: Id) -> Result<Option<(Vec<u8>, Revision)>, Error> {
        ask(&self.requests, move |tables, now| tables.get(id, now)).await
    }

    pub async fn put(
        &self,
        id: Id,
        value: Vec<u8>,
        keep: Retention,
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        ask(&self.requests, move |tables, now| tables.put(id, value, keep, expect, now)).await
    }

    pub async fn delete(&self, id: Id) -> Result<(), Error> {
        ask(&self.requests, move |tables, _| tables.delete(id)).await
    }

    /// The backlog changes on the store's thread, so a queue's count is exact and its order holds.
    pub async fn push(
        &self,
        queue: Id,
        item: Uuid,
        due: u64,
        most: u64,
    ) -> Result<Option<Entry>, Error> {
        let backlog = self.backlog.clone();
        ask(&self.requests, move |tables, pushed| {
            Ok((backlog.depth(queue).entries < most).then(|| {
                let queued = Queued { queue, item, pushed, due };
                let sequence = tables.push(queued);
                backlog.add(sequence, queued);
                Entry { item, sequence, receipt: None }
            }))
        })
        .await
    }

    pub async fn remove(&self, sequence: u64) -> Result<(), Error> {
        let backlog = self.backlog.clone();
        ask(&self.requests, move |tables, _| {
            tables.remove_entry(sequence);
            backlog.remove(sequence);
            Ok(())
        })
        .await
    }

    pub async fn has_room(&self) -> Result<bool, Error> {
        ask(&self.requests, |tables, _| Ok(tables.has_room())).await
    }
}

/// Runs `work` on the store's thread, and returns once that is committed.
async fn ask<T: Send + 'static>(
    requests: &mpsc::Sender<Work>,
    work: impl FnOnce(&mut Tables, u64) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let (answer, answered) = oneshot::channel();
    let work: Work = Box::new(|tables, now| {
        let result = tables.and_then(|tables| work(tables, now).map_err(unavailable));
        // Its caller may have left.
        Box::new(|committed| drop(answer.send(committed.and(result))))
    });
    requests.send(work).await.map_err(unavailable)?;
    answered.await.map_err(unavailable)?
}

async fn sweep_while_open(requests: mpsc::WeakSender<Work>) {
    while let Some(requests) = requests.upgrade() {
        while let Ok(true) = ask(&requests, Tables::sweep).await {}
        drop(requests);
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

/// Hands the thread one batch at a time. Callers are woken from here, not one by one from there.
async fn serve(batches: std::sync::mpsc::Sender<Batch>, mut queue: mpsc::Receiver<Work>) {
    while let Some(first) = queue.recv().await {
        // Turns that are ready to run may be about to ask too.
        yield_now().await;
        let ready = std::iter::from_fn(|| queue.try_recv().ok()).take(REQUESTS_PER_COMMIT);
        let (done, results) = oneshot::channel();
        let sent = batches.send(([first].into_iter().chain(ready).collect(), done));
        let (Ok(()), Ok((callers, committed))) = (sent, results.await) else { return };
        callers.into_iter().for_each(|tell| tell(committed.clone()));
    }
}

struct Disk {
    /// After a failed write fjall takes no more, until it is opened again from its journal.
    /// Until then, this says why, and when that was last tried.
    tables: Result<Tables, (Error, Instant)>,
    dir: PathBuf,
    capacity: u64,
    fault: Fault,
}

impl Disk {
    fn run(&mut self, batch: Vec<Work>) -> (Vec<Done>, Result<(), Error>) {
        self.recover();
        let now = unix_millis();
        let run = |work: Work| work(self.tables.as_mut().map_err(|(error, _)| error.clone()), now);
        (batch.into_iter().map(run).collect(), self.commit())
    }

    fn commit(&mut self) -> Result<(), Error> {
        let Ok(tables) = &mut self.tables else { return Ok(()) };
        tables.commit().map_err(unavailable).inspect_err(|error| {
            let detail = &error.detail;
            tracing::error!(detail, "the store cannot be written; turns are refused until it can");
            *self.fault.write() = Some(error.clone());
            self.tables = Err((error.clone(), Instant::now()));
        })
    }

    fn recover(&mut self) {
        let Err((_, tried)) = &mut self.tables else { return };
        if tried.elapsed() < REOPEN_EVERY {
            return;
        }
        match Tables::open(&self.dir, self.capacity).and_then(Tables::proven) {
            Ok(tables) => {
                self.tables = Ok(tables);
                *self.fault.write() = None;
                tracing::info!("the store can be written again");
            }
            Err(_) => *tried = Instant::now(),
        }
    }
}
