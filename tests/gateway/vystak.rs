//! In place of Vystak's chat channel.

use serde_json::json;

use crate::support::*;

/// A Vystak agent of the first generation, and one of the later ones.
async fn generations() -> (Agent, Agent) {
    let agent = |version, card| {
        Agent::start(Kind { version, card: Some(card), path: "/a2a", streams: true })
    };
    let first = json!({"protocolVersion": null, "url": "http://localhost:8000", "models": ["vystak/first"]});
    let entry = json!({"url": "http://localhost:8000/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "0.3.0"});
    let later =
        json!({"protocolVersion": "0.3.0", "version": "1.0.0", "supportedInterfaces": [entry]});
    (agent("0.1", first).await, agent("0.3", later).await)
}

#[tokio::test]
async fn vystak_agents_are_known_by_their_route_or_their_card() {
    let (first, later) = generations().await;
    let routes = json!({"first": first.url, "later": {"canonical": "later.agents.default", "address": format!("{}/a2a", later.url)}});
    let by_route = Gateway::start_in(
        tempfile::tempdir().unwrap(),
        &["serve"],
        &[("VYSTAK_ROUTES_JSON", &routes.to_string())],
    );
    let by_card =
        Gateway::start(&["serve", "--agent", &format!("first={},later={}", first.url, later.url)]);
    for gateway in [by_route, by_card] {
        for (model, agent, history) in [
            ("first", &first, vec![]),
            ("later", &later, vec!["user: one", "assistant: echo: one"]),
        ] {
            let mut chat = Chat { model: model.into(), stream: true, ..Chat::default() };
            chat.say(&gateway, "one").await;
            let reply = chat.say(&gateway, "tokens").await;
            assert_eq!(agent.last().history(), history, "{model}");
            assert_eq!(
                (&*reply.text(), &*reply.field("reasoning_content"), reply.frames().len()),
                ("haha", "", 3)
            );
        }
        assert!(!Reply::of(gateway.get("/v1/models")).await.body.contains("A scripted agent."));
    }
}

#[tokio::test]
async fn equal_names_are_told_apart_by_namespace_and_hidden_agents_stay_hidden() {
    let (one, two) = (Agent::start(Kind::default()).await, Agent::start(Kind::default()).await);
    let gateway = Gateway::serve(&format!(
        "platforms: {{p: {{namespace: prod}}}}
agents: [{{name: a, url: '{0}'}}, {{name: a, platform: p, url: '{1}'}}, {{name: hidden, url: '{0}'}}]
channels: [{{type: chat, agents: [a.agents.default, a.agents.prod], default_agent: a.agents.prod}}]",
        one.url, two.url
    ));
    let choices = "Use one of: vystak/a.agents.default, vystak/a.agents.prod.";
    gateway.ask("vystak/a", "hi", false).await.assert_error(400, "invalid_request", choices);
    gateway.ask("hidden", "hi", false).await.assert_error(404, "model_not_found", choices);
    for model in ["vystak/a.agents.prod", "vystak/"] {
        gateway.ask(model, "hi", false).await.text();
    }
    assert_eq!((one.calls().len(), two.calls().len()), (0, 2));
}
