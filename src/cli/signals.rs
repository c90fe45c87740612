//! The signals that the gateway acts on. They are caught as soon as a `Signals` is created.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

#[cfg(unix)]
pub struct Signals(Vec<Signal>);

#[cfg(unix)]
impl Signals {
    pub fn stop() -> io::Result<Self> {
        const SIGXFSZ: i32 = 25;
        // With SIGXFSZ caught, a write past the file size limit fails instead of killing us.
        drop(signal(SignalKind::from_raw(SIGXFSZ))?);
        Ok(Self(vec![signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub fn reload() -> io::Result<Self> {
        Ok(Self(vec![signal(SignalKind::hangup())?]))
    }

    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|each| Box::pin(each.recv()))).await;
    }
}

#[cfg(windows)]
pub struct Signals(Option<tokio::signal::windows::CtrlC>);

#[cfg(windows)]
impl Signals {
    pub fn stop() -> io::Result<Self> {
        Ok(Self(Some(tokio::signal::windows::ctrl_c()?)))
    }

    pub fn reload() -> io::Result<Self> {
        Ok(Self(None))
    }

    pub async fn next(&mut self) {
        match &mut self.0 {
            Some(signal) => drop(signal.recv().await),
            None => std::future::pending().await,
        }
    }
}
