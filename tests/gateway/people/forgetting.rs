//! `DELETE /v1/sessions/{id}`.

use super::*;

async fn forget(gateway: &Gateway, secret: &str, id_and_query: &str) -> Reply {
    Reply::of(gateway.delete(&format!("/v1/sessions/{id_and_query}")).bearer_auth(secret)).await
}

#[tokio::test]
async fn only_the_owner_or_an_admin_forgets_a_session_and_not_while_it_runs() {
    let (issuer, agent, gateway) = staffed("").await;
    let [ann, bob] = tokens_of(&issuer, ["ann", "bob"]);
    let named = |secret| with(chat_as(secret), "x-session-id", "s");
    let running = named(&ann).open(&gateway, "hold").await;
    forget(&gateway, &ann, "s").await.assert_error(409, "session_busy", "running");
    agent.release();
    Reply::read(running).await.text();
    named("ui").say(&gateway, "hi").await.text();

    for (path, other) in [("s?key=staff&user=ann", &*bob), ("s?key=ui", &ann)] {
        forget(&gateway, other, path).await.assert_error(403, "route_denied", "admin");
        assert_eq!(forget(&gateway, "ops", path).await.json()["deleted"], true);
        forget(&gateway, "ops", path).await.assert_error(404, "not_found", "session");
    }
    forget(&gateway, "ops", "s?key=staff").await.assert_error(400, "invalid_request", "`user`");

    let mut chat = chat_as(&ann);
    let first = chat.say(&gateway, "one").await;
    assert_eq!(forget(&gateway, &ann, first.session()).await.status, 200);
    assert_eq!(chat.say(&gateway, "two").await.source(), "fork");
}

#[tokio::test]
async fn the_text_of_a_session_goes_with_it_and_no_request_runs_again() {
    let agent = Agent::start(Kind::default()).await;
    let gateway = Gateway::serve(&format!(
        "gateway: {{public_url: 'http://x'}}\nagents: [{{name: a, url: '{}', history: replay}}]",
        agent.url
    ));
    let named = Chat::with("x-session-id", "s");
    let once = with(named.clone(), "idempotency-key", "k");
    once.clone().say(&gateway, "The PIN is 4711").await.text();
    let response = gateway.respond(json!({"input": "hi", "metadata": {"sessionId": "s"}})).await;
    let send = gateway.rpc("a", "SendMessage", a2a_message("hi", json!({"sessionId": "s"})));
    let task = Reply::of(send).await.task();
    agent.answer_with_part(json!({"raw": "eA==", "filename": "x"}));
    let link = named.clone().say(&gateway, "A file").await.text().replace("[x](http://x", "");
    let conversation = Reply::of(gateway.post("/v1/conversations", &json!({}))).await.json();
    let in_it = gateway.respond(json!({"input": "hi", "conversation": conversation["id"]})).await;

    let paths = [
        format!("/v1/responses/{}", response.json()["id"].as_str().unwrap()),
        format!("/v1/conversations/{}", conversation["id"].as_str().unwrap()),
        link.trim().trim_end_matches(')').to_owned(),
    ];
    for status in [200, 404] {
        for path in &paths {
            assert_eq!(Reply::of(gateway.get(path)).await.status, status, "{path}");
        }
        for session in ["s", in_it.session()] {
            assert_eq!(forget(&gateway, "", session).await.status, status);
        }
    }
    let get_task = gateway.rpc("a", "GetTask", json!({"id": task["id"]}));
    Reply::of(get_task).await.assert_refusal("not_found", "no such task");
    let repeat = once.clone().say(&gateway, "The PIN is 4711").await;
    repeat.assert_error(409, "idempotency_conflict", "deleted");
    named.clone().say(&gateway, "What is the PIN?").await;
    assert_eq!(agent.last().texts(), ["What is the PIN?"]);
}
