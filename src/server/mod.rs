//! The accept loop. `axum::serve` leaves Nagle's algorithm on, and has no limits or deadlines.

mod http2;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::response::Response;
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use std::pin::Pin;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt};
use tower_http::normalize_path::NormalizePath;

use crate::config::Limits;
use crate::counter::Counter;
use crate::share::{Pool, Share, Tenant};

const BACKLOG: u32 = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// Connections past the limit serve one request each: a status route, or a key that holds few.
/// Past this many of them, further ones are closed.
const MAX_SPARE_CONNECTIONS: usize = 1024;
const SPARE_HEADER_TIME: Duration = Duration::from_secs(2);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long open connections get to finish their replies at shutdown.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Server<S> {
    pub router: S,
    pub limits: Limits,
    pub connections: Counter,
    /// Asked for each new connection, so that a reload can change the certificate.
    pub tls: Box<dyn Fn() -> Option<Arc<ServerConfig>> + Send + Sync>,
}

/// A client's connection. Each request has it among its extensions.
pub struct Connection {
    limit: usize,
    by_tenant: Pool,
    /// Set for a spare connection.
    spares_by_tenant: Option<Pool>,
    shares: Mutex<Option<(Share, Option<Share>)>>,
}

impl Connection {
    /// Counts the connection against the tenant until it closes, or serves another tenant.
    pub fn admit(&self, tenant: Tenant) -> bool {
        if tenant.is_none() {
            return self.spares_by_tenant.is_none();
        }
        let mut shares = self.shares.lock();
        if shares.as_ref().is_none_or(|(share, _)| share.tenant != tenant) {
            *shares = self.take_shares(tenant);
        }
        shares.is_some()
    }

    fn take_shares(&self, tenant: Tenant) -> Option<(Share, Option<Share>)> {
        let spare = match &self.spares_by_tenant {
            Some(spares) => Some(spares.try_take_one(tenant, MAX_SPARE_CONNECTIONS)?),
            None => None,
        };
        Some((self.by_tenant.try_take_one(tenant, self.limit)?, spare))
    }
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
        let (graceful, stopping) = (GracefulShutdown::new(), CancellationToken::new());
        tokio::select! {
            () = self.accept(listener, &graceful, &stopping) => {}
            () = shutdown => {}
        }
        stopping.cancel();
        let _ = timeout(SHUTDOWN_TIMEOUT, graceful.shutdown()).await;
    }

    async fn accept(
        self,
        listener: TcpListener,
        graceful: &GracefulShutdown,
        stopping: &CancellationToken,
    ) {
        let router = NormalizePath::trim_trailing_slash(self.router);
        let (limit, spares) = (self.limits.connections, Counter::default());
        let (by_tenant, spares_by_tenant) = (Pool::default(), Pool::default());
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(self.limits.header_time);
        let mut spare_http = http.clone();
        spare_http.keep_alive(false).header_read_timeout(SPARE_HEADER_TIME);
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
            let guard = self.connections.try_acquire(limit);
            let (is_spare, by_tenant) = (guard.is_none(), by_tenant.clone());
            let Some(guard) = guard.or_else(|| spares.try_acquire(MAX_SPARE_CONNECTIONS)) else {
                continue;
            };
            let spares_by_tenant = is_spare.then(|| spares_by_tenant.clone());
            let connection =
                Arc::new(Connection { limit, by_tenant, spares_by_tenant, shares: None.into() });
            let service = router.clone().map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(connection.clone());
                request
            });
            let mut stream = TimeoutWriter::new(stream);
            stream.set_timeout(Some(self.limits.write_time));
            let (stream, http) = (Box::pin(stream), if is_spare { &spare_http } else { &http });
            let Some(tls) = (self.tls)() else {
                let service = TowerToHyperService::new(service);
                let serving = http.serve_connection(TokioIo::new(stream), service);
                tokio::spawn(graceful.watch(serving).map(|_| drop(guard)));
                continue;
            };
            let (http, watcher, limits) = (http.clone(), graceful.watcher(), self.limits);
            let stopping = stopping.clone();
            tokio::spawn(async move {
                let _guard = guard;
                let handshake = Box::pin(handshake(tls, stream, is_spare, limits));
                let Some(stream) = handshake.await else { return };
                if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
                    // A shutdown waits for as long as `watcher` exists.
                    return Box::pin(http2::serve(stream, service, limits, stopping)).await;
                }
                let service = TowerToHyperService::new(service);
                let _ = watcher.watch(http.serve_connection(TokioIo::new(stream), service)).await;
            });
        }
    }
}

type Socket = Pin<Box<TimeoutWriter<TcpStream>>>;

async fn handshake(
    mut tls: Arc<ServerConfig>,
    socket: Socket,
    is_spare: bool,
    limits: Limits,
) -> Option<TlsStream<Socket>> {
    let mut time = HANDSHAKE_TIMEOUT.min(limits.header_time);
    if is_spare {
        // Only HTTP/1 can end a connection after one request.
        Arc::make_mut(&mut tls).alpn_protocols.clear();
        time = time.min(SPARE_HEADER_TIME);
    }
    let stream = timeout(time, TlsAcceptor::from(tls).accept(socket)).await.ok()?;
    stream.inspect_err(|error| tracing::debug!("a TLS handshake failed: {error}")).ok()
}
