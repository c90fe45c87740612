//! Stored responses and conversations. A response is stored as the object that the API shows.

pub mod object;
mod pending;
mod store;

pub use pending::PendingResponse;
pub use store::{MAX_ITEMS, ResponseStore, json_size, not_found, uuid_in};
