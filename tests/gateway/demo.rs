//! The demo, as a new user meets it.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_printed_request_streams_the_weather_and_the_time() {
    let gateway = Gateway::start(&[]);
    let body = gateway.banner.rsplit('\'').nth(1).unwrap();
    let reply = Reply::of(gateway.post("/v1/chat/completions", &body.parse().unwrap())).await;
    let text = reply.text();
    for words in ["The weather in Tokyo", "sample data", "The time in Tokyo", "(UTC+09:00)"] {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(reply.field("reasoning_content"), "Asking weather-agent.\nAsking time-agent.\n");
    assert!(reply.frames().len() > 10);
}

#[tokio::test]
async fn each_agent_answers_anything_else_with_what_it_can_do() {
    let gateway = Gateway::start(&["demo"]);
    for name in ["assistant", "time", "weather", "notes", "load"] {
        assert!(gateway.banner.contains(&format!("vystak/{name}-agent")));
        let text = gateway.ask(&format!("{name}-agent"), "sing a song", false).await.text();
        assert!(text.starts_with("A rule-based demo agent") && text.contains("Try \""), "{text}");
    }
    let mut chat = Chat { model: "time-agent".into(), ..Chat::default() };
    assert!(chat.say(&gateway, "What time is it?").await.text().starts_with("Where?"));
    let text = chat.say(&gateway, "in new york, and Asia/Kathmandu").await.text();
    assert!(text.contains("The time in New York") && text.contains("UTC+05:45"), "{text}");
}

#[tokio::test]
async fn notes_are_kept_per_session_and_survive_a_fork() {
    let gateway = Gateway::start(&["demo"]);
    let mut chat = Chat { model: "notes-agent".into(), ..Chat::default() };
    chat.say(&gateway, "My name is Ada").await;
    assert_eq!(chat.say(&gateway, "remember").await.text(), "What should I remember?");
    assert_eq!(chat.say(&gateway, "buy milk").await.text(), "Noted: buy milk");
    for source in ["transcript", "fork"] {
        let reply = chat.clone().say(&gateway, "What is my name?").await;
        assert_eq!(
            (reply.source(), &*reply.text()),
            (source, "You told me:\n- My name is Ada\n- buy milk")
        );
    }
    assert!(gateway.ask("notes-agent", "What is my name?", false).await.text().contains("nothing"));
}

#[tokio::test]
async fn the_load_agent_streams_as_many_tokens_as_it_reports() {
    let gateway = Gateway::start(&["demo"]);
    let extra = json!({"stream_options": {"include_usage": true}});
    let mut chat = Chat { model: "load-agent".into(), stream: true, extra, ..Chat::default() };
    let frames = chat.say(&gateway, "tokens=500 delay=0.1ms").await.frames();
    assert_eq!((frames.len(), &frames[501]["usage"]["completion_tokens"]), (502, &json!(500)));
}
