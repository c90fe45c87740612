//! The pipeline that every turn goes through, whatever its channel: admit, resolve, dispatch,
//! record.

mod attempts;
mod idempotency;
mod run;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use uuid::Uuid;

use crate::agents::{Agent, Directory};
use crate::config::Config;
use crate::session::Sessions;
use crate::store::Store;
use crate::turn::{
    Completed, Ended, Error, Message, Repeat, Reply, SessionHint, SessionRef, Source, Turn, Usage,
};
use attempts::Attempts;
use run::Running;

pub struct Gateway {
    pub config: Config,
    pub directory: Directory,
    pub store: Store,
    sessions: Sessions,
    attempts: Attempts,
    /// The turns that can be found by their ticket.
    running: Mutex<HashMap<Uuid, Arc<Running>>>,
}

impl Gateway {
    pub fn new(config: Config, store: Store) -> anyhow::Result<Arc<Self>> {
        let directory = Directory::start(&config)?;
        let sessions = Sessions::new(store.clone(), config.session_ttl);
        let (attempts, running) = (Attempts::new(), Mutex::default());
        Ok(Arc::new(Self { config, directory, store, sessions, attempts, running }))
    }

    /// Starts a turn, or joins the one that this request repeats. The turn runs in a task of its
    /// own, so it is wound up properly if its caller leaves.
    pub async fn start(self: &Arc<Self>, mut turn: Turn) -> Result<Reply, Error> {
        let agent = self.agent_for(&turn)?.clone();
        let (running, reply) = Running::new(&turn);
        let gateway = self.clone();
        let (tell, told) = oneshot::channel();
        let repeat = std::mem::take(&mut turn.repeat);
        let findable = turn.detached || matches!(repeat, Repeat::Key { .. });
        let listed = findable.then(|| Listed::new(gateway.clone(), running.clone()));
        let job = Job { agent, turn, running, _listed: listed };
        match repeat {
            Repeat::Unknown => {
                tokio::spawn(async move { gateway.run(job).await });
                return Ok(reply);
            }
            Repeat::Key { key, request } => {
                tokio::spawn(
                    async move { gateway.run_once(job, (reply, tell), &key, request).await },
                )
            }
            Repeat::Attempt { number, request } => {
                tokio::spawn(
                    async move { gateway.attempt(job, (reply, tell), number, request).await },
                )
            }
        };
        told.await.map_err(|_| Error::cut_off())?
    }

    /// Ends a turn with an answer that its channel has made, and that no agent is asked for.
    pub async fn answer_directly(&self, turn: Turn, answer: String) -> Result<Reply, Error> {
        self.directory.find(&turn.agent)?;
        let usage =
            Usage::estimate(turn.messages.iter().map(Message::text_len).sum(), answer.len());
        let result = Ok(Completed { answer, usage, ..Completed::default() });
        let session = Some(SessionRef { id: Uuid::new_v4().to_string(), source: Source::New });
        let ended = Ended { session, result, cancelled: false };
        if let Some(on_end) = turn.on_end {
            on_end(ended.clone()).await?;
        }
        Ok(Reply::ended(turn.ticket, ended.session, ended.result))
    }

    /// A chat UI's chores go to the agent that is set for them, offered over chat or not.
    fn agent_for(&self, turn: &Turn) -> Result<&Arc<Agent>, Error> {
        let asked = self.directory.find(&turn.agent)?;
        let chores = self.config.background_agent.as_ref();
        let chores = chores.filter(|_| turn.session == SessionHint::Throwaway);
        Ok(chores.and_then(|name| self.directory.by_id(&name.to_string())).unwrap_or(asked))
    }

    /// Another reader for a detached turn, if it is still running.
    pub fn join(&self, turn: Uuid) -> Option<Reply> {
        self.running.lock().get(&turn).map(|running| running.feed.join())
    }

    /// Cancels a detached turn, and waits until that is recorded.
    pub async fn cancel(&self, turn: Uuid) {
        let Some(running) = self.running.lock().get(&turn).cloned() else { return };
        running.cancel.notify_one();
        let _ = running.feed.join().completed().await;
    }
}

/// A turn that has been admitted.
struct Job {
    agent: Arc<Agent>,
    turn: Turn,
    running: Arc<Running>,
    _listed: Option<Listed>,
}

/// A new turn's own reply, and the way to hand the caller that or an earlier turn's.
type Handover = (Reply, oneshot::Sender<Result<Reply, Error>>);

/// Keeps a turn in `Gateway::running`.
struct Listed(Arc<Gateway>, Uuid);

impl Listed {
    fn new(gateway: Arc<Gateway>, running: Arc<Running>) -> Self {
        let id = running.ticket.id;
        gateway.running.lock().insert(id, running);
        Self(gateway, id)
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.running.lock().remove(&self.1);
    }
}
