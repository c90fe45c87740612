//! Each channel turns its wire format into turns, and their events back into its wire format.

mod a2a;
mod body;
mod console;
mod errors;
mod headers;
mod mcp;
mod messages;
mod middleware;
mod openai;
mod params;
mod respond;
mod sessions;
mod slack;
mod status;
mod usage;

use std::sync::Arc;

use axum::Router;
use axum::routing::{delete, get};

use crate::counter::Counter;
use crate::gateway::Gateway;

pub use a2a::binding::RequestError;
pub use a2a::deliveries::send_push_notifications;
pub use a2a::server::{Task, TaskRunner, serve_json_rpc};
pub use body::BodyReader;
pub use middleware::with_middleware;
pub use slack::Slack;

/// The routes that `openapi.yaml` describes: all but the console's.
fn api_routes(connections: Counter) -> Router<Arc<Gateway>> {
    let channels = openai::routes().merge(a2a::routes()).merge(messages::routes());
    channels
        .merge(mcp::routes())
        .merge(status::routes(connections))
        .route("/v1/usage", get(usage::list))
        .route("/v1/sessions/{id}", delete(sessions::delete))
}

pub fn routes(gateway: &Arc<Gateway>, connections: Counter) -> Router<Arc<Gateway>> {
    let routes = api_routes(connections).merge(console::routes(gateway));
    routes.fallback(errors::no_route).method_not_allowed_fallback(errors::wrong_method)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    /// No request can find an undescribed path, but a router's `Debug` output lists its paths.
    #[test]
    fn the_router_has_exactly_the_described_paths() {
        let router = format!("{:?}", super::api_routes(Default::default())).replace("{*", "{");
        let is_route = |text: &&str| text.starts_with('/') && *text != "/" && !text.contains("__");
        let served: BTreeSet<_> = router.split('"').filter(is_route).collect();
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/src/channels/openapi.yaml");
        let file = std::fs::read_to_string(file).unwrap();
        let api: serde_json::Value = serde_saphyr::from_str(&file).unwrap();
        assert_eq!(served, api["paths"].as_object().unwrap().keys().map(|path| &**path).collect());
    }
}
