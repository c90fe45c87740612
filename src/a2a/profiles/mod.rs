//! What the gateway knows of each agent framework. `docs/agents.md` says it for users.

mod adk;
mod ag2;
mod agent_framework;
mod agno;
mod crewai;
mod kagent;
mod langgraph;
mod mastra;
mod pydantic_ai;
mod strands;
pub mod vystak;

use serde_json::Value;

use super::Dialect;
use super::hints::{Hints, Metadata};
use super::question_form::QuestionForm;
use crate::turn::{Item, WorkingText};

/// The `read_` functions look for marks that only their framework sets, so they are applied to the
/// events of every agent. The other fields count only for an agent that has this profile.
#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    /// Takes the card and the path at which it was found.
    pub matches_card: fn(&Value, &str) -> bool,
    /// The path of the card for an endpoint's path, if it is not where A2A puts it.
    pub card_path: fn(&str) -> Option<String>,
    /// The card's description is the agent's system prompt.
    pub has_private_description: bool,
    pub remembers: fn(Dialect) -> bool,
    /// It reads only one text part of a message.
    pub joins_context: bool,
    /// It reads files only in the form of A2A 0.3, whatever the dialect.
    pub needs_legacy_files: bool,
    pub working_text: WorkingText,
    /// A status text that says nothing.
    pub placeholder: Option<&'static str>,
    /// Its tokens do not show where one model message ends and the next begins.
    pub hides_tool_calls: bool,
    /// It reports a failed model as a completed task without an answer.
    pub fails_silently: bool,
    pub read_metadata: fn(&Metadata<'_>, &mut Hints),
    /// Takes a data part, and the hints from that part's metadata.
    pub read_data: fn(&Value, &mut Hints),
    /// Takes the `type` and `data` of an event that is not A2A.
    pub read_event: fn(&str, &Value) -> Option<Item>,
    /// Like the `read_` functions, this is tried on the questions of every agent.
    pub questions: Option<&'static QuestionForm>,
    /// Takes an artifact's name, as JSON, and a data part of it.
    pub is_question_artifact: fn(&str, &Value) -> bool,
    /// An extension that must be asked for, or the agent cannot ask questions.
    pub extension: Option<&'static str>,
}

impl PartialEq for Profile {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// For an agent that follows the protocol and no known framework.
pub const NO_PROFILE: Profile = Profile {
    name: "none",
    matches_card: |_, _| false,
    card_path: |_| None,
    has_private_description: false,
    remembers: |_| true,
    joins_context: false,
    needs_legacy_files: false,
    working_text: WorkingText::Auto,
    placeholder: None,
    hides_tool_calls: false,
    fails_silently: false,
    read_metadata: |_, _| {},
    read_data: |_, _| {},
    read_event: |_, _| None,
    questions: None,
    is_question_artifact: |_, _| false,
    extension: None,
};

pub const PROFILES: [&Profile; 12] = [
    &adk::PROFILE,
    &strands::PROFILE,
    &langgraph::PROFILE,
    &agent_framework::PROFILE,
    &agno::PROFILE,
    &ag2::PROFILE,
    &crewai::PROFILE,
    &mastra::PROFILE,
    &kagent::PROFILE,
    &pydantic_ai::PROFILE,
    &vystak::PROFILE,
    &NO_PROFILE,
];

impl Profile {
    pub fn of_card(card: &Value, path: &str) -> &'static Self {
        PROFILES.into_iter().find(|each| (each.matches_card)(card, path)).unwrap_or(&NO_PROFILE)
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn has_extension(card: &Value, uri_start: &str) -> bool {
    let mut uris = items(&card["capabilities"]["extensions"]).filter_map(|it| it["uri"].as_str());
    uris.any(|uri| uri.starts_with(uri_start))
}
