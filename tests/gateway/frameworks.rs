//! Replays what real frameworks sent. `tests/frameworks/run` runs the frameworks themselves.

use std::path::{Path, PathBuf};

use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::support::server::{Server, sse};
use crate::support::*;

const GREETING: &str = "Hello wörld 🌍 from the model.";
const AROUND_A_TOOL: &str = "Let me check.\n\nThe tool said: sunny in Oslo";

pub fn recording(server: &str, name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/frameworks/recordings")
        .join(server)
        .join(name)
}

/// Serves the framework's card, and the recording that a message's last word names.
async fn replay(server: &'static str) -> (Server, Gateway) {
    let read = move |name: &str| std::fs::read(recording(server, name));
    let agent = Server::start(move |request| {
        let parts = request.body["params"]["message"]["parts"].as_array();
        let text =
            parts.and_then(|parts| parts.iter().rev().find_map(|part| part["text"].as_str()));
        match text.and_then(|text| text.split_whitespace().last()) {
            Some(case) => sse(read(&format!("{case}.sse")).unwrap()),
            None if request.method == Method::GET => read("card.json").unwrap().into_response(),
            None => match read("get-task-unknown.json") {
                Ok(body) => body.into_response(),
                Err(_) => {
                    (StatusCode::BAD_REQUEST, read("error-get-task.json").unwrap()).into_response()
                }
            },
        }
    });
    let agent = agent.await;
    let profile = if server.starts_with("agent-framework") { "agent-framework" } else { "" };
    let config = format!("agents: [{{name: a, url: '{}', profile: {profile} }}]", agent.url);
    (agent, Gateway::serve(&config))
}

fn pieces(reply: &Reply) -> usize {
    let has_text = |frame: &&Value| frame["choices"][0]["delta"]["content"].is_string();
    reply.frames().iter().filter(has_text).count()
}

#[tokio::test]
async fn each_answers_once_and_live_with_a_break_around_a_tool() {
    let adk = "Let me check.\n\nThe tool said: {\"result\": \"sunny in Oslo\"}";
    let cases = [
        ("adk-2.17.1", "partials-tool", adk, 7),
        ("ag2-1.2.1", "tool", AROUND_A_TOOL, 7),
        ("agent-framework-1.26.0", "text", GREETING, 1),
        ("agent-framework-1.26.0", "tool", AROUND_A_TOOL, 2),
        ("agent-framework-1.26.0-stream", "text", GREETING, 6),
        ("agent-framework-1.26.0-stream", "tool", AROUND_A_TOOL, 7),
        ("agno-3.1.10", "text", GREETING, 6),
        ("agno-3.1.10", "tool", AROUND_A_TOOL, 7),
        ("langgraph-api-0.16.7", "text", GREETING, 6),
        ("langgraph-api-0.16.7", "tool", AROUND_A_TOOL, 7),
        ("mastra-1.85.0", "text", GREETING, 6),
        ("mastra-1.85.0", "tool", AROUND_A_TOOL, 7),
        ("strands-1.70.0", "text", GREETING, 6),
        ("strands-1.70.0", "digits", "112 is the number.", 6),
        ("strands-1.70.0", "tool", AROUND_A_TOOL, 7),
        ("vystak-2026-05-02", "text", GREETING, 6),
        ("vystak-2026-05-02", "tool", AROUND_A_TOOL, 7),
    ];
    for (server, case, answer, tokens) in cases {
        let (_agent, gateway) = replay(server).await;
        let (streamed, plain) =
            (gateway.ask("a", case, true).await, gateway.ask("a", case, false).await);
        assert_eq!(
            (&*streamed.text(), &*plain.text(), pieces(&streamed)),
            (answer, answer, tokens),
            "{server}/{case}"
        );
        let progress = streamed.field("reasoning_content");
        assert!(
            !progress.contains("check") && progress.matches("Calling").count() < 2,
            "{server}/{case}: {progress}"
        );
    }
    let (_agent, gateway) = replay("fasta2a-2.1.1").await;
    assert_eq!(
        gateway.ask("a", "tool", true).await.text(),
        "Let me check.\n\nHello wörld 🌍 from A2A"
    );
}

#[tokio::test]
async fn each_fails_loudly_and_before_any_token_with_a_status() {
    let cases = [
        ("agno-3.1.10", "without an answer"),
        ("langgraph-api-0.16.7", "The agent failed"),
        ("mastra-1.85.0", "failed on purpose"),
        ("strands-1.70.0", "The agent failed"),
        ("vystak-2026-05-02", "The agent failed"),
    ];
    for (server, words) in cases {
        let (_agent, gateway) = replay(server).await;
        for stream in [true, false] {
            gateway.ask("a", "fail", stream).await.assert_error(502, "agent_failed", words);
        }
        if recording(server, "cut.sse").exists() {
            gateway.ask("a", "cut", true).await.assert_error(200, "agent_failed", "");
        }
    }
}

#[tokio::test]
async fn agnos_reasoning_is_progress_and_its_usage_is_read_from_its_closing_task() {
    let (_agent, gateway) = replay("agno-3.1.10").await;
    let reply = gateway.ask("a", "reasoning", false).await;
    assert!(
        reply.field("reasoning_content").contains("## Plan") && !reply.text().contains("## Plan")
    );
    assert_eq!(reply.json()["usage"]["total_tokens"], 266);
}

#[tokio::test]
async fn those_that_forget_get_the_history() {
    for (server, forgets) in
        [("ag2-1.2.1", true), ("agent-framework-1.26.0", true), ("mastra-1.85.0", false)]
    {
        let (agent, gateway) = replay(server).await;
        let mut chat = Chat::default();
        for text in ["I am Ada. tool", "tool"] {
            chat.say(&gateway, text).await.text();
        }
        assert_eq!(agent.posts()[1].body.to_string().contains("Ada"), forgets, "{server}");
    }
}

#[tokio::test]
async fn langgraph_gets_one_text_part_and_files_in_the_old_form() {
    let (agent, gateway) = replay("langgraph-api-0.16.7").await;
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let content =
        json!([{"type": "text", "text": "Look."}, image, {"type": "text", "text": "text"}]);
    let last = json!({"role": "user", "content": content});
    Chat::of([system("Be brief."), user("I am Ada."), assistant("Hi."), last])
        .send(&gateway)
        .await
        .text();
    let parts = agent.posts()[0].body["params"]["message"]["parts"].clone();
    let text = parts[0]["text"].as_str().unwrap();
    assert!(
        text.contains("Be brief.") && text.contains("Ada") && text.ends_with("\n\nLook.\ntext"),
        "{text}"
    );
    assert_eq!((&parts[1]["file"]["bytes"], parts.get(2)), (&json!("AAAA"), None));
}

#[tokio::test(flavor = "multi_thread")]
async fn check_passes_agents_that_cannot_be_asked_for_a_task() {
    for (server, dialect) in [("agno-3.1.10", "(agno)"), ("vystak-2026-05-02", "(Vystak)")] {
        let (_agent, gateway) = replay(server).await;
        let output = Gateway::command(gateway.dir.path()).arg("check").output().unwrap();
        let said = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success() && said.contains(dialect), "{said}");
    }
}
