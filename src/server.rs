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
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How many connections over the limit get an error reply at a time. Further ones are just closed.
const MAX_OPEN_REFUSALS: usize = 1024;
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// How long open connections get to finish their replies at shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Server<S> {
    pub router: S,
    /// Answers connections past the limit.
    pub overload_router: S,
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
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        let graceful = GracefulShutdown::new();
        tokio::select! {
            () = self.accept(listener, &graceful) => {}
            () = shutdown => {}
        }
        let _ = timeout(SHUTDOWN_TIMEOUT, graceful.shutdown()).await;
    }

    async fn accept(self, listener: TcpListener, graceful: &GracefulShutdown) {
        let service = TowerToHyperService::new(NormalizePath::trim_trailing_slash(self.router));
        let (refuse, refusals) =
            (TowerToHyperService::new(self.overload_router), Counter::default());
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.limits.header_time);
        let mut http_no_keep_alive = http.clone();
        http_no_keep_alive.keep_alive(false);
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            // It fails only on a connection that is already gone.
            let _ = stream.set_nodelay(true);
            if let Some(guard) = self.connections.try_acquire(self.limits.connections) {
                let mut stream = TimeoutWriter::new(stream);
                stream.set_timeout(Some(self.limits.write_time));
                let connection =
                    http.serve_connection(TokioIo::new(Box::pin(stream)), service.clone());
                tokio::spawn(graceful.watch(connection).map(|_| drop(guard)));
            } else if let Some(guard) = refusals.try_acquire(MAX_OPEN_REFUSALS) {
                let connection =
                    http_no_keep_alive.serve_connection(TokioIo::new(stream), refuse.clone());
                tokio::spawn(timeout(REFUSAL_TIMEOUT, connection).map(|_| drop(guard)));
            }
        }
    }
}
