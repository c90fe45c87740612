//! Serves one HTTP/2 connection, with the deadlines that HTTP/1 gets from hyper and the socket.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::HOST;
use axum::response::Response;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt};

use crate::config::Limits;

const MAX_STREAMS: u32 = 200;
/// Tokens that list many groups are large.
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// A large reply is sent in pieces, so that a slow reader can be told from one that has stopped.
const PIECE_BYTES: usize = 64 << 10;

/// The body of a reply. It lives as long as its request.
#[derive(Default)]
struct Reply {
    /// Dropped if the client stops reading, which ends the turn behind it.
    pieces: Option<BoxStream<'static, Result<Bytes, axum::Error>>>,
    unread_since: Option<Instant>,
}

struct Requests {
    open: Vec<Weak<Mutex<Reply>>>,
    last_busy: Instant,
}

pub async fn serve<S>(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: S,
    limits: Limits,
    stopping: CancellationToken,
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
        let (slot, replying) = (requests.lock().add(), service.clone().oneshot(request));
        async move { replying.await.map(|reply| reply.map(|body| watch(body, slot))) }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new());
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    let until_idle = async || {
        watched.lock().last_busy = Instant::now();
        let pause = (limits.header_time.min(limits.write_time) / 4).max(Duration::from_millis(10));
        while watched.lock().drop_unread(limits.write_time) < limits.header_time {
            sleep(pause).await;
        }
    };
    tokio::select! {
        _ = &mut connection => return,
        _ = stopping.run_until_cancelled(until_idle()) => {}
    }
    // This tells the client which of its requests will still be answered.
    connection.as_mut().graceful_shutdown();
    tokio::select! { _ = connection => {}, () = until_idle() => {} }
}

impl Requests {
    fn add(&mut self) -> Arc<Mutex<Reply>> {
        let reply = Arc::default();
        self.open.retain(|open| open.strong_count() > 0);
        self.open.push(Arc::downgrade(&reply));
        self.last_busy = Instant::now();
        reply
    }

    /// Drops the replies that have not been read for `limit`. Returns how long no other was open.
    fn drop_unread(&mut self, limit: Duration) -> Duration {
        if !self.open.is_empty() {
            self.last_busy = Instant::now();
        }
        self.open.retain(|open| {
            let Some(reply) = open.upgrade() else { return false };
            let Reply { pieces, unread_since } = &mut *reply.lock();
            pieces.take_if(|_| unread_since.is_some_and(|since| since.elapsed() > limit)).is_none()
        });
        self.last_busy.elapsed()
    }
}

/// hyper asks for the next piece only once the client has room for the last one.
fn watch(body: Body, reply: Arc<Mutex<Reply>>) -> Body {
    if body.size_hint().upper().is_some_and(|size| size <= PIECE_BYTES as u64) {
        return body;
    }
    let split = |mut rest: Bytes| {
        stream::iter(std::iter::from_fn(move || {
            (!rest.is_empty())
                .then(|| Ok::<_, axum::Error>(rest.split_to(rest.len().min(PIECE_BYTES))))
        }))
    };
    reply.lock().pieces = Some(body.into_data_stream().map_ok(split).try_flatten().boxed());
    Body::from_stream(stream::poll_fn(move |context| {
        let Reply { pieces: Some(pieces), unread_since } = &mut *reply.lock() else {
            return Poll::Ready(Some(Err(axum::Error::new("the client has stopped reading"))));
        };
        let piece = pieces.poll_next_unpin(context);
        *unread_since = piece.is_ready().then(Instant::now);
        piece
    }))
}
