//! The accept loop. `axum::serve` leaves Nagle's algorithm on, and has no limits or deadlines.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tower::Service;
use tower_http::normalize_path::NormalizePath;

use crate::config::Limits;
use crate::counter::Counter;

const BACKLOG: u32 = 4096;
const AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);
/// How many connections past the limit are told so at one time, and how long each may take.
/// Further ones are closed.
const REFUSALS: usize = 1024;
const REFUSAL_TIME: Duration = Duration::from_secs(2);
/// How long connections get to send their last bytes.
const LAST_BYTES: Duration = Duration::from_secs(1);

pub struct Server<S> {
    pub router: S,
    /// Answers connections past the limit.
    pub refusal: S,
    pub limits: Limits,
    pub connections: Counter,
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    #[cfg(unix)]
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl<S> Server<S>
where
    S: Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    pub async fn serve(self, listener: TcpListener, until: impl Future<Output = ()>) {
        let open = GracefulShutdown::new();
        tokio::select! {
            () = self.accept(listener, &open) => {}
            () = until => {}
        }
        let _ = timeout(LAST_BYTES, open.shutdown()).await;
    }

    async fn accept(self, listener: TcpListener, open: &GracefulShutdown) {
        let service = TowerToHyperService::new(NormalizePath::trim_trailing_slash(self.router));
        let (refusal, refusals) = (TowerToHyperService::new(self.refusal), Counter::default());
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.limits.header_time);
        let mut once = http.clone();
        once.keep_alive(false);
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(AFTER_ACCEPT_ERROR).await;
                    continue;
                }
            };
            // It fails only on a connection that is already gone.
            let _ = stream.set_nodelay(true);
            if let Some(slot) = self.connections.take(self.limits.connections) {
                let mut stream = TimeoutWriter::new(stream);
                stream.set_timeout(Some(self.limits.write_time));
                let connection =
                    http.serve_connection(TokioIo::new(Box::pin(stream)), service.clone());
                tokio::spawn(open.watch(connection).map(|_| drop(slot)));
            } else if let Some(slot) = refusals.take(REFUSALS) {
                let connection = once.serve_connection(TokioIo::new(stream), refusal.clone());
                tokio::spawn(timeout(REFUSAL_TIME, connection).map(|_| drop(slot)));
            }
        }
    }
}
