//! Tools that the client runs. `tests/interop/test_client_tools.py` does this with real libraries.

use serde_json::{Value, json};

use crate::frameworks::recording;
use crate::support::model::{APIS, Model, Step};
use crate::support::server::{Server, sse};
use crate::support::*;

fn offering(name: &str) -> Chat {
    let function = json!({"name": name, "parameters": {"type": "object"}});
    Chat {
        extra: json!({"tools": [{"type": "function", "function": function}]}),
        ..Chat::default()
    }
}

/// Sends the chat, adds the reply to it as a client would, and returns the ids of its calls.
async fn calls(chat: &mut Chat, gateway: &Gateway) -> (Reply, Vec<Value>) {
    let reply = Reply::of(chat.request(gateway)).await;
    let choice = reply.json()["choices"][0].take();
    assert_eq!(
        (&choice["finish_reason"], reply.needs()),
        (&json!("tool_calls"), Value::Null),
        "{}",
        reply.body
    );
    let mut message = choice["message"].clone();
    let calls = message["tool_calls"].as_array_mut().unwrap();
    // Libraries parse the arguments and write them anew.
    calls.iter_mut().for_each(|call| call["function"]["arguments"] = "{ }".into());
    let ids = calls.iter().map(|call| call["id"].clone()).collect();
    chat.messages.push(message);
    (reply, ids)
}

fn result(id: &Value, content: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": content})
}

#[tokio::test]
async fn equal_chats_each_finish_their_parallel_calls_in_their_own_session() {
    for api in APIS {
        let two = || Step::Call(vec![("locate", json!({"n": 1})), ("locate", json!({"n": 2}))]);
        let model = Model::start(
            api,
            [two(), two(), Step::Say("Here."), Step::Say("Here."), Step::Say("Bye.")],
        )
        .await;
        let gateway = Gateway::serve(&model.config("client_tools: true"));
        let mut chats = Vec::new();
        for _ in 0..2 {
            let mut chat = Chat { messages: vec![user("Where?")], ..offering("locate") };
            let (reply, ids) = calls(&mut chat, &gateway).await;
            chats.push((chat, reply, ids));
        }
        for (chat, first, ids) in &mut chats {
            chat.messages.push(result(&ids[1], "Rome"));
            chat.send(&gateway).await.assert_error(
                400,
                "invalid_request",
                ids[0].as_str().unwrap(),
            );
            chat.messages.push(result(&ids[0], ""));
            let done = chat.send(&gateway).await;
            assert_eq!((&*done.text(), done.session()), ("Here.", first.session()));
        }
        assert_eq!(chats[0].0.say(&gateway, "Thanks").await.source(), "transcript");
        let seen = model.requests()[4]["messages"].to_string();
        assert!(seen.find("(no output)").unwrap() < seen.find("Rome").unwrap(), "{seen}");
        assert_eq!(
            (seen.matches("Rome").count(), seen.contains("call_vystak")),
            (1, false),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn tools_and_their_choice_reach_only_the_model_of_an_agent_that_takes_them() {
    let steps = [
        Step::Say("No."),
        Step::Call(vec![("locate", json!({}))]),
        Step::Say("Fine."),
        Step::Say("No."),
    ];
    let model = Model::start("openai", steps).await;
    let others = "- {name: b, model: m, client_tools: true, subagents: [a]}\n";
    let gateway = Gateway::serve(&(model.config("") + others));
    offering("locate").say(&gateway, "Hi").await.text();
    let mut chat = Chat { model: "b".into(), messages: vec![user("Hi")], ..offering("locate") };
    chat.extra["tool_choice"] = "required".into();
    calls(&mut chat, &gateway).await;
    chat.extra["tool_choice"] = "none".into();
    assert_eq!(chat.say(&gateway, "Never mind").await.source(), "transcript");
    let [off, required, none] = &model.requests()[..] else { panic!() };
    assert_eq!(
        [&off["tools"], &required["tool_choice"], &none["tools"][1]],
        [&Value::Null, &json!("required"), &Value::Null]
    );
    assert!(none["messages"].to_string().contains("not run. They wrote: Never mind"));
    let mut clash = Chat { model: "b".into(), ..offering("ask_a") };
    clash.say(&gateway, "Hi").await.assert_error(400, "invalid_request", "of its own");
}

#[tokio::test]
async fn an_approval_comes_before_the_clients_calls_of_the_same_step() {
    let both = Step::Call(vec![("locate", json!({})), ("ask_b", json!({"question": "x"}))]);
    let (model, agent) = (
        Model::start("openai", [both, Step::Say("Done.")]).await,
        Agent::start(Kind::default()).await,
    );
    let hosted = model.config("client_tools: true, subagents: [b], needs_approval: [b]");
    let gateway = Gateway::serve(&format!("{hosted}- {{name: b, url: '{}'}}\n", agent.url));
    let mut chat = offering("locate");
    assert_eq!(chat.say(&gateway, "Go").await.needs()[0]["type"], "approval");
    chat.messages.push(user("yes"));
    let (_, ids) = calls(&mut chat, &gateway).await;
    chat.messages.push(result(&ids[0], "Oslo"));
    assert_eq!(
        (chat.say(&gateway, "And be quick").await.text(), agent.calls().len()),
        ("Done.".into(), 1)
    );
    assert_eq!(
        model.requests()[1]["messages"].as_array().unwrap().last().unwrap(),
        &user("And be quick")
    );
}

#[tokio::test]
async fn a_remote_agents_pending_call_goes_to_the_client_that_has_the_tool() {
    let read = |name: &str| std::fs::read(recording("adk-2.17.1", name)).unwrap();
    let agent = Server::start(move |request| match &request.body["params"]["message"] {
        Value::Null => axum::response::IntoResponse::into_response(read("card.json")),
        message if message["taskId"].is_null() => sse(read("long-running.sse")),
        _ => sse(read("long-running-result.sse")),
    });
    let agent = agent.await;
    let gateway =
        Gateway::serve(&format!("agents: [{{name: a, url: '{}', client_tools: true}}]", agent.url));
    let mut chat = Chat { messages: vec![user("Go")], ..offering("ask") };
    let (first, ids) = calls(&mut chat, &gateway).await;
    let function = &first.json()["choices"][0]["message"]["tool_calls"][0]["function"];
    assert_eq!(function, &json!({"name": "ask", "arguments": r#"{"question":"Which city?"}"#}));
    chat.messages.push(result(&ids[0], "Oslo"));
    assert_eq!(chat.send(&gateway).await.session(), first.session());
    let sent = &agent.posts()[1].body["params"]["message"]["parts"][0]["data"];
    assert_eq!(
        sent,
        &json!({"id": "call_9f561598", "name": "ask", "response": {"result": "Oslo"}})
    );
}
