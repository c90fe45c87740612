//! A turn at a mailbox agent: a message that is delivered once, and the wait for its reply.

use std::sync::Arc;

use serde_json::{Value, json};
use uuid::Uuid;

use crate::agents::AgentEntry;
use crate::broker::{Envelope, MessageKind, SendReceipt, StoredMessage};
use crate::config::Mailbox;
use crate::gateway::hops::Hop;
use crate::gateway::{Caller, Gateway};
use crate::turn::{
    Delivery, Error, ErrorCode, Event, File, FileSource, Outcome, Part, TurnWriter, unix_millis,
};

/// Withdraws the message if its turn is stopped.
struct Waiting(Option<(Arc<Gateway>, Uuid)>);

impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some((gateway, id)) = self.0.take() {
            tokio::spawn(async move { gateway.broker.withdraw(id).await });
        }
    }
}

pub async fn ask_mailbox(
    caller: &Caller,
    entry: &AgentEntry,
    hop: Box<Hop>,
    parts: Vec<Part>,
    output: &TurnWriter,
    delivery: &Delivery,
) -> Result<Outcome, Error> {
    let (gateway, id) = (&caller.gateway, hop.turn_id.uuid);
    let from = caller.acts_as().map_or_else(|| caller.key_mailbox(), AgentEntry::address);
    let envelope = Envelope {
        id,
        to: entry.address(),
        thread_id: Some(hop.session.clone()),
        session_id: hop.session.clone(),
        correlation_id: id.to_string(),
        reply_to: from.clone(),
        from,
        hop_count: hop.count(),
        trace: hop.trace.clone(),
        created_at: unix_millis(),
        expires_at: hop.deadline,
        ..Envelope::default()
    };
    let mut letter = StoredMessage::new(envelope, body(parts).to_string(), None);
    (letter.inherits_session, letter.end_user) = (true, hop.end_user.clone());

    let mut waiting = Waiting(Some((gateway.clone(), id)));
    delivery.set_sent(true);
    let most = caller.snapshot.config.limits.mailbox as u64;
    let sent = gateway.broker.send(SendReceipt::new(letter, None), None, most).await;
    let sent = sent.inspect_err(|error| delivery.set_sent(error.code != ErrorCode::MailboxFull))?;
    let reply = gateway.broker.wait_for_reply(&sent.message).await?;
    let json: Value = serde_json::from_str(&reply.body).unwrap_or_default();
    if reply.envelope.kind == MessageKind::Failure {
        let code = if json["error"]["code"] == "expired" {
            ErrorCode::AgentTimeout
        } else {
            ErrorCode::AgentFailed
        };
        return Err(Error::new(code, json["error"]["message"].as_str().unwrap_or_default()));
    }
    // A topic would keep it for further consumers.
    waiting.0.take_if(|_| entry.agent.config.mailbox == Some(Mailbox::Queue));
    output.push(Event::Answer(json["text"].as_str().or(json.as_str()).unwrap_or(&reply.body)));
    Ok(Outcome::default())
}

/// Files and data go beside the text.
fn body(parts: Vec<Part>) -> Value {
    let (mut texts, mut others) = (Vec::new(), Vec::new());
    for part in parts {
        match part {
            Part::Text(text) => texts.push(text),
            Part::Data(data) => others.push(json!({ "data": data })),
            Part::File(File { name, media_type, source }) => {
                let (form, content) = match source {
                    FileSource::Base64(bytes) => ("base64", bytes),
                    FileSource::Url(url) => ("url", url),
                };
                others.push(json!({"name": name, "media_type": media_type, form: content}));
            }
        }
    }
    let mut body = json!({"text": texts.join("\n")});
    if !others.is_empty() {
        body["parts"] = others.into();
    }
    body
}
