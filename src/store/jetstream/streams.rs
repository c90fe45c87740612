//! Creates the store's streams, and checks those that are there.

use anyhow::{Context as _, ensure};
use async_nats::jetstream::Context;
use async_nats::jetstream::stream::{Config, Stream};

const FORMAT: &str = "vystak-gateway format 1";
const CLUSTER_REPLICAS: usize = 3;

/// A stream that is there is made at least as large and as long-lived as is `wanted`.
pub async fn provide(context: &Context, wanted: Config) -> anyhow::Result<Stream> {
    let in_cluster = context.client().server_info().cluster.is_some();
    let num_replicas = if in_cluster { CLUSTER_REPLICAS } else { 1 };
    let wanted = Config { description: Some(FORMAT.into()), num_replicas, ..wanted };
    let name = &wanted.name;
    let stream = context.get_or_create_stream(&wanted).await.with_context(|| {
        format!("cannot open the stream {name}; it needs JetStream, with room for `limits.store`")
    })?;
    let found = &stream.cached_info().config;
    ensure!(
        found.description == wanted.description,
        "the stream {name} is not in {FORMAT}; upgrade the gateway, or name another store"
    );
    // NATS writes "no limit" as -1 bytes and as an age of 0.
    let grown = Config {
        max_bytes: if found.max_bytes < 0 { -1 } else { found.max_bytes.max(wanted.max_bytes) },
        max_age: if found.max_age.is_zero() {
            found.max_age
        } else {
            found.max_age.max(wanted.max_age)
        },
        ..found.clone()
    };
    if grown != *found {
        context.update_stream(&grown).await?;
    }
    Ok(stream)
}
