//! `/v1/responses` and `/v1/conversations`.

use serde_json::{Value, json};

use crate::support::*;

fn text(object: &Value) -> &str {
    let output = object["output"].as_array().unwrap();
    output.iter().find(|item| item["type"] == "message").unwrap()["content"][0]["text"]
        .as_str()
        .unwrap()
}

fn path(object: &Value) -> String {
    let kind = if object["object"] == "response" { "responses" } else { "conversations" };
    format!("/v1/{kind}/{}", object["id"].as_str().unwrap())
}

#[tokio::test]
async fn a_stream_has_the_full_sequence_and_ends_with_what_is_stored() {
    let (_agent, gateway) = pair("").await;
    let reply = gateway.respond(json!({"input": "think", "stream": true})).await;
    let events = reply.frames();
    let kinds: Vec<_> = events.iter().map(|event| &event["type"].as_str().unwrap()[9..]).collect();
    let opening = |part, text| format!("output_item.added {part}.added {text}.delta");
    let closing = |part, text| format!("{text}.done {part}.done output_item.done");
    let (part, summary) = ("reasoning_summary_part", "reasoning_summary_text");
    let expected = [
        "created in_progress".into(),
        opening(part, summary),
        closing(part, summary),
        opening("content_part", "output_text"),
        opening(part, summary),
        closing("content_part", "output_text"),
        closing(part, summary),
        "completed".into(),
    ];
    assert_eq!(kinds.join(" "), expected.join(" "));
    assert!(events.iter().zip(0..).all(|(event, n)| event["sequence_number"] == n));
    assert!(reply.body.starts_with("event: response.created\ndata: "));
    let object = &events.last().unwrap()["response"];
    let done = events.iter().filter(|event| event["type"] == "response.output_item.done");
    assert_eq!(object["output"], done.map(|event| event["item"].clone()).collect::<Value>());
    assert_eq!(
        (text(object), &object["output"][0]["summary"][0]["text"]),
        ("thought", &json!("before"))
    );
    assert_eq!(&Reply::of(gateway.get(&path(object))).await.json(), object);
}

#[tokio::test]
async fn a_late_failure_is_an_error_event_then_a_failed_response() {
    let (_agent, gateway) = pair("").await;
    let events = gateway.respond(json!({"input": "garbage", "stream": true})).await.frames();
    let [.., error, failed] = &events[..] else { panic!() };
    assert_eq!((&error["type"], &error["message"]), (&json!("error"), &error["error"]["message"]));
    assert_eq!(failed["response"]["error"]["gateway_code"], "agent_protocol_error");
    assert_eq!(Reply::of(gateway.get(&path(&failed["response"]))).await.json()["status"], "failed");
    gateway.respond(json!({"input": "fail", "stream": true})).await.assert_error(
        502,
        "agent_failed",
        "purpose",
    );
}

#[tokio::test]
async fn the_latest_response_continues_its_session_and_an_older_one_forks() {
    let (agent, mut gateway) = pair("").await;
    let first = gateway.respond(json!({"input": "one", "instructions": "Be brief."})).await;
    assert!(agent.last().texts()[0].contains("Be brief."));
    // An equal opening must not draw the chain into its session.
    gateway.respond(json!({"input": "one", "instructions": "Be brief."})).await;
    gateway.crash_and_restart();
    let after =
        |reply: &Reply, text| json!({"input": text, "previous_response_id": reply.json()["id"]});
    let second = gateway.respond(after(&first, "two")).await;
    assert_eq!((second.session(), second.source()), (first.session(), "response"));
    assert_eq!(agent.last().texts(), ["two"]);
    assert_eq!(gateway.respond(after(&second, "three")).await.session(), first.session());
    assert_eq!(gateway.respond(after(&second, "other")).await.source(), "fork");
    let history = ["user: one", "assistant: echo: one", "user: two", "assistant: echo: two"];
    assert_eq!(agent.last().history(), history);
}

#[tokio::test]
async fn an_item_reference_stands_for_the_earlier_answer() {
    let (agent, gateway) = pair("").await;
    let first = gateway.respond(json!({"input": [user("think")]})).await;
    let output = first.json()["output"].take();
    let refer = |item: &Value| json!({"type": "item_reference", "id": item["id"]});
    let input = json!([user("think"), refer(&output[0]), refer(&output[1]), user("two")]);
    assert_eq!(gateway.respond(json!({ "input": input })).await.session(), first.session());
    assert_eq!(agent.last().texts(), ["two"]);
    let unknown = json!({"input": [refer(&json!({"id": "msg_1"})), user("two")]});
    gateway.respond(unknown).await.assert_error(404, "not_found", "msg_1");
}

#[tokio::test]
async fn a_response_can_be_listed_deleted_or_not_stored() {
    let (agent, gateway) = pair("").await;
    let object = gateway.respond(json!({"input": [user("one"), user("two")]})).await.json();
    let items =
        Reply::of(gateway.get(&format!("{}/input_items?limit=1", path(&object)))).await.json();
    assert_eq!(items["data"][0]["content"], json!([{"type": "input_text", "text": "two"}]));
    assert_eq!(items["has_more"], true);
    Reply::of(gateway.post(&format!("{}/cancel", path(&object)), &json!({}))).await.assert_error(
        400,
        "invalid_request",
        "background",
    );
    assert_eq!(Reply::of(gateway.delete(&path(&object))).await.json()["deleted"], true);
    let unstored = gateway.respond(json!({"input": "hi", "store": false})).await.json();
    for gone in [object, unstored] {
        Reply::of(gateway.get(&path(&gone))).await.assert_error(404, "not_found", "no response");
        let next = json!({"input": "hi", "previous_response_id": gone["id"]});
        gateway.respond(next).await.assert_error(404, "not_found", "no response");
    }
    let bad = [
        (json!({}), "`input` is missing"),
        (json!({"input": [7]}), "`input[0]` must be an object"),
        (json!({"input": [{"type": "dance"}]}), "dance"),
        (json!({"input": "hi", "background": true, "store": false}), "must be stored"),
        (
            json!({"input": "hi", "conversation": "conv_1", "previous_response_id": "resp_1"}),
            "together",
        ),
    ];
    for (body, words) in bad {
        gateway.respond(body).await.assert_error(400, "invalid_request", words);
    }
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn a_background_response_is_polled_or_cancelled() {
    let (agent, gateway) = pair("").await;
    let begin = async |gateway: &Gateway| {
        let calls = agent.calls().len();
        let object = gateway.respond(json!({"input": "hold", "background": true})).await.json();
        assert_eq!(object["status"], "in_progress");
        agent.wait_for_calls(calls + 1).await;
        path(&object)
    };
    let finishing = begin(&gateway).await;
    // Longer than a turn with no reader would live.
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    agent.release();
    let get = async |gateway: &Gateway, path: &str| Reply::of(gateway.get(path)).await.json();
    eventually("it ends", async || get(&gateway, &finishing).await["status"] == "completed").await;
    assert_eq!(text(&get(&gateway, &finishing).await), "wait done");

    let cancel = format!("{}/cancel", begin(&gateway).await);
    for _ in 0..2 {
        assert_eq!(
            Reply::of(gateway.post(&cancel, &json!({}))).await.json()["status"],
            "cancelled"
        );
    }
    eventually("the task is cancelled", async || agent.cancels() == 1).await;
}

#[tokio::test]
async fn a_conversation_holds_its_turns_and_the_agent_follows_its_items() {
    let (agent, gateway) = pair("").await;
    let seed = json!({"items": [user("I am Ada"), assistant("ok")], "metadata": {"topic": "a"}});
    let conversation = Reply::of(gateway.post("/v1/conversations", &seed)).await.json();
    let (base, id) = (path(&conversation), &conversation["id"]);
    let items = format!("{base}/items");
    let first = gateway.respond(json!({"input": "one", "conversation": id})).await;
    assert_eq!(
        (first.source(), agent.last().history()),
        ("response", vec!["user: I am Ada", "assistant: ok"])
    );

    gateway.respond(json!({"input": "fail", "conversation": id})).await;
    let added = json!({"items": [user("aside"), assistant("noted")]});
    let added = Reply::of(gateway.post(&items, &added)).await.json();
    let second = gateway.respond(json!({"input": "two", "conversation": {"id": id}})).await;
    assert_eq!(second.session(), first.session());
    assert_eq!(agent.last().history(), ["user: fail", "user: aside", "assistant: noted"]);

    let page = Reply::of(gateway.get(&format!("{items}?order=asc&limit=3"))).await.json();
    let rest = format!("{items}?order=asc&after={}", page["last_id"].as_str().unwrap());
    let rest = Reply::of(gateway.get(&rest)).await.json();
    assert_eq!((&page["has_more"], rest["data"].as_array().unwrap().len()), (&json!(true), 6));
    Reply::of(gateway.get(&format!("{items}?limit=x"))).await.assert_error(
        400,
        "invalid_request",
        "limit",
    );

    let aside = format!("{items}/{}", added["first_id"].as_str().unwrap());
    assert_eq!(Reply::of(gateway.get(&aside)).await.json(), added["data"][0]);
    assert_eq!(Reply::of(gateway.delete(&aside)).await.json(), conversation);
    let third = gateway.respond(json!({"input": "three", "conversation": id})).await;
    assert_ne!(third.session(), first.session());
    assert!(agent.last().history().len() == 8 && !agent.last().history().contains(&"user: aside"));

    let updated = Reply::of(gateway.post(&base, &json!({"metadata": {"topic": "b"}}))).await.json();
    assert_eq!(
        (&updated["metadata"]["topic"], &Reply::of(gateway.get(&base)).await.json()),
        (&json!("b"), &updated)
    );
    assert_eq!(Reply::of(gateway.delete(&base)).await.json()["object"], "conversation.deleted");
    gateway.respond(json!({"input": "hi", "conversation": id})).await.assert_error(
        404,
        "not_found",
        "conversation",
    );
}

#[tokio::test]
async fn an_older_response_forks_even_if_it_reads_like_the_latest() {
    let (_agent, gateway) = pair("").await;
    let mut ids = Vec::new();
    for text in ["one", "status", "secret", "status"] {
        let reply = gateway.respond(json!({"input": text, "metadata": {"sessionId": "s"}})).await;
        ids.push(reply.json()["id"].take());
    }
    for (at, source) in [(1, "fork"), (3, "response")] {
        assert_eq!(
            gateway
                .respond(json!({"input": "so?", "previous_response_id": ids[at]}))
                .await
                .source(),
            source
        );
    }
}

#[tokio::test]
async fn items_added_during_a_turn_reach_the_agent_and_background_tasks_do_not() {
    let (agent, gateway) = pair("").await;
    let conversation = Reply::of(gateway.post("/v1/conversations", &json!({}))).await.json();
    let body = |text| json!({"model": "a", "input": text, "conversation": conversation["id"]});
    let running = tokio::spawn(Reply::of(gateway.post("/v1/responses", &body("hold"))));
    agent.wait_for_calls(1).await;
    Reply::of(
        gateway.post(&format!("{}/items", path(&conversation)), &json!({"items": [user("aside")]})),
    )
    .await;
    agent.release();
    running.await.unwrap();
    Reply::of(
        gateway.post("/v1/responses", &body("A title?")).header("x-task", "title_generation"),
    )
    .await;
    gateway.respond(body("next")).await;
    assert_eq!(agent.last().history(), ["user: aside", "user: hold", "assistant: wait done"]);
}

#[tokio::test]
async fn a_background_response_that_a_crash_failed_can_be_built_on() {
    let (agent, mut gateway) = pair("").await;
    let mut objects = Vec::new();
    for calls in [1, 2] {
        objects.push(gateway.respond(json!({"input": "mute", "background": true})).await.json());
        agent.wait_for_calls(calls).await;
    }
    gateway.crash_and_restart();
    // The other one is built on without being retrieved first.
    assert_eq!(Reply::of(gateway.get(&path(&objects[0]))).await.json()["status"], "failed");
    for object in &objects {
        let next = respond_after(&gateway, "a", object, "next").await;
        assert_eq!(text(&next.json()), "echo: next");
        assert_eq!(agent.last().unanswered(), ["user: mute"]);
        assert_eq!(Reply::of(gateway.get(&path(object))).await.json()["status"], "failed");
    }
}

async fn respond_after(gateway: &Gateway, model: &str, previous: &Value, text: &str) -> Reply {
    let body = json!({"model": model, "input": text, "previous_response_id": previous["id"]});
    let reply = Reply::of(gateway.post("/v1/responses", &body)).await;
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply
}

/// Responses to `turn 1`, `turn 2` and so on. The first one's input has a developer message.
async fn chain(gateway: &Gateway, length: usize) -> Vec<Value> {
    let input = json!([{"role": "developer", "content": "Be brief."}, user("turn 1")]);
    let mut chain = vec![gateway.respond(json!({ "input": input })).await.json()];
    for turn in 2..=length {
        let reply = respond_after(gateway, "a", &chain[turn - 2], &format!("turn {turn}")).await;
        assert_eq!(reply.source(), "response");
        chain.push(reply.json());
    }
    chain
}

/// Checks that a call brings the developer message of `chain`, and its first `turns`.
#[track_caller]
fn assert_whole_history(call: &Call, turns: usize) {
    assert_eq!(call.history(), echo_history(1..=turns));
    assert_eq!(call.system(), Some("Be brief."));
}

#[tokio::test]
async fn a_developer_message_is_sent_once_and_a_fork_of_a_long_chain_gets_all_before_it() {
    let (agent, gateway) = pair("").await;
    let chain = chain(&gateway, 30).await;
    let calls = agent.calls();
    assert_eq!(calls[0].system(), Some("Be brief."));
    for (call, turn) in calls.iter().zip(1..).skip(1) {
        assert_eq!(call.texts(), [format!("turn {turn}")]);
    }

    let fork = respond_after(&gateway, "a", &chain[19], "turn 21").await;
    assert_eq!(fork.source(), "fork");
    assert_whole_history(&agent.last(), 20);
    assert_eq!(respond_after(&gateway, "a", &fork.json(), "more").await.session(), fork.session());
    assert_eq!(agent.last().texts(), ["more"]);
    assert_eq!(respond_after(&gateway, "a", &fork.json(), "other").await.source(), "fork");
    assert_whole_history(&agent.last(), 21);
}

#[tokio::test]
async fn a_second_agent_gets_the_whole_chain_and_the_first_then_what_it_missed() {
    let agent = Agent::start(Kind::default()).await;
    let url = &agent.url;
    let gateway =
        Gateway::serve(&format!("agents: [{{name: a, url: '{url}'}}, {{name: b, url: '{url}'}}]"));
    let mut latest = chain(&gateway, 30).await.pop().unwrap();
    let session = agent.last().session().to_owned();
    latest = respond_after(&gateway, "b", &latest, "turn 31").await.json();
    assert_whole_history(&agent.last(), 30);
    for turn in 32..=34 {
        latest = respond_after(&gateway, "b", &latest, &format!("turn {turn}")).await.json();
    }
    assert_eq!(respond_after(&gateway, "a", &latest, "back").await.session(), session);
    assert_eq!(agent.last().history(), echo_history(31..=34));
    assert_eq!(agent.last().system(), None);
}

#[tokio::test]
async fn a_second_replica_gets_the_whole_chain() {
    let agents = [Agent::start(Kind::default()).await, Agent::start(Kind::default()).await];
    let mut fronts = agents.each_ref().map(|agent| Front::new(agent, None));
    let [one, two] = fronts.each_ref().map(|front| front.address);
    let gateway =
        Gateway::serve(&format!("agents: [{{name: a, url: ['http://{one}', 'http://{two}']}}]"));
    let chain = chain(&gateway, 30).await;
    let first = agents.iter().position(|agent| agent.calls().len() == 30).unwrap();
    fronts[first].down().await;
    let moved = respond_after(&gateway, "a", &chain[29], "more").await;
    assert_eq!(moved.session(), agents[first].last().session());
    assert_whole_history(&agents[1 - first].last(), 30);
}

#[tokio::test]
async fn an_agent_that_forgets_gets_the_first_image_and_developer_message_in_every_turn() {
    let (agent, gateway) = pair("history: replay").await;
    let content = json!([
        {"type": "input_image", "image_url": "data:image/png;base64,aGk="},
        {"type": "input_text", "text": "turn 1"},
    ]);
    let input = json!([{"role": "developer", "content": "Be brief."}, {"role": "user", "content": content}]);
    let mut latest = gateway.respond(json!({ "input": input })).await.json();
    for turn in 2..=4 {
        latest = respond_after(&gateway, "a", &latest, &format!("turn {turn}")).await.json();
        let call = agent.last();
        let parts = call.params["message"]["parts"].as_array().unwrap();
        let files: Vec<_> = parts.iter().filter(|part| part.get("text").is_none()).collect();
        assert_eq!(files, [&json!({"raw": "aGk=", "mediaType": "image/png"})], "turn {turn}");
        assert_eq!(call.history()[..2], ["user: [attached: image/png]", "  turn 1"]);
        assert_eq!(call.history()[2..], echo_history(1..turn)[1..]);
        assert_eq!(call.system(), Some("Be brief."));
    }
}

#[tokio::test]
async fn a_deleted_response_is_not_in_the_history_of_a_fork() {
    for settings in ["", "history: replay"] {
        let (agent, gateway) = pair(settings).await;
        let chain = chain(&gateway, 9).await;
        assert_eq!(Reply::of(gateway.delete(&path(&chain[2]))).await.json()["deleted"], true);
        assert_eq!(respond_after(&gateway, "a", &chain[6], "other").await.source(), "fork");
        let call = agent.last();
        assert!(!call.params.to_string().contains("turn 3"), "{}", call.params);
        assert!(call.history().join("\n").ends_with(&echo_history(4..=7).join("\n")), "{call:?}");
    }
}

#[tokio::test]
async fn usage_and_system_text_cover_the_chain_back_to_a_deleted_response() {
    let (agent, gateway) = pair("").await;
    let chain = chain(&gateway, 9).await;
    let tokens = |object: &Value| object["usage"]["input_tokens"].as_u64().unwrap();
    let (question, exchange) = ("turn 1".len(), "turn 1echo: turn 1".len());
    let estimate = |bytes: usize| bytes.div_ceil(4) as u64;
    assert_eq!(tokens(&chain[8]), estimate("Be brief.".len() + 8 * exchange + question));

    Reply::of(gateway.delete(&path(&chain[2]))).await;
    let mut latest = chain[8].clone();
    for exchanges in [6, 7] {
        let reply = respond_after(&gateway, "a", &latest, "turn 0").await;
        assert_eq!((reply.source(), agent.last().texts()), ("response", vec!["turn 0"]));
        latest = reply.json();
        assert_eq!(tokens(&latest), estimate(exchanges * exchange + question));
    }
    respond_after(&gateway, "a", &latest, "next").await;
    assert_eq!(respond_after(&gateway, "a", &latest, "other").await.source(), "fork");
    assert_eq!(agent.last().history(), echo_history((4..=9).chain([0, 0])));
    assert_eq!(agent.last().system(), None);
}

#[tokio::test]
async fn a_chain_that_outlasts_the_session_ttl_keeps_its_first_response() {
    // The chain is renewed within 4 s, so a turn can be nearly 3 s late without failing this test.
    let (agent, gateway) = pair_with("session_ttl: 7s").await;
    let mut chain = chain(&gateway, 2).await;
    // Without renewal, the chain's first response would expire before this one.
    let unused = gateway.respond(json!({"input": "unused"})).await.json();
    while Reply::of(gateway.get(&path(&unused))).await.status != 404 {
        assert!(chain.len() < 100, "an unused response does not expire");
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        let text = format!("turn {}", chain.len() + 1);
        let reply = respond_after(&gateway, "a", chain.last().unwrap(), &text).await;
        assert_eq!((reply.source(), agent.last().texts()), ("response", vec![text.as_str()]));
        chain.push(reply.json());
    }

    assert_eq!(Reply::of(gateway.get(&path(&chain[0]))).await.json(), chain[0]);
    let turns = chain.len() - 1;
    assert_eq!(respond_after(&gateway, "a", &chain[turns - 1], "other").await.source(), "fork");
    assert_whole_history(&agent.last(), turns);
}
