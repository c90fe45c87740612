//! Builds the requests that the gateway sends to agents, each strictly in one dialect.

use serde::Serialize;
use serde_json::{Value, json};

use super::{OutgoingParts, Profile};
use crate::turn::Part;

/// A version of A2A with its binding, which is JSON-RPC unless the name says REST.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Dialect {
    #[strum(to_string = "A2A 1.0")]
    V1,
    #[strum(to_string = "A2A 1.0 REST")]
    V1Rest,
    /// Also 0.2, which has the same methods.
    #[strum(to_string = "A2A 0.3")]
    V03,
    #[strum(to_string = "A2A 0.3 REST")]
    V03Rest,
    #[strum(to_string = "A2A 0.1")]
    V01,
}

impl Dialect {
    /// The dialects to try, in order, when an agent refuses this one.
    pub fn fallbacks(self) -> impl Iterator<Item = Self> {
        let all = [Self::V1, Self::V03, Self::V01, Self::V1Rest, Self::V03Rest];
        all.into_iter().filter(move |other| *other != self)
    }

    pub fn is_v1(self) -> bool {
        matches!(self, Self::V1 | Self::V1Rest)
    }
}

/// How a message is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Stream,
    /// Asks for the task at once, to poll it. Only 1.0 is asked this: the 0.3 Python SDK leaves a
    /// crashed task `working` for ever, and reports the crash only to a call that waits.
    Poll,
    Wait,
    /// Like `Wait`, but asks for one message of history at most, so as to fit a NATS message.
    WaitShortHistory,
}

pub struct OutgoingMessage<'a> {
    pub message_id: &'a str,
    pub context_id: Option<&'a str>,
    /// The task to resume. In 0.1 a new task needs an id too, and gets `message_id`.
    pub task_id: Option<&'a str>,
    pub parts: &'a [Part],
    pub part_metadata: Option<&'a Value>,
    pub metadata: &'a Value,
}

pub struct Request {
    pub dialect: Dialect,
    /// Segments to add to the endpoint's path.
    pub path: Vec<String>,
    /// `None` for a GET.
    pub body: Option<Vec<u8>>,
    /// Whether the request asks for a stream of events.
    pub streaming: bool,
    /// See [`Profile::extension`](super::Profile).
    pub extension: Option<&'static str>,
}

impl Request {
    /// A request that is not A2A. On HTTP, it goes to the URL as given.
    pub fn other(body: Option<Value>) -> Self {
        let (path, body) = (Vec::new(), body.map(to_json));
        Self { dialect: Dialect::V03, path, body, streaming: false, extension: None }
    }
}

/// Builds requests for one interface of an agent.
#[derive(Clone, Copy)]
pub struct RequestEncoder<'a> {
    pub dialect: Dialect,
    pub tenant: Option<&'a str>,
    pub profile: &'static Profile,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SendParams<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a str>,
    message: WireMessage<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    configuration: Option<Value>,
    metadata: &'a Value,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WireMessage<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    context_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_id: Option<&'a str>,
    role: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<OutgoingParts<'a>>,
    /// What the REST binding of 0.3 calls the parts.
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<OutgoingParts<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extensions: Option<[&'a str; 1]>,
    metadata: &'a Value,
}

#[derive(Serialize)]
struct RpcEnvelope<'a, P> {
    jsonrpc: &'a str,
    id: &'a str,
    method: &'a str,
    params: P,
}

impl RequestEncoder<'_> {
    pub fn send_message(self, message: &OutgoingMessage<'_>, mode: SendMode) -> Request {
        let dialect = self.dialect;
        let is_v01 = dialect == Dialect::V01;
        let configuration = match (dialect, mode) {
            (_, SendMode::Poll) if dialect.is_v1() => Some(json!({"returnImmediately": true})),
            // Some 0.3 servers fail on a configuration without the output modes.
            (Dialect::V03, SendMode::Poll | SendMode::Wait) => {
                Some(json!({"blocking": true, "acceptedOutputModes": []}))
            }
            (Dialect::V03Rest, SendMode::Poll | SendMode::Wait) => Some(json!({"blocking": true})),
            // Not 0, which servers read as "no limit".
            (Dialect::V03, SendMode::WaitShortHistory) => {
                Some(json!({"blocking": true, "acceptedOutputModes": [], "historyLength": 1}))
            }
            _ => None,
        };
        let is_rest_03 = dialect == Dialect::V03Rest;
        let file_dialect =
            if self.profile.needs_legacy_files && dialect.is_v1() { Dialect::V03 } else { dialect };
        let metadata = message.part_metadata;
        let parts = || OutgoingParts { parts: message.parts, dialect, file_dialect, metadata };
        let params = SendParams {
            tenant: self.tenant.filter(|_| dialect == Dialect::V1),
            id: is_v01.then_some(message.task_id.unwrap_or(message.message_id)),
            session_id: message.context_id.filter(|_| is_v01),
            message: WireMessage {
                kind: (dialect == Dialect::V03).then_some("message"),
                message_id: (!is_v01).then_some(message.message_id),
                context_id: message.context_id.filter(|_| !is_v01),
                task_id: message.task_id.filter(|_| !is_v01),
                role: if dialect.is_v1() || is_rest_03 { "ROLE_USER" } else { "user" },
                parts: (!is_rest_03).then(parts),
                content: is_rest_03.then(parts),
                extensions: self.profile.extension.map(|uri| [uri]),
                metadata: message.metadata,
            },
            configuration,
            metadata: message.metadata,
        };
        let streaming = mode == SendMode::Stream;
        let request = match (dialect, streaming) {
            (Dialect::V1Rest | Dialect::V03Rest, true) => {
                self.rest(&["message:stream"], Some(to_json(params)))
            }
            (Dialect::V1Rest | Dialect::V03Rest, false) => {
                self.rest(&["message:send"], Some(to_json(params)))
            }
            (Dialect::V1, true) => self.rpc("SendStreamingMessage", params),
            (Dialect::V1, false) => self.rpc("SendMessage", params),
            (Dialect::V03, true) => self.rpc("message/stream", params),
            (Dialect::V03, false) => self.rpc("message/send", params),
            (Dialect::V01, true) => self.rpc("tasks/sendSubscribe", params),
            (Dialect::V01, false) => self.rpc("tasks/send", params),
        };
        Request { streaming, ..request }
    }

    pub fn get_task(self, id: &str) -> Request {
        match self.dialect {
            Dialect::V1Rest | Dialect::V03Rest => self.rest(&["tasks", id], None),
            Dialect::V1 => self.rpc("GetTask", self.task_params(id)),
            Dialect::V03 | Dialect::V01 => self.rpc("tasks/get", json!({ "id": id })),
        }
    }

    pub fn subscribe(self, id: &str) -> Request {
        let request = match self.dialect {
            Dialect::V1Rest | Dialect::V03Rest => {
                self.rest(&["tasks", &format!("{id}:subscribe")], None)
            }
            Dialect::V1 => self.rpc("SubscribeToTask", self.task_params(id)),
            Dialect::V03 | Dialect::V01 => self.rpc("tasks/resubscribe", json!({ "id": id })),
        };
        Request { streaming: true, ..request }
    }

    pub fn cancel_task(self, id: &str) -> Request {
        match self.dialect {
            Dialect::V1Rest | Dialect::V03Rest => {
                self.rest(&["tasks", &format!("{id}:cancel")], Some(b"{}".into()))
            }
            Dialect::V1 => self.rpc("CancelTask", self.task_params(id)),
            Dialect::V03 | Dialect::V01 => self.rpc("tasks/cancel", json!({ "id": id })),
        }
    }

    fn task_params(self, id: &str) -> Value {
        match self.tenant {
            Some(tenant) => json!({"id": id, "tenant": tenant}),
            None => json!({ "id": id }),
        }
    }

    fn rpc(self, method: &str, params: impl Serialize) -> Request {
        let body = to_json(RpcEnvelope { jsonrpc: "2.0", id: "1", method, params });
        self.request(Vec::new(), Some(body))
    }

    fn rest(self, path: &[&str], body: Option<Vec<u8>>) -> Request {
        let prefix = if self.dialect == Dialect::V03Rest { Some("v1") } else { self.tenant };
        let path = prefix.iter().chain(path).map(|&segment| segment.to_owned()).collect();
        self.request(path, body)
    }

    fn request(self, path: Vec<String>, body: Option<Vec<u8>>) -> Request {
        let (dialect, extension) = (self.dialect, self.profile.extension);
        Request { dialect, path, body, streaming: false, extension }
    }
}

fn to_json(value: impl Serialize) -> Vec<u8> {
    let mut body = Vec::with_capacity(512);
    crate::json::write(&mut body, &value);
    body
}
