//! What becomes of a question when its agent does not take the answer.

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::Exchange;
use crate::agents::remote::response::AgentResponse;
use crate::turn::{AgentMessage, Answer, Error, ErrorCode, Event, Part, Unsent, yes_or_no};

const GET_TASK_TIMEOUT: Duration = Duration::from_secs(10);

impl Exchange<'_> {
    /// Whether the resumed task still waits. One error code stands for both a wrong answer and a
    /// task that has ended, so the agent is asked. If it does not say, the question stays.
    pub(super) async fn still_asks(&self, headers: &[(String, String)]) -> bool {
        let task_id = self.assembler.resumed_task_id().unwrap_or_default();
        let request = self.settings.encoder().get_task(task_id);
        let (transport, endpoint) = (&self.replica.transport, &self.settings.endpoint);
        let sent = transport.send(endpoint, request, headers, self.output.memory());
        let body = match timeout(GET_TASK_TIMEOUT, sent).await {
            Ok(Ok(AgentResponse::Whole(status, body))) if !status.is_server_error() => body,
            _ => return true,
        };
        let update = str::from_utf8(&body).ok().and_then(|json| self.decode(json, true).ok());
        update.is_some_and(|update| update.asks())
    }

    /// The agent has refused the answers with `error`, which leaves the question open. Refusals
    /// alone drop it and go on as a new message, so that a user can always get past a question.
    pub(super) fn give_up_question(
        &mut self,
        answers: &[Answer],
        error: Error,
    ) -> Result<(), Error> {
        let refuses = |answer: &Answer| matches!(answer, Answer::Refused(_));
        if answers.is_empty()
            || !answers.iter().all(refuses)
            || error.code == ErrorCode::AgentUnreachable
        {
            return Err(error);
        }
        self.forget_question(true);
        Ok(())
    }

    pub(super) fn forget_question(&mut self, tell_user: bool) {
        self.assembler.forget_paused_task();
        if tell_user {
            let note = "The agent cannot take an answer to its question any more, so your reply \
                        goes to it as a new message.\n";
            self.output.add(Event::Progress(note));
        }
    }
}

/// What of the message is left out when only `parts` and `metadata` are sent. Some forms have no
/// place for the reason of a refusal, and none has one for a file.
pub fn unsent(message: &AgentMessage, parts: &[Part], metadata: &Value) -> Unsent {
    let sent: String =
        parts.iter().map(Part::content).chain([metadata.to_string().into()]).collect();
    let lacks_reason = message.answers.iter().any(|answer| match answer {
        Answer::Refused(reason) if yes_or_no(reason).is_none() => {
            !sent.contains(&Value::from(&**reason).to_string())
        }
        _ => false,
    });
    let has_file = message.parts.iter().any(|part| matches!(part, Part::File(_)));
    if lacks_reason || has_file { Unsent::ContextAndMessage } else { Unsent::Context }
}

/// The user's data, if that is the whole reply. An A2A caller may write the agent's form itself.
pub fn own_form(message: &AgentMessage) -> Option<Vec<Part>> {
    let data = message.parts.iter().rev().take_while(|part| matches!(part, Part::Data(_)));
    let data = &message.parts[message.parts.len() - data.count()..];
    let as_text = Vec::from_iter(data.iter().map(Part::content)).join("\n");
    let is_reply = |answer: &Answer| answer.text() == as_text;
    (!data.is_empty() && message.answers.iter().all(is_reply)).then(|| data.to_vec())
}
