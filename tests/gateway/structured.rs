//! Answers that are asked for as JSON, or as a call of one function.

use serde_json::json;

use crate::support::*;

const FENCED: &str = "```json\n{\"age\": 36}\n```\n";

#[tokio::test]
async fn the_agent_is_told_the_schema_and_its_fenced_answer_is_unwrapped() {
    let (agent, gateway) = pair("").await;
    agent.answer_with(FENCED);
    let format = json!({"type": "json_schema", "json_schema": {"schema": {"title": "Person"}}});
    for stream in [false, true] {
        let extra = json!({ "response_format": format });
        let mut chat = Chat { stream, extra, ..Chat::default() };
        let first = chat.say(&gateway, &format!("Ada {stream}")).await;
        assert_eq!(first.text(), r#"{"age": 36}"#);
        assert!(agent.last().texts()[0].contains(r#"{"title":"Person"}"#));
        chat.extra = json!({});
        let second = chat.say(&gateway, "In prose").await;
        assert_eq!((second.session(), second.text()), (first.session(), FENCED.into()));
        assert_eq!(agent.last().texts(), ["In prose"]);
    }
}

#[tokio::test]
async fn a_forced_function_gets_the_answer_as_its_arguments_or_an_error() {
    let (agent, gateway) = pair("").await;
    let function = json!({"name": "person", "parameters": {"title": "Person"}});
    let extra = json!({
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "person"}},
    });
    let chat = |stream| Chat { stream, extra: extra.clone(), ..Chat::default() };
    chat(false).say(&gateway, "Ada").await.assert_error(502, "agent_protocol_error", "echo: Ada");
    agent.answer_with(FENCED);
    for (stream, field) in [(false, "message"), (true, "delta")] {
        let reply = chat(stream).say(&gateway, "Ada").await;
        let path = format!("/choices/0/{field}/tool_calls/0/function");
        let call = reply.frames().iter().find_map(|frame| frame.pointer(&path).cloned());
        let wanted = json!({"name": "person", "arguments": r#"{"age":36}"#});
        assert_eq!(call, Some(wanted), "{}", reply.body);
        assert_eq!(reply.text(), "");
        assert!(agent.last().texts()[0].contains(r#""title":"Person""#));
    }
    let mut chat = chat(false);
    chat.extra["tools"] = json!([]);
    chat.say(&gateway, "Ada").await.assert_error(400, "invalid_request", "not in `tools`");
}
