//! A hosted agent's model, and the provider that serves it.

use anyhow::{Result, anyhow};
use reqwest::header::HeaderValue;
use serde_json::{Map, Value as Json};
use url::Url;

use super::agent::parse_url;
use super::reader::{Section, SectionKeys, Value, json_scalar};
use super::{Flags, Proxy};
use crate::digest::Digest;

const MODEL: SectionKeys =
    SectionKeys { known: "provider model_name parameters", vystak: "name api_keys", strict: true };
const PROVIDER: SectionKeys =
    SectionKeys { known: "type base_url api_key config proxy", vystak: "name", strict: true };
/// Vystak projects put the provider's address among the parameters.
const BASE_URL_PARAMETERS: [&str; 2] = ["base_url", "anthropic_api_url"];
/// Providers take text for these. Any other parameter that spells a number is sent as one.
const TEXT_PARAMETERS: [&str; 4] = ["stop", "user", "prompt_cache_key", "safety_identifier"];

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
    pub proxy: Option<Proxy>,
    pub name: String,
    /// Extra fields that are added to every request to the model. A null removes its field.
    pub parameters: Map<String, Json>,
}

impl ModelConfig {
    pub(super) fn read(value: Value<'_>, top: &Section<'_>, flags: &Flags) -> Result<Self> {
        let model = value.inline_or_named(top, "models")?.section(&[&MODEL])?;
        let provider = model.require("provider")?.inline_or_named(top, "providers")?;
        let provider = provider.section(&[&PROVIDER])?;
        let setting = |key| provider.get(key).or_else(|| provider.get("config")?.get(key));
        let apis = [("anthropic", ModelApi::Anthropic), ("openai", ModelApi::OpenAi)];
        let api = provider.require("type")?.one_of(&apis)?;
        let (public_url, key_variable, url_variable) = match api {
            ModelApi::Anthropic => {
                ("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_API_URL")
            }
            ModelApi::OpenAi => ("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
        };
        let (mut custom_url, mut parameters) = (setting("base_url"), Map::new());
        for entry in model.get_or("parameters", Vec::new(), Value::entries_with_nulls)? {
            let value = match entry.json()? {
                value if BASE_URL_PARAMETERS.contains(&entry.key) => {
                    custom_url = if value.is_null() { custom_url } else { Some(entry) };
                    continue;
                }
                // Anthropic requires this field.
                Json::Null if entry.key == "max_tokens" && api == ModelApi::Anthropic => continue,
                Json::String(text) if !TEXT_PARAMETERS.contains(&entry.key) => json_scalar(&text),
                value => value,
            };
            parameters.insert(entry.key.into(), value);
        }
        let api_key = setting("api_key").map(Value::text).transpose()?;
        let api_key = api_key.or_else(|| value.env().variable(key_variable));
        let api_key = api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        if api_key.as_deref().is_some_and(|key| HeaderValue::from_str(key).is_err()) {
            return Err(provider.value.error("the API key has characters that no header can hold"));
        }
        // Vystak's agents read this variable, and the project's key is meant for that address.
        let url_from_env = value.env().variable(url_variable);
        let url_from_env = url_from_env.filter(|url| flags.host_all && !url.trim().is_empty());
        let base_url = match (custom_url, url_from_env) {
            (Some(custom_url), _) => custom_url.parse(parse_url)?,
            (_, Some(url)) => parse_url(&url).map_err(|why| anyhow!("{url_variable}: {why}"))?,
            _ if api_key.is_some() => public_url.parse()?,
            _ => {
                let why = format_args!("there is no API key; set {key_variable}, or add `api_key`");
                return Err(provider.value.error(why));
            }
        };
        let proxy = setting("proxy").map(Proxy::read).transpose()?;
        Ok(Self {
            api,
            base_url,
            api_key,
            proxy,
            name: model.require("model_name")?.text()?,
            parameters,
        })
    }

    /// Leaves out the key, and the parts of the URL that may hold one.
    pub(super) fn digest(&self) -> Digest {
        let (api, origin) =
            (format!("{:?}", self.api), self.base_url.origin().ascii_serialization());
        let parameters = Json::from(self.parameters.clone()).to_string();
        Digest::of([&api, &origin, self.base_url.path(), &self.name, &parameters])
    }
}
