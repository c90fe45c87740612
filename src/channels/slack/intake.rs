//! Decides, one event at a time, whether the bot answers, and with which agent.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::answer::{Job, failure};
use super::api::Identity;
use super::event::{Event, Said};
use super::line::Place;
use super::routes::{Fact, Routes};
use super::{Bot, commands};
use crate::config::SlackConfig;
use crate::gateway::Caller;
use crate::turn::{Error, ErrorCode};

const REMEMBERED: usize = 2048;

struct Intake<'a> {
    bot: &'a Arc<Bot>,
    me: Identity,
    /// The latest messages and sessions, which is all there is to go by while the store is down.
    recent: VecDeque<String>,
}

/// Returns when the channel has closed, and all that was acknowledged is dealt with.
pub async fn run(bot: &Arc<Bot>, me: Identity, mut events: mpsc::Receiver<Event>) {
    let mut intake = Intake { bot, me, recent: VecDeque::new() };
    while let Some(Some(event)) = bot.closing.run_until_cancelled(events.recv()).await {
        intake.take(event).await;
    }
    events.close();
    while let Some(event) = events.recv().await {
        intake.take(event).await;
    }
}

impl Intake<'_> {
    async fn take(&mut self, event: Event) {
        let caller = self.bot.gateway.slack_caller();
        let Some(config) = &caller.snapshot.config.slack else { return };
        match event {
            Event::Said(said) => self.hear(said, &caller, config).await,
            Event::Command(command) => commands::obey(self.bot, command, &caller, config).await,
            Event::Joined(joined) if joined.user == self.me.user_id => {
                commands::settle_in(self.bot, joined, &caller, config).await;
            }
            Event::Joined(_) => {}
        }
    }

    async fn hear(&mut self, said: Said, caller: &Caller, config: &SlackConfig) {
        let own = said.sender() == self.me.user_id
            || said.bot_id.is_some() && said.bot_id == self.me.bot_id;
        let barred = (said.bot_id.is_some() || said.sender() == "USLACKBOT") && !config.allow_bots;
        if own || barred || !config.allows_user(said.sender(), said.is_direct()) {
            return;
        }
        let mention = format!("<@{}>", self.me.user_id);
        let addressed =
            said.is_direct() || said.kind == "app_mention" || said.text.contains(&mention);
        if !addressed && (said.thread_ts.is_none() || config.require_mention) {
            return;
        }
        let (id, session) = (format!("{} {}", said.channel, said.ts), said.session());
        if self.recent.contains(&id) {
            return;
        }
        let bot = self.bot.clone();
        match admit(&said, addressed, caller, config).await {
            Ok(None) => return,
            Ok(Some((agent, place))) => {
                let job = Job { bot, caller: caller.clone(), said, agent, mention };
                self.bot.spawn(job.run(place)).await;
            }
            Err(error) => {
                let for_us =
                    error.code != ErrorCode::StoreUnavailable || self.recent.contains(&session);
                if !addressed && !for_us {
                    return;
                }
                tracing::warn!(detail = error.detail, "a Slack message was refused: {error}");
                let refuse = async move {
                    let _ =
                        bot.api.post(&said.channel, Some(said.thread()), &failure(&error)).await;
                };
                self.bot.spawn(refuse).await;
            }
        }
        self.recent.extend([id, session]);
        self.recent.drain(..self.recent.len().saturating_sub(REMEMBERED));
    }
}

/// The agent and a place in line, or `None` if the message is not this gateway's to answer.
async fn admit(
    said: &Said,
    addressed: bool,
    caller: &Caller,
    config: &SlackConfig,
) -> Result<Option<(String, Place)>, Error> {
    let routes = Routes { store: &caller.gateway.store, team: &said.team };
    let session = said.session();
    let bound = routes.get(Fact::Binding(&session)).await?;
    if !addressed && bound.is_none() || !routes.claim(&said.channel, &said.ts).await? {
        return Ok(None);
    }
    let default = config.default_agent.as_ref().map(ToString::to_string);
    let (name, command) = if said.is_direct() {
        (routes.get(Fact::Preference(said.sender())).await?.or(default), "prefer")
    } else {
        // Reading them keeps them for as long as the channel is in use.
        routes.get(Fact::Inviter(&said.channel)).await?;
        let pin = routes.get(Fact::Pin(&said.channel)).await?;
        let fixed = config.overrides.get(&said.channel).and_then(|own| own.agent.as_ref());
        let followed = bound.clone().filter(|_| !addressed);
        (followed.or(fixed.map(ToString::to_string)).or(pin).or(default), "route")
    };
    let Some(entry) = name.as_ref().and_then(|name| commands::named(caller, name)) else {
        let what = name.map_or("No agent is chosen here".into(), |name| {
            format!("{} cannot be reached from Slack", commands::label(caller, &name))
        });
        let choices = commands::choices(caller);
        let message = format!("{what}. Use `/vystak {command}` with one of: {choices}.");
        return Err(Error::new(ErrorCode::ModelNotFound, message));
    };
    let agent = entry.name().to_string();
    // Bound before it is answered, so that a reply which comes meanwhile is not lost.
    if !said.is_direct() && bound.as_ref() != Some(&agent) {
        routes.set(Fact::Binding(&session), Some(agent.clone())).await?;
    }
    Ok(Some((agent, Place::take(routes.store, said, entry.config.timeout).await?)))
}
