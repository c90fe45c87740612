//! Pydantic AI behind fasta2a. Only its default description shows that it is this one.

use super::{NO_PROFILE, Profile};

pub const PROFILE: Profile = Profile {
    name: "pydantic-ai",
    matches_card: |card, _| card["description"] == "An AI agent exposed as an A2A agent.",
    hides_tool_calls: true,
    ..NO_PROFILE
};
