//! An A2A agent at one URL or NATS subject, and what the gateway has learnt about how to call it.

mod agent;
mod discovery;
mod exchange;
mod http;
mod nats;
mod oauth;
mod probe;
mod response;
pub mod secrets;
mod transport;

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use url::Url;

use crate::config::AgentConfig;
use crate::digest::Digest;
use crate::turn::{AgentMessage, Delivery, Error, ErrorCode, Outcome, TurnWriter};
use discovery::{CallSettings, discover};
use transport::Protocol;

pub use agent::RemoteAgent;
pub use http::http_client;
use transport::Transport;

const START_RETRIES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
const REFRESH_EVERY: Duration = Duration::from_secs(60);
/// Nothing else tells that a subject has lost its last subscriber.
const REFRESH_ON_BUS: Duration = Duration::from_secs(10);
const REFRESH_WHILE_DOWN: Duration = Duration::from_secs(2);
/// If finding an agent down took longer, turns fail at once until it is found up again.
const QUICK: Duration = Duration::from_secs(1);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

type Fetched = Result<Arc<CallSettings>, Error>;

pub struct Replica {
    /// Stands for its address in a session's record.
    pub id: Digest,
    url: Url,
    config: Arc<AgentConfig>,
    transport: Arc<Transport>,
    known: RwLock<Known>,
    /// Held while the card is fetched. It keeps the last result for those who waited for it.
    fetch: tokio::sync::Mutex<Option<(Instant, Fetched)>>,
    went_down: Arc<Notify>,
}

#[derive(Default)]
struct Known {
    profile: Option<Arc<CallSettings>>,
    /// A call went wrong in a way that a restarted or replaced agent would explain.
    doubted: bool,
    /// Why it is down, and how long it took to find that out.
    down: Option<(Error, Duration)>,
}

impl Replica {
    fn new(config: Arc<AgentConfig>, url: Url, transport: Arc<Transport>) -> Self {
        let id = Digest::of([transport.address(&url)]);
        let (known, fetch, went_down) = Default::default();
        Self { id, url, config, transport, known, fetch, went_down }
    }

    pub fn watch(self: &Arc<Self>) {
        tokio::spawn(keep_card_fresh(Arc::downgrade(self), self.went_down.clone()));
    }

    pub fn address(&self) -> String {
        self.transport.address(&self.url)
    }

    pub fn is_on_bus(&self) -> bool {
        self.transport.nats().is_some()
    }

    pub fn is_up(&self) -> bool {
        self.known.read().down.is_none()
            && self.transport.nats().is_none_or(|nats| nats.connection_error().is_none())
    }

    /// Why it is down, if it is.
    pub fn fault(&self) -> Option<Error> {
        let known = self.known.read().down.as_ref().map(|(error, _)| error.clone());
        known.or_else(|| self.transport.nats()?.connection_error())
    }

    /// How it was last called, without asking it.
    pub fn last_settings(&self) -> Option<Arc<CallSettings>> {
        self.known.read().profile.clone()
    }

    /// How to call the agent. If that is not known, its card is fetched now.
    pub async fn profile(&self) -> Fetched {
        let settled = match &*self.known.read() {
            Known { down: Some((error, took)), .. } if *took > QUICK => Some(Err(error.clone())),
            Known { profile: Some(profile), doubted: false, .. } => Some(Ok(profile.clone())),
            _ => None,
        };
        match settled {
            Some(settled) => settled,
            None => Box::pin(self.refresh()).await,
        }
    }

    /// Runs one turn. Dropping the future does not stop the agent; [`Self::cancel`] does.
    pub async fn call(
        &self,
        call: Box<AgentMessage>,
        output: &TurnWriter,
        delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        let profile = self.profile().await?;
        let start = Instant::now();
        // Awaited outside the match, so that this future keeps no room for the result.
        let hiding = match exchange::run(self, profile, call, output, delivery).await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => Box::pin(self.transport.without_secrets(error)),
        };
        let error = hiding.await;
        self.note(&error, start);
        Err(error)
    }

    fn note(&self, error: &Error, start: Instant) {
        // An agent may subscribe at any moment, so on a connected bus every turn asks.
        let asks = self.transport.nats().is_some_and(nats::NatsTransport::has_connected);
        let took = if asks { Duration::ZERO } else { start.elapsed() };
        let mut known = self.known.write();
        known.doubted |=
            matches!(error.code, ErrorCode::AgentUnreachable | ErrorCode::AgentProtocolError);
        if error.code == ErrorCode::AgentUnreachable
            && known.down.replace((error.clone(), took)).is_none()
        {
            self.went_down.notify_waiters();
        }
    }

    /// Asks the agent to stop. The task may have ended already, so a refusal is no fault.
    pub async fn cancel(&self, task_id: &str) {
        let Some(profile) = self.last_settings() else { return };
        let cancel =
            self.transport.send(&profile.endpoint, profile.encoder().cancel_task(task_id), &[]);
        if !matches!(timeout(CANCEL_TIMEOUT, cancel).await, Ok(Ok(_))) {
            let agent = &self.config.name.short;
            tracing::warn!(agent, task_id, "the agent did not answer a cancel request");
        }
    }

    async fn refresh(&self) -> Fetched {
        let asked = Instant::now();
        let mut last = self.fetch.lock().await;
        if let Some((_, result)) = last.as_ref().filter(|(ended, _)| *ended > asked) {
            return result.clone();
        }
        let found = match &self.transport.protocol {
            Protocol::Http(http) => discover(http, &self.config, &self.url).await,
            Protocol::Nats(nats) => nats.discover(&self.url, self.last_settings()).await,
        };
        let result =
            found.map(|found| self.take_on(found)).inspect_err(|error| self.note(error, asked));
        *last = Some((Instant::now(), result.clone()));
        result
    }

    /// What calls have taught is kept, until the card changes or a call goes wrong.
    fn take_on(&self, found: CallSettings) -> Arc<CallSettings> {
        let mut known = self.known.write();
        let still_holds = |old: &Arc<CallSettings>| found.card.is_none() || found.card == old.card;
        let kept = known.profile.clone().filter(|old| !known.doubted && still_holds(old));
        let profile = kept.unwrap_or_else(|| Arc::new(found));
        *known = Known { profile: Some(profile.clone()), doubted: false, down: None };
        profile
    }

    /// A call has worked with a profile other than the card's.
    fn learn(&self, profile: Arc<CallSettings>) {
        self.known.write().profile = Some(profile);
    }
}

async fn keep_card_fresh(remote: Weak<Replica>, went_down: Arc<Notify>) {
    let mut retries = START_RETRIES.iter();
    let mut reported = None;
    while let Some(remote) = remote.upgrade() {
        let result = remote.refresh().await;
        let has_card = result.as_ref().is_ok_and(|profile| profile.card.is_some());
        let retry = retries.find(|_| !has_card && (result.is_err() || !remote.is_on_bus()));
        let state = result.map(|profile| has_card.then_some(profile.dialect));
        if retry.is_none() && reported.as_ref() != Some(&state) {
            let agent = &remote.config.name.short;
            match &state {
                Ok(Some(dialect)) => tracing::info!(agent, "found its card: {dialect}"),
                Ok(None) if remote.is_on_bus() => tracing::info!(agent, "found it on NATS"),
                Ok(None) => tracing::info!(agent, "found no card; calling the URL as given"),
                Err(error) => tracing::warn!(agent, detail = error.detail, "{error}"),
            }
            reported = Some(state);
        }
        let woken = went_down.notified();
        let usual = match remote.is_up() {
            true if remote.is_on_bus() => REFRESH_ON_BUS,
            true => REFRESH_EVERY,
            false => REFRESH_WHILE_DOWN,
        };
        drop(remote);
        let _ = timeout(*retry.unwrap_or(&usual), woken).await;
    }
}
