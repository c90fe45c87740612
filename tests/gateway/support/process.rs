//! The gateway as a child process.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{Nats, Reply, eventually};

pub struct Gateway {
    pub url: String,
    pub banner: String,
    pub dir: TempDir,
    pub http: reqwest::Client,
    child: Child,
    command: Command,
    _store: Option<Nats>,
}

impl Gateway {
    pub fn serve(config: &str) -> Self {
        Self::serve_with(config, &[])
    }

    pub fn serve_with(config: &str, env: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("vystak.yaml"), config).unwrap();
        Self::start_in(dir, &["serve"], env)
    }

    pub fn start(args: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), args, &[])
    }

    pub fn start_in(dir: TempDir, args: &[&str], env: &[(&str, &str)]) -> Self {
        let mut command = Self::command(dir.path());
        // With this set, the tests run on the shared store.
        let store = std::env::var_os("TEST_ON_NATS").map(|_| Nats::start(""));
        command.envs(store.iter().map(|nats| ("VYSTAK_GATEWAY_STORE", &nats.url)));
        command.args(args).envs(env.iter().copied());
        let (child, url, banner) = spawn(dir.path(), &mut command);
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { url, banner, dir, http, child, command, _store: store }
    }

    /// The binary, set to run in `dir` on a free port.
    pub fn command(dir: &Path) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vystak-gateway"));
        command.current_dir(dir).env("VYSTAK_GATEWAY_LISTEN", "127.0.0.1:0");
        command.env("VYSTAK_GATEWAY_DATA_DIR", "data");
        command
    }

    /// `kill -9`.
    pub fn crash(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// `kill -9`, then a start on the same data.
    pub fn crash_and_restart(&mut self) {
        self.crash();
        (self.child, self.url, self.banner) = spawn(self.dir.path(), &mut self.command);
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        signal(self.pid(), name);
    }

    /// Waits until it has ended by itself, and well.
    pub async fn exits(&mut self) {
        eventually("the gateway exits", async || self.child.try_wait().unwrap().is_some()).await;
        assert!(self.child.wait().unwrap().success());
    }

    /// Changes its file, and waits until the log says `result` once more.
    pub async fn reconfigure(&self, config: &str, result: &str) {
        let count = || self.log().matches(result).count();
        let before = count();
        std::fs::write(self.dir.path().join("vystak.yaml"), config).unwrap();
        eventually(result, async || count() > before).await;
    }

    pub async fn logs(&self, words: &str) {
        eventually(words, async || self.log().contains(words)).await;
    }

    /// The value of a series, without the prefix of its name.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let text = Reply::of(self.get("/metrics")).await.body;
        let start = format!("vystak_gateway_{series} ");
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("log")).unwrap()
    }
}

fn spawn(dir: &Path, command: &mut Command) -> (Child, String, String) {
    let log = File::options().create(true).append(true).open(dir.join("log")).unwrap();
    let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let mut banner = String::new();
    while !banner.contains("curl") {
        let read = stdout.read_line(&mut banner).unwrap();
        assert!(read > 0, "no start: {}", std::fs::read_to_string(dir.join("log")).unwrap());
    }
    let url = banner.split_whitespace().find(|word| word.contains("://")).unwrap();
    (child, url.to_owned(), banner)
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The gateway's log:\n{}", self.log());
        }
    }
}

pub fn signal(pid: u32, name: &str) {
    let kill = Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status();
    assert!(kill.unwrap().success());
}
