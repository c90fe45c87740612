//! The accept loop. `axum::serve` leaves Nagle's algorithm on and has no header timeout.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tower_http::normalize_path::NormalizePath;

const BACKLOG: u32 = 4096;
/// Also how long a connection may stay idle, so it is above the 60 s of common load balancers.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(listener: TcpListener, router: Router) {
    let service = TowerToHyperService::new(NormalizePath::trim_trailing_slash(router));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                // It fails only on a connection that is already gone.
                let _ = stream.set_nodelay(true);
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(AFTER_ACCEPT_ERROR).await;
            }
        }
    }
}
