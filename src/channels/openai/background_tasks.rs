//! Requests that a chat UI makes for itself: titles, tags, follow-ups and search queries.
//!
//! They carry the chat's ids and quote its messages, and an agent would act on what it reads in
//! them. So they are kept out of the chat's session, and by default answered here.

use serde_json::json;

use crate::turn::{Error, Message, Role};
use BackgroundTask::{Fixed, ImagePrompt, JsonTitle, PlainTitle, Summary, Unknown};

const MAX_TITLE_WORDS: usize = 8;
const MAX_TITLE_CHARS: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BackgroundTask {
    JsonTitle,
    PlainTitle,
    ImagePrompt,
    Summary,
    Fixed(&'static str),
    /// Only a model could answer it.
    Unknown,
}

const MERGE: BackgroundTask = Fixed("To merge answers, set `gateway.background_agent`.");

/// Open WebUI's task names, how the line after `### Task:` starts, and the answer.
const OPEN_WEBUI_TASKS: [(&str, &[&str], BackgroundTask); 10] = [
    (
        "title_generation",
        &["Generate a concise title", "Generate a concise, 3-5 word title"],
        JsonTitle,
    ),
    ("tags_generation", &["Generate 1-3 broad tags"], Fixed(r#"{"tags":[]}"#)),
    (
        "follow_up_generation",
        &["Predict 3-5 useful messages", "Suggest 3-5 relevant follow-up"],
        Fixed(r#"{"follow_ups":[]}"#),
    ),
    ("query_generation", &["Analyze the chat history"], Fixed(r#"{"queries":[]}"#)),
    ("image_prompt_generation", &["Generate a detailed prompt"], ImagePrompt),
    ("autocomplete_generation", &["You are an autocompletion system"], Fixed(r#"{"text":""}"#)),
    ("context_compaction", &["Summarize the conversation history"], Summary),
    ("function_calling", &[], Fixed(r#"{"tool_calls":[]}"#)),
    ("moa_response_generation", &[], MERGE),
    ("emoji_generation", &[], Fixed("🙂")),
];

/// Each of Open WebUI's task prompts contains one of these.
const PROMPT_MARKERS: [&str; 7] = [
    "<chat_history>",
    "<text>",
    "follow_ups",
    "queries",
    "image generation",
    "autocompletion",
    "compact",
];

/// `header` is the request's `X-Task`.
pub fn recognise(header: Option<&str>, messages: &[Message], live: bool) -> Option<BackgroundTask> {
    let Some(task) = header else { return by_prompt(messages, live) };
    let named = OPEN_WEBUI_TASKS.iter().find(|(name, ..)| *name == task).map(|entry| entry.2);
    let by_name = if task.contains("title") { PlainTitle } else { Unknown };
    named.or_else(|| by_prompt(messages, live)).or(Some(by_name))
}

fn by_prompt(messages: &[Message], live: bool) -> Option<BackgroundTask> {
    let (system, user) = match messages {
        [user] => (None, user),
        [system, user] if system.role == Role::System => (Some(system.joined_text()), user),
        _ => return None,
    };
    let text = user.joined_text();
    let text = text.trim_start();
    // People ask for real summaries with the same opening words, so look for "title" too.
    let wants_title = |text: &str| text.lines().take(4).any(|line| line.contains("title"));
    let lobe_chat = |text: &str| {
        text.starts_with("You are a professional conversation summarizer") && wants_title(text)
    };
    if system.is_some_and(|text| lobe_chat(&text))
        || text.starts_with("Provide a concise, 5-word-or-less title")
    {
        return Some(PlainTitle);
    }
    if text.starts_with("Analyze this conversation and provide:") && wants_title(text) {
        return Some(JsonTitle);
    }
    if text.starts_with("You have been provided with a set of responses from various models") {
        return Some(MERGE);
    }
    // People start real questions with `### Task:` too, but Open WebUI never streams these tasks.
    let has_marker = |_: &&str| !live && PROMPT_MARKERS.iter().any(|marker| text.contains(marker));
    let task = text.strip_prefix("### Task:").filter(has_marker)?.trim_start();
    let opens_task = |starts: &[&str]| starts.iter().any(|start| task.starts_with(start));
    OPEN_WEBUI_TASKS.iter().find(|(_, starts, _)| opens_task(starts)).map(|entry| entry.2)
}

impl BackgroundTask {
    pub fn answer(self, messages: &[Message], wants_json: bool) -> Result<String, Error> {
        let prompt = messages.last().map(Message::joined_text).unwrap_or_default();
        Ok(match self {
            PlainTitle if !wants_json => title(&prompt),
            PlainTitle | JsonTitle => json!({ "title": title(&prompt) }).to_string(),
            ImagePrompt => {
                json!({ "prompt": user_lines(&prompt).last().unwrap_or_default() }).to_string()
            }
            // The UI drops the messages that it has had summarised, so they are given back whole.
            Summary => {
                let old = prompt.split_once("### Previous Summary:");
                let old = old.map_or(&*prompt, |(_, old)| old);
                old.split("### Recent Messages").next().unwrap_or(old).trim().to_owned()
            }
            Fixed(answer) => answer.into(),
            Unknown => {
                let message = "The gateway has no answer for this `X-Task`. Set `gateway.background_agent`, \
                               or leave the header out to send the request to the agent.";
                return Err(Error::invalid("X-Task", message));
            }
        })
    }
}

fn title(prompt: &str) -> String {
    let words = user_lines(prompt).next().unwrap_or("New chat").split_whitespace();
    let title = words.take(MAX_TITLE_WORDS).collect::<Vec<_>>().join(" ");
    title.chars().take(MAX_TITLE_CHARS).collect()
}

/// The first line of each user message that the prompt quotes.
fn user_lines(prompt: &str) -> impl Iterator<Item = &str> {
    let quoted = prompt.rsplit_once("<chat_history>").map_or(prompt, |(_, quoted)| quoted);
    let mut lines = quoted.lines().map(str::trim).filter(|line| !line.is_empty());
    let labels = ["USER:", "User:", "user:", "<user>"];
    std::iter::from_fn(move || {
        let text = lines.find_map(|line| labels.iter().find_map(|each| line.strip_prefix(each)))?;
        if text.is_empty() { lines.next() } else { Some(text.trim()) }
    })
}
