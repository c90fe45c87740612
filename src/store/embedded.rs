//! Runs the embedded store. Disk work never runs on the async runtime, and requests that arrive
//! together share one hand-off to a thread and one commit.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{spawn_blocking, yield_now};

use super::directory::sync_journals;
use super::tables::Tables;
use super::{Expect, Keep, Key, Revision, unavailable};
use crate::turn::Error;

/// Requests that may wait their turn; further callers wait to join the queue.
const QUEUE: usize = 4096;
const REQUESTS_PER_COMMIT: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const SYNC_EVERY: Duration = Duration::from_millis(250);
const REOPEN_EVERY: Duration = Duration::from_secs(2);

pub enum Request {
    Get(Key),
    Put(Key, Vec<u8>, Keep, Expect),
    Delete(Key),
    Sweep,
}

/// The record that was read; or, with no value, the revision of a write or sweep that was done.
pub type Found = Option<(Vec<u8>, Revision)>;
type Asked = (Request, oneshot::Sender<Result<Found, Error>>);
type Batch = (Vec<Request>, oneshot::Sender<Vec<Result<Found, Error>>>);
type Fault = Arc<RwLock<Option<Error>>>;

#[derive(Clone)]
pub struct Embedded {
    requests: mpsc::Sender<Asked>,
    fault: Fault,
}

impl Embedded {
    pub async fn open(dir: &Path, capacity: u64) -> anyhow::Result<Self> {
        let path = dir.to_owned();
        let tables = spawn_blocking(move || Tables::open(&path, capacity))
            .await?
            .with_context(|| format!("cannot open the data directory {}", dir.display()))?;
        let (requests, queue) = mpsc::channel(QUEUE);
        let store = Self { requests, fault: Fault::default() };
        let fault = store.fault.clone();
        let mut disk = Disk { tables: Ok(tables), dir: dir.to_owned(), capacity, fault };
        // A thread of its own: the runtime's pool can fill up with stalled name lookups.
        let (batches, waiting) = std::sync::mpsc::channel::<Batch>();
        std::thread::Builder::new().name("store".into()).spawn(move || {
            waiting.into_iter().try_for_each(|(requests, done)| done.send(disk.run(requests)))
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

    pub async fn ask(&self, request: Request) -> Result<Found, Error> {
        ask(&self.requests, request).await
    }
}

async fn ask(requests: &mpsc::Sender<Asked>, request: Request) -> Result<Found, Error> {
    let (answer, answered) = oneshot::channel();
    requests.send((request, answer)).await.map_err(unavailable)?;
    answered.await.map_err(unavailable)?
}

async fn sweep_while_open(requests: mpsc::WeakSender<Asked>) {
    while let Some(requests) = requests.upgrade() {
        while let Ok(Some(_)) = ask(&requests, Request::Sweep).await {}
        drop(requests);
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

/// Hands the thread one batch at a time.
async fn serve(batches: std::sync::mpsc::Sender<Batch>, mut queue: mpsc::Receiver<Asked>) {
    while let Some(first) = queue.recv().await {
        // Turns that are ready to run may be about to ask too.
        yield_now().await;
        let ready = std::iter::from_fn(|| queue.try_recv().ok()).take(REQUESTS_PER_COMMIT);
        let (requests, answers): (Vec<_>, Vec<_>) = [first].into_iter().chain(ready).unzip();
        let (done, results) = oneshot::channel();
        let (Ok(()), Ok(results)) = (batches.send((requests, done)), results.await) else { return };
        for (answer, result) in answers.into_iter().zip(results) {
            // Its caller may have left.
            let _ = answer.send(result);
        }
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
    fn run(&mut self, requests: Vec<Request>) -> Vec<Result<Found, Error>> {
        self.recover();
        let count = requests.len();
        let tables = match &mut self.tables {
            Ok(tables) => tables,
            Err((error, _)) => return vec![Err(error.clone()); count],
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
        let results =
            requests.into_iter().map(|request| apply(tables, request, now).map_err(unavailable));
        let results = results.collect();
        let Err(error) = tables.commit().map_err(unavailable) else { return results };
        tracing::error!(
            detail = error.detail,
            "the store cannot be written; turns are refused until it can"
        );
        *self.fault.write() = Some(error.clone());
        self.tables = Err((error.clone(), Instant::now()));
        vec![Err(error); count]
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

fn apply(tables: &mut Tables, request: Request, now: u64) -> anyhow::Result<Found> {
    let done = |revision| (Vec::new(), revision);
    Ok(match request {
        Request::Get(key) => tables.get(key, now)?,
        Request::Put(key, value, keep, expect) => {
            tables.put(key, value, keep, expect, now)?.map(done)
        }
        Request::Delete(key) => tables.delete(key).map(|()| None)?,
        Request::Sweep => tables.sweep(now)?.then(|| done(Revision(0))),
    })
}
