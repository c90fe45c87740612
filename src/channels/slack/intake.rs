//! Decides, one event at a time, whether the bot answers, and with which agent.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::answer::{AnswerTask, failure_text};
use super::api::Identity;
use super::event::{Event, SlackMessage};
use super::routes::{RouteKey, Routes};
use super::session_queue::QueuePosition;
use super::{Bot, Result, commands};
use crate::config::SlackConfig;
use crate::gateway::Caller;
use crate::turn::{Error, ErrorCode, unix_millis};

const MAX_RECENT: usize = 2048;

struct Intake<'a> {
    bot: &'a Arc<Bot>,
    identity: Identity,
    /// Ids of recent messages and sessions. While the store is down, they are the only way to spot
    /// a duplicate, or a reply in a thread that the bot takes part in.
    recent: VecDeque<String>,
}

/// Returns at shutdown, once every acknowledged event has been handled.
pub async fn run(bot: &Arc<Bot>, identity: Identity, mut events: mpsc::Receiver<Event>) {
    let mut intake = Intake { bot, identity, recent: VecDeque::new() };
    while let Some(Some(event)) = bot.closing.run_until_cancelled(events.recv()).await {
        intake.on_event(event).await;
    }
    events.close();
    while let Some(event) = events.recv().await {
        intake.on_event(event).await;
    }
}

impl Intake<'_> {
    async fn on_event(&mut self, event: Event) {
        let caller = self.bot.gateway.slack_caller();
        let Some(config) = &caller.snapshot.config.slack else { return };
        match event {
            Event::Message(message) => self.on_message(message, &caller, config).await,
            Event::Command(command) => commands::respond(self.bot, command, &caller, config).await,
            Event::Join(join) if join.user == self.identity.user_id => {
                commands::on_join(self.bot, join, &caller, config).await;
            }
            Event::Join(_) => {}
        }
    }

    async fn on_message(&mut self, message: SlackMessage, caller: &Caller, config: &SlackConfig) {
        let from_self = message.sender() == self.identity.user_id
            || message.bot_id.is_some() && message.bot_id == self.identity.bot_id;
        let from_barred_bot =
            (message.bot_id.is_some() || message.sender() == "USLACKBOT") && !config.allow_bots;
        let is_allowed = config.allows_user(message.sender(), message.is_direct());
        if from_self || from_barred_bot || !is_allowed {
            return;
        }
        if let Some(click) = message.click.as_ref().filter(|it| it.value.user != message.sender()) {
            let (bot, url) = (self.bot.clone(), click.response_url.clone());
            let text = "Only the person who was asked can decide.";
            return self
                .bot
                .spawn(async move { bot.api.respond_to_command(url, text).await })
                .await;
        }
        let mention = format!("<@{}>", self.identity.user_id);
        let addressed = message.is_direct()
            || message.click.is_some()
            || message.kind == "app_mention"
            || message.text.contains(&mention);
        if !addressed && (message.thread_ts.is_none() || config.require_mention) {
            return;
        }
        let (id, session) = (format!("{} {}", message.channel, message.ts), message.session());
        if self.recent.contains(&id) {
            return;
        }
        let (bot, received) = (self.bot.clone(), unix_millis());
        match route_and_enqueue(&message, addressed, caller, config).await {
            Ok(None) => return,
            Ok(Some((agent, position))) => {
                let caller = caller.clone();
                let task = AnswerTask { bot, caller, message, received, agent, mention };
                self.bot.spawn(task.run(position)).await;
            }
            Err(error) => {
                let may_be_our_thread =
                    error.code != ErrorCode::StoreUnavailable || self.recent.contains(&session);
                if !addressed && !may_be_our_thread {
                    return;
                }
                tracing::warn!(detail = error.detail, "a Slack message was refused: {error}");
                let text = failure_text(&error);
                let (thread, channel) = (message.thread().to_owned(), message.channel);
                let post_error = async move { bot.api.post(&channel, Some(&thread), &text).await };
                self.bot.spawn(post_error).await;
            }
        }
        self.recent.extend([id, session]);
        self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT));
    }
}

/// Picks the agent and queues the message. `None` if it is not for the bot, or already claimed.
async fn route_and_enqueue(
    message: &SlackMessage,
    addressed: bool,
    caller: &Caller,
    config: &SlackConfig,
) -> Result<Option<(String, QueuePosition)>> {
    let routes = Routes { store: &caller.gateway.store, team: &message.team };
    let session = message.session();
    let thread_agent = routes.get(RouteKey::ThreadAgent(&session)).await?;
    if !addressed && thread_agent.is_none() || !routes.claim(&message.channel, &message.ts).await? {
        return Ok(None);
    }
    let default = config.default_agent.as_ref().map(ToString::to_string);
    let (name, command) = if let Some(click) = &message.click {
        (Some(click.value.agent.clone()), "route")
    } else if message.is_direct() {
        (routes.get(RouteKey::PreferredAgent(message.sender())).await?.or(default), "prefer")
    } else {
        // Reading a route renews it, so the inviter is kept while the channel is in use.
        routes.get(RouteKey::Inviter(&message.channel)).await?;
        let pin = routes.get(RouteKey::ChannelAgent(&message.channel)).await?;
        let configured =
            config.overrides.get(&message.channel).and_then(|settings| settings.agent.as_ref());
        let continued = thread_agent.clone().filter(|_| !addressed);
        (continued.or(configured.map(ToString::to_string)).or(pin).or(default), "route")
    };
    let Some(entry) = name.as_ref().and_then(|name| commands::find_agent(caller, name)) else {
        let problem = name.map_or("No agent is chosen here".into(), |name| {
            format!("{} cannot be reached from Slack", commands::label(caller, &name))
        });
        let agent_list = commands::agent_list(caller);
        let reason = format!("{problem}. Use `/vystak {command}` with one of: {agent_list}.");
        return Err(Error::new(ErrorCode::ModelNotFound, reason));
    };
    let agent = entry.name().to_string();
    // Recorded before the turn runs, so that a reply which arrives meanwhile is not ignored.
    if !message.is_direct() && thread_agent.as_ref() != Some(&agent) {
        routes.set(RouteKey::ThreadAgent(&session), Some(agent.clone())).await?;
    }
    Ok(Some((agent, QueuePosition::join(routes.store, message, entry.config.timeout).await?)))
}
