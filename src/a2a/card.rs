//! Agent cards of every version, and the ways in that they offer.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Dialect;

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub name: String,
    pub description: Option<String>,
    version: Option<Value>,
    capabilities: Option<Capabilities>,
    supported_interfaces: Option<Vec<Entry>>,
    additional_interfaces: Option<Vec<Entry>>,
    url: Option<String>,
    preferred_transport: Option<String>,
    protocol_version: Option<String>,
    /// Only the first Vystak agents have this.
    models: Option<Value>,
    /// All of it, as the agent sent it.
    #[serde(skip)]
    pub json: Value,
}

#[derive(Clone, Debug, Serialize)]
pub struct Skill {
    pub id: String,
    pub name: String,
    pub description: String,
    pub examples: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Capabilities {
    streaming: Option<bool>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    url: Option<String>,
    #[serde(alias = "transport")]
    protocol_binding: Option<String>,
    protocol_version: Option<String>,
    tenant: Option<String>,
}

/// A way in that the gateway can speak.
#[derive(Debug, PartialEq)]
pub struct Offer {
    pub dialect: Dialect,
    pub url: String,
    pub tenant: Option<String>,
}

impl Card {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let json = serde_json::from_slice(body).ok()?;
        let card = Self::deserialize(&json).ok()?;
        Some(Self { json, ..card })
    }

    /// A field of the wrong type is left out: it is no reason to refuse the card.
    pub fn skills(&self) -> Vec<Skill> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let skill = |skill: &Value| {
            let id = text(&skill["id"]).or(text(&skill["name"]))?;
            Some(Skill {
                name: text(&skill["name"]).unwrap_or(id.clone()),
                id,
                description: text(&skill["description"]).unwrap_or_default(),
                examples: skill["examples"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(text)
                    .collect(),
            })
        };
        self.json["skills"].as_array().into_iter().flatten().filter_map(skill).collect()
    }

    pub fn streams(&self) -> bool {
        self.capabilities.as_ref().is_some_and(|can| can.streaming == Some(true))
    }

    /// In the card's order of preference.
    pub fn offers(&self) -> Vec<Offer> {
        if self.is_first_vystak() {
            return vec![Offer { dialect: Dialect::V01, url: "/a2a".into(), tenant: None }];
        }
        let lists_none = self.supported_interfaces.as_ref().is_none_or(Vec::is_empty);
        let main = (self.url.is_some() || lists_none).then(|| Entry {
            url: self.url.clone(),
            protocol_binding: self.preferred_transport.clone(),
            protocol_version: None,
            tenant: None,
        });
        let entries = self.supported_interfaces.iter().flatten();
        let entries = entries.chain(&main).chain(self.additional_interfaces.iter().flatten());
        entries.filter_map(|entry| self.offer(entry)).collect()
    }

    fn offer(&self, entry: &Entry) -> Option<Offer> {
        let binding = given(&entry.protocol_binding).unwrap_or("JSONRPC").to_ascii_uppercase();
        // Without a version it is 0.1 or early 0.2, and only a call tells which.
        let version = given(&entry.protocol_version).or(given(&self.protocol_version));
        let mut numbers = version.unwrap_or("0.3").trim_start_matches('v').split('.');
        let dialect = match (binding.as_str(), numbers.next()?, numbers.next()) {
            ("JSONRPC", "1", _) => Dialect::V1,
            ("HTTP+JSON", "1", _) => Dialect::V1Rest,
            ("JSONRPC", "0", Some("1")) => Dialect::V01,
            ("JSONRPC", "0", _) => Dialect::V03,
            _ => return None,
        };
        let url = entry.url.clone().unwrap_or_default();
        Some(Offer { dialect, url, tenant: given(&entry.tenant).map(str::to_owned) })
    }

    /// Whether the card says which A2A it speaks.
    pub fn has_version(&self) -> bool {
        self.protocol_version.is_some()
            || self.supported_interfaces.is_some()
            || self.is_first_vystak()
    }

    /// Later Vystak agents put the 1.x SDK's card at the `old_path`, which that SDK does not use.
    pub fn is_vystak(&self, old_path: bool) -> bool {
        let later = self.supported_interfaces.is_some()
            && self.protocol_version.as_deref() == Some("0.3.0")
            && self.version.as_ref().is_some_and(|version| version == "1.0.0")
            && self.url.as_ref().is_some_and(|url| url.ends_with("/a2a"));
        self.is_first_vystak() || later && old_path
    }

    fn is_first_vystak(&self) -> bool {
        let model = self.models.as_ref().and_then(|models| models[0].as_str());
        self.protocol_version.is_none() && model.is_some_and(|model| model.starts_with("vystak/"))
    }
}

/// ProtoJSON writers put an empty string for a field that is not set.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
