//! Message ids, and the envelopes of copies.

use uuid::{Builder, Uuid, Version};

use super::{Envelope, MessageKind};
use crate::digest::Digest;
use crate::turn::unix_millis;

/// A random id that ends in the time. Store keys start with that, so a queue is in order on disk.
pub fn new_id() -> Uuid {
    let [_, _, time @ ..] = unix_millis().to_be_bytes();
    id_with_time(time, Uuid::new_v4().into_bytes())
}

/// A deterministic id, so that a step which is repeated after a crash creates no second message.
pub fn derived_id(id: Uuid, name: &str) -> Uuid {
    let bytes = Digest::of([id.as_bytes(), name.as_bytes()]).bytes();
    match time_in_id(id) {
        Some(time) => id_with_time(time, bytes),
        None => Builder::from_random_bytes(bytes).into_uuid(),
    }
}

/// The time in an id from [`new_id`]. `None` for a turn's message, which has the turn's random id.
pub fn time_in_id(id: Uuid) -> Option<[u8; 6]> {
    let [_, _, time @ ..] = id.as_u64_pair().1.to_be_bytes();
    (id.get_version() == Some(Version::Custom)).then_some(time)
}

fn id_with_time(time: [u8; 6], mut bytes: [u8; 16]) -> Uuid {
    bytes[10..].copy_from_slice(&time);
    Builder::from_custom_bytes(bytes).into_uuid()
}

impl Envelope {
    pub fn is_reply(&self) -> bool {
        matches!(self.kind, MessageKind::Reply | MessageKind::Failure)
    }

    /// The envelope of one receiver's copy of a broadcast, fan-out or topic message.
    pub fn copy_for(&self, receiver: &str) -> Self {
        Self { id: derived_id(self.id, receiver), copy_of: Some(self.id), ..self.clone() }
    }
}
