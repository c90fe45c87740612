//! A client of one MCP server, which is a child process or a URL.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rmcp::model::{CallToolRequestParams, Tool};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceError, ServiceExt};
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::api_format::str_or_empty;
use super::truncate;
use crate::agents::remote::secrets;
use crate::config::{McpConfig, McpTransport};
use crate::turn::{Error, ErrorCode};

/// Covers connecting and listing the tools. Only the turn's timeout limits a tool call.
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TOOL_PAGES: usize = 16;
const MAX_LOG_BYTES: usize = 2048;
/// The only variables that a child inherits, since the gateway's environment holds keys.
const INHERITED_ENV: [&str; 8] =
    ["PATH", "HOME", "USER", "LANG", "TMPDIR", "SYSTEMROOT", "APPDATA", "TEMP"];

pub struct Server {
    config: McpConfig,
    secrets: Vec<String>,
    http: reqwest::Client,
    connection: Mutex<Option<Arc<Connection>>>,
}

struct Connection {
    service: RunningService<RoleClient, ()>,
    /// The server's process, which is killed on drop.
    _child: Option<Child>,
}

/// The tools that a server listed for one turn, with the connection to call them on.
pub struct ServerTools<'a> {
    pub server: &'a Server,
    pub tools: Vec<Tool>,
    connection: Arc<Connection>,
}

impl Server {
    pub fn new(config: &McpConfig, http: &reqwest::Client) -> Self {
        let secrets = match &config.transport {
            McpTransport::Stdio { env, .. } => env.iter().map(|(_, value)| value.clone()).collect(),
            McpTransport::Http { url, headers } => {
                [secrets::in_url(url), secrets::in_headers(headers)].concat()
            }
        };
        Self { config: config.clone(), secrets, http: http.clone(), connection: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn stop(&self) {
        if let Ok(mut connection) = self.connection.try_lock() {
            *connection = None;
        }
    }

    /// Lists the server's tools. If the current connection fails at that, connects again, which
    /// restarts a child process.
    pub async fn list_tools(&self) -> Result<ServerTools<'_>, Error> {
        let old = self.connection.lock().await.clone();
        if let Some(connection) = &old
            && let Ok(Ok(tools)) =
                timeout(LIST_TIMEOUT, self.list_tools_on(connection.clone())).await
        {
            return Ok(tools);
        }
        let retry = async { self.list_tools_on(self.reconnect(old).await?).await };
        let result = timeout(LIST_TIMEOUT, retry).await.context("it does not answer").flatten();
        result.map_err(|cause| {
            let message = format!("The MCP server '{}' cannot be used.", self.name());
            let detail = secrets::redact(&format!("{cause:#}"), &self.secrets);
            Error::new(ErrorCode::AgentUnreachable, message)
                .with_detail(truncate(&detail, MAX_LOG_BYTES))
        })
    }

    async fn list_tools_on(&self, connection: Arc<Connection>) -> Result<ServerTools<'_>> {
        let tools = connection.service.list_all_tools_with_max_pages(MAX_TOOL_PAGES).await?.items;
        Ok(ServerTools { server: self, tools, connection })
    }

    /// Replaces the `dead` connection, unless another turn has done so already.
    async fn reconnect(&self, dead: Option<Arc<Connection>>) -> Result<Arc<Connection>> {
        let mut current = self.connection.lock().await;
        current.take_if(|connection| dead.is_some_and(|dead| Arc::ptr_eq(connection, &dead)));
        match &*current {
            Some(connection) => Ok(connection.clone()),
            None => Ok(current.insert(Arc::new(Box::pin(self.connect()).await?)).clone()),
        }
    }

    async fn connect(&self) -> Result<Connection> {
        match &self.config.transport {
            McpTransport::Stdio { command: program, args, env, working_dir } => {
                let inherited =
                    INHERITED_ENV.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
                let mut command = Command::new(program);
                command.args(args).current_dir(working_dir).kill_on_drop(true);
                command.env_clear().envs(inherited).envs(env.iter().cloned());
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
                // A separate process group keeps Ctrl-C from killing it while open turns finish.
                #[cfg(unix)]
                command.process_group(0);
                let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
                if let Some(stderr) = child.stderr.take() {
                    tokio::spawn(log_stderr(stderr, self.name().into(), self.secrets.clone()));
                }
                let pipes = child.stdout.take().zip(child.stdin.take()).context("no pipes")?;
                Ok(Connection { service: ().serve(pipes).await?, _child: Some(child) })
            }
            McpTransport::Http { url, headers } => {
                let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone()));
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect())
                    // Reinitialising would resend the tool call, which could then run twice.
                    .reinit_on_expired_session(false);
                let http = StreamableHttpClientTransport::with_client(self.http.clone(), config);
                Ok(Connection { service: ().serve(http).await?, _child: None })
            }
        }
    }
}

impl ServerTools<'_> {
    /// Sends the call once. Dropping the future cancels it.
    pub async fn call(&self, tool: &Tool, input: Map<String, Value>) -> Result<String, String> {
        let mut call = CallToolRequestParams::new(tool.name.clone());
        call.arguments = Some(input);
        let redact = |text: &str| secrets::redact(text, &self.server.secrets);
        let result = self.connection.service.peer().call_tool(call).await;
        let result = result.map_err(|cause| match cause {
            ServiceError::McpError(error) => redact(&error.message),
            cause => {
                let error = redact(&cause.to_string());
                tracing::warn!(server = self.server.name(), error, "an MCP call has no result");
                "The tool gave no result. It may have run all the same.".into()
            }
        })?;
        let blocks: Vec<_> =
            result.content.iter().map(|block| block_to_text(&json!(block))).collect();
        let text = match result.structured_content {
            Some(data) if blocks.is_empty() => data.to_string(),
            _ => blocks.join("\n"),
        };
        if result.is_error == Some(true) { Err(redact(&text)) } else { Ok(text) }
    }
}

fn block_to_text(block: &Value) -> String {
    match block["text"].as_str().or(block["resource"]["text"].as_str()).or(block["uri"].as_str()) {
        Some(text) => text.into(),
        None => format!("[Left out, since it is not text: {}]", str_or_empty(&block["type"])),
    }
}

/// Copies a child's stderr into the gateway's log, so that a JSON log stays valid JSON.
async fn log_stderr(stderr: ChildStderr, server: String, secrets: Vec<String>) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while let Ok(1..) = (&mut stderr).take(MAX_LOG_BYTES as u64).read_until(b'\n', &mut line).await
    {
        let text = secrets::redact(String::from_utf8_lossy(&line).trim_end(), &secrets);
        tracing::info!(server, said = text, "from an MCP server");
        line.clear();
    }
}
