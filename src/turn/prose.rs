//! An agent's questions as prose. Its data stays text, and its credentials are hidden.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::markdown::escape;
use super::{Need, NeedKind, Part, Question, question_id_of};
use crate::pattern::pattern;

/// The keys under which agents put the words of a question, and its choices.
const TEXT_KEYS: [&str; 7] =
    ["title", "question", "message", "prompt", "text", "hint", "description"];
const CHOICE_KEYS: [&str; 3] = ["choices", "options", "enum"];

static SECRET_KEY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i-u)passw(?:or)?d|passphrase|(?:api|access|private|secret)[-_]?(?:key|value|string)\
         |verifier|(?:secrets?|token|credentials?|authorization|cookie)$",
    )
});
/// Characters that show nothing, or that change the order in which others show.
static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"[\u{80}-\u{9f}\u{200b}\u{200e}\u{200f}\u{2028}-\u{202e}\u{2060}-\u{2069}\u{feff}\u{e0000}-\u{e007f}]",
    )
});
/// Markdown gives an underscore inside a word no meaning.
static INNER_UNDERSCORE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"([[:alnum:]])\\_([[:alnum:]])"));

impl Question {
    /// The guarded question for these needs, which are all of one kind. `note` comes first.
    pub fn asking_for(mut needs: Vec<Need>, note: Option<&str>) -> Self {
        let mut paragraphs = Vec::from_iter(note.map(str::to_owned));
        for need in &mut needs {
            if let NeedKind::Approval { arguments, .. } = &mut need.kind {
                arguments.iter_mut().for_each(|(key, value)| hide_if_secret(key, value));
            }
            paragraphs.extend(need_paragraphs(need));
        }
        paragraphs.extend(how_to_answer(&needs));
        paragraphs.retain(|text| !text.is_empty());
        let prompt = (!paragraphs.is_empty()).then(|| Part::Text(paragraphs.join("\n\n")));
        Self { prompt: Vec::from_iter(prompt), needs, is_for_another: false }
    }
}

fn need_paragraphs(need: &Need) -> Vec<String> {
    let number = need.number.map(|number| format!("({number}) ")).unwrap_or_default();
    let name = need.agent.as_deref().map(|name| format!(" {}", literal(name))).unwrap_or_default();
    let (agent, prompt) = (format!("{number}The agent{name}"), need.prompt.clone());
    match &need.kind {
        NeedKind::Approval { tool, arguments } => {
            let asks = format!("{agent} needs approval before it runs the tool {}.", literal(tool));
            vec![asks, list(arguments.iter()), prompt]
        }
        NeedKind::Reply if prompt.is_empty() => {
            vec![format!("{agent} needs more input before it can go on.")]
        }
        NeedKind::Reply if name.is_empty() => vec![number + &prompt],
        NeedKind::Reply => vec![format!("{agent} asks: {prompt}")],
        NeedKind::SignIn { url: Some(url) } => {
            vec![format!("{agent} needs you to sign in at <{url}>."), prompt]
        }
        NeedKind::SignIn { url: None } => vec![format!("{agent} needs you to sign in."), prompt],
        NeedKind::ClientTool { .. } => Vec::new(),
    }
}

/// The reference makes each question unique, so a reply shows which one it has seen.
fn how_to_answer(needs: &[Need]) -> Option<String> {
    let reference = question_id_of(&needs.first()?.id);
    match needs {
        [only] if only.is_approval() => {
            Some(format!("Reply yes to allow it, or no to refuse. (Reference {reference})"))
        }
        [first, second, ..] if first.is_approval() => Some(format!(
            "Reply yes to allow it, or no to refuse. That decides all of them; \"yes {}\" or \
             \"no {}\" decides one. (Reference {reference})",
            first.number?, second.number?
        )),
        [first, ..] if first.client_call().is_some() => None,
        [_] => Some(format!("(Reference {reference})")),
        _ => Some(format!(
            "Reply once for all of them, or with one line for each. (Reference {reference})"
        )),
    }
}

/// Data that comes as a question: its words, then its choices, then a list of its other fields.
pub fn describe(data: &Value) -> String {
    let mut paragraphs = match data {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().map(describe).collect(),
        Value::Object(fields) => describe_fields(fields),
        other => vec![other.to_string()],
    };
    paragraphs.retain(|text| !text.trim().is_empty());
    paragraphs.join("\n\n")
}

fn describe_fields(fields: &Map<String, Value>) -> Vec<String> {
    let (mut words, mut choices, mut others) = (Vec::new(), Vec::new(), Map::new());
    for (key, mut value) in fields.clone() {
        hide_if_secret(&key, &mut value);
        match value {
            Value::Null => {}
            Value::String(text) if TEXT_KEYS.contains(&&*key) => words.push(text),
            Value::Array(_) if key == "questions" => words.push(describe(&value)),
            Value::Array(items) if CHOICE_KEYS.contains(&&*key) => {
                choices.extend(items.iter().map(choice));
            }
            value => drop(others.insert(key, value)),
        }
    }
    words.extend((!choices.is_empty()).then(|| format!("Choices: {}.", choices.join(", "))));
    words.push(list(others.iter()));
    words
}

fn choice(item: &Value) -> String {
    let label = [item, &item["label"], &item["name"], &item["value"]].into_iter();
    literal(&label.filter_map(Value::as_str).next().map_or_else(|| item.to_string(), Into::into))
}

/// A line for each field, with its value as JSON, so that no value can pass for another line.
fn list<'a>(fields: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    let line = |(key, value)| format!("- {}", literal(&format!("{key}: {value}")));
    fields.map(line).collect::<Vec<_>>().join("\n")
}

/// Markdown that shows exactly this text.
pub fn literal(text: &str) -> String {
    let visible = INVISIBLE
        .replace_all(text, |found: &regex::Captures| found[0].escape_unicode().to_string());
    let escaped = escape(&visible);
    // Twice, because the matches in `a_b_c` overlap.
    let once = INNER_UNDERSCORE.replace_all(&escaped, "${1}_$2");
    INNER_UNDERSCORE.replace_all(&once, "${1}_$2").into_owned()
}

/// Replaces each text and number under a key that names a credential.
pub fn without_secrets(mut data: Value) -> Value {
    hide_if_secret("", &mut data);
    data
}

fn hide_if_secret(key: &str, value: &mut Value) {
    hide(value, SECRET_KEY.is_match(key));
}

/// All that is under a secret's key is secret too, except the address to sign in at.
fn hide(value: &mut Value, is_secret: bool) {
    match value {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, it)| {
            hide(
                it,
                SECRET_KEY.is_match(key) || is_secret && key != "authUri" && key != "auth_uri",
            );
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| hide(item, is_secret)),
        Value::String(_) | Value::Number(_) if is_secret => *value = "(hidden)".into(),
        _ => {}
    }
}

/// The first word of the text that is a web address.
pub fn web_url_in(text: &str) -> Option<String> {
    let words = text.split(|c: char| c.is_whitespace() || "\"<>()".contains(c));
    let mut urls = words.filter_map(|word| url::Url::parse(word.trim_end_matches(['.', ','])).ok());
    urls.find(|url| matches!(url.scheme(), "http" | "https")).map(Into::into)
}
