//! Applies changes to the configuration while the gateway runs.

use std::sync::Arc;
use std::time::Duration;

use super::Source;
use super::signals::Signals;
use crate::config::Config;
use crate::gateway::Gateway;

/// A change is applied when two readings this far apart agree, so never from a half-written file.
const READ_EVERY: Duration = Duration::from_millis(500);

/// Reading it all again also notices base files, certificates and swapped symbolic links.
pub async fn follow(gateway: &Gateway, source: Option<Source>, hangup: &mut Signals) {
    let Some(source) = source.map(Arc::new) else { return std::future::pending().await };
    let start = gateway.snapshot().config.clone();
    let (mut last, mut handled) = (Ok(start.clone()), Ok(start.clone()));
    loop {
        let asked = tokio::time::timeout(READ_EVERY, hangup.next()).await.is_ok();
        let source = source.clone();
        let Ok(read) = tokio::task::spawn_blocking(move || source.load()).await else { continue };
        let read = read.map_err(|error| format!("{error:#}"));
        if asked || read == last && read != handled {
            handled = read.clone();
            match async { apply(gateway, read.clone()?, &start).await }.await {
                Ok(()) => tracing::info!("the configuration was reloaded"),
                Err(error) => tracing::error!(error, "the old configuration stays"),
            }
        }
        last = read;
    }
}

async fn apply(gateway: &Gateway, mut config: Config, start: &Config) -> Result<(), String> {
    if config.listen != start.listen
        || config.store != start.store
        || config.limits.fixed_at_start() != start.limits.fixed_at_start()
    {
        tracing::warn!(
            "`listen`, `store`, and the limits on connections and the store need a restart"
        );
    }
    if config.slack_login().is_some_and(|login| Some(login) != start.slack_login()) {
        tracing::warn!("a new Slack channel, or a new `api_url` for it, needs a restart");
    }
    // What counts is the address that the gateway is really on.
    config.listen = start.listen;
    config.check_exposure().map_err(|error| error.to_string())?;
    if config.keys.is_empty() && !gateway.snapshot().config.keys.is_empty() {
        tracing::warn!("there are no API keys any more, so no caller needs one");
    }
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    gateway.reload(config).await.map_err(|error| format!("{error:#}"))
}
