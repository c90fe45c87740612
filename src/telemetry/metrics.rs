//! Prometheus metrics. Labels come from the configuration or from fixed sets, never from a request.

use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::Report;
use crate::turn::ErrorCode;

const PREFIX: &str = "vystak_gateway";
const SECONDS: [f64; 14] =
    [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0];

type Labels<const N: usize> = [(&'static str, String); N];
type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    turns: Family<Labels<2>, Counter>,
    first_token: Family<Labels<1>, Histogram>,
    duration: Family<Labels<1>, Histogram>,
    sessions: Family<Label, Counter>,
    refusals: Family<Label, Counter>,
}

/// What is read off the gateway when it is scraped.
pub struct Gauges {
    pub open_turns: usize,
    pub open_streams: usize,
    pub open_connections: usize,
    /// For each agent, whether each replica is up.
    pub agents: Vec<(String, Vec<bool>)>,
    pub mailboxes: Vec<MailboxGauges>,
}

#[derive(serde::Serialize)]
pub struct MailboxGauges {
    pub address: String,
    /// Its messages that have not ended, and the age of the oldest in seconds.
    pub depth: u64,
    pub age: u64,
    pub dead: u64,
}

impl Metrics {
    pub fn new() -> Self {
        let times = || Family::<_, _>::new_with_constructor(|| Histogram::new(SECONDS));
        let (turns, sessions, refusals) = Default::default();
        let registry = Registry::with_prefix(PREFIX);
        let mut all =
            Self { registry, turns, first_token: times(), duration: times(), sessions, refusals };
        let registry = &mut all.registry;
        registry.register("turns", "Turns that have ended", all.turns.clone());
        let first_token = all.first_token.clone();
        registry.register(
            "time_to_first_token_seconds",
            "Time to a turn's first text",
            first_token,
        );
        registry.register("turn_duration_seconds", "Time to a turn's end", all.duration.clone());
        registry.register("sessions", "Turns by how their session was found", all.sessions.clone());
        registry.register("refusals", "Requests that failed before any turn", all.refusals.clone());
        all
    }

    pub fn turn(&self, report: &Report<'_>) {
        let agent = [("agent", report.agent.to_owned())];
        self.duration.get_or_create(&agent).observe(report.duration.as_secs_f64());
        if let Some(time) = report.first_token {
            self.first_token.get_or_create(&agent).observe(time.as_secs_f64());
        }
        let [agent] = agent;
        self.turns.get_or_create(&[agent, ("outcome", report.outcome.to_owned())]).inc();
        if let Some(session) = report.session {
            self.sessions.get_or_create(&[("source", session.source.as_str())]).inc();
        }
    }

    pub fn refusal(&self, code: ErrorCode) {
        self.refusals.get_or_create(&[("code", code.as_str())]).inc();
    }

    /// The OpenMetrics text, with the lines of only those agents that `shows` lets through.
    pub fn render(&self, now: Gauges, shows: impl Fn(&str) -> bool) -> String {
        let mut gauges = Registry::with_prefix(PREFIX);
        let gauge = |count: usize| ConstGauge::new(count as i64);
        gauges.register(
            "open_turns",
            "Turns that are running or being read",
            gauge(now.open_turns),
        );
        gauges.register("open_streams", "Open turns that are streamed", gauge(now.open_streams));
        gauges.register("open_connections", "Connections of clients", gauge(now.open_connections));
        let up = Family::<Labels<2>, Gauge>::default();
        for (agent, replicas) in now.agents {
            for (replica, is_up) in replicas.into_iter().enumerate() {
                let labels = [("agent", agent.clone()), ("replica", replica.to_string())];
                up.get_or_create(&labels).set(is_up.into());
            }
        }
        gauges.register("agent_up", "Whether a replica took its last connection", up);
        let mut of_mailboxes = |name, help, value: fn(&MailboxGauges) -> u64| {
            let family = Family::<Labels<1>, Gauge>::default();
            for mailbox in &now.mailboxes {
                // A key's name is any text, and a label is written as it is.
                let address = mailbox.address.replace('\\', "\\\\").replace('"', "\\\"");
                family.get_or_create(&[("mailbox", address)]).set(value(mailbox) as i64);
            }
            gauges.register(name, help, family);
        };
        of_mailboxes("mailbox_depth", "Messages that are queued or leased", |mailbox| {
            mailbox.depth
        });
        of_mailboxes("mailbox_age_seconds", "The age of the oldest of them", |mailbox| mailbox.age);
        of_mailboxes("mailbox_dead", "Messages that were given up", |mailbox| mailbox.dead);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ =
            encode_registry(&mut text, &gauges).and_then(|()| encode(&mut text, &self.registry));
        let lines = text.split_inclusive('\n').filter(|line| {
            let agent = line.split_once("agent=\"").and_then(|(_, rest)| rest.split('"').next());
            agent.is_none_or(&shows)
        });
        lines.collect()
    }
}
