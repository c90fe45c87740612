//! The console's routes. The page itself is tested in a browser, in `tests/interop/console/`.

use crate::support::*;

#[tokio::test]
async fn it_can_be_turned_off_while_running() {
    let (agent, gateway) = pair_with("").await;
    let page = Reply::of(gateway.get("/")).await;
    assert_eq!((page.status, page.header("content-type")), (200, "text/html"));
    gateway.reconfigure(&config("console: false", &agent), "reloaded").await;
    for path in ["/", "/console/files/main.js", "/console/agents", "/console/activity"] {
        Reply::of(gateway.get(path)).await.assert_error(404, "not_found", "no route");
    }
}

#[tokio::test]
async fn with_no_keys_a_strange_host_name_learns_nothing() {
    let (_agent, gateway) = pair_with("cors_origins: ['https://ours.test']").await;
    let by = async |host| Reply::of(gateway.get("/console/agents").header("host", host)).await;
    by("theirs.test").await.assert_error(403, "route_denied", "cors_origins");
    assert_eq!((by("ours.test").await.status, by("localhost:1").await.status), (200, 200));
}

#[tokio::test]
async fn a_key_sees_its_own_turns_and_an_admin_sees_all_without_whole_session_ids() {
    let keys = "keys: [{name: a, key: a}, {name: b, key: b}, {name: ops, key: ops, admin: true}]";
    let (_agent, gateway) = pair_with(keys).await;
    let mut chat = Chat::of([user("earlier"), assistant("never said")]);
    chat.headers = vec![("authorization", "Bearer a".into()), ("x-request-id", "r1".into())];
    let reply = chat.say(&gateway, "secret").await;
    let echo = r#"raw data: {"error": {"code": -32603, "message": "no secret"}}"#;
    let failed = chat.say(&gateway, &format!("{echo}\n\n")).await;
    failed.assert_error(502, "agent_failed", "no secret");
    let get = async |path, key| Reply::of(gateway.get(path).bearer_auth(key)).await;
    assert_eq!(get("/console/turns/r1", "a").await.json()[0]["error"], "The agent failed");
    assert_eq!(get("/console/turns/r1", "b").await.body, "[]");
    get("/console/activity", "a").await.assert_error(403, "route_denied", "admin");
    get("/console/agents", "none").await.assert_error(401, "invalid_api_key", "not valid");
    let all = get("/console/activity", "ops").await;
    let first = &all.json()["turns"][1];
    assert!(first["session"] == reply.session()[..8] && first["fork"] == "unknown", "{first}");
    assert!(!all.body.contains("secret") && !all.body.contains(reply.session()));
}
