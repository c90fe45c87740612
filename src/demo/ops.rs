//! Asks for approval before it pretends to restart a service.

use serde_json::Map;

use super::{CardText, Input, Reply, is_separator};
use crate::turn::{Answer, Need, NeedKind};

pub static CARD: CardText = CardText {
    name: "ops-agent",
    description: "A rule-based demo agent that asks for your approval before it pretends to \
                  restart a service.",
    skill: "restart",
    examples: &["Restart the database"],
};

pub fn reply(input: &Input) -> Reply {
    if let Some((NeedKind::Approval { arguments, .. }, answer)) = &input.decision {
        let service = arguments.get("service").and_then(|name| name.as_str()).unwrap_or_default();
        return Reply::Text(match answer {
            Answer::Approved => format!("I have restarted {service}. Nothing real was touched."),
            _ => format!("I have left {service} running."),
        });
    }
    let words = input.text.split(is_separator).filter(|word| !word.is_empty());
    let mut object = words.skip_while(|word| !word.eq_ignore_ascii_case("restart")).skip(1);
    let Some(service) = object.find(|word| !["the", "my", "our"].contains(word)) else {
        return Reply::Help;
    };
    let arguments = Map::from_iter([("service".into(), service.into())]);
    Reply::Approval(Need::new(
        NeedKind::Approval { tool: "restart".into(), arguments },
        String::new(),
    ))
}
