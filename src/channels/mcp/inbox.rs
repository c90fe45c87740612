//! Before 2026-07-28, a cancellation and the reply to an elicitation are requests of their own.
//! This brings them to the call that they are for, at whichever gateway that runs.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, select};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use uuid::Uuid;

use super::{SESSION_HEADER, Server};
use crate::channels::body::Fields;
use crate::digest::Digest;
use crate::turn::{Error, ErrorCode, UNCOUNTED_BYTES};

const MAX_UNREAD: usize = 4;

/// The inboxes of the calls at this gateway, by their address.
pub type Inboxes = Arc<Mutex<HashMap<Uuid, mpsc::Sender<ClientMessage>>>>;

#[derive(Serialize, Deserialize)]
pub enum ClientMessage {
    Cancel,
    /// The `result` is null if the client has answered with an error.
    Reply {
        id: String,
        result: Value,
    },
}

pub struct Inbox {
    inboxes: Inboxes,
    address: Uuid,
    messages: BoxStream<'static, ClientMessage>,
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.inboxes.lock().remove(&self.address);
    }
}

/// The next message. A call without an inbox never gets one.
pub async fn receive(inbox: &mut Option<Inbox>) -> ClientMessage {
    if let Some(inbox) = inbox
        && let Some(message) = inbox.messages.next().await
    {
        return message;
    }
    pending().await
}

/// An id for a request to the client, by which the reply finds the call with the JSON id `call`.
pub fn new_request_id(call: &Value) -> String {
    format!("{}:{call}", Uuid::new_v4().simple())
}

impl Server {
    /// Only the call's own owner and MCP session lead to its address.
    fn address(&self, call: &str) -> Option<Uuid> {
        let names = ["mcp call", self.caller.owner.id(), &self.header(SESSION_HEADER)?, call];
        Some(Uuid::from_bytes(Digest::of(names).bytes()))
    }

    /// `None` for a call outside an MCP session.
    pub(super) async fn open_inbox(&self, call: &Value) -> Result<Option<Inbox>, Error> {
        let Some(address) = self.address(&call.to_string()) else { return Ok(None) };
        let (sender, receiver) = mpsc::channel(MAX_UNREAD);
        let mut messages = ReceiverStream::new(receiver).boxed();
        if let Some(store) = self.caller.gateway.store.shared() {
            // Listening would wait for a store that has never been reached.
            store.health()?;
            let passed_on = store.listen(address).await?.then(async |(message, reply)| {
                reply.answer(&()).await;
                message
            });
            messages = select(messages, passed_on).boxed();
        }
        if !self.inboxes.lock().entry(address).or_insert(sender.clone()).same_channel(&sender) {
            return Err(Error::invalid("id", "Another open call has the same `id`."));
        }
        Ok(Some(Inbox { inboxes: self.inboxes.clone(), address, messages }))
    }

    /// Whether the call is open, and has got the message.
    async fn deliver(&self, call: &str, message: ClientMessage) -> Result<bool, Error> {
        let Some(address) = self.address(call) else { return Ok(false) };
        let here = self.inboxes.lock().get(&address).cloned();
        Ok(match (here, self.caller.gateway.store.shared()) {
            (Some(inbox), _) => inbox.try_send(message).is_ok(),
            (None, Some(store)) => {
                store.health()?;
                store.call::<()>(address, &message).await.is_ok()
            }
            (None, None) => false,
        })
    }

    /// It is no error that the call has ended already.
    pub(super) async fn pass_cancel(&self, fields: &Fields) -> Result<(), Error> {
        let call = fields.value("params")?["requestId"].to_string();
        self.deliver(&call, ClientMessage::Cancel).await.map(drop)
    }

    pub(super) async fn pass_reply(&self, fields: &Fields) -> Result<(), Error> {
        if fields.body().len() > UNCOUNTED_BYTES {
            let message = format!("The reply to an elicitation is over {UNCOUNTED_BYTES} bytes.");
            return Err(Error::new(ErrorCode::RequestTooLarge, message));
        }
        let id = fields.value("id")?.as_str().unwrap_or_default().to_owned();
        let reply = ClientMessage::Reply { id: id.clone(), result: fields.value("result")? };
        match id.split_once(':') {
            Some((_, call)) if self.deliver(call, reply).await? => Ok(()),
            _ => Err(Error::invalid("id", "This has no `method`, and no call waits for it.")),
        }
    }
}
