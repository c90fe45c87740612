//! The open turns of each session. A call's parent is looked up here, never taken from the call.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::hops::{check_cycle, check_deadlock, check_hops};
use super::{Caller, TurnRequest};
use crate::agents::AgentEntry;
use crate::session::own_context_id;
use crate::store::{Bucket, Key, Retention};
use crate::stored::{Hop, SubagentNeed};
use crate::turn::{CallOrigin, Error, ErrorCode, Need, SessionHint};

/// A session's open turns are stored as one record, so their number is limited.
const MAX_OPEN_CALLS: usize = 256;

/// The open turns by their session's context id, unless they are shared through the store.
#[derive(Default)]
pub struct CallGraph(Mutex<HashMap<String, Vec<Hop>>>);

impl Caller {
    /// Puts a turn under its parent, if it has one, and refuses it if it would cause a loop.
    pub(super) async fn find_parent(&self, hop: &mut Hop, turn: &TurnRequest) -> Result<(), Error> {
        let SessionHint::Named(session) = &turn.session else { return Ok(()) };
        if self.acts_as().is_none()
            && (self.credential.is_some() || turn.origin == CallOrigin::Client)
        {
            return Ok(());
        }
        let (first, mut lease) = (hop.clone(), None);
        if let Some(own) = self.acts_as().filter(|own| own.config.mailbox.is_some()) {
            let message =
                Box::pin(self.gateway.broker.leased_message(&own.address(), session)).await?;
            lease = message.map(|message| Hop::of_message(&message, Some(own)));
        }
        self.change_hops(session, |open| {
            *hop = first.clone();
            let parent = self.parent_among(open, hop, &turn.origin);
            let Some((parent, guessed)) = parent.or(lease.as_ref().map(|lease| (lease, false)))
            else {
                return Ok(false);
            };
            *hop = first.under(parent, guessed);
            check_cycle(&hop.trace)?;
            check_hops(&hop.trace, hop.count(), self.snapshot.config.limits.max_hops)?;
            check_deadlock(hop, open)?;
            if open.len() >= MAX_OPEN_CALLS {
                let message =
                    format!("This session has {MAX_OPEN_CALLS} calls open. Wait for one.");
                return Err(Error::new(ErrorCode::Overloaded, message).retry_soon());
            }
            open.push(hop.clone());
            Ok(true)
        })
        .await
    }

    /// The caller's running turn in a session.
    pub(super) async fn own_turn(&self, session: Option<&str>) -> Result<Option<Hop>, Error> {
        let (Some((session, own)), mut found) = (session.zip(self.acts_as()), None) else {
            return Ok(None);
        };
        self.change_hops(session, |open| {
            found = open.iter().find(|hop| hop.running && hop.agent() == own.label).cloned();
            Ok(false)
        })
        .await?;
        Ok(found)
    }

    /// Marks the turn as running, so that the calls which its agent makes find it as their parent.
    pub(super) async fn enter_hop(&self, hop: &mut Hop, entry: &AgentEntry) -> Result<(), Error> {
        let may_call = self.snapshot.config.is_open() || !entry.config.subagents.is_empty();
        if !may_call && hop.parent.is_none() {
            return Ok(());
        }
        hop.running = true;
        self.change_hops(&hop.session, |open| {
            // This turn holds the agent's lock, so another running turn there is from a dead gateway.
            open.retain(|other| {
                other.turn_id != hop.turn_id && !(other.running && other.agent() == hop.agent())
            });
            open.push(hop.clone());
            Ok(true)
        })
        .await
    }

    /// Removes the turn, and returns what the agents that it has called still wait for. If it has
    /// `failed`, the calls that it has made are cancelled.
    pub(super) async fn leave_hop(&self, hop: &Hop, failed: bool) -> Vec<SubagentNeed> {
        let (mut children, mut needs) = (Vec::new(), Vec::new());
        if !hop.running && hop.parent.is_none() {
            return needs;
        }
        // A turn that cannot be removed now expires at its deadline.
        let _ = self
            .change_hops(&hop.session, |open| {
                let own = open.extract_if(.., |other| other.turn_id == hop.turn_id);
                needs = own.flat_map(|own| own.subagent_needs).collect();
                let own = open.iter().filter(|other| other.stops_with == Some(hop.turn_id.uuid));
                children = own.filter(|_| failed).map(|child| child.turn_id).collect();
                Ok(true)
            })
            .await;
        for child in children {
            let gateway = self.gateway.clone();
            tokio::spawn(async move { gateway.turns.cancel_running(child).await });
        }
        needs
    }

    /// Notes a turn's needs with its parent, so that they reach the person when that turn ends.
    pub(super) async fn pass_needs_up(&self, hop: &Hop, entry: &AgentEntry, needs: &[Need]) {
        let note = |open: &mut Vec<Hop>| {
            let parent = open.iter_mut().find(|other| Some(other.turn_id.uuid) == hop.parent);
            let Some(Hop { subagent_needs: noted, .. }) = parent else { return Ok(false) };
            for need in needs {
                if noted.iter().all(|known| known.need.id != need.id) {
                    noted.push(SubagentNeed {
                        agent: entry.id.clone(),
                        need: need.of_subagent(&entry.label),
                    });
                }
            }
            Ok(true)
        };
        // If this fails, the needs go up when the coordinator calls the agent again.
        if hop.parent.is_some() {
            let _ = self.change_hops(&hop.session, note).await;
        }
    }

    /// The parent of a call, and whether that is a guess. With keys, the key says who calls.
    /// Without, it is whoever the call's own trace ends with;
    /// else the deepest agent that has the callee as a subagent; else the deepest of all.
    fn parent_among<'a>(
        &self,
        open: &'a [Hop],
        call: &Hop,
        origin: &CallOrigin,
    ) -> Option<(&'a Hop, bool)> {
        let running = open.iter().filter(|hop| hop.running);
        let named = |name: &str| Some((running.clone().find(|hop| hop.agent() == name)?, false));
        if let Some(calling_agent) = self.acts_as() {
            return named(&calling_agent.label);
        }
        let CallOrigin::Peer { last_hop } = origin else { return None };
        let config = |hop: &Hop| {
            let mut entries = self.snapshot.directory.entries.iter();
            entries.find(|each| each.label == hop.agent()).map(|each| &each.config)
        };
        // A hosted agent's calls always say who makes them, so it is never guessed.
        let running =
            running.clone().filter(|hop| config(hop).is_some_and(|own| own.hosted.is_none()));
        let callee = config(call).map(|callee| &callee.name);
        let routes = |hop: &&Hop| {
            config(hop).zip(callee).is_some_and(|(from, to)| from.subagents.contains(to))
        };
        let deepest = |hops: Vec<&'a Hop>| {
            hops.iter().max_by_key(|hop| hop.trace.len()).map(|hop| (*hop, hops.len() > 1))
        };
        let others = running.clone().filter(|hop| hop.agent() != call.agent());
        (last_hop.as_deref().and_then(named))
            .or_else(|| deepest(running.clone().filter(routes).collect()))
            .or_else(|| deepest(others.collect()))
    }

    /// `change` says whether it has changed anything, and may be run again.
    async fn change_hops(
        &self,
        session: &str,
        mut change: impl FnMut(&mut Vec<Hop>) -> Result<bool, Error> + Send,
    ) -> Result<(), Error> {
        let (context, gateway) = (own_context_id(session), &self.gateway);
        // Sharing costs every turn two writes, so it is left out where no agent has subagents.
        let has_routes =
            || self.snapshot.config.agents.iter().any(|each| !each.subagents.is_empty());
        if gateway.store.shared().is_some() && has_routes() {
            return Box::pin(self.change_stored_hops(&context, change)).await;
        }
        let mut all = gateway.call_graph.0.lock();
        let mut open = all.remove(&context).unwrap_or_else(|| Vec::with_capacity(1));
        let changed = change(&mut open);
        if !open.is_empty() {
            all.insert(context, open);
        }
        changed.map(drop)
    }

    async fn change_stored_hops(
        &self,
        context: &str,
        mut change: impl FnMut(&mut Vec<Hop>) -> Result<bool, Error> + Send,
    ) -> Result<(), Error> {
        let store = &self.gateway.store;
        let key = Key::new("hops", &[context.as_bytes()]).in_bucket(Bucket::Turns);
        loop {
            let (open, condition) = store.get::<Vec<Hop>>(key).await?;
            let mut open = open.unwrap_or_default();
            open.retain(|hop| !hop.time_left().is_zero());
            if !change(&mut open)? {
                return Ok(());
            }
            let ttl = open.iter().map(Hop::time_left).max().unwrap_or_default();
            let retention = Retention::coordination(self.tenant, ttl);
            if store.put(key, &open, retention, condition).await?.is_some() {
                return Ok(());
            }
        }
    }
}
