//! A record of the embedded store, as bytes.

use bytes::Buf;

use crate::share::Tenant;
use crate::store::{EvictionClass, Revision};

/// What a record costs beside its value: its key, header and entry in `order`.
pub const OVERHEAD_BYTES: u64 = 64;
/// Set in the byte of the eviction class if a tenant follows the revision.
const HAS_TENANT: u8 = 0x80;

/// A record's place in the order of removal. Within a tenant and class, the soonest goes first.
#[derive(Clone, Copy, PartialEq)]
pub struct Position {
    pub tenant: Tenant,
    pub class: EvictionClass,
    pub deadline: u64,
}

/// Stored as its eviction class (1 byte), deadline (8), revision (8), tenant (8 or none) and value.
#[derive(Clone)]
pub struct Record {
    pub position: Position,
    pub revision: Revision,
    pub value: Vec<u8>,
}

impl Position {
    pub fn order_key(self, key: &[u8]) -> Vec<u8> {
        let tenant = self.tenant.0.to_be_bytes();
        let parts = [b"k", &tenant[..], &[self.class as u8], &self.deadline.to_be_bytes(), key];
        parts[if self.tenant.is_none() { 2 } else { 0 }..].concat()
    }
}

impl Record {
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let first = bytes.try_get_u8().ok()?;
        let class = *EvictionClass::ALL.get(usize::from(first & !HAS_TENANT))?;
        let mut number = || bytes.try_get_u64().ok();
        let (deadline, revision) = (number()?, Revision(number()?));
        let tenant = if first & HAS_TENANT == 0 { Tenant::NONE } else { Tenant(number()?) };
        Some(Self {
            position: Position { tenant, class, deadline },
            revision,
            value: bytes.to_vec(),
        })
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let Position { tenant, class, deadline } = self.position;
        let (flag, count) = if tenant.is_none() { (0, 2) } else { (HAS_TENANT, 3) };
        let numbers = [deadline, self.revision.0, tenant.0].map(u64::to_be_bytes);
        [&[class as u8 | flag], numbers[..count].as_flattened(), &self.value].concat()
    }

    pub fn size(&self) -> u64 {
        self.value.len() as u64 + OVERHEAD_BYTES
    }
}
