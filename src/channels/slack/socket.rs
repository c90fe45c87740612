//! Keeps a Socket Mode connection open, and acknowledges what comes over it.
//!
//! The crate's own listener is not used: its events drop the `bot_id` of a mention, and it waits
//! for a connection without end.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use slack_morphism::clients_manager::{
    SlackSocketModeClientsManager, SlackSocketModeClientsManagerFactory,
};
use slack_morphism::listener::SlackClientEventsListenerEnvironment;
use slack_morphism::{
    SlackClientSocketModeConfig, SlackSocketModeClientListener, SlackSocketModeWssClientId,
};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Bot;
use super::api::{Api, Fault, Identity};
use super::event::Event;

const HELLO_WITHIN: Duration = Duration::from_secs(30);
/// A socket that drops at once is not opened again faster than this.
const BETWEEN_CONNECTS: Duration = Duration::from_secs(1);
const SLOWEST_SIGN_IN: Duration = Duration::from_secs(60);

type Connection = Arc<dyn SlackSocketModeClientsManager + Send + Sync>;

pub async fn sign_in(api: &Api) -> Identity {
    let mut pause = BETWEEN_CONNECTS;
    loop {
        let fault = match api.identity().await {
            Ok(me) => return me,
            Err(fault) => fault,
        };
        tracing::error!("cannot sign in with SLACK_BOT_TOKEN, and will try again: {fault}");
        sleep(if let Fault::Limited(wait) = fault { wait } else { pause }).await;
        pause = SLOWEST_SIGN_IN.min(pause * 2);
    }
}

/// Returns when the channel closes.
pub async fn listen(bot: &Bot, queue: mpsc::Sender<Event>) {
    let mut open: Vec<Connection> = Vec::new();
    let keep_open = async {
        loop {
            let (greeted, ended) = Default::default();
            let listener = Arc::new(Listener { queue: queue.clone(), greeted, ended });
            let earliest = Instant::now() + BETWEEN_CONNECTS;
            open.push(connect(&bot.api, listener.clone()).await);
            let hello = listener.ended.run_until_cancelled(listener.greeted.cancelled());
            let _ = timeout(HELLO_WITHIN, hello).await;
            let connected = listener.greeted.is_cancelled();
            // A socket that Slack has asked to replace takes events until the next one is up.
            while open.len() > usize::from(connected) {
                open.remove(0).shutdown().await;
            }
            if connected {
                tracing::info!("connected to Slack");
                listener.ended.cancelled().await;
            } else {
                tracing::error!("cannot connect with SLACK_APP_TOKEN, and will try again");
            }
            sleep_until(earliest).await;
        }
    };
    bot.closing.run_until_cancelled(keep_open).await;
    for connection in open {
        connection.shutdown().await;
    }
}

async fn connect(api: &Api, listener: Arc<Listener>) -> Connection {
    let environment = Arc::new(SlackClientEventsListenerEnvironment::new(api.client.clone()));
    let connection = api.client.http_api.connector.new_clients_manager(environment);
    let config = SlackClientSocketModeConfig::new()
        .with_max_connections_count(1)
        .with_reconnect_timeout_in_seconds(10)
        .with_ping_failure_threshold_times(2);
    // Any failure shows as a missing hello.
    let _ = connection.register_new_token(&config, api.app_token.clone(), listener).await;
    connection.start().await;
    connection
}

struct Listener {
    queue: mpsc::Sender<Event>,
    greeted: CancellationToken,
    ended: CancellationToken,
}

#[async_trait::async_trait]
impl SlackSocketModeClientListener for Listener {
    /// Returns the acknowledgement. Nothing is read meanwhile, so it never waits.
    async fn on_message(&self, _: &SlackSocketModeWssClientId, frame: String) -> Option<String> {
        let frame: Value = serde_json::from_str(&frame).ok()?;
        match frame["type"].as_str()? {
            "hello" => self.greeted.cancel(),
            "disconnect" => self.ended.cancel(),
            kind => {
                let event = Event::read(kind, &frame["payload"]);
                if event.is_some_and(|event| self.queue.try_send(event).is_err()) {
                    tracing::warn!("an event cannot be taken now, and is left for Slack to resend");
                    return None;
                }
            }
        }
        Some(json!({"envelope_id": frame.get("envelope_id")?}).to_string())
    }

    /// It may hold the socket's address. A connection that fails shows as a missing hello.
    async fn on_error(&self, _: Box<dyn std::error::Error + Send + Sync>) {}

    async fn on_disconnect(&self, _: &SlackSocketModeWssClientId) {
        self.ended.cancel();
    }
}
