//! Messages that become turns, and turns that become messages.

use super::*;

pub async fn a_message_waits_for_a_remote_agent_and_never_runs_twice(mut post: Post) {
    post.front.down().await;
    let to_a = |body: Value| json!({"to": "agent:a", "thread_id": "t", "body": body});
    let first = post.send("user", to_a(json!({"text": "one"}))).await;
    post.send("user", to_a(json!({"n": 2}))).await;
    post.send("user", to_a(json!("fail"))).await;
    assert!(post.receive("user", "wait=1").await.is_empty());
    post.front.up();
    let mut replies = Vec::new();
    while replies.len() < 3 {
        replies.push(post.next("user", "").await);
        post.act("user", replies.last().unwrap(), "ack", json!({})).await;
    }
    assert_eq!(
        (&replies[0]["body"], &replies[0]["parent_id"]),
        (&json!({"text": "echo: one"}), &first["id"])
    );
    assert_eq!(replies[1]["body"]["text"], r#"echo: {"n":2}"#);
    assert_eq!(replies[2]["body"]["error"]["code"], "agent_failed");
    assert!(post.agent.calls().iter().all(|call| call.session() == "user:t"));

    post.send("user", to_a(json!("hold"))).await;
    post.agent.wait_for_calls(4).await;
    post.gateway.crash_and_restart();
    let failure = post.next("user", "").await;
    assert!(
        failure["body"]["error"]["message"].as_str().unwrap().contains("may have been acted on")
    );
    assert_eq!(post.agent.calls().len(), 4);
}

pub async fn a_mailbox_agent_is_a_model(post: Post) {
    let mut chat = Chat { model: "vystak/x".into(), ..Chat::with("authorization", "Bearer user") };
    for (text, body, answer) in
        [("one", json!({"text": "yes"}), "yes"), ("two", json!({"n": 1}), r#"{"n":1}"#)]
    {
        let (reply, got) = tokio::join!(chat.say(&post.gateway, text), async {
            let got = post.next("x", "").await;
            // A call that it makes on the way is in the chat's session.
            let call = a2a_message("hi", json!({"sessionId": got["session_id"]}));
            Reply::of(post.gateway.rpc("a", "SendMessage", call).bearer_auth("x")).await.task();
            post.act("x", &got, "reply", json!({"body": body})).await;
            got
        });
        assert_eq!((reply.text(), &got["body"]), (answer.into(), &json!({"text": text})));
        assert_eq!(got["thread_id"], format!("user:{}", reply.session()));
        assert_eq!(post.agent.last().session(), got["thread_id"]);
    }
    let (reply, _) =
        tokio::join!(chat.say(&post.gateway, "three"), post.next("x", "lease_seconds=0.2"));
    reply.assert_error(502, "agent_failed", "delivered once");
    assert!(post.receive("x", "").await.is_empty() && post.receive("user", "").await.is_empty());

    let mut to_topic = Chat { model: "news".into(), ..Chat::with("authorization", "Bearer user") };
    let (reply, _) = tokio::join!(to_topic.say(&post.gateway, "pay"), async {
        post.act("news", &post.next("news", "consumer=c").await, "reply", json!({"body": "paid"}))
            .await
    });
    assert_eq!(reply.text(), "paid");
    post.depth_becomes("agent:news", 0).await;
    assert!(post.receive("news", "consumer=d").await.is_empty());

    tokio::select! {
        reply = chat.say(&post.gateway, "four") => panic!("{reply:?}"),
        () = post.depth_becomes("agent:x", 1) => {}
    }
    post.depth_becomes("agent:x", 0).await;
    assert!(post.receive("x", "").await.is_empty());
}

pub async fn a_chat_by_capability_stays_with_its_agent(post: Post) {
    let mut chosen = std::collections::HashSet::new();
    for n in 0..30 {
        let mut chat =
            Chat { model: "vystak/cap.echo".into(), ..Chat::with("authorization", "Bearer user") };
        chat.headers.extend((n % 2 == 0).then(|| ("x-chat-id", n.to_string())));
        let mut agents = Vec::new();
        for turn in 0..3 {
            chat.say(&post.gateway, &format!("{n} {turn}")).await.text();
            agents.push(post.agent.last().params["metadata"]["trace"][0].to_string());
        }
        agents.dedup();
        assert_eq!(agents.len(), 1);
        chosen.extend(agents);
    }
    assert_eq!(chosen.len(), 2);
}
