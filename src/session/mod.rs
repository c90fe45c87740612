//! Which session a turn belongs to, and what its agent has not seen yet.
//!
//! Every decision rests on a compare-and-set of one record. When in doubt, a turn forks: it gets
//! a new session and brings its own history along. `docs/sessions.md` has the rules.

mod chat;
mod index;
mod input;
mod lease;
mod matching;
mod previous_agents;
mod record;
mod request;
mod resolve;
mod transcript;
mod update;

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::share::Tenant;
use crate::store::{EvictionClass, Lock, Locks, Retention, Store};
use crate::turn::Error;

pub use index::UnansweredRequest;
pub use input::{AgentInput, for_replay};
pub use lease::Lease;
pub use record::own_context_id;
pub use request::SessionRequest;
pub use transcript::{digest as message_digest, extend_checksum};

pub struct Sessions {
    store: Store,
    /// The turns of one session at one agent run one at a time.
    locks: Locks,
}

impl Sessions {
    pub fn new(store: Store) -> Self {
        Self { locks: Locks::new(&store), store }
    }

    /// Keeps turns of the session from running at the agent. `None` if one is running.
    pub async fn try_lock(&self, id: &str, agent: &str) -> Result<Option<Lock>, Error> {
        self.locks.try_lock(&[id, agent], Duration::ZERO).await
    }
}

/// A full store evicts one-turn sessions first, so a load test evicts no real conversation.
fn retention(tenant: Tenant, ttl: Duration, turns: u32) -> Retention {
    let eviction = if turns > 1 { EvictionClass::Normal } else { EvictionClass::Low };
    Retention { tenant, ttl, eviction }
}
