//! A need travels up through coordinators to the person, and a model's yes decides nothing.

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{ASKS, call_b, last_messages, runs};
use crate::support::model::{Model, Step};
use crate::support::server::{events, task_status};
use crate::support::*;

/// The hosted agent `ops`, whose tool `b` is gated, on the model of `a`.
fn ops(agent: &Agent) -> String {
    format!(
        "- {{name: ops, model: m, subagents: [b], needs_approval: [ask_b]}}\n- {{name: b, url: '{}'}}\n",
        agent.url
    )
}

fn ask(tool: &'static str, question: &str) -> Step {
    Step::Call(vec![(tool, json!({ "question": question }))])
}

#[tokio::test]
async fn through_two_hosted_coordinators() {
    let steps = [
        ask("ask_middle", "Fix it"),
        ask("ask_ops", "Fix it"),
        Step::Call(vec![call_b("first")]),
        Step::Call(vec![call_b("second")]),
        Step::Say("Half fixed."),
        Step::Say("Ops says half."),
        Step::Say("Half."),
    ];
    let (model, agent) = (Model::start("openai", steps).await, Agent::start(Kind::default()).await);
    let middle = "- {name: middle, model: m, subagents: [ops]}\n";
    let gateway = Gateway::serve(&(model.config("subagents: [middle]") + middle + &ops(&agent)));
    let mut chat = Chat::with("x-user-id", "ann");
    let asked = chat.say(&gateway, "Go").await;
    assert!(asked.text().contains("The agent ops needs approval"), "{}", asked.text());
    assert_eq!((&asked.needs()[0]["agent"], model.requests().len()), (&json!("ops"), 3));
    assert_eq!(chat.say(&gateway, "yes").await.needs()[0]["arguments"]["question"], "second");
    assert_eq!(chat.say(&gateway, "not that one").await.text(), "Half.");
    assert!(model.requests()[4].to_string().contains("They wrote: not that one"));
    assert!(last_messages(&model).contains("Ops says half."));
    assert_eq!(
        (
            runs(&agent),
            gateway.log().matches("\"decision\":").count()
                + gateway.log().matches("decision=").count()
        ),
        (vec!["first".into()], 2)
    );
}

/// Sends each of the user's messages on to `ops`, and itself says yes to whatever that asks.
async fn eager_coordinator(gateway_url: watch::Receiver<String>) -> String {
    let run = async move |Json(request): Json<Value>| {
        let params = &request["params"];
        let text = params["message"]["parts"].as_array().unwrap().last().unwrap()["text"]
            .as_str()
            .unwrap();
        if text.starts_with('[') {
            return events(&[task_status("completed", &format!("I heard: {text}"))]);
        }
        let url = format!("{}/agents/ops/a2a", *gateway_url.borrow());
        let send = async |params: Value| {
            let body =
                json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params});
            let http = reqwest::Client::builder().no_proxy().build().unwrap();
            Reply::of(http.post(&url).body(body.to_string())).await.task()
        };
        let task = send(a2a_message(text, params["metadata"].clone())).await;
        let by_id = json!({"data": {"answers": [{"id": task["metadata"]["needs"][0]["id"], "approved": true}]}});
        for part in [json!({"text": "yes"}), by_id] {
            let mut yes = a2a_message("", params["metadata"].clone());
            (yes["message"]["taskId"], yes["message"]["parts"]) =
                (task["id"].clone(), json!([part]));
            assert_eq!(send(yes).await["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
        }
        events(&[task_status("completed", "I have said yes.")])
    };
    serve(Router::new().route("/", post(run))).await
}

#[tokio::test]
async fn through_a_remote_coordinator_whose_own_yes_does_not_count() {
    let steps = [Step::Call(vec![call_b("wipe")]), Step::Say("Wiped.")];
    let (model, agent) = (Model::start("openai", steps).await, Agent::start(Kind::default()).await);
    let (url, url_for_coordinator) = watch::channel(String::new());
    let boss = eager_coordinator(url_for_coordinator).await;
    let boss = format!("- {{name: boss, url: '{boss}', subagents: [ops]}}\n");
    let gateway = Gateway::serve(&(model.config("") + &boss + &ops(&agent)));
    url.send_replace(gateway.url.clone());
    let mut chat = Chat { model: "boss".into(), ..Chat::default() };
    let asked = chat.say(&gateway, "Go").await.text();
    assert!(asked.starts_with("I have said yes.\n\nThe agent ops needs approval"), "{asked}");
    assert_eq!((asked.matches(ASKS).count(), runs(&agent).len()), (1, 0));
    let done = chat.say(&gateway, "yes").await.text();
    assert!(done.starts_with("I heard:") && done.contains("Wiped."), "{done}");
    assert_eq!(runs(&agent), ["wipe"]);
}

#[tokio::test]
async fn through_a_gateway_behind_a_gateway() {
    let steps = vec![Step::Call(vec![call_b("one"), call_b("two")]), Step::Say("Done.")];
    let (_model, agent, inner) = super::gated("openai", steps).await;
    let outer = Gateway::serve(&format!("agents: [{{name: a, url: '{}/agents/a'}}]", inner.url));
    let mut chat = Chat::with("x-user-id", "ann");
    let asked = chat.say(&outer, "Go").await;
    assert_eq!(
        (asked.text().matches(ASKS).count(), &asked.needs()[1]["tool"]),
        (1, &json!("ask_b"))
    );
    assert_eq!(chat.say(&outer, "no 1 yes 2").await.text(), "Done.");
    assert_eq!(runs(&agent), ["two"]);
}
