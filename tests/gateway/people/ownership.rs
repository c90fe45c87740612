//! One person's things are theirs alone, on every route.

use std::collections::HashSet;

use serde_json::Value;

use super::*;

#[tokio::test]
async fn no_way_of_naming_a_session_reaches_another_persons() {
    let (issuer, agent, gateway) = staffed("").await;
    let secrets = [&tokens_of(&issuer, ["ann", "bob"])[..], &["ui".into()]].concat();
    let headers =
        [("x-session-id", "s"), ("x-chat-id", "c"), ("idempotency-key", "k"), ("x-other", "")];
    for (name, value) in headers {
        let before = agent.calls().len();
        for secret in &secrets {
            let mut chat = with(with(chat_as(secret), name, value), "x-user-id", "ann");
            chat.say(&gateway, name).await.text();
        }
        let calls = agent.calls().split_off(before);
        assert_eq!(HashSet::<_>::from_iter(calls.iter().map(Call::context)).len(), 3, "{name}");
        let users = Vec::from_iter(calls.iter().map(|call| &call.params["metadata"]["user_id"]));
        assert_eq!(users, ["ann", "bob", "ann"]);
    }

    let mut of_ann = chat_as(&secrets[0]);
    of_ann.say(&gateway, "private").await;
    let session = agent.last().session().to_owned();
    let mut copy = Chat { headers: chat_as(&secrets[1]).headers, ..of_ann };
    assert_eq!(copy.say(&gateway, "go on").await.source(), "fork");
    let claim = json!({"sessionId": session, "user_id": "ann"});
    let request = gateway.rpc("a", "SendMessage", a2a_message("hi", claim));
    Reply::of(request.bearer_auth(&secrets[1])).await.task();
    assert_ne!(agent.last().session(), session);
    assert_eq!(agent.last().params["metadata"]["user_id"], "bob");
}

#[tokio::test]
async fn every_route_with_an_id_hides_it_from_a_second_person() {
    let (issuer, agent, gateway) = staffed("").await;
    let [ann, bob] = tokens_of(&issuer, ["ann", "bob"]);
    let create = async |path, body: Value| {
        let request = gateway.post(path, &body).bearer_auth(&ann).header("x-request-id", "r");
        Reply::of(request).await
    };
    let id = |reply: Reply| reply.json()["id"].as_str().unwrap().to_owned();
    let conversation = id(create("/v1/conversations", json!({"items": [user("x")]})).await);
    let response = create("/v1/responses", json!({"model": "a", "input": "hi"})).await;
    let (session, item) =
        (response.session().to_owned(), response.json()["output"][0]["id"].clone());
    let response = id(response);
    let message = id(create("/v1/messages", json!({"to": "agent:a", "body": "hi"})).await);
    let file = id(crate::files::upload(&gateway, &ann, "a.txt", "x").await);

    let (none, items) = (json!({}), format!("/v1/conversations/{conversation}/items"));
    let first_item =
        Reply::of(gateway.get(&items).bearer_auth(&ann)).await.json()["first_id"].clone();
    let first_item = format!("{items}/{}", first_item.as_str().unwrap());
    let building_on = |field: &str, value: Value| {
        gateway.post("/v1/responses", &json!({"model": "a", "input": "hi", field: value}))
    };
    for request in [
        gateway.get(&format!("/v1/responses/{response}")),
        gateway.get(&format!("/v1/responses/{response}/input_items")),
        gateway.post(&format!("/v1/responses/{response}/cancel"), &none),
        building_on("previous_response_id", json!(response)),
        building_on("conversation", json!(conversation)),
        building_on("input", json!([{"type": "item_reference", "id": item}, user("hi")])),
        gateway.get(&format!("/v1/conversations/{conversation}")),
        gateway.post(&format!("/v1/conversations/{conversation}"), &json!({"metadata": {}})),
        gateway.get(&items),
        gateway.post(&items, &json!({"items": [user("y")]})),
        gateway.get(&first_item),
        gateway.delete(&first_item),
        gateway.delete(&format!("/v1/conversations/{conversation}")),
        gateway.get(&format!("/v1/files/{file}")),
        gateway.get(&format!("/v1/files/{file}/content")),
        gateway.delete(&format!("/v1/files/{file}")),
        gateway.get(&format!("/v1/messages/{message}")),
        gateway.delete(&format!("/v1/responses/{response}")),
        gateway.delete(&format!("/v1/sessions/{session}")),
    ] {
        let of_bob = Reply::of(request.try_clone().unwrap().bearer_auth(&bob)).await;
        of_bob.assert_error(404, "not_found", "");
        let of_ann = Reply::of(request.bearer_auth(&ann)).await;
        assert_ne!(of_ann.status, 404, "{}", of_ann.body);
    }

    let send = gateway.rpc("a", "SendMessage", a2a_message("ask", none));
    let task = Reply::of(send.bearer_auth(&ann)).await.task()["id"].clone();
    let mut answer = a2a_message("Oslo", json!({}));
    answer["message"]["taskId"] = task.clone();
    let by_id = ["GetTask", "SubscribeToTask", "CancelTask"].map(|it| (it, json!({ "id": task })));
    for (method, params) in by_id.into_iter().chain([("SendMessage", answer)]) {
        let reply = Reply::of(gateway.rpc("a", method, params).bearer_auth(&bob)).await;
        reply.assert_refusal("not_found", "no such task");
    }

    let get = async |path, token| Reply::of(gateway.get(path).bearer_auth(token)).await.json();
    assert_eq!(get("/v1/messages?wait=1", &bob).await["data"], json!([]));
    assert_eq!(get("/v1/messages?wait=20", &ann).await["data"][0]["body"]["text"], "echo: hi");
    assert_eq!(get("/console/turns/r", &bob).await, json!([]));
    assert_ne!(get("/console/turns/r", &ann).await, json!([]));
    assert!(agent.calls().iter().all(|call| call.params["metadata"]["user_id"] == "ann"));
}
