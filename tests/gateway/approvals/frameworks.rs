//! Each framework's question, and the answer in its form. kagent's and Vystak's are modelled on
//! their documents; the others are recordings.

use std::collections::VecDeque;
use std::sync::Mutex;

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::ASKS;
use crate::frameworks::recording;
use crate::support::server::{Server, events, sse, task_status};
use crate::support::*;

const ADK: &str = "adk-2.17.1";
const LANGGRAPH: &str = "langgraph-api-0.16.7";
const MASTRA: &str = "mastra-1.85.0";
const STRANDS: &str = "strands-1.70.0";

/// An agent that gives these responses in order, to all requests but those for its card.
async fn playing(
    card: Option<Vec<u8>>,
    responses: Vec<Response>,
    settings: &str,
) -> (Server, Gateway) {
    let responses = Mutex::new(VecDeque::from(responses));
    let agent = Server::start(move |request| match request.method {
        Method::GET if !request.uri.path().contains("_vystak") => {
            card.clone().ok_or(StatusCode::NOT_FOUND).into_response()
        }
        _ => responses.lock().unwrap().pop_front().unwrap(),
    });
    let agent = agent.await;
    let gateway =
        Gateway::serve(&format!("agents: [{{name: a, url: '{}/a2a', {settings}}}]", agent.url));
    (agent, gateway)
}

fn recorded(server: &str, case: &str) -> Response {
    sse(std::fs::read(recording(server, &format!("{case}.sse"))).unwrap())
}

async fn replaying(server: &str, responses: Vec<Response>, settings: &str) -> (Server, Gateway) {
    playing(std::fs::read(recording(server, "card.json")).ok(), responses, settings).await
}

fn last_message(agent: &Server) -> Value {
    agent.posts().pop().unwrap().body["params"]["message"].take()
}

fn asking(parts: Value, metadata: Value) -> Response {
    let message = json!({"role": "agent", "parts": parts, "metadata": metadata});
    events(&[json!({"taskId": "t", "status": {"state": "input-required", "message": message}})])
}

fn completed() -> Response {
    events(&[task_status("completed", "Done.")])
}

#[tokio::test]
async fn each_question_is_prose_and_its_answer_is_the_only_part() {
    let restart = "The agent needs approval before it runs the tool restart.\n\n- service: \"db\"\n\nReply yes";
    let leave = "- days: 3\n\nHow many days? A yes sends back:\n\n- payload: {\"approved_days\":0}\n\nReply yes";
    let waits = "The agent's tool ask waits for your reply.\n\nWhich city?";
    let reject = json!({"decisions": [{"type": "reject", "message": "not now"}]});
    let cases = [
        (
            ADK,
            ["confirm", "confirm-approve"],
            restart,
            "yes",
            "/data/response",
            json!({"confirmed": true}),
        ),
        (
            ADK,
            ["confirm", "confirm-deny"],
            restart,
            "no",
            "/data/response",
            json!({"confirmed": false}),
        ),
        (
            ADK,
            ["confirm", "confirm-approve"],
            restart,
            "y",
            "/metadata/adk_type",
            json!("function_response"),
        ),
        (
            ADK,
            ["confirm-payload", "confirm-payload-approve"],
            leave,
            "ok",
            "/data/response/payload",
            json!({"approved_days": 0}),
        ),
        (
            ADK,
            ["long-running", "long-running-result"],
            waits,
            "Oslo",
            "/data/response",
            json!({"result": "Oslo"}),
        ),
        (
            STRANDS,
            ["interrupt", "interrupt-answer"],
            "check.\n\nRestart db?",
            "Sure",
            "/data/interruptResponse/response",
            json!("Sure"),
        ),
        (
            LANGGRAPH,
            ["interrupt", "interrupt-plain-text"],
            "check.\n\nWhich city?",
            "Oslo",
            "/text",
            json!("Oslo"),
        ),
        (
            LANGGRAPH,
            ["approval", "approval-approve"],
            restart,
            "yes",
            "/data/resume",
            json!({"decisions": [{"type": "approve"}]}),
        ),
        (LANGGRAPH, ["approval", "approval-reject"], restart, "not now", "/data/resume", reject),
        (
            MASTRA,
            ["approval", "approval-plain-yes"],
            restart,
            "allow",
            "/data",
            json!({"approved": true}),
        ),
    ];
    for (number, (server, turns, question, reply, pointer, sent)) in cases.into_iter().enumerate() {
        let responses = turns.iter().chain(&turns[..1]).map(|case| recorded(server, case));
        let (agent, gateway) = replaying(server, responses.collect(), "").await;
        let mut chat = Chat { stream: number % 2 == 0, ..Chat::with("x-chat-id", "c") };
        let asked = chat.say(&gateway, "Go").await;
        let (text, progress) = (asked.text(), asked.field("reasoning_content"));
        assert!(text.contains(question) && !text.contains("```"), "{server} {turns:?}: {text}");
        assert_eq!(text.matches("Let me check.").count(), 1, "{text}");
        assert!(
            !progress.contains("adk_") && !progress.contains("result from restart"),
            "{progress}"
        );

        chat.messages.insert(0, system("Be brief."));
        assert!(
            chat.say(&gateway, reply).await.text().contains("The tool said"),
            "{server} {turns:?}"
        );
        let message = last_message(&agent);
        let [part] = &message["parts"].as_array().unwrap()[..] else { panic!("{message}") };
        assert_eq!(
            (part.pointer(pointer), message["taskId"].is_string()),
            (Some(&sent), true),
            "{message}"
        );

        chat.say(&gateway, "Next").await;
        let next = last_message(&agent).to_string();
        assert!(next.contains("Be brief.") && !next.contains("Earlier turns"), "{next}");
    }
}

#[tokio::test]
async fn two_questions_get_one_message_and_a_reason_that_adk_cannot_take_comes_later() {
    let responses = ["confirm-two", "confirm-two-approve", "confirm", "confirm-deny", "confirm"];
    let (agent, gateway) =
        replaying(ADK, responses.map(|case| recorded(ADK, case)).into(), "").await;
    let mut chat = Chat::default();
    for text in ["Go", "yes 2", "no 1"] {
        chat.say(&gateway, text).await.text();
    }
    let parts = &last_message(&agent)["parts"];
    assert_eq!([0, 1].map(|at| parts[at]["data"]["response"]["confirmed"].clone()), [false, true]);
    for text in ["Again", "use staging", "Well?"] {
        chat.say(&gateway, text).await.text();
    }
    assert!(last_message(&agent).to_string().contains("user: use staging"));

    let responses = ["interrupt-two", "interrupt-answer"].map(|case| recorded(STRANDS, case));
    let (agent, gateway) = replaying(STRANDS, responses.into(), "").await;
    let mut chat = Chat::default();
    assert!(chat.say(&gateway, "Go").await.text().contains("(1) Restart db?\n\n(2) Restart db?"));
    chat.say(&gateway, "yes\nlater").await.text();
    let parts = &last_message(&agent)["parts"];
    assert_eq!(
        [0, 1].map(|at| parts[at]["data"]["interruptResponse"]["response"].clone()),
        ["yes", "later"]
    );
}

#[tokio::test]
async fn an_answer_that_the_agent_refuses_leaves_the_question_open() {
    let task =
        json!({"result": {"kind": "task", "id": "t", "status": {"state": "input-required"}}});
    for mut chat in [Chat::default(), Chat::with("x-session-id", "s")] {
        let [ask, refuse, accept] = ["interrupt", "interrupt-plain-yes", "interrupt-answer"]
            .map(|case| recorded(STRANDS, case));
        let (agent, gateway) =
            replaying(STRANDS, vec![ask, refuse, Json(&task).into_response(), accept], "").await;
        let session = chat.say(&gateway, "Go").await.session().to_owned();
        chat.say(&gateway, "maybe").await.assert_error(400, "agent_rejected", "awaiting");
        let done = chat.say(&gateway, "yes").await;
        assert_eq!((done.text().contains("RESTARTED"), done.session()), (true, &*session));
        assert_eq!(
            last_message(&agent)["parts"][0]["data"]["interruptResponse"]["response"],
            "yes"
        );
    }
}

#[tokio::test]
async fn a_regenerated_reply_does_not_answer_the_next_free_text_question() {
    let responses = ["interrupt", "interrupt"].map(|case| recorded(STRANDS, case));
    let (agent, gateway) = replaying(STRANDS, responses.into(), "").await;
    let mut chat = Chat::with("x-session-id", "s");
    chat.say(&gateway, "Go").await;
    chat.say(&gateway, "yes").await;
    chat.messages.pop();
    assert!(chat.send(&gateway).await.text().starts_with("Your message was not a reply"));
    assert_eq!(agent.posts().len(), 2);
}

#[tokio::test]
async fn an_a2a_caller_may_read_and_write_the_frameworks_own_form() {
    let responses = ["interrupt", "interrupt-answer"].map(|case| recorded(STRANDS, case));
    let (agent, gateway) = replaying(STRANDS, responses.into(), "").await;
    let task =
        Reply::of(gateway.rpc("a", "SendMessage", a2a_message("Go", json!({})))).await.task();
    let id = &task["artifacts"][1]["parts"][0]["data"]["interrupts"][0]["interruptId"];
    let data =
        json!({"interruptResponse": {"interruptId": id.as_str().unwrap(), "response": {"n": 1}}});
    let message = json!({"taskId": task["id"], "parts": [{"data": data}]});
    Reply::of(gateway.rpc("a", "SendMessage", json!({ "message": message }))).await.task();
    assert_eq!(last_message(&agent)["parts"], json!([{"kind": "data", "data": data}]));
}

#[tokio::test]
async fn an_unknown_agents_data_is_prose_without_its_credentials() {
    let data = json!({"question": "Which size?", "options": ["S", {"label": "*L*"}], "access_token": "t0p"});
    let sign_in = task_status("auth-required", "Sign in at https://login.test/start?a=1.");
    let (_agent, gateway) =
        playing(None, vec![asking(json!([{"data": data}]), json!({})), events(&[sign_in])], "")
            .await;
    let asked = gateway.ask("a", "Go", false).await;
    assert_eq!(asked.text(), "Which size?\n\nChoices: S, \\*L\\*.\n\n- access_token: \"(hidden)\"");
    assert_eq!(asked.needs(), json!([{"type": "reply"}]));
    let needs = gateway.ask("a", "Go", true).await.needs();
    assert_eq!(needs, json!([{"type": "sign_in", "url": "https://login.test/start?a=1"}]));
}

#[tokio::test]
async fn kagent_is_asked_for_its_extension_and_answered_in_it() {
    const URI: &str = "https://kagent.dev/extensions/hitl/v1";
    let nested = json!({"tools": [{"id": "inner", "name": "drop", "args": {"table": "t"}}]});
    let approval = json!({"type": "tool_approval_request", "tools": [{"id": "outer", "name": "dba"}], "nested": nested});
    let questions = json!([{"question": "Where?", "choices": ["Oslo", "Rome"], "multiple": true}]);
    let question = json!({"type": "ask_user_request", "id": "q", "questions": questions});
    let [approval, question] =
        [approval, question].map(|it| asking(json!([{"text": "Waiting"}]), json!({ URI: it })));
    let (agent, gateway) =
        playing(None, vec![approval, question, completed()], "profile: kagent").await;
    let mut chat = Chat::default();
    assert!(chat.say(&gateway, "Go").await.text().contains("the tool drop.\n\n- table: \"t\""));
    assert!(
        chat.say(&gateway, "never")
            .await
            .text()
            .starts_with("Where?\n\nChoices: Oslo, Rome.\n\n(Reference ")
    );
    let refusal = json!({"id": "inner", "approved": false, "rejection_reason": "never"});
    assert_eq!(
        last_message(&agent)["metadata"][URI],
        json!({"type": "tool_approval_response", "approvals": [refusal]})
    );
    chat.say(&gateway, "Oslo, Rome").await.text();
    let answer =
        json!({"type": "ask_user_response", "id": "q", "answers": [{"answer": ["Oslo", "Rome"]}]});
    assert_eq!(last_message(&agent)["metadata"][URI], answer);
    for request in agent.posts() {
        assert_eq!(request.headers["a2a-extensions"], URI);
        assert_eq!(request.body["params"]["message"]["extensions"], json!([URI]));
    }
}

#[tokio::test]
async fn vystak_gets_the_decision_on_its_own_route_and_may_ask_again() {
    let payload = |tool| json!({"kind": "tool_approval", "tool": tool, "args": {}, "skill": "ops"});
    let marker =
        json!({"kind": "approval_pending", "thread_id": "t 1", "payload": payload("stop")});
    let ask = || asking(json!([{"text": marker.to_string()}]), json!({}));
    let says = |text, end| {
        sse(format!(
            "data: {}\n\n{end}",
            json!({"type": "response.output_text.delta", "delta": text})
        ))
    };
    let checkpoint =
        Json(json!({"interrupted": true, "interrupts": [payload("start")]})).into_response();
    let end = "data: {\"type\":\"response.completed\"}\n\ndata: [DONE]\n\n";
    let no_route = || StatusCode::NOT_FOUND.into_response();
    let responses = vec![
        ask(),
        says("Stopped.", ""),
        checkpoint,
        says("Left off.", end),
        ask(),
        no_route(),
        no_route(),
        completed(),
    ];
    let (agent, gateway) = playing(None, responses, "profile: vystak").await;
    let mut chat = Chat::with("x-user-id", "ann");
    assert!(chat.say(&gateway, "Go").await.text().contains(ASKS));
    let again = chat.say(&gateway, "yes").await.text();
    assert!(
        again.starts_with("Stopped.\n\nThe agent needs approval before it runs the tool start."),
        "{again}"
    );
    assert_eq!(chat.say(&gateway, "not yet").await.text(), "Left off.");
    for (at, approved, note) in [(1, true, Value::Null), (2, false, json!("not yet"))] {
        let (request, resume) =
            (&agent.posts()[at], json!({"approved": approved, "note": note, "decided_by": "ann"}));
        assert_eq!(
            (request.uri.path(), &request.body),
            ("/v1/_vystak/resume", &json!({"thread_id": "t 1", "resume": resume}))
        );
    }

    chat.say(&gateway, "Again").await;
    chat.say(&gateway, "yes").await.assert_error(502, "agent_protocol_error", "Reply no");
    assert_eq!(chat.say(&gateway, "no").await.text(), "Done.");
    assert!(last_message(&agent)["taskId"].is_null());
}

#[tokio::test]
async fn a_yes_answers_a_free_text_question_only_if_its_sender_has_seen_it() {
    let asks = || recorded(STRANDS, "interrupt");
    let (agent, gateway) = replaying(STRANDS, vec![asks(), asks()], "").await;
    let mut chat = Chat::with("x-session-id", "s");
    chat.say(&gateway, "Go").await;
    chat.say(&gateway, "yes").await;
    // A client that sends only its last messages regenerates.
    chat.messages = chat.messages[1..3].to_vec();
    assert!(chat.send(&gateway).await.text().starts_with("Your message was not a reply"));
    assert_eq!(agent.posts().len(), 2);
}

#[tokio::test]
async fn a_question_stays_open_if_its_agent_cannot_say_why_it_rejects_the_answer() {
    let rejects =
        Json(json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "no"}}));
    let responses = vec![
        recorded(STRANDS, "interrupt"),
        rejects.into_response(),
        StatusCode::SERVICE_UNAVAILABLE.into_response(),
        completed(),
    ];
    let (agent, gateway) = replaying(STRANDS, responses, "").await;
    let mut chat = Chat::default();
    chat.say(&gateway, "Go").await;
    assert_eq!(chat.clone().say(&gateway, "yes").await.status, 400);
    assert_eq!(chat.say(&gateway, "yes").await.text(), "Done.");
    assert!(last_message(&agent)["parts"][0]["data"].is_object());
}
