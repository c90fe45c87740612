//! What an OpenAI client does.

use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use super::{Gateway, eventually};

pub fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

pub fn assistant(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

pub fn system(text: &str) -> Value {
    json!({"role": "system", "content": text})
}

/// The parameters of an A2A 1.0 message.
pub fn a2a_message(text: &str, metadata: Value) -> Value {
    let message = json!({"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]});
    json!({"message": message, "metadata": metadata})
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Self {
        Self::read(request.send().await.unwrap()).await
    }

    pub async fn read(response: Response) -> Self {
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.text().await.unwrap() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| std::str::from_utf8(value.as_bytes()).unwrap())
    }

    pub fn session(&self) -> &str {
        self.header("x-session-id")
    }

    pub fn source(&self) -> &str {
        self.header("x-session-source")
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The JSON of each frame of a stream, or the one JSON body.
    pub fn frames(&self) -> Vec<Value> {
        if self.header("content-type") != "text/event-stream" {
            return vec![self.json()];
        }
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter(|data| *data != "[DONE]")
            .map(|data| serde_json::from_str(data).unwrap())
            .collect()
    }

    /// A field of the chat message, or the sum of its deltas.
    pub fn field(&self, name: &str) -> String {
        let choices = self.frames().into_iter().map(|frame| frame["choices"][0].clone());
        let text = |choice: Value| {
            choice["delta"][name].as_str().or(choice["message"][name].as_str()).map(str::to_owned)
        };
        choices.filter_map(text).collect()
    }

    /// The answer of a turn that went well.
    #[track_caller]
    pub fn text(&self) -> String {
        assert_eq!((self.status, self.error()), (200, Value::Null), "{}", self.body);
        self.field("content")
    }

    /// The `needs` of a reply, or of a stream's last chunk.
    pub fn needs(&self) -> Value {
        self.frames().last().unwrap()["needs"].clone()
    }

    /// The task of an A2A reply that went well.
    #[track_caller]
    pub fn task(&self) -> Value {
        let result = &self.json()["result"];
        assert!(result.is_object(), "{}", self.body);
        result.get("task").unwrap_or(result).clone()
    }

    #[track_caller]
    pub fn assert_refusal(&self, code: &str, words: &str) {
        let error = self.error();
        assert_eq!((self.status, &error["data"]["code"]), (200, &json!(code)), "{}", self.body);
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
    }

    pub fn error(&self) -> Value {
        self.frames().last().map_or(Value::Null, |frame| frame["error"].clone())
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, code: &str, words: &str) {
        let error = self.error();
        assert_eq!((self.status, error["code"].as_str()), (status, Some(code)), "{}", self.body);
        assert!(error["message"].as_str().unwrap().contains(words), "{error}");
        assert!(error["type"].is_string() && error.get("param").is_some(), "{error}");
    }
}

impl Gateway {
    pub fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.url))
    }

    pub async fn until_ready_is(&self, status: u16) {
        let has_it = async || Reply::of(self.get("/ready")).await.status == status;
        eventually(&format!("/ready is {status}"), has_it).await;
    }

    pub fn post(&self, path: &str, body: &Value) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.url)).body(body.to_string())
    }

    pub fn delete(&self, path: &str) -> RequestBuilder {
        self.http.delete(format!("{}{path}", self.url))
    }

    /// `POST /v1/responses` for the agent `a`.
    pub async fn respond(&self, mut body: Value) -> Reply {
        body["model"] = json!("a");
        Reply::of(self.post("/v1/responses", &body)).await
    }

    /// A JSON-RPC request to an agent's A2A endpoint.
    pub fn rpc(&self, agent: &str, method: &str, params: Value) -> RequestBuilder {
        let body = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        self.post(&format!("/agents/{agent}/a2a"), &body)
    }

    /// One turn of a new conversation.
    pub async fn ask(&self, model: &str, text: &str, stream: bool) -> Reply {
        Chat { model: model.into(), stream, ..Chat::default() }.say(self, text).await
    }
}

/// A conversation, sent whole on every turn.
#[derive(Clone)]
pub struct Chat {
    pub model: String,
    pub stream: bool,
    pub messages: Vec<Value>,
    pub headers: Vec<(&'static str, String)>,
    /// Further fields of the request.
    pub extra: Value,
}

impl Default for Chat {
    fn default() -> Self {
        let (messages, headers) = Default::default();
        Self { model: "vystak/a".into(), stream: false, messages, headers, extra: json!({}) }
    }
}

impl Chat {
    pub fn with(name: &'static str, value: &str) -> Self {
        Self { headers: vec![(name, value.into())], ..Self::default() }
    }

    pub fn of(messages: impl Into<Vec<Value>>) -> Self {
        Self { messages: messages.into(), ..Self::default() }
    }

    pub fn request(&self, gateway: &Gateway) -> RequestBuilder {
        let mut body = self.extra.clone();
        body["model"] = json!(self.model);
        body["stream"] = json!(self.stream);
        body["messages"] = json!(self.messages);
        let request = gateway.post("/v1/chat/completions", &body);
        self.headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value.as_bytes()))
    }

    /// Sends the messages as they are, and adds the answer if there is one.
    pub async fn send(&mut self, gateway: &Gateway) -> Reply {
        let reply = Reply::of(self.request(gateway)).await;
        if reply.error().is_null() {
            self.messages.push(assistant(&reply.text()));
        }
        reply
    }

    pub async fn say(&mut self, gateway: &Gateway, text: &str) -> Reply {
        self.messages.push(user(text));
        self.send(gateway).await
    }

    /// Starts a streamed turn, and returns once its headers have come.
    pub async fn open(&mut self, gateway: &Gateway, text: &str) -> Response {
        self.messages.push(user(text));
        Self { stream: true, ..self.clone() }.request(gateway).send().await.unwrap()
    }
}
