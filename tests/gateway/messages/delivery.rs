//! Leases, order, expiry and durability.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

pub async fn a_message_waits_for_its_receiver_and_gets_one_reply(mut post: Post) {
    let sent = post.send("user", json!({"to": "agent:x", "body": {"secret": [1, "é"]}})).await;
    post.gateway.crash_and_restart();
    assert_eq!(post.gauge("depth", "agent:x").await, 1);
    let got = post.next("x", "").await;
    for field in ["id", "body", "from", "correlation_id", "expires_at"] {
        assert_eq!(got[field], sent[field]);
    }
    assert_eq!((&got["from"], &got["delivery_count"]), (&json!("key:user"), &json!(1)));
    assert!(post.receive("x", "").await.is_empty());

    let query = format!("correlation_id={}", sent["correlation_id"].as_str().unwrap());
    let (answer, ()) = tokio::join!(post.next("user", &query), async {
        post.act("x", &got, "reply", json!({"body": "first"})).await;
        post.act("x", &got, "reply", json!({"body": "first"})).await;
        let second = post.try_act("x", &got, "reply", json!({"body": "second"})).await;
        second.assert_error(409, "idempotency_conflict", "another reply");
    });
    assert_eq!(
        (&answer["body"], &answer["kind"], &answer["parent_id"]),
        (&json!("first"), &json!("reply"), &sent["id"])
    );
    post.act("user", &answer, "ack", json!({})).await;
    assert!(post.receive("user", "").await.is_empty());
    post.depth_becomes("key:user", 0).await;
    post.depth_becomes("agent:x", 0).await;

    let record = post.look_up("user", &sent).await;
    assert_eq!(
        each(record.json()["audit"].as_array().unwrap(), "event"),
        json!(["sent", "leased", "done"])
    );
    assert!(!record.body.contains("secret"));
}

pub async fn a_message_that_keeps_failing_dies_and_can_be_requeued(post: Post) {
    let sent = post.send("user", json!({"to": "agent:x"})).await;
    let first = post.next("x", "lease_seconds=0.2").await;
    let second = post.next("x", "").await;
    assert_eq!((&second["id"], &second["delivery_count"]), (&sent["id"], &json!(2)));
    let stale = post.try_act("x", &first, "nack", json!({"delivery_count": 1})).await;
    stale.assert_error(400, "invalid_request", "a lease of yours");
    let extended = post.act("x", &second, "extend", json!({"lease_seconds": 600})).await;
    assert!(extended["lease_expires_at"].as_u64() > second["lease_expires_at"].as_u64());
    post.act("x", &second, "nack", json!({})).await;
    let third = post.next("x", "").await;
    assert_eq!(post.act("x", &third, "nack", json!({})).await["state"], "dead");
    let failure = post.next("user", "").await;
    assert_eq!(
        (&failure["kind"], &failure["body"]["error"]["code"]),
        (&json!("failure"), &json!("dead"))
    );

    post.get("user", "/dead").await.assert_error(403, "route_denied", "admin");
    post.try_act("x", &sent, "requeue", json!({})).await.assert_error(403, "route_denied", "admin");
    assert_eq!(post.get("ops", "/dead").await.json()["data"][0]["id"], sent["id"]);
    assert_eq!(post.gauge("dead", "agent:x").await, 1);
    post.act("ops", &sent, "requeue", json!({})).await;
    assert_eq!(post.get("ops", "/dead").await.json()["data"], json!([]));
    let again = post.next("x", "").await;
    assert_eq!((&again["body"], &again["delivery_count"]), (&json!("hi"), &json!(1)));
    post.act("x", &again, "reply", json!({"body": "at last"})).await;
    assert_eq!(post.next("user", "").await["body"], "at last");

    let sent = post.send("user", json!({"to": "agent:a", "body": "fail"})).await;
    eventually("it is dead", async || post.gauge("dead", "agent:a").await == 1).await;
    eventually("an admin drops it", async || {
        post.try_act("ops", &sent, "ack", json!({})).await.status == 200
    })
    .await;
    assert_eq!(post.gauge("dead", "agent:a").await, 0);
}

pub async fn an_expired_message_is_never_delivered_and_its_sender_is_told(mut post: Post) {
    let sent = post.send("user", json!({"to": "agent:x", "ttl_seconds": 1})).await;
    post.gateway.crash_and_restart();
    let failure = post.next("user", "").await;
    assert_eq!(
        (&failure["parent_id"], &failure["body"]["error"]["code"]),
        (&sent["id"], &json!("expired"))
    );
    post.depth_becomes("agent:x", 0).await;
    assert!(post.receive("x", "").await.is_empty());
    assert_eq!(post.look_up("user", &sent).await.json()["state"], "expired");
}

pub async fn a_thread_is_delivered_in_order_and_replies_pass_it(post: Post) {
    let in_thread =
        |body, ttl| json!({"to": "agent:x", "thread_id": "t", "body": body, "ttl_seconds": ttl});
    for (body, ttl) in [("one", 600.0), ("brief", 0.1), ("two", 600.0), ("three", 600.0)] {
        post.send("user", in_thread(body, ttl)).await;
    }
    post.send("user", json!({"to": "agent:x", "body": "other"})).await;
    post.next("user", "").await;
    let first = post.receive("x", "limit=10").await;
    assert_eq!(each(&first, "body"), json!(["one", "other"]));

    post.send("x", json!({"to": "agent:y", "thread_id": "t"})).await;
    post.act("y", &post.next("y", "").await, "reply", json!({"body": "reply"})).await;
    assert_eq!(each(&post.receive("x", "limit=10&wait=50").await, "body"), json!(["reply"]));

    post.act("x", &first[0], "nack", json!({})).await;
    for body in ["one", "two", "three"] {
        let got = post.receive("x", "limit=10&wait=50").await;
        assert_eq!(each(&got, "body"), json!([body]));
        post.act("x", &got[0], "ack", json!({})).await;
    }
}

pub async fn a_repeat_is_one_message_and_a_full_mailbox_drops_none(post: Post) {
    let second = post.nats.as_ref().map(|nats| Post::gateway(&post.front, Some(nats)));
    let gateways = [&post.gateway, second.as_ref().unwrap_or(&post.gateway)];
    let once = |n: usize| json!({"to": "agent:x", "body": n, "idempotency_key": "k"});
    let send =
        |n: usize| Reply::of(gateways[n % 2].post("/v1/messages", &once(n)).bearer_auth("user"));
    let replies = join_all((0..8).map(send)).await;
    assert!(replies.iter().all(|reply| reply.status == 202 && reply.body == replies[0].body));
    assert_ne!(post.send("ops", once(0)).await["id"], replies[0].json()["id"]);

    post.set_limits("mailbox: 2").await;
    let late =
        json!({"to": "agent:x", "body": "late", "idempotency_key": "late", "thread_id": "t"});
    let refused = post.try_send("user", late.clone()).await;
    refused.assert_error(429, "mailbox_full", "limits.mailbox");
    assert_eq!(refused.header("retry-after"), "1");
    let held = post.receive("x", "limit=10").await;
    assert_eq!(held.len(), 2);
    post.act("x", &held[0], "ack", json!({})).await;
    post.depth_becomes("agent:x", 1).await;
    post.send("user", late).await;
    let last = post.next("x", "").await;
    assert_eq!(last["body"], "late");

    for _ in 0..2 {
        post.send("narrow", json!({"to": "agent:y", "ttl_seconds": 0.1})).await;
    }
    post.depth_becomes("key:narrow", 2).await;
    let refused = post.try_send("narrow", json!({"to": "agent:y"})).await;
    refused.assert_error(429, "mailbox_full", "where the reply would go");
}

pub async fn each_consumer_of_a_topic_gets_each_message(post: Post) {
    for n in 0..3 {
        post.send("user", json!({"to": "agent:news", "body": n, "thread_id": "t"})).await;
    }
    post.get("news", "").await.assert_error(400, "invalid_request", "consumer");
    for consumer in ["consumer=mail", "consumer=search"] {
        for n in 0..3 {
            let got = post.next("news", &format!("{consumer}&limit=5")).await;
            assert_eq!(got["body"], n);
            post.act("news", &got, "ack", json!({})).await;
        }
        assert!(post.receive("news", consumer).await.is_empty());
    }
    let (got, _) = tokio::join!(
        post.next("news", "consumer=mail"),
        post.send("user", json!({"to": "agent:news"}))
    );
    assert_eq!(got["body"], "hi");
}

const MESSAGES: u64 = 10_000;
const LEASE_MS: u64 = 4000;
const LEASES: &str = "?wait=1&limit=10&lease_seconds=4";

/// What the senders and consumers of a test under crashes share.
#[derive(Default)]
struct Run {
    url: RefCell<String>,
    /// For each message's number, its id and when each of its leases was to end.
    leases: RefCell<HashMap<u64, Vec<(Value, u64)>>>,
    acked: RefCell<HashSet<u64>>,
}

impl Run {
    /// Tries again until a gateway has answered.
    async fn request(
        &self,
        http: &reqwest::Client,
        key: &str,
        path: &str,
        body: Option<Value>,
    ) -> (u16, Value) {
        loop {
            let url = format!("{}/v1/messages{path}", self.url.borrow());
            let request =
                body.as_ref().map_or(http.get(&url), |body| http.post(&url).body(body.to_string()));
            if let Ok(response) = request.bearer_auth(key).send().await
                && let (status @ ..500, Ok(text)) =
                    (response.status().as_u16(), response.text().await)
            {
                return (status, serde_json::from_str(&text).unwrap());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Notes the leases of a reply, and gives each message's number and id.
    fn leased(&self, reply: &Value) -> Vec<(u64, Value)> {
        let note = |message: &Value| {
            let (n, id) = (message["body"].as_u64().unwrap(), message["id"].clone());
            let lease = (id.clone(), message["lease_expires_at"].as_u64().unwrap());
            self.leases.borrow_mut().entry(n).or_default().push(lease);
            (n, id)
        };
        reply["data"].as_array().unwrap().iter().map(note).collect()
    }

    fn is_over(&self) -> bool {
        self.acked.borrow().len() == MESSAGES as usize
    }

    async fn consume(&self, http: &reqwest::Client) {
        while !self.is_over() {
            for (n, id) in self.leased(&self.request(http, "x", LEASES, None).await.1) {
                let path = format!("/{}/ack", id.as_str().unwrap());
                assert_eq!(self.request(http, "x", &path, Some(json!({}))).await.0, 200);
                self.acked.borrow_mut().insert(n);
            }
        }
    }

    /// A process that gets `kill -9` while it holds leases, and is asking for more.
    async fn kill_a_consumer(&self) {
        let url = format!("{}/v1/messages{LEASES}", self.url.borrow());
        let mut curl = tokio::process::Command::new("curl");
        curl.args(["--silent", "--no-buffer", "--noproxy", "*", "--write-out", "\n"]);
        curl.args(["--header", "Authorization: Bearer x", &url, &url, &url]);
        let mut consumer = curl.stdout(Stdio::piped()).spawn().unwrap();
        let mut replies = BufReader::new(consumer.stdout.take().unwrap()).lines();
        let first = replies.next_line().await.unwrap().unwrap();
        consumer.kill().await.unwrap();
        // The gateway may be down just now.
        if let Some(reply) = first.parse().ok().filter(|reply: &Value| reply["data"].is_array()) {
            self.leased(&reply);
        }
    }

    async fn until_acked(&self, count: u64) {
        while self.acked.borrow().len() < count as usize {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

pub async fn ten_thousand_messages_survive_crashes(mut post: Post) {
    let config = settings(&post.agent.url, "").replace("deliveries: 3", "deliveries: 50");
    post.gateway.reconfigure(&config, "reloaded").await;
    let (run, http) = (Run::default(), post.gateway.http.clone());
    run.url.replace(post.gateway.url.clone());
    let produce = async |first: u64| {
        for n in (first..MESSAGES).step_by(16) {
            let thread = (n % 10 == 0).then(|| format!("t{}", n % 160));
            let message = json!({"to": "agent:x", "body": n, "idempotency_key": n.to_string(), "thread_id": thread});
            assert_eq!(run.request(&http, "user", "", Some(message)).await.0, 202);
        }
    };
    let crash = async {
        for share in [1, 3, 6] {
            run.until_acked(MESSAGES / 10 * share).await;
            post.gateway.crash_and_restart();
            run.url.replace(post.gateway.url.clone());
        }
    };
    let kill_consumers = async {
        for share in 0..20 {
            run.until_acked(MESSAGES / 30 * share).await;
            run.kill_a_consumer().await;
        }
    };
    let all = async {
        tokio::join!(
            join_all((0..16).map(produce)),
            join_all((0..12).map(|_| run.consume(&http))),
            crash,
            kill_consumers
        )
    };
    // The limit only keeps a lost message from hanging the test.
    tokio::time::timeout(Duration::from_secs(360), all).await.unwrap();

    let leases = run.leases.take();
    assert!(leases.values().any(|leases| leases.len() > 1));
    for (n, mut leases) in leases {
        leases.sort_by_key(|(_, end)| *end);
        for pair in leases.windows(2) {
            assert!(pair[0].0 == pair[1].0 && pair[0].1 <= pair[1].1 - LEASE_MS, "{n}: {pair:?}");
        }
    }
    eventually("nothing is left", async || {
        post.receive("x", "limit=100").await.is_empty() && post.gauge("depth", "agent:x").await == 0
    })
    .await;
}
