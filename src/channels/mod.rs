//! Each channel turns its wire format into turns, and their events back into its wire format.

pub mod openai;
