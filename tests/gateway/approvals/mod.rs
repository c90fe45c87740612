//! Approvals. The gated tool is the scripted agent `b`, so each call of it is one run.

mod coordinators;
mod frameworks;
mod sequences;

use serde_json::{Value, json};

use crate::support::model::{APIS, Model, Step};
use crate::support::*;

const ASKS: &str = "Reply yes to allow it, or no to refuse.";

fn call_b(question: &str) -> (&'static str, Value) {
    ("ask_b", json!({ "question": question }))
}

async fn gated(api: &'static str, steps: Vec<Step>) -> (Model, Agent, Gateway) {
    let (model, agent) = (Model::start(api, steps).await, Agent::start(Kind::default()).await);
    let hosted = model.config("subagents: [b], needs_approval: [b]");
    let gateway = Gateway::serve(&format!("{hosted}- {{name: b, url: '{}'}}\n", agent.url));
    (model, agent, gateway)
}

fn runs(agent: &Agent) -> Vec<String> {
    agent.calls().iter().map(|call| call.texts().pop().unwrap().to_owned()).collect()
}

fn last_messages(model: &Model) -> String {
    model.requests().last().unwrap()["messages"].to_string()
}

#[tokio::test]
async fn a_hosted_agent_asks_and_runs_the_tool_once_after_a_restart() {
    for (api, stream) in APIS.into_iter().zip([false, true]) {
        let steps =
            vec![Step::Call(vec![call_b("wipe my_disk")]), Step::Say("Done."), Step::Say("Hi.")];
        let (model, agent, mut gateway) = gated(api, steps).await;
        let mut chat = Chat { stream, ..Chat::with("x-user-id", "ann") };
        let asked = chat.say(&gateway, "Go").await;
        let question = "On it.\n\nThe agent needs approval before it runs the tool ask_b.\n\n\
                        - question: \"wipe my_disk\"\n\n";
        assert!(asked.text().starts_with(&format!("{question}{ASKS}")), "{}", asked.text());
        let need = json!({"type": "approval", "tool": "ask_b", "arguments": {"question": "wipe my_disk"},
            "id": asked.needs()[0]["id"].as_str().unwrap()});
        assert_eq!((asked.needs(), runs(&agent).len()), (json!([need]), 0));

        gateway.crash_and_restart();
        let done = chat.say(&gateway, " Yes! ").await;
        assert_eq!(
            (&*done.text(), done.session(), done.needs()),
            ("Done.", asked.session(), Value::Null)
        );
        assert_eq!(runs(&agent), ["wipe my_disk"]);
        assert_eq!(
            gateway.metric(r#"decisions_total{agent="a",decision="approved"}"#).await,
            Some(1.0)
        );
        gateway.logs("approved").await;
        let log = gateway.log();
        let line = log.lines().find(|line| line.contains("approved")).unwrap();
        assert!(line.contains("ann") && line.contains("ask_b") && !line.contains("wipe"), "{line}");

        // The model sees its call and the result, and not the gateway's question.
        chat.say(&gateway, "Hello").await.text();
        let seen = last_messages(&model);
        assert!(
            seen.contains("echo: wipe my_disk")
                && !seen.contains("Reply yes")
                && !seen.contains("Yes!"),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn only_a_whole_word_approves_and_anything_else_is_the_reason() {
    let approving = ["yes", "Y", "OK.", "approve", "Allow!", "yes 1"];
    let refusing =
        ["no", "yes, but on staging", "okay", "\"yes\"", "yes\nyes", "no 1", "yes 1 no 1"];
    let steps = approving
        .iter()
        .chain(&refusing)
        .flat_map(|_| [Step::Call(vec![call_b("x")]), Step::Say("Fine.")]);
    let (model, agent, gateway) = gated("openai", steps.collect()).await;
    for (count, reply) in approving.iter().chain(&refusing).enumerate() {
        let mut chat = Chat::default();
        chat.say(&gateway, "Go").await;
        assert_eq!(chat.say(&gateway, reply).await.text(), "Fine.");
        assert_eq!(runs(&agent).len(), approving.len().min(count + 1), "{reply}");
        if reply.contains("staging") {
            assert!(last_messages(&model).contains("not run. They wrote: yes, but on staging"));
        }
    }
}

#[tokio::test]
async fn numbers_decide_one_approval_each_and_keep_their_meaning() {
    let three = || Step::Call(["one", "two", "three"].map(call_b).into());
    let steps = vec![three(), Step::Say("Done."), three(), Step::Say("Done.")];
    let (_model, agent, gateway) = gated("openai", steps).await;
    let mut chat = Chat::default();
    assert!(chat.say(&gateway, "Go").await.text().contains("(3) The agent needs"));
    let rest = chat.say(&gateway, "no 1").await;
    assert_eq!([&rest.needs()[0]["number"], &rest.needs()[1]["number"]], [2, 3]);
    assert!(chat.say(&gateway, "yes 1").await.text().starts_with("Nothing with that number"));
    let done = chat.say(&gateway, "Yes 3, no 2").await;
    assert_eq!(
        (&*done.text(), done.source(), runs(&agent)),
        ("Done.", "transcript", vec!["three".into()])
    );

    chat.say(&gateway, "Again").await;
    chat.say(&gateway, "yes").await.text();
    assert_eq!(runs(&agent).len(), 4);
}

#[tokio::test]
async fn in_a_named_session_a_repeat_and_another_user_leave_the_question_open() {
    let again = || Step::Call(vec![call_b("same")]);
    let (_model, agent, gateway) =
        gated("openai", vec![again(), again(), Step::Say("Done.")]).await;
    let as_user = |name: &str| vec![("x-session-id", "s".to_owned()), ("x-user-id", name.into())];
    let mut ann = Chat { headers: as_user("ann"), ..Chat::default() };
    ann.say(&gateway, "Go").await;
    for text in ["yes", "no"] {
        let bob = Chat { headers: as_user("bob"), ..ann.clone() }.say(&gateway, text).await;
        assert!(bob.text().starts_with("Only the person who was asked"), "{}", bob.text());
    }
    assert!(runs(&agent).is_empty());
    assert!(ann.say(&gateway, "yes").await.text().contains(ASKS));

    ann.messages.pop();
    assert!(ann.send(&gateway).await.text().starts_with("Your message was not a reply"));
    assert_eq!(runs(&agent).len(), 1);
    assert_eq!(ann.say(&gateway, "yes").await.text(), "Done.");
    assert_eq!(runs(&agent).len(), 2);
}

#[tokio::test]
async fn a_second_yes_that_was_sent_before_the_next_question_does_not_answer_it() {
    let steps = vec![Step::Call(vec![call_b("hold")]), Step::Call(vec![call_b("second")])];
    let (_model, agent, gateway) = gated("openai", steps).await;
    let say = async |text| Chat::with("x-session-id", "s").say(&gateway, text).await;
    say("Go").await;
    let impatient = async {
        agent.wait_for_calls(1).await;
        let release = async {
            eventually("both wait", async || gateway.metric("open_turns").await == Some(3.0)).await;
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            agent.release();
        };
        tokio::join!(say("yes"), release).0
    };
    let (_, second) = tokio::join!(say("yes"), impatient);
    assert!(second.text().starts_with("Your message was not a reply"), "{}", second.text());
    assert_eq!(runs(&agent), ["hold"]);
}

#[tokio::test]
async fn neither_a_tool_result_nor_a_retry_approves() {
    let (_model, agent, gateway) = gated("openai", vec![Step::Call(vec![call_b("x")])]).await;
    let send = async |role: &str, attempt: &str| {
        let body = json!({"model": "a", "messages": [{"role": role, "content": "ok"}]});
        let request = gateway.post("/v1/chat/completions", &body).header("x-session-id", "s");
        Reply::of(request.header("x-stainless-retry-count", attempt)).await.text()
    };
    assert!(send("user", "0").await.contains(ASKS));
    for (role, attempt) in [("tool", "0"), ("user", "1")] {
        assert!(send(role, attempt).await.starts_with("Your message was not a reply"), "{role}");
    }
    assert!(runs(&agent).is_empty());
}

#[tokio::test]
async fn a_plain_no_or_an_edit_withdraws_what_has_not_run() {
    for (edits, reply, expected) in [(false, "no", vec![]), (true, "yes 2, no 1", vec!["two"])] {
        let steps = vec![Step::Call(["one", "two"].map(call_b).into()), Step::Say("Done.")];
        let (_model, agent, gateway) = gated("openai", steps).await;
        let mut chat = Chat::with("x-session-id", "s");
        chat.say(&gateway, "Go").await;
        assert!(chat.say(&gateway, "yes 1").await.text().contains("has not run yet"));
        chat.messages.truncate(if edits { 2 } else { 4 });
        assert_eq!(chat.say(&gateway, reply).await.text(), "Done.");
        assert_eq!(runs(&agent), expected);
    }
}

#[tokio::test]
async fn a_message_beside_the_reply_is_passed_on_and_a_later_failure_owns_up() {
    let steps = vec![Step::Call(vec![call_b("x")]), Step::Say("")];
    let (model, agent, gateway) = gated("openai", steps).await;
    let mut chat = Chat::default();
    chat.say(&gateway, "Go").await;
    chat.messages.push(json!({"role": "user", "content": "I am Zed"}));
    let wrapped = "### Task:\nUse this.\n<context>\nno\n</context>\n\nyes";
    let failed = chat.say(&gateway, wrapped).await;
    assert!(failed.body.contains("What you approved may have been done."), "{}", failed.body);
    assert!(runs(&agent) == ["x"] && last_messages(&model).contains("I am Zed"));
}

#[tokio::test]
async fn a_crash_while_the_tool_runs_does_not_run_it_again() {
    let steps = vec![Step::Call(vec![call_b("hold")]), Step::Say("Yes to what?")];
    let (_model, agent, mut gateway) = gated("openai", steps).await;
    let mut chat = Chat::with("x-session-id", "s");
    chat.say(&gateway, "Go").await;
    let _running = chat.open(&gateway, "yes").await;
    agent.wait_for_calls(1).await;
    gateway.crash_and_restart();
    assert_eq!((chat.send(&gateway).await.text(), runs(&agent).len()), ("Yes to what?".into(), 1));
}

#[tokio::test]
async fn arguments_stay_text_and_credentials_stay_hidden() {
    let arguments = json!({"question": "![x](http://e.test) <b>\n- safe: true\u{202e}", "api_key": "sk-1",
        "login": {"Password": "hunter2"}, "max_tokens": "5", "secret": {"pin": 4711}, "secret_name": "db"});
    let (_model, _agent, gateway) =
        gated("openai", vec![Step::Call(vec![("ask_b", arguments)])]).await;
    let asked = gateway.ask("a", "Go", false).await;
    let lines = r#"- question: "\!\[x\](http://e.test) \<b\>\\n- safe: true\\u{202e}"
- api_key: "(hidden)"
- login: {"Password":"(hidden)"}
- max_tokens: "5"
- secret: {"pin":"(hidden)"}
- secret_name: "db""#;
    assert!(asked.text().contains(lines), "{}", asked.text());
    assert!(!asked.body.contains("hunter2") && !asked.body.contains("sk-1"));
}

#[tokio::test]
async fn a_response_has_its_needs_and_only_the_latest_can_be_answered() {
    let steps = vec![Step::Call(vec![call_b("x")]), Step::Say("Done."), Step::Say("Yes to what?")];
    let (_model, agent, gateway) = gated("openai", steps).await;
    let keyed = || {
        gateway
            .post("/v1/responses", &json!({"model": "a", "input": "Go"}))
            .header("idempotency-key", "k")
    };
    let asked = Reply::of(keyed()).await.json();
    assert_eq!(asked["needs"][0]["arguments"], json!({"question": "x"}));
    assert_eq!(Reply::of(keyed()).await.json(), asked);
    let stored =
        Reply::of(gateway.get(&format!("/v1/responses/{}", asked["id"].as_str().unwrap())));
    assert_eq!(stored.await.json(), asked);
    for source in ["response", "fork"] {
        let reply =
            gateway.respond(json!({"input": "yes", "previous_response_id": asked["id"]})).await;
        assert_eq!((reply.source(), runs(&agent).len()), (source, 1));
    }
}

#[tokio::test]
async fn an_a2a_caller_answers_with_a_word_or_by_id() {
    let steps = [Step::Call(vec![call_b("x")]), Step::Say("Done.")];
    let (_model, agent, gateway) = gated("openai", [steps.clone(), steps].concat()).await;
    for (count, by_id) in [(1, false), (2, true)] {
        let send = async |params| Reply::of(gateway.rpc("a", "SendMessage", params)).await;
        let task = send(a2a_message("Go", json!({}))).await.task();
        assert_eq!(task["status"]["state"], "TASK_STATE_INPUT_REQUIRED");
        assert_eq!(task["artifacts"][0]["parts"][0]["text"], "On it.");
        let mut answer = a2a_message("yes", json!({}));
        answer["message"]["taskId"] = task["id"].clone();
        if by_id {
            let decision = json!({"id": task["metadata"]["needs"][0]["id"], "approved": true});
            answer["message"]["parts"] = json!([{"data": {"answers": [decision]}}]);
        }
        assert_eq!(send(answer.clone()).await.task()["status"]["state"], "TASK_STATE_COMPLETED");
        send(answer).await.assert_refusal("invalid_request", "not waiting");
        assert_eq!(runs(&agent).len(), count);
    }
}

#[tokio::test]
async fn a_name_in_needs_approval_that_is_no_tool_stops_the_start() {
    let (model, dir) = (Model::start("openai", []).await, tempfile::tempdir().unwrap());
    for settings in ["needs_approval: [restrat]", "skills: [{name: s, needs_approval: [restrat]}]"]
    {
        std::fs::write(dir.path().join("vystak.yaml"), model.config(settings)).unwrap();
        let output = Gateway::command(dir.path()).arg("serve").output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains("names `restrat`"), "{said}");
    }
}

#[tokio::test]
async fn the_demo_asks_in_the_terminal() {
    use std::io::Write;
    use std::process::Stdio;

    let gateway = Gateway::start(&["demo"]);
    let mut command = Gateway::command(gateway.dir.path());
    command.args(["chat", "ops-agent", "--url", &gateway.url]);
    let mut chat = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    chat.stdin
        .take()
        .unwrap()
        .write_all(b"Restart the database\nyes\nRestart web\nnot now\n")
        .unwrap();
    let said = String::from_utf8(chat.wait_with_output().unwrap().stdout).unwrap();
    for words in
        ["- service: \"database\"", ASKS, "I have restarted database.", "I have left web running."]
    {
        assert!(said.contains(words), "{said}");
    }
}
