//! "Fails loudly" and "runs once".

use crate::support::*;

#[tokio::test]
async fn an_early_failure_has_a_real_status_and_is_not_sent_again() {
    let (agent, gateway) = pair("").await;
    let cases = [
        ("fail", 502, "agent_failed", "on purpose", "false"),
        ("reject", 400, "agent_rejected", "on purpose", "false"),
        ("http 500", 502, "agent_failed", "HTTP 500", "false"),
        ("http 200", 502, "agent_protocol_error", "not JSON", "false"),
        ("http 302", 502, "agent_protocol_error", "307 or 308", ""),
        ("http 429", 429, "rate_limit_exceeded", "HTTP 429", ""),
        ("http 401", 502, "agent_failed", "credentials", ""),
        ("http 413", 413, "request_too_large", "shorter", ""),
    ];
    for stream in [true, false] {
        for (text, status, code, words, retry) in cases {
            let before = agent.calls().len();
            let reply = gateway.ask("a", text, stream).await;
            reply.assert_error(status, code, words);
            assert_eq!((reply.header("x-should-retry"), reply.source()), (retry, "new"), "{text}");
            assert_eq!(agent.calls().len(), before + 1);
        }
    }
    assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
}

#[tokio::test]
async fn a_turn_that_breaks_in_mid_answer_is_never_a_short_success() {
    let agent = Agent::start(Kind::default()).await;
    let limits = "gateway: {limits: {agent_event: 1MiB, answer: 1MiB}}";
    let gateway = Gateway::serve(&format!("{limits}\nagents: [{{name: a, url: '{}'}}]", agent.url));
    let cases = [
        ("vanish", "agent_failed", "broke"),
        ("stuck", "agent_failed", "not changed"),
        ("garbage", "agent_protocol_error", "not JSON"),
        ("binary", "agent_protocol_error", "not UTF-8"),
        ("endless", "agent_protocol_error", "limits.agent_event"),
        ("flood", "agent_protocol_error", "limits.answer"),
    ];
    let check = async |(text, code, words)| {
        let (streamed, plain) =
            tokio::join!(gateway.ask("a", text, true), gateway.ask("a", text, false));
        streamed.assert_error(200, code, words);
        assert!(streamed.body.ends_with("data: [DONE]\n\n") && !streamed.body.contains("\"stop\""));
        plain.assert_error(502, code, words);
        assert_eq!(plain.header("x-should-retry"), "false");
    };
    futures_util::future::join_all(cases.map(check)).await;
    assert_eq!(agent.calls().len(), 2 * cases.len());
    assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
}

#[tokio::test]
async fn a_turn_that_times_out_is_cancelled() {
    let (agent, gateway) = pair("timeout: 2s").await;
    let reply = gateway.ask("a", "hold", false).await;
    reply.assert_error(504, "agent_timeout", "2s");
    assert_eq!(reply.header("x-should-retry"), "false");
    eventually("the task is cancelled", async || agent.cancels() == 1).await;
}

#[tokio::test]
async fn a_task_is_cancelled_when_its_client_leaves_even_before_it_has_an_id() {
    let (agent, gateway) = pair("").await;
    drop(Chat::default().open(&gateway, "hold").await);
    eventually("the task is cancelled", async || agent.cancels() == 1).await;

    let (agent, gateway) = pair("").await;
    let plain = tokio::spawn(Chat::of([user("mute")]).request(&gateway).send());
    agent.wait_for_calls(1).await;
    plain.abort();
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    agent.release();
    eventually("the task is cancelled", async || agent.cancels() == 1).await;
}

#[tokio::test]
async fn with_on_disconnect_finish_the_task_runs_to_its_end() {
    let (agent, gateway) = pair("on_disconnect: finish").await;
    let mut chat = Chat::with("x-session-id", "s");
    drop(chat.open(&gateway, "hold").await);
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    agent.release();
    assert_eq!(chat.say(&gateway, "hi").await.text(), "echo: hi");
    assert_eq!(agent.cancels(), 0);
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why() {
    let (agent, running) = pair("").await;
    let taken = agent.url.strip_prefix("http://").unwrap();
    let cases: [(&[&str], &str); 6] = [
        (&["serve", "--listen", "0.0.0.0:0"], "--allow-anonymous"),
        (&["demo", "--listen", "0.0.0.0:0"], "--allow-anonymous"),
        (&["serve"], "another gateway is using it"),
        (&["serve", "--listen", taken], "cannot listen on"),
        (&["serve", "--config", "missing.yaml"], "cannot read missing.yaml"),
        (&["serve", "--agent", "a"], "expected NAME=URL"),
    ];
    for (args, words) in cases {
        let output = Gateway::command(running.dir.path()).args(args).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(words), "{said}");
    }
    assert_eq!(running.ask("a", "hi", false).await.text(), "echo: hi");
}

#[tokio::test]
async fn failure_status_is_for_failures_that_may_have_reached_the_agent() {
    let (agent, (_socket, nowhere)) = (Agent::start(Kind::default()).await, Agent::reserve());
    let gateway = Gateway::serve(&format!(
        "gateway: {{keys: [{{name: a, key: set, failure_status: 424}}, {{name: b, key: unset}}]}}\n\
         agents: [{{name: a, url: '{}'}}, {{name: down, url: '{nowhere}'}}]",
        agent.url
    ));
    for (key, user_agent, model, status) in [
        ("set", "curl", "a", 424),
        ("set", "curl", "down", 502),
        ("unset", "curl", "a", 502),
        ("unset", "ai/6.0.0 ai-sdk/provider-utils/4.0.0", "a", 424),
    ] {
        let headers =
            vec![("authorization", format!("Bearer {key}")), ("user-agent", user_agent.into())];
        let mut chat = Chat { model: model.into(), headers, ..Chat::default() };
        let code = if model == "a" { "agent_failed" } else { "agent_unreachable" };
        chat.say(&gateway, "fail").await.assert_error(status, code, "");
    }
}
