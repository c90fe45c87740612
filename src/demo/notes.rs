//! Remembers what it is told in a context, in memory, as a real agent would.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;

use super::{About, Ending, Heard, Response, Rules, at_once, mentions, say};
use crate::turn::TurnWriter;

static ABOUT: About = About {
    name: "notes-agent",
    description: "A rule-based demo agent that remembers what you tell it in this conversation.",
    skill: "notes",
    examples: &["Remember that my name is Ada", "What do you remember?"],
};

/// Past these limits the oldest context or note goes, and a note is cut.
const CONTEXTS: usize = 10_000;
const NOTES: usize = 100;
const NOTE_CHARS: usize = 500;

const QUESTION_WORDS: &[&str] = &[
    "what", "who", "where", "when", "which", "how", "do", "did", "list", "show", "recall", "tell",
    "notes",
];
const ABOUT_NOTES: &[&str] =
    &["i", "my", "remember", "notes", "note", "list", "recall", "know", "told", "said"];

#[derive(Default)]
pub struct Notes(Mutex<Pads>);

#[derive(Default)]
struct Pads {
    by_context: HashMap<String, Pad>,
    oldest_first: VecDeque<String>,
}

#[derive(Default)]
struct Pad {
    notes: VecDeque<String>,
    /// It has asked what to remember.
    waiting: bool,
}

enum Reaction {
    Say(String),
    AskBack,
}

impl Rules for Notes {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn respond<'a>(&'a self, heard: &'a Heard, out: &'a TurnWriter) -> Response<'a> {
        let mut pads = self.0.lock();
        let pad = pads.open(&heard.context_id);
        for part in &heard.leading {
            if part.starts_with("[Earlier turns") {
                for entry in part.replace("\n  ", " ").lines() {
                    entry.strip_prefix("user: ").and_then(|said| pad.react(said));
                }
            } else if !part.starts_with('[') {
                pad.react(part);
            }
        }
        at_once(pad.react(&heard.text).map(|reaction| match reaction {
            Reaction::Say(text) => say(out, &text),
            Reaction::AskBack => Ending::Asks("What should I remember?"),
        }))
    }
}

impl Pads {
    fn open(&mut self, context_id: &str) -> &mut Pad {
        if !self.by_context.contains_key(context_id) {
            self.oldest_first.push_back(context_id.to_owned());
            if self.oldest_first.len() > CONTEXTS
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.by_context.remove(&oldest);
            }
        }
        self.by_context.entry(context_id.to_owned()).or_default()
    }
}

impl Pad {
    fn react(&mut self, text: &str) -> Option<Reaction> {
        let text = text.trim();
        let waiting = std::mem::take(&mut self.waiting);
        let first_word = text.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let is_question = text.ends_with('?') || mentions(first_word, QUESTION_WORDS);
        let polite = after(text, &["please"]).unwrap_or(text);
        if let Some(note) = after(polite, &["remember", "note"]).filter(|_| !is_question) {
            let note = after(note, &["that", "this", "something"]).unwrap_or(note);
            self.waiting = !note.contains(char::is_alphanumeric);
            return Some(if self.waiting { Reaction::AskBack } else { self.add(note) });
        }
        if is_question {
            let names_a_note = |word: &str| {
                word.len() > 3 && self.notes.iter().any(|note| mentions(note, &[word]))
            };
            let mut words = text.split(|c: char| !c.is_alphanumeric()).take(50);
            return (mentions(text, ABOUT_NOTES) || words.any(names_a_note)).then(|| self.recall());
        }
        (waiting || mentions(text, &["i", "my", "is", "are"])).then(|| self.add(text))
    }

    fn add(&mut self, note: &str) -> Reaction {
        let note: String = note.chars().take(NOTE_CHARS).collect();
        let reaction = Reaction::Say(format!("Noted: {note}"));
        if !self.notes.contains(&note) {
            self.notes.push_back(note);
        }
        if self.notes.len() > NOTES {
            self.notes.pop_front();
        }
        reaction
    }

    fn recall(&self) -> Reaction {
        let list: String = self.notes.iter().map(|note| format!("\n- {note}")).collect();
        Reaction::Say(match list.as_str() {
            "" => "You have told me nothing to remember in this conversation.".into(),
            list => format!("You told me:{list}"),
        })
    }
}

/// What follows the first word, if that is one of `words`.
fn after<'a>(text: &'a str, words: &[&str]) -> Option<&'a str> {
    let (first, rest) =
        text.split_at(text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len()));
    mentions(first, words).then(|| rest.trim_start_matches([' ', ':', ',', '\n']))
}
