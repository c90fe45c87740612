//! kagent, which marks its events much as ADK does.

use super::{NO_PROFILE, Profile, has_extension};
use crate::a2a::hints::{Hints, Metadata};

pub const PROFILE: Profile = Profile {
    name: "kagent",
    matches_card: |card, _| has_extension(card, "https://kagent.dev/"),
    read_metadata,
    ..NO_PROFILE
};

fn read_metadata(metadata: &Metadata<'_>, hints: &mut Hints) {
    hints.is_answer |= metadata.has("kagent_adk_partial");
    hints.is_delta |= metadata.is_true("kagent_adk_partial");
    hints.is_thought |= metadata.is_true("kagent_thought");
    metadata.copy("kagent_type", &mut hints.tool_kind);
    hints.usage = hints.usage.or_else(|| metadata.usage("kagent_usage_metadata"));
}
