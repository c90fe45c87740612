//! Creates the store's streams to suit the NATS set-up, and checks those that are there.

use std::sync::Once;

use anyhow::{Context as _, Result, bail, ensure};
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::stream::{Config, DiscardPolicy, Stream};
use async_nats::jetstream::{Context, ErrorCode};

use crate::config::NatsConfig;

const FORMAT: &str = "vystak-gateway format 1";
const CLUSTER_REPLICAS: usize = 3;

#[derive(Clone)]
pub struct Streams {
    pub context: Context,
    pub config: NatsConfig,
    /// `limits.store`.
    pub capacity: u64,
    /// Streams that exist are left as they are.
    pub is_check: bool,
}

impl Streams {
    /// Creates the stream, or brings an existing one up to `wanted`. In an account that demands a
    /// size for each stream, one that has none gets `fallback_bytes`.
    pub async fn ensure(&self, wanted: Config, fallback_bytes: u64) -> Result<Stream> {
        // A full stream must refuse writes. Otherwise it would drop its oldest, whatever they are.
        let wanted =
            Config { description: Some(FORMAT.into()), discard: DiscardPolicy::New, ..wanted };
        let name = &wanted.name;
        let stream = self.get_or_create(wanted.clone(), fallback_bytes.try_into()?).await?;
        let existing = &stream.cached_info().config;
        ensure!(
            existing.description == wanted.description,
            "the stream {name} is not in {FORMAT}; upgrade the gateway, or name another store"
        );
        let num_replicas = self.config.replicas.unwrap_or(existing.num_replicas);
        self.check_version(num_replicas)?;
        let mut updated = Config { num_replicas, discard: wanted.discard, ..existing.clone() };
        // NATS writes "no limit" as -1 bytes and as an age of 0.
        if existing.max_bytes >= 0 {
            updated.max_bytes = existing.max_bytes.max(wanted.max_bytes);
        }
        if !existing.max_age.is_zero() {
            updated.max_age = existing.max_age.max(wanted.max_age);
        }
        if updated != *existing && !self.is_check {
            let result = self.context.update_stream(&updated).await;
            result.with_context(|| {
                format!("cannot give the stream {name} its size, age and replicas")
            })?;
        }
        Ok(stream)
    }

    /// NATS does not tell a client how many of its servers have JetStream, but by refusing.
    async fn get_or_create(&self, mut config: Config, fallback_bytes: i64) -> Result<Stream> {
        let in_cluster = self.context.client().server_info().cluster.is_some();
        let (name, chosen) = (config.name.clone(), self.config.replicas);
        config.num_replicas = chosen.unwrap_or(if in_cluster { CLUSTER_REPLICAS } else { 1 });
        loop {
            let error = match self.context.get_or_create_stream(&config).await {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            let code = match error.kind() {
                CreateStreamErrorKind::JetStream(error) => Some(error.error_code()),
                _ => None,
            };
            let may_have_fewer = chosen.is_none() && config.num_replicas == CLUSTER_REPLICAS;
            match code {
                // A leaf node has a cluster's name, even if it is alone.
                Some(ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED) if may_have_fewer => {
                    config.num_replicas = 1
                }
                Some(ErrorCode::CLUSTER_NO_PEERS)
                    if may_have_fewer && self.config.servers.len() < CLUSTER_REPLICAS =>
                {
                    tracing::warn!(
                        stream = name,
                        "NATS has no place for 3 replicas, so trying 2; `gateway.nats.replicas` sets the number"
                    );
                    config.num_replicas = 2;
                }
                Some(ErrorCode::STREAM_MAX_BYTES_REQUIRED) if config.max_bytes <= 0 => {
                    config.max_bytes = fallback_bytes.max(1)
                }
                _ => bail!(
                    "cannot open the stream {name}: {error}. It needs JetStream on {} of the servers \
                     (`gateway.nats.replicas`), each with room for `limits.store`",
                    config.num_replicas
                ),
            }
        }
    }

    /// Older servers check a write's condition before they replicate it, so two rivals both pass.
    fn check_version(&self, replicas: usize) -> Result<()> {
        let client = self.context.client();
        ensure!(
            replicas == 1 || client.is_server_compatible(2, 9, 21),
            "NATS {} can accept both of two conflicting writes to a replicated stream, which would mix \
             conversations; upgrade the cluster to 2.11 or later, or set `gateway.nats.replicas: 1`",
            client.server_info().version
        );
        if replicas > 1 && !client.is_server_compatible(2, 11, 0) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "before NATS 2.11, a cluster can lose its last writes when its leader changes"
                )
            });
        }
        Ok(())
    }
}
