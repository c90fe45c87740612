//! Agents behind proxies and in clouds: where their cards and endpoints are, and what they demand.

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};

use crate::support::server::{Received, Server, events, task_status};
use crate::support::*;

fn card(url: &str) -> Response {
    let card = json!({"name": "c", "description": "Found.", "url": url, "protocolVersion": "0.3.0", "capabilities": {"streaming": true}});
    Json(card).into_response()
}

fn hello() -> Response {
    events(&[task_status("completed", "Hello")])
}

fn gateway_with(url: &str, settings: &str) -> Gateway {
    Gateway::serve(&format!("agents: [{{name: a, url: '{url}', {settings}}}]"))
}

/// Answers 404 but for its card, which names `named`, and its endpoint.
async fn agent_at(card_path: &'static str, named: &'static str, endpoint: &'static str) -> Server {
    Server::start(move |request| match (&request.method, request.uri.path()) {
        (&Method::GET, path) if path == card_path => {
            card(&named.replace("HOST", request.headers["host"].to_str().unwrap()))
        }
        (&Method::POST, path) if path == endpoint => hello(),
        _ => StatusCode::NOT_FOUND.into_response(),
    })
    .await
}

#[tokio::test]
async fn the_card_is_found_and_the_given_url_works_whatever_the_card_names() {
    let (azure, standard) = ("/p/a2a/agentCard/v0.3", "/x/.well-known/agent-card.json");
    // The URL that the user gives, and `card_url`; the card's path, its address, and the endpoint.
    let cases = [
        ("/p/a2a", "", azure, "http://HOST/p/a2a", "/p/a2a"),
        (azure, "", azure, "http://HOST/p/a2a", "/p/a2a"),
        ("/rpc", "/any/card", "/any/card", "http://HOST/wrong", "/rpc"),
        (
            "/api/a2a/m",
            "",
            "/api/.well-known/m/agent-card.json",
            "http://HOST/api/a2a/m",
            "/api/a2a/m",
        ),
        ("/x", "", standard, "http://inner:8000/wrong", "/x"),
        ("/x", "", standard, "http://HOST/", "/x"),
        ("/x", "", standard, "http://HOST/a2a", "/x/a2a"),
    ];
    for (given, card_url, card_path, named, endpoint) in cases {
        let agent = agent_at(card_path, named, endpoint).await;
        let card_url = if card_url.is_empty() {
            String::new()
        } else {
            format!("card_url: '{}{card_url}'", agent.url)
        };
        let gateway = gateway_with(&format!("{}{given}", agent.url), &card_url);
        assert_eq!(gateway.ask("a", "hi", false).await.text(), "Hello", "{given} {named}");
        assert!(Reply::of(gateway.get("/v1/models")).await.body.contains("Found."), "{given}");
        let before = agent.posts().len();
        gateway.ask("a", "hi", false).await.text();
        assert_eq!(agent.posts().len(), before + 1);
    }
}

#[tokio::test]
async fn a_url_that_does_not_exist_never_leads_to_the_agent_of_another_card() {
    let agent = agent_at("/.well-known/agent-card.json", "http://HOST/public", "/public").await;
    let reply = gateway_with(&format!("{}/agents/hr", agent.url), "").ask("a", "hi", false).await;
    reply.assert_error(502, "agent_protocol_error", "HTTP 404");
}

#[tokio::test]
async fn a_307_is_followed_but_never_to_another_origin() {
    let other = Server::start(|_| hello()).await;
    let elsewhere = other.url.clone();
    let agent = Server::start(move |request| match request.uri.path() {
        _ if request.method == Method::GET => StatusCode::NOT_FOUND.into_response(),
        "/a2a" => Redirect::temporary("/a2a/").into_response(),
        "/prefix/a2a" => Redirect::temporary(&format!("{elsewhere}/a2a/")).into_response(),
        "/old" => Redirect::permanent("/a2a").into_response(),
        "/away" => Redirect::temporary(&format!("{elsewhere}/there")).into_response(),
        "/circle" => Redirect::temporary("/circle").into_response(),
        _ => hello(),
    })
    .await;
    let ask =
        async |path| gateway_with(&format!("{}{path}", agent.url), "").ask("a", "hi", false).await;
    for path in ["/a2a", "/prefix/a2a", "/old"] {
        assert_eq!(ask(path).await.text(), "Hello", "{path}");
    }
    for path in ["/away", "/circle"] {
        ask(path).await.assert_error(502, "agent_protocol_error", "HTTP 307");
    }
    assert!(other.posts().is_empty());
}

#[tokio::test]
async fn a_plain_400_changes_the_dialect_only_while_that_is_a_guess() {
    let agent = Server::start(|request| match request.body["method"].as_str() {
        Some("message/stream") if !request.body.to_string().contains("bad") => hello(),
        _ => StatusCode::BAD_REQUEST.into_response(),
    })
    .await;
    let gateway = gateway_with(&agent.url, "");
    assert_eq!(gateway.ask("a", "hi", false).await.text(), "Hello");
    gateway.ask("a", "bad", false).await.assert_error(502, "agent_failed", "HTTP 400");
    assert_eq!(agent.posts().len(), 3);
    gateway_with(&agent.url, "dialect: 1.0").ask("a", "hi", false).await.assert_error(
        502,
        "agent_failed",
        "HTTP 400",
    );
    assert_eq!(agent.posts().len(), 4);
}

#[tokio::test]
async fn json_lines_are_a_stream_and_a_429_keeps_its_wait() {
    let agent = Server::start(|request| {
        let chunk = |text| json!({"result": {"taskId": "t", "artifact": {"parts": [{"text": text}]}, "append": true}});
        let end = json!({ "result": task_status("completed", "") });
        match request.body["params"]["message"]["parts"][0]["text"].as_str() {
            Some("lines") => format!("{}\r\n\n{}\n{end}", chunk("one "), chunk("two")).into_response(),
            Some("pretty") => format!("{:#}\n", json!({"result": task_status("completed", "Whole")})).into_response(),
            Some("quota") => (StatusCode::TOO_MANY_REQUESTS, r#"{"error":{"code":-32603,"message":"No quota."}}"#).into_response(),
            _ => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "17")]).into_response(),
        }
    })
    .await;
    let gateway = gateway_with(&agent.url, "");
    assert_eq!(gateway.ask("a", "lines", true).await.text(), "one two");
    assert_eq!(gateway.ask("a", "pretty", true).await.text(), "Whole");
    let reply = gateway.ask("a", "busy", true).await;
    reply.assert_error(429, "rate_limit_exceeded", "HTTP 429");
    assert_eq!((reply.header("retry-after"), reply.header("x-should-retry")), ("17", ""));
    let reply = gateway.ask("a", "quota", true).await;
    reply.assert_error(429, "rate_limit_exceeded", "No quota.");
    assert_eq!(reply.header("x-should-retry"), "false");
}

#[tokio::test]
async fn a_turns_headers_go_with_its_message_its_polls_and_its_cancel() {
    let working = || {
        Json(json!({"result": {"id": "t", "kind": "task", "status": {"state": "working"}}}))
            .into_response()
    };
    let agent = Server::start(
        move |request| if request.method == Method::GET { card("/") } else { working() },
    )
    .await;
    let settings = "timeout: 1s, forward_headers: [X-Tenant], extensions: ['urn:a', 'urn:b'], \
        headers: {X-Run: 'in-{context_id}', X-Name: '{session_id}', X-User: '{user_id}'}";
    let gateway = gateway_with(&agent.url, settings);
    let request = Chat::of([user("hi")]).request(&gateway).header("x-session-id", "a {user_id}");
    let request = request
        .header("x-tenant", "acme")
        .header("x-other", "1")
        .header("authorization", "Bearer k");
    Reply::of(request).await.assert_error(504, "agent_timeout", "");
    eventually("the task is cancelled", async || {
        agent.posts().iter().any(|it| it.body["method"] == "tasks/cancel")
    })
    .await;
    let posts = agent.posts();
    let run = format!("in-{}", posts[0].body["params"]["message"]["contextId"].as_str().unwrap());
    assert!(posts.iter().any(|post| post.body["method"] == "tasks/get"));
    for Received { headers, .. } in posts {
        let sent =
            ["x-run", "x-name", "x-tenant", "x-a2a-extensions"].map(|name| headers[name].clone());
        assert_eq!(sent, [&*run, "a%20%7Buser_id}", "acme", "urn:a, urn:b"]);
        assert!(
            ["x-user", "x-other", "authorization"].iter().all(|name| !headers.contains_key(*name))
        );
    }
    let config = format!("agents: [{{name: a, url: '{}', forward_headers: [Cookie]}}]", agent.url);
    gateway.reconfigure(&config, "never passed on").await;
}

#[tokio::test]
async fn a_token_command_is_run_once_and_again_after_a_401() {
    let agent = Agent::start(Kind::default()).await;
    let gateway =
        gateway_with(&agent.url, "token_command: 'echo . >> runs; echo token-$(grep -c . runs)'");
    for (token, runs) in [("token-1", 1), ("token-1", 1), ("token-2", 2)] {
        agent.demand(&format!("Bearer {token}"));
        assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
        assert_eq!(
            std::fs::read_to_string(gateway.dir.path().join("runs")).unwrap().lines().count(),
            runs
        );
    }
    let gateway =
        gateway_with(&agent.url, "token_command: [sh, -c, 'echo Please log in. >&2; exit 1']");
    gateway.ask("a", "hi", false).await.assert_error(502, "agent_unreachable", "`token_command`");
    gateway.logs("Please log in.").await;
}

#[tokio::test]
async fn a_proxy_is_used_only_where_it_is_named() {
    let agent = Server::start(|_| hello()).await;
    let proxy = Server::start(|_| events(&[task_status("completed", "Proxied")])).await;
    for (setting, answer) in
        [("", "Hello"), ("env", "Proxied"), (&*format!("'{}'", proxy.url), "Proxied")]
    {
        let config = format!("agents: [{{name: a, url: '{}', proxy: {setting} }}]", agent.url);
        let env = [("HTTP_PROXY", &*proxy.url), ("NO_PROXY", ""), ("no_proxy", "")];
        assert_eq!(Gateway::serve_with(&config, &env).ask("a", "hi", false).await.text(), answer);
    }
}

#[tokio::test]
async fn what_follows_the_last_status_arrives() {
    let agent = Server::start(|request| {
        let file = json!({"artifact": {"parts": [{"url": "https://example.com/r.pdf", "filename": "r.pdf"}]}});
        let failed = task_status("failed", "");
        let named_error = json!({"artifact": {"name": "error", "parts": [{"text": "No quota."}]}});
        let mut in_metadata = failed.clone();
        in_metadata["metadata"] = json!({"error": {"message": "No quota."}});
        let script: &[Value] = match request.body["params"]["message"]["parts"][0]["text"].as_str() {
            Some("file") => &[task_status("completed", "Here."), file],
            Some("event") => &[failed, json!({"error": {"code": -32603, "message": "No quota."}})],
            Some("artifact") => &[named_error, failed],
            Some("note") => &[task_status("working", "No quota."), failed],
            _ => &[in_metadata],
        };
        events(script)
    })
    .await;
    let gateway = gateway_with(&agent.url, "");
    for stream in [true, false] {
        assert_eq!(
            gateway.ask("a", "file", stream).await.text(),
            "Here.\n\n[r.pdf](https://example.com/r.pdf)"
        );
    }
    for place in ["event", "artifact", "note", "metadata"] {
        gateway.ask("a", place, false).await.assert_error(502, "agent_failed", "No quota.");
    }
}
