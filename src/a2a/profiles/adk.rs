//! Google's Agent Development Kit. Each `working` message is a model message or a piece of one.

use super::{NO_PROFILE, Profile, items};
use crate::a2a::hints::{Hints, Metadata};

pub const PROFILE: Profile = Profile {
    name: "adk",
    matches_card: |card, _| {
        items(&card["skills"]).any(|it| it["name"] == "model" && it["tags"][0] == "llm")
    },
    read_metadata,
    // The arguments of a call are streamed, and then the whole call is sent.
    read_data: |data, hints| {
        hints.is_partial |= hints.tool_kind.is_some()
            && (data["willContinue"] == true || data["partialArgs"].is_array())
    },
    ..NO_PROFILE
};

fn read_metadata(metadata: &Metadata<'_>, hints: &mut Hints) {
    hints.is_answer |= metadata.has("adk_author");
    hints.is_thought |= metadata.is_true("adk_thought");
    metadata.copy("adk_type", &mut hints.tool_kind);
    metadata.copy("adk_event_id", &mut hints.model_message_id);
    hints.usage = hints.usage.or_else(|| metadata.usage("adk_usage_metadata"));
}
