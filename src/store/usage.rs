//! How much each tenant has stored, and so who is refused or evicted when room is short.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::EvictionClass::{self, Low, Normal};
use crate::share::{Tenant, is_fair};

/// Bytes by eviction class.
pub type Sizes = [u64; 4];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Usage(pub HashMap<Tenant, Sizes>);

/// A tenant's oldest records of a class, of at least this many bytes, are to be removed.
pub struct Eviction {
    pub tenant: Tenant,
    pub class: EvictionClass,
    pub bytes: u64,
}

impl Usage {
    pub fn of(&self, tenant: Tenant) -> Sizes {
        self.0.get(&tenant).copied().unwrap_or_default()
    }

    pub fn total(&self, class: EvictionClass) -> u64 {
        self.0.values().map(|sizes| sizes[class as usize]).sum()
    }

    pub fn add(&mut self, tenant: Tenant, class: EvictionClass, bytes: u64) {
        self.0.entry(tenant).or_default()[class as usize] += bytes;
    }

    pub fn subtract(&mut self, tenant: Tenant, class: EvictionClass, bytes: u64) {
        let size = &mut self.0.entry(tenant).or_default()[class as usize];
        *size = size.saturating_sub(bytes);
    }

    /// Whether the tenant may add a record of a class that is never evicted. Records in progress
    /// can take a class past its capacity, so a tenant with under a hundredth of it always may.
    pub fn has_room(&self, tenant: Tenant, class: EvictionClass, capacity: u64) -> bool {
        let (held, total) = (self.of(tenant)[class as usize], self.total(class));
        match tenant {
            Tenant::NONE => total < capacity,
            _ => held < capacity / 100 || is_fair(held, total, capacity),
        }
    }

    /// The next step in bringing the evictable records down to `room` bytes. The tenant that has
    /// the most pays, a quarter at a time so that it does not go on paying once another has more.
    pub fn next_eviction(&self, room: u64) -> Option<Eviction> {
        let excess = (self.total(Low) + self.total(Normal)).saturating_sub(room);
        let held = |sizes: &Sizes| sizes[Low as usize] + sizes[Normal as usize];
        let (&tenant, sizes) =
            self.0.iter().filter(|_| excess > 0).max_by_key(|each| held(each.1))?;
        // Without a tenth for `Low`, a new conversation would be evicted before its second turn.
        let (class, available) = match sizes[Low as usize].saturating_sub(held(sizes) / 10) {
            0 => (Normal, sizes[Normal as usize]),
            spare => (Low, spare),
        };
        Some(Eviction { tenant, class, bytes: excess.min(available).min(held(sizes).div_ceil(4)) })
    }
}
