//! What every HTTP request passes: its id, the check of its origin, and its key.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequestParts, Request};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, RETRY_AFTER};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use tower::{Layer, Service};
use tower_http::cors::{AllowHeaders, AllowOrigin, Cors, CorsLayer};
use url::{Host, Url};

use crate::config::Config;
use crate::gateway::{Caller, Gateway};
use crate::turn::{Error, ErrorCode, TraceContext};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const REQUEST_ID_BYTES: usize = 128;
const PREFLIGHT_STANDS: Duration = Duration::from_secs(600);

/// The routes, behind the checks.
#[derive(Clone)]
pub struct Middleware(Arc<Behind>);

struct Behind {
    gateway: Arc<Gateway>,
    routes: Router,
    for_pages: Cors<Router>,
}

impl Middleware {
    pub fn new(routes: Router<Arc<Gateway>>, gateway: &Arc<Gateway>) -> Self {
        let routes = routes.with_state(gateway.clone());
        let for_pages = cors(gateway.clone()).layer(routes.clone());
        Self(Arc::new(Behind { gateway: gateway.clone(), routes, for_pages }))
    }
}

impl Service<Request<Incoming>> for Middleware {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        Box::pin(middleware(self.0.clone(), request).map(Ok))
    }
}

async fn middleware(behind: Arc<Behind>, mut request: Request<Incoming>) -> Response {
    let gateway = &behind.gateway;
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(byte);
    let given = request
        .headers()
        .get(REQUEST_ID)
        .filter(|id| (1..=REQUEST_ID_BYTES).contains(&id.len()) && id.as_bytes().iter().all(plain));
    let id = given.cloned().unwrap_or_else(new_request_id);
    request.headers_mut().insert(REQUEST_ID, id.clone());
    let asks_for_work =
        request.method() == Method::POST && !request.uri().path().starts_with("/console");
    let shown = request.headers().get(AUTHORIZATION).cloned();
    // A router is always ready.
    let Ok(mut response) = match check_origin(request.headers(), gateway) {
        Ok(false) => behind.routes.clone().call(request).await,
        Ok(true) => Box::pin(behind.for_pages.clone().call(request)).await,
        Err(error) => Ok(error.into_response()),
    };
    // A turn logs its own failure. Other messages may quote the request, so they stay out.
    if let Some(error) = response.extensions().get::<Error>().filter(|error| !error.reported) {
        let (request_id, code) = (id.to_str().ok(), error.code.as_str());
        tracing::info!(request_id, code, param = error.param, detail = error.detail, "refused");
        gateway.metrics.refusal(error.code);
        if asks_for_work {
            let caller = gateway.authenticate(bearer(shown.as_ref())).ok();
            let key = caller.as_ref().and_then(Caller::owner);
            gateway.activity.refusal(request_id.unwrap_or_default(), key, error);
        }
    }
    response.headers_mut().insert(REQUEST_ID, id);
    response
}

fn new_request_id() -> HeaderValue {
    let mut digits = [0; uuid::fmt::Simple::LENGTH];
    uuid::Uuid::new_v4().simple().encode_lower(&mut digits);
    HeaderValue::from_bytes(&digits).unwrap_or(HeaderValue::from_static("none"))
}

pub fn request_id(headers: &HeaderMap) -> &str {
    headers.get(REQUEST_ID).and_then(|id| id.to_str().ok()).unwrap_or_default()
}

pub fn trace_context(headers: &HeaderMap) -> TraceContext {
    let header = |name: &str| Some((name.into(), headers.get(name)?.to_str().ok()?.into()));
    ["traceparent", "tracestate"].into_iter().filter_map(header).collect()
}

/// Whether a page has sent the request.
/// CORS alone would only hide the reply: a page can send a plain POST without asking first.
fn check_origin(headers: &HeaderMap, gateway: &Gateway) -> Result<bool, Error> {
    let Some(origin) = headers.get(ORIGIN) else { return Ok(false) };
    let config = &gateway.snapshot().config;
    if is_listed(origin, config) || is_own(origin, headers.get(HOST), config).unwrap_or(false) {
        return Ok(true);
    }
    let message = "Pages from this origin may not use the gateway. List it in `cors_origins`.";
    Err(Error::new(ErrorCode::RouteDenied, message).with_detail(format_args!("origin {origin:?}")))
}

fn is_listed(origin: &HeaderValue, config: &Config) -> bool {
    config.cors_origins.iter().any(|listed| listed == "*" || listed.as_bytes() == origin.as_bytes())
}

fn is_own(origin: &HeaderValue, host: Option<&HeaderValue>, config: &Config) -> Option<bool> {
    let origin = origin.to_str().ok()?.split_once("://")?.1;
    Some(host? == origin && is_own_host(origin, config))
}

/// Anyone can point a host name at this machine, so without keys a name counts only if listed.
pub fn is_own_host(host: &str, config: &Config) -> bool {
    let url = Url::parse(&format!("http://{host}"));
    let unnamed = |host: Host<&str>| !matches!(host, Host::Domain(name) if name != "localhost");
    let lists = |origin: &String| origin == "*" || origin.ends_with(&format!("://{host}"));
    !config.keys.is_empty()
        || url.is_ok_and(|url| url.host().is_some_and(unnamed))
        || config.cors_origins.iter().any(lists)
}

fn cors(gateway: Arc<Gateway>) -> CorsLayer {
    let ours = ["x-session-id", "x-session-source", "x-should-retry"].map(HeaderName::from_static);
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| {
            is_listed(origin, &gateway.snapshot().config)
        }))
        .allow_methods([Method::GET, Method::POST, Method::DELETE])
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers([&ours[..], &[REQUEST_ID, RETRY_AFTER]].concat())
        .max_age(PREFLIGHT_STANDS)
}

impl FromRequestParts<Arc<Gateway>> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Error> {
        gateway.authenticate(bearer(parts.headers.get(AUTHORIZATION)))
    }
}

fn bearer(header: Option<&HeaderValue>) -> Option<&[u8]> {
    let (scheme, secret) = header?.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| secret.trim_ascii())
}
