//! The embedded store's thread. Disk work never runs on the async runtime, and requests that
//! arrive together share one commit.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use tokio::sync::{mpsc, oneshot};

use super::tables::Tables;
use super::{Expect, Keep, Key, Revision, unavailable};
use crate::turn::Error;

/// Requests that may wait for the thread; further callers wait to join the queue.
const QUEUE: usize = 4096;
const REQUESTS_PER_COMMIT: usize = 256;
const SWEEP_EVERY: Duration = Duration::from_secs(10);

type Answer<T> = oneshot::Sender<Result<T, Error>>;

enum Request {
    Get(Key, Answer<Option<(Vec<u8>, Revision)>>),
    Put(Key, Vec<u8>, Keep, Expect, Answer<Option<Revision>>),
    Delete(Key, Answer<Option<Revision>>),
    Sweep(Answer<bool>),
}

#[derive(Clone)]
pub struct Embedded(mpsc::Sender<Request>);

impl Embedded {
    pub async fn open(dir: &Path, capacity: u64) -> anyhow::Result<Self> {
        let path = dir.to_owned();
        let tables = tokio::task::spawn_blocking(move || Tables::open(&path, capacity))
            .await?
            .with_context(|| format!("cannot open the data directory {}", dir.display()))?;
        let (requests, queue) = mpsc::channel(QUEUE);
        std::thread::Builder::new().name("store".into()).spawn(|| serve(tables, queue))?;
        tokio::spawn(sweep_while_open(requests.downgrade()));
        Ok(Self(requests))
    }

    pub async fn get(&self, key: Key) -> Result<Option<(Vec<u8>, Revision)>, Error> {
        self.ask(|answer| Request::Get(key, answer)).await
    }

    pub async fn put(
        &self,
        key: Key,
        value: Vec<u8>,
        keep: Keep,
        expect: Expect,
    ) -> Result<Option<Revision>, Error> {
        self.ask(|answer| Request::Put(key, value, keep, expect, answer)).await
    }

    pub async fn delete(&self, key: Key) -> Result<(), Error> {
        self.ask(|answer| Request::Delete(key, answer)).await.map(drop)
    }

    async fn ask<T>(&self, request: impl FnOnce(Answer<T>) -> Request) -> Result<T, Error> {
        let (answer, answered) = oneshot::channel();
        self.0.send(request(answer)).await.map_err(unavailable)?;
        answered.await.map_err(unavailable)?
    }
}

async fn sweep_while_open(requests: mpsc::WeakSender<Request>) {
    while let Some(store) = requests.upgrade().map(Embedded) {
        while store.ask(Request::Sweep).await == Ok(true) {}
        drop(store);
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

fn serve(mut tables: Tables, mut queue: mpsc::Receiver<Request>) {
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
    }
}
