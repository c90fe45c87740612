//! Carries a Python tool's `ask_agent` to the turn that has called the tool.
//!
//! Each call of a Python tool has a random id in its `_meta`. The tool's process asks with the MCP
//! request `vystak/ask_agent` and that id, which is void once the call has ended.

use std::collections::HashMap;

use parking_lot::Mutex;
use rmcp::model::{CustomRequest, CustomResult};
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

pub const CALL_ID_FIELD: &str = "vystak/call";
const METHOD: &str = "vystak/ask_agent";

#[derive(Deserialize)]
pub struct Question {
    call: Uuid,
    pub agent: String,
    pub question: String,
    pub metadata: Map<String, Value>,
}

pub type AnswerSender = oneshot::Sender<Result<String, String>>;

/// The calls that are open on one connection.
#[derive(Default)]
pub struct QuestionRouter(Mutex<HashMap<Uuid, mpsc::Sender<(Question, AnswerSender)>>>);

/// The questions of one call.
pub struct Questions<'a> {
    pub call_id: Uuid,
    pub receiver: mpsc::Receiver<(Question, AnswerSender)>,
    router: &'a QuestionRouter,
}

impl QuestionRouter {
    pub fn open_call(&self) -> Questions<'_> {
        let (call_id, (sender, receiver)) = (Uuid::new_v4(), mpsc::channel(1));
        self.0.lock().insert(call_id, sender);
        Questions { call_id, receiver, router: self }
    }

    /// `None` if the question's call has ended.
    async fn route(&self, question: Question) -> Option<Result<String, String>> {
        let call = self.0.lock().get(&question.call)?.clone();
        let (sender, answer) = oneshot::channel();
        call.send((question, sender)).await.ok()?;
        answer.await.ok()
    }
}

impl Drop for Questions<'_> {
    fn drop(&mut self) {
        self.router.0.lock().remove(&self.call_id);
    }
}

impl ClientHandler for QuestionRouter {
    async fn on_custom_request(
        &self,
        request: CustomRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<CustomResult, ErrorData> {
        if request.method != METHOD {
            return ().on_custom_request(request, context).await;
        }
        let question = serde_json::from_value(request.params.unwrap_or_default())
            .map_err(|why| ErrorData::invalid_params(format!("ask_agent: {why}"), None))?;
        let answer = context.ct.run_until_cancelled(self.route(question)).await.flatten();
        match answer.unwrap_or_else(|| Err("The tool's call has ended.".into())) {
            Ok(answer) => Ok(CustomResult(json!({ "answer": answer }))),
            Err(why) => Err(ErrorData::internal_error(why, None)),
        }
    }
}
