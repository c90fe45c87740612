//! AG2. It expects its own clients to send the history.

use super::{NO_PROFILE, Profile, has_extension};

pub const PROFILE: Profile = Profile {
    name: "ag2",
    matches_card: |card, _| has_extension(card, "urn:ag2:"),
    remembers: |_| false,
    hides_tool_calls: true,
    ..NO_PROFILE
};
