//! One agent, and which of its replicas gets a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, anyhow};

use super::hosted::Hosted;
use super::remote::{Replica, Transport};
use crate::a2a::{Card, Skill};
use crate::config::{AgentConfig, History, Limits};
use crate::digest::Digest;
use crate::turn::{Call, Delivery, Error, ErrorCode, Outcome, TurnWriter, unix_now};

/// A mailbox agent counts as up for this many seconds after it has asked for messages.
const LISTENS_FOR: u64 = 90;

pub struct Agent {
    pub config: Arc<AgentConfig>,
    /// The canonical name, under which its side of a session is stored.
    pub id: String,
    /// A hosted agent has none, nor has a mailbox.
    pub replicas: Vec<Arc<Replica>>,
    pub hosted: Option<Hosted>,
    /// When it last asked for its messages here, in Unix seconds.
    polled: AtomicU64,
}

impl Agent {
    /// Contacts nothing yet.
    pub fn new(
        config: &AgentConfig,
        limits: Limits,
        shared: &reqwest::Client,
    ) -> anyhow::Result<Self> {
        let hosted = config.hosted.as_ref().map(|own| Hosted::new(config, own, limits, shared));
        let hosted = hosted.transpose().with_context(|| config.name.short.clone())?;
        let transport = Arc::new(Transport::new(config, limits, shared)?);
        let config = Arc::new(config.clone());
        let replica =
            |url: &url::Url| Arc::new(Replica::new(config.clone(), url.clone(), transport.clone()));
        // The URLs of a bus are servers of one cluster, which picks the replica itself.
        let count = if transport.nats().is_some() { 1 } else { config.urls.len() };
        Ok(Self {
            id: config.name.to_string(),
            replicas: config.urls.iter().take(count).map(replica).collect(),
            hosted,
            polled: AtomicU64::new(0),
            config,
        })
    }

    /// Starts a hosted agent's MCP servers. Cards are fetched in the background, for as long as
    /// the agent exists.
    pub async fn started(self) -> anyhow::Result<Self> {
        self.replicas.iter().for_each(Replica::watch);
        if let Some(hosted) = &self.hosted {
            hosted.start().await.map_err(|Error { message, detail, .. }| {
                let detail = detail.map(|detail| format!(" ({detail})")).unwrap_or_default();
                anyhow!("{}: {message}{detail}", self.config.name.short)
            })?;
        }
        Ok(self)
    }

    pub fn description(&self) -> Option<String> {
        let mut profiles = self.replicas.iter().filter_map(|replica| replica.last_settings());
        let of_card =
            || profiles.find_map(|profile| profile.public_description().map(str::to_owned));
        self.config.description.clone().or_else(of_card)
    }

    pub fn card(&self) -> Option<Arc<Card>> {
        self.replicas.iter().find_map(|replica| replica.last_settings()?.card.clone())
    }

    pub fn skills(&self) -> Vec<Skill> {
        let hosted = self.hosted.as_ref().map(Hosted::skills);
        hosted.or_else(|| Some(self.card()?.skills())).unwrap_or_default()
    }

    /// How it is called, in words.
    pub fn dialect(&self) -> Option<String> {
        if let Some(hosted) = &self.hosted {
            return Some(hosted.dialect());
        }
        if self.config.mailbox.is_some() {
            return Some("Mailbox".into());
        }
        self.replicas.iter().find_map(|replica| Some(replica.last_settings()?.dialect.to_string()))
    }

    /// Those of the configuration, and the ids of its skills.
    pub fn capabilities(&self) -> Vec<String> {
        self.config
            .capabilities
            .iter()
            .cloned()
            .chain(self.skills().into_iter().map(|skill| skill.id))
            .collect()
    }

    pub fn note_poll(&self) {
        self.polled.store(unix_now(), Relaxed);
    }

    pub fn is_up(&self) -> bool {
        self.polled.load(Relaxed) + LISTENS_FOR > unix_now()
            || self.hosted.as_ref().is_some_and(Hosted::is_up)
            || self.replicas.iter().any(|replica| replica.is_up())
    }

    /// Whether every turn must bring the transcript.
    pub async fn replays(&self) -> bool {
        if self.hosted.is_some() {
            return true;
        }
        if let Some(history) = self.config.history {
            return history == History::Replay;
        }
        for at in self.order("", None) {
            if let Ok(profile) = self.replicas[at].profile().await {
                return profile.is_stateless();
            }
        }
        // It may be back by the time that it is called.
        self.replicas
            .iter()
            .filter_map(|replica| replica.last_settings())
            .any(|last| last.is_stateless())
    }

    /// Runs one turn, at the session's `own` replica if that takes a connection, else at the next.
    /// `call_for` writes the call for a replica, and is told whether that is the last one.
    pub async fn call(
        &self,
        session_id: String,
        own: Option<Digest>,
        mut call_for: impl FnMut(Digest, bool) -> Box<Call>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        let mut order = self.order(&session_id, own).into_iter().peekable();
        while let Some(at) = order.next() {
            let (replica, last) = (&self.replicas[at], order.peek().is_none());
            delivery.set_replica(at);
            match replica.call(call_for(replica.id, last), output, delivery).await {
                Err(Error { code: ErrorCode::AgentUnreachable, .. }) if !last => {}
                result => return result.map(|outcome| Outcome { replica: replica.id, ..outcome }),
            }
        }
        Err(Error::new(ErrorCode::AgentUnreachable, "The agent has no address."))
    }

    /// Stops the task that a call has left running, if it has.
    pub async fn cancel(&self, delivery: &Delivery) {
        if let Some(task_id) = delivery.task_to_cancel() {
            self.replicas[delivery.replica()].cancel(task_id).await;
        }
    }

    /// Replicas that are up come first. Among those, sessions spread by a hash.
    fn order(&self, session_id: &str, own: Option<Digest>) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.replicas.len());
        order.sort_by_cached_key(|at| {
            let replica = &self.replicas[*at];
            let draw = Digest::of([session_id.as_bytes(), &replica.id.bytes()]).bytes();
            (!replica.is_up(), own != Some(replica.id), draw)
        });
        order
    }
}
