//! A hosted agent's model, and the provider that serves it.

use anyhow::Result;
use reqwest::header::HeaderValue;
use serde_json::Map;
use url::Url;

use super::agent::parse_url;
use super::reader::{Section, SectionKeys, Value};

const MODEL: SectionKeys =
    SectionKeys { known: "provider model_name parameters", vystak: "name", strict: true };
const PROVIDER: SectionKeys =
    SectionKeys { known: "type base_url api_key config", vystak: "name", strict: true };
/// Vystak projects put the provider's address among the parameters.
const BASE_URL_PARAMETERS: [&str; 2] = ["base_url", "anthropic_api_url"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelApi {
    Anthropic,
    OpenAi,
}

#[derive(Clone, PartialEq)]
pub struct ModelConfig {
    pub api: ModelApi,
    pub base_url: Url,
    pub api_key: Option<String>,
    pub name: String,
    /// Extra fields that are added to every request to the model.
    pub parameters: Map<String, serde_json::Value>,
}

impl ModelConfig {
    pub(super) fn read(value: Value<'_>, top: &Section<'_>) -> Result<Self> {
        let model = value.inline_or_named(top, "models")?.section(&[&MODEL])?;
        let provider = model.require("provider")?.inline_or_named(top, "providers")?;
        let provider = provider.section(&[&PROVIDER])?;
        let setting = |key| provider.get(key).or_else(|| provider.get("config")?.get(key));
        let (api, public_url, key_variable) = provider.require("type")?.one_of(&[
            ("anthropic", (ModelApi::Anthropic, "https://api.anthropic.com", "ANTHROPIC_API_KEY")),
            ("openai", (ModelApi::OpenAi, "https://api.openai.com/v1", "OPENAI_API_KEY")),
        ])?;
        let (mut custom_url, mut parameters) = (setting("base_url"), Map::new());
        for entry in model.get_or("parameters", Vec::new(), Value::entries)? {
            if BASE_URL_PARAMETERS.contains(&entry.key) {
                custom_url = Some(entry);
            } else {
                parameters.insert(entry.key.into(), entry.json()?);
            }
        }
        let api_key = setting("api_key").map(Value::text).transpose()?;
        let api_key = api_key.or_else(|| value.env().variable(key_variable));
        let api_key = api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        if api_key.as_deref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(provider.value.error("the API key has characters that no header can hold"));
        }
        let base_url = match custom_url {
            Some(custom_url) => custom_url.parse(parse_url)?,
            None if api_key.is_some() => public_url.parse()?,
            None => {
                let why = format_args!("there is no API key; set {key_variable}, or add `api_key`");
                return Err(provider.value.error(why));
            }
        };
        Ok(Self { api, base_url, api_key, name: model.require("model_name")?.text()?, parameters })
    }
}
