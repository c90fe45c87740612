//! Each channel turns its wire format into turns, and their events back into its wire format.

mod errors;
mod front;
mod openai;
mod status;

use std::sync::Arc;

use axum::extract::State;
use axum::{Router, middleware};

use crate::counter::Counter;
use crate::gateway::Gateway;
use crate::turn::{Code, Error};

pub fn router(gateway: &Arc<Gateway>, connections: Counter) -> Router {
    let routes = openai::routes().merge(status::routes(connections));
    behind_front(
        routes.fallback(errors::no_route).method_not_allowed_fallback(errors::wrong_method),
        gateway,
    )
}

/// For connections past the limit.
pub fn refusal(gateway: &Arc<Gateway>) -> Router {
    let refuse = async |_: State<Arc<Gateway>>| {
        let message = "The gateway has too many connections (limits.connections). Try again.";
        Error::new(Code::Overloaded, message).retry_soon()
    };
    behind_front(Router::new().fallback(refuse), gateway)
}

fn behind_front(routes: Router<Arc<Gateway>>, gateway: &Arc<Gateway>) -> Router {
    routes
        .layer(front::cors(gateway.clone()))
        .layer(middleware::from_fn_with_state(gateway.clone(), front::front))
        .with_state(gateway.clone())
}
