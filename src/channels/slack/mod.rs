//! Slack, by Socket Mode. `docs/slack.md` has the behaviour.
//!
//! `socket` acknowledges events and queues them. `intake` takes them one at a time, which keeps
//! their order, and leaves all that is slow to tasks: `answer` runs a turn and posts it.

mod answer;
mod api;
mod commands;
mod event;
mod history;
mod intake;
mod line;
mod mrkdwn;
mod routes;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::SlackCredentials;
use crate::gateway::Gateway;
use api::Api;

/// Events past this are not acknowledged, so Slack sends them again.
const QUEUED_EVENTS: usize = 1024;
const OPEN_TASKS: usize = 512;
/// How long a gateway that has drained goes on posting how its turns ended.
const LAST_POSTS: Duration = Duration::from_secs(4);

struct Bot {
    gateway: Arc<Gateway>,
    api: Api,
    tasks: TaskTracker,
    room: Arc<Semaphore>,
    /// No more events are taken, and no more turns started.
    closing: CancellationToken,
}

impl Bot {
    async fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let permit = self.room.clone().acquire_owned().await;
        self.tasks.spawn(async move {
            work.await;
            drop(permit);
        });
    }
}

/// The running channel.
pub struct Slack(Arc<Bot>);

impl Slack {
    /// Connects in the background, and keeps trying. `None` if there is no channel with tokens.
    pub fn start(gateway: &Arc<Gateway>) -> Result<Option<Self>> {
        let Some(api) = gateway.snapshot().config.slack_credentials().map(Api::new).transpose()?
        else {
            return Ok(None);
        };
        let bot = Arc::new(Bot {
            gateway: gateway.clone(),
            api,
            tasks: TaskTracker::new(),
            room: Arc::new(Semaphore::new(OPEN_TASKS)),
            closing: CancellationToken::new(),
        });
        let own = bot.clone();
        bot.tasks.spawn(async move {
            let Some(me) = own.closing.run_until_cancelled(socket::sign_in(&own.api)).await else {
                return;
            };
            let (queue, events) = mpsc::channel(QUEUED_EVENTS);
            tokio::join!(socket::listen(&own, queue), intake::run(&own, me, events));
        });
        Ok(Some(Self(bot)))
    }

    /// Leaves Slack's events to other gateways, and after `drain` posts what is left to post.
    pub async fn close_around(&self, drain: impl Future<Output = ()>) {
        self.0.closing.cancel();
        self.0.tasks.close();
        drain.await;
        if timeout(LAST_POSTS, self.0.tasks.wait()).await.is_err() {
            tracing::error!("stopping before all replies were posted to Slack");
        }
    }

    /// Tries both tokens, and says who the bot is.
    pub async fn probe(login: &SlackCredentials) -> Result<String> {
        let api = Api::new(login)?;
        let me = api.identity().await.context("SLACK_BOT_TOKEN")?;
        api.socket_url().await.context("SLACK_APP_TOKEN")?;
        Ok(format!("@{} in {}", me.user, me.team))
    }
}
