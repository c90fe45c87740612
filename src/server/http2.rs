//! Serves one HTTP/2 connection, with the deadlines that HTTP/1 gets from hyper and the socket.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::HOST;
use axum::response::Response;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::Watcher;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};
use tower::{Service, ServiceExt};

use crate::config::Limits;

const MAX_STREAMS: u32 = 200;
/// Tokens that list many groups are large.
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// A large reply is sent in pieces, so that a slow reader can be told from one that has stopped.
const PIECE_BYTES: usize = 64 << 10;

/// Since when a reply has been waiting for its client to read. It lives as long as its request.
type UnreadSince = Mutex<Option<Instant>>;

struct Requests {
    open: Vec<Weak<UnreadSince>>,
    last_busy: Instant,
}

pub async fn serve<S>(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: S,
    limits: Limits,
    shutdown: Watcher,
) where
    S: Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    let requests = Arc::new(Mutex::new(Requests { open: Vec::new(), last_busy: Instant::now() }));
    let watched = requests.clone();
    let service = service_fn(move |mut request: Request<Incoming>| {
        // HTTP/2 has the host in the URI, and the routes look for the header.
        if let Some(host) = request.uri().authority().and_then(|it| it.as_str().parse().ok()) {
            request.headers_mut().insert(HOST, host);
        }
        let (unread, replying) = (requests.lock().add(), service.clone().oneshot(request));
        async move { replying.await.map(|reply| reply.map(|body| watch(body, unread))) }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new());
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
    let overdue = async {
        while !watched.lock().is_overdue(limits) {
            sleep((limits.header_time.min(limits.write_time) / 4).max(Duration::from_millis(10)))
                .await;
        }
    };
    tokio::select! {
        _ = shutdown.watch(builder.serve_connection(TokioIo::new(socket), service)) => {}
        () = overdue => {}
    }
}

impl Requests {
    fn add(&mut self) -> Arc<UnreadSince> {
        let unread = Arc::default();
        self.open.retain(|open| open.strong_count() > 0);
        self.open.push(Arc::downgrade(&unread));
        self.last_busy = Instant::now();
        unread
    }

    /// Whether the connection has been idle, or a reply unread, for too long.
    fn is_overdue(&mut self, limits: Limits) -> bool {
        if !self.open.is_empty() {
            self.last_busy = Instant::now();
        }
        self.open.retain(|open| open.strong_count() > 0);
        let mut unread = self.open.iter().filter_map(|open| *open.upgrade()?.lock());
        self.last_busy.elapsed() > limits.header_time
            || unread.any(|since| since.elapsed() > limits.write_time)
    }
}

/// hyper asks for the next piece only once the client has room for the last one.
fn watch(body: Body, unread: Arc<UnreadSince>) -> Body {
    if body.size_hint().upper().is_some_and(|size| size <= PIECE_BYTES as u64) {
        return body;
    }
    let split = |mut rest: Bytes| {
        stream::iter(std::iter::from_fn(move || {
            (!rest.is_empty())
                .then(|| Ok::<_, axum::Error>(rest.split_to(rest.len().min(PIECE_BYTES))))
        }))
    };
    let mut pieces = body.into_data_stream().map_ok(split).try_flatten();
    Body::from_stream(stream::poll_fn(move |context| {
        let piece = pieces.poll_next_unpin(context);
        *unread.lock() = piece.is_ready().then(Instant::now);
        piece
    }))
}
