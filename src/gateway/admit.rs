//! Every turn is admitted here.

use std::sync::Arc;

use tokio::sync::oneshot;
use uuid::Uuid;

use super::life::RunningTurn;
use super::{Caller, Gateway};
use crate::agents::{AgentEntry, capability_in};
use crate::counter::CounterGuard;
use crate::digest::Digest;
use crate::turn::{
    Error, ErrorCode, Permit, RenderedTurn, RetryKey, SessionHint, SessionRef, SessionSource,
    StoredEnd, TurnReader, TurnRequest, TurnWriter, Usage,
};

/// A turn that has been admitted.
pub struct Job {
    pub caller: Caller,
    pub entry: AgentEntry,
    pub turn: TurnRequest,
    pub running: Arc<RunningTurn>,
    pub permit: Option<Permit>,
    _presence: Presence,
}

/// An admitted turn with its own reply, or why it was refused. A repeat is answered either way.
pub type Admitted = Result<(Box<Job>, TurnReader), Error>;
/// Hands the caller the reply of its own turn, or of an earlier one.
pub type Tell = oneshot::Sender<Result<TurnReader, Error>>;

/// Tells the caller of the `earlier` turn if there is one, else of its own, which is then to run.
pub fn hand_over(
    admitted: Admitted,
    earlier: Result<Option<TurnReader>, Error>,
    tell: Tell,
) -> Option<Box<Job>> {
    let (job, reply) = match (earlier.transpose(), admitted) {
        (Some(earlier), _) => (None, earlier),
        (None, Ok((job, reply))) => (Some(job), Ok(reply)),
        (None, Err(refusal)) => (None, Err(refusal)),
    };
    // If the caller has left, the reply is dropped here, and the turn learns of that.
    let _ = tell.send(reply);
    job
}

/// Counts a job as unfinished, and keeps it findable by its ticket if it has to be.
struct Presence {
    listed: Option<(Arc<Gateway>, Uuid)>,
    _job: Option<CounterGuard>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        if let Some((gateway, id)) = &self.listed {
            gateway.running.lock().remove(id);
        }
    }
}

impl Gateway {
    pub(super) fn run_for_broker(
        self: &Arc<Self>,
        entry: AgentEntry,
        turn: TurnRequest,
    ) -> Result<TurnReader, Error> {
        let (job, reply) = Caller::of_broker(self).admit(entry, turn, false)?;
        tokio::spawn(Box::pin(job.run()));
        Ok(reply)
    }
}

impl Caller {
    /// Starts a turn, or joins the one that this request repeats. The turn runs in a task of its
    /// own, so it is wound up properly if its caller leaves.
    pub async fn start(&self, mut turn: TurnRequest) -> Result<TurnReader, Error> {
        if let Some(capability) = capability_in(&turn.agent).map(str::to_owned) {
            Box::pin(self.choose_capable(&capability, &mut turn)).await?;
        }
        let entry = self.listing_for(&turn)?.clone();
        let most = self.snapshot.config.limits.messages;
        if turn.messages.len() > most {
            let message = format!("The request has over {most} messages (limits.messages).");
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        let repeat = std::mem::take(&mut turn.repeat);
        let live = turn.reading.live;
        let findable =
            turn.detached || self.acts_as().is_some() || matches!(repeat, RetryKey::Key { .. });
        let admitted = self.admit(entry, turn, findable);
        let own = |bytes: &[u8]| Digest::of([self.owner().unwrap_or_default().as_bytes(), bytes]);
        let (gateway, (tell, told)) = (self.gateway.clone(), oneshot::channel());
        match repeat {
            RetryKey::Unknown => {
                let (job, reply) = admitted?;
                tokio::spawn(Box::pin(job.run()));
                return Ok(reply);
            }
            RetryKey::Key { key, request } => {
                let key = own(key.as_bytes());
                tokio::spawn(
                    async move { gateway.run_once(admitted, tell, key, request, live).await },
                )
            }
            RetryKey::Attempt { number, request } => {
                let request = own(&request.bytes());
                tokio::spawn(
                    async move { gateway.attempt(admitted, tell, number, request, live).await },
                )
            }
        };
        told.await.map_err(|_| Error::cut_off())?
    }

    /// Ends a turn with an answer that its channel has made, and that no agent is asked for.
    pub async fn answer_directly(
        &self,
        turn: TurnRequest,
        answer: String,
    ) -> Result<TurnReader, Error> {
        self.find(&turn.agent)?;
        if turn.on_end.is_some() {
            self.charge()?;
        }
        let usage = Usage::estimate(turn.text_len(), answer.len());
        let result = Ok(RenderedTurn { answer, usage, ..RenderedTurn::default() });
        let session = Some(SessionRef {
            id: Uuid::new_v4().to_string(),
            source: SessionSource::New,
            turn: 1,
            fork: None,
        });
        let ended = StoredEnd { session, result, paused: None };
        if let Some(on_end) = turn.on_end {
            on_end(ended.clone()).await?;
        }
        Ok(TurnWriter::replay(turn.id, ended.session, ended.result).reader(turn.reading.live))
    }

    /// Counts a request that stores something, but runs no turn, against the key's rate.
    pub fn charge(&self) -> Result<(), Error> {
        self.key.as_ref().map_or(Ok(()), |key| key.charge_rate_limit())
    }

    /// A conversation stays with the agent that it has had.
    async fn choose_capable(&self, capability: &str, turn: &mut TurnRequest) -> Result<(), Error> {
        // Calls between agents leave no trace in the session, so their id alone decides.
        let seed = match &turn.session {
            SessionHint::Named(id) => id.clone(),
            _ => turn.id.uuid.to_string(),
        };
        let Ok(capable) = self.capable(capability, &seed) else { return Ok(()) };
        let had = self.gateway.sessions.agents_of(self.owner(), turn).await?;
        let own = had.into_iter().find(|had| capable.iter().any(|each| each.id == *had));
        turn.agent = own.unwrap_or_else(|| capable[0].id.clone());
        Ok(())
    }

    fn listing_for(&self, turn: &TurnRequest) -> Result<&AgentEntry, Error> {
        let asked = self.find(&turn.agent)?;
        Ok(self
            .background_agent()
            .filter(|_| turn.session == SessionHint::Throwaway)
            .unwrap_or(asked))
    }

    fn admit(&self, entry: AgentEntry, turn: TurnRequest, findable: bool) -> Admitted {
        let gateway = &self.gateway;
        // Counted first, so that a drain which this turn slips past waits for it.
        let job = gateway.jobs.try_acquire(usize::MAX);
        gateway.readiness()?;
        let most = self.snapshot.config.limits.open_turns;
        let open = gateway.open_turns.try_acquire(most).ok_or_else(|| {
            let message =
                format!("The gateway has {most} turns open (limits.open_turns). Try again.");
            Error::new(ErrorCode::Overloaded, message).retry_soon()
        })?;
        let of_key = self.key.as_ref().map(|key| key.admit_turn()).transpose()?;
        let stream = turn.reading.live.then(|| gateway.open_streams.try_acquire(usize::MAX));
        let permit: Permit = Arc::new((open, of_key, stream));
        let (running, mut reply) = RunningTurn::new(&turn);
        reply.hold(permit.clone());
        let listed = findable.then(|| {
            gateway.running.lock().insert(turn.id.uuid, running.clone());
            (gateway.clone(), turn.id.uuid)
        });
        let presence = Presence { listed, _job: job };
        Ok((
            Box::new(Job {
                caller: self.clone(),
                entry,
                turn,
                running,
                permit: Some(permit),
                _presence: presence,
            }),
            reply,
        ))
    }
}
