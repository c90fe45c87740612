//! A request's messages, reduced to digests that survive what clients do to a history.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::digest::Digest;
use crate::pattern::pattern;
use crate::turn::{Message, Part, Role, without_thinking};

/// The most lines that a UI is taken to have put before or after the user's text.
const MAX_WRAPPER_LINES: usize = 64;
/// The longest user text that is still recognised inside a UI's wrapping.
const MAX_UNWRAPPED_BYTES: usize = 32 * 1024;

static DATE_OR_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let month = "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?\
                 |sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)";
    let day = r"\d{1,2}(?:st|nd|rd|th)?";
    let clock = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?:(?u:[ \u{202f}])?[ap]m\b)?";
    let forms = [
        &format!(r"\d{{4}}[-/]\d\d?[-/]\d\d?(?:t{clock})?"),
        r"\d\d?[./]\d\d?[./]\d{4}",
        &format!(r"{month}\.? {day}\b(?:,? \d{{4}})?"),
        &format!(r"{day} (?:of )?{month}\b(?:,? \d{{4}})?"),
        r"(?:mon|tues|wednes|thurs|fri|satur|sun)day\b",
        r"(?:mon|tue|wed|thu|fri|sat|sun),",
        clock,
    ];
    pattern(&format!(r"(?i-u)\b(?:{})", forms.join("|")))
});

pub struct Transcript {
    /// Without system text and blank messages.
    pub messages: Vec<Message>,
    pub digests: Vec<Digest>,
    /// How many messages there are up to the last answer.
    pub answered: usize,
    pub system: String,
    pub system_digest: Digest,
    /// The system text as it stood at the last answer.
    pub earlier_system: Digest,
}

impl Transcript {
    pub fn new(all: Vec<Message>) -> Self {
        let mut messages = Vec::with_capacity(all.len());
        let mut system = String::new();
        let (mut answered, mut system_when_answered) = (0, None);
        for message in all.into_iter().filter(|message| !message.is_blank()) {
            if message.role == Role::System {
                system.push_str(if system.is_empty() { "" } else { "\n\n" });
                system.push_str(message.joined_text().trim());
                continue;
            }
            if message.role == Role::Assistant {
                (answered, system_when_answered) = (messages.len() + 1, Some(system.len()));
            }
            messages.push(message);
        }
        let system_digest = digest_system(&system);
        let earlier_system = match system_when_answered {
            Some(len) if len < system.len() => digest_system(&system[..len]),
            _ => system_digest,
        };
        let digests = messages.iter().map(digest).collect();
        Self { messages, digests, answered, system, system_digest, earlier_system }
    }

    /// Inserts messages at the start. The transcript must hold an answer already.
    pub fn prepend(&mut self, earlier: Vec<Message>) {
        self.answered += earlier.len();
        self.digests.splice(..0, earlier.iter().map(digest));
        self.messages.splice(..0, earlier);
    }

    /// The history ends with an answer, which the caller wants continued.
    pub fn is_continuation(&self) -> bool {
        self.answered == self.messages.len()
    }

    /// How many messages come before the newest question.
    pub fn before_newest(&self) -> usize {
        self.answered.max(self.messages.len().saturating_sub(1))
    }

    /// The lenient digest of the last of the first `len` messages.
    pub fn lenient_digest_before(&self, len: usize) -> Digest {
        self.messages[..len].last().map(lenient_digest).unwrap_or_default()
    }

    /// Where a session's transcript may end, longest first. They differ when several messages
    /// follow the last answer: an empty answer was left out, or the caller sent two at once.
    pub fn boundaries(&self) -> impl Iterator<Item = usize> + use<> {
        let (longest, answered) = (self.before_newest(), self.answered);
        let shortest = (answered < longest).then_some(answered);
        [longest].into_iter().chain(shortest).filter(move |_| longest > 0)
    }
}

pub fn digest(message: &Message) -> Digest {
    match (message.role, &message.call_id) {
        // Clients write a call's arguments anew, but keep its id.
        (Role::Assistant, Some(id)) => return Digest::of(["call", id]),
        (_, Some(id)) => return Digest::of(["result", id, message.joined_text().trim()]),
        (_, None) => {}
    }
    let text = message.joined_text();
    let text =
        if message.role == Role::Assistant { without_think_tags(&text) } else { (&*text).into() };
    digest_with(message.role, &text, attachments(message))
}

/// Like `digest`, but an answer's white space and thinking do not count.
pub fn lenient_digest(message: &Message) -> Digest {
    if message.role != Role::Assistant || message.call_id.is_some() {
        return digest(message);
    }
    let mut text = String::from(without_thinking(&message.joined_text()));
    text.retain(|char| !char.is_whitespace());
    digest_with(message.role, &text, attachments(message))
}

/// Adds a message to the checksum of a history. That of an empty history is 0.
///
/// Each Responses turn sums its session's history again, so this is arithmetic and not a hash.
/// The digests are random already, and the rotation and the odd factor make their order count.
pub fn extend_checksum(checksum: u128, message: &Digest) -> u128 {
    let mixed = checksum.rotate_left(61).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    mixed ^ u128::from_le_bytes(message.bytes())
}

/// What a message would digest to without context that a UI put before or after its text.
pub fn unwrapped_digests(message: &Message) -> Vec<Digest> {
    let text = message.joined_text();
    let text = text.trim();
    let breaks = || text.match_indices('\n').map(|(at, _)| at);
    let ends = breaks().rev().take(MAX_WRAPPER_LINES).map(|at| &text[at..]);
    let starts = breaks().take(MAX_WRAPPER_LINES).map(|at| &text[..at]);
    let files = attachments(message);
    let of_parts = without_common_start(message);
    let candidates = ends
        .chain(starts)
        .chain(of_parts.as_deref())
        .filter(|candidate| candidate.len() <= MAX_UNWRAPPED_BYTES);
    candidates.map(|candidate| digest_with(message.role, candidate, files)).collect()
}

/// The message's text without the lines that all of its text parts start with, if it has several.
fn without_common_start(message: &Message) -> Option<String> {
    let texts = Vec::from_iter(message.parts.iter().filter_map(Part::as_text));
    let [first, others @ ..] = &texts[..] else { return None };
    let common = |text: &&str| first.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
    let common = others.iter().map(common).min()?;
    let start = memchr::memrchr(b'\n', &first.as_bytes()[..common])? + 1;
    Some(Vec::from_iter(texts.iter().map(|text| &text[start..])).join("\n"))
}

fn digest_with(role: Role, text: &str, attachments: Digest) -> Digest {
    Digest::of([role.as_str().as_bytes(), text.trim().as_bytes(), &attachments.bytes()])
}

fn attachments(message: &Message) -> Digest {
    let parts = message.parts.iter().filter(|part| part.as_text().is_none());
    parts.fold(Digest::default(), |all, part| Digest::of([&all.bytes(), part.content().as_bytes()]))
}

fn digest_system(text: &str) -> Digest {
    if text.is_empty() {
        return Digest::default();
    }
    Digest::of([DATE_OR_TIME.replace_all(text, "").as_bytes()])
}

/// Part of the stored digests, so it cannot learn other tags.
fn without_think_tags(mut text: &str) -> Cow<'_, str> {
    let mut visible = String::new();
    while let Some((before, rest)) = text.split_once("<think>")
        && let Some((_, after)) = rest.split_once("</think>")
    {
        visible.push_str(before);
        text = after;
    }
    if visible.is_empty() { text.into() } else { (visible + text).into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_and_clock_times_in_system_text_do_not_count() {
        let pairs = [
            ("2026-12-25 09:15:00", "2027-01-01 10:00:59"),
            ("2026-12-25T09:15:00.123Z", "2026-12-26T00:00:01.9Z"),
            ("Friday, December 25, 2026 at 9:15 AM", "Saturday, May 1st, 2027 at 12:01\u{202f}PM"),
            ("25.12.2026", "1/2/2027"),
            ("Fri, 25 Dec 2026 13:02:28 GMT", "Sat, 2 Jan 2027 01:00:00 GMT"),
        ];
        let of = |when| digest_system(&format!("Now: {when}. Be brief."));
        for (then, now) in pairs {
            assert_eq!(of(then), of(now), "{then}");
        }
        for (one, other) in [("order 1234", "order 1235"), ("v1.2.3", "v1.2.4"), ("May", "June")] {
            assert_ne!(of(one), of(other), "{one}");
        }
    }

    #[test]
    fn thinking_and_outer_space_do_not_count_but_the_role_does() {
        let of = |role, text| digest(&Message::text(role, text));
        let plain = of(Role::Assistant, "Hi");
        assert_eq!(of(Role::Assistant, "<think>hm</think>\n Hi\n"), plain);
        assert_ne!(of(Role::User, "Hi"), plain);
        assert_ne!(of(Role::User, "<think>a</think>Hi"), of(Role::User, "Hi"));
    }
}
