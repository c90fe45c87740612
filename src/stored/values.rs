//! The stored form of the core's own types, which records contain.
//!
//! Each definition mirrors a type in `turn/`. Renaming a field there does not compile until it is
//! renamed here, where `#[serde(rename)]` keeps the stored name.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use crate::turn::{
    Error, ErrorCode, File, FileSource, ForkReason, Message, Need, Part, RenderedTurn, Role,
    SessionRef, SessionSource, TurnId, Usage,
};

/// Makes each mirror the only way in which its type is serialized.
macro_rules! stored_as {
    ($($type:ty => $mirror:ident),* $(,)?) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $mirror::serialize(self, serializer)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $mirror::deserialize(deserializer)
            }
        }
    )*};
}

stored_as! {
    TurnId => TurnIdV1, SessionRef => SessionRefV1, SessionSource => SessionSourceV1, Usage => UsageV1,
    Error => ErrorV1, Message => MessageV1, Role => RoleV1, Part => PartV1, File => FileV1,
    FileSource => FileSourceV1, RenderedTurn => RenderedTurnV1,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TurnId")]
struct TurnIdV1 {
    #[serde(rename = "id")]
    uuid: Uuid,
    created: u64,
    #[serde(default)]
    gateway: Uuid,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SessionRef")]
struct SessionRefV1 {
    id: String,
    source: SessionSource,
    turn: u32,
    #[serde(skip)]
    fork: Option<ForkReason>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SessionSource")]
enum SessionSourceV1 {
    New,
    Named,
    Response,
    Chat,
    Transcript,
    Fork,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Usage")]
struct UsageV1 {
    input_tokens: u64,
    output_tokens: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RenderedTurn")]
struct RenderedTurnV1 {
    #[serde(rename = "before")]
    progress_before: String,
    answer: String,
    #[serde(rename = "after")]
    progress_after: String,
    usage: Usage,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(default)]
    asks: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    needs: Vec<Need>,
    #[serde(default, skip_serializing_if = "is_zero")]
    question_start: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<Part>,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

/// The code is stored as the API shows it.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Error")]
struct ErrorV1 {
    code: ErrorCode,
    message: String,
    param: Option<String>,
    delivered: bool,
    #[serde(default)]
    cancelled: bool,
    #[serde(skip)]
    detail: Option<String>,
    #[serde(skip)]
    quote_at: Option<u16>,
    #[serde(skip)]
    retry_after: Option<u32>,
    #[serde(skip)]
    reported: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Message")]
struct MessageV1 {
    role: Role,
    parts: Vec<Part>,
    #[serde(skip)]
    call_id: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Role")]
enum RoleV1 {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Part")]
enum PartV1 {
    Text(String),
    File(File),
    Data(serde_json::Value),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "File")]
struct FileV1 {
    name: Option<String>,
    media_type: Option<String>,
    source: FileSource,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FileSource")]
enum FileSourceV1 {
    Base64(String),
    Url(String),
}
