//! The log, written by a thread of its own, so that a slow standard error never holds up a turn.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing_subscriber::EnvFilter;

const DEFAULT_FILTER: &str = "warn,vystak_gateway=info";

/// Lines past this many unwritten bytes are dropped, and counted.
const BUFFER_BYTES: usize = 4 << 20;
/// The thread rests this long after a write, so that under load one write carries many lines.
const REST: Duration = Duration::from_millis(20);
const LAST_WRITE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Default)]
struct Shared {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    lines: Vec<u8>,
    dropped: usize,
    writing: bool,
}

/// Dropping it writes what is left.
pub struct Log(Arc<Shared>);

impl Log {
    pub fn start(format: LogFormat) -> Self {
        let shared = Arc::<Shared>::default();
        let filter = EnvFilter::try_from_env("VYSTAK_GATEWAY_LOG");
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(filter.unwrap_or_else(|_| DEFAULT_FILTER.into()))
            .with_target(false)
            .with_ansi(io::stderr().is_terminal())
            .with_writer(shared.clone());
        match format {
            LogFormat::Text => subscriber.init(),
            LogFormat::Json => subscriber.json().flatten_event(true).init(),
        }
        let writer = shared.clone();
        std::thread::spawn(move || writer.write_out());
        Self(shared)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let busy = |waiting: &mut Waiting| waiting.writing || !waiting.lines.is_empty();
        self.0.changed.wait_while_for(&mut self.0.waiting.lock(), busy, LAST_WRITE);
    }
}

impl Shared {
    fn write_out(&self) {
        let mut lines = Vec::new();
        loop {
            let mut waiting = self.waiting.lock();
            waiting.writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut waiting, |waiting| waiting.lines.is_empty());
            waiting.writing = true;
            std::mem::swap(&mut waiting.lines, &mut lines);
            let dropped = std::mem::take(&mut waiting.dropped);
            drop(waiting);
            // There is nowhere to report that the log cannot be written.
            let _ = io::stderr().write_all(&lines);
            lines.clear();
            if dropped > 0 {
                tracing::warn!(dropped, "standard error is too slow; log lines were dropped");
            }
            std::thread::sleep(REST);
        }
    }
}

impl Write for &Shared {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut waiting = self.waiting.lock();
        if waiting.lines.len() < BUFFER_BYTES {
            waiting.lines.extend_from_slice(line);
        } else {
            waiting.dropped += 1;
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
