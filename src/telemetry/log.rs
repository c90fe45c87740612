//! The log. A separate thread writes it, so that a slow standard error never holds up a turn.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing_subscriber::EnvFilter;

/// rmcp would log an error for each MCP client that leaves, and quote what callers have sent.
const DEFAULT_FILTER: &str = "warn,vystak_gateway=info,rmcp::service=off";

/// Lines past this many unwritten bytes are dropped, and counted.
const MAX_BUFFER_BYTES: usize = 4 << 20;
/// The thread sleeps this long after a write, so that under load one write carries many lines.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Default)]
struct LogBuffer {
    state: Mutex<BufferState>,
    changed: Condvar,
}

#[derive(Default)]
struct BufferState {
    lines: Vec<u8>,
    dropped: usize,
    writing: bool,
}

/// Dropping it waits for the buffered lines to be written.
pub struct Logger(Arc<LogBuffer>);

impl Logger {
    pub fn start(format: LogFormat) -> Self {
        let buffer = Arc::<LogBuffer>::default();
        let filter = EnvFilter::try_from_env("VYSTAK_GATEWAY_LOG");
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(filter.unwrap_or_else(|_| DEFAULT_FILTER.into()))
            .with_target(false)
            .with_ansi(io::stderr().is_terminal())
            .with_writer(buffer.clone());
        match format {
            LogFormat::Text => subscriber.init(),
            LogFormat::Json => subscriber.json().flatten_event(true).init(),
        }
        let writer = buffer.clone();
        std::thread::spawn(move || writer.write_forever());
        Self(buffer)
    }
}

impl Drop for Logger {
    fn drop(&mut self) {
        let busy = |state: &mut BufferState| state.writing || !state.lines.is_empty();
        self.0.changed.wait_while_for(&mut self.0.state.lock(), busy, FLUSH_TIMEOUT);
    }
}

impl LogBuffer {
    fn write_forever(&self) {
        let mut lines = Vec::new();
        loop {
            let mut state = self.state.lock();
            state.writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut state, |state| state.lines.is_empty());
            state.writing = true;
            std::mem::swap(&mut state.lines, &mut lines);
            let dropped = std::mem::take(&mut state.dropped);
            drop(state);
            // There is nowhere to report that the log cannot be written.
            let _ = io::stderr().write_all(&lines);
            lines.clear();
            if dropped > 0 {
                tracing::warn!(dropped, "standard error is too slow; log lines were dropped");
            }
            std::thread::sleep(WRITE_INTERVAL);
        }
    }
}

impl Write for &LogBuffer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.lines.len() < MAX_BUFFER_BYTES {
            state.lines.extend_from_slice(line);
        } else {
            state.dropped += 1;
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
