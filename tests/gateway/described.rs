//! Checks the OpenAPI description and the configuration schema against what the binary does.
//! `tests/interop/` validates real replies and example files against them.

use std::collections::BTreeSet;
use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// Not a key or a value of anything, and not close enough to one to count as a typo.
const UNKNOWN: &str = "zzzzzzzz";

fn read_file(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn openapi() -> Value {
    serde_saphyr::from_str(&read_file("src/channels/openapi.yaml")).unwrap()
}

fn config_schema() -> Value {
    serde_json::from_str(&read_file("docs/config.schema.json")).unwrap()
}

fn keys(object: &Value) -> BTreeSet<String> {
    object.as_object().unwrap().keys().cloned().collect()
}

fn strings(array: &Value) -> BTreeSet<String> {
    array.as_array().unwrap().iter().map(|item| item.as_str().unwrap().into()).collect()
}

/// The words that a message lists between `intro` and the end of that line.
fn listed_after(intro: &str, message: &str) -> Option<BTreeSet<String>> {
    let list = message.split_once(intro)?.1.lines().next()?;
    let words = list.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c));
    let words = words.map(|word| word.trim_matches('.'));
    Some(words.filter(|word| !["", "and", "or"].contains(word)).map(String::from).collect())
}

#[tokio::test]
async fn the_description_is_served() {
    let (_agent, gateway) = pair("").await;
    assert_eq!(Reply::of(gateway.get("/openapi.json")).await.json()["paths"], openapi()["paths"]);
}

/// A unit test in `channels` checks that no other path is served.
#[tokio::test]
async fn each_path_serves_exactly_its_described_methods() {
    let (_agent, gateway) = pair("").await;
    for (path, operations) in openapi()["paths"].as_object().unwrap() {
        let mut described: BTreeSet<_> =
            keys(operations).iter().map(|method| method.to_uppercase()).collect();
        described.remove("PARAMETERS");
        for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            let request = gateway.http.request(method.clone(), format!("{}{path}", gateway.url));
            let reply = Reply::of(request).await;
            assert!(!reply.body.contains("There is no route"), "{method} {path}");
            assert_eq!(reply.status != 405, described.contains(method.as_str()), "{method} {path}");
            if reply.status == 405 {
                let allowed = reply.header("allow").split(',').filter(|method| *method != "HEAD");
                assert_eq!(described, allowed.map(String::from).collect(), "{path}");
            }
        }
    }
}

#[tokio::test]
async fn the_docs_list_exactly_the_served_error_codes() {
    let (_agent, gateway) = pair("").await;
    let served = Reply::of(gateway.get("/openapi.json")).await.json();
    let docs = read_file("docs/api.md");
    let table = docs.lines().skip_while(|line| !line.starts_with("| Status | `code` |"));
    let rows = table.skip(2).take_while(|line| line.starts_with('|'));
    let documented = rows.map(|row| row.split('`').nth(1).unwrap().into()).collect();
    assert_eq!(strings(&served["components"]["schemas"]["Code"]["enum"]), documented);
}

#[tokio::test]
async fn exactly_the_described_a2a_methods_are_served() {
    let (_agent, gateway) = pair("").await;
    let body = &openapi()["paths"]["/agents/{name}/a2a"]["post"]["requestBody"];
    let described =
        strings(&body["content"]["application/json"]["schema"]["properties"]["method"]["enum"]);
    let a2a_methods = "SendMessage SendStreamingMessage GetTask ListTasks CancelTask \
        SubscribeToTask CreateTaskPushNotificationConfig GetExtendedAgentCard message/send \
        message/stream tasks/get tasks/cancel tasks/resubscribe tasks/pushNotificationConfig/set \
        agent/getAuthenticatedExtendedCard tasks/send tasks/sendSubscribe";
    for method in a2a_methods.split(' ').chain(described.iter().map(String::as_str)) {
        let error = Reply::of(gateway.rpc("a", method, json!({}))).await.error();
        assert_eq!(error["code"] != -32601, described.contains(method), "{method}: {error}");
    }
}

#[tokio::test]
async fn a_wrong_parameter_is_refused_with_the_described_choices() {
    let (_agent, gateway) = pair("").await;
    let paths = &openapi()["paths"];
    let choices = |operation: &Value, name: &str| {
        let mut parameters = operation["parameters"].as_array().unwrap().iter();
        Some(strings(&parameters.find(|each| each["name"] == name).unwrap()["schema"]["enum"]))
    };
    let refusal = async |request| Reply::of(request).await.error()["message"].to_string();

    let path = format!("/v1/messages/{}/{UNKNOWN}", uuid::Uuid::nil());
    let message = refusal(gateway.post(&path, &json!({}))).await;
    let described = choices(&paths["/v1/messages/{id}/{action}"], "action");
    assert_eq!(listed_after("A message takes", &message), described, "{message}");

    let path = format!("/v1/responses/any/input_items?order={UNKNOWN}");
    let message = refusal(gateway.get(&path)).await;
    let described = choices(&paths["/v1/responses/{id}/input_items"]["get"], "order");
    assert_eq!(listed_after("expected", &message), described, "{message}");
}

#[tokio::test]
async fn each_described_session_source_occurs() {
    let (_agent, gateway) = pair("").await;
    let mut replies = Vec::new();
    for mut chat in [Chat::with("x-session-id", "s"), Chat::with("x-chat-id", "c"), Chat::default()]
    {
        let greeting = format!("hello {}", replies.len());
        replies.push(chat.say(&gateway, &greeting).await);
        let mut branch = chat.clone();
        replies.push(chat.say(&gateway, "again").await);
        replies.push(branch.say(&gateway, "something else").await);
    }
    let first = gateway.respond(json!({"input": "hi"})).await.json();
    replies
        .push(gateway.respond(json!({"input": "on", "previous_response_id": first["id"]})).await);

    let response = &openapi()["paths"]["/v1/chat/completions"]["post"]["responses"]["200"];
    let described = strings(&response["headers"]["X-Session-Source"]["schema"]["enum"]);
    assert_eq!(described, replies.iter().map(|reply| reply.source().into()).collect());
}

/// A valid configuration that has a section of every kind.
fn full_config() -> Value {
    let url = "http://agent.invalid";
    json!({
        "gateway": {
            "limits": {},
            "nats": {},
            "keys": [{"name": "k", "key": "secret"}],
            "oidc": [{"name": "i", "issuer": "https://issuer.invalid", "audience": "a"}],
            "tls": {"cert": "cert.pem", "key": "key.pem"},
        },
        "agents": [
            {
                "name": "hosted",
                "model": {"model_name": "m", "provider": {"type": "openai", "base_url": url}},
                "skills": [{"name": "s"}],
                "mcp_servers": [{"name": "m", "url": url}],
            },
            {
                "name": "remote",
                "url": url,
                "platform": {},
                "oauth": {"token_url": url, "client_id": "i", "client_secret": "s"},
            },
            {"name": "on-nats", "url": "nats://agent.invalid", "nats": {}},
            {"name": "on-aws", "url": url, "aws_sigv4": {"service": "s", "region": "r"}},
        ],
        "channels": [
            {"type": "chat"},
            {"type": "slack", "config": {}, "thread": {}, "channel_overrides": {"C1": {}}},
        ],
    })
}

/// Each section of the schema: its JSON pointer into `full_config`, and its definition.
fn schema_sections() -> Vec<(&'static str, Value)> {
    let pointer = |name: &str| match name {
        "gateway" => "/gateway",
        "limits" => "/gateway/limits",
        "gateway_nats" => "/gateway/nats",
        "nats" => "/agents/2/nats",
        "key" => "/gateway/keys/0",
        "issuer" => "/gateway/oidc/0",
        "tls" => "/gateway/tls",
        "agent" => "/agents/0",
        "model" => "/agents/0/model",
        "provider" => "/agents/0/model/provider",
        "skill" => "/agents/0/skills/0",
        "mcp_server" => "/agents/0/mcp_servers/0",
        "platform" => "/agents/1/platform",
        "oauth" => "/agents/1/oauth",
        "aws_sigv4" => "/agents/3/aws_sigv4",
        "chat_channel" => "/channels/0",
        "slack_channel" => "/channels/1",
        "slack_config" => "/channels/1/config",
        "slack_thread" => "/channels/1/thread",
        "slack_override" => "/channels/1/channel_overrides/C1",
        _ => panic!("add a section of the kind `{name}` to full_config"),
    };
    let schema = config_schema();
    let definitions = schema["$defs"].as_object().unwrap().iter();
    let sections = definitions.filter(|(_, definition)| definition["properties"].is_object());
    let sections = sections.map(|(name, definition)| (pointer(name), definition.clone()));
    sections.chain([("", schema.clone())]).collect()
}

/// Runs `check --offline` on `full_config` with one key set. Returns its success and its output.
fn check_with(pointer: &str, key: &str, value: Value) -> (bool, String) {
    let mut config = full_config();
    config.pointer_mut(pointer).unwrap()[key] = value;
    let dir = tempfile::tempdir().unwrap();
    write_certificate(dir.path());
    std::fs::write(dir.path().join("vystak.yaml"), config.to_string()).unwrap();
    let output = Gateway::command(dir.path()).args(["check", "--offline"]).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// The error or warning about an unknown key lists all the keys that its section accepts.
#[test]
fn each_section_accepts_exactly_the_keys_in_the_schema() {
    for (pointer, section) in schema_sections() {
        let (passed, output) = check_with(pointer, UNKNOWN, json!(1));
        let accepted = listed_after("the keys here are", &output);
        assert_eq!(accepted, Some(keys(&section["properties"])), "{pointer}: {output}");
        assert!(!(passed && section["additionalProperties"] == false), "{pointer}: {output}");
    }
}

#[test]
fn each_key_that_the_schema_requires_is_required() {
    assert!(check_with("/gateway", "console", json!(true)).0, "full_config is not valid");
    for (pointer, section) in schema_sections() {
        for key in section.get("required").map(strings).unwrap_or_default() {
            let (_, output) = check_with(pointer, &key, Value::Null);
            assert!(output.contains(&format!("`{key}` is missing")), "{pointer}/{key}: {output}");
        }
    }
}

/// The error about a wrong choice lists all the choices.
#[test]
fn each_key_accepts_exactly_the_choices_in_the_schema() {
    // The schema leaves these open: a Vystak project has other values for agents that Vystak runs.
    let open = [("/agents/0/model/provider", "type"), ("/agents/0/mcp_servers/0", "transport")];
    for (pointer, section) in schema_sections() {
        for (key, property) in section["properties"].as_object().unwrap() {
            let described = match property["$ref"].as_str() {
                _ if open.contains(&(pointer, key)) => continue,
                Some("#/$defs/flag") => Some(strings(&json!(["true", "false"]))),
                _ => property.pointer("/anyOf/0/enum").map(strings),
            };
            let (_, output) = check_with(pointer, key, json!(UNKNOWN));
            let accepted = listed_after("expected one of", &output);
            assert_eq!(accepted, described, "{pointer}/{key}: {output}");
        }
    }
}
