//! A real `nats-server` with JetStream, as a child process. Tests that use it are `#[ignore]`d.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use async_nats::jetstream::{self, stream::Config};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

/// The server on the `PATH`, which may be 2.9.
pub const SYSTEM_SERVER: &str = "nats-server";
/// Version 2.10, from `tests/interop/install-nats`.
pub const CLUSTER_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/interop/nats-server");

pub struct Nats {
    pub url: String,
    program: &'static str,
    dir: TempDir,
    child: Option<Child>,
    port: Port,
}

/// Bound but not listening, which keeps it from other tests and still lets the server have it.
struct Port(TcpSocket);

impl Port {
    fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    fn address(&self) -> std::net::SocketAddr {
        self.0.local_addr().unwrap()
    }
}

impl Nats {
    /// Its name is `n` and its port. `settings` are further lines of its configuration file.
    pub fn start(settings: &str) -> Self {
        Self::start_program(SYSTEM_SERVER, settings)
    }

    fn start_program(program: &'static str, settings: &str) -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), Port::new());
        let jetstream = "jetstream { store_dir: data, max_file_store: 1T }";
        let (address, name) = (port.address(), port.address().port());
        let config =
            format!("server_name: n{name}\nlisten: \"{address}\"\n{jetstream}\n{settings}\n");
        std::fs::write(dir.path().join("nats.conf"), config).unwrap();
        let mut nats =
            Self { url: format!("nats://{}", port.address()), program, dir, child: None, port };
        nats.up();
        nats
    }

    /// With a `jetstream` folder that another server has left, which it takes over.
    pub fn start_on(folder: &Path) -> Self {
        let mut nats = Self::start("");
        nats.down();
        let own = nats.dir.path().join("data/jetstream");
        std::fs::remove_dir_all(&own).unwrap();
        std::fs::rename(folder, own).unwrap();
        nats.up();
        nats
    }

    /// Now and then, a new cluster never adds one of its nodes to JetStream. It is then replaced.
    pub async fn cluster<const N: usize>(program: &'static str) -> [Self; N] {
        for _ in 0..3 {
            let nodes = Self::start_nodes::<N>(program);
            if timeout(Duration::from_secs(20), nodes[0].place_replicas(N)).await.is_ok() {
                return nodes;
            }
        }
        panic!("the NATS cluster never formed");
    }

    /// Returns once the cluster has accepted a stream with that many replicas.
    async fn place_replicas(&self, num_replicas: usize) {
        let context = jetstream::new(async_nats::connect(&self.url).await.unwrap());
        let probe = Config { name: "probe".into(), num_replicas, ..Config::default() };
        let create = || timeout(Duration::from_secs(2), context.create_stream(&probe));
        while !matches!(create().await, Ok(Ok(_))) {
            sleep(Duration::from_millis(200)).await;
        }
    }

    fn start_nodes<const N: usize>(program: &'static str) -> [Self; N] {
        let ports = [(); N].map(|()| Port::new());
        let routes =
            ports.each_ref().map(|port| format!("\"nats://{}\"", port.address())).join(",");
        ports.each_ref().map(|port| {
            let own = port.address();
            let cluster = format!("cluster {{ name: c, listen: \"{own}\", routes: [{routes}] }}");
            let nats = Self::start_program(program, &cluster);
            wait_for(port);
            nats
        })
    }

    /// Starts it again, on the same port and data.
    pub fn up(&mut self) {
        let mut command = Command::new(self.program);
        command.args(["-c", "nats.conf"]).current_dir(self.dir.path()).stderr(Stdio::null());
        self.child = Some(command.spawn().unwrap());
        wait_for(&self.port);
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// `kill -9`.
    pub fn down(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

fn wait_for(port: &Port) {
    let listens = |_| {
        std::thread::sleep(Duration::from_millis(20));
        TcpStream::connect(port.address()).is_ok()
    };
    assert!((0..1500).any(listens), "nats-server never listened");
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.down();
    }
}
