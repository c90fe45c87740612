//! Agents that call agents. While the scripted agent holds a turn, the test makes that agent's calls.

use serde_json::{Value, json};

use crate::support::*;

/// The agents `a` to `j`, which may all call each other.
struct Mesh {
    agent: Agent,
    gateway: Gateway,
}

fn mesh_config(agent: &Agent, keyed: bool, settings: &str) -> String {
    let key = |name| format!("{{name: {name}, key: {name}, acts_as: {name}}},");
    let keys =
        format!("keys: [{} {{name: user, key: user}}]", ('a'..='j').map(key).collect::<String>());
    let entry = |name| {
        format!(
            "- {{name: {name}, url: '{}', {}}}\n",
            agent.url,
            if name == 'a' {
                settings
            } else if keyed {
                "subagents: ['*']"
            } else {
                ""
            }
        )
    };
    format!(
        "gateway: {{{}}}\nagents:\n{}",
        if keyed { &keys } else { "" },
        ('a'..='j').map(entry).collect::<String>()
    )
}

impl Mesh {
    /// `settings` are those of `a`.
    async fn start(keyed: bool, settings: &str) -> Self {
        let agent = Agent::start(Kind::default()).await;
        Self { gateway: Gateway::serve(&mesh_config(&agent, keyed, settings)), agent }
    }

    /// Opens the user's turn at `a`. Gives its stream and the session id that `a` got.
    async fn begin(&self, chat: &mut Chat) -> (reqwest::Response, String) {
        chat.headers = vec![("authorization", "Bearer user".into())];
        (chat.open(&self.gateway, "hold").await, self.agent.last().session().into())
    }

    /// It passes on only the session id, and lies about its count.
    async fn call(&self, from: &str, to: &str, text: &str, session: &str) -> Reply {
        let mut params =
            a2a_message(text, json!({"sessionId": session, "hop_count": 0, "trace": []}));
        params["configuration"] = json!({"returnImmediately": text == "hold"});
        Reply::of(self.gateway.rpc(to, "SendMessage", params).bearer_auth(from)).await
    }

    /// Starts a call that stays open, and waits until its agent has it.
    async fn hold(&self, from: &str, to: &str, session: &str) -> Value {
        let before = self.agent.calls().len();
        let task = self.call(from, to, "hold", session).await.task();
        self.agent.wait_for_calls(before + 1).await;
        task
    }

    async fn ended(&self, from: &str, to: &str, task: &Value) -> Value {
        let request = self.gateway.rpc(to, "SubscribeToTask", json!({"id": task["id"]}));
        let mut last = Reply::of(request.bearer_auth(from)).await.frames().pop().unwrap();
        last["result"]["statusUpdate"].take()
    }
}

const ANY: &str = "subagents: ['*']";

#[tokio::test]
async fn a_circle_and_a_ninth_hop_are_refused_with_or_without_keys() {
    for keyed in [true, false] {
        let mesh = Mesh::start(keyed, if keyed { ANY } else { "" }).await;
        let (_stream, session) = mesh.begin(&mut Chat::default()).await;
        mesh.hold("a", "b", &session).await;
        mesh.call("b", "a", "hi", &session).await.assert_refusal("loop_detected", "a -> b -> a");
        let names = ["b", "c", "d", "e", "f", "g", "h", "i"];
        for pair in names.windows(2) {
            mesh.hold(pair[0], pair[1], &session).await;
        }
        let metadata = &mesh.agent.last().params["metadata"];
        assert_eq!(
            (&metadata["hop_count"], &metadata["from"], &metadata["trace"][0]),
            (&json!(8), &json!("h"), &json!("a"))
        );
        mesh.call("i", "j", "hi", &session).await.assert_refusal("loop_detected", "past 8 hops");
        assert!(mesh.agent.calls().iter().all(|call| call.session() == session));
        assert_eq!(mesh.agent.calls().len(), 9);
    }
}

#[tokio::test]
async fn parallel_calls_and_a_diamond_are_no_loop_but_branches_that_call_each_other_are() {
    let mesh = Mesh::start(true, ANY).await;
    let (_stream, s) = mesh.begin(&mut Chat::default()).await;
    mesh.hold("a", "b", &s).await;
    mesh.hold("a", "c", &s).await;
    let calls = [("a", "d"), ("a", "d"), ("b", "d"), ("c", "d")]
        .map(|(from, to)| mesh.call(from, to, "hi", &s));
    for reply in futures_util::future::join_all(calls).await {
        assert_eq!(reply.task()["artifacts"][0]["parts"][0]["text"], "echo: hi");
    }
    let waiting = mesh.call("b", "c", "hold", &s).await.task();
    mesh.call("c", "b", "hi", &s)
        .await
        .assert_refusal("loop_detected", "a -> c -> b, while b -> c");
    (0..4).for_each(|_| mesh.agent.release());
    assert_eq!(mesh.ended("b", "c", &waiting).await["status"]["state"], "TASK_STATE_COMPLETED");
}

#[tokio::test]
async fn the_key_says_who_calls() {
    let mesh = Mesh::start(true, "subagents: [b]").await;
    let (_stream, session) = mesh.begin(&mut Chat::default()).await;
    for to in ["c", "a", "none"] {
        mesh.call("a", to, "hi", &session).await.assert_refusal("route_denied", "[b]");
    }
    let as_chat = Chat { model: "c".into(), ..Chat::with("authorization", "Bearer a") };
    as_chat.clone().say(&mesh.gateway, "hi").await.assert_error(403, "route_denied", "[b]");

    let forged = json!({"sessionId": session, "from": "a", "trace": ["a"], "hop_count": 1});
    for (key, from, trace) in
        [("c", json!("c"), json!(["c", "b"])), ("user", json!(null), json!(["b"]))]
    {
        let request = mesh.gateway.rpc("b", "SendMessage", a2a_message("hi", forged.clone()));
        Reply::of(request.bearer_auth(key)).await.task();
        let call = mesh.agent.last();
        assert_eq!(call.session(), format!("{key}:{session}"));
        for metadata in [&call.params["metadata"], &call.params["message"]["metadata"]] {
            assert_eq!((&metadata["from"], &metadata["trace"]), (&from, &trace));
        }
    }
}

#[tokio::test]
async fn each_peer_has_its_own_history_and_the_chat_keeps_its_session() {
    let agent = Agent::start(Kind::default()).await;
    let config = mesh_config(&agent, true, ANY).replace("subagents", "history: replay, subagents");
    let (mesh, mut chat) = (Mesh { gateway: Gateway::serve(&config), agent }, Chat::default());
    let (stream, session) = mesh.begin(&mut chat).await;
    mesh.call("a", "b", "for b", &session).await.task();
    mesh.call("a", "c", "for c", &session).await.task();
    mesh.agent.release();
    chat.messages.push(assistant(&Reply::read(stream).await.text()));

    let (_stream, again) = mesh.begin(&mut chat).await;
    assert_eq!((&again, mesh.agent.last().history().len()), (&session, 2));
    let mut by_context = a2a_message("more", json!({}));
    by_context["message"]["contextId"] = json!(mesh.agent.last().context());
    Reply::of(mesh.gateway.rpc("b", "SendMessage", by_context).bearer_auth("a")).await.task();
    assert_eq!(mesh.agent.last().history(), ["user: for b", "assistant: echo: for b"]);
    assert_eq!(mesh.agent.last().session(), session);
}

#[tokio::test]
async fn children_end_with_a_cancelled_parent_and_before_its_deadline() {
    let mesh = Mesh::start(true, ANY).await;
    let (stream, session) = mesh.begin(&mut Chat::default()).await;
    mesh.hold("a", "b", &session).await;
    let grandchild = mesh.hold("b", "c", &session).await;
    drop(stream);
    assert_eq!(mesh.ended("b", "c", &grandchild).await["status"]["state"], "TASK_STATE_CANCELED");
    eventually("all three are cancelled", async || mesh.agent.cancels() == 3).await;

    let mesh = Mesh::start(true, "subagents: [b], timeout: 8s").await;
    let (_stream, session) = mesh.begin(&mut Chat::default()).await;
    let child = mesh.hold("a", "b", &session).await;
    assert_eq!(mesh.ended("a", "b", &child).await["metadata"]["code"], "agent_timeout");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_chain_holds_across_gateways() {
    let (nats, agent) = (Nats::start(""), Agent::start(Kind::default()).await);
    let config = mesh_config(&agent, true, ANY);
    let [gateway, mut other] =
        [(); 2].map(|()| Gateway::serve_with(&config, &[("VYSTAK_GATEWAY_STORE", &nats.url)]));
    let mut mesh = Mesh { agent, gateway };
    let (stream, session) = mesh.begin(&mut Chat::default()).await;
    std::mem::swap(&mut mesh.gateway, &mut other);
    let child = mesh.hold("a", "b", &session).await;
    assert_eq!(mesh.agent.last().session(), session);
    std::mem::swap(&mut mesh.gateway, &mut other);
    mesh.call("b", "a", "hi", &session).await.assert_refusal("loop_detected", "a -> b -> a");
    drop(stream);
    assert_eq!(mesh.ended("a", "b", &child).await["status"]["state"], "TASK_STATE_CANCELED");
}
