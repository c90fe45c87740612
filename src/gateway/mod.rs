//! The pipeline that every turn goes through, whatever its channel: admit, resolve, dispatch,
//! record.

mod admit;
mod attempts;
mod call_graph;
mod hops;
mod idempotency;
mod life;
mod mail;
mod permissions;
mod relay;
mod run;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::agents::Directory;
use crate::auth::Keys;
use crate::broker::Broker;
use crate::config::Config;
use crate::counter::Counter;
use crate::session::Sessions;
use crate::store::Store;
use crate::telemetry::{Activity, Metrics, Traces};
use crate::turn::{Error, ErrorCode};
use attempts::Attempts;
use call_graph::CallGraph;
use life::RunningTurn;

pub use mail::{MailboxClient, SendRequest};
pub use permissions::Caller;

/// How long stopped turns get to tell their callers and cancel their tasks.
const WIND_UP: Duration = Duration::from_secs(4);
const DRAIN_POLL: Duration = Duration::from_millis(20);

pub struct Gateway {
    pub store: Store,
    pub broker: Broker,
    pub metrics: Metrics,
    pub activity: Activity,
    pub open_turns: Counter,
    pub open_streams: Counter,
    /// Turns that still have work to do, which may go on after their caller has had the end.
    jobs: Counter,
    snapshot: RwLock<Arc<ConfigSnapshot>>,
    traces: Traces,
    sessions: Sessions,
    attempts: Attempts,
    call_graph: CallGraph,
    /// The turns that can be found by their ticket.
    running: Mutex<HashMap<Uuid, Arc<RunningTurn>>>,
    draining: AtomicBool,
    stop: CancellationToken,
}

/// All that a reload replaces. A request keeps the one that it started with.
pub struct ConfigSnapshot {
    pub config: Config,
    pub directory: Directory,
    keys: Keys,
}

impl ConfigSnapshot {
    async fn new(config: Config, old: Option<&Self>) -> anyhow::Result<Arc<Self>> {
        let directory = Directory::new(&config, old.map(|old| &old.directory)).await?;
        let keys = Keys::new(&config.keys, old.map_or(&Keys::default(), |old| &old.keys));
        Ok(Arc::new(Self { config, directory, keys }))
    }
}

impl Gateway {
    pub async fn new(config: Config, store: Store, traces: Traces) -> anyhow::Result<Arc<Self>> {
        let gateway = Arc::new(Self {
            snapshot: RwLock::new(ConfigSnapshot::new(config, None).await?),
            sessions: Sessions::new(store.clone()),
            broker: Broker::new(store.clone()),
            store,
            traces,
            metrics: Metrics::new(),
            activity: Activity::default(),
            attempts: Attempts::new(),
            call_graph: CallGraph::default(),
            open_turns: Counter::default(),
            open_streams: Counter::default(),
            jobs: Counter::default(),
            running: Mutex::default(),
            draining: AtomicBool::new(false),
            stop: CancellationToken::new(),
        });
        if let Some(store) = gateway.store.shared() {
            tokio::spawn(relay::serve(Arc::downgrade(&gateway), store.clone()));
        }
        tokio::spawn(mail::keep_working(gateway.clone()));
        Ok(gateway)
    }

    pub fn snapshot(&self) -> Arc<ConfigSnapshot> {
        self.snapshot.read().clone()
    }

    /// Open turns go on with the agents that they started with.
    pub async fn reload(&self, config: Config) -> anyhow::Result<()> {
        let snapshot = ConfigSnapshot::new(config, Some(&self.snapshot())).await?;
        *self.snapshot.write() = snapshot;
        Ok(())
    }

    /// Whether a new turn could run.
    pub fn readiness(&self) -> Result<(), Error> {
        if self.draining.load(Ordering::Acquire) {
            let message = "The gateway is shutting down. Try again.";
            return Err(Error::new(ErrorCode::Overloaded, message).retry_soon());
        }
        self.store.health()
    }

    /// Refuses new turns and lets the open ones finish, until the deadline or `impatience`.
    /// Then it stops the rest.
    pub async fn drain(&self, impatience: impl Future<Output = ()>) {
        self.draining.store(true, Ordering::Release);
        let idle = async || {
            while self.open_turns.get() + self.jobs.get() > 0 {
                sleep(DRAIN_POLL).await;
            }
        };
        tokio::select! {
            _ = timeout(self.snapshot().config.drain_timeout, idle()) => {}
            () = impatience => {}
        }
        self.stop.cancel();
        let _ = timeout(WIND_UP, idle()).await;
        self.snapshot().directory.stop();
    }
}
