//! YAML as a tree that knows where each key stands. Errors name a place and never show a snippet,
//! since a nearby line may hold a secret.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

pub struct Node {
    pub place: Place,
    pub tree: Tree,
}

pub enum Tree {
    Null,
    Scalar(String),
    /// Such as `0x1F` or `1.10`, whose text the parser does not give back.
    OddNumber,
    List(Vec<Node>),
    Map(Vec<Pair>),
}

pub struct Pair {
    pub key: String,
    pub place: Place,
    pub value: Node,
}

pub struct Place(Rc<str>, Location);

impl Place {
    pub fn file(&self) -> &Path {
        Path::new(&*self.0)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.0, self.1.line(), self.1.column())
    }
}

impl Node {
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        Self::parse(&name, bytes.as_slice())
    }

    pub fn parse(name: &str, source: impl Read) -> Result<Self> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
        };
        let root = serde_saphyr::from_reader_with_options(source, options);
        // The parser quotes values between backticks.
        let unquoted = |error: String| error.split('`').step_by(2).collect::<Vec<_>>().join("…");
        let root = root.map_err(|error| anyhow!("{name}: {}", unquoted(error.to_string())))?;
        Ok(Self::wait_for_session(root, &name.into()))
    }

    fn wait_for_session(node: Spanned<Yaml>, file: &Rc<str>) -> Self {
        let pair = |(key, value): (Spanned<String>, _)| Pair {
            key: key.value,
            place: Place(file.clone(), key.referenced),
            value: Self::wait_for_session(value, file),
        };
        let tree = match node.value {
            Yaml::Null => Tree::Null,
            Yaml::Number(text) if text.len() as u64 != node.defined.span().len() => Tree::OddNumber,
            Yaml::Scalar(text) | Yaml::Number(text) => Tree::Scalar(text),
            Yaml::List(nodes) => Tree::List(
                nodes.into_iter().map(|node| Self::wait_for_session(node, file)).collect(),
            ),
            Yaml::Map(pairs) => Tree::Map(pairs.into_iter().map(pair).collect()),
        };
        Self { place: Place(file.clone(), node.referenced), tree }
    }

    /// Lays this over `base`: maps merge deeply, and anything else replaces.
    pub fn lay_over(&mut self, base: Self) {
        match (&mut self.tree, base.tree) {
            (Tree::Map(pairs), Tree::Map(under)) => {
                for under in under {
                    match pairs.iter_mut().find(|pair| pair.key == under.key) {
                        Some(pair) => pair.value.lay_over(under.value),
                        None => pairs.push(under),
                    }
                }
            }
            (Tree::Null, tree) => *self = Self { place: base.place, tree },
            _ => {}
        }
    }
}

/// The tree as the parser gives it.
enum Yaml {
    Null,
    Scalar(String),
    Number(String),
    List(Vec<Spanned<Yaml>>),
    Map(Vec<(Spanned<String>, Spanned<Yaml>)>),
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(YamlVisitor)
    }
}

struct YamlVisitor;

macro_rules! visit_scalars {
    ($variant:ident; $($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Yaml, E> {
            Ok(Yaml::$variant(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for YamlVisitor {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    visit_scalars!(Scalar; visit_str: &str, visit_bool: bool);
    visit_scalars!(Number; visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_f64<E>(self, value: f64) -> Result<Yaml, E> {
        Ok(Yaml::Number(format!("{value:?}")))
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
