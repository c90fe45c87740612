//! Runs the turn of one message, and shows it in the thread.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::api::Fault;
use super::event::Said;
use super::line::Place;
use super::mrkdwn::{escape, render, split, unescape};
use super::{Bot, history};
use crate::gateway::Caller;
use crate::store::{EvictionClass, Expect, Key, Retention};
use crate::turn::{
    Error, ErrorCode, Message, Part, Renderer, Role, SessionHint, Text, TurnReader, TurnRequest,
    reached_agent,
};

/// Every unfinished message ends with this, so that one left by a crash is not taken for whole.
const WORKING: &str = ":hourglass_flowing_sand: _Working…_";
const NO_HISTORY: &str = ":warning: The agent did not get this thread's earlier messages";
/// Slack takes 4,000 characters in an edit.
const MESSAGE_BYTES: usize = 3900;
/// Leaves room for a line of progress.
const PIECE_BYTES: usize = 3200;
const MOST_PIECES: usize = 20;
const PROGRESS_CHARS: usize = 120;
const LOOK_EVERY: Duration = Duration::from_millis(300);
/// Slack allows about one message a second in a channel.
const BETWEEN_POSTS: Duration = Duration::from_secs(1);

pub struct Job {
    pub bot: Arc<Bot>,
    pub caller: Caller,
    pub said: Said,
    pub agent: String,
    /// How a message names the bot.
    pub mention: String,
}

/// What the thread is to show in the end.
#[derive(Default)]
struct Shown {
    /// The message that is being edited.
    ts: Option<String>,
    answer: String,
    warnings: Vec<String>,
}

pub fn failure(error: &Error) -> String {
    format!(":warning: *Failed:* {}", escape(&format!("{:.600}", error.message)))
}

impl Job {
    pub async fn run(self, place: Place) {
        let mut shown = Shown::default();
        if let Err(error) = self.converse(&place, &mut shown).await {
            if !error.reported {
                tracing::warn!(detail = error.detail, "a Slack message was refused: {error}");
            }
            shown.warnings.push(failure(&error));
        }
        self.finish(shown).await;
        place.leave().await;
    }

    async fn converse(&self, place: &Place, shown: &mut Shown) -> Result<(), Error> {
        let (said, store) = (&self.said, &self.caller.gateway.store);
        // Set for as long as the agent has had the thread's earlier messages.
        let briefed =
            Key::new("slack briefed", &[said.session().as_bytes(), self.agent.as_bytes()]);
        let prepare = async {
            place.wait().await?;
            Ok::<_, Error>(match store.get::<bool>(briefed).await?.0 {
                Some(_) => Ok(None),
                None => self.history().await,
            })
        };
        let closed =
            || Error::new(ErrorCode::Overloaded, "The gateway is shutting down. Try again.");
        let history = self.bot.closing.run_until_cancelled(prepare).await.ok_or_else(closed)??;
        let had_history = history.is_ok();
        let history = history.unwrap_or_else(|fault| {
            shown.warnings.push(format!("{NO_HISTORY}: {}.", escape(&fault.to_string())));
            None
        });
        if !said.files.is_empty() {
            shown.warnings.push(":warning: Files are not passed on to the agent.".into());
        }
        let reply = self.caller.start(self.turn(history)).await?;
        shown.ts = self.post(WORKING).await;
        let end = self.follow(reply, shown).await;
        if had_history && reached_agent(&end) && store.health().is_ok() {
            let keep = Retention {
                ttl: self.caller.snapshot.config.session_ttl,
                rank: EvictionClass::Normal,
            };
            // At worst the history is sent once more.
            let _ = store.put(briefed, &true, keep, Expect::Anything).await;
        }
        end
    }

    /// What was said before the bot was brought into the thread.
    async fn history(&self) -> Result<Option<String>, Fault> {
        let (said, config) = (&self.said, self.caller.snapshot.config.slack.as_ref());
        let late = !said.is_direct() && said.thread() != said.ts;
        match config.filter(|config| late && config.history_limit > 0) {
            Some(config) => history::before(&self.bot.api, said, config).await,
            None => Ok(None),
        }
    }

    fn turn(&self, history: Option<String>) -> TurnRequest {
        let (said, config) = (&self.said, self.caller.snapshot.config.slack.as_ref());
        let mut parts = Vec::from_iter(history.map(Part::Text));
        let text = unescape(said.text.replace(&self.mention, "").trim());
        // With no text at all, the agent would be asked to carry on its last answer.
        parts.push(Part::Text(if text.is_empty() { "(no text)".into() } else { text }));
        let prompt = config.and_then(|all| all.overrides.get(&said.channel)?.system_prompt.clone());
        let system = prompt.map(|prompt| Message::text(Role::System, prompt));
        let messages = system.into_iter().chain([Message { role: Role::User, parts }]).collect();
        let mut turn = TurnRequest::new(self.agent.clone(), messages);
        turn.request_id = format!("slack-{}-{}", said.channel, said.ts);
        turn.session = SessionHint::Named(said.session());
        turn.end_user = Some(format!("slack:{}", said.sender()));
        let project = format!("slack:{}:{}", said.team, said.channel);
        turn.metadata.insert("project_id".into(), project.into());
        turn.reading.live = true;
        turn
    }

    /// Reads the turn to its end, and edits the message meanwhile.
    async fn follow(&self, mut reply: TurnReader, shown: &mut Shown) -> Result<(), Error> {
        let notes = self.caller.snapshot.config.slack.as_ref().is_some_and(|own| own.show_progress);
        let mut renderer = Renderer::default();
        let (mut progress, mut stale, mut next) = (String::new(), false, Instant::now());
        loop {
            tokio::select! {
                () = reply.wait_for_events() => {}
                () = sleep_until(next), if stale => {}
            }
            let mut show = |text: Text<'_>| match text {
                Text::Answer(text) => {
                    shown.answer.push_str(text);
                    progress.clear();
                    stale = true;
                }
                Text::Progress(text) if notes => {
                    progress.push_str(text);
                    stale = true;
                }
                Text::Progress(_) => {}
            };
            if let Some(end) = reply.read(|event| renderer.event(event, &mut show)) {
                shown.answer += &renderer.finish(&end);
                return end.usage().map(drop).map_err(Error::clone);
            }
            if stale && Instant::now() >= next && reply.end().is_none() {
                let text = || preview(&shown.answer, &progress);
                stale = match &shown.ts {
                    Some(ts) => !self.bot.api.preview(&self.said.channel, ts, text).await,
                    None => false,
                };
                next = Instant::now() + LOOK_EVERY;
            }
        }
    }

    async fn finish(&self, Shown { ts, answer, warnings }: Shown) {
        let mut next = Instant::now();
        for (at, text) in messages(&answer, warnings).iter().enumerate() {
            if let Some(ts) = ts.as_ref().filter(|_| at == 0) {
                match self.bot.api.update(&self.said.channel, ts, text).await {
                    Ok(()) => continue,
                    Err(fault) => tracing::warn!("cannot edit an answer, so it is posted: {fault}"),
                }
            }
            // A gateway that is stopping has no time to spare, and Slack allows a burst.
            self.bot.closing.run_until_cancelled(sleep_until(next)).await;
            next = Instant::now() + BETWEEN_POSTS;
            if self.post(text).await.is_none() {
                self.post(":warning: *Failed:* The reply could not be posted in full.").await;
                return;
            }
        }
    }

    async fn post(&self, text: &str) -> Option<String> {
        self.bot.api.post(&self.said.channel, Some(self.said.thread()), text).await.ok()
    }
}

/// The start of the answer, and the last line of progress.
fn preview(answer: &str, progress: &str) -> String {
    let start = render(&answer[..answer.floor_char_boundary(PIECE_BYTES * 2)]);
    let start = split(&start, PIECE_BYTES).next().unwrap_or_default();
    let note = progress.trim_end().lines().next_back().unwrap_or_default();
    format!("{start}\n\n{WORKING} {}", escape(&format!("{note:.PROGRESS_CHARS$}"))).trim().into()
}

/// The pieces of a long answer are numbered, so that a missing one shows.
fn messages(answer: &str, mut warnings: Vec<String>) -> Vec<String> {
    let mut pieces: Vec<_> = split(&render(answer), PIECE_BYTES).take(MOST_PIECES + 1).collect();
    if pieces.len() > MOST_PIECES {
        pieces.pop();
        warnings.push(":warning: *Failed:* The rest of the answer is too long for Slack.".into());
    }
    let count = pieces.len();
    for (at, piece) in pieces.iter_mut().enumerate().filter(|_| count > 1) {
        *piece += &format!("\n_({}/{count})_", at + 1);
    }
    for warning in warnings {
        match pieces.last_mut().filter(|last| last.len() + warning.len() < MESSAGE_BYTES) {
            Some(last) => *last += &format!("\n\n{warning}"),
            None => pieces.push(warning),
        }
    }
    if pieces.is_empty() {
        pieces.push("_The agent finished without an answer._".into());
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_too_long_to_post_ends_as_a_failure() {
        let posted = messages(&"word ".repeat(100_000), Vec::new());
        assert_eq!(posted.len(), MOST_PIECES);
        assert!(posted[MOST_PIECES - 1].ends_with("too long for Slack."));
    }

    #[test]
    fn a_preview_is_escaped_and_marked_as_unfinished() {
        let shown = preview("**Hi** <!he", "first\n<@U1> looks\n");
        assert_eq!(shown, format!("*Hi* &lt;!he\n\n{WORKING} &lt;@U1&gt; looks"));
    }
}
