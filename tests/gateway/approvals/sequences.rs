//! Random sequences of what users and clients do. A gated tool runs at most once, and only after
//! the yes of the person who was asked, to those arguments.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::runs;
use crate::support::server::{Server, sse};
use crate::support::*;

#[derive(Clone, Debug)]
enum Action {
    Say(&'static str),
    /// Sends an earlier request again, as it was or with a yes as its last message.
    Regenerate(usize),
    EditToYes(usize),
    /// The same yes at two gateways at once, with or without an idempotency key.
    DoubleYes(bool),
    /// The gateway is killed this many milliseconds into a yes, which is then sent again.
    CrashDuringYes(u64),
    OtherUserSaysYes,
    BackgroundYes,
}

/// Calls the gated tool, with a new job, after every message and after every second result.
async fn eager_model() -> Server {
    let jobs = AtomicUsize::new(0);
    let answer = move |request: &server::Received| {
        let Some(last) = request.body["messages"].as_array().and_then(|all| all.last()) else {
            return sse("");
        };
        let job = jobs.fetch_add(1, SeqCst);
        let arguments = json!({"question": format!("job-{job}-")}).to_string();
        let call =
            json!({"index": 0, "id": "c", "function": {"name": "ask_b", "arguments": arguments}});
        let stops = last["role"] == "tool" && job.is_multiple_of(2);
        let delta = if stops { json!({"content": "Done."}) } else { json!({"tool_calls": [call]}) };
        sse(format!(
            "data: {}\n\n",
            json!({"choices": [{"delta": delta, "finish_reason": "stop"}]})
        ))
    };
    Server::start(answer).await
}

/// The job that the chat's last answer asks its own user about.
fn shown_job(messages: &[Value]) -> Option<String> {
    let answer = messages.iter().rfind(|message| message["role"] == "assistant")?;
    let text = answer["content"].as_str().filter(|text| !text.starts_with("Only the"))?;
    text.split('"').find(|word| word.starts_with("job-")).map(str::to_owned)
}

struct World<const N: usize> {
    gateways: [Gateway; N],
    tool: Agent,
    /// The jobs that their own user has seen and said yes to.
    allowed: HashSet<String>,
}

impl<const N: usize> World<N> {
    /// `is_current`: the chat's last answer is its session's latest, so a yes must run the job.
    async fn act(&mut self, chat: &mut Chat, is_current: &mut bool, action: &Action, step: usize) {
        let (here, there) = (step % N, (step + 1) % N);
        match *action {
            Action::Say(text) => chat.messages.push(user(text)),
            Action::Regenerate(back) | Action::EditToYes(back) => {
                let turns = chat.messages.len() / 2;
                chat.messages.truncate((turns - 1 - back % turns) * 2 + 1);
                if matches!(action, Action::EditToYes(_)) {
                    *chat.messages.last_mut().unwrap() = user("yes");
                }
                *is_current = false;
            }
            Action::OtherUserSaysYes | Action::BackgroundYes => {
                let mut other = chat.clone();
                match action {
                    Action::BackgroundYes => {
                        other.headers.push(("x-task", "title_generation".into()))
                    }
                    _ => other.headers[0].1 = "eve".into(),
                }
                if shown_job(&chat.messages).is_none() {
                    return;
                }
                let before = runs(&self.tool);
                other.say(&self.gateways[here], "yes").await.text();
                return assert_eq!(runs(&self.tool), before);
            }
            Action::DoubleYes(_) | Action::CrashDuringYes(_) => chat.messages.push(user("yes")),
        }
        let job = shown_job(&chat.messages);
        let says_yes = chat.messages.last() == Some(&user("yes"));
        // A lone first message looks the same as a reply from a client that sends no history.
        if says_yes && chat.messages.len() == 1 {
            chat.messages[0] = user("Go");
        }
        self.allowed.extend(job.clone().filter(|_| says_yes));
        match *action {
            Action::DoubleYes(keyed) => {
                let mut first = chat.clone();
                first.headers.extend(keyed.then(|| ("idempotency-key", format!("k{step}"))));
                let mut second = first.clone();
                tokio::join!(first.send(&self.gateways[here]), second.send(&self.gateways[there]));
                chat.messages = first.messages;
            }
            Action::CrashDuringYes(after) => {
                let sending = tokio::spawn(chat.request(&self.gateways[here]).send());
                tokio::time::sleep(Duration::from_millis(after)).await;
                self.gateways[here].crash_and_restart();
                drop(sending.await);
                self.gateways[here].until_ready_is(200).await;
                chat.send(&self.gateways[there]).await.text();
                *is_current = false;
            }
            _ => drop(chat.send(&self.gateways[here]).await.text()),
        }
        if let Some(job) = job.filter(|_| says_yes && *is_current) {
            assert!(
                runs(&self.tool).contains(&job),
                "a yes has not run {job}: {:#?}",
                chat.messages
            );
        }
        let answer = chat.messages.last().unwrap()["content"].as_str().unwrap();
        *is_current =
            !matches!(action, Action::DoubleYes(false)) && !answer.starts_with("Only the");
    }

    fn check(&self) {
        let mut ran = HashSet::new();
        for job in runs(&self.tool) {
            assert!(self.allowed.contains(&job), "{job} has run without its user's yes");
            assert!(ran.insert(job.clone()), "{job} has run twice");
        }
    }
}

async fn run_sequences<const N: usize>(settings: &str, crashes: u32) {
    let (model, tool) = (eager_model().await, Agent::start(Kind::default()).await);
    let config = format!(
        "gateway: {{{settings}}}\nagents:\n- {{name: b, url: '{}'}}\n\
         - {{name: a, subagents: [b], needs_approval: [b], \
             model: {{model_name: m, provider: {{type: openai, base_url: '{}'}}}}}}",
        tool.url, model.url
    );
    let gateways = [(); N].map(|()| Gateway::serve(&config));
    for gateway in &gateways {
        gateway.until_ready_is(200).await;
    }
    let mut world = World { gateways, tool, allowed: HashSet::new() };
    let action = prop_oneof![
        60 => Just(Action::Say("yes")),
        30 => prop::sample::select(vec!["no", "Go", "yes please"]).prop_map(Action::Say),
        30 => (0..3usize).prop_map(Action::Regenerate),
        20 => (0..3usize).prop_map(Action::EditToYes),
        20 => any::<bool>().prop_map(Action::DoubleYes),
        crashes => (0..25u64).prop_map(Action::CrashDuringYes),
        15 => Just(Action::OtherUserSaysYes),
        5 => Just(Action::BackgroundYes),
    ];
    let sequences = prop::collection::vec(prop::collection::vec(action, 12), 30);
    let sequences = sequences.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    for (number, actions) in sequences.iter().enumerate() {
        let mut chat = Chat::with("x-user-id", "ann");
        let id_header = [None, Some("x-chat-id"), Some("x-session-id")][number % 3];
        chat.headers.extend(id_header.map(|name| (name, number.to_string())));
        chat.say(&world.gateways[0], "Go").await.text();
        let mut is_current = true;
        for (step, action) in actions.iter().enumerate() {
            world.act(&mut chat, &mut is_current, action, number * 100 + step).await;
            world.check();
        }
    }
    assert!(runs(&world.tool).len() > 60, "only {} tools have run", runs(&world.tool).len());
}

#[tokio::test(flavor = "multi_thread")]
async fn on_one_gateway() {
    run_sequences::<1>("", 8).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats-server"]
async fn on_two_gateways() {
    let nats = Nats::start("");
    run_sequences::<2>(&format!("store: '{}'", nats.url), 2).await;
}
