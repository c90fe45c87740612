//! Agents that run in the gateway: a model, its instructions and its tools.

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Listing;
use crate::turn::{Code, Delivery, Error, Feed, Message, Outcome};

/// A turn as a hosted agent gets it.
pub struct Assignment<'a> {
    /// The caller's system text, the session so far, and what is new.
    pub messages: Vec<Message>,
    /// An OpenAI caller's `temperature` and the like, or null.
    pub parameters: &'a Value,
    /// Its subagents.
    pub peers: Vec<Listing>,
    pub ask: &'a Ask<'a>,
}

/// Runs a turn at a peer, in the same session, and gives its answer.
pub type Ask<'a> = dyn Fn(&Listing, String) -> BoxFuture<'a, Result<String, Error>> + Sync + 'a;

pub struct Hosted {}

impl Hosted {
    /// Dropping the future stops the turn.
    pub async fn run(
        &self,
        _assignment: Assignment<'_>,
        _feed: &Feed,
        _delivery: &Delivery,
    ) -> Result<Outcome, Error> {
        Err(Error::new(Code::AgentFailed, "Hosted agents are not built yet."))
    }
}
