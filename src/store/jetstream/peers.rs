//! Requests between the gateways of one store, over core NATS. They are not stored.

use std::time::Duration;

use async_nats::{Client, Subject};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use uuid::Uuid;

use super::{JetStream, nats_error};
use crate::store::Result;
use crate::turn::THIS_GATEWAY;

const ALL_GATEWAYS: Uuid = Uuid::nil();
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);

/// The subject on which the sender of a request waits for its reply.
pub struct PendingReply(Client, Subject);

impl PendingReply {
    /// Errors are ignored: a sender that gets no reply times out.
    pub async fn answer(self, reply: &impl Serialize) {
        if let Ok(bytes) = rmp_serde::to_vec_named(reply) {
            let _ = self.0.publish(self.1, bytes.into()).await;
        }
    }
}

impl JetStream {
    fn subject(&self, address: Uuid) -> String {
        format!("{}.gateways.{}", self.config.store_name(), address.simple())
    }

    /// How many bytes of text are certain to fit into one request or reply.
    pub fn message_room(&self) -> usize {
        self.connection().map_or(0, |connection| connection.client.max_payload() / 4)
    }

    /// Sends a request to whoever listens at the address `to`, and waits for the reply.
    pub async fn call<T: DeserializeOwned>(&self, to: Uuid, request: &impl Serialize) -> Result<T> {
        let bytes = rmp_serde::to_vec_named(request).map_err(nats_error)?;
        let reply = self.connection()?.client.request(self.subject(to), bytes.into());
        let reply = timeout(REPLY_TIMEOUT, reply).await.map_err(nats_error)?;
        rmp_serde::from_slice(&reply.map_err(nats_error)?.payload).map_err(nats_error)
    }

    /// Tells all other gateways. One that is not connected misses it.
    pub async fn broadcast(&self, news: &impl Serialize) {
        let bytes = rmp_serde::to_vec_named(&(*THIS_GATEWAY, news));
        if let (Ok(()), Ok(connection), Ok(bytes)) = (self.health(), self.connection(), bytes) {
            let _ = connection.client.publish(self.subject(ALL_GATEWAYS), bytes.into()).await;
        }
    }

    pub async fn broadcasts<T: DeserializeOwned>(
        &self,
    ) -> Result<impl Stream<Item = T> + Unpin + use<T>> {
        let client = &self.connection.wait().await.client;
        let messages = client.subscribe(self.subject(ALL_GATEWAYS)).await.map_err(nats_error)?;
        Ok(messages.filter_map(|message| {
            let news = rmp_serde::from_slice::<(Uuid, T)>(&message.payload).ok();
            std::future::ready(news.filter(|(from, _)| *from != *THIS_GATEWAY).map(|news| news.1))
        }))
    }

    /// Receives the requests to `address` until the stream is dropped. Malformed ones are skipped.
    pub async fn listen<R: DeserializeOwned>(
        &self,
        address: Uuid,
    ) -> Result<impl Stream<Item = (R, PendingReply)> + Unpin + use<R>> {
        let client = self.connection.wait().await.client.clone();
        let messages = client.subscribe(self.subject(address)).await.map_err(nats_error)?;
        Ok(messages.filter_map(move |message| {
            let request = rmp_serde::from_slice(&message.payload).ok();
            let pending = message.reply.map(|subject| PendingReply(client.clone(), subject));
            std::future::ready(request.zip(pending))
        }))
    }
}
