//! The card that the gateway serves for an agent.

use serde_json::{Value, json};

use super::Skill;

#[derive(Default)]
pub struct ServedCard<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub skills: &'a [Skill],
    pub url: &'a str,
    pub needs_key: bool,
    pub has_rest: bool,
    pub has_push: bool,
}

impl ServedCard<'_> {
    /// With the fields of A2A 1.0 alone.
    pub fn for_v1(&self) -> Value {
        let interfaces = [("JSONRPC", "1.0"), ("JSONRPC", "0.3")].into_iter();
        let interfaces = interfaces.chain(self.has_rest.then_some(("HTTP+JSON", "1.0")));
        let interface = |(binding, version)| json!({"url": self.url, "protocolBinding": binding, "protocolVersion": version});
        let mut card = json!({
            "name": self.name,
            "description": self.description,
            "version": env!("CARGO_PKG_VERSION"),
            "supportedInterfaces": Value::from_iter(interfaces.map(interface)),
            "capabilities": {"streaming": true, "pushNotifications": self.has_push},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": self.skills,
        });
        for skill in card["skills"].as_array_mut().into_iter().flatten() {
            skill["tags"] = json!([skill["id"]]);
        }
        if self.needs_key {
            card["securitySchemes"] =
                json!({"key": {"httpAuthSecurityScheme": {"scheme": "bearer"}}});
            card["securityRequirements"] = json!([{"schemes": {"key": {"list": []}}}]);
        }
        card
    }

    /// With those of 0.3 too, for a client that has not said which version it speaks.
    pub fn for_any_version(&self) -> Value {
        let mut card = self.for_v1();
        card["url"] = self.url.into();
        card["preferredTransport"] = "JSONRPC".into();
        card["protocolVersion"] = "0.3.0".into();
        if self.needs_key {
            let scheme = &mut card["securitySchemes"]["key"];
            (scheme["type"], scheme["scheme"]) = ("http".into(), "bearer".into());
            card["security"] = json!([{"key": []}]);
        }
        card
    }
}
