//! Keeps a Socket Mode connection open, and acknowledges what comes over it.

use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message as Frame;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use tokio_util::sync::CancellationToken;

use super::Bot;
use super::api::{Api, Fault, Identity};
use super::event::Event;

const HELLO_WITHIN: Duration = Duration::from_secs(30);
/// A socket that drops at once is not opened again faster than this.
const BETWEEN_CONNECTS: Duration = Duration::from_secs(1);
const SLOWEST_SIGN_IN: Duration = Duration::from_secs(60);
const CONNECT_RETRY_DELAY: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(15);
const PONG_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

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

/// Connects again whenever a socket ends, until the gateway shuts down.
pub async fn listen(bot: &Bot, queue: mpsc::Sender<Event>) {
    let stay_connected = async {
        let mut close = bot.closing.child_token();
        loop {
            let earliest = Instant::now() + BETWEEN_CONNECTS;
            let socket = timeout(HELLO_WITHIN, connect(&bot.api)).await;
            // Only now is the previous socket closed: it took events while this one connected.
            std::mem::replace(&mut close, bot.closing.child_token()).cancel();
            if let Ok(Some(socket)) = socket {
                tracing::info!("connected to Slack");
                let reconnect = CancellationToken::new();
                bot.tasks.spawn(serve(socket, queue.clone(), close.clone(), reconnect.clone()));
                reconnect.cancelled().await;
            } else {
                tracing::error!("cannot connect with SLACK_APP_TOKEN, and will try again");
            }
            sleep_until(earliest).await;
        }
    };
    bot.closing.run_until_cancelled(stay_connected).await;
}

/// A socket on which Slack has said hello. Errors are not logged: they may hold its secret address.
async fn connect(api: &Api) -> Option<Socket> {
    let mut socket = loop {
        if let Ok(url) = api.socket_url().await
            && let Ok((socket, _)) = connect_async(url).await
        {
            break socket;
        }
        sleep(CONNECT_RETRY_DELAY).await;
    };
    loop {
        match envelope(&socket.next().await?.ok()?)["type"].as_str() {
            Some("hello") => return Some(socket),
            Some("disconnect") => return None,
            _ => {}
        }
    }
}

/// Runs until the socket fails or `close` is cancelled. Cancels `reconnect` to ask for a new one.
async fn serve(
    mut socket: Socket,
    queue: mpsc::Sender<Event>,
    close: CancellationToken,
    reconnect: CancellationToken,
) {
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    let mut last_pong = Instant::now();
    loop {
        let outgoing = tokio::select! {
            () = close.cancelled() => break,
            _ = pings.tick() => match last_pong.elapsed() > PONG_TIMEOUT {
                true => break,
                false => Some(Frame::Ping(Default::default())),
            },
            frame = socket.next() => match frame {
                None | Some(Err(_) | Ok(Frame::Close(_))) => break,
                Some(Ok(Frame::Pong(_))) => {
                    last_pong = Instant::now();
                    None
                }
                Some(Ok(frame)) => receive(&envelope(&frame), &queue, &reconnect),
            },
        };
        let Some(frame) = outgoing else { continue };
        let Ok(Ok(())) = timeout(PONG_TIMEOUT, socket.send(frame)).await else { break };
    }
    reconnect.cancel();
    let _ = timeout(CLOSE_TIMEOUT, socket.close(None)).await;
}

/// The JSON in a frame, or null.
fn envelope(frame: &Frame) -> Value {
    let Frame::Text(text) = frame else { return Value::Null };
    text.parse().unwrap_or_default()
}

/// Returns the acknowledgement to send. It never waits, because the socket is not read meanwhile.
fn receive(
    envelope: &Value,
    queue: &mpsc::Sender<Event>,
    reconnect: &CancellationToken,
) -> Option<Frame> {
    let kind = envelope["type"].as_str()?;
    if kind == "disconnect" {
        reconnect.cancel();
    } else if let Some(event) = Event::read(kind, &envelope["payload"])
        && queue.try_send(event).is_err()
    {
        tracing::warn!("an event cannot be taken now, and is left for Slack to resend");
        return None;
    }
    Some(Frame::text(json!({"envelope_id": envelope.get("envelope_id")?}).to_string()))
}
