//! Google's Agent Development Kit. Each `working` message is a model message or a piece of one.

use serde_json::{Value, json};

use super::{NO_PROFILE, Profile, items};
use crate::a2a::hints::{Hints, Metadata};
use crate::a2a::question_form::{Asking, QuestionForm, Resume, approval, fit_to_schema, reply};
use crate::turn::{Answer, Need, NeedKind, Part, prose};

/// The functions that ADK calls on the user, not on a tool.
const CONFIRMATION: &str = "adk_request_confirmation";
const INPUT: &str = "adk_request_input";
const CREDENTIAL: &str = "adk_request_credential";

pub const PROFILE: Profile = Profile {
    name: "adk",
    matches_card: |card, _| {
        items(&card["skills"]).any(|it| it["name"] == "model" && it["tags"][0] == "llm")
    },
    read_metadata,
    read_data,
    questions: Some(&QuestionForm { name: "adk", read, write, keeps_text: true }),
    ..NO_PROFILE
};

fn read_data(data: &Value, hints: &mut Hints) {
    // The arguments of a call are streamed, and then the whole call is sent.
    let is_partial = data["willContinue"] == true || data["partialArgs"].is_array();
    let asks = [CONFIRMATION, INPUT, CREDENTIAL].iter().any(|name| data["name"] == *name);
    let error = data["response"]["error"].as_str().unwrap_or_default();
    let has_not_run = error.starts_with("This tool call requires confirmation");
    hints.is_noise |= hints.tool_kind.is_some() && (is_partial || asks || has_not_run);
}

fn read_metadata(metadata: &Metadata<'_>, hints: &mut Hints) {
    hints.is_answer |= metadata.has("adk_author");
    hints.is_thought |= metadata.is_true("adk_thought");
    metadata.copy("adk_type", &mut hints.tool_kind);
    metadata.copy("adk_event_id", &mut hints.model_message_id);
    hints.usage = hints.usage.or_else(|| metadata.usage("adk_usage_metadata"));
}

/// Each pending call is a part. Its result, under the same name and id, resumes the task.
fn read(asking: &Asking<'_>) -> Vec<(Need, Value)> {
    let calls = asking.data.iter().filter(|(_, metadata)| {
        metadata["adk_type"] == "function_call" && metadata["adk_is_long_running"] == true
    });
    let pending = |(call, _): &(Value, Value)| {
        let (need, detail) = need_of(call["name"].as_str()?, &with_integers(&call["args"]));
        Some((need, json!({"id": call["id"], "name": call["name"], "detail": detail})))
    };
    calls.filter_map(pending).collect()
}

/// The need, and what its answer depends on.
fn need_of(function: &str, args: &Value) -> (Need, Value) {
    match function {
        CONFIRMATION => {
            let (call, asked) = (&args["originalFunctionCall"], &args["toolConfirmation"]);
            let hint = asked["hint"].as_str().filter(|hint| !hint.contains("FunctionResponse"));
            let mut need = approval(&call["name"], &call["args"], hint.unwrap_or_default());
            if !asked["payload"].is_null() {
                let payload = prose::describe(&json!({"payload": asked["payload"]}));
                need.prompt = format!("{} A yes sends back:\n\n{payload}", need.prompt);
            }
            (need, asked["payload"].clone())
        }
        INPUT => {
            let schema = args.get("response_schema").unwrap_or(&args["responseSchema"]);
            let (choices, fields) = (&schema["enum"], &schema["properties"]);
            let question =
                json!({"message": args["message"], "choices": choices, "fields": fields});
            (reply(&question), schema.clone())
        }
        CREDENTIAL => {
            let uri = &args["authConfig"]["exchangedAuthCredential"]["oauth2"]["authUri"];
            let url = uri.as_str().and_then(prose::web_url_in);
            let (prompt, is_oauth) = match url {
                Some(_) => ("Then reply with the address that your browser ends at.", true),
                None => ("Reply with your key for it.", false),
            };
            (Need::new(NeedKind::SignIn { url }, prompt.into()), is_oauth.into())
        }
        tool => {
            let arguments = args.as_object().cloned().unwrap_or_default();
            let kind = NeedKind::ClientTool { tool: tool.into(), arguments };
            (Need::new(kind, String::new()), Value::Null)
        }
    }
}

/// Protobuf has turned every number into a float.
fn with_integers(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(with_integers).collect(),
        Value::Object(fields) => fields.iter().map(|(key, it)| (key, with_integers(it))).collect(),
        Value::Number(number) => {
            let integer = number.to_string().strip_suffix(".0").and_then(|it| it.parse().ok());
            Value::Number(integer.unwrap_or(number.clone()))
        }
        other => other.clone(),
    }
}

fn write(answers: &[(&Value, &Answer)]) -> Resume {
    let result = |(handle, answer): &(&Value, &Answer)| {
        let (detail, text) = (&handle["detail"], answer.text());
        let response = match (handle["name"].as_str().unwrap_or_default(), answer) {
            (CONFIRMATION, Answer::Approved) if detail.is_null() => json!({"confirmed": true}),
            (CONFIRMATION, Answer::Approved) => json!({"confirmed": true, "payload": detail}),
            (CONFIRMATION, _) => json!({"confirmed": false}),
            (CREDENTIAL, _) if *detail == true => {
                json!({"authType": "oauth2", "oauth2": {"authResponseUri": text.trim()}})
            }
            _ => match fit_to_schema(text, detail) {
                object @ Value::Object(_) => object,
                value => json!({ "result": value }),
            },
        };
        Part::Data(json!({"id": handle["id"], "name": handle["name"], "response": response}))
    };
    Resume::Parts(
        answers.iter().map(result).collect(),
        Some(json!({"adk_type": "function_response"})),
    )
}
