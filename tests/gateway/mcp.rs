//! The MCP server, on the wire. `tests/interop/` runs the official clients against it.

use eventsource_stream::Eventsource;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::support::model::{Model, Step};
use crate::support::*;

const OLDEST: &str = "2024-11-05";
/// The newest revision that has `initialize`.
const HANDSHAKE: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";
const KEYS: &str = "keys: [{name: ann, key: ann}, {name: bob, key: bob}]";

#[derive(Clone)]
struct Client {
    revision: &'static str,
    key: String,
    capabilities: Value,
    session: Option<String>,
}

impl Client {
    fn stateless(key: &str) -> Self {
        Self { revision: STATELESS, key: key.into(), capabilities: json!({}), session: None }
    }

    async fn connect(gateway: &Gateway, revision: &'static str, can_elicit: bool) -> Self {
        let capabilities = if can_elicit { json!({"elicitation": {}}) } else { json!({}) };
        let mut client = Self { revision, capabilities, ..Self::stateless("ann") };
        if revision != STATELESS {
            let params = json!({"protocolVersion": revision, "capabilities": client.capabilities,
                "clientInfo": {"name": "test", "version": "1"}});
            let reply = Reply::of(client.request(gateway, "initialize", params)).await;
            assert_eq!(reply.json()["result"]["protocolVersion"], revision);
            client.session = Some(reply.header("mcp-session-id").into());
        }
        client
    }

    fn post(&self, gateway: &Gateway, mut message: Value) -> RequestBuilder {
        message["jsonrpc"] = json!("2.0");
        let request = gateway.post("/mcp", &message).bearer_auth(&self.key);
        let request = request
            .header("accept", "application/json, text/event-stream")
            .header("content-type", "application/json")
            .header("mcp-protocol-version", self.revision);
        self.session.iter().fold(request, |request, id| request.header("mcp-session-id", id))
    }

    fn request(&self, gateway: &Gateway, method: &str, params: Value) -> RequestBuilder {
        self.request_with_id(gateway, 7, method, params)
    }

    fn request_with_id(
        &self,
        to: &Gateway,
        id: u32,
        method: &str,
        mut params: Value,
    ) -> RequestBuilder {
        if self.revision == STATELESS {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(STATELESS);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                self.capabilities.clone();
        }
        let name = params["name"].as_str().unwrap_or("none").to_owned();
        let request = self.post(to, json!({"id": id, "method": method, "params": params}));
        request.header("mcp-method", method).header("mcp-name", name)
    }

    async fn tools(&self, gateway: &Gateway) -> Vec<String> {
        let listed = Reply::of(self.request(gateway, "tools/list", json!({}))).await.json();
        let tools = listed["result"]["tools"].as_array().unwrap_or_else(|| panic!("{listed}"));
        tools.iter().map(|tool| tool["name"].as_str().unwrap().into()).collect()
    }

    async fn open(&self, gateway: &Gateway, id: u32, params: Value) -> Messages {
        let request = self.request_with_id(gateway, id, "tools/call", params);
        let events = request.send().await.unwrap().bytes_stream().eventsource();
        Messages(events.map(|event| serde_json::from_str(&event.unwrap().data).unwrap()).boxed())
    }

    async fn call(&self, gateway: &Gateway, params: Value) -> Value {
        self.open(gateway, 7, params).await.next().await["result"].take()
    }

    async fn cancel(&self, gateway: &Gateway, id: u32) {
        let message = json!({"method": "notifications/cancelled", "params": {"requestId": id}});
        assert_eq!(Reply::of(self.post(gateway, message)).await.status, 202);
    }

    /// Answers an elicitation that came on a stream, and returns the HTTP status.
    async fn reply(&self, gateway: &Gateway, asked: &Value, result: Value) -> u16 {
        Reply::of(self.post(gateway, json!({"id": asked["id"], "result": result}))).await.status
    }

    /// Calls `a` at one gateway, answers its form at another, and returns the call's result.
    async fn decide(&self, gateways: [&Gateway; 2], action: &str, value: Value) -> Value {
        let mut messages = self.open(gateways[0], 7, ask("Go", "")).await;
        let first = messages.next().await;
        if self.revision == STATELESS {
            return self.call(gateways[1], retry(&first["result"], action, value)).await;
        }
        assert_eq!(self.reply(gateways[1], &first, filled(&first, action, value)).await, 202);
        messages.next().await["result"].take()
    }
}

struct Messages(BoxStream<'static, Value>);

impl Messages {
    async fn next(&mut self) -> Value {
        within_limit("a message", self.0.next()).await.unwrap()
    }
}

fn ask(question: &str, session: &str) -> Value {
    json!({"name": "ask_a", "arguments": {"question": question, "session_id": session}})
}

/// The result of an elicitation, with this value in each field.
fn filled(asked: &Value, action: &str, value: Value) -> Value {
    let fields = asked["params"]["requestedSchema"]["properties"].as_object();
    let fields = fields.unwrap_or_else(|| panic!("no form: {asked}")).keys();
    json!({"action": action, "content": Value::from_iter(fields.map(|id| (id, value.clone())))})
}

/// The call that follows an `input_required` result.
fn retry(result: &Value, action: &str, value: Value) -> Value {
    let mut params = ask("Go", "");
    params["requestState"] = result["requestState"].clone();
    params["inputResponses"]["question"] =
        filled(&result["inputRequests"]["question"], action, value);
    params
}

#[track_caller]
fn answer(result: &Value) -> &str {
    assert_eq!(result["isError"], false, "{result}");
    assert_eq!(result["content"][0]["text"], result["structuredContent"]["answer"]);
    result["content"][0]["text"].as_str().unwrap()
}

fn session(result: &Value) -> &str {
    result["structuredContent"]["session_id"].as_str().unwrap()
}

#[track_caller]
fn assert_failed(result: &Value, code: &str, words: &str) {
    assert_eq!(result["isError"], true, "{result}");
    assert_eq!(result["structuredContent"]["error"]["code"], code, "{result}");
    assert!(result["content"][0]["text"].as_str().unwrap().contains(words), "{result}");
}

fn wipe() -> Step {
    Step::Call(vec![("ask_b", json!({"question": "wipe"}))])
}

/// The hosted agent `a` needs approval to call the scripted agent, so each call of that is one run.
async fn gated(settings: &str, steps: Vec<Step>) -> (Agent, String) {
    let (model, agent) = (Model::start("openai", steps).await, Agent::start(Kind::default()).await);
    let hosted = model.config("subagents: [b], needs_approval: [b]");
    let config =
        format!("gateway: {{{KEYS}, {settings}}}\n{hosted}- {{name: b, url: '{}'}}\n", agent.url);
    (agent, config)
}

#[tokio::test]
async fn a_call_starts_a_session_that_only_its_owner_continues() {
    let (agent, gateway) = pair_with(KEYS).await;
    for revision in [OLDEST, HANDSHAKE, STATELESS] {
        let ann = Client::connect(&gateway, revision, false).await;
        let first = ann.call(&gateway, ask("hi", "")).await;
        let id = session(&first);
        assert_eq!((answer(&first), agent.last().session()), ("echo: hi", &*format!("ann:{id}")));
        assert_eq!(first["content"][1]["text"], format!("session_id: {id}"));
        assert_ne!(session(&ann.call(&gateway, ask("hi", "")).await), id);

        assert_eq!(answer(&ann.call(&gateway, ask("ask", id)).await), "Which city?");
        let bob = Client { key: "bob".into(), ..ann.clone() };
        assert_eq!(answer(&bob.call(&gateway, ask("Rome", id)).await), "echo: Rome");
        assert_eq!(agent.last().session(), format!("bob:{id}"));
        assert_eq!(answer(&ann.call(&gateway, ask("Oslo", id)).await), "answer: Oslo");
    }
}

#[tokio::test]
async fn the_tools_are_the_callers_agents_and_follow_a_reload() {
    let agent = Agent::start(Kind::default()).await;
    let config = |names: &[&str]| {
        let agents =
            Vec::from_iter(names.iter().map(|name| json!({"name": name, "url": agent.url})));
        let keys =
            json!([{"name": "ann", "key": "ann"}, {"name": "bob", "key": "bob", "agents": ["a"]}]);
        json!({"gateway": {"keys": keys}, "agents": agents}).to_string()
    };
    let gateway = Gateway::serve(&config(&["a", "x-y"]));
    let (ann, bob) = (Client::connect(&gateway, HANDSHAKE, false).await, Client::stateless("bob"));
    assert_eq!(ann.tools(&gateway).await, ["ask_a", "ask_x-y"]);
    assert_eq!(bob.tools(&gateway).await, ["ask_a"]);
    let hidden = json!({"name": "ask_x-y", "arguments": {"question": "hi"}});
    let refused = Reply::of(bob.request(&gateway, "tools/call", hidden)).await.error();
    assert_eq!((&refused["code"], agent.calls().len()), (&json!(-32602), 0));

    let long = "n".repeat(70);
    let names = ["a", "x_y", "x y", "xéy", &long, &format!("{long}2")];
    gateway.reconfigure(&config(&names), "reloaded").await;
    let tools = ann.tools(&gateway).await;
    assert_eq!(std::collections::HashSet::<&String>::from_iter(&tools).len(), names.len());
    let valid = regex::Regex::new("^ask_[a-zA-Z0-9_-]{1,60}$").unwrap();
    for (tool, name) in tools.iter().zip(names) {
        assert!(valid.is_match(tool), "{tool}");
        ann.call(&gateway, json!({"name": tool, "arguments": {"question": "hi"}})).await;
        assert_eq!(agent.last().params["metadata"]["trace"], json!([name]));
    }
}

#[tokio::test]
async fn progress_comes_before_the_result_and_a_silent_turn_keeps_its_stream_alive() {
    let (agent, gateway) = pair_with("keep_alive: 1s").await;
    for revision in [HANDSHAKE, STATELESS] {
        let client = Client::connect(&gateway, revision, false).await;
        let mut params = ask("think", "");
        params["_meta"] = json!({"progressToken": "p"});
        let mut frames = Reply::of(client.request(&gateway, "tools/call", params)).await.frames();
        assert_eq!(answer(&frames.pop().unwrap()["result"]), "thought");
        let notes = Vec::from_iter(frames.iter().map(|frame| &frame["params"]));
        let text = String::from_iter(notes.iter().filter_map(|note| note["message"].as_str()));
        assert_eq!(text, "beforeafter");
        assert!(notes.iter().zip(1..).all(|(note, n)| note["progress"].as_f64() == Some(n.into())));

        let silent = client.request(&gateway, "tools/call", ask("echo-later", "")).send();
        let mut silent = within_limit("the headers", silent).await.unwrap();
        assert_eq!(silent.chunk().await.unwrap().unwrap(), ": keep-alive\n\n");
        agent.release();
        assert_eq!(answer(&Reply::read(silent).await.frames()[0]["result"]), "echo-later");
    }
}

#[tokio::test]
async fn files_are_content_of_a_kind_that_the_revision_has() {
    let (agent, gateway) = pair("").await;
    let file = |kind: &str| json!({"raw": "aGk=", "mediaType": kind, "filename": "a b.x"});
    let embedded = |kind: &str| {
        let resource = json!({"uri": "attachment:///a%20b.x", "mimeType": kind, "blob": "aGk="});
        json!({"type": "resource", "resource": resource})
    };
    let media = |kind, mime| json!({"type": kind, "data": "aGk=", "mimeType": mime});
    let url = "https://example.com/r.pdf";
    let link = json!({"url": url, "mediaType": "application/pdf", "filename": "r.pdf"});
    let linked = json!({"type": "resource_link", "uri": url, "name": "r.pdf", "mimeType": "application/pdf"});
    for (revision, part, content) in [
        (OLDEST, file("image/png"), media("image", "image/png")),
        (STATELESS, file("audio/wav"), media("audio", "audio/wav")),
        (OLDEST, file("audio/wav"), embedded("audio/wav")),
        (STATELESS, file("image/svg+xml"), embedded("image/svg+xml")),
        (STATELESS, link.clone(), linked),
        (OLDEST, link, json!({"type": "text", "text": format!("r.pdf: {url}")})),
        (STATELESS, json!({"data": {"n": 1}}), json!({"type": "text", "text": r#"{"n":1}"#})),
    ] {
        agent.answer_with_part(part);
        let client = Client::connect(&gateway, revision, false).await;
        assert_eq!(client.call(&gateway, ask("hi", "")).await["content"][0], content);
    }
}

#[tokio::test]
async fn failures_limits_and_bad_input_are_errors() {
    let settings = "keys: [{name: ann, key: ann, rate: 2/hour}], limits: {body: 4KiB}";
    let (agent, gateway) = pair_with(settings).await;
    let client = Client::stateless("ann");
    for arguments in
        [json!({}), json!({"question": " "}), json!({"question": "hi", "session_id": 1})]
    {
        let result = client.call(&gateway, json!({"name": "ask_a", "arguments": arguments})).await;
        assert_failed(&result, "invalid_request", "`question` must be");
    }
    assert_failed(&client.call(&gateway, ask("hi", "a\nb")).await, "invalid_request", "one line");
    for state in ["junk", r#"{"text": "", "attachments": [], "needs": [], "notifications": 0}"#] {
        let result = client.call(&gateway, json!({"name": "ask_a", "requestState": state})).await;
        assert_failed(&result, "invalid_request", "`requestState`");
    }
    let large = client.request(&gateway, "tools/call", ask(&"x".repeat(5000), ""));
    Reply::of(large).await.assert_error(413, "request_too_large", "limits.body");
    let stray = client.post(&gateway, json!({"id": 1, "result": {}}));
    Reply::of(stray).await.assert_error(400, "invalid_request", "no call waits");
    assert!(agent.calls().is_empty());

    assert_failed(&client.call(&gateway, ask("fail", "")).await, "agent_failed", "on purpose");
    assert_eq!(client.call(&gateway, ask("vanish", "")).await["isError"], true);
    let limited = client.call(&gateway, ask("hi", "")).await;
    assert_failed(&limited, "rate_limit_exceeded", "rate");
    assert_eq!(agent.calls().len(), 2);
}

#[tokio::test]
async fn people_find_their_issuer_and_pages_need_a_listed_origin() {
    let issuer = Issuer::start().await;
    let settings = format!("oidc: [{}], cors_origins: ['https://app.test']", issuer.entry(""));
    let (agent, gateway) = pair_with(&settings).await;
    let list = |client: &Client| client.request(&gateway, "tools/list", json!({}));
    let refused =
        Reply::of(list(&Client::stateless("wrong")).header("origin", "https://app.test")).await;
    let path = "/.well-known/oauth-protected-resource";
    let challenge = format!("Bearer resource_metadata=\"{}{path}/mcp\"", gateway.url);
    assert_eq!((refused.status, refused.header("www-authenticate")), (401, &*challenge));
    assert!(
        refused.header("access-control-expose-headers").contains("mcp-session-id,www-authenticate")
    );
    for resource in ["", "/mcp"] {
        let metadata = Reply::of(gateway.get(&format!("{path}{resource}"))).await.json();
        assert_eq!(metadata["resource"], format!("{}{resource}", gateway.url));
        assert_eq!(metadata["authorization_servers"], json!([issuer.server.url]));
    }

    let [ann, bob] =
        ["ann", "bob"].map(|sub| Client::stateless(&issuer.token(json!({ "sub": sub }))));
    Reply::of(list(&ann).header("origin", "https://other.test")).await.assert_error(
        403,
        "route_denied",
        "origin",
    );
    assert_eq!(answer(&ann.call(&gateway, ask("ask", "s")).await), "Which city?");
    assert_eq!(answer(&bob.call(&gateway, ask("Rome", "s")).await), "echo: Rome");
    assert_eq!(agent.last().params["metadata"]["user_id"], "bob");

    let (_agent, keyed) = pair_with(KEYS).await;
    assert_eq!(Reply::of(keyed.get(path)).await.status, 404);
    assert_eq!(
        Reply::of(keyed.post("/mcp", &json!({}))).await.header("www-authenticate"),
        "Bearer"
    );
}

#[tokio::test]
async fn an_agents_call_counts_as_a_hop() {
    let agent = Agent::start(Kind::default()).await;
    let keys =
        "{name: ann, key: ann}, {name: a, key: a, acts_as: a}, {name: b, key: b, acts_as: b}";
    let entry =
        |name, other| format!("{{name: {name}, url: '{}', subagents: [{other}]}}", agent.url);
    let gateway = Gateway::serve(&format!(
        "gateway: {{keys: [{keys}]}}\nagents: [{}, {}]",
        entry("a", "b"),
        entry("b", "a")
    ));
    let [ann, a, b] = ["ann", "a", "b"].map(Client::stateless);
    assert_eq!(a.tools(&gateway).await, ["ask_b"]);
    let hold = async |client: &Client, tool: &str, session: &str| {
        let mut params = ask("hold", session);
        params["name"] = json!(tool);
        let count = agent.calls().len() + 1;
        tokio::spawn(Reply::of(client.request(&gateway, "tools/call", params)));
        agent.wait_for_calls(count).await;
    };
    hold(&ann, "ask_a", "s").await;
    hold(&a, "ask_b", "ann:s").await;
    assert_eq!(agent.last().params["metadata"]["trace"], json!(["a", "b"]));
    assert_failed(&b.call(&gateway, ask("hi", "ann:s")).await, "loop_detected", "a -> b -> a");
    let by_header =
        b.request(&gateway, "tools/call", ask("hi", "")).header("x-session-id", "ann:s");
    assert!(by_header.send().await.unwrap().text().await.unwrap().contains("loop_detected"));
}

async fn check_cancelling(agent: &Agent, [one, two]: [&Gateway; 2], tool: &str) {
    let hold = json!({"name": tool, "arguments": {"question": "hold"}});
    let (ann, before) = (Client::connect(one, HANDSHAKE, false).await, agent.calls().len());
    let mut kept = ann.open(one, 1, hold.clone()).await;
    agent.wait_for_calls(before + 1).await;
    assert_failed(
        &ann.open(one, 1, hold.clone()).await.next().await["result"],
        "invalid_request",
        "same `id`",
    );
    Client { key: "bob".into(), ..ann.clone() }.cancel(two, 1).await;
    Client::connect(two, HANDSHAKE, false).await.cancel(two, 1).await;
    ann.cancel(two, 2).await;
    agent.release();
    assert_eq!(answer(&kept.next().await["result"]), "wait done");

    let mut cancelled = ann.open(one, 2, hold.clone()).await;
    agent.wait_for_calls(before + 2).await;
    ann.cancel(two, 2).await;
    assert_failed(&cancelled.next().await["result"], "agent_failed", "cancelled");
    eventually("the task is cancelled", async || agent.cancels() == 1).await;

    let leaving = tokio::spawn(Client::stateless("ann").request(one, "tools/call", hold).send());
    agent.wait_for_calls(before + 3).await;
    leaving.abort();
    drop(leaving);
    eventually("the task is cancelled", async || agent.cancels() == 2).await;
}

#[tokio::test]
async fn only_its_own_client_cancels_a_call() {
    let agent = Agent::start(Kind::default()).await;
    let entry = format!("{{name: a, url: '{}', on_disconnect: finish}}", agent.url);
    let gateway = Gateway::serve(&format!("gateway: {{{KEYS}}}\nagents: [{entry}]"));
    check_cancelling(&agent, [&gateway; 2], "ask_a").await;
}

fn decisions() -> [(&'static str, Value); 5] {
    let yes = || json!(true);
    [
        ("decline", yes()),
        ("cancel", yes()),
        ("accept", json!(false)),
        ("accept", json!("yes")),
        ("accept", yes()),
    ]
}

fn steps_for_decisions() -> Vec<Step> {
    (0..2 * decisions().len()).flat_map(|_| [wipe(), Step::Say("Over.")]).collect()
}

async fn check_decisions(agent: &Agent, gateways: [&Gateway; 2]) {
    for (runs, revision) in [HANDSHAKE, STATELESS].into_iter().enumerate() {
        let client = Client::connect(gateways[1], revision, true).await;
        for (action, value) in decisions() {
            assert_eq!(agent.calls().len(), runs);
            assert_eq!(answer(&client.decide(gateways, action, value).await), "On it.\n\nOver.");
        }
        assert_eq!(agent.calls().len(), runs + 1);
    }
}

#[tokio::test]
async fn only_an_accepted_form_with_a_tick_approves() {
    let (agent, config) = gated("", steps_for_decisions()).await;
    check_decisions(&agent, [&Gateway::serve(&config); 2]).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn any_gateway_takes_any_request() {
    let nats = Nats::start("");
    let (agent, config) = gated(&format!("store: '{}'", nats.url), steps_for_decisions()).await;
    let [one, two] = [(); 2].map(|()| Gateway::serve(&config));
    tokio::join!(one.until_ready_is(200), two.until_ready_is(200));
    check_decisions(&agent, [&one, &two]).await;
    check_cancelling(&agent, [&one, &two], "ask_b").await;
}

#[tokio::test]
async fn a_decision_counts_once_and_only_from_its_owner() {
    let (agent, config) = gated("", vec![wipe(), Step::Say("Done.")]).await;
    let mut gateway = Gateway::serve(&config);
    let ann = Client::connect(&gateway, STATELESS, true).await;
    let asked = ann.call(&gateway, ask("Go", "")).await;
    let message = "The agent needs approval before it runs the tool ask_b.\n\n- question: \"wipe\"";
    assert_eq!(asked["inputRequests"]["question"]["params"]["message"], message);
    let approval = retry(&asked, "accept", json!(true));
    let stolen = Client::stateless("bob").call(&gateway, approval.clone()).await;
    assert_failed(&stolen, "invalid_request", "no longer open");

    gateway.crash_and_restart();
    let (left, right) =
        tokio::join!(ann.call(&gateway, approval.clone()), ann.call(&gateway, approval));
    let (done, repeat) = if left["isError"] == true { (right, left) } else { (left, right) };
    assert_failed(&repeat, "invalid_request", "no longer open");
    assert_eq!((answer(&done), agent.calls().len()), ("On it.\n\nDone.", 1));
}

#[tokio::test]
async fn a_reply_reaches_only_the_call_that_has_asked() {
    let (agent, config) =
        gated("", vec![wipe(), wipe(), Step::Say("One."), Step::Say("Two.")]).await;
    let gateway = Gateway::serve(&config);
    let ann = Client::connect(&gateway, HANDSHAKE, true).await;
    let mut first = ann.open(&gateway, 1, ask("Go", "")).await;
    let first_form = first.next().await;
    let mut second = ann.open(&gateway, 2, ask("Go", "")).await;
    let second_form = second.next().await;
    let yes = |form| filled(form, "accept", json!(true));
    let bob = Client { key: "bob".into(), ..ann.clone() };
    assert_eq!(bob.reply(&gateway, &first_form, yes(&first_form)).await, 400);

    let failure = json!({"id": first_form["id"], "error": {"code": -1, "message": "no window"}});
    assert_eq!(Reply::of(ann.post(&gateway, failure)).await.status, 202);
    assert!(answer(&first.next().await["result"]).ends_with("failed to ask its user.\n\nOne."));
    assert_eq!(ann.reply(&gateway, &first_form, yes(&first_form)).await, 400);
    assert!(agent.calls().is_empty());
    assert_eq!(ann.reply(&gateway, &second_form, yes(&second_form)).await, 202);
    assert_eq!(
        (answer(&second.next().await["result"]), agent.calls().len()),
        ("On it.\n\nTwo.", 1)
    );
}

#[tokio::test]
async fn a_models_yes_never_approves() {
    let steps = (0..2).flat_map(|_| [wipe(), Step::Say("Left alone.")]);
    let (agent, config) = gated("", steps.collect()).await;
    let gateway = Gateway::serve(&config);
    for revision in [HANDSHAKE, STATELESS] {
        let client = Client::connect(&gateway, revision, true).await;
        let mut messages = client.open(&gateway, 1, ask("Go", revision)).await;
        assert!(messages.next().await.to_string().contains("elicitation/create"));
        let say_yes = async || {
            let result = client.call(&gateway, ask("yes", revision)).await;
            assert_failed(&result, "invalid_request", "Only the person who was asked can answer.");
        };
        say_yes().await;
        if revision == HANDSHAKE {
            client.cancel(&gateway, 1).await;
            assert_failed(&messages.next().await["result"], "agent_failed", "cancelled");
            say_yes().await;
        }
        assert_eq!(answer(&client.call(&gateway, ask("yes 1", revision)).await), "Left alone.");
    }
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn a_client_that_cannot_show_a_form_gets_approvals_refused() {
    let steps = (0..2).flat_map(|_| [wipe(), Step::Say("Left alone."), Step::Say("To what?")]);
    let (agent, config) = gated("", steps.chain(vec![wipe(); 4]).collect()).await;
    let gateway = Gateway::serve(&config);
    let capabilities = json!({"elicitation": {"url": {}}});
    let only_urls = Client { capabilities, ..Client::stateless("ann") };
    for client in [&Client::connect(&gateway, HANDSHAKE, false).await, &only_urls] {
        let result = client.call(&gateway, ask("Go", "")).await;
        assert!(answer(&result).ends_with("cannot ask its user.\n\nLeft alone."), "{result}");
        assert_eq!(answer(&client.call(&gateway, ask("yes", session(&result))).await), "To what?");
    }
    assert_failed(&only_urls.call(&gateway, ask("Go", "")).await, "agent_failed", "keeps asking");
    assert!(agent.calls().is_empty());
}

#[tokio::test]
async fn a_silent_turn_sends_progress_without_a_message() {
    let (_agent, gateway) = pair_with("keep_alive: 1s").await;
    let mut params = ask("mute", "");
    params["_meta"] = json!({"progressToken": "p"});
    let first = Client::stateless("ann").open(&gateway, 1, params).await.next().await;
    assert_eq!(first["params"], json!({"progressToken": "p", "progress": 1.0}));
}

#[tokio::test]
async fn each_approval_has_a_field_of_its_own() {
    let calls = ["one", "two"].map(|text| ("ask_b", json!({ "question": text })));
    let (agent, config) = gated("", vec![Step::Call(calls.into()), Step::Say("Done.")]).await;
    let gateway = Gateway::serve(&config);
    let client = Client::connect(&gateway, STATELESS, true).await;
    let asked = client.call(&gateway, ask("Go", "")).await;
    let schema = &asked["inputRequests"]["question"]["params"]["requestedSchema"];
    let second = schema["required"][1].as_str().unwrap();
    assert_eq!(schema["properties"][second]["title"], "Allow it (2)");
    let mut params = retry(&asked, "accept", json!(false));
    params["inputResponses"]["question"]["content"][second] = json!(true);
    assert_eq!(answer(&client.call(&gateway, params).await), "On it.\n\nDone.");
    assert_eq!((agent.calls().len(), agent.last().texts()), (1, vec!["two"]));
}

#[tokio::test]
async fn the_approval_of_an_agents_call_goes_up_to_the_person() {
    let (agent, config) = gated("", vec![wipe(), Step::Say("Done.")]).await;
    let boss = Agent::start(Kind::default()).await;
    let config = config.replace("keys: [", "keys: [{name: c, key: c, acts_as: c}, ");
    let gateway =
        Gateway::serve(&format!("{config}- {{name: c, url: '{}', subagents: [a]}}", boss.url));
    let ann = Client::connect(&gateway, HANDSHAKE, true).await;
    let mut params = ask("hold", "s");
    params["name"] = json!("ask_c");
    let mut messages = ann.open(&gateway, 1, params).await;
    boss.wait_for_calls(1).await;
    let as_boss = Client { key: "c".into(), ..ann.clone() };
    assert!(answer(&as_boss.call(&gateway, ask("Go", "ann:s")).await).contains("needs approval"));
    boss.release();
    let form = messages.next().await;
    assert!(agent.calls().is_empty());
    assert_eq!(ann.reply(&gateway, &form, filled(&form, "accept", json!(true))).await, 202);
    assert!(answer(&messages.next().await["result"]).contains("Done."));
    assert_eq!(agent.calls().len(), 1);
}
