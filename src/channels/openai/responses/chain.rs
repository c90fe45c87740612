//! The history behind `previous_response_id`.
//!
//! Each response stores a summary of the responses before it. While that is up to date, a turn
//! reads only the last response and the system messages, and the rest if its agent needs it.

use std::sync::Arc;

use super::{alias, items};
use crate::gateway::{Caller, TurnRequest};
use crate::responses::{ResponseStore, json_size, not_found, object};
use crate::session::{extend_checksum, message_digest};
use crate::stored::{ChainSummary, StoredResponse};
use crate::turn::{Error, Message, Part, Role, SessionHint, UnloadedHistory};

/// A summary lists at most this many responses with system messages. Then the chain is read whole.
const MAX_SYSTEM_RESPONSES: usize = 32;

/// Returns the messages that `turn` starts with, and the summary to store with its response.
/// Sets the turn's session hint, and its unloaded history if the chain has under `max_items`.
pub async fn read(
    caller: &Caller,
    id: &str,
    turn: &mut TurnRequest,
    max_items: usize,
) -> Result<(Vec<Message>, ChainSummary), Error> {
    let responses = &caller.responses();
    let param = Some("previous_response_id".to_owned());
    let unknown = || Error { param: param.clone(), ..not_found("response", id) };
    let mut last = responses.build_on(id).await?.ok_or_else(unknown)?;
    if last.object["status"] == object::IN_PROGRESS {
        let reader = caller.gateway.turns.open(caller, &alias(id), false).await?;
        if reader.ok_or_else(unknown)?.end().is_none() {
            let message = "That response has not ended. Wait for it, or cancel it.";
            return Err(Error::invalid("previous_response_id", message));
        }
        last = responses.response(id).await?;
    }
    turn.session = match last.session.take() {
        Some(session) => SessionHint::After(session),
        None if last.object["status"] == object::IN_PROGRESS => SessionHint::AfterLostTurn,
        None => SessionHint::None,
    };
    let before = last.chain.take();
    let root = before.as_ref().map(|before| before.root).unwrap_or_default();
    // Read before the responses, so that the next turn notices a deletion that races this one.
    let last_deletion = responses.last_deletion(root).await?;
    let last = ChainLink::read(responses, last).await?;

    if let Some(before) = before.filter(|before| before.last_deletion == last_deletion) {
        let summary = last.add_to(before.clone());
        let answer = last.messages.last().filter(|message| message.role == Role::Assistant);
        if answer.is_some_and(|answer| !answer.is_blank())
            && !responses.must_renew(summary.renewed)
            && responses.fits(summary.items, summary.json_bytes)
            && summary.items < max_items
            && summary.system_responses.len() < MAX_SYSTEM_RESPONSES
            && let Some(mut messages) = system_messages(responses, &before).await?
        {
            let (responses, previous) = (responses.clone(), last.previous);
            turn.unloaded = Some(Box::new(UnloadedHistory {
                messages: before.messages,
                checksum: before.checksum,
                text_bytes: before.text_bytes,
                text_only: !summary.has_other_parts,
                load: Arc::new(move || Box::pin(load_history(responses.clone(), previous.clone()))),
            }));
            messages.extend(last.messages);
            return Ok((messages, summary));
        }
    }
    let chain = read_back_from(responses, last).await?;
    let empty = ChainSummary { last_deletion, ..ChainSummary::new(root) };
    let summary = chain.iter().fold(empty, |summary, link| link.add_to(summary));
    Ok((chain.into_iter().flat_map(|link| link.messages).collect(), summary))
}

/// The chain's system messages. `None` if a response that had some is gone.
async fn system_messages(
    responses: &ResponseStore,
    summary: &ChainSummary,
) -> Result<Option<Vec<Message>>, Error> {
    let mut messages = Vec::new();
    for id in &summary.system_responses {
        let Some(link) = ChainLink::find(responses, Some(id)).await? else { return Ok(None) };
        messages.extend(link.messages.into_iter().filter(|each| each.role == Role::System));
    }
    Ok(Some(messages))
}

async fn load_history(responses: ResponseStore, id: Option<String>) -> Result<Vec<Message>, Error> {
    let Some(last) = ChainLink::find(&responses, id.as_ref()).await? else { return Ok(Vec::new()) };
    let chain = read_back_from(&responses, last).await?;
    let messages = chain.into_iter().flat_map(|link| link.messages);
    Ok(messages.filter(|message| message.role != Role::System && !message.is_blank()).collect())
}

/// The chain that ends with `last`, oldest first. It stops at a response that has gone, or at the
/// size limit. What was read still matches the end of its session.
async fn read_back_from(
    responses: &ResponseStore,
    last: ChainLink,
) -> Result<Vec<ChainLink>, Error> {
    let (mut chain, mut items, mut bytes, mut next) = (Vec::new(), 0, 0, Some(last));
    while let Some(link) = next {
        (items, bytes) = (items + link.items, bytes + link.json_bytes);
        let previous = link.previous.as_ref().filter(|_| responses.fits(items, bytes));
        next = ChainLink::find(responses, previous).await?;
        chain.push(link);
    }
    chain.reverse();
    Ok(chain)
}

/// One response's input and output.
struct ChainLink {
    id: String,
    previous: Option<String>,
    renewed: u64,
    items: usize,
    json_bytes: usize,
    messages: Vec<Message>,
}

impl ChainLink {
    async fn find(responses: &ResponseStore, id: Option<&String>) -> Result<Option<Self>, Error> {
        let Some(id) = id else { return Ok(None) };
        let Some(response) = responses.build_on(id).await? else { return Ok(None) };
        Self::read(responses, response).await.map(Some)
    }

    async fn read(responses: &ResponseStore, response: StoredResponse) -> Result<Self, Error> {
        let StoredResponse { mut object, renewed, .. } = response;
        let id = object["id"].as_str().unwrap_or_default().to_owned();
        let mut all = responses.input(&id).await?;
        all.extend(object::take_output(&mut object));
        Ok(Self {
            id,
            previous: object["previous_response_id"].as_str().map(str::to_owned),
            renewed: renewed.unwrap_or_default(),
            items: all.len(),
            json_bytes: json_size(&all),
            messages: items::messages(all)?,
        })
    }

    fn add_to(&self, mut summary: ChainSummary) -> ChainSummary {
        summary.renewed = summary.renewed.min(self.renewed);
        summary.items += self.items;
        summary.json_bytes += self.json_bytes;
        if self.messages.iter().any(|message| message.role == Role::System) {
            summary.system_responses.push(self.id.clone());
            summary.system_responses.truncate(MAX_SYSTEM_RESPONSES);
        }
        for message in self.messages.iter().filter(|message| message.role != Role::System) {
            summary.text_bytes += message.text_len();
            if !message.is_blank() {
                summary.messages += 1;
                summary.checksum = extend_checksum(summary.checksum, &message_digest(message));
                summary.has_other_parts |= !matches!(message.parts[..], [Part::Text(_)]);
            }
        }
        summary
    }
}
