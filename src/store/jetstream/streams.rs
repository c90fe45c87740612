//! Creates the store's streams, and checks those that are there.

use anyhow::{Context as _, ensure};
use async_nats::jetstream::Context;
use async_nats::jetstream::stream::{Config, Stream};

const FORMAT: &str = "vystak-gateway format 1";
const CLUSTER_REPLICAS: usize = 3;

/// Creates the stream, or raises an existing one's size and age limits to those in `wanted`.
pub async fn ensure_stream(context: &Context, wanted: Config) -> anyhow::Result<Stream> {
    let in_cluster = context.client().server_info().cluster.is_some();
    let num_replicas = if in_cluster { CLUSTER_REPLICAS } else { 1 };
    let wanted = Config { description: Some(FORMAT.into()), num_replicas, ..wanted };
    let name = &wanted.name;
    let stream = context.get_or_create_stream(&wanted).await.with_context(|| {
        format!("cannot open the stream {name}; it needs JetStream, with room for `limits.store`")
    })?;
    let existing = &stream.cached_info().config;
    ensure!(
        existing.description == wanted.description,
        "the stream {name} is not in {FORMAT}; upgrade the gateway, or name another store"
    );
    // NATS writes "no limit" as -1 bytes and as an age of 0.
    let mut updated = existing.clone();
    if existing.max_bytes >= 0 {
        updated.max_bytes = existing.max_bytes.max(wanted.max_bytes);
    }
    if !existing.max_age.is_zero() {
        updated.max_age = existing.max_age.max(wanted.max_age);
    }
    if updated != *existing {
        context.update_stream(&updated).await?;
    }
    Ok(stream)
}
