//! Which session a turn belongs to, and what its agent has not seen yet.
//!
//! Every decision rests on a compare-and-set of one record. When in doubt, a turn forks: it gets
//! a new session and brings its own history along. `docs/sessions.md` has the rules.

mod briefing;
mod chat;
mod index;
mod lease;
mod locks;
mod record;
mod resolve;
mod transcript;

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::store::{Keep, Rank, Store};
use locks::Locks;

pub use briefing::Briefing;
pub use lease::Lease;
pub use record::own_context_id;
pub use resolve::Request;

pub struct Sessions {
    store: Store,
    locks: Locks,
}

impl Sessions {
    pub fn new(store: Store) -> Self {
        Self { locks: Locks::new(store.shared().cloned()), store }
    }
}

/// One-turn sessions go first from a full store, so a load test evicts no real conversation.
fn keep(ttl: Duration, turns: u32) -> Keep {
    Keep { ttl, rank: if turns > 1 { Rank::Normal } else { Rank::Low } }
}
