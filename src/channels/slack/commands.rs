//! What sets routes: `/vystak`, and the bot's invitation to a channel.

use std::sync::Arc;

use super::Bot;
use super::answer::failure;
use super::event::{Command, Joined};
use super::mrkdwn::escape;
use super::routes::{Fact, Routes};
use crate::agents::{self, AgentEntry};
use crate::config::{SlackConfig, SlackPolicy};
use crate::gateway::Caller;
use crate::turn::Error;

const HELP: &str = "`/vystak route AGENT` pins this channel to an agent; `/vystak unroute` unpins it.\n\
    `/vystak prefer AGENT` picks your agent for direct messages; `/vystak unprefer` forgets it.\n\
    `/vystak status` shows both.";

pub fn named<'a>(caller: &'a Caller, name: &str) -> Option<&'a AgentEntry> {
    agents::find(name, None, caller.visible()).ok()
}

pub fn label(caller: &Caller, name: &str) -> String {
    named(caller, name).map_or(name, |entry| &entry.label).into()
}

pub fn choices(caller: &Caller) -> String {
    caller.visible().map(|entry| format!("`{}`", entry.label)).collect::<Vec<_>>().join(", ")
}

pub async fn obey(bot: &Arc<Bot>, command: Command, caller: &Caller, config: &SlackConfig) {
    let text = run(&command, caller, config).await.unwrap_or_else(|error| failure(&error));
    let own = bot.clone();
    bot.spawn(async move {
        if let Err(fault) = own.api.respond(command.response_url, &text).await {
            tracing::error!("cannot answer a command: {fault}");
        }
    })
    .await;
}

async fn run(command: &Command, caller: &Caller, config: &SlackConfig) -> Result<String, Error> {
    let routes = Routes { store: &caller.gateway.store, team: &command.team_id };
    let (channel, user, text) = (&*command.channel_id, &*command.user_id, command.text.trim());
    let (verb, name) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let (verb, name) = (&*verb.to_lowercase(), name.trim());
    let fixed = config.overrides.get(channel).and_then(|own| own.agent.as_ref());
    let (in_channels, direct) = (config.allows_user(user, false), config.allows_user(user, true));
    let allowed = match verb {
        "route" | "unroute" => in_channels,
        "prefer" | "unprefer" => direct,
        _ => in_channels || direct,
    };
    let (fact, subject) = match verb {
        _ if !allowed => return Ok("The gateway's configuration does not let you do this.".into()),
        "route" | "unroute" if channel.starts_with('D') => {
            return Ok("For direct messages, use `/vystak prefer`.".into());
        }
        "route" | "unroute" if fixed.is_some() => {
            return Ok("This channel's agent is set in the gateway's configuration.".into());
        }
        "route" | "unroute" => {
            let inviter = routes.get(Fact::Inviter(channel)).await?;
            if !config.anyone_may_pin && inviter.as_deref() != Some(user) {
                return Ok("Only the person who invited me to this channel can route it. If I \
                           missed the invitation, remove me and invite me again."
                    .into());
            }
            (Fact::Pin(channel), "This channel")
        }
        "prefer" | "unprefer" => (Fact::Preference(user), "Your direct messages"),
        "status" => {
            let pin = routes.get(Fact::Pin(channel)).await?;
            let here = describe(fixed.map(ToString::to_string).or(pin), caller, config);
            let own = describe(routes.get(Fact::Preference(user)).await?, caller, config);
            return Ok(format!("This channel: {here}\nYour direct messages: {own}"));
        }
        _ => return Ok(format!("{HELP}\nAgents: {}", choices(caller))),
    };
    let agent = match named(caller, name) {
        _ if verb.starts_with("un") => None,
        Some(entry) => Some(entry.name().to_string()),
        None => return Ok(format!("Name one of these agents: {}", choices(caller))),
    };
    routes.set(fact, agent.clone()).await?;
    Ok(format!("{subject}: {}", describe(agent, caller, config)))
}

fn describe(chosen: Option<String>, caller: &Caller, config: &SlackConfig) -> String {
    match (chosen, &config.default_agent) {
        (Some(name), _) => format!("`{}`", escape(&label(caller, &name))),
        (None, Some(name)) => format!("`{}` (the default)", label(caller, &name.to_string())),
        (None, None) => "no agent".into(),
    }
}

/// The bot has joined a channel.
pub async fn settle_in(bot: &Arc<Bot>, joined: Joined, caller: &Caller, config: &SlackConfig) {
    let (routes, channel) =
        (Routes { store: &caller.gateway.store, team: &joined.team }, &*joined.channel);
    let welcome = async {
        if !routes.claim(channel, &joined.event_id).await? {
            return Ok(None);
        }
        routes.set(Fact::Inviter(channel), joined.inviter.clone()).await?;
        if let [only] = config.agents.as_slice() {
            routes.set(Fact::Pin(channel), Some(only.to_string())).await?;
        }
        let welcome =
            config.welcome.as_ref().filter(|_| config.group_policy != SlackPolicy::Disabled);
        Ok(welcome.map(|text| text.replace("{agent_mentions}", &choices(caller))))
    };
    let Some(text) = welcome.await.unwrap_or_else(|error: Error| Some(failure(&error))) else {
        return;
    };
    let own = bot.clone();
    bot.spawn(async move { drop(own.api.post(&joined.channel, None, &text).await) }).await;
}
