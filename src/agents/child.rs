//! Child processes that log what they print, and never outlive the gateway.

use std::collections::VecDeque;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::agents::remote::secrets;

const MAX_LINE_BYTES: u64 = 2048;
/// How many of a child's last lines explain its failure.
const KEPT_LINES: usize = 6;
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it kills the process, and on Unix all that it has started.
pub struct ChildProcess {
    pub child: Child,
    stderr: JoinHandle<VecDeque<String>>,
    watchdog: Option<Child>,
}

impl ChildProcess {
    /// Standard input and output are pipes. Standard error goes to the log, without the `secrets`.
    pub fn spawn(mut command: Command, source: &str, secrets: &[String]) -> Result<Self> {
        let watchdog = join_watchdog(&mut command)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = command.as_std().get_program().display().to_string();
        let mut child =
            command.kill_on_drop(true).spawn().with_context(|| format!("cannot run {program}"))?;
        let stderr = child.stderr.take().context("no pipe")?;
        let stderr = tokio::spawn(log_lines(stderr, source.into(), secrets.into()));
        Ok(Self { child, stderr, watchdog })
    }

    /// Kills the process, and returns the last lines of its standard error.
    pub async fn kill_and_explain(self) -> String {
        drop((self.child, self.watchdog));
        let lines = timeout(LAST_LINES_TIMEOUT, self.stderr).await.ok().and_then(Result::ok);
        Vec::from(lines.unwrap_or_default()).join("\n")
    }
}

/// Puts the command into a process group with a shell that kills the group once its input closes.
/// That happens when the shell is dropped, and also when the gateway is killed. The separate group
/// also keeps Ctrl-C from the child while open turns finish.
#[cfg(unix)]
fn join_watchdog(command: &mut Command) -> Result<Option<Child>> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]).env_clear();
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let shell = shell.process_group(0).spawn().context("cannot run /bin/sh")?;
    command.process_group(shell.id().context("/bin/sh has ended")?.try_into()?);
    Ok(Some(shell))
}

#[cfg(not(unix))]
fn join_watchdog(_: &mut Command) -> Result<Option<Child>> {
    Ok(None)
}

/// Copies a child's output into the gateway's log, so that a JSON log stays valid JSON. Returns
/// the last lines.
pub async fn log_lines(
    pipe: impl AsyncRead + Unpin,
    server: String,
    secrets: Vec<String>,
) -> VecDeque<String> {
    let (mut pipe, mut line, mut last_lines) = (BufReader::new(pipe), Vec::new(), VecDeque::new());
    while let Ok(1..) = (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
        let text = secrets::redact(String::from_utf8_lossy(&line).trim_end(), &secrets);
        tracing::info!(server, said = text, "from a child process");
        last_lines.push_back(text);
        last_lines.drain(..last_lines.len().saturating_sub(KEPT_LINES));
        line.clear();
    }
    last_lines
}
