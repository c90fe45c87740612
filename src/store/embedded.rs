//! The embedded store's thread. Disk work never runs on the async runtime, and requests that
//! arrive together share one commit.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use super::tables::Tables;
use super::{Expect, Keep, Key, Revision, unavailable};
use crate::turn::Error;

/// Requests that may wait for the thread; further callers wait to join the queue.
const QUEUE: usize = 4096;
const REQUESTS_PER_COMMIT: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
const REOPEN_EVERY: Duration = Duration::from_secs(2);

type Answer<T> = oneshot::Sender<Result<T, Error>>;

enum Request {
    Get(Key, Answer<Option<(Vec<u8>, Revision)>>),
    Put(Key, Vec<u8>, Keep, Expect, Answer<Option<Revision>>),
    Delete(Key, Answer<Option<Revision>>),
    Sweep(Answer<bool>),
}

#[derive(Clone)]
pub struct Embedded {
    requests: mpsc::Sender<Request>,
    fault: Fault,
}

type Fault = Arc<RwLock<Option<Error>>>;

impl Embedded {
    pub async fn open(dir: &Path, capacity: u64) -> anyhow::Result<Self> {
        let path = dir.to_owned();
        let open = move || Tables::open(&path, capacity);
        let tables = tokio::task::spawn_blocking(open.clone())
            .await?
            .with_context(|| format!("cannot open the data directory {}", dir.display()))?;
        let (requests, queue) = mpsc::channel(QUEUE);
        let store = Self { requests, fault: Fault::default() };
        let fault = store.fault.clone();
        let work = move || serve_and_recover(tables, open, queue, &fault);
        std::thread::Builder::new().name("store".into()).spawn(work)?;
        tokio::spawn(sweep_while_open(store.requests.downgrade()));
        Ok(store)
    }

    pub fn health(&self) -> Result<(), Error> {
        self.fault.read().clone().map_or(Ok(()), Err)
    }

    pub async fn get(&self, key: Key) -> Result<Option<(Vec<u8>, Revision)>, Error> {
        ask(&self.requests, |answer| Request::Get(key, answer)).await
    }

    pub async fn put(
        &self,
        key: Key,
        value: Vec<u8>,
        keep: Keep,
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        ask(&self.requests, |answer| Request::Put(key, value, keep, expect, answer)).await
    }

    pub async fn delete(&self, key: Key) -> Result<(), Error> {
        ask(&self.requests, |answer| Request::Delete(key, answer)).await.map(drop)
    }
}

async fn ask<T>(
    requests: &mpsc::Sender<Request>,
    request: impl FnOnce(Answer<T>) -> Request,
) -> Result<T, Error> {
    let (answer, answered) = oneshot::channel();
    requests.send(request(answer)).await.map_err(unavailable)?;
    answered.await.map_err(|_| unavailable("an earlier write failed"))?
}

async fn sweep_while_open(requests: mpsc::WeakSender<Request>) {
    while let Some(requests) = requests.upgrade() {
        while ask(&requests, Request::Sweep).await == Ok(true) {}
        drop(requests);
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

/// After a failed write fjall takes no more, until it has been opened again from its journal.
fn serve_and_recover(
    mut tables: Tables,
    open: impl Fn() -> anyhow::Result<Tables>,
    mut queue: mpsc::Receiver<Request>,
    fault: &Fault,
) {
    while let Err(error) = serve(tables, &mut queue) {
        tracing::error!(
            detail = error.detail,
            "the store cannot be written; turns are refused until it can"
        );
        *fault.write() = Some(error);
        let mut tried = Instant::now();
        tables = loop {
            // Dropping a request refuses it. The sweeper's requests keep this loop going.
            if queue.blocking_recv().is_none() {
                return;
            }
            if tried.elapsed() > REOPEN_EVERY {
                match open().and_then(Tables::proven) {
                    Ok(tables) => break tables,
                    Err(_) => tried = Instant::now(),
                }
            }
        };
        *fault.write() = None;
        tracing::info!("the store can be written again");
    }
}

fn serve(mut tables: Tables, queue: &mut mpsc::Receiver<Request>) -> Result<(), Error> {
    let mut requests = Vec::new();
    let mut written = Vec::new();
    while queue.blocking_recv_many(&mut requests, REQUESTS_PER_COMMIT) > 0 {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
        for request in requests.drain(..) {
            // A failed send means that the caller has left.
            match request {
                Request::Get(key, answer) => {
                    let _ = answer.send(tables.get(key, now).map_err(unavailable));
                }
                Request::Put(key, value, keep, expect, answer) => {
                    let result = tables.put(key, value, keep, expect, now);
                    written.push((answer, result.map_err(unavailable)));
                }
                Request::Delete(key, answer) => {
                    written.push((answer, tables.delete(key).map(|()| None).map_err(unavailable)));
                }
                Request::Sweep(answer) => {
                    let _ = answer.send(tables.sweep(now).map_err(unavailable));
                }
            }
        }
        let committed = tables.commit().map_err(unavailable);
        for (answer, result) in written.drain(..) {
            let _ = answer.send(committed.clone().and(result));
        }
        committed?;
    }
    Ok(())
}
