//! What callers have used, by day.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// What a row of a day's usage counts the turns of.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UsageGroup {
    pub agent: Option<String>,
    pub key: Option<String>,
    pub user: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageCounts {
    pub turns: u64,
    pub failures: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// How many of those tokens are the gateway's estimate.
    pub estimated_tokens: u64,
}

impl AddAssign for UsageCounts {
    /// Agents report the tokens, so a sum must not overflow.
    fn add_assign(&mut self, other: Self) {
        self.turns += other.turns;
        self.failures += other.failures;
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.estimated_tokens += other.estimated_tokens;
    }
}
