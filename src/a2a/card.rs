//! Agent cards of every version, and the interfaces that they list.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Dialect, vystak};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub name: String,
    pub description: Option<String>,
    capabilities: Option<Capabilities>,
    supported_interfaces: Option<Vec<DeclaredInterface>>,
    additional_interfaces: Option<Vec<DeclaredInterface>>,
    url: Option<String>,
    preferred_transport: Option<String>,
    protocol_version: Option<String>,
    /// The whole card, as the agent sent it.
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

/// An interface as the card declares it.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeclaredInterface {
    url: Option<String>,
    #[serde(alias = "transport")]
    protocol_binding: Option<String>,
    protocol_version: Option<String>,
    tenant: Option<String>,
}

/// An interface of the card whose dialect the gateway speaks.
#[derive(Debug, PartialEq)]
pub struct UsableInterface {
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

    /// Ignores a field of the wrong type, so that one bad skill does not spoil the card.
    pub fn skills(&self) -> Vec<Skill> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let skill = |skill: &Value| {
            let id = text(&skill["id"]).or(text(&skill["name"]))?;
            let examples = skill["examples"].as_array().into_iter().flatten();
            Some(Skill {
                name: text(&skill["name"]).unwrap_or(id.clone()),
                id,
                description: text(&skill["description"]).unwrap_or_default(),
                examples: examples.filter_map(text).collect(),
            })
        };
        self.json["skills"].as_array().into_iter().flatten().filter_map(skill).collect()
    }

    pub fn supports_streaming(&self) -> bool {
        self.capabilities.as_ref().is_some_and(|capabilities| capabilities.streaming == Some(true))
    }

    /// The interfaces that the gateway can use, in the card's order of preference.
    pub fn usable_interfaces(&self) -> Vec<UsableInterface> {
        if vystak::is_first_generation(&self.json) {
            let url = "/a2a".into();
            return vec![UsableInterface { dialect: Dialect::V01, url, tenant: None }];
        }
        let no_list = self.supported_interfaces.as_ref().is_none_or(Vec::is_empty);
        let top_level = (self.url.is_some() || no_list).then(|| DeclaredInterface {
            url: self.url.clone(),
            protocol_binding: self.preferred_transport.clone(),
            protocol_version: None,
            tenant: None,
        });
        let all = self.supported_interfaces.iter().flatten().chain(&top_level);
        let all = all.chain(self.additional_interfaces.iter().flatten());
        let mut usable: Vec<_> = all.filter_map(|declared| self.to_usable(declared)).collect();
        // Servers differ in how this binding carries files, so it comes last.
        usable.sort_by_key(|interface| interface.dialect == Dialect::V03Rest);
        usable
    }

    fn to_usable(&self, declared: &DeclaredInterface) -> Option<UsableInterface> {
        let binding =
            non_empty(&declared.protocol_binding).unwrap_or("JSONRPC").to_ascii_uppercase();
        // A card without a version is 0.1 or early 0.2. Assume 0.2; a refused call corrects that.
        let version = non_empty(&declared.protocol_version).or(non_empty(&self.protocol_version));
        let mut numbers = version.unwrap_or("0.3").trim_start_matches('v').split('.');
        let dialect = match (binding.as_str(), numbers.next()?, numbers.next()) {
            ("JSONRPC", "1", _) => Dialect::V1,
            ("HTTP+JSON", "1", _) => Dialect::V1Rest,
            ("HTTP+JSON", "0", _) => Dialect::V03Rest,
            ("JSONRPC", "0", Some("1")) => Dialect::V01,
            ("JSONRPC", "0", _) => Dialect::V03,
            _ => return None,
        };
        let url = declared.url.clone().unwrap_or_default();
        let tenant = non_empty(&declared.tenant).map(str::to_owned);
        Some(UsableInterface { dialect, url, tenant })
    }

    /// Whether the card shows which version of A2A the agent speaks.
    pub fn declares_version(&self) -> bool {
        self.protocol_version.is_some()
            || self.supported_interfaces.is_some()
            || vystak::is_first_generation(&self.json)
    }
}

/// ProtoJSON writers put an empty string for a field that is not set.
fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
