//! One MCP server: a child process, or a URL.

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

use super::cut;
use super::step::text;
use crate::agents::remote::secrets;
use crate::config::{McpConfig, McpTransport};
use crate::turn::{Error, ErrorCode};

/// For connecting, and for listing the tools. A call has the turn's own timeout.
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_PAGES: usize = 16;
const LOG_LINE_BYTES: usize = 2048;
/// All that a child gets of the gateway's environment, which holds keys.
const INHERITED: [&str; 8] =
    ["PATH", "HOME", "USER", "LANG", "TMPDIR", "SYSTEMROOT", "APPDATA", "TEMP"];

pub struct Server {
    config: McpConfig,
    secrets: Vec<String>,
    http: reqwest::Client,
    link: Mutex<Option<Arc<Link>>>,
}

struct Link {
    service: RunningService<RoleClient, ()>,
    /// Killed when it is dropped.
    _child: Option<Child>,
}

/// A server's tools, as one turn has them.
pub struct Offer<'a> {
    pub server: &'a Server,
    pub tools: Vec<Tool>,
    link: Arc<Link>,
}

impl Server {
    pub fn new(config: &McpConfig, http: &reqwest::Client) -> Self {
        let secrets = match &config.transport {
            McpTransport::Stdio { env, .. } => env.iter().map(|(_, value)| value.clone()).collect(),
            McpTransport::Http { url, headers } => {
                [secrets::in_url(url), secrets::in_headers(headers)].concat()
            }
        };
        Self { config: config.clone(), secrets, http: http.clone(), link: Mutex::default() }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn stop(&self) {
        if let Ok(mut link) = self.link.try_lock() {
            *link = None;
        }
    }

    /// Listing the tools also shows whether the server is still there. If not, it is started anew.
    pub async fn offer(&self) -> Result<Offer<'_>, Error> {
        let old = self.link.lock().await.clone();
        if let Some(link) = &old
            && let Ok(Ok(offer)) = timeout(PATIENCE, self.list(link.clone())).await
        {
            return Ok(offer);
        }
        let anew = timeout(PATIENCE, async { self.list(self.replace(old).await?).await }).await;
        anew.context("it does not answer").flatten().map_err(|why| {
            let message = format!("The MCP server '{}' cannot be used.", self.name());
            let detail = secrets::hidden(&format!("{why:#}"), &self.secrets);
            Error::new(ErrorCode::AgentUnreachable, message)
                .with_detail(cut(&detail, LOG_LINE_BYTES))
        })
    }

    async fn list(&self, link: Arc<Link>) -> Result<Offer<'_>> {
        let tools = link.service.list_all_tools_with_max_pages(MOST_PAGES).await?.items;
        Ok(Offer { server: self, tools, link })
    }

    /// Turns that find the same link dead share its successor.
    async fn replace(&self, dead: Option<Arc<Link>>) -> Result<Arc<Link>> {
        let mut current = self.link.lock().await;
        current.take_if(|link| dead.is_some_and(|dead| Arc::ptr_eq(link, &dead)));
        match &*current {
            Some(link) => Ok(link.clone()),
            None => Ok(current.insert(Arc::new(Box::pin(self.connect()).await?)).clone()),
        }
    }

    async fn connect(&self) -> Result<Link> {
        match &self.config.transport {
            McpTransport::Stdio { command: program, args, env, working_dir } => {
                let inherited =
                    INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
                let mut command = Command::new(program);
                command.args(args).current_dir(working_dir).kill_on_drop(true);
                command.env_clear().envs(inherited).envs(env.iter().cloned());
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
                // Ctrl-C must not reach it while turns drain.
                #[cfg(unix)]
                command.process_group(0);
                let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
                if let Some(stderr) = child.stderr.take() {
                    tokio::spawn(log(stderr, self.name().into(), self.secrets.clone()));
                }
                let pipes = child.stdout.take().zip(child.stdin.take()).context("no pipes")?;
                Ok(Link { service: ().serve(pipes).await?, _child: Some(child) })
            }
            McpTransport::Http { url, headers } => {
                let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone()));
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.collect())
                    // That would send a call again.
                    .reinit_on_expired_session(false);
                let http = StreamableHttpClientTransport::with_client(self.http.clone(), config);
                Ok(Link { service: ().serve(http).await?, _child: None })
            }
        }
    }
}

impl Offer<'_> {
    /// Sends the call once. Dropping the future cancels it.
    pub async fn call(&self, tool: &Tool, input: Map<String, Value>) -> Result<String, String> {
        let mut call = CallToolRequestParams::new(tool.name.clone());
        call.arguments = Some(input);
        let hidden = |text: &str| secrets::hidden(text, &self.server.secrets);
        let result = self.link.service.peer().call_tool(call).await.map_err(|why| match why {
            ServiceError::McpError(refusal) => hidden(&refusal.message),
            why => {
                let error = hidden(&why.to_string());
                tracing::warn!(server = self.server.name(), error, "an MCP call has no result");
                "The tool gave no result. It may have run all the same.".into()
            }
        })?;
        let blocks: Vec<_> = result.content.iter().map(|block| render(&json!(block))).collect();
        let text = match result.structured_content {
            Some(data) if blocks.is_empty() => data.to_string(),
            _ => blocks.join("\n"),
        };
        if result.is_error == Some(true) { Err(hidden(&text)) } else { Ok(text) }
    }
}

fn render(block: &Value) -> String {
    match block["text"].as_str().or(block["resource"]["text"].as_str()).or(block["uri"].as_str()) {
        Some(text) => text.into(),
        None => format!("[Left out, since it is not text: {}]", text(&block["type"])),
    }
}

/// Through the gateway's own log, so that a JSON log stays JSON.
async fn log(stderr: ChildStderr, server: String, secrets: Vec<String>) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while let Ok(1..) = (&mut stderr).take(LOG_LINE_BYTES as u64).read_until(b'\n', &mut line).await
    {
        let said = secrets::hidden(String::from_utf8_lossy(&line).trim_end(), &secrets);
        tracing::info!(server, said, "from an MCP server");
        line.clear();
    }
}
