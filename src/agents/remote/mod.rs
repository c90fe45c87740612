//! An A2A agent at a URL, and what the gateway has learnt about how to call it.

mod discovery;
mod exchange;
mod http;
mod probe;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;

use crate::config::{AgentConfig, Limits};
use crate::turn::{Call, Code, Delivery, Error, Feed, Outcome};
use discovery::{Profile, discover};
use http::Http;

pub use http::http_client;

const START_RETRIES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
const REFRESH_EVERY: Duration = Duration::from_secs(60);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

type Fetched = Result<Arc<Profile>, Error>;

pub struct Remote {
    pub config: AgentConfig,
    http: Http,
    answer_limit: usize,
    known: RwLock<Known>,
    /// Held while the card is fetched. It keeps the last result for those who waited for it.
    fetch: tokio::sync::Mutex<Option<(Instant, Fetched)>>,
}

#[derive(Default)]
struct Known {
    profile: Option<Arc<Profile>>,
    /// A call went wrong in a way that a restarted or replaced agent would explain.
    doubted: bool,
}

impl Remote {
    /// Returns at once; the card is fetched in the background.
    pub fn start(config: &AgentConfig, limits: Limits, client: reqwest::Client) -> Arc<Self> {
        let remote = Arc::new(Self::new(config, limits, client));
        tokio::spawn(keep_card_fresh(Arc::downgrade(&remote)));
        remote
    }

    pub fn new(config: &AgentConfig, limits: Limits, client: reqwest::Client) -> Self {
        Self {
            config: config.clone(),
            http: Http { client, headers: config.headers.clone(), event_limit: limits.agent_event },
            answer_limit: limits.answer,
            known: RwLock::default(),
            fetch: tokio::sync::Mutex::default(),
        }
    }

    pub fn description(&self) -> Option<String> {
        self.known.read().profile.as_ref()?.public_description().map(str::to_owned)
    }

    /// How to call the agent. If that is not known, its card is fetched now.
    pub async fn profile(&self) -> Fetched {
        let trusted = {
            let known = self.known.read();
            known.profile.clone().filter(|_| !known.doubted)
        };
        match trusted {
            Some(profile) => Ok(profile),
            None => Box::pin(self.refresh()).await,
        }
    }

    /// Runs one turn. Dropping the future does not stop the agent; [`Self::cancel`] does.
    pub async fn call(
        &self,
        profile: Arc<Profile>,
        call: Call,
        feed: &Feed,
        delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        let result = exchange::run(self, profile, call, feed, delivery).await;
        if let Err(Error { code: Code::AgentUnreachable | Code::AgentProtocolError, .. }) = result {
            self.known.write().doubted = true;
        }
        result
    }

    /// Asks the agent to stop. The task may have ended already, so a refusal is no fault.
    pub async fn cancel(&self, task_id: &str) {
        let Some(profile) = self.known.read().profile.clone() else { return };
        let cancel = self.http.send(&profile.endpoint, profile.interface().cancel_task(task_id));
        if !matches!(tokio::time::timeout(CANCEL_TIMEOUT, cancel).await, Ok(Ok(_))) {
            tracing::warn!(
                agent = self.config.name.short,
                task_id,
                "the agent did not answer a cancel request"
            );
        }
    }

    async fn refresh(&self) -> Fetched {
        let asked = Instant::now();
        let mut last = self.fetch.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(ended, _)| *ended > asked) {
            return result.clone();
        }
        let result = discover(&self.http, &self.config).await.map(|found| self.take_on(found));
        *last = Some((Instant::now(), result.clone()));
        result
    }

    /// What calls have taught is kept, until the card changes or a call goes wrong.
    fn take_on(&self, found: Profile) -> Arc<Profile> {
        let mut known = self.known.write();
        let still_holds = |old: &Arc<Profile>| found.card.is_none() || found.card == old.card;
        let kept = known.profile.clone().filter(|old| !known.doubted && still_holds(old));
        let profile = kept.unwrap_or_else(|| Arc::new(found));
        *known = Known { profile: Some(profile.clone()), doubted: false };
        profile
    }

    /// A call has worked with a profile other than the card's.
    fn learn(&self, profile: Arc<Profile>) {
        self.known.write().profile = Some(profile);
    }
}

async fn keep_card_fresh(remote: Weak<Remote>) {
    let mut retries = START_RETRIES.iter();
    let mut reported = None;
    while let Some(remote) = remote.upgrade() {
        let result = remote.refresh().await;
        let has_card = result.as_ref().is_ok_and(|profile| profile.card.is_some());
        let retry = retries.find(|_| !has_card);
        let state = result.map(|profile| has_card.then_some(profile.dialect));
        if retry.is_none() && reported.as_ref() != Some(&state) {
            let agent = &remote.config.name.short;
            match &state {
                Ok(Some(dialect)) => tracing::info!(agent, "found its card: {dialect}"),
                Ok(None) => tracing::info!(agent, "found no card; calling the URL as given"),
                Err(error) => tracing::warn!(agent, detail = error.detail, "{error}"),
            }
            reported = Some(state);
        }
        drop(remote);
        tokio::time::sleep(*retry.unwrap_or(&REFRESH_EVERY)).await;
    }
}
