//! A2A on the wire. Requests are written strictly in one dialect; every response is read by one
//! lenient decoder. Nothing here opens a socket or knows about sessions.

mod answer;
mod card;
pub mod codes;
mod decode;
mod fault;
mod hints;
mod incoming;
mod parts;
mod request;
mod served;
mod sse;
mod update;
mod working;

#[cfg(test)]
mod tests;

pub use answer::{Answer, Step};
pub use card::{Card, Skill};
pub use decode::{decode, decode_from_bus};
pub use fault::{Fault, Refusal};
pub use incoming::{Incoming, Method};
pub use parts::{PartsOut, WirePart};
pub use request::{Dialect, Interface, Mode, Outgoing, Request};
pub use served::{Served, card};
pub use sse::{StreamError, data_frames};
