//! The header of a KV message that says whose it is and how long it is needed. Cleanup reads it
//! without the value. Earlier releases wrote none.

use async_nats::HeaderMap;

use crate::share::Tenant;
use crate::store::EvictionClass;

/// The tenant, the eviction class and the deadline in Unix milliseconds, in hex and with spaces.
const HEADER: &str = "Keep";

#[derive(Clone, Copy)]
pub struct Label {
    pub tenant: Tenant,
    pub class: EvictionClass,
    pub deadline: u64,
}

impl Label {
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let fields = headers.get(HEADER)?.as_str().split(' ');
        let mut numbers = fields.map_while(|field| u64::from_str_radix(field, 16).ok());
        let tenant = Tenant(numbers.next()?);
        let class = *EvictionClass::ALL.get(numbers.next()? as usize)?;
        Some(Self { tenant, class, deadline: numbers.next()? })
    }

    pub fn to_headers(self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(
            HEADER,
            format!("{:x} {} {:x}", self.tenant.0, self.class as u8, self.deadline),
        );
        headers
    }
}
