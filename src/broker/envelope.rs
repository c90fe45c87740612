//! What a message says about itself. All of it is set or checked by the gateway.

use uuid::{Builder, Uuid, Version};

use crate::digest::Digest;
pub use crate::stored::{Envelope, Kind};
use crate::turn::unix_millis;

/// Ends with the time, by which messages are stored, so that a long queue is read in order.
pub fn new_id() -> Uuid {
    let [_, _, time @ ..] = unix_millis().to_be_bytes();
    id_at(time, Uuid::new_v4().into_bytes())
}

/// The same for the same names, so that a step which is done again makes no second message.
pub fn derived_id(id: Uuid, name: &str) -> Uuid {
    let bytes = Digest::of([id.as_bytes(), name.as_bytes()]).bytes();
    match place_of(id) {
        Some(place) => id_at(place, bytes),
        None => Builder::from_random_bytes(bytes).into_uuid(),
    }
}

/// A turn's message has the turn's id, which holds no time.
pub fn place_of(id: Uuid) -> Option<[u8; 6]> {
    let [_, _, place @ ..] = id.as_u64_pair().1.to_be_bytes();
    (id.get_version() == Some(Version::Custom)).then_some(place)
}

fn id_at(place: [u8; 6], mut bytes: [u8; 16]) -> Uuid {
    bytes[10..].copy_from_slice(&place);
    Builder::from_custom_bytes(bytes).into_uuid()
}

impl Envelope {
    pub fn is_reply(&self) -> bool {
        matches!(self.kind, Kind::Reply | Kind::Failure)
    }

    /// For one of several receivers.
    pub fn copy_for(&self, receiver: &str) -> Self {
        Self { id: derived_id(self.id, receiver), copy_of: Some(self.id), ..self.clone() }
    }

    /// A reply goes back up the chain, so it is no hop.
    pub(super) fn answer(&self, id: Uuid, kind: Kind, to: &str, lasts_ms: u64) -> Self {
        let (mut trace, created_at) = (self.trace.clone(), unix_millis());
        trace.pop();
        Self {
            id,
            kind,
            from: self.to.clone(),
            to: to.into(),
            reply_to: self.to.clone(),
            parent_id: Some(self.id),
            copy_of: None,
            trace,
            created_at,
            expires_at: created_at + lasts_ms,
            ..self.clone()
        }
    }
}
