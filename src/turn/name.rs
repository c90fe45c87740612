//! Agents' names. Equal names are told apart by their namespace.

use std::fmt;
use std::str::FromStr;

pub const DEFAULT_NAMESPACE: &str = "default";
const SEPARATOR: &str = ".agents.";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AgentName {
    pub short: String,
    pub namespace: String,
}

impl AgentName {
    pub fn new(short: &str, namespace: &str) -> Result<Self, &'static str> {
        let plain = |text: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_ ".contains(c))
        };
        if plain(short) && plain(namespace) {
            return Ok(Self { short: short.into(), namespace: namespace.into() });
        }
        Err("a name or namespace is made of letters, digits, spaces, `-` and `_`")
    }

    /// The address of its mailbox. It does not change when another agent gets the same short name.
    pub fn address(&self) -> String {
        match self.namespace.as_str() {
            DEFAULT_NAMESPACE => format!("agent:{}", self.short),
            _ => format!("agent:{self}"),
        }
    }

    /// Whether `text` is this name, short or canonical.
    pub fn answers_to(&self, text: &str) -> bool {
        text == self.short || text.split_once(SEPARATOR) == Some((&self.short, &self.namespace))
    }
}

/// The address of a key's own mailbox.
pub fn key_address(key: &str) -> String {
    format!("key:{key}")
}

/// The canonical form.
impl fmt::Display for AgentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{SEPARATOR}{}", self.short, self.namespace)
    }
}

impl FromStr for AgentName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (short, namespace) = text.split_once(SEPARATOR).unwrap_or((text, DEFAULT_NAMESPACE));
        Self::new(short, namespace)
    }
}
