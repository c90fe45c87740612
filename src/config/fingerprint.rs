//! What a hosted agent is made of, so that a reload can say which part has changed.

use std::collections::{BTreeMap, BTreeSet};

use crate::digest::Digest;

/// A digest for each setting and file, by name. The values of secrets and variables are not in it.
#[derive(Clone, Default, PartialEq)]
pub struct Fingerprint(BTreeMap<String, Digest>);

impl Fingerprint {
    /// Returns whether the part is new.
    pub(super) fn add(&mut self, part: impl Into<String>, digest: Digest) -> bool {
        self.0.insert(part.into(), digest).is_none()
    }

    /// Twelve hexadecimal digits.
    pub fn hash(&self) -> String {
        let parts = self.0.iter().map(|(name, part)| [name.as_bytes(), &part.bytes()].concat());
        hex::encode(&Digest::of(parts).bytes()[..6])
    }

    pub fn changed_parts<'a>(&'a self, old: &'a Self) -> Vec<&'a str> {
        let names: BTreeSet<_> = self.0.keys().chain(old.0.keys()).map(String::as_str).collect();
        names.into_iter().filter(|name| self.0.get(*name) != old.0.get(*name)).collect()
    }
}
