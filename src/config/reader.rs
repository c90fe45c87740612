//! Reads typed values out of a YAML tree, and says what is wrong and where.

use std::cell::RefCell;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use serde_json::Value as Json;

use super::Env;
use super::yaml::{Node, Pair, Tree};

/// Timers cannot be set arbitrarily far ahead.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// One reading of a configuration, and the warnings that it gave.
pub struct Reader<'a> {
    env: Env<'a>,
    pub warnings: RefCell<Vec<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(env: Env<'a>) -> Self {
        Self { env, warnings: RefCell::default() }
    }

    pub fn root(&'a self, node: &'a Node) -> Value<'a> {
        Value { reader: self, key: "the file", node }
    }
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    reader: &'a Reader<'a>,
    pub key: &'a str,
    node: &'a Node,
}

impl<'a> Value<'a> {
    pub fn error(self, message: impl Display) -> anyhow::Error {
        anyhow!("{}: {}: {message}", self.node.place, shown(self.key))
    }

    pub fn warn(self, message: impl Display) {
        self.reader.warnings.borrow_mut().push(self.error(message).to_string());
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.tree, Tree::Map(_))
    }

    /// A value in a map, whatever else that holds.
    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().ok()?.into_iter().find(|value| value.key == key)
    }

    /// A map as it is, or the entry of a top-level map that this names.
    pub fn or_named_in(self, top: &Section<'a>, map: &str) -> Result<Self> {
        if self.is_map() {
            return Ok(self);
        }
        let named = |name: &str| top.get(map)?.get(name);
        self.parse(|name| named(name).ok_or(format!("'{name}' is not in `{map}`")))
    }

    /// The text, with `${VAR}` expanded.
    pub fn text(self) -> Result<String> {
        expand(self.literal()?, self.reader.env).map_err(|why| self.error(why))
    }

    /// Text that reads as a number, `true` or `false` is one.
    pub fn json(self) -> Result<Json> {
        match &self.node.tree {
            Tree::Null => Ok(Json::Null),
            Tree::List(_) => self.list()?.into_iter().map(Self::json).collect(),
            Tree::Map(_) => {
                self.entries()?.into_iter().map(|entry| Ok((entry.key, entry.json()?))).collect()
            }
            _ => self.text().map(|text| match text.parse() {
                Ok(plain @ (Json::Number(_) | Json::Bool(_))) => plain,
                _ => text.into(),
            }),
        }
    }

    pub fn literal(self) -> Result<&'a str> {
        match &self.node.tree {
            Tree::Scalar(text) => Ok(text),
            Tree::OddNumber => {
                Err(self.error("YAML reads this as a number and changes it; put it in quotes"))
            }
            Tree::Null => Err(self.error("has no value")),
            _ => Err(self.error("expected one value, not a list or a map")),
        }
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
            time.filter(|time| !time.is_zero() && *time <= LONGEST)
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

    /// A relative path starts at the folder of the file that it stands in.
    pub fn path(self) -> Result<PathBuf> {
        Ok(self.node.place.file().with_file_name(self.text()?))
    }

    /// The folder of the file that it stands in.
    pub fn folder(self) -> PathBuf {
        self.node.place.file().with_file_name(".")
    }

    pub fn list(self) -> Result<Vec<Self>> {
        match &self.node.tree {
            Tree::List(nodes) => Ok(nodes.iter().map(|node| Self { node, ..self }).collect()),
            _ => Err(self.error("expected a list, with `- ` before each entry")),
        }
    }

    /// The entries of a map whose keys are the user's own. An empty value is no entry.
    pub fn entries(self) -> Result<Vec<Self>> {
        let set = self.pairs()?.iter().filter(|pair| !matches!(pair.value.tree, Tree::Null));
        Ok(set.map(|pair| Self { key: &pair.key, node: &pair.value, ..self }).collect())
    }

    /// A map whose keys are ours. A near miss of a `known` key is an error, as is any other key
    /// in a `strict` section. Elsewhere those are warnings, but for the keys that Vystak uses.
    pub fn section(self, sets: &[&Keys]) -> Result<Section<'a>> {
        let known: Vec<_> = sets.iter().flat_map(|keys| keys.known).copied().collect();
        for Pair { key, place, .. } in self.pairs()? {
            let is_vystaks = |keys: &&Keys| keys.vystak.split_whitespace().any(|each| each == key);
            if known.contains(&key.as_str()) || sets.iter().any(is_vystaks) {
                continue;
            }
            let unknown = format!("{place}: unknown key `{}`", shown(key));
            if let Some(meant) = near_miss(key, &known) {
                bail!("{unknown}; did you mean `{meant}`?");
            } else if sets.iter().all(|keys| keys.strict) {
                bail!("{unknown}; the keys here are {}", known.join(", "));
            }
            self.reader.warnings.borrow_mut().push(format!("{unknown} is ignored"));
        }
        Ok(Section { whole: self, entries: self.entries()? })
    }

    fn pairs(self) -> Result<&'a [Pair]> {
        match &self.node.tree {
            Tree::Map(pairs) => match pairs.iter().find(|pair| pair.key.contains(':')) {
                Some(pair) => bail!("{}: a space is missing after the colon", pair.place),
                None => Ok(pairs),
            },
            Tree::Null => Ok(&[]),
            _ => Err(self.error("expected a map of `key: value` lines")),
        }
    }
}

pub struct Keys {
    pub known: &'static [&'static str],
    /// Accepted and not read, with spaces between them.
    pub vystak: &'static str,
    pub strict: bool,
}

pub struct Section<'a> {
    pub whole: Value<'a>,
    entries: Vec<Value<'a>>,
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries.iter().find(|value| value.key == key).copied()
    }

    pub fn require(&self, key: &str) -> Result<Value<'a>> {
        self.get(key).ok_or_else(|| self.whole.error(format_args!("`{key}` is missing")))
    }

    pub fn list(&self, key: &str) -> Result<Vec<Value<'a>>> {
        self.get(key).map_or(Ok(Vec::new()), Value::list)
    }

    /// For a list that restricts: with its last entry commented out, it must not mean "anything".
    pub fn refuse_blank(&self, key: &str) -> Result<()> {
        match self.whole.pairs()?.iter().find(|pair| pair.key == key && self.get(key).is_none()) {
            Some(pair) => {
                bail!(
                    "{}: `{key}` is empty; remove it or fill it in. An empty list is `[]`",
                    pair.place
                )
            }
            None => Ok(()),
        }
    }

    /// Replaces a default if the key is there.
    pub fn set<T>(
        &self,
        key: &str,
        field: &mut T,
        read: impl FnOnce(Value<'a>) -> Result<T>,
    ) -> Result<()> {
        if let Some(value) = self.get(key) {
            *field = read(value)?;
        }
        Ok(())
    }
}

/// A slip such as `{key=secret}` or `{secret}` makes a secret a key, so only plain words are shown.
fn shown(key: &str) -> String {
    let word = key.split('=').next().unwrap_or_default();
    let plain = word.len() <= 24 && word.chars().all(|c| c.is_alphabetic() || "_- ".contains(c));
    format!("{}{}", if plain { word } else { "" }, if plain && word == key { "" } else { "…" })
}

fn near_miss(key: &str, known: &[&'static str]) -> Option<&'static str> {
    let key = key.to_lowercase();
    let distances = known.iter().map(|each| (strsim::osa_distance(&key, each), *each));
    let (distance, nearest) = distances.min()?;
    (distance <= if nearest.len() > 5 { 2 } else { 1 }).then_some(nearest)
}

/// Expands `${VAR}` and `${VAR:-default}`; `$${` stands for a plain `${`.
fn expand(mut text: &str, env: Env<'_>) -> Result<String, String> {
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
                env(name).filter(|set| !set.is_empty()).or(Some(default.into()))
            }
            // Vystak writes a variable of an MCP server as `${secret.NAME}`.
            None => env(inside.strip_prefix("secret.").unwrap_or(inside)),
        };
        expanded +=
            &value.ok_or_else(|| format!("the environment variable {inside} is not set"))?;
        text = after;
    }
    Ok(expanded + text)
}
