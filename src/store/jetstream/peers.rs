//! Requests between the gateways of one store, over core NATS. Nothing of them is stored.

use std::time::Duration;

use async_nats::{Client, Subject};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use uuid::Uuid;

use super::{JetStream, nats_error};
use crate::turn::Error;

const ANSWER_TIME: Duration = Duration::from_secs(3);

/// Whoever waits for the answer to a request.
pub struct PendingReply(Client, Subject);

impl PendingReply {
    /// A caller that gets no answer fails by itself.
    pub async fn answer(self, answer: &impl Serialize) {
        if let Ok(bytes) = rmp_serde::to_vec_named(answer) {
            let _ = self.0.publish(self.1, bytes.into()).await;
        }
    }
}

impl JetStream {
    fn subject(&self, address: Uuid) -> String {
        format!("{}.gateways.{}", self.config.store_name(), address.simple())
    }

    /// How many bytes of text surely fit into a request or an answer.
    pub fn message_room(&self) -> usize {
        self.connection().map_or(0, |connection| connection.client.max_payload() / 4)
    }

    pub async fn call<A: DeserializeOwned>(
        &self,
        address: Uuid,
        request: &impl Serialize,
    ) -> Result<A, Error> {
        let bytes = rmp_serde::to_vec_named(request).map_err(nats_error)?;
        let asking = self.connection()?.client.request(self.subject(address), bytes.into());
        let answer = timeout(ANSWER_TIME, asking).await.map_err(nats_error)?;
        rmp_serde::from_slice(&answer.map_err(nats_error)?.payload).map_err(nats_error)
    }

    /// The requests to an address, until the stream is dropped.
    pub async fn listen<R: DeserializeOwned>(
        &self,
        address: Uuid,
    ) -> Result<impl Stream<Item = (R, PendingReply)> + Unpin + use<R>, Error> {
        let client = self.connection.wait().await.client.clone();
        let messages = client.subscribe(self.subject(address)).await.map_err(nats_error)?;
        Ok(messages.filter_map(move |message| {
            let request = rmp_serde::from_slice(&message.payload).ok();
            std::future::ready(
                request.zip(message.reply.map(|to| PendingReply(client.clone(), to))),
            )
        }))
    }
}
