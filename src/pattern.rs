//! Regular expressions that are constants of the program.

use regex::Regex;

#[expect(clippy::expect_used, reason = "no pattern comes from outside")]
pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}
