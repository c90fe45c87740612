//! Microsoft Agent Framework. Its user writes the card, so nothing shows that it is this one.

use super::{NO_PROFILE, Profile};
use crate::turn::WorkingText;

pub const PROFILE: Profile = Profile {
    name: "agent-framework",
    remembers: |_| false,
    working_text: WorkingText::Messages,
    ..NO_PROFILE
};
