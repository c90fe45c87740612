//! The events that the bot acts on, with only the fields that it needs.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// Other subtypes are edits, deletions and notices.
const SPOKEN: [&str; 4] = ["bot_message", "file_share", "me_message", "thread_broadcast"];

pub enum Event {
    Said(Said),
    Joined(Joined),
    Command(Command),
}

/// A message, from an event or from a thread's history.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Said {
    #[serde(skip)]
    pub team: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub channel: String,
    pub ts: String,
    pub thread_ts: Option<String>,
    pub bot_id: Option<String>,
    pub text: String,
    pub files: Vec<IgnoredAny>,
    user: Option<String>,
    channel_type: Option<String>,
    subtype: Option<String>,
}

#[derive(Deserialize)]
pub struct Joined {
    #[serde(skip)]
    pub team: String,
    #[serde(skip)]
    pub event_id: String,
    pub channel: String,
    pub user: String,
    pub inviter: Option<String>,
}

#[derive(Deserialize)]
pub struct Command {
    pub team_id: String,
    pub channel_id: String,
    pub user_id: String,
    #[serde(default)]
    pub text: String,
    pub response_url: url::Url,
}

impl Event {
    pub fn read(envelope: &str, payload: &Value) -> Option<Self> {
        if envelope == "slash_commands" {
            return parse(payload).map(Self::Command);
        }
        let (event, team) = (&payload["event"], payload["team_id"].as_str()?.to_owned());
        match event["type"].as_str()? {
            // An edited mention comes again, perhaps long after its claim has expired.
            "message" | "app_mention" if event["edited"].is_null() => {
                let said = Said { team, ..parse(event)? };
                let spoken = said.subtype.as_deref().is_none_or(|kind| SPOKEN.contains(&kind));
                let whole = ![&*said.channel, &said.ts, said.sender()].contains(&"");
                (spoken && whole).then_some(Self::Said(said))
            }
            "member_joined_channel" => {
                let event_id = payload["event_id"].as_str()?.to_owned();
                Some(Self::Joined(Joined { team, event_id, ..parse(event)? }))
            }
            _ => None,
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(value: &'a Value) -> Option<T> {
    T::deserialize(value).inspect_err(|_| tracing::warn!("cannot read an event from Slack")).ok()
}

impl Said {
    pub fn sender(&self) -> &str {
        self.user.as_deref().or(self.bot_id.as_deref()).unwrap_or_default()
    }

    pub fn is_direct(&self) -> bool {
        self.channel_type.as_ref().map_or(self.channel.starts_with('D'), |kind| kind == "im")
    }

    /// The thread that it is in, or that its answer starts.
    pub fn thread(&self) -> &str {
        self.thread_ts.as_deref().unwrap_or(&self.ts)
    }

    /// Without the caller's prefix, `slack:`.
    pub fn session(&self) -> String {
        match self.is_direct() {
            true => format!("dm:{}", self.sender()),
            false => format!("{}:{}", self.channel, self.thread()),
        }
    }
}
