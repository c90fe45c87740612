//! Remembers what it is told in a context, in memory, as a real agent would.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;

use super::{CardText, Input, Reply, is_separator, mentions};

pub static CARD: CardText = CardText {
    name: "notes-agent",
    description: "A rule-based demo agent that remembers what you tell it in this conversation.",
    skill: "notes",
    examples: &["Remember that my name is Ada", "What do you remember?"],
};

/// Past these limits, the oldest context or note is dropped, and a note is truncated.
const MAX_CONTEXTS: usize = 10_000;
const MAX_NOTES: usize = 100;
const MAX_NOTE_CHARS: usize = 500;

const QUESTION_WORDS: &[&str] = &[
    "what", "who", "where", "when", "which", "how", "do", "did", "list", "show", "recall", "tell",
    "notes",
];
/// A question with one of these words asks for the notes.
const RECALL_WORDS: &[&str] =
    &["i", "my", "remember", "notes", "note", "list", "recall", "know", "told", "said"];

#[derive(Default)]
pub struct NotesAgent(Mutex<Contexts>);

#[derive(Default)]
struct Contexts {
    by_id: HashMap<String, Context>,
    oldest_first: VecDeque<String>,
}

#[derive(Default)]
struct Context {
    notes: VecDeque<String>,
    /// The agent has asked what to remember, so the next message is a note.
    expects_note: bool,
}

impl NotesAgent {
    pub fn reply(&self, input: &Input) -> Reply {
        let mut contexts = self.0.lock();
        let context = contexts.get_or_insert(&input.context_id);
        // Messages that this agent has not seen, as after a fork, may hold notes too.
        for part in &input.earlier_parts {
            if part.starts_with("[Earlier turns") {
                for line in part.replace("\n  ", " ").lines() {
                    if let Some(text) = line.strip_prefix("user: ") {
                        context.reply(text);
                    }
                }
            } else if !part.starts_with('[') {
                context.reply(part);
            }
        }
        context.reply(&input.text)
    }
}

impl Contexts {
    fn get_or_insert(&mut self, context_id: &str) -> &mut Context {
        if !self.by_id.contains_key(context_id) {
            self.oldest_first.push_back(context_id.to_owned());
            if self.oldest_first.len() > MAX_CONTEXTS
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.by_id.remove(&oldest);
            }
        }
        self.by_id.entry(context_id.to_owned()).or_default()
    }
}

impl Context {
    fn reply(&mut self, text: &str) -> Reply {
        let text = text.trim();
        let expects_note = std::mem::take(&mut self.expects_note);
        let first_word = text.split(is_separator).next().unwrap_or_default();
        let is_question = text.ends_with('?') || mentions(first_word, QUESTION_WORDS);
        let command = strip_first_word(text, &["please"]).unwrap_or(text);
        if !is_question && let Some(note) = strip_first_word(command, &["remember", "note"]) {
            let note = strip_first_word(note, &["that", "this", "something"]).unwrap_or(note);
            self.expects_note = !note.contains(char::is_alphanumeric);
            let question = Reply::Question("What should I remember?");
            return if self.expects_note { question } else { self.add(note) };
        }
        let is_in_a_note =
            |word: &str| word.len() > 3 && self.notes.iter().any(|note| mentions(note, &[word]));
        let mut words = text.split(is_separator).take(50);
        match is_question {
            true if mentions(text, RECALL_WORDS) || words.any(is_in_a_note) => self.recall(),
            false if expects_note || mentions(text, &["i", "my", "is", "are"]) => self.add(text),
            _ => Reply::Help,
        }
    }

    fn add(&mut self, note: &str) -> Reply {
        let note: String = note.chars().take(MAX_NOTE_CHARS).collect();
        let reply = Reply::Text(format!("Noted: {note}"));
        if !self.notes.contains(&note) {
            self.notes.push_back(note);
        }
        if self.notes.len() > MAX_NOTES {
            self.notes.pop_front();
        }
        reply
    }

    fn recall(&self) -> Reply {
        let list: String = self.notes.iter().map(|note| format!("\n- {note}")).collect();
        Reply::Text(match list.as_str() {
            "" => "You have told me nothing to remember in this conversation.".into(),
            list => format!("You told me:{list}"),
        })
    }
}

/// What follows the first word, if that is one of `words`.
fn strip_first_word<'a>(text: &'a str, words: &[&str]) -> Option<&'a str> {
    let (first, rest) = text.split_at(text.find(is_separator).unwrap_or(text.len()));
    mentions(first, words).then(|| rest.trim_start_matches([' ', ':', ',', '\n']))
}
