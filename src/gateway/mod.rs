//! The pipeline that every turn goes through, whatever its channel: admit, resolve, dispatch,
//! record.

mod run;

use std::sync::Arc;

use crate::agents::Directory;
use crate::config::Config;
use crate::session::Sessions;
use crate::store::Store;
use crate::turn::{Error, Feed, Reply, Turn};

pub struct Gateway {
    pub config: Config,
    pub directory: Directory,
    sessions: Sessions,
}

impl Gateway {
    pub fn new(config: Config, store: Store) -> anyhow::Result<Arc<Self>> {
        let directory = Directory::start(&config)?;
        let sessions = Sessions::new(store, config.session_ttl);
        Ok(Arc::new(Self { config, directory, sessions }))
    }

    /// Starts a turn. It runs in a task of its own, so it is wound up properly if its caller leaves.
    pub fn start(self: &Arc<Self>, turn: Turn) -> Result<Reply, Error> {
        let agent = self.directory.find(&turn.agent)?.clone();
        let (feed, reply) = Feed::new(turn.live);
        let gateway = self.clone();
        tokio::spawn(async move { run::run(&gateway.sessions, &agent, turn, &feed).await });
        Ok(reply)
    }
}
