//! Request sequences shaped like those of the chat UIs.

use std::collections::HashSet;

use serde_json::{Value, json};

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

fn ann() -> Chat {
    Chat::with("x-user-id", "ann")
}

/// Sends the newest question as `wrapped`, and then keeps it as the user has typed it.
async fn say_wrapped(chat: &mut Chat, gateway: &Gateway, wrapped: Value, typed: Value) -> Reply {
    let at = chat.messages.len();
    chat.messages.push(json!({"role": "user", "content": wrapped}));
    let reply = chat.send(gateway).await;
    chat.messages[at]["content"] = typed;
    reply
}

#[tokio::test]
async fn context_that_comes_and_goes_needs_an_end_user_a_chat_id_or_loose_transcripts() {
    let clients = [
        ("", ann(), true),
        ("", Chat::with("x-chat-id", "c"), true),
        ("transcripts: loose", Chat::default(), true),
        ("", Chat::default(), false),
    ];
    for (settings, mut chat, keeps) in clients {
        let (_agent, gateway) = pair_with(settings).await;
        let mut sessions = HashSet::new();
        chat.messages.push(system("The door is open."));
        for (turn, form) in
            ["<doc>a</doc>\n\n{}", "{}\n\nUse diffs.", "{}", "{}"].iter().enumerate()
        {
            let typed = format!("question {turn}");
            chat.messages[0] = system(&format!("The door has opened {turn} times."));
            let wrapped = json!(form.replace("{}", &typed));
            let reply = say_wrapped(&mut chat, &gateway, wrapped, json!(typed)).await;
            sessions.insert(reply.session().to_owned());
        }
        assert_eq!(sessions.len(), if keeps { 1 } else { 4 }, "{:?}", chat.headers);
        if !keeps {
            gateway.logs("set `transcripts: loose`").await;
        }
    }
}

#[tokio::test]
async fn hidden_context_is_out_of_reach_of_a_chat_with_the_same_answers() {
    let (_agent, gateway) = pair_with("transcripts: loose").await;
    let (mut plain, mut with_secret) = (Chat::default(), Chat::default());
    plain.say(&gateway, "data").await;
    let wrapped = json!("data \nThe PIN is 4711.");
    let secret = say_wrapped(&mut with_secret, &gateway, wrapped, json!("data")).await;
    for mut chat in [plain.clone(), plain] {
        assert_ne!(chat.say(&gateway, "What is the PIN?").await.session(), secret.session());
    }
}

#[tokio::test]
async fn an_image_in_a_chat_with_a_document_keeps_the_session() {
    let (_agent, gateway) = pair("").await;
    let content = |context: &str| {
        json!([
            {"type": "text", "text": format!("{context}<attached name=\"a.png\"/>")},
            {"type": "text", "text": format!("{context}What is this?")},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        ])
    };
    let mut chat = Chat::with("x-chat-id", "c");
    let first = say_wrapped(&mut chat, &gateway, content("<doc>a</doc>\n"), content("")).await;
    assert_eq!(chat.say(&gateway, "And now?").await.session(), first.session());
}

#[tokio::test]
async fn an_answer_that_replaces_the_last_one_keeps_the_session() {
    let (agent, gateway) = pair("").await;
    let mut chat = ann();
    let first = chat.say(&gateway, "Explain").await;
    chat.say(&gateway, "Shorter").await;
    chat.messages.drain(1..3);
    for text in ["Go on", "And on"] {
        assert_eq!(chat.say(&gateway, text).await.session(), first.session());
        assert_eq!(agent.last().texts(), [text]);
    }
}

#[tokio::test]
async fn thinking_and_white_space_in_an_answer_do_not_count() {
    let (_agent, gateway) = pair("").await;
    let mut chat = Chat::default();
    let first = chat.say(&gateway, "<thinking>hm</thinking> One. Two.").await;
    chat.messages.pop();
    chat.messages.extend([assistant("<think>a note</think>"), assistant("echo: One. \n\nTwo.")]);
    for text in ["Go on", "And on"] {
        assert_eq!(chat.say(&gateway, text).await.session(), first.session());
    }
}

#[tokio::test]
async fn side_by_side_the_chosen_model_keeps_its_session_in_either_order() {
    for (template, order) in [Chat::default(), Chat::with("x-chat-id", "c")]
        .into_iter()
        .flat_map(|chat| [(chat.clone(), ["a", "b"]), (chat, ["b", "a"])])
    {
        let (a, b) = (Agent::start(Kind::default()).await, Agent::start(Kind::default()).await);
        let gateway = Gateway::serve(&format!(
            "agents: [{{name: a, url: '{}'}}, {{name: b, url: '{}'}}]",
            a.url, b.url
        ));
        let mut chosen = template;
        for turn in 0..3 {
            let before = chosen.clone();
            for model in order {
                let mut chat = Chat { model: model.into(), ..before.clone() };
                a.answer_with(&format!("a says {turn}"));
                chat.say(&gateway, &format!("question {turn}")).await;
                if model == "b" {
                    chosen = chat;
                }
            }
        }
        let (first, last) = (&b.calls()[0], b.last());
        assert_eq!((last.session(), last.texts()), (first.session(), vec!["question 2"]));
        assert_eq!(a.last().session(), first.session());
        assert_eq!(a.last().history(), ["assistant: echo: question 1"]);
    }
}

#[tokio::test]
async fn a_message_that_failed_is_not_handed_on_as_dealt_with() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::default();
    chat.say(&gateway, "one").await;
    chat.say(&gateway, "fail now").await.assert_error(502, "agent_failed", "on purpose");
    chat.say(&gateway, "Try again").await;
    let call = agent.last();
    assert_eq!(call.history(), ["user: one", "assistant: echo: one"]);
    assert_eq!(call.unanswered(), ["user: fail now"]);
}

#[tokio::test]
async fn a_fork_after_a_stopped_answer_says_so() {
    let (_agent, gateway) = pair("").await;
    let mut chat = Chat::default();
    chat.say(&gateway, "one").await;
    drop(chat.open(&gateway, "hold").await);
    chat.messages.push(assistant("wait"));
    assert_eq!(chat.say(&gateway, "Never mind").await.source(), "fork");
    gateway.logs("fork=\"unsettled\"").await;
}

#[tokio::test]
async fn a_merge_or_an_unknown_task_never_reaches_the_agent() {
    let (agent, gateway) = pair("").await;
    let merge = "You have been provided with a set of responses from various models. Merge them.";
    assert!(gateway.ask("a", merge, true).await.text().contains("background_agent"));
    let unknown = Chat::with("x-task", "haiku_generation").say(&gateway, "Write one").await;
    unknown.assert_error(400, "invalid_request", "X-Task");
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn a_chat_that_drops_its_context_is_not_taken_for_the_window_of_another() {
    let (agent, gateway) = pair("").await;
    agent.answer_with("ok");
    let (mut longer, mut wrapping) = (Chat::default(), Chat::default());
    let mut session = String::new();
    for text in ["The PIN is 4711", "hi", "hi", "hi", "hi"] {
        session = longer.say(&gateway, text).await.session().to_owned();
    }
    for _ in 0..3 {
        wrapping.say(&gateway, "hi").await;
    }
    say_wrapped(&mut wrapping, &gateway, json!("<doc/>\nhi"), json!("hi")).await;
    assert_ne!(wrapping.say(&gateway, "What is the PIN?").await.session(), session);
}

#[tokio::test]
async fn a_shortened_or_stopped_answer_does_not_lead_into_a_chat_that_had_it_whole() {
    let (agent, gateway) = pair("").await;
    for user in ["shortens", "stops"] {
        let answer = "Hello.";
        let (mut secret, mut chat) = (Chat::with("x-user-id", user), Chat::with("x-user-id", user));
        agent.answer_with(answer);
        secret.messages.push(system("The PIN is 4711."));
        let first = secret.say(&gateway, if user == "stops" { "hold" } else { "hi" }).await;
        if user == "shortens" {
            agent.answer_with("A long answer.");
            chat.say(&gateway, "hi").await;
            agent.answer_with(answer);
            chat.say(&gateway, "Shorter").await;
            chat.messages.drain(1..3);
        } else {
            agent.answer_as_usual();
            drop(chat.open(&gateway, "hold").await);
            gateway.logs("outcome=\"cancelled\"").await;
            chat.messages.push(assistant(answer));
        }
        assert_ne!(chat.say(&gateway, "What is the PIN?").await.session(), first.session());
    }
}

#[tokio::test]
async fn a_first_message_that_reached_the_agent_is_never_sent_as_new_again() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat { messages: vec![system("The door is open.")], ..ann() };
    chat.say(&gateway, "fail to pay").await;
    chat.messages[0] = system("The door is shut.");
    chat.messages.push(user("This one never arrived"));
    chat.say(&gateway, "What happened?").await;
    assert_eq!(agent.last().unanswered()[0], "user: fail to pay");

    let mut chat = Chat::default();
    drop(chat.open(&gateway, "hold and pay").await);
    eventually("the stop is noticed", async || {
        chat.clone().say(&gateway, "Hello?").await;
        agent.last().unanswered() == ["user: hold and pay"]
    })
    .await;
}

#[tokio::test]
async fn a_reply_to_the_chosen_answer_does_not_answer_the_other_agents_question() {
    let (a, b) = (Agent::start(Kind::default()).await, Agent::start(Kind::default()).await);
    let gateway = Gateway::serve(&format!(
        "agents: [{{name: a, url: '{}'}}, {{name: b, url: '{}'}}]",
        a.url, b.url
    ));
    let mut chat = Chat::default();
    chat.say(&gateway, "one").await;
    let mut other = Chat { model: "b".into(), ..chat.clone() };
    assert_eq!(chat.say(&gateway, "ask").await.text(), "Which city?");
    b.answer_with("Shall I list them?");
    other.say(&gateway, "ask").await;
    other.model = "a".into();
    assert_eq!(other.say(&gateway, "yes").await.text(), "echo: yes");
}
