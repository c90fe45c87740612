//! `chat`: a conversation in the terminal, through a running gateway's public API.

use std::io::{IsTerminal, Write, stderr, stdin, stdout};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::StreamExt;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use url::Url;

use super::printable;
use crate::a2a::sse_data;
use crate::agents::http_client;

/// Larger than the largest answer that a gateway sends by default.
const MAX_FRAME_BYTES: usize = 256 << 20;

pub async fn chat(model: String, url: Url, key: Option<String>) -> Result<()> {
    let base = url.as_str().trim_end_matches('/');
    let base = base.strip_suffix("/v1").unwrap_or(base);
    let http = http_client()?;
    let with_key = |request| key.iter().fold(request, RequestBuilder::bearer_auth);
    send(with_key(http.get(format!("{base}/v1/models/{model}"))), base).await?;
    let interactive = stdin().is_terminal();
    if interactive {
        eprintln!("Chatting with {model}. /new starts over; /exit or Ctrl-D leaves.");
    }
    let new_session = || (uuid::Uuid::new_v4().to_string(), Vec::new());
    let (mut session, mut messages) = new_session();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    loop {
        if interactive {
            eprint!("\n> ");
        }
        let Some(line) = lines.next_line().await? else { return Ok(()) };
        match line.trim() {
            "" => {}
            "/exit" | "/quit" => return Ok(()),
            "/new" => (session, messages) = new_session(),
            text => {
                messages.push(json!({"role": "user", "content": text}));
                let body = json!({"model": model, "stream": true, "messages": messages});
                let request = with_key(http.post(format!("{base}/v1/chat/completions")));
                let request = request.header("x-session-id", &session).body(body.to_string());
                match stream_turn(request, base).await {
                    Ok(answer) => messages.push(json!({"role": "assistant", "content": answer})),
                    Err(error) if interactive => {
                        eprintln!("error: {error:#}");
                        messages.pop();
                    }
                    Err(error) => return Err(error),
                }
            }
        }
    }
}

async fn send(request: RequestBuilder, base: &str) -> Result<Response> {
    let response = request.send().await.map_err(|_| {
        anyhow!("no gateway answers at {base}; start one, or pass its address with --url")
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    let fallback = format!("{base} answered {status}");
    bail!(printable(body["error"]["message"].as_str().unwrap_or(&fallback)))
}

/// Prints the answer to standard output as it comes, and progress to standard error.
async fn stream_turn(request: RequestBuilder, base: &str) -> Result<String> {
    let mut frames =
        sse_data(send(request, base).await?.bytes_stream(), MAX_FRAME_BYTES, &Default::default());
    let (mut answer, mut progress_needs_newline) = (String::new(), false);
    let result = loop {
        let Some(Ok(frame)) = frames.next().await else {
            break Err(anyhow!("the connection to the gateway broke"));
        };
        if frame == "[DONE]" {
            break Ok(());
        }
        let frame: Value =
            serde_json::from_str(&frame).context("the reply is not a chat stream")?;
        if let Some(message) = frame["error"]["message"].as_str() {
            break Err(anyhow!(printable(message)));
        }
        let delta = &frame["choices"][0]["delta"];
        if let Some(text) = delta["reasoning_content"].as_str() {
            let (dim, reset) =
                if stderr().is_terminal() { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
            eprint!("{dim}{}{reset}", printable(text));
            progress_needs_newline = !text.ends_with('\n');
        }
        if let Some(text) = delta["content"].as_str() {
            if std::mem::take(&mut progress_needs_newline) {
                eprintln!();
            }
            write!(stdout(), "{}", printable(text))?;
            stdout().flush()?;
            answer.push_str(text);
        }
    };
    writeln!(stdout())?;
    result.map(|()| answer)
}
