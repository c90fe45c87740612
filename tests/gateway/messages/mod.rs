//! The broker's contract. Each case runs on both stores.

mod delivery;
mod routing;
mod turns;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::support::*;

macro_rules! on_both_stores {
    ($($file:ident::$case:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $case() {
                super::$file::$case(super::Post::start(None).await).await;
            })*
        }
        mod on_nats {
            $(#[tokio::test]
            #[ignore = "needs nats-server"]
            async fn $case() {
                super::$file::$case(super::Post::start(Some(super::Nats::start(""))).await).await;
            })*
        }
    };
}

on_both_stores! {
    delivery::a_message_waits_for_its_receiver_and_gets_one_reply,
    delivery::a_message_that_keeps_failing_dies_and_can_be_requeued,
    delivery::an_expired_message_is_never_delivered_and_its_sender_is_told,
    delivery::a_thread_is_delivered_in_order_and_replies_pass_it,
    delivery::a_repeat_is_one_message_and_a_full_mailbox_drops_none,
    delivery::each_consumer_of_a_topic_gets_each_message,
    delivery::ten_thousand_messages_survive_crashes,
    routing::only_keys_say_who_sends_reads_and_settles,
    routing::a_child_inherits_and_cannot_go_in_a_circle,
    routing::a_child_is_a_reply_only_if_that_goes_to_its_sender,
    routing::work_is_scattered_and_gathered_with_one_silent_peer,
    routing::bad_requests_name_their_fault,
    turns::a_message_waits_for_a_remote_agent_and_never_runs_twice,
    turns::a_mailbox_agent_is_a_model,
    turns::a_chat_by_capability_stays_with_its_agent,
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_receiver_outlives_the_nats_server_that_had_its_request() {
    let mut post = Post::start(Some(Nats::start(""))).await;
    let mut nats = post.nats.take().unwrap();
    assert!(post.receive("x", "").await.is_empty());
    signal(nats.pid(), "STOP");
    let (ended, ()) = tokio::join!(timeout(Duration::from_secs(60), post.get("x", "")), async {
        sleep(Duration::from_secs(1)).await;
        nats.down();
        nats.up();
    });
    assert!(matches!(ended.expect("the request ends").status, 200 | 503));

    let message = json!({"to": "agent:a", "idempotency_key": "k"});
    let is_taken = async || post.try_send("user", message.clone()).await.status == 202;
    eventually("NATS is back", is_taken).await;
    assert_eq!(post.next("user", "").await["body"]["text"], "echo: hi");
}

/// Every key is its own secret. `a` and `b` are remote agents; the others have mailboxes.
fn settings(agent: &str, limits: &str) -> String {
    let own = ["x", "y", "z", "news", "b"]
        .map(|name| format!("{{name: {name}, key: {name}, acts_as: {name}}}"));
    format!(
        "gateway:
  limits: {{deliveries: 3, {limits}}}
  keys: [{}, {{name: user, key: user}}, {{name: ops, key: ops, admin: true}}, {{name: narrow, key: narrow, agents: [y]}}]
agents:
- {{name: a, url: '{agent}', capabilities: [echo]}}
- {{name: b, url: '{agent}', capabilities: [echo], subagents: [x, y]}}
- {{name: x, mailbox: queue, capabilities: [plan], subagents: [y, a]}}
- {{name: y, mailbox: queue, capabilities: [plan], subagents: [x, z]}}
- {{name: z, mailbox: queue, capabilities: [plan], accept_from: [y, user], subagents: [x]}}
- {{name: news, mailbox: topic}}
",
        own.join(", ")
    )
}

pub struct Post {
    gateway: Gateway,
    agent: Agent,
    front: Front,
    nats: Option<Nats>,
}

impl Post {
    async fn start(nats: Option<Nats>) -> Self {
        let agent = Agent::start(Kind::default()).await;
        let front = Front::new(&agent, None);
        Self { gateway: Self::gateway(&front, nats.as_ref()), agent, front, nats }
    }

    fn gateway(front: &Front, nats: Option<&Nats>) -> Gateway {
        let store = [("VYSTAK_GATEWAY_STORE", nats.map_or("", |nats| &nats.url))];
        Gateway::serve_with(&settings(&format!("http://{}", front.address), ""), &store)
    }

    async fn set_limits(&self, limits: &str) {
        let config = settings(&format!("http://{}", self.front.address), limits);
        self.gateway.reconfigure(&config, "reloaded").await;
    }

    async fn get(&self, key: &str, path: &str) -> Reply {
        Reply::of(self.gateway.get(&format!("/v1/messages{path}")).bearer_auth(key)).await
    }

    async fn try_send(&self, key: &str, mut message: Value) -> Reply {
        message.as_object_mut().unwrap().entry("body").or_insert(json!("hi"));
        Reply::of(self.gateway.post("/v1/messages", &message).bearer_auth(key)).await
    }

    async fn send(&self, key: &str, message: Value) -> Value {
        let reply = self.try_send(key, message).await;
        assert_eq!(reply.status, 202, "{}", reply.body);
        reply.json()
    }

    async fn receive(&self, key: &str, query: &str) -> Vec<Value> {
        let reply = self.get(key, &format!("?{query}")).await;
        reply.json()["data"].as_array().unwrap_or_else(|| panic!("{reply:?}")).clone()
    }

    /// Waits for one message.
    async fn next(&self, key: &str, query: &str) -> Value {
        self.receive(key, &format!("wait=50&{query}")).await.pop().unwrap()
    }

    async fn try_act(&self, key: &str, message: &Value, action: &str, body: Value) -> Reply {
        let path = format!("/v1/messages/{}/{action}", message["id"].as_str().unwrap());
        Reply::of(self.gateway.post(&path, &body).bearer_auth(key)).await
    }

    async fn act(&self, key: &str, message: &Value, action: &str, body: Value) -> Value {
        let reply = self.try_act(key, message, action, body).await;
        assert_eq!(reply.status, 200, "{}", reply.body);
        reply.json()
    }

    async fn look_up(&self, key: &str, message: &Value) -> Reply {
        self.get(key, &format!("/{}", message["id"].as_str().unwrap())).await
    }

    async fn gauge(&self, name: &str, mailbox: &str) -> u64 {
        let text = Reply::of(self.gateway.get("/metrics").bearer_auth("ops")).await.body;
        let start = format!("vystak_gateway_mailbox_{name}{{mailbox=\"{mailbox}\"}} ");
        text.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).unwrap()
    }

    async fn depth_becomes(&self, mailbox: &str, depth: u64) {
        eventually("the depth is right", async || self.gauge("depth", mailbox).await == depth)
            .await;
    }
}

fn each(messages: &[Value], field: &str) -> Value {
    messages.iter().map(|message| message[field].clone()).collect()
}
