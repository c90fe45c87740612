//! What happens in a turn, and how it ends.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, File, Need, Part, Question, Usage};

/// How much of a tool's arguments or output an event keeps.
const TOOL_TEXT_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event<'a> {
    Answer(&'a str),
    /// Thoughts, and notes on the work.
    Progress(&'a str),
    Item(&'a Item),
}

/// An event that is not text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Item {
    ToolCall { tool: ToolUse, arguments: String },
    ToolResult { tool: ToolUse, output: String, failed: bool },
    File(File),
    Data(Value),
}

/// What a tool call and its result have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolUse {
    /// Not every agent gives its calls an id.
    pub id: Option<String>,
    pub name: String,
    pub kind: ToolKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToolKind {
    /// A remote agent has run it, and only reports that.
    Remote,
    Mcp,
    Subagent,
}

impl ToolUse {
    pub fn call(self, arguments: &str) -> Item {
        Item::ToolCall { tool: self, arguments: shortened(arguments) }
    }

    pub fn result(self, output: &str, failed: bool) -> Item {
        Item::ToolResult { tool: self, output: shortened(output), failed }
    }
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(TOOL_TEXT_BYTES)].into()
}

impl Item {
    /// `None` for text.
    pub fn of_attachment(part: Part) -> Option<Self> {
        match part {
            Part::File(file) => Some(Self::File(file)),
            Part::Data(data) => Some(Self::Data(data)),
            Part::Text(_) => None,
        }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let content = match self {
            Self::ToolCall { tool, arguments: text }
            | Self::ToolResult { tool, output: text, .. } => {
                tool.id.as_ref().map_or(0, String::len) + tool.name.len() + text.len()
            }
            Self::File(file) => file.source.as_str().len(),
            Self::Data(data) => data.to_string().len(),
        };
        size_of::<Self>() + content
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum End {
    Completed(Usage),
    /// The answer stops at the token limit that the caller has set.
    Truncated(Usage),
    /// The agent waits for the user, whose reply is the next turn.
    Suspended(Usage, Question),
    Failed(Error),
}

impl End {
    pub fn usage(&self) -> Result<Usage, &Error> {
        match self {
            Self::Completed(usage) | Self::Truncated(usage) | Self::Suspended(usage, _) => {
                Ok(*usage)
            }
            Self::Failed(error) => Err(error),
        }
    }

    pub fn new(usage: Usage, question: Option<Question>) -> Self {
        question.map_or(Self::Completed(usage), |question| Self::Suspended(usage, question))
    }

    pub fn needs(&self) -> &[Need] {
        if let Self::Suspended(_, question) = self { &question.needs } else { &[] }
    }
}
