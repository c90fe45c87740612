//! A guarded question as a form for the person, and the filled form as its answers.

use serde_json::{Map, Value, json};

use crate::turn::{Answer, Need, NeedKind, Part, Question};

/// Whether a client with these capabilities shows forms. Naming no mode means that it does.
pub fn is_supported(capabilities: &Value) -> bool {
    let modes = capabilities["elicitation"].as_object();
    modes.is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url"))
}

/// The question without its last paragraph, which says how to answer in a chat.
pub fn message(question: &Question) -> String {
    let text = Vec::from_iter(question.prompt.iter().filter_map(Part::as_text)).join("\n\n");
    text.rsplit_once("\n\n").map_or(&*text, |(asked, _)| asked).into()
}

/// The form has a field for each need, named by its id.
pub fn request(question: &Question) -> Value {
    let field = |need: &Need| {
        let number = need.number.map(|number| format!(" ({number})")).unwrap_or_default();
        let schema = match need.kind {
            NeedKind::Approval { .. } => {
                json!({"type": "boolean", "title": format!("Allow it{number}"), "default": false})
            }
            _ => json!({"type": "string", "title": format!("Your reply{number}")}),
        };
        (need.id.clone(), schema)
    };
    let fields = Map::from_iter(question.needs.iter().map(field));
    let schema =
        json!({"type": "object", "required": Vec::from_iter(fields.keys()), "properties": fields});
    let params = json!({"mode": "form", "message": message(question), "requestedSchema": schema});
    json!({"method": "elicitation/create", "params": params})
}

/// Accepting the form is not enough to approve, since some clients do that by themselves.
pub fn answer(result: &Value, need_id: &str) -> Answer {
    match &result["content"][need_id] {
        Value::Bool(true) if result["action"] == "accept" => Answer::Approved,
        Value::String(text) if result["action"] == "accept" => Answer::Text(text.clone()),
        _ => Answer::Refused("no".into()),
    }
}
