//! The wall clock, for deadlines that are stored or shared between gateways.

use std::time::UNIX_EPOCH;

pub fn unix_now() -> u64 {
    unix_millis() / 1000
}

pub fn unix_millis() -> u64 {
    let time = UNIX_EPOCH.elapsed().unwrap_or_default();
    // Unit tests move it forward with `tokio::time::advance`.
    #[cfg(test)]
    let time = time + (tokio::time::Instant::now().into_std() - std::time::Instant::now());
    time.as_millis() as u64
}

/// While the result is alive, a paused clock moves only by `tokio::time::advance`. Otherwise it
/// would jump to the next timer whenever a test waits for the store's thread.
#[cfg(test)]
pub fn stop_auto_advance() -> impl Sized {
    let (guard, dropped) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || dropped.recv());
    guard
}
