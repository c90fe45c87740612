//! What an agent needs before it can go on, and the answers to that.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Part;

/// Starts the id of each tool call that the gateway hands to a client.
const CLIENT_CALL_PREFIX: &str = "call_vystak_";

/// How a suspended turn ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// Follows the turn's answer. It is empty if the answer has asked already.
    pub prompt: Vec<Part>,
    pub needs: Vec<Need>,
    /// It waits for another person than the one whose turn this is.
    pub is_for_another: bool,
}

impl Question {
    /// A question in the agent's own words. Its answer is an ordinary message.
    pub fn plain(kind: NeedKind, prompt: Vec<Part>) -> Self {
        Self { prompt, needs: vec![Need::new(kind, String::new())], is_for_another: false }
    }

    /// Its needs have ids, and only the person who was asked can answer them.
    pub fn is_guarded(&self) -> bool {
        self.needs.iter().any(|need| !need.id.is_empty())
    }
}

/// One thing that an agent waits for. It is shown in the API, and stored, in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    #[serde(flatten)]
    pub kind: NeedKind,
    /// Set by the gateway for each need of a guarded question.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// What the agent says about it, as Markdown.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prompt: String,
    /// The `2` of the reply `yes 2`, if the question has several needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<usize>,
    /// The subagent that it comes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum NeedKind {
    Approval { tool: String, arguments: Map<String, Value> },
    Reply,
    SignIn { url: Option<String> },
    ClientTool { tool: String, arguments: Map<String, Value> },
}

impl Need {
    pub fn new(kind: NeedKind, prompt: String) -> Self {
        Self { kind, id: String::new(), prompt, number: None, agent: None }
    }

    pub fn is_approval(&self) -> bool {
        matches!(self.kind, NeedKind::Approval { .. })
    }

    /// The `needs` of a reply. `None` if there are none, or if they are calls for the client.
    pub fn for_person(needs: &[Self]) -> Option<&[Self]> {
        needs.first().filter(|first| first.client_call().is_none()).map(|_| needs)
    }

    /// The need as the coordinator of the agent `label` shows it.
    pub fn of_subagent(&self, label: &str) -> Self {
        Self { agent: self.agent.clone().or(Some(label.into())), ..self.clone() }
    }

    /// `number` counts the needs of the question from 1.
    pub fn set_id(&mut self, question_id: &str, number: usize) {
        let prefix = if self.client_call().is_some() { CLIENT_CALL_PREFIX } else { "" };
        self.id = format!("{prefix}{question_id}_{number}");
    }

    pub fn client_call(&self) -> Option<ClientCall<'_>> {
        let NeedKind::ClientTool { tool, arguments } = &self.kind else { return None };
        let arguments = Value::Object(arguments.clone()).to_string();
        Some(ClientCall { id: &self.id, name: tool, arguments })
    }
}

/// The id of the question that a need's id belongs to.
pub fn question_id_of(need_id: &str) -> &str {
    need_id.rsplit('_').nth(1).unwrap_or_default()
}

/// The id of a tool call in a request, if the gateway has made that call.
pub fn own_call_id(id: &Value) -> Option<String> {
    id.as_str().filter(|id| id.starts_with(CLIENT_CALL_PREFIX)).map(str::to_owned)
}

/// A request's `tools` and `tool_choice`.
#[derive(Default)]
pub struct ClientTools {
    pub tools: Vec<ClientTool>,
    pub choice: Value,
}

impl ClientTools {
    /// Takes the functions among the `tools`, in the form of either API. A provider's own tools are
    /// left out.
    pub fn new(given: &Value, choice: Value) -> Self {
        let functions =
            given.as_array().into_iter().flatten().filter(|it| it["type"] == "function");
        let tools = functions
            .filter_map(|it| ClientTool::deserialize(it.get("function").unwrap_or(it)).ok());
        Self { tools: tools.filter(|_| choice != "none").collect(), choice }
    }

    /// The one function that the choice leaves.
    pub fn forced(&self) -> Option<&ClientTool> {
        let name = self.choice["function"]["name"].as_str().or(self.choice["name"].as_str());
        match &self.tools[..] {
            [only] if self.choice == "required" => Some(only),
            tools => tools.iter().find(|tool| Some(&*tool.name) == name),
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.tools.iter().map(|tool| tool.name.clone()).collect()
    }
}

/// A function that the client offers, and runs itself.
#[derive(Clone, Deserialize)]
pub struct ClientTool {
    pub name: String,
    pub description: Option<String>,
    pub parameters: Option<Value>,
}

/// A call of a [`ClientTool`], with its arguments as JSON.
pub struct ClientCall<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub arguments: String,
}

/// The answer to one need. It is stored in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Approved,
    /// With the reason.
    Refused(String),
    /// What the person has typed, or the result of a client's tool.
    Text(String),
}

impl Answer {
    /// The answer for an agent that takes free text.
    pub fn text(&self) -> &str {
        match self {
            Self::Approved => "yes",
            Self::Refused(text) | Self::Text(text) => text,
        }
    }

    /// The reason, unless the answer approves.
    pub fn refusal(&self) -> Option<&str> {
        (*self != Self::Approved).then(|| self.text())
    }
}

/// `Some(true)` if the whole text is a word that approves, and `Some(false)` if it is a bare no.
pub fn yes_or_no(text: &str) -> Option<bool> {
    let is_ending = |c: char| c.is_whitespace() || ".!?,;:…。！？".contains(c);
    match &*text.trim_start().trim_end_matches(is_ending).to_ascii_lowercase() {
        "yes" | "y" | "ok" | "approve" | "allow" => Some(true),
        "no" | "n" | "refuse" | "deny" => Some(false),
        _ => None,
    }
}

/// Which of its agent's questions a turn is the answer to.
#[derive(Clone, Debug)]
pub enum ResumeTarget {
    /// The question that the session's last turn ended with, if any.
    Latest,
    /// The question that was stored with this `paused`, or none.
    Only(Option<String>),
    /// The needs with these ids. `relayed` answers are the person's, passed down by the gateway.
    Needs { answers: Vec<(String, Answer)>, relayed: bool },
}
