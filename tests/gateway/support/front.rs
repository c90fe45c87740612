//! A TCP proxy before an agent, which can add TLS and can go down.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::Agent;

pub struct Front {
    pub address: SocketAddr,
    agent: String,
    tls: Option<TlsAcceptor>,
    serving: Option<JoinHandle<()>>,
    /// Keeps the port from other tests while the proxy is down.
    _reserved: TcpSocket,
}

fn socket(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

impl Front {
    pub fn new(agent: &Agent, tls: Option<TlsAcceptor>) -> Self {
        let reserved = socket(([127, 0, 0, 1], 0).into());
        let (address, agent) = (reserved.local_addr().unwrap(), agent.url.replace("http://", ""));
        let mut front = Self { address, agent, tls, serving: None, _reserved: reserved };
        front.up();
        front
    }

    pub fn up(&mut self) {
        let listener = socket(self.address).listen(128).unwrap();
        let (agent, tls) = (self.agent.clone(), self.tls.clone());
        self.serving = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut outer, _)) = listener.accept().await {
                let (agent, tls) = (agent.clone(), tls.clone());
                connections.spawn(async move {
                    let mut inner = TcpStream::connect(agent).await?;
                    match tls {
                        Some(tls) => {
                            copy_bidirectional(&mut tls.accept(outer).await?, &mut inner).await
                        }
                        None => copy_bidirectional(&mut outer, &mut inner).await,
                    }
                });
            }
        }));
    }

    /// Closes its connections, and refuses new ones.
    pub async fn down(&mut self) {
        let serving = self.serving.take().unwrap();
        serving.abort();
        assert!(serving.await.is_err());
        // A message written to a connection that is just closing would count as sent.
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
}
