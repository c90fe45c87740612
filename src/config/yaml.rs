//! A YAML tree that keeps the position of each key and value. Errors give the position and never
//! a snippet, since a nearby line may hold a secret.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

use super::Env;
use crate::digest::Digest;

pub struct Node {
    pub position: Position,
    pub content: Content,
}

pub enum Content {
    Null,
    Text(String),
    NumberOrFlag(String),
    /// A number whose original text the parser loses, such as `0x1F` or `1.10`.
    LossyNumber(String),
    List(Vec<Node>),
    Map(Vec<MapEntry>),
}

pub struct MapEntry {
    pub key: String,
    pub position: Position,
    pub value: Node,
}

/// A file name, with a line and column.
pub struct Position(Rc<str>, Location);

impl Position {
    pub fn file(&self) -> &Path {
        Path::new(&*self.0)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.0, self.1.line(), self.1.column())
    }
}

impl Node {
    pub fn load(path: &Path, env: &Env<'_>) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = env.read(path).with_context(|| format!("cannot read {name}"))?;
        // The parser also reads UTF-16 that starts with a byte order mark.
        let is_utf16 = matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
        if let (Err(error), false) = (std::str::from_utf8(&bytes), is_utf16) {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            bail!("{name}:{line}: this line is not UTF-8; save the file as UTF-8");
        }
        Self::parse(&name, bytes.as_slice())
    }

    pub fn parse(name: &str, source: impl Read) -> Result<Self> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
        };
        let root = serde_saphyr::from_reader_with_options(source, options);
        // The parser's errors quote values between backticks, and a value may be a secret.
        let redact = |error: String| error.split('`').step_by(2).collect::<Vec<_>>().join("…");
        let root = root.map_err(|error| anyhow!("{name}: {}", redact(error.to_string())))?;
        Ok(Self::from_parsed(root, &name.into()))
    }

    fn from_parsed(node: Spanned<Parsed>, file: &Rc<str>) -> Self {
        let entry = |(key, value): (Spanned<String>, _)| MapEntry {
            key: key.value,
            position: Position(file.clone(), key.referenced),
            value: Self::from_parsed(value, file),
        };
        let content = match node.value {
            Parsed::Null => Content::Null,
            Parsed::Number(text) if text.len() as u64 != node.defined.span().len() => {
                Content::LossyNumber(text)
            }
            Parsed::Number(text) | Parsed::Flag(text) => Content::NumberOrFlag(text),
            Parsed::Text(text) => Content::Text(text),
            Parsed::List(nodes) => {
                Content::List(nodes.into_iter().map(|node| Self::from_parsed(node, file)).collect())
            }
            Parsed::Map(entries) => Content::Map(entries.into_iter().map(entry).collect()),
        };
        Self { position: Position(file.clone(), node.referenced), content }
    }

    /// A digest of the content, in which layout and comments do not count.
    pub fn digest(&self) -> Digest {
        match &self.content {
            Content::Null => Digest::default(),
            Content::Text(text) | Content::NumberOrFlag(text) | Content::LossyNumber(text) => {
                Digest::of([text])
            }
            Content::List(nodes) => Digest::of(nodes.iter().map(|node| node.digest().bytes())),
            Content::Map(entries) => Digest::of(entries.iter().map(|entry| {
                Digest::of([entry.key.as_bytes(), &entry.value.digest().bytes()]).bytes()
            })),
        }
    }

    /// Fills in from `base` what this node lacks. Maps merge deeply; otherwise this node wins.
    pub fn merge_over(&mut self, base: Self) {
        match (&mut self.content, base.content) {
            (Content::Map(entries), Content::Map(base_entries)) => {
                for base_entry in base_entries {
                    match entries.iter_mut().find(|entry| entry.key == base_entry.key) {
                        Some(entry) => entry.value.merge_over(base_entry.value),
                        None => entries.push(base_entry),
                    }
                }
            }
            (Content::Null, content) => *self = Self { position: base.position, content },
            _ => {}
        }
    }
}

/// The tree as the parser gives it.
enum Parsed {
    Null,
    Text(String),
    Flag(String),
    Number(String),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

struct ParsedVisitor;

macro_rules! visit_scalars {
    ($variant:ident; $($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Parsed, E> {
            Ok(Parsed::$variant(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(Text; visit_str: &str);
    visit_scalars!(Flag; visit_bool: bool);
    visit_scalars!(Number; visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_f64<E>(self, value: f64) -> Result<Parsed, E> {
        Ok(Parsed::Number(format!("{value:?}")))
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Parsed, A::Error> {
        let nodes = std::iter::from_fn(|| seq.next_element().transpose());
        nodes.collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Parsed::Map)
    }
}
