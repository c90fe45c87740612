//! What a Responses turn stores when it starts and when it ends.

use serde_json::Value;

use super::object;
use super::store::ResponseStore;
use crate::store::WriteIf;
use crate::stored::{StoredEnd, StoredResponse};
use crate::turn::{Error, ErrorCode};

pub struct PendingResponse {
    pub response: StoredResponse,
    pub input: Vec<Value>,
    /// The conversation that gets the response's items.
    pub conversation: Option<String>,
    /// How many items had been added to the conversation when the turn started.
    pub added_before: usize,
    /// The turn continues an answer, which the session counts as one message with it.
    pub continues: bool,
}

impl PendingResponse {
    /// Only a background response can be retrieved while it runs.
    pub async fn begin(&self, responses: &ResponseStore) -> Result<(), Error> {
        if self.response.object["background"] == true {
            responses.put_response(&self.response, &self.input, WriteIf::Absent).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self, responses: &ResponseStore, end: &StoredEnd) -> Result<(), Error> {
        let object = &mut self.response.object;
        object::finish(object, self.response.turn_id, end.result.as_ref());
        if let Some(id) = self.conversation.filter(|_| end.reached_agent()) {
            let items = self.input.iter().chain(object["output"].as_array().into_iter().flatten());
            let added = responses.change(&id, |conversation| {
                conversation.items.extend(items.clone().cloned());
                if self.continues || conversation.added != self.added_before {
                    conversation.session = uuid::Uuid::new_v4().to_string();
                }
                Ok(())
            });
            match added.await {
                // The conversation was deleted meanwhile; the answer stands all the same.
                Err(Error { code: ErrorCode::NotFound, .. }) => {}
                result => result?,
            }
        }
        if object["store"] == true && (end.reached_agent() || object["background"] == true) {
            self.response.session.clone_from(&end.session);
            responses.put_response(&self.response, &self.input, WriteIf::Always).await?;
        }
        Ok(())
    }
}
