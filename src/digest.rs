//! Short fingerprints, so that text can be compared without being kept.

use serde::{Deserialize, Serialize};

/// The first 128 bits of a BLAKE3 hash. Digests are stored, so the algorithm must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(u128);

impl Digest {
    /// Hashes the fields with their lengths, so that `["ab", "c"]` differs from `["a", "bc"]`.
    pub fn of<F: AsRef<[u8]>>(fields: impl IntoIterator<Item = F>) -> Self {
        let mut hasher = blake3::Hasher::new();
        for field in fields {
            let field = field.as_ref();
            hasher.update(&(field.len() as u64).to_le_bytes());
            hasher.update(field);
        }
        let mut truncated = [0; 16];
        truncated.copy_from_slice(&hasher.finalize().as_bytes()[..16]);
        Self(u128::from_le_bytes(truncated))
    }

    pub fn of_list(digests: &[Digest]) -> Self {
        Self::of(digests.iter().map(|digest| digest.bytes()))
    }

    pub fn bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}
