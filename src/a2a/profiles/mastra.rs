//! Mastra's server.

use super::{NO_PROFILE, Profile};

pub const PROFILE: Profile = Profile {
    name: "mastra",
    matches_card: |card, _| card["provider"]["organization"] == "Mastra",
    card_path: |endpoint| {
        let (prefix, agent) = endpoint.rsplit_once("/a2a/")?;
        Some(format!("{prefix}/.well-known/{agent}/agent-card.json"))
    },
    has_private_description: true,
    placeholder: Some("Generating response..."),
    hides_tool_calls: true,
    ..NO_PROFILE
};
