//! Who is calling whom within a session. The gateway counts for itself, and believes no payload.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Access;
use crate::agents::Listing;
use crate::broker::Letter;
use crate::session::own_context_id;
use crate::store::{Bucket, Keep, Key, Rank};
use crate::turn::{Code, Error, Lineage, SessionHint, Ticket, Turn, unix_millis};

/// A child's deadline is up to this much earlier, so that its parent can act on a timeout.
const MARGIN_MS: u64 = 1000;
/// The open turns of one session, which are stored as one record.
const MOST_OPEN: usize = 256;

/// A turn's place in its chain.
#[derive(Clone, Serialize, Deserialize)]
pub struct Hop {
    pub ticket: Ticket,
    /// As agents see it. Empty until a turn with no parent has found it.
    pub session: String,
    /// The agents from the first to this turn's own.
    pub trace: Vec<String>,
    /// In Unix milliseconds.
    pub deadline: u64,
    pub end_user: Option<String>,
    pub parent: Option<Uuid>,
    pub root: Uuid,
    /// Its parent; or where that is a guess, the root.
    stops_with: Option<Uuid>,
    /// It has its agent, and is not waiting for it.
    running: bool,
}

/// The open turns by their session's context, where they need not be shared.
#[derive(Default)]
pub struct Hops(Mutex<HashMap<String, Vec<Hop>>>);

impl Hop {
    /// A turn with no parent. A key that is an agent stands at the head of its chain.
    pub fn first(access: &Access, listing: &Listing, turn: &Turn) -> Self {
        let (mut trace, deadline) = match &turn.lineage {
            Lineage::Message { trace, deadline } => (trace.clone(), *deadline),
            _ => (access.acts_as().map(|own| own.label.clone()).into_iter().collect(), u64::MAX),
        };
        if trace.last() != Some(&listing.label) {
            trace.push(listing.label.clone());
        }
        Self {
            ticket: turn.ticket,
            session: String::new(),
            trace,
            deadline: deadline.min(unix_millis() + listing.agent.config.timeout.as_millis() as u64),
            end_user: turn.end_user.clone(),
            parent: None,
            root: turn.ticket.id,
            stops_with: None,
            running: false,
        }
    }

    /// A message that its receiver is working on, as the parent of what that then sends.
    pub fn of_letter(
        Letter { envelope, end_user, .. }: &Letter,
        receiver: Option<&Listing>,
    ) -> Self {
        let mut trace = envelope.trace.clone();
        trace.extend(
            receiver.map(|own| own.label.clone()).filter(|own| envelope.trace.last() != Some(own)),
        );
        Self {
            ticket: Ticket { id: envelope.id, ..Ticket::new() },
            session: envelope.session_id.clone(),
            trace,
            deadline: envelope.expires_at,
            end_user: end_user.clone(),
            parent: None,
            root: envelope.id,
            stops_with: None,
            running: true,
        }
    }

    pub fn agent(&self) -> &str {
        self.trace.last().map_or("", String::as_str)
    }

    pub fn caller(&self) -> Option<&str> {
        self.trace.iter().rev().nth(1).map(String::as_str)
    }

    pub fn time_left(&self) -> Duration {
        Duration::from_millis(self.deadline.saturating_sub(unix_millis()))
    }

    fn under(&self, parent: &Self, guessed: bool) -> Self {
        let margin = MARGIN_MS.min(parent.time_left().as_millis() as u64 / 10);
        Self {
            session: parent.session.clone(),
            trace: [&parent.trace[..], &[self.agent().to_owned()]].concat(),
            deadline: self.deadline.min(parent.deadline - margin),
            end_user: parent.end_user.clone(),
            parent: Some(parent.ticket.id),
            root: parent.root,
            stops_with: Some(if guessed { parent.root } else { parent.ticket.id }),
            ..self.clone()
        }
    }
}

/// Refuses a chain that comes back to one of its agents, or is too long.
pub fn check_chain(trace: &[String], max_hops: usize) -> Result<(), Error> {
    let why = match trace.split_last() {
        Some((last, above)) if above.contains(last) => "would go in a circle".into(),
        _ if trace.len() > max_hops + 1 => format!("is past {max_hops} hops (limits.max_hops)"),
        _ => return Ok(()),
    };
    Err(Error::new(Code::LoopDetected, format!("This call {why}: {}.", trace.join(" -> "))))
}

/// An agent has one turn of a session at a time, and that turn waits for the calls it has made.
/// So the new call must not lead to an agent that is waiting for its caller.
fn check_waits(new: &Hop, open: &[Hop]) -> Result<(), Error> {
    let (mut paths, mut seen) = (vec![vec![new.agent()]], HashSet::new());
    while let Some(path) = paths.pop() {
        let last = path.last().copied();
        if last == new.caller() {
            let (chain, waits) = (new.trace.join(" -> "), path.join(" -> "));
            let message = format!("This call would wait in a circle: {chain}, while {waits}.");
            return Err(Error::new(Code::LoopDetected, message));
        }
        let called = open.iter().filter(|hop| hop.caller() == last).map(Hop::agent);
        paths.extend(
            called.filter(|next| seen.insert(*next)).map(|next| [&path[..], &[next]].concat()),
        );
    }
    Ok(())
}

impl Access {
    /// Puts a turn under its parent, if it has one, and refuses it if it would close a circle.
    pub(super) async fn find_parent(&self, hop: &mut Hop, turn: &Turn) -> Result<(), Error> {
        let SessionHint::Named(session) = &turn.session else { return Ok(()) };
        if self.acts_as().is_none() && (self.key.is_some() || turn.lineage == Lineage::Client) {
            return Ok(());
        }
        let (first, mut lease) = (hop.clone(), None);
        if let Some(own) = self.acts_as().filter(|own| own.agent.config.mailbox.is_some()) {
            let letter = Box::pin(self.gateway.broker.leased_in(&own.address(), session)).await?;
            lease = letter.map(|letter| Hop::of_letter(&letter, Some(own)));
        }
        self.change_hops(session, |open| {
            *hop = first.clone();
            let parent = self.parent_among(open, hop, &turn.lineage);
            let Some((parent, guessed)) = parent.or(lease.as_ref().map(|lease| (lease, false)))
            else {
                return Ok(false);
            };
            *hop = first.under(parent, guessed);
            check_chain(&hop.trace, self.setup.config.limits.max_hops)?;
            check_waits(hop, open)?;
            if open.len() >= MOST_OPEN {
                let message = format!("This session has {MOST_OPEN} calls open. Wait for one.");
                return Err(Error::new(Code::Overloaded, message).retry_soon());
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

    /// Lets the calls that the turn's agent makes find it.
    pub(super) async fn enter_hop(&self, hop: &mut Hop, listing: &Listing) -> Result<(), Error> {
        let may_call =
            self.setup.config.keys.is_empty() || !listing.agent.config.subagents.is_empty();
        if !may_call && hop.parent.is_none() {
            return Ok(());
        }
        hop.running = true;
        self.change_hops(&hop.session, |open| {
            // Another that seems to have this agent was left behind by a gateway that died.
            open.retain(|other| {
                other.ticket != hop.ticket && !(other.running && other.agent() == hop.agent())
            });
            open.push(hop.clone());
            Ok(true)
        })
        .await
    }

    /// If the turn has `failed`, the calls that it has made are cancelled.
    pub(super) async fn leave_hop(&self, hop: &Hop, failed: bool) {
        if !hop.running && hop.parent.is_none() {
            return;
        }
        let mut children = Vec::new();
        // What cannot be removed now goes at its deadline.
        let _ = self
            .change_hops(&hop.session, |open| {
                open.retain(|other| other.ticket != hop.ticket);
                let own = open.iter().filter(|other| other.stops_with == Some(hop.ticket.id));
                children = own.filter(|_| failed).map(|child| child.ticket).collect();
                Ok(true)
            })
            .await;
        for child in children {
            let gateway = self.gateway.clone();
            tokio::spawn(async move { gateway.cancel(child).await });
        }
    }

    /// With keys, the key says who calls. Without, it is whoever the call's own trace ends with;
    /// else the deepest agent that has the callee as a subagent; else the deepest of all.
    fn parent_among<'a>(
        &self,
        open: &'a [Hop],
        call: &Hop,
        lineage: &Lineage,
    ) -> Option<(&'a Hop, bool)> {
        let running = open.iter().filter(|hop| hop.running);
        let named = |name: &str| Some((running.clone().find(|hop| hop.agent() == name)?, false));
        if let Some(caller) = self.acts_as() {
            return named(&caller.label);
        }
        let Lineage::Peer { last_hop } = lineage else { return None };
        let config = |hop: &Hop| {
            let mut listings = self.setup.directory.listings.iter();
            listings.find(|each| each.label == hop.agent()).map(|each| &each.agent.config)
        };
        // A hosted agent's calls do not come this way.
        let running =
            running.clone().filter(|hop| config(hop).is_some_and(|own| own.hosted.is_none()));
        let routes = |hop: &&Hop| {
            config(hop)
                .zip(config(call))
                .is_some_and(|(from, to)| from.subagents.contains(&to.name))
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
        let has_routes = || self.setup.config.agents.iter().any(|each| !each.subagents.is_empty());
        if gateway.store.shared().is_some() && has_routes() {
            return Box::pin(self.change_stored_hops(&context, change)).await;
        }
        let mut all = gateway.hops.0.lock();
        let mut open = all.remove(&context).unwrap_or_default();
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
        let key = Key::new("hops", &[context.as_bytes()]).within(Bucket::Turns);
        loop {
            let (open, expect) = self.gateway.store.get::<Vec<Hop>>(key).await?;
            let mut open = open.unwrap_or_default();
            open.retain(|hop| !hop.time_left().is_zero());
            if !change(&mut open)? {
                return Ok(());
            }
            let ttl = open.iter().map(Hop::time_left).max().unwrap_or_default();
            let keep = Keep { ttl, rank: Rank::Guard };
            if self.gateway.store.put(key, &open, keep, expect).await?.is_some() {
                return Ok(());
            }
        }
    }
}
