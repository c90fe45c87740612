//! Each channel turns its wire format into turns, and their events back into its wire format.

mod a2a;
mod body;
mod console;
mod errors;
mod messages;
mod middleware;
mod openai;
mod params;
mod respond;
mod slack;
mod status;

use std::sync::Arc;

use axum::Router;

use crate::counter::Counter;
use crate::gateway::Gateway;
use crate::turn::{Error, ErrorCode};
use middleware::Middleware;

pub use a2a::server::{Refusal, Task, Tasks, serve as serve_a2a};
pub use slack::Slack;

pub fn router(gateway: &Arc<Gateway>, connections: Counter) -> Middleware {
    let routes = openai::routes()
        .merge(a2a::routes())
        .merge(messages::routes())
        .merge(console::routes(gateway))
        .merge(status::routes(connections));
    Middleware::new(
        routes.fallback(errors::no_route).method_not_allowed_fallback(errors::wrong_method),
        gateway,
    )
}

/// For connections past the limit.
pub fn refusal(gateway: &Arc<Gateway>) -> Middleware {
    let refuse = async || {
        let message = "The gateway has too many connections (limits.connections). Try again.";
        Error::new(ErrorCode::Overloaded, message).retry_soon()
    };
    Middleware::new(Router::new().fallback(refuse), gateway)
}
