//! A person's token reaches the agents with `user_token`, and nothing else.

use std::collections::HashMap;

use axum::routing::post;
use axum::{Json, Router};

use super::*;
use crate::support::model::{Model, Step};

fn authorization(agent: &Agent) -> Option<String> {
    Some(agent.last().headers.get("authorization")?.to_str().unwrap().to_owned())
}

#[tokio::test]
async fn a_token_is_forwarded_to_its_agent_alone_and_is_never_stored_logged_or_shown() {
    let steps = vec![Step::Call(vec![("ask_b", json!({"question": "hi"}))]), Step::Say("Done.")];
    let (model, issuer) = (Model::start("openai", steps).await, Issuer::start().await);
    let agent = Agent::start(Kind::default()).await;
    let gateway = Gateway::serve(&format!(
        "gateway: {{keys: [{{name: ui, key: ui}}], oidc: [{}]}}\n{}\
         - {{name: b, url: '{2}', user_token: forward, headers: {{Authorization: Own}}}}\n\
         - {{name: c, url: '{2}'}}\n",
        issuer.entry(""),
        model.config("subagents: [b]"),
        agent.url
    ));
    let [ann] = tokens_of(&issuer, ["ann"]);
    let (bearer, signature) = (format!("Bearer {ann}"), ann.rsplit('.').next().unwrap());
    let ask = async |secret, model: &str| {
        Chat { model: model.into(), ..chat_as(secret) }.say(&gateway, "hi").await
    };
    for (secret, model, got) in [
        (&*ann, "b", Some(&*bearer)),
        (&ann, "c", None),
        (&ann, "a", Some(&bearer)),
        ("ui", "b", Some("Own")),
    ] {
        ask(secret, model).await.text();
        assert_eq!(authorization(&agent).as_deref(), got, "{model}");
    }

    let background = json!({"model": "b", "input": "hold", "background": true});
    Reply::of(gateway.post("/v1/responses", &background).bearer_auth(&ann)).await;
    agent.wait_for_calls(5).await;
    let status = json!({"state": "auth-required", "message": {"role": "agent", "parts": [{"text": bearer}]}});
    let event = json!({"jsonrpc": "2.0", "id": 1, "result": {"taskId": "t", "status": status}});
    let quoting = Chat { model: "b".into(), ..chat_as(&ann) }
        .say(&gateway, &format!("raw data: {event}\n\n"))
        .await;
    assert_eq!(quoting.text(), "Bearer [hidden]");
    agent.demand("Another");
    let refused = with(Chat { model: "b".into(), ..chat_as(&ann) }, "idempotency-key", "k")
        .say(&gateway, "hi")
        .await;
    assert_eq!(refused.status, 502);
    gateway.logs("[hidden]").await;
    let files = walkdir::WalkDir::new(gateway.dir.path()).into_iter().flatten();
    let mut texts = Vec::from_iter(files.filter_map(|file| std::fs::read(file.path()).ok()));
    texts.extend([refused.body.into(), json!(model.requests()).to_string().into()]);
    assert!(texts.iter().all(|text| memchr::memmem::find(text, signature.as_bytes()).is_none()));
}

#[tokio::test]
async fn a_token_is_exchanged_for_each_person_and_a_refusal_stops_the_turn() {
    let (issuer, agent) = (Issuer::start().await, Agent::start(Kind::default()).await);
    let [ann, bob, eve] = tokens_of(&issuer, ["ann", "bob", "eve"]);
    let names = HashMap::from([(ann.clone(), "ann"), (bob.clone(), "bob")]);
    let exchange = async move |body: String| {
        let form: HashMap<_, _> = url::form_urlencoded::parse(body.as_bytes()).collect();
        let name = match &*form["grant_type"] {
            "urn:ietf:params:oauth:grant-type:token-exchange" => names.get(&*form["subject_token"]),
            _ => Some(&"gateway"),
        };
        Json(json!({"access_token": name.map(|name| format!("{name}-for-{}", form["audience"]))}))
    };
    let url = serve(Router::new().route("/", post(exchange))).await;
    let oauth = format!("{{token_url: '{url}', client_id: i, client_secret: s, audience: crm}}");
    let gateway = Gateway::serve(&format!(
        "gateway: {{keys: [{{name: ui, key: ui}}], oidc: [{}]}}\n\
         agents: [{{name: a, url: '{}', user_token: exchange, oauth: {oauth}}}]",
        issuer.entry(""),
        agent.url
    ));
    for (secret, name) in [(&*ann, "ann"), (&bob, "bob"), (&ann, "ann"), ("ui", "gateway")] {
        chat_as(secret).say(&gateway, "hi").await.text();
        assert_eq!(authorization(&agent), Some(format!("Bearer {name}-for-crm")));
    }
    chat_as(&eve).say(&gateway, "hi").await.assert_error(502, "agent_unreachable", "exchange");
    let message = gateway.post("/v1/messages", &json!({"to": "agent:a", "body": "hi"}));
    Reply::of(message.bearer_auth(&eve)).await;
    let replies = Reply::of(gateway.get("/v1/messages?wait=20").bearer_auth(&eve)).await;
    assert!(replies.body.contains("needs the person's token"), "{}", replies.body);
    assert_eq!(agent.calls().len(), 4);
}
