//! Reads typed values out of a YAML tree, and says what is wrong and where.

use std::cell::RefCell;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indexmap::IndexSet;
use serde_json::Value as Json;

use super::Env;
use super::yaml::{Content, MapEntry, Node};
use crate::digest::Digest;

/// Timers cannot be set arbitrarily far ahead.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

type ReadFn<'a, T> = fn(Value<'a>) -> Result<T>;

/// What all values of one configuration share: the environment, and the warnings so far.
pub struct ConfigReader<'a> {
    env: &'a Env<'a>,
    warnings: RefCell<Vec<String>>,
    unsupported: RefCell<IndexSet<String>>,
}

impl<'a> ConfigReader<'a> {
    pub fn new(env: &'a Env<'a>) -> Self {
        Self { env, warnings: RefCell::default(), unsupported: RefCell::default() }
    }

    pub fn take_warnings(&self) -> Vec<String> {
        let (mut warnings, unsupported) = (self.warnings.take(), self.unsupported.take());
        if !unsupported.is_empty() {
            let list = Vec::from_iter(unsupported).join(", ");
            warnings.push(format!("hosted agents run without these parts of the project: {list}"));
        }
        warnings
    }

    pub fn root(&'a self, node: &'a Node) -> Value<'a> {
        Value { reader: self, key: "the file", node }
    }
}

/// A YAML value and its key, which errors name.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    reader: &'a ConfigReader<'a>,
    pub key: &'a str,
    node: &'a Node,
}

impl<'a> Value<'a> {
    pub fn error(self, message: impl Display) -> anyhow::Error {
        anyhow!("{}: {}: {message}", self.node.position, redact_key(self.key))
    }

    pub fn warn(self, message: impl Display) {
        self.reader.warnings.borrow_mut().push(self.error(message).to_string());
    }

    /// Warns unless the same has been said of another value.
    pub fn warn_once(self, message: &str) {
        if !self.reader.warnings.borrow().iter().any(|warning| warning.ends_with(message)) {
            self.warn(message);
        }
    }

    /// Adds a feature of Vystak to the one warning that lists those which the gateway lacks.
    pub fn note_unsupported(self, feature: &str) {
        self.reader.unsupported.borrow_mut().insert(format!("`{feature}`"));
    }

    pub fn digest(self) -> Digest {
        self.node.digest()
    }

    pub fn env(self) -> &'a Env<'a> {
        self.reader.env
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.content, Content::Map(_))
    }

    /// Looks up a key of a map, without checking the map's other keys.
    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().ok()?.into_iter().find(|value| value.key == key)
    }

    /// This value if it is a map. Otherwise it is a name to look up in the top-level key `map`.
    pub fn inline_or_named(self, top: &Section<'a>, map: &str) -> Result<Self> {
        if self.is_map() {
            return Ok(self);
        }
        let named = |name: &str| top.get(map)?.get(name);
        self.parse(|name| named(name).ok_or(format!("'{name}' is not in `{map}`")))
    }

    /// The text, with `${VAR}` expanded.
    pub fn text(self) -> Result<String> {
        expand_variables(self.literal()?, self.reader.env).map_err(|why| self.error(why))
    }

    /// Converts to JSON.
    pub fn json(self) -> Result<Json> {
        match &self.node.content {
            Content::Null => Ok(Json::Null),
            Content::List(_) => self.list()?.into_iter().map(Self::json).collect(),
            Content::Map(_) => {
                self.entries()?.into_iter().map(|entry| Ok((entry.key, entry.json()?))).collect()
            }
            Content::NumberOrFlag(text) | Content::LossyNumber(text) => Ok(json_scalar(text)),
            // A variable has no type of its own, and must be quoted inside `{…}`.
            Content::Text(text) if text.contains("${") => Ok(json_scalar(&self.text()?)),
            // A count is a number even in quotes.
            Content::Text(text) if self.key.ends_with("_tokens") => Ok(json_scalar(text)),
            Content::Text(text) => Ok(text.as_str().into()),
        }
    }

    /// The text as written, with `${VAR}` not expanded.
    pub fn literal(self) -> Result<&'a str> {
        match &self.node.content {
            Content::Text(text) | Content::NumberOrFlag(text) => Ok(text),
            Content::LossyNumber(_) => {
                Err(self.error("YAML reads this as a number and changes it; put it in quotes"))
            }
            Content::Null => Err(self.error("has no value")),
            _ => Err(self.error("expected one value, not a list or a map")),
        }
    }

    /// Text for a model. `${VAR}` is not expanded, so that no secret reaches it.
    pub fn prompt(self) -> Result<String> {
        Ok(self.literal()?.trim().into())
    }

    pub fn parse<T, E: Display>(self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T> {
        parse(self.text()?.trim()).map_err(|why| self.error(why))
    }

    pub fn one_of<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        self.parse(|text| {
            let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            found.map(|(_, choice)| *choice).ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                format!("expected one of {}", names.join(", "))
            })
        })
    }

    pub fn flag(self) -> Result<bool> {
        self.one_of(&[("true", true), ("false", false)])
    }

    pub fn duration(self) -> Result<Duration> {
        self.parse(|text| {
            let time = humantime::parse_duration(text).ok();
            time.filter(|time| !time.is_zero() && *time <= MAX_DURATION)
                .ok_or("expected a time above zero with its unit, such as 500ms, 15s, 10m or 30d")
        })
    }

    pub fn size(self) -> Result<usize> {
        self.parse(|text| {
            let bytes = text.parse::<bytesize::ByteSize>().ok();
            let bytes = bytes.and_then(|bytes| usize::try_from(bytes.as_u64()).ok());
            bytes.filter(|bytes| *bytes > 0).ok_or("expected a size above zero, such as 32MiB")
        })
    }

    pub fn count(self) -> Result<usize> {
        self.parse(|text| {
            text.parse().map(NonZeroUsize::get).or(Err("expected a whole number above zero"))
        })
    }

    /// A relative path starts at the directory of the file that holds this value.
    /// The content of the file that the value names.
    pub fn file(self) -> Result<Vec<u8>> {
        let path = self.path()?;
        let unreadable = |why| self.error(format_args!("cannot read {}: {why}", path.display()));
        self.env().read(&path).map_err(unreadable)
    }

    pub fn path(self) -> Result<PathBuf> {
        Ok(self.node.position.file().with_file_name(self.text()?))
    }

    /// The directory of the file that holds this value.
    pub fn directory(self) -> PathBuf {
        self.node.position.file().with_file_name(".")
    }

    pub fn list(self) -> Result<Vec<Self>> {
        match &self.node.content {
            Content::List(nodes) => Ok(nodes.iter().map(|node| Self { node, ..self }).collect()),
            _ => Err(self.error("expected a list, with `- ` before each entry")),
        }
    }

    /// The entries of a map whose keys the user chooses. Entries with no value are skipped.
    pub fn entries(self) -> Result<Vec<Self>> {
        let mut entries = self.entries_with_nulls()?;
        entries.retain(|entry| !matches!(entry.node.content, Content::Null));
        Ok(entries)
    }

    pub fn entries_with_nulls(self) -> Result<Vec<Self>> {
        let entries = self.map_entries()?.iter();
        Ok(entries.map(|entry| Self { key: &entry.key, node: &entry.value, ..self }).collect())
    }

    /// A map with a fixed set of keys. A likely typo of one of them is always an error.
    pub fn section(self, allowed: &[&SectionKeys]) -> Result<Section<'a>> {
        let known: Vec<_> = allowed.iter().flat_map(|keys| keys.known.split_whitespace()).collect();
        for MapEntry { key, position, .. } in self.map_entries()? {
            let is_vystak_key =
                |keys: &&SectionKeys| keys.vystak.split_whitespace().any(|name| name == key);
            if known.contains(&key.as_str()) || allowed.iter().any(is_vystak_key) {
                continue;
            }
            let unknown = format!("{position}: unknown key `{}`", redact_key(key));
            let hint = format!("the keys here are {}", known.join(", "));
            if let Some(intended) = likely_typo_of(key, &known) {
                bail!("{unknown}; did you mean `{intended}`?");
            } else if allowed.iter().all(|keys| keys.strict) {
                bail!("{unknown}; {hint}");
            }
            self.reader.warnings.borrow_mut().push(format!("{unknown} is ignored; {hint}"));
        }
        Ok(Section { value: self, entries: self.entries()? })
    }

    fn map_entries(self) -> Result<&'a [MapEntry]> {
        // YAML reads `{a:b}` as a key with no value. With a value, `qwen3:8b` is a proper key.
        let lacks_space = |entry: &&MapEntry| {
            entry.key.contains(':') && matches!(entry.value.content, Content::Null)
        };
        match &self.node.content {
            Content::Map(entries) => match entries.iter().find(lacks_space) {
                Some(entry) => bail!("{}: a space is missing after the colon", entry.position),
                None => Ok(entries),
            },
            Content::Null => Ok(&[]),
            _ => Err(self.error("expected a map of `key: value` lines")),
        }
    }
}

/// The keys that a section may have. Each list is separated by spaces.
pub struct SectionKeys {
    pub known: &'static str,
    /// Keys that only Vystak uses. They are ignored without a warning.
    pub vystak: &'static str,
    /// Whether any other key is an error, rather than a warning.
    pub strict: bool,
}

impl SectionKeys {
    pub const fn strict(known: &'static str) -> Self {
        Self { known, vystak: "", strict: true }
    }
}

/// A map whose keys have been checked.
pub struct Section<'a> {
    pub value: Value<'a>,
    entries: Vec<Value<'a>>,
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.iter().find(|value| value.key == key).copied()
    }

    pub fn require(&self, key: &str) -> Result<Value<'a>> {
        self.get(key).ok_or_else(|| self.value.error(format_args!("`{key}` is missing")))
    }

    /// Reads each entry of the list at `key`. An absent list is empty.
    pub fn list<T>(&self, key: &str, read: impl FnMut(Value<'a>) -> Result<T>) -> Result<Vec<T>> {
        self.get(key).map_or(Ok(Vec::new()), Value::list)?.into_iter().map(read).collect()
    }

    /// Fails if the key has no value. An allowlist whose last entry is commented out would
    /// otherwise count as absent, and allow everything.
    pub fn reject_null(&self, key: &str) -> Result<()> {
        let written = self.value.map_entries()?.iter().find(|entry| entry.key == key);
        if let (Some(MapEntry { position, .. }), None) = (written, self.get(key)) {
            bail!("{position}: `{key}` is empty; remove it or fill it in. An empty list is `[]`");
        }
        Ok(())
    }

    pub fn get_or<T>(&self, key: &str, default: T, read: ReadFn<'a, T>) -> Result<T> {
        self.get(key).map_or(Ok(default), read)
    }

    /// Overwrites `field` if the key is present.
    pub fn set<T>(&self, key: &str, field: &mut T, read: ReadFn<'a, T>) -> Result<()> {
        if let Some(value) = self.get(key) {
            *field = read(value)?;
        }
        Ok(())
    }
}

/// The number or boolean that the text spells, or else the text.
pub fn json_scalar(text: &str) -> Json {
    match text.parse() {
        Ok(scalar @ (Json::Number(_) | Json::Bool(_))) => scalar,
        _ => text.into(),
    }
}

/// A typo such as `{key=secret}` turns a secret into a YAML key, so errors show only plain words.
fn redact_key(key: &str) -> String {
    let word = key.split('=').next().unwrap_or_default();
    let plain = word.len() <= 24 && word.chars().all(|c| c.is_alphabetic() || "_- ".contains(c));
    format!("{}{}", if plain { word } else { "" }, if plain && word == key { "" } else { "…" })
}

fn likely_typo_of(key: &str, known: &[&'static str]) -> Option<&'static str> {
    let key = key.to_lowercase();
    let distances = known.iter().map(|name| (strsim::osa_distance(&key, name), *name));
    let (distance, nearest) = distances.min()?;
    (distance <= if nearest.len() > 5 { 2 } else { 1 }).then_some(nearest)
}

/// Expands `${VAR}` and `${VAR:-default}`; `$${` stands for a plain `${`.
fn expand_variables(mut text: &str, env: &Env<'_>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = rest;
            continue;
        }
        let (inside, after) = rest.split_once('}').ok_or("a `${` has no closing `}`")?;
        let value = match inside.split_once(":-") {
            Some((name, default)) => {
                env.variable(name).filter(|value| !value.is_empty()).or(Some(default.into()))
            }
            // Vystak writes a variable of an MCP server as `${secret.NAME}`.
            None => env.variable(inside.strip_prefix("secret.").unwrap_or(inside)),
        };
        expanded +=
            &value.ok_or_else(|| format!("the environment variable {inside} is not set"))?;
        text = after;
    }
    Ok(expanded + text)
}
