//! The latest turns, and counts over the last minutes, for the console. They live in memory only.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use super::{Chain, Report};
use crate::turn::{Error, ForkReason, unix_millis};

const TURNS: usize = 1000;
const BUCKET_MS: u64 = 5000;
const BUCKETS: u64 = 60;
/// A whole id would let whoever reads it go on with someone else's session.
const SESSION_CHARS: usize = 8;

#[derive(Default)]
pub struct Activity(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    turns: VecDeque<Entry>,
    buckets: VecDeque<Bucket>,
}

/// A turn that has ended, or with no `agent` a request that was refused. Times are in milliseconds.
#[derive(Clone, Default, Serialize)]
pub struct Entry {
    request_id: String,
    #[serde(flatten)]
    chain: Chain,
    ended: u64,
    caller: Option<String>,
    key: Option<String>,
    agent: Option<String>,
    session: Option<String>,
    source: Option<&'static str>,
    fork: Option<ForkReason>,
    outcome: &'static str,
    /// What the caller was told, less any words of the agent's.
    error: Option<String>,
    first_token: Option<f64>,
    duration: Option<f64>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Bucket {
    start: u64,
    turns: u64,
    errors: u64,
    /// How many turns had a first token, and the sum of their times to it.
    first_tokens: u64,
    first_token_sum: f64,
}

impl Entry {
    fn is_error(&self) -> bool {
        !matches!(self.outcome, "ok" | "cancelled")
    }
}

impl Activity {
    pub fn turn(&self, report: &Report<'_>) {
        let millis = |time: Duration| time.as_secs_f64() * 1000.0;
        self.add(Entry {
            request_id: report.request_id.into(),
            ended: unix_millis(),
            chain: report.chain,
            caller: report.caller.map(Into::into),
            key: report.key.map(Into::into),
            agent: Some(report.agent.into()),
            session: report.session.map(|session| session.id.chars().take(SESSION_CHARS).collect()),
            source: report.session.map(|session| session.source.as_str()),
            fork: report.session.and_then(|session| session.fork),
            outcome: report.outcome,
            error: report.end.as_ref().err().map(|error| error.without_quote().into()),
            first_token: report.first_token.map(millis),
            duration: Some(millis(report.duration)),
        });
    }

    /// A refusal's message may quote the request, so only the field at fault is kept.
    pub fn refusal(&self, request_id: &str, key: Option<&str>, error: &Error) {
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
        let Recent { turns, buckets } = &mut *self.0.lock();
        let start = entry.ended - entry.ended % BUCKET_MS;
        if buckets.front().is_none_or(|newest| newest.start < start) {
            buckets.truncate(BUCKETS as usize);
            buckets.push_front(Bucket { start, ..Bucket::default() });
        }
        let bucket = &mut buckets[0];
        bucket.turns += 1;
        bucket.errors += u64::from(entry.is_error());
        bucket.first_tokens += u64::from(entry.first_token.is_some());
        bucket.first_token_sum += entry.first_token.unwrap_or_default();
        turns.truncate(TURNS - 1);
        turns.push_front(entry);
    }

    /// Newest first.
    pub fn latest(&self, most: usize, only_errors: bool) -> Vec<Entry> {
        let shown = |entry: &&Entry| !only_errors || entry.is_error();
        self.0.lock().turns.iter().filter(shown).take(most).cloned().collect()
    }

    /// The turn of one of a key's own requests, then the calls that it has led to. Of an agent
    /// that the key does not `see`, only the outcome and the times are left.
    pub fn of_request(
        &self,
        key: Option<&str>,
        request_id: &str,
        sees: impl Fn(&str) -> bool,
    ) -> Vec<Entry> {
        let turns = &self.0.lock().turns;
        let own = |entry: &&Entry| entry.request_id == request_id && entry.key.as_deref() == key;
        let Some(first) = turns
            .iter()
            .find(|entry| own(entry) && entry.agent.is_some() && entry.chain.parent.is_none())
        else {
            return Vec::new();
        };
        let hops = turns
            .iter()
            .filter(|hop| hop.chain.root == first.chain.turn && hop.chain.parent.is_some());
        let shown = hops.map(|hop| {
            let Entry { chain, ended, outcome, first_token, duration, .. } = *hop;
            let agent = hop.agent.clone().filter(|agent| sees(agent));
            Entry { chain, ended, agent, outcome, first_token, duration, ..Entry::default() }
        });
        [first.clone()].into_iter().chain(shown).collect()
    }

    /// Oldest first, with no gaps, up to now.
    pub fn buckets(&self) -> Vec<Bucket> {
        let (recent, last) = (self.0.lock(), unix_millis() / BUCKET_MS);
        let bucket = |start| {
            let found = recent.buckets.iter().find(|bucket| bucket.start == start);
            found.copied().unwrap_or(Bucket { start, ..Bucket::default() })
        };
        (last.saturating_sub(BUCKETS - 1)..=last).map(|at| bucket(at * BUCKET_MS)).collect()
    }
}
