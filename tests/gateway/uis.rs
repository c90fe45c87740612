//! Request sequences shaped like those of the chat UIs.

use serde_json::Value;

use crate::support::*;

const TITLE: &str = "### Task:\nGenerate a concise title summarizing the chat history.\n\
    ### Chat History:\n<chat_history>\nUSER: Book a table for two\nASSISTANT: Done.\n</chat_history>";
const FOLLOW_UPS: &str =
    "### Task:\nPredict 3-5 useful messages.\n<chat_history>\nUSER: x\n</chat_history>";

/// All that the agent's session has been told, in the form of history lines.
fn told(agent: &Agent, session: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for call in agent.calls().iter().filter(|call| call.session() == session) {
        let text = call.texts().pop().unwrap();
        lines.extend(call.history().into_iter().map(str::to_owned));
        lines.extend([format!("user: {text}"), format!("assistant: echo: {text}")]);
    }
    lines
}

fn seen(messages: &[Value]) -> Vec<String> {
    let line = |message: &Value| {
        format!("{}: {}", message["role"].as_str().unwrap(), message["content"].as_str().unwrap())
    };
    messages.iter().filter(|message| message["role"] != "system").map(line).collect()
}

#[tokio::test]
async fn open_webui_leaves_the_agent_with_what_the_user_sees() {
    for headers in [
        vec![],
        vec![("x-openwebui-chat-id", "c1".to_owned()), ("x-openwebui-user-id", "ann".into())],
    ] {
        let (agent, gateway) = pair("").await;
        let mut chat = Chat { stream: true, headers, ..Chat::of([Value::Null]) };
        // How many messages the user drops, what they then say, and whether that forks.
        let steps = [
            (0, "one", false),
            (0, "two", false),
            (2, "two", true),
            (0, "three", false),
            (4, "edited", true),
            (0, "four", false),
        ];
        for (minute, (dropped, text, forks)) in steps.into_iter().enumerate() {
            chat.messages.truncate(chat.messages.len() - dropped);
            chat.messages[0] = system(&format!("It is Friday, 2026-12-25 10:0{minute}:00."));
            let reply = chat.say(&gateway, text).await;
            assert_eq!(reply.source() == "fork", forks, "{text}");
            assert_eq!(told(&agent, reply.session()), seen(&chat.messages));
            assert_eq!(agent.last().texts()[0].contains("It is Friday"), forks || minute == 0);
            for (prompt, answer) in [
                (TITLE, r#"{"title":"Book a table for two"}"#),
                (FOLLOW_UPS, r#"{"follow_ups":[]}"#),
            ] {
                let mut chore = Chat { headers: chat.headers.clone(), ..Chat::default() };
                assert_eq!(chore.say(&gateway, prompt).await.text(), answer);
            }
        }
        assert_eq!(agent.calls().len(), steps.len());
    }
}

#[tokio::test]
async fn lobe_chat_keeps_its_session_though_it_sends_only_twenty_messages() {
    let (agent, gateway) = pair("").await;
    let (mut messages, mut session) = (Vec::new(), String::new());
    for turn in 0..30 {
        messages.push(user(&format!("question {turn}")));
        let window =
            [&[system("Today is 2026-12-25.")], &messages[messages.len().saturating_sub(20)..]]
                .concat();
        let reply = Chat::of(window).send(&gateway).await;
        messages.push(assistant(&reply.text()));
        session = reply.session().to_owned();
    }
    assert_eq!(told(&agent, &session), seen(&messages));
    assert!(agent.calls().iter().all(|call| call.session() == session));
}

#[tokio::test]
async fn chores_are_told_from_real_questions() {
    let (agent, gateway) = pair("").await;
    let libre_chat = "Provide a concise, 5-word-or-less title for it.\n\nConversation:\nUser: Plan a trip\nAI: Yes";
    assert_eq!(gateway.ask("a", libre_chat, true).await.text(), "Plan a trip");
    let mut lobe_chat =
        Chat::of([system("You are a professional conversation summarizer. Generate a title.")]);
    assert_eq!(
        lobe_chat.say(&gateway, "user: Plan a trip\nassistant: Yes").await.text(),
        "Plan a trip"
    );
    let by_header =
        Chat::with("x-task", "query_generation").say(&gateway, "A rewritten prompt").await;
    assert_eq!(by_header.text(), r#"{"queries":[]}"#);
    gateway.ask("nobody", TITLE, false).await.assert_error(404, "model_not_found", "nobody");
    assert!(agent.calls().is_empty());
    for real in [
        "### Task:\nRespond to the user query\n<context>x</context>\nWhy?",
        "Analyze this conversation and provide:\n1. A summary",
        "### Task:\nGenerate a detailed prompt about cats",
    ] {
        assert_eq!(
            Chat::with("x-task", "").say(&gateway, real).await.text(),
            format!("echo: {real}")
        );
    }
}

#[tokio::test]
async fn a_background_agent_gets_chores_in_sessions_of_their_own() {
    let (a, b) = (Agent::start(Kind::default()).await, Agent::start(Kind::default()).await);
    let gateway = Gateway::serve(&format!(
        "gateway: {{background_agent: b}}\nchannels: [{{type: chat, agents: [a]}}]\n\
         agents: [{{name: a, url: '{}'}}, {{name: b, url: '{}'}}]",
        a.url, b.url
    ));
    for _ in 0..2 {
        assert_eq!(
            Chat::with("x-session-id", "s").say(&gateway, TITLE).await.text(),
            format!("echo: {TITLE}")
        );
    }
    let calls = b.calls();
    assert!(
        a.calls().is_empty()
            && calls[0].session() != calls[1].session()
            && calls[0].session() != "s"
    );
}
