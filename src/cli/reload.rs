//! Applies changes to the configuration while the gateway runs.

use std::sync::Arc;
use std::time::Duration;

use super::ConfigArgs;
use super::signals::Signals;
use crate::config::Config;
use crate::gateway::Gateway;

/// A change is applied only when two polls in a row agree, so never from a half-written file.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Reloads on SIGHUP or on a change. It polls by loading the whole configuration, which also
/// notices changes to base files, certificates and symbolic links.
pub async fn watch(gateway: &Gateway, args: Option<ConfigArgs>, hangup: &mut Signals) {
    let Some(args) = args.map(Arc::new) else { return std::future::pending().await };
    let at_startup = gateway.snapshot().config.clone();
    let (mut previous, mut last_tried) = (Ok(at_startup.clone()), Ok(at_startup.clone()));
    loop {
        let got_hangup = tokio::time::timeout(POLL_INTERVAL, hangup.next()).await.is_ok();
        let args = args.clone();
        let Ok(loaded) = tokio::task::spawn_blocking(move || args.load()).await else { continue };
        let loaded = loaded.map_err(|error| format!("{error:#}"));
        if got_hangup || loaded == previous && loaded != last_tried {
            last_tried = loaded.clone();
            match async { apply(gateway, loaded.clone()?, &at_startup).await }.await {
                Ok(()) => tracing::info!("the configuration was reloaded"),
                Err(error) => tracing::error!(error, "the old configuration stays"),
            }
        }
        previous = loaded;
    }
}

async fn apply(gateway: &Gateway, mut config: Config, at_startup: &Config) -> Result<(), String> {
    if config.listen != at_startup.listen
        || config.store != at_startup.store
        || config.limits.fixed_at_start() != at_startup.limits.fixed_at_start()
    {
        tracing::warn!(
            "`listen`, `store`, and the limits on connections and the store need a restart"
        );
    }
    if config.slack_credentials().is_some_and(|slack| Some(slack) != at_startup.slack_credentials())
    {
        tracing::warn!("a new Slack channel, or a new `api_url` for it, needs a restart");
    }
    // The listener has not moved, so exposure is checked for the address from startup.
    config.listen = at_startup.listen;
    config.check_exposure().map_err(|error| error.to_string())?;
    if config.keys.is_empty() && !gateway.snapshot().config.keys.is_empty() {
        tracing::warn!("there are no API keys any more, so no caller needs one");
    }
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    gateway.reload(config).await.map_err(|error| format!("{error:#}"))
}
