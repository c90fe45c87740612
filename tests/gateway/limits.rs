//! Past a limit, a quick refusal.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

pub async fn connect(gateway: &Gateway, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(gateway.url.replace("http://", "")).await.unwrap();
    stream.write_all(start.as_bytes()).await.unwrap();
    stream
}

pub async fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).await.unwrap();
    text
}

#[tokio::test]
async fn too_many_messages_values_or_open_turns() {
    let (agent, gateway) = pair_with("limits: {messages: 2, open_turns: 1}").await;
    let mut long = Chat::of([user("one"), assistant("ok")]);
    long.say(&gateway, "two").await.assert_error(413, "request_too_large", "limits.messages");
    let mut dense =
        Chat { extra: serde_json::json!({"metadata": vec![0; 1_000_001]}), ..Chat::default() };
    dense.say(&gateway, "hi").await.assert_error(413, "request_too_large", "JSON values");
    let open = Chat::default().open(&gateway, "hold").await;
    let refused = gateway.ask("a", "hi", false).await;
    refused.assert_error(503, "overloaded", "limits.open_turns");
    assert_eq!(refused.header("retry-after"), "1");
    agent.release();
    Reply::read(open).await.text();
    gateway.ask("a", "hi", false).await.text();
}

#[tokio::test]
async fn a_connection_past_the_limit_is_told_so() {
    let (_agent, gateway) = pair_with("limits: {connections: 1}").await;
    let held = connect(&gateway, "").await;
    gateway.ask("a", "hi", false).await.assert_error(503, "overloaded", "limits.connections");
    drop(held);
    eventually("there is room", async || gateway.ask("a", "hi", false).await.status == 200).await;
}
