//! A client of one MCP server, which is a child process or a URL.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rmcp::model::{CallToolRequestParams, ProtocolVersion, Tool};
use rmcp::service::{
    ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::api_format::str_or_empty;
use super::ask_agent::QuestionRouter;
use super::truncate;
use crate::agents::child::ChildProcess;
use crate::agents::remote::secrets;
use crate::config::{McpConfig, McpTransport};
use crate::turn::{Error, ErrorCode};

/// For connecting, and for listing the tools.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TOOL_PAGES: usize = 16;
const MAX_DETAIL_BYTES: usize = 2048;
/// The only variables that a child inherits, since the gateway's environment holds keys.
const INHERITED_ENV: [&str; 8] =
    ["PATH", "HOME", "USER", "LANG", "TMPDIR", "SYSTEMROOT", "APPDATA", "TEMP"];

pub struct Server {
    /// What errors call it, such as "MCP server 'files'".
    pub label: String,
    config: McpConfig,
    secrets: Vec<String>,
    http: reqwest::Client,
    connection: Mutex<Option<Arc<Connection>>>,
}

/// A child process lives until the last call on its connection has ended.
pub struct Connection {
    pub service: RunningService<RoleClient, QuestionRouter>,
    _process: Option<ChildProcess>,
}

impl Server {
    pub fn new(config: McpConfig, label: String, http: &reqwest::Client) -> Self {
        let secrets = match &config.transport {
            // Each line apart, since a private key has several and the log is written by lines.
            McpTransport::Stdio { env, .. } => {
                env.iter().flat_map(|(_, value)| value.lines()).map(str::to_owned).collect()
            }
            McpTransport::Http { url, headers } => {
                [secrets::in_url(url), secrets::in_headers(headers)].concat()
            }
        };
        Self { label, config, secrets, http: http.clone(), connection: Mutex::default() }
    }

    pub fn stop(&self) {
        if let Ok(mut connection) = self.connection.try_lock() {
            *connection = None;
        }
    }

    /// Lists the tools that the model may use. If a connection fails at that, tries a new one,
    /// which restarts a child process.
    pub async fn list_tools(&self) -> Result<Vec<Tool>, Error> {
        let list = async || {
            let connection = self.connection().await?;
            let listing = connection.service.list_all_tools_with_max_pages(MAX_TOOL_PAGES);
            let listed = in_time(async { Ok(listing.await?.items) }).await;
            if listed.is_err() {
                self.retire(&connection).await;
            }
            Ok::<_, Error>(listed)
        };
        let mut tools = match list().await? {
            Ok(tools) => tools,
            Err(_) => list().await?.map_err(|cause| self.unusable(cause))?,
        };
        if let Some(wanted) = &self.config.tools {
            if let Some(name) = wanted.iter().find(|name| tools.iter().all(|it| it.name != **name))
            {
                return Err(self.unusable(anyhow!("it has no tool `{name}`")));
            }
            tools.retain(|tool| wanted.iter().any(|name| tool.name == **name));
        }
        Ok(tools)
    }

    /// The current connection, or a new one if that has closed or been retired.
    pub async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let connecting = async {
            let mut current = self.connection.lock().await;
            match current.as_ref().filter(|open| !open.service.is_transport_closed()) {
                Some(connection) => Ok(connection.clone()),
                None => Ok(current.insert(Arc::new(Box::pin(self.connect()).await?)).clone()),
            }
        };
        in_time(connecting).await.map_err(|cause| self.unusable(cause))
    }

    /// Keeps further calls off a connection.
    pub async fn retire(&self, connection: &Arc<Connection>) {
        self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, connection));
    }

    fn unusable(&self, cause: anyhow::Error) -> Error {
        let detail = secrets::redact(&format!("{cause:#}"), &self.secrets);
        Error::new(ErrorCode::AgentUnreachable, format!("The {} cannot be used.", self.label))
            .with_detail(truncate(&detail, MAX_DETAIL_BYTES))
    }

    /// Since MCP 2026-07-28 a server need not know `initialize`. That comes first all the same,
    /// because some older servers exit at any other first request.
    async fn connect(&self) -> Result<Connection> {
        let refusal = match self.connect_by(ClientLifecycleMode::Initialize).await {
            Err(error) if error.is::<ClientInitializeError>() => error,
            result => return result,
        };
        let preferred_versions = vec![ProtocolVersion::LATEST];
        self.connect_by(ClientLifecycleMode::Discover { preferred_versions }).await.or(Err(refusal))
    }

    async fn connect_by(&self, handshake: ClientLifecycleMode) -> Result<Connection> {
        let client = QuestionRouter::default();
        let (service, process) = match &self.config.transport {
            McpTransport::Stdio { command: program, args, env, working_dir } => {
                let inherited =
                    INHERITED_ENV.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
                let mut command = Command::new(program);
                command.args(args).current_dir(working_dir);
                command.env_clear().envs(inherited).envs(env.iter().cloned());
                let mut process = ChildProcess::spawn(command, &self.config.name, &self.secrets)?;
                let pipes = process.child.stdout.take().zip(process.child.stdin.take());
                match client.serve_with_lifecycle(pipes.context("no pipes")?, handshake).await {
                    Ok(service) => (service, Some(process)),
                    Err(error @ ClientInitializeError::JsonRpcError(_)) => return Err(error.into()),
                    Err(error) => match process.kill_and_explain().await {
                        last_lines if last_lines.is_empty() => bail!("{error}"),
                        last_lines => bail!(last_lines),
                    },
                }
            }
            McpTransport::Http { url, headers } => {
                let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone()));
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect())
                    // Reinitialising would resend the tool call, which could then run twice.
                    .reinit_on_expired_session(false);
                let http = StreamableHttpClientTransport::with_client(self.http.clone(), config);
                (client.serve_with_lifecycle(http, handshake).await?, None)
            }
        };
        // The cache would go on listing the tools of a server that has died.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        Ok(Connection { service, _process: process })
    }

    /// Sends the call once. Dropping the future cancels it.
    pub async fn call(
        &self,
        connection: &Connection,
        call: CallToolRequestParams,
    ) -> Result<String, String> {
        let redact = |text: &str| secrets::redact(text, &self.secrets);
        let result = connection.service.peer().call_tool(call).await;
        let result = result.map_err(|cause| match cause {
            ServiceError::McpError(error) => redact(&error.message),
            cause => {
                let error = redact(&cause.to_string());
                tracing::warn!(server = self.config.name, error, "an MCP call has no result");
                "The tool gave no result. It may have run all the same.".into()
            }
        })?;
        let mut texts: Vec<_> =
            result.content.iter().map(|block| block_to_text(&json!(block))).collect();
        let data = result.structured_content.filter(|data| !is_repeated_in(data, &texts));
        texts.extend(data.map(|data| data.to_string()));
        let text = texts.join("\n");
        if result.is_error == Some(true) { Err(redact(&text)) } else { Ok(text) }
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(CONNECT_TIMEOUT, work).await.context("it does not answer")?
}

fn block_to_text(block: &Value) -> String {
    match block["text"].as_str().or(block["resource"]["text"].as_str()).or(block["uri"].as_str()) {
        Some(text) => text.into(),
        None => format!("[Left out, since it is not text: {}]", str_or_empty(&block["type"])),
    }
}

/// Whether the texts of a result say all that its structured content does. The Python SDK wraps a
/// value that is no object in `{"result": …}`, and gives each item of a list a text of its own.
fn is_repeated_in(data: &Value, texts: &[String]) -> bool {
    let spells = |text: &String, value: &Value| {
        value == text.as_str() || text.parse::<Value>().is_ok_and(|parsed| parsed == *value)
    };
    let wrapped = data.get("result").filter(|_| data.as_object().is_some_and(|it| it.len() == 1));
    let items = wrapped.and_then(Value::as_array).filter(|items| items.len() == texts.len());
    texts.iter().any(|text| spells(text, data) || wrapped.is_some_and(|value| spells(text, value)))
        || !texts.is_empty()
            && items
                .is_some_and(|items| texts.iter().zip(items).all(|(text, item)| spells(text, item)))
}
