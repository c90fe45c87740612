//! An agent's Python tools, which run in an MCP server of their own: `python/tool_server.py`.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rmcp::model::{CallToolRequestParams, Tool};
use tokio::time::sleep;

use super::ask_agent::{AnswerSender, CALL_ID_FIELD, Question};
use super::mcp::Server;
use super::python_env::PythonEnv;
use crate::agents::agent_failed;
use crate::config::{McpConfig, McpTransport, PythonConfig};
use crate::turn::Error;

/// Further questions of one call wait for one of these to be answered.
const MAX_OPEN_QUESTIONS: usize = 32;

pub struct PythonTools {
    pub server: Server,
    pub tools: Vec<Tool>,
    timeout: Duration,
}

impl PythonTools {
    /// Builds the environment if it is not cached, and starts the process with the tools in `names`.
    pub async fn start(
        agent: &str,
        config: &PythonConfig,
        names: Vec<String>,
        http: &reqwest::Client,
    ) -> Result<Self, Error> {
        let environment = PythonEnv::prepare(config).await.map_err(|cause| {
            agent_failed("The Python environment cannot be built.")
                .with_detail(format_args!("{cause:#}"))
        })?;
        // No bytecode is written into the project, and what a tool prints is logged at once.
        let options = ["-B", "-u", "-X", "utf8"].map(String::from);
        let script = environment.tool_server().display().to_string();
        let transport = McpTransport::Stdio {
            command: environment.interpreter().display().to_string(),
            args: options
                .into_iter()
                .chain([script, config.timeout.as_secs_f64().to_string()])
                .chain(names)
                .collect(),
            env: config.secrets.clone(),
            working_dir: config.project.clone(),
        };
        let mcp = McpConfig { name: format!("tools of {agent}"), transport, tools: None };
        let server = Server::new(mcp, "Python tools".into(), http);
        Ok(Self { tools: server.list_tools().await?, server, timeout: config.timeout })
    }

    /// Calls a tool, and has its questions to other agents answered by `ask`.
    pub async fn call<F: Future<Output = Result<String, String>>>(
        &self,
        mut call: CallToolRequestParams,
        ask: impl Fn(Question) -> F,
    ) -> Result<String, String> {
        let connection = self.server.connection().await.map_err(|error| error.message)?;
        let mut questions = connection.service.service().open_call();
        let call_id = questions.call_id.to_string().into();
        call.meta.get_or_insert_default().insert(CALL_ID_FIELD.into(), call_id);
        let mut result = pin!(self.server.call(&connection, call));
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                result = &mut result => return result,
                Some((question, sender)) = questions.receiver.recv(), if open.len() < MAX_OPEN_QUESTIONS => {
                    open.push(send_answer(ask(question), sender));
                }
                Some(()) = open.next() => {}
                () = sleep(self.timeout), if open.is_empty() => break,
            }
        }
        // A thread cannot be stopped, so its process is, once its other calls have ended.
        self.server.retire(&connection).await;
        let limit = humantime::format_duration(self.timeout);
        Err(format!("The tool gave no result within {limit} (`tool_timeout`). It may have acted."))
    }
}

/// Stops the other agent's turn if the tool no longer waits for it.
async fn send_answer(
    answer: impl Future<Output = Result<String, String>>,
    mut sender: AnswerSender,
) {
    tokio::select! {
        answer = answer => drop(sender.send(answer)),
        () = sender.closed() => {}
    }
}
