//! YAML as a tree that knows where each key stands. Errors name a place and never show a snippet,
//! since a nearby line may hold a secret.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::io::Read;

use anyhow::{Result, anyhow};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use super::Env;

pub type Node = Spanned<Yaml>;

pub enum Yaml {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<(Spanned<String>, Node)>),
}

/// One file, and the warnings that reading it gave.
pub struct Document<'a> {
    name: &'a str,
    root: Node,
    env: Env<'a>,
    pub warnings: RefCell<Vec<String>>,
}

impl<'a> Document<'a> {
    pub fn parse(name: &'a str, file: impl Read, env: Env<'a>) -> Result<Self> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
        };
        let root = serde_saphyr::from_reader_with_options(file, options)
            .map_err(|error| anyhow!("{name}: {error}"))?;
        Ok(Self { name, root, env, warnings: RefCell::default() })
    }

    pub fn root(&self) -> Value<'_> {
        Value { document: self, key: "the file", node: &self.root }
    }

    fn at(&self, place: Location, message: impl Display) -> String {
        format!("{}:{}:{}: {message}", self.name, place.line(), place.column())
    }
}

/// A value, with the key that it stands under.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document<'a>,
    pub key: &'a str,
    node: &'a Node,
}

impl<'a> Value<'a> {
    pub fn error(self, message: impl Display) -> anyhow::Error {
        let message = format_args!("{}: {message}", self.key);
        anyhow!(self.document.at(self.node.referenced, message))
    }

    /// The text, with `${VAR}` expanded.
    pub fn text(self) -> Result<String> {
        match &self.node.value {
            Yaml::Scalar(text) => expand(text, self.document.env).map_err(|why| self.error(why)),
            Yaml::Null => Err(self.error("has no value")),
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

    pub fn list(self) -> Result<Vec<Self>> {
        match &self.node.value {
            Yaml::List(nodes) => Ok(nodes.iter().map(|node| Self { node, ..self }).collect()),
            _ => Err(self.error("expected a list, with `- ` before each entry")),
        }
    }

    /// The entries of a map whose keys are the user's own. An empty value is no entry.
    pub fn entries(self) -> Result<Vec<Self>> {
        let set = self.pairs()?.iter().filter(|(_, node)| !matches!(node.value, Yaml::Null));
        Ok(set.map(|(key, node)| Self { key: &key.value, node, ..self }).collect())
    }

    /// A map whose keys are ours. A near miss of a `known` key is an error, as is any other key
    /// in a `strict` section. Elsewhere those are warnings, but for the keys that Vystak uses.
    pub fn section(self, keys: &Keys) -> Result<Section<'a>> {
        for (key, _) in self.pairs()? {
            let name = key.value.as_str();
            if keys.known.contains(&name) || keys.vystak.contains(&name) {
                continue;
            }
            let at = |message: String| self.document.at(key.referenced, message);
            if let Some(meant) = near_miss(name, keys.known) {
                return Err(anyhow!(at(format!("unknown key `{name}`; did you mean `{meant}`?"))));
            } else if keys.strict {
                let known = keys.known.join(", ");
                return Err(anyhow!(at(format!(
                    "unknown key `{name}`; the keys here are {known}"
                ))));
            }
            self.document
                .warnings
                .borrow_mut()
                .push(at(format!("unknown key `{name}` is ignored")));
        }
        Ok(Section { whole: self, entries: self.entries()? })
    }

    fn pairs(self) -> Result<&'a [(Spanned<String>, Node)]> {
        match &self.node.value {
            Yaml::Map(pairs) => Ok(pairs),
            Yaml::Null => Ok(&[]),
            _ => Err(self.error("expected a map of `key: value` lines")),
        }
    }
}

pub struct Keys {
    pub known: &'static [&'static str],
    pub vystak: &'static [&'static str],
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
            None => env(inside),
        };
        expanded +=
            &value.ok_or_else(|| format!("the environment variable {inside} is not set"))?;
        text = after;
    }
    Ok(expanded + text)
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

macro_rules! visit_scalars {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Yaml, E> {
            Ok(Yaml::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64);

    fn visit_f64<E>(self, value: f64) -> Result<Yaml, E> {
        Ok(Yaml::Scalar(format!("{value:?}")))
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Yaml::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Yaml, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Yaml::Map)
    }
}
