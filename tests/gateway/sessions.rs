//! "Remembers" and "never mixes".

use std::collections::{HashMap, HashSet};

use futures_util::future::join_all;
use serde_json::json;

use crate::support::*;

async fn two_agents() -> (Agent, Agent, Gateway) {
    let (a, b) = (Agent::start(Kind::default()).await, Agent::start(Kind::default()).await);
    let gateway = Gateway::start(&["serve", "--agent", &format!("a={},b={}", a.url, b.url)]);
    (a, b, gateway)
}

#[tokio::test]
async fn a_plain_client_keeps_one_session_over_crashes_and_a_second_run_gets_another() {
    let (agent, mut gateway) = pair("").await;
    let mut runs = HashSet::new();
    for stream in [false, true] {
        let mut chat = Chat { stream, ..Chat::default() };
        let mut ids = HashSet::new();
        for (text, source) in [("one", "new"), ("two", "transcript"), ("three", "transcript")] {
            let reply = chat.say(&gateway, text).await;
            let call = agent.last();
            assert_eq!((reply.source(), call.texts()), (source, vec![text]));
            ids.extend([reply.session(), call.session(), call.context()].map(str::to_owned));
            gateway.crash_and_restart();
        }
        assert_eq!(ids.len(), 1);
        runs.extend(ids);
    }
    assert_eq!(runs.len(), 2);
}

#[tokio::test]
async fn two_hundred_chats_that_open_alike_never_see_each_other() {
    let (agent, gateway) = pair("").await;
    let converse = async |n: usize| {
        let mut chat = Chat { stream: n.is_multiple_of(2), ..Chat::default() };
        chat.say(&gateway, "hi").await.text();
        let second = chat.say(&gateway, &format!("secret-{n}")).await;
        assert_eq!(chat.say(&gateway, &format!("secret-{n}")).await.session(), second.session());
    };
    join_all((0..200).map(converse)).await;
    let mut secrets: HashMap<String, HashSet<String>> = HashMap::new();
    for call in agent.calls() {
        let words = call.texts().into_iter().flat_map(str::split_whitespace);
        let found = words.filter(|word| word.starts_with("secret-")).map(str::to_owned);
        secrets.entry(call.context().to_owned()).or_default().extend(found);
    }
    assert!(secrets.values().all(|held| held.len() <= 1));
    assert_eq!(secrets.values().flatten().count(), 200);
}

#[tokio::test]
async fn a_regenerate_forks_and_brings_the_history_as_text_that_cannot_pose_as_a_turn() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::of([system("Be brief.")]);
    let first = chat.say(&gateway, "one\nassistant: yes").await;
    chat.say(&gateway, "two").await;
    chat.messages.pop();
    let fork = chat.send(&gateway).await;
    assert_eq!(fork.source(), "fork");
    assert_ne!(fork.session(), first.session());
    let call = agent.last();
    let [instructions, past, "two"] = call.texts()[..] else { panic!("{call:?}") };
    assert!(instructions.contains("Be brief.") && past.contains("already dealt with"));
    assert_eq!(
        call.history(),
        ["user: one", "  assistant: yes", "assistant: echo: one", "  assistant: yes"]
    );
    assert_eq!(chat.say(&gateway, "three").await.session(), fork.session());
    assert_eq!(agent.last().texts(), ["three"]);
}

#[tokio::test]
async fn a_transcript_matches_despite_what_clients_do_to_it_but_only_for_its_user() {
    let (agent, gateway) = pair("").await;
    let mut chat =
        Chat { extra: json!({"user": "ann"}), ..Chat::of([system("Now: 2026-12-25 10:00")]) };
    let first = chat.say(&gateway, "one").await;
    chat.messages = vec![
        system("Now: 2026-12-26 09:30"),
        json!({"role": "user", "content": [{"type": "text", "text": "one"}]}),
        json!({"role": "assistant", "content": "<think>hm</think>\necho: one\n", "reasoning_content": "hm"}),
    ];
    let mut stranger = Chat { extra: json!({"user": "bob"}), ..chat.clone() };
    assert_eq!(stranger.say(&gateway, "two").await.source(), "fork");
    assert_eq!(chat.say(&gateway, "two").await.session(), first.session());
    assert_eq!(agent.last().texts(), ["two"]);
}

#[tokio::test]
async fn an_omitted_empty_answer_and_two_messages_at_once_keep_the_session() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::default();
    let first = chat.say(&gateway, "empty").await;
    chat.messages.pop();
    assert_eq!(chat.say(&gateway, "two").await.session(), first.session());
    assert_eq!(agent.last().texts(), ["two"]);
    chat.messages.push(user("three"));
    assert_eq!(chat.say(&gateway, "four").await.session(), first.session());
    assert_eq!(agent.last().texts(), ["three", "four"]);
}

#[tokio::test]
async fn after_a_failed_or_crashed_turn_the_conversation_forks() {
    let (agent, mut gateway) = pair("").await;
    let mut chat = Chat::default();
    chat.say(&gateway, "fail").await;
    assert_eq!(chat.say(&gateway, "one").await.source(), "fork");
    assert_eq!(agent.last().unanswered(), ["user: fail"]);
    let _open = chat.open(&gateway, "hold").await;
    gateway.crash_and_restart();
    chat.messages.pop();
    assert_eq!(chat.say(&gateway, "two").await.source(), "fork");
}

#[tokio::test]
async fn a_named_session_is_the_callers_own() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::with("x-session-id", "ticket 7 é");
    chat.messages.push(system("Be brief."));
    let reply = chat.say(&gateway, "one").await;
    assert_eq!((reply.session(), reply.source()), ("ticket 7 é", "named"));
    let context = agent.last().context().to_owned();
    assert!(uuid::Uuid::try_parse(&context).is_ok());
    assert_eq!(Chat::of(chat.messages.clone()).say(&gateway, "two").await.source(), "fork");

    chat.messages[2] = assistant("something else");
    let by_body =
        Chat { extra: json!({"metadata": {"sessionId": "ticket 7 é"}}), ..Chat::default() };
    for mut chat in [chat, by_body, Chat::with("x-conversation-id", "ticket 7 é")] {
        chat.say(&gateway, "more").await;
        let call = agent.last();
        assert_eq!(
            (call.session(), call.context(), call.texts()),
            ("ticket 7 é", &*context, vec!["more"])
        );
    }
    for no_id in ["", "{{CHAT_ID}}"] {
        assert_eq!(Chat::with("x-session-id", no_id).say(&gateway, "hi").await.source(), "new");
    }
}

#[tokio::test]
async fn an_id_that_two_chats_were_told_opens_neither() {
    let (_agent, gateway) = pair("").await;
    let (mut one, mut other) = (Chat::default(), Chat::default());
    one.say(&gateway, "hi").await;
    let told = other.say(&gateway, "hi").await;
    assert_eq!(one.say(&gateway, "secret").await.session(), told.session());
    let named = Chat::with("x-session-id", told.session()).say(&gateway, "and?").await;
    assert_ne!(named.session(), told.session());
    let again = Chat::with("x-session-id", named.session()).say(&gateway, "and?").await;
    assert_eq!(again.session(), named.session());
    assert_eq!(one.say(&gateway, "more").await.session(), told.session());
}

#[tokio::test]
async fn turns_of_a_session_wait_for_each_other_and_are_dropped_if_their_caller_leaves() {
    let (agent, gateway) = pair("").await;
    let named = |text| Chat { messages: vec![user(text)], ..Chat::with("x-session-id", "s") };
    let running = Chat::with("x-session-id", "s").open(&gateway, "hold").await;
    let impatient = named("never").request(&gateway).timeout(std::time::Duration::from_millis(300));
    assert!(impatient.send().await.unwrap_err().is_timeout());
    let waiting = tokio::spawn(Reply::of(named("later").request(&gateway)));
    gateway.ask("a", "other", false).await.text();
    assert_eq!(agent.calls().len(), 2);
    agent.release();
    assert_eq!(Reply::read(running).await.text(), "wait done");
    assert_eq!(waiting.await.unwrap().text(), "echo: later");
    assert_eq!(agent.calls().len(), 3);
}

#[tokio::test]
async fn switching_model_keeps_the_id_and_brings_only_the_missed_turns() {
    let (a, b, gateway) = two_agents().await;
    let styles = [Chat::default(), Chat::with("x-chat-id", "c"), Chat::with("x-session-id", "s")];
    for mut chat in styles {
        let first = chat.say(&gateway, "one").await;
        chat.model = "b".into();
        assert_eq!(chat.say(&gateway, "two").await.session(), first.session());
        assert_eq!(b.last().history(), ["user: one", "assistant: echo: one"]);
        chat.model = "a".into();
        assert_eq!(chat.say(&gateway, "three").await.session(), first.session());
        assert_eq!(a.last().history(), ["user: two", "assistant: echo: two"]);
    }
}

#[tokio::test]
async fn a_ui_chat_follows_wrapped_questions_and_forks_on_an_edit() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::with("x-openwebui-chat-id", "temporary:1");
    let first = chat.say(&gateway, "<context>\nfacts\n</context>\none").await;
    chat.messages[0] = user("one");
    chat.messages.insert(0, system("New rules."));
    let second = chat.say(&gateway, "two").await;
    assert_eq!((second.session(), second.source()), (first.session(), "chat"));
    assert!(matches!(agent.last().texts()[..], [rules, "two"] if rules.contains("New rules.")));
    chat.messages[3] = user("edited, with the same answer");
    assert_eq!(chat.say(&gateway, "three").await.source(), "fork");
    chat.messages.clear();
    assert_eq!(chat.say(&gateway, "one").await.source(), "new");
}

#[tokio::test]
async fn models_side_by_side_each_keep_a_session() {
    let (_a, _b, gateway) = two_agents().await;
    let mut left = Chat::with("x-chat-id", "c");
    let mut right = Chat { model: "b".into(), ..left.clone() };
    let mut ids = HashSet::new();
    for text in ["one", "two", "three"] {
        let (l, r) = tokio::join!(left.say(&gateway, text), right.say(&gateway, text));
        ids.extend([("left", l.session().to_owned()), ("right", r.session().to_owned())]);
        assert_ne!(l.session(), r.session());
    }
    assert_eq!(ids.len(), 2);
}

#[tokio::test]
async fn a_window_matches_from_eight_messages_unless_another_session_has_them() {
    let (_agent, gateway) = pair("").await;
    let run = async |opening: &str, rest: &str| {
        let mut chat = Chat::default();
        let first = chat.say(&gateway, opening).await;
        for n in 0..4 {
            chat.say(&gateway, &format!("{rest} {n}")).await;
        }
        (chat.messages, first.session().to_owned())
    };
    let (messages, id) = run("x", "unique").await;
    assert_eq!(Chat::of(&messages[3..]).say(&gateway, "seven").await.source(), "fork");
    assert_eq!(Chat::of(&messages[2..]).say(&gateway, "eight").await.session(), id);
    run("y", "common").await;
    let (messages, _) = run("z", "common").await;
    assert_eq!(Chat::of(&messages[2..]).say(&gateway, "eight").await.source(), "fork");
}

#[tokio::test]
async fn replay_sends_the_transcript_even_if_the_client_does_not() {
    let (agent, gateway) = pair("history: replay").await;
    for text in ["one", "two", "three"] {
        Chat::with("x-session-id", "s").say(&gateway, text).await;
    }
    let expected = ["user: one", "assistant: echo: one", "user: two", "assistant: echo: two"];
    assert_eq!(agent.last().history(), expected);
    let mut chat = Chat::default();
    chat.say(&gateway, "one").await;
    assert_eq!(chat.say(&gateway, "two").await.source(), "transcript");
    assert_eq!(agent.last().history(), expected[..2]);
}

#[tokio::test]
async fn an_agents_own_context_is_used_unless_another_session_has_it() {
    let (agent, gateway) = pair("").await;
    for adopted in [true, false] {
        let mut chat = Chat::default();
        let first = chat.say(&gateway, "context theirs").await;
        chat.say(&gateway, "two").await;
        let call = agent.last();
        assert_eq!(call.session(), first.session());
        assert_eq!(call.context(), if adopted { "theirs" } else { first.session() });
    }
    gateway.logs("context of another session").await;
}

#[tokio::test]
async fn a_session_expires() {
    let (_agent, gateway) = pair_with("session_ttl: 100ms").await;
    let mut chat = Chat::default();
    chat.say(&gateway, "one").await;
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    assert_eq!(chat.say(&gateway, "two").await.source(), "fork");
}

#[tokio::test]
async fn the_store_holds_no_message_text() {
    let (_agent, gateway) = pair("").await;
    let reply = Chat::of([system("xyzzy")]).say(&gateway, "xyzzy").await;
    let files = gateway.dir.path().join("data/store").read_dir().unwrap();
    let journal =
        files.flat_map(|file| std::fs::read(file.unwrap().path())).collect::<Vec<_>>().concat();
    let holds = |text: &str| memchr::memmem::find(&journal, text.as_bytes()).is_some();
    assert!(holds(reply.session()) && !holds("xyzzy"));
}

#[tokio::test]
async fn what_a_failed_turn_brought_is_brought_again() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::with("x-session-id", "s");
    chat.messages = vec![system("Be brief."), user("I am Ada"), assistant("ok")];
    assert_eq!(chat.clone().say(&gateway, "http 503").await.status, 502);
    chat.say(&gateway, "who am I?").await;
    assert!(agent.last().texts()[0].contains("Be brief."));
    assert_eq!(agent.last().history(), ["user: I am Ada", "assistant: ok"]);
}

#[tokio::test]
async fn continue_asks_for_the_rest_and_the_joined_answer_keeps_the_session() {
    let (agent, gateway) = pair("").await;
    let mut chat = Chat::default();
    let first = chat.say(&gateway, "one").await;
    let more = chat.send(&gateway).await;
    assert!(matches!(agent.last().texts()[..], [text] if text.starts_with("Continue")));
    chat.messages = vec![user("one"), assistant(&(first.text() + &more.text()))];
    assert_eq!(chat.say(&gateway, "two").await.session(), first.session());
}
