//! Who may send what to whom.

use super::*;

pub async fn only_keys_say_who_sends_reads_and_settles(post: Post) {
    let forged =
        json!({"to": "agent:y", "from": "agent:z", "hop_count": 7, "trace": ["z"], "id": "mine"});
    post.send("x", forged).await;
    let got = post.next("y", "").await;
    assert_eq!(
        (&got["from"], &got["hop_count"], &got["trace"]),
        (&json!("agent:x"), &json!(1), &json!(["x", "y"]))
    );
    for action in ["ack", "nack", "extend", "reply"] {
        for key in ["x", "z", "ops"] {
            post.try_act(key, &got, action, json!({"body": 1})).await.assert_error(
                404,
                "not_found",
                "not yours",
            );
        }
    }
    post.look_up("z", &got).await.assert_error(404, "not_found", "not yours");
    post.get("z", "?agent=y").await.assert_error(403, "route_denied", "its own");
    let adopted = post.try_send("z", json!({"to": "agent:x", "parent_id": got["id"]})).await;
    adopted.assert_error(400, "invalid_request", "parent_id");

    let refusals = [
        ("x", json!({"to": "agent:z"}), 403, "route_denied", "subagents"),
        ("x", json!({"to": "agent:y", "reply_to": "agent:b"}), 403, "route_denied", "subagents"),
        (
            "user",
            json!({"to": "agent:x", "reply_to": "agent:z"}),
            403,
            "route_denied",
            "accept_from",
        ),
        ("ops", json!({"to": "agent:z"}), 403, "route_denied", "accept_from"),
        ("narrow", json!({"to": "agent:x"}), 404, "model_not_found", "vystak/y"),
        ("narrow", json!({"to": "cap.echo"}), 404, "model_not_found", "[plan]"),
        ("user", json!({"to": "key:ops"}), 400, "invalid_request", "agent:<name>"),
    ];
    for (key, message, status, code, words) in refusals {
        post.try_send(key, message).await.assert_error(status, code, words);
    }
    let mut chat = Chat { model: "z".into(), ..Chat::with("authorization", "Bearer ops") };
    chat.say(&post.gateway, "hi").await.assert_error(403, "route_denied", "accept_from");
}

pub async fn a_child_inherits_and_cannot_go_in_a_circle(post: Post) {
    let first =
        post.send("user", json!({"to": "agent:x", "thread_id": "t", "ttl_seconds": 300})).await;
    post.next("x", "").await;
    let child = |to: &str, parent: &Value| json!({"to": to, "parent_id": parent["id"], "ttl_seconds": 9000, "thread_id": "other"});
    let second = post.send("x", child("agent:y", &first)).await;
    for field in ["thread_id", "session_id", "expires_at"] {
        assert_eq!(second[field], first[field]);
    }
    post.next("y", "").await;
    let third = post.send("y", child("agent:z", &second)).await;
    assert_eq!((&third["hop_count"], &third["session_id"]), (&json!(2), &json!("user:t")));
    post.next("z", "").await;
    post.try_send("z", child("agent:x", &third)).await.assert_error(
        508,
        "loop_detected",
        "x -> y -> z -> x",
    );
    let by_session = json!({"to": "agent:x", "thread_id": "user:t"});
    post.try_send("z", by_session).await.assert_error(508, "loop_detected", "x -> y -> z -> x");
    let call =
        post.gateway.rpc("x", "SendMessage", a2a_message("hi", json!({"sessionId": "user:t"})));
    Reply::of(call.bearer_auth("z")).await.assert_refusal("loop_detected", "x -> y -> z -> x");

    post.act("y", &second, "reply", json!({"body": "no circle"})).await;
    assert_eq!(post.next("x", "").await["body"], "no circle");
    post.set_limits("max_hops: 1").await;
    post.try_send("y", child("agent:z", &second)).await.assert_error(
        508,
        "loop_detected",
        "past 1 hops",
    );
}

pub async fn a_child_is_a_reply_only_if_that_goes_to_its_sender(post: Post) {
    let child = |to: &str, parent: &Value| json!({"to": to, "parent_id": parent["id"]});
    // A remote agent gets its replies in its key's mailbox, and may go on from one.
    let request = post.send("b", json!({"to": "agent:x", "thread_id": "t"})).await;
    post.next("x", "").await;
    assert_eq!(post.send("x", child("agent:b", &request)).await["kind"], "reply");
    let reply = post.next("b", "").await;
    let next = post.send("b", child("agent:y", &reply)).await;
    assert_eq!((&next["trace"], &next["thread_id"]), (&json!(["b", "y"]), &json!("t")));

    let request = post.send("y", json!({"to": "agent:z", "reply_to": "agent:x"})).await;
    post.next("z", "").await;
    let back = post.try_send("z", child("agent:y", &request)).await;
    back.assert_error(403, "route_denied", "subagents");
    assert!(post.receive("x", "").await.is_empty());
}

pub async fn work_is_scattered_and_gathered_with_one_silent_peer(post: Post) {
    assert!(post.receive("y", "").await.is_empty());
    for _ in 0..5 {
        let sent = post.send("user", json!({"to": "cap.plan"})).await;
        assert_eq!(sent["to"], "agent:y", "only y has been listening");
        post.act("y", &post.next("y", "").await, "ack", json!({})).await;
    }

    let sent = post
        .send(
            "user",
            json!({"to": "cap.plan", "fanout": true, "ttl_seconds": 8, "correlation_id": "c"}),
        )
        .await;
    assert_eq!(each(sent["copies"].as_array().unwrap(), "to").as_array().unwrap().len(), 3);
    for name in ["x", "y"] {
        post.act(name, &post.next(name, "").await, "reply", json!({"body": name})).await;
    }
    let mut gathered = Vec::new();
    while gathered.len() < 3 {
        gathered.push(post.next("user", "correlation_id=c").await);
    }
    assert_eq!(each(&gathered, "from"), json!(["agent:x", "agent:y", "agent:z"]));
    assert_eq!(each(&gathered, "kind"), json!(["reply", "reply", "failure"]));

    let sent = post.send("ops", json!({"to": "broadcast", "body": "news"})).await;
    assert_eq!(
        each(sent["copies"].as_array().unwrap(), "to"),
        json!(["agent:x", "agent:y", "agent:news"])
    );
    assert_eq!(post.next("news", "consumer=c").await["kind"], "announcement");
    assert!(post.agent.calls().is_empty());
}

pub async fn bad_requests_name_their_fault(post: Post) {
    let messages = [
        (json!({}), "to"),
        (json!({"to": "x"}), "to"),
        (json!({"to": "agent:x", "body": null}), "body"),
        (json!({"to": "agent:x", "ttl_seconds": -1}), "ttl_seconds"),
        (json!({"to": "agent:x", "ttl_seconds": 1e300}), "ttl_seconds"),
        (json!({"to": "agent:x", "thread_id": "a\nb"}), "thread_id"),
        (json!({"to": "agent:x", "parent_id": "none"}), "parent_id"),
        (json!({"to": "agent:x", "fanout": true}), "fanout"),
    ];
    for (message, param) in messages {
        post.try_send("user", message).await.assert_error(400, "invalid_request", param);
    }
    for param in ["wait=61", "wait=NaN", "limit=0", "limit=x", "lease_seconds=0"] {
        let name = param.split('=').next().unwrap();
        post.get("x", &format!("?{param}")).await.assert_error(400, "invalid_request", name);
    }
    let large = json!({"to": "agent:x", "body": "x".repeat(1 << 20)});
    post.try_send("user", large).await.assert_error(
        413,
        "request_too_large",
        "limits.message_body",
    );
    post.get("x", "/none").await.assert_error(404, "not_found", "no such message");
}
