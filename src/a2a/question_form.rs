//! The forms in which agents ask for an approval or an answer, and in which they take it.
//!
//! A2A has no form for this, so each framework has its own, in its profile. The gateway's own A2A
//! endpoint has the one in this file.

use serde::Deserialize;
use serde_json::{Value, json};

use super::profiles::{PROFILES, items};
use crate::turn::{Answer, Need, NeedKind, Part};

/// A status that asks.
pub struct Asking<'a> {
    pub text: &'a str,
    /// Each data part with its metadata, including those of artifacts that belong to the question.
    pub data: &'a [(Value, Value)],
    /// Of the event and its message.
    pub metadata: &'a Value,
}

#[derive(Debug)]
pub struct QuestionForm {
    /// It is stored with the question, so it must not change.
    pub name: &'static str,
    /// Each need with a handle, which holds what `write` must know of it. None for another form.
    pub read: fn(&Asking<'_>) -> Vec<(Need, Value)>,
    pub write: fn(&[(&Value, &Answer)]) -> Resume,
    /// The status's text is what the model has said, and not a dump of the question.
    pub keeps_text: bool,
}

/// How answers go to an agent.
pub enum Resume {
    /// As the only parts of a message, each with this metadata.
    Parts(Vec<Part>, Option<Value>),
    /// As a message with this text, and with this value under the extension's URI in its metadata.
    Extension { uri: &'static str, text: String, value: Value },
    /// Outside A2A, with these parameters.
    VystakRoute(Value),
}

impl Resume {
    pub fn data(data: impl IntoIterator<Item = Value>) -> Self {
        Self::Parts(data.into_iter().map(Part::Data).collect(), None)
    }
}

pub fn forms() -> impl Iterator<Item = &'static QuestionForm> {
    PROFILES.into_iter().filter_map(|profile| profile.questions).chain([&GATEWAY_FORM])
}

pub fn approval(tool: &Value, arguments: &Value, hint: &str) -> Need {
    let tool = tool.as_str().unwrap_or("unknown").into();
    let arguments = match arguments {
        Value::Object(fields) => fields.clone(),
        Value::Null => Default::default(),
        other => [("input".to_owned(), other.clone())].into_iter().collect(),
    };
    Need::new(NeedKind::Approval { tool, arguments }, crate::turn::prose::literal(hint))
}

pub fn reply(question: &Value) -> Need {
    Need::new(NeedKind::Reply, crate::turn::prose::describe(question))
}

/// What was typed, as a value of the JSON schema where that is plain to see.
pub fn fit_to_schema(text: &str, schema: &Value) -> Value {
    let kind = schema["type"].as_str().unwrap_or("string").to_lowercase();
    let properties = Vec::from_iter(schema["properties"].as_object().into_iter().flatten());
    let parsed = text.parse::<Value>().ok();
    match (&*kind, &properties[..]) {
        ("string", _) => text.into(),
        ("boolean", _) => (crate::turn::yes_or_no(text) == Some(true)).into(),
        ("object", [(name, only)]) if !parsed.as_ref().is_some_and(Value::is_object) => {
            json!({*name: fit_to_schema(text, only)})
        }
        _ => parsed.unwrap_or_else(|| text.into()),
    }
}

const GATEWAY_FORM: QuestionForm = QuestionForm {
    name: "gateway",
    read: |asking| {
        let need = |json| Need::deserialize(json).ok().filter(|need| !need.id.is_empty());
        let with_handle = |need: Need| (Need::new(need.kind, need.prompt), need.id.into());
        items(&asking.metadata["needs"]).filter_map(need).map(with_handle).collect()
    },
    write: |answers| {
        let answers = answers.iter().map(|(id, answer)| match answer {
            Answer::Approved => json!({"id": id, "approved": true}),
            Answer::Refused(reason) => json!({"id": id, "approved": false, "text": reason}),
            Answer::Text(text) => json!({"id": id, "text": text}),
        });
        Resume::data([json!({"answers": Value::from_iter(answers)})])
    },
    keeps_text: false,
};

/// The answers, by need id, in a message that is in the gateway's own form.
pub fn answers_in(parts: &[Part]) -> Option<Vec<(String, Answer)>> {
    let [Part::Data(data)] = parts else { return None };
    let answer = |json: &Value| {
        let text = json["text"].as_str().map(str::to_owned);
        let answer = match json["approved"].as_bool() {
            Some(true) => Answer::Approved,
            Some(false) => Answer::Refused(text.unwrap_or("no".into())),
            None => Answer::Text(text?),
        };
        Some((json["id"].as_str()?.to_owned(), answer))
    };
    data["answers"].as_array().filter(|all| !all.is_empty())?.iter().map(answer).collect()
}
