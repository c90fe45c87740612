//! The latest turns, and counts over the last minutes, for the console. They live in memory only.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::{TurnLineage, TurnReport};
use crate::owner::Owner;
use crate::turn::{Error, ForkReason, unix_millis};

const MAX_ENTRIES: usize = 1000;
const BUCKET_MS: u64 = 5000;
const BUCKET_COUNT: u64 = 60;
/// Only a prefix is kept, since a whole session id would let its reader continue the session.
const SESSION_CHARS: usize = 8;

#[derive(Default)]
pub struct Activity(Mutex<ActivityState>);

#[derive(Default)]
struct ActivityState {
    turns: VecDeque<Entry>,
    buckets: VecDeque<TimeBucket>,
}

/// An ended turn, or a refused request if `agent` is `None`. Times are in milliseconds.
#[derive(Clone, Default, Serialize)]
pub struct Entry {
    request_id: String,
    #[serde(flatten)]
    lineage: TurnLineage,
    ended: u64,
    caller: Option<String>,
    key: Option<String>,
    #[serde(skip)]
    owner: Owner,
    agent: Option<String>,
    session: Option<String>,
    source: Option<&'static str>,
    fork: Option<ForkReason>,
    outcome: &'static str,
    /// The error message that the caller got, without any text quoted from the agent.
    error: Option<String>,
    first_token: Option<f64>,
    duration: Option<f64>,
}

/// The counts for the `BUCKET_MS` milliseconds from `start`.
#[derive(Clone, Copy, Default, Serialize)]
pub struct TimeBucket {
    start: u64,
    turns: u64,
    errors: u64,
    /// How many turns had a first token, and the sum of their times to first token.
    first_tokens: u64,
    first_token_sum: f64,
}

impl Entry {
    fn is_error(&self) -> bool {
        !matches!(self.outcome, "ok" | "cancelled")
    }
}

impl Activity {
    pub fn record_turn(&self, report: &TurnReport<'_>) {
        let millis = |time: Duration| time.as_secs_f64() * 1000.0;
        self.add(Entry {
            request_id: report.request_id.into(),
            ended: unix_millis(),
            lineage: report.lineage,
            caller: report.calling_agent.map(Into::into),
            key: report.key.map(Into::into),
            owner: report.owner.clone(),
            agent: Some(report.agent.into()),
            session: report.session.map(|session| session.id.chars().take(SESSION_CHARS).collect()),
            source: report.session.map(|session| session.source.as_str()),
            fork: report.session.and_then(|session| session.fork),
            outcome: report.outcome,
            error: report.result.as_ref().err().map(|error| error.without_quote().into()),
            first_token: report.first_token.map(millis),
            duration: Some(millis(report.duration)),
        });
    }

    /// A refusal's message may quote the request, so only the invalid field's name is kept.
    pub fn record_refusal(&self, request_id: &str, key: Option<&str>, error: &Error) {
        self.add(Entry {
            request_id: request_id.into(),
            ended: unix_millis(),
            key: key.map(Into::into),
            outcome: error.code.as_str(),
            error: error.param.as_ref().map(|param| format!("`{param:.100}` is at fault")),
            ..Entry::default()
        });
    }

    fn add(&self, entry: Entry) {
        let ActivityState { turns, buckets } = &mut *self.0.lock();
        let start = entry.ended - entry.ended % BUCKET_MS;
        if buckets.front().is_none_or(|newest| newest.start < start) {
            buckets.truncate(BUCKET_COUNT as usize);
            buckets.push_front(TimeBucket { start, ..TimeBucket::default() });
        }
        let bucket = &mut buckets[0];
        bucket.turns += 1;
        bucket.errors += u64::from(entry.is_error());
        bucket.first_tokens += u64::from(entry.first_token.is_some());
        bucket.first_token_sum += entry.first_token.unwrap_or_default();
        turns.truncate(MAX_ENTRIES - 1);
        turns.push_front(entry);
    }

    /// Newest first.
    pub fn latest(&self, limit: usize, only_errors: bool) -> Vec<Entry> {
        let is_wanted = |entry: &&Entry| !only_errors || entry.is_error();
        self.0.lock().turns.iter().filter(is_wanted).take(limit).cloned().collect()
    }

    /// The turn of a request that `owner` made, then the agent-to-agent turns under it. Those show
    /// only their outcome and times, and the agent's name if `may_see` allows it.
    pub fn call_tree(
        &self,
        owner: &Owner,
        request_id: &str,
        may_see: impl Fn(&str) -> bool,
    ) -> Vec<Entry> {
        let turns = &self.0.lock().turns;
        let is_root = |entry: &&Entry| entry.agent.is_some() && entry.lineage.parent.is_none();
        let mut roots = turns.iter().filter(is_root);
        let first = roots.find(|root| root.request_id == request_id && root.owner == *owner);
        let Some(first) = first else { return Vec::new() };
        let hops = turns
            .iter()
            .filter(|hop| hop.lineage.root == first.lineage.turn && hop.lineage.parent.is_some());
        let redacted = hops.map(|hop| {
            let Entry { lineage, ended, outcome, first_token, duration, .. } = *hop;
            let agent = hop.agent.clone().filter(|agent| may_see(agent));
            Entry { lineage, ended, agent, outcome, first_token, duration, ..Entry::default() }
        });
        [first.clone()].into_iter().chain(redacted).collect()
    }

    /// The latest buckets, oldest first, empty ones included.
    pub fn buckets(&self) -> Vec<TimeBucket> {
        let (state, last) = (self.0.lock(), unix_millis() / BUCKET_MS);
        let bucket = |start| {
            let found = state.buckets.iter().find(|bucket| bucket.start == start);
            found.copied().unwrap_or(TimeBucket { start, ..TimeBucket::default() })
        };
        (last.saturating_sub(BUCKET_COUNT - 1)..=last).map(|n| bucket(n * BUCKET_MS)).collect()
    }
}
