//! Agents that run in the gateway, on a scripted model. `tests/interop` has those with MCP servers.

use serde_json::{Value, json};

use crate::support::model::Step::{Busy, Call, Cut, Fail, Long, Say, Status};
use crate::support::model::{APIS, MODEL_KEY, Model, Step};
use crate::support::{Agent, Chat, Gateway, Kind, Reply, eventually, serve, system};

pub fn ask(question: &str) -> Step {
    Call(vec![("ask_b_1", json!({"question": question}))])
}

/// `a`, with the subagent `b-1`.
pub async fn team(model: &Model, settings: &str) -> (Agent, Gateway) {
    let peer = Agent::start(Kind::default()).await;
    let config = model.config(&format!("subagents: [b-1], {settings}"));
    let gateway = Gateway::serve(&format!("{config}- {{name: b-1, url: '{}'}}", peer.url));
    (peer, gateway)
}

#[tokio::test]
async fn it_streams_the_models_answer_and_keeps_the_newest_history() {
    for api in APIS {
        let model = Model::start(api, [Say("Hello there"), Say("Second"), Say("Third")]).await;
        let gateway = Gateway::serve(&model.config("max_history: 20B"));
        let extra = json!({"temperature": 0.5, "max_tokens": 5000});
        let mut chat = Chat { stream: true, extra, ..Chat::with("x-session-id", "s") };
        chat.messages.push(system("Be kind."));
        let reply = chat.say(&gateway, "one").await;
        assert_eq!((&*reply.text(), &*reply.field("reasoning_content")), ("Hello there", "hmm"));
        for text in ["two", "three"] {
            Chat::with("x-session-id", "s").say(&gateway, text).await.text();
        }

        let requests = model.requests();
        let first = &requests[0];
        assert!(first.to_string().contains(r"Hush ${HOME}.\n\nBe kind."), "{first}");
        let settings = json!([first["model"], first["temperature"], first["max_tokens"]]);
        assert_eq!(settings, json!(["tiny", 0.5, 99]));
        let header = if api == "openai" { "authorization" } else { "x-api-key" };
        assert!(model.headers()[header].to_str().unwrap().ends_with(MODEL_KEY));
        let has = |at: usize, text: &str| requests[at].to_string().contains(&format!("\"{text}\""));
        assert_eq!(
            [has(1, "one"), has(1, "Hello there"), has(2, "two"), has(2, "one")],
            [true, true, true, false]
        );
    }
}

#[tokio::test]
async fn every_call_gets_a_result_and_the_usage_adds_up() {
    for api in APIS {
        let calls = vec![
            ("ask_b_1", json!({"question": "say \"hi\""})),
            ("ask_b_1", json!({"question": "fail"})),
            ("ask_b_1", json!({})),
            ("ask_b_1", json!([1])),
            ("ask_nobody", json!({})),
        ];
        let model = Model::start(api, [Call(calls), Say("Done.")]).await;
        let (peer, gateway) = team(&model, "").await;
        let reply = gateway.ask("a", "go", false).await;
        assert_eq!(reply.text(), "On it.\n\nDone.");
        assert!(reply.field("reasoning_content").contains("Asking b-1\n"), "{}", reply.body);
        assert_eq!((&reply.json()["usage"]["total_tokens"], peer.calls().len()), (&json!(26), 2));
        assert_eq!(peer.last().session(), reply.session());

        let messages = model.requests()[1]["messages"].clone();
        let results = match api {
            "openai" => &messages.as_array().unwrap()[3..],
            _ => {
                let thought = json!({"type": "thinking", "thinking": "hmm", "signature": "signed"});
                assert_eq!(messages[1]["content"][0], thought);
                messages[2]["content"].as_array().unwrap()
            }
        };
        let parse = |result: &Value| result["content"].as_str().unwrap().parse::<Value>().unwrap();
        let results: Vec<_> = results.iter().map(parse).collect();
        assert_eq!((results.len(), &results[0]), (5, &json!({"result": "echo: say \"hi\""})));
        assert!(results[1..].iter().all(|result| result["error"].is_string()), "{results:?}");
    }
}

#[tokio::test]
async fn an_unfinished_answer_is_an_error_and_is_not_asked_for_again() {
    for api in APIS {
        let flood = Call(vec![("x", json!({})); 33]);
        let cases = [
            (Long, "length limit"),
            (Cut, "cut off"),
            (Fail, "mid-answer"),
            (Say(""), "no answer"),
            (Say("These words are more than the limit on an answer allows."), "larger than"),
            (flood, "more than 32 calls"),
        ];
        let model = Model::start(api, cases.clone().map(|(step, _)| step)).await;
        let gateway = Gateway::serve(&(model.config("") + "gateway: {limits: {answer: 40B}}"));
        for (_, words) in &cases {
            let reply = gateway.ask("a", "go", false).await;
            reply.assert_error(502, "agent_failed", words);
            assert_eq!(reply.header("x-should-retry"), "false");
        }
        assert_eq!(model.requests().len(), cases.len());
        assert!(!gateway.log().contains(MODEL_KEY));
    }
}

#[tokio::test]
async fn a_refusal_may_be_retried_only_if_no_tool_has_run() {
    let steps = [Busy(429, 3600), Status(401), Status(400), ask("hi"), Status(500)];
    let model = Model::start("openai", steps).await;
    let (_peer, gateway) = team(&model, "").await;
    for (status, code, words, delivered) in [
        (429, "rate_limit_exceeded", "HTTP 429", false),
        (502, "agent_failed", "API key", false),
        (400, "agent_rejected", "HTTP 400", false),
        (502, "agent_failed", "HTTP 500", true),
    ] {
        let reply = gateway.ask("a", "go", false).await;
        reply.assert_error(status, code, words);
        assert_eq!(reply.header("x-should-retry") == "false", delivered, "{words}");
        assert!(!reply.body.contains(MODEL_KEY) && !reply.body.contains("Hush"));
    }
    gateway.logs("no: [hidden]").await;
    assert!(!gateway.log().contains(MODEL_KEY));
}

#[tokio::test]
async fn earlier_tool_calls_stay_with_their_answers_while_they_fit() {
    for api in APIS {
        let large = ask(&"y".repeat(2000));
        let steps = [
            ask("first"),
            Say("Done."),
            Say("On it.\n\nDone."),
            large,
            Say("Big."),
            Say("4"),
            Say("5"),
        ];
        let model = Model::start(api, steps).await;
        let (_peer, mut gateway) = team(&model, "max_history: 2000B").await;
        let mut chat = Chat::default();
        for text in ["one", "two", "three"] {
            chat.say(&gateway, text).await.text();
        }
        gateway.crash_and_restart();
        chat.say(&gateway, "four").await.text();
        let sent = model.requests()[5]["messages"].to_string();
        let places =
            ["one", "echo: first", "\"two", "three", "Big.", "four"].map(|it| sent.find(it));
        assert!(places.is_sorted() && places[0].is_some() && !sent.contains("yyy"), "{sent}");

        // An edit starts another session, which has made no calls.
        chat.messages.truncate(2);
        chat.say(&gateway, "other").await.text();
        assert!(!model.requests()[6].to_string().contains("echo: first"));
    }
}

#[tokio::test]
async fn a_skill_folder_is_read_when_the_model_asks_for_it() {
    let load = |file: &str| ("load_skill", json!({"name": "tax", "file": file}));
    let model = Model::start(
        "openai",
        [Call(["", "rates/eu.md", "../../secret"].map(load).into()), Say("Done.")],
    )
    .await;
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(dir.path().join("rates")).unwrap();
    let skill = "\u{feff}---\r\nname: tax\r\ndescription: Works out VAT\r\n---\r\nRound down.";
    std::fs::write(dir.path().join("SKILL.md"), skill).unwrap();
    std::fs::write(dir.path().join("rates/eu.md"), "19%").unwrap();
    let skills = format!("skills: [{{name: tax, path: '{}'}}]", dir.path().display());
    let gateway = Gateway::serve(&model.config(&skills));
    gateway.ask("a", "go", false).await.text();
    let messages = &model.requests()[1]["messages"];
    let has = |at: usize, text| messages[at]["content"].as_str().unwrap().contains(text);
    assert!(has(0, "tax: Works out VAT") && !has(0, "Round down."), "{messages}");
    assert!(has(3, "Round down.") && has(3, "rates/eu.md") && has(4, "19%"), "{messages}");
    assert!(has(5, "no such file"), "{messages}");

    std::fs::write(dir.path().join("new.md"), "").unwrap();
    gateway.logs("new.md").await;
}

#[tokio::test]
async fn a_model_that_is_away_is_unreachable() {
    let (_socket, url) = Agent::reserve();
    let mut model = Model::start("openai", []).await;
    model.url = url;
    let gateway = Gateway::serve(&model.config(""));
    let reply = gateway.ask("a", "go", false).await;
    reply.assert_error(502, "agent_unreachable", "model cannot be reached");
    assert_ne!(reply.header("x-should-retry"), "false");
}

#[tokio::test]
async fn the_last_step_runs_no_tool() {
    let model = Model::start("openai", [ask("one"), ask("two")]).await;
    let (peer, gateway) = team(&model, "max_steps: 2").await;
    gateway.ask("a", "go", false).await.assert_error(502, "agent_failed", "max_steps");
    assert_eq!(peer.calls().len(), 1);
}

#[tokio::test]
async fn a_turn_that_is_stopped_cancels_its_calls_and_asks_the_model_no_more() {
    let model = Model::start("openai", [ask("hold")]).await;
    let (peer, gateway) = team(&model, "").await;
    let response = Chat::default().open(&gateway, "go").await;
    peer.wait_for_calls(1).await;
    drop(response);
    eventually("the call is cancelled", async || peer.cancels() == 1).await;
    assert_eq!(model.requests().len(), 1);
}

#[tokio::test]
async fn a_model_that_stays_silent_times_out() {
    let silent = axum::Router::new().fallback(std::future::pending::<()>);
    let mut model = Model::start("openai", []).await;
    model.url = serve(silent).await;
    let gateway = Gateway::serve(&model.config("timeout: 1s"));
    let reply = gateway.ask("a", "go", false).await;
    reply.assert_error(504, "agent_timeout", "its `timeout`");
    assert_eq!(reply.header("x-should-retry"), "false");
}

#[tokio::test]
async fn images_go_to_the_model_and_other_files_are_refused() {
    let with = |part: Value| Chat::of([json!({"role": "user", "content": [part]})]);
    for api in APIS {
        let model = Model::start(api, [Say("A dot.")]).await;
        let gateway = Gateway::serve(&model.config(""));
        let image =
            json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
        assert_eq!(with(image).send(&gateway).await.text(), "A dot.");
        assert!(model.requests()[0].to_string().contains("AAAA"));
        let file =
            json!({"type": "file", "file": {"file_data": "data:application/pdf;base64,AAAA"}});
        with(file).send(&gateway).await.assert_error(400, "invalid_request", "no other files");
    }
}

#[tokio::test]
async fn a_peer_is_described_without_its_instructions() {
    let model = Model::start("anthropic", [Say("Hi")]).await;
    let peer = "- {name: b, model: m, instructions: Private., description: \"Sums.\\nMore.\", \
                skills: [{name: add, description: Adds, prompt: Private.}]}";
    let gateway = Gateway::serve(&(model.config("subagents: [b]") + peer));
    gateway.ask("a", "go", false).await.text();
    let tool = &model.requests()[0]["tools"][0];
    assert_eq!(tool["description"], "Ask the agent b. Sums. Skills: add: Adds");
    let models = Reply::of(gateway.get("/v1/models")).await.body;
    assert!(models.contains("Sums.") && !models.contains("Private"), "{models}");
}

#[tokio::test]
async fn faulty_tools_stop_the_start_fail_the_check_and_spoil_no_reload() {
    let model = Model::start("openai", vec![Say("Still here"); 3]).await;
    let gateway = Gateway::serve(&model.config(""));
    let twins = "- {name: b-1, model: m}\n- {name: b_1, model: m}";
    for (config, words) in [
        (model.config("subagents: [b-1, b_1]") + twins, "`ask_b_1` comes from both"),
        (model.config("skills: [{name: s, tools: [saw]}]"), "needs the tool `saw`"),
        (model.config("mcp_servers: [{name: x, command: ./missing}]"), "cannot run ./missing"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("vystak.yaml"), &config).unwrap();
        for command in ["serve", "check"] {
            let output = Gateway::command(dir.path()).arg(command).output().unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!output.status.success() && said.contains(words), "{command}: {said}");
        }
        gateway.reconfigure(&config, words).await;
        assert_eq!(gateway.ask("a", "go", false).await.text(), "Still here");
    }
}
