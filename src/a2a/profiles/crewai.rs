//! CrewAI. Each message is a new task for it, with no memory of the last.

use super::{NO_PROFILE, Profile};

pub const PROFILE: Profile = Profile { name: "crewai", remembers: |_| false, ..NO_PROFILE };
