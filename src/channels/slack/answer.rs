//! Runs the turn for one Slack message, and posts its answer in the thread.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::content::full_text;
use super::event::SlackMessage;
use super::mrkdwn::{escape, render, split, unescape};
use super::session_queue::QueuePosition;
use super::{Bot, Result, buttons, history};
use crate::gateway::{Caller, TurnRequest};
use crate::store::{EvictionClass, Key, Retention, WriteIf};
use crate::turn::{
    End, Error, ErrorCode, Message, Need, Part, Question, Renderer, ResumeTarget, Role,
    SessionHint, Text, TurnReader,
};

/// Ends every unfinished message, so that one left by a crash does not look complete.
const WORKING_MARKER: &str = ":hourglass_flowing_sand: _Working…_";
const NO_HISTORY_WARNING: &str = ":warning: The agent did not get this thread's earlier messages";
/// Slack takes 4,000 characters in an edit.
const MAX_MESSAGE_BYTES: usize = 3900;
/// A long answer is split into pieces of this size, which leaves room for a line of progress.
const MAX_PIECE_BYTES: usize = 3200;
const MAX_PIECES: usize = 20;
const MAX_PROGRESS_CHARS: usize = 120;
const PREVIEW_RETRY_DELAY: Duration = Duration::from_millis(300);
/// Slack allows about one message a second in a channel.
const POST_INTERVAL: Duration = Duration::from_secs(1);

pub struct AnswerTask {
    pub bot: Arc<Bot>,
    pub caller: Caller,
    pub message: SlackMessage,
    /// In Unix milliseconds.
    pub received: u64,
    pub agent: String,
    /// The markup that mentions the bot, which is removed from the text.
    pub mention: String,
}

/// What to post when the turn ends.
#[derive(Default)]
struct ThreadReply {
    /// The Slack id of the placeholder message, which is edited as the answer grows.
    ts: Option<String>,
    answer: String,
    warnings: Vec<String>,
    needs: Vec<Need>,
}

pub fn failure_text(error: &Error) -> String {
    format!(":warning: *Failed:* {}", escape(&format!("{:.600}", error.message)))
}

impl AnswerTask {
    pub async fn run(self, position: QueuePosition) {
        let mut reply = ThreadReply::default();
        let result = self.run_turn(&position, &mut reply).await;
        if let Some(click) = &self.message.click {
            let note = match &result {
                // The question may still be open, so the buttons stay for another try.
                Err(error) if !error.delivered && error.code != ErrorCode::InvalidRequest => None,
                Err(error) if !error.delivered => Some("_No longer open._".into()),
                _ if click.allows => Some(format!("_Allowed by <@{}>._", self.message.sender())),
                _ => Some(format!("_Refused by <@{}>._", self.message.sender())),
            };
            if let Some(note) = note {
                let _ = self
                    .bot
                    .api
                    .remove_blocks(&self.message.channel, &click.buttons_ts, &note)
                    .await;
            }
        }
        if let Err(error) = result {
            if !error.reported {
                tracing::warn!(detail = error.detail, "a Slack message was refused: {error}");
            }
            reply.warnings.push(failure_text(&error));
        }
        self.post_final(reply).await;
        position.leave().await;
    }

    async fn run_turn(&self, position: &QueuePosition, reply: &mut ThreadReply) -> Result<()> {
        let (message, store) = (&self.message, &self.caller.gateway.store);
        // A record under this key means that the agent has been sent the thread's history.
        let history_sent_key =
            Key::new("slack briefed", &[message.session().as_bytes(), self.agent.as_bytes()]);
        let prepare = async {
            position.wait_until_first().await?;
            let is_sent = store.get::<bool>(history_sent_key).await?.0.is_some();
            Ok::<_, Error>(match &self.caller.snapshot.config.slack {
                Some(config) if !is_sent => history::fetch(&self.bot.api, message, config).await,
                _ => Ok(None),
            })
        };
        let shutting_down =
            || Error::new(ErrorCode::Overloaded, "The gateway is shutting down. Try again.");
        let history =
            self.bot.closing.run_until_cancelled(prepare).await.ok_or_else(shutting_down)??;
        let history_was_read = history.is_ok();
        let history = history.unwrap_or_else(|error| {
            reply.warnings.push(format!("{NO_HISTORY_WARNING}: {}.", escape(&error.to_string())));
            None
        });
        if !message.files.is_empty() {
            reply.warnings.push(":warning: Files are not passed on to the agent.".into());
        }
        let request = self.turn_request(history);
        let reader = self.caller.gateway.turns.start(&self.caller, request).await?;
        reply.ts = self.post(WORKING_MARKER).await;
        let end = self.stream_previews(reader, reply).await;
        let reached_agent = end.as_ref().err().is_none_or(|error| error.delivered);
        if history_was_read && reached_agent && store.health().is_ok() {
            let ttl = self.caller.snapshot.config.session_ttl;
            let retention =
                Retention { tenant: self.caller.tenant, ttl, eviction: EvictionClass::Normal };
            // If this write fails, the history is only sent once more.
            let _ = store.put(history_sent_key, &true, retention, WriteIf::Always).await;
        }
        end
    }

    fn turn_request(&self, history: Option<String>) -> TurnRequest {
        let (message, config) = (&self.message, self.caller.snapshot.config.slack.as_ref());
        let mut parts = Vec::from_iter(history.map(Part::Text));
        let text = unescape(full_text(message).replace(&self.mention, "").trim());
        // An empty message would ask the agent to continue its last answer.
        parts.push(Part::Text(if text.is_empty() { "(no text)".into() } else { text }));
        let prompt =
            config.and_then(|config| config.overrides.get(&message.channel)?.system_prompt.clone());
        let system = prompt.map(|prompt| Message::text(Role::System, prompt));
        let messages = system.into_iter().chain([Message::new(Role::User, parts)]).collect();
        let mut turn = TurnRequest::new(self.agent.clone(), messages);
        turn.request_id = format!("slack-{}-{}", message.channel, message.ts);
        turn.session = SessionHint::Named(message.session());
        turn.end_user = Some(format!("slack:{}", message.sender()));
        let project = format!("slack:{}:{}", message.team, message.channel);
        turn.metadata.insert("project_id".into(), project.into());
        (turn.live, turn.received) = (true, self.received);
        if let Some(click) = &message.click {
            turn.resume = ResumeTarget::Needs { answers: click.answers(), relayed: false };
        }
        turn
    }

    /// Reads the turn to its end, and edits the message meanwhile.
    async fn stream_previews(&self, mut reader: TurnReader, reply: &mut ThreadReply) -> Result<()> {
        let show_progress =
            self.caller.snapshot.config.slack.as_ref().is_some_and(|config| config.show_progress);
        let mut renderer = Renderer::default();
        let (mut progress, mut needs_edit, mut next_edit) = (String::new(), false, Instant::now());
        loop {
            tokio::select! {
                () = reader.wait_for_events() => {}
                () = sleep_until(next_edit), if needs_edit => {}
            }
            let mut show = |text: Text<'_>| match text {
                Text::Answer(text) => {
                    reply.answer.push_str(text);
                    progress.clear();
                    needs_edit = true;
                }
                Text::Progress(text) if show_progress => {
                    progress.push_str(text);
                    needs_edit = true;
                }
                Text::Progress(_) => {}
            };
            if let Some(end) = reader.read(|event| renderer.event(event, &mut show)) {
                reply.answer += &renderer.finish(&end);
                if let End::Suspended(_, Question { needs, is_for_another: false, .. }) = &end {
                    reply.needs.clone_from(needs);
                }
                return end.usage().map(drop).map_err(Error::clone);
            }
            if needs_edit && Instant::now() >= next_edit && reader.end().is_none() {
                let text = || preview(&reply.answer, &progress);
                needs_edit = match &reply.ts {
                    Some(ts) => !self.bot.api.try_update(&self.message.channel, ts, text).await,
                    None => false,
                };
                next_edit = Instant::now() + PREVIEW_RETRY_DELAY;
            }
        }
    }

    async fn post_final(&self, ThreadReply { ts, answer, warnings, needs }: ThreadReply) {
        let mut next_post = Instant::now();
        for (index, text) in final_texts(&answer, warnings).iter().enumerate() {
            if let Some(ts) = ts.as_ref().filter(|_| index == 0) {
                match self.bot.api.update(&self.message.channel, ts, text).await {
                    Ok(()) => continue,
                    Err(error) => tracing::warn!("cannot edit an answer, so it is posted: {error}"),
                }
            }
            // At shutdown the delay is skipped, as Slack tolerates a short burst.
            self.bot.closing.run_until_cancelled(sleep_until(next_post)).await;
            next_post = Instant::now() + POST_INTERVAL;
            if self.post(text).await.is_none() {
                self.post(":warning: *Failed:* The reply could not be posted in full.").await;
                return;
            }
        }
        let (message, text) = (&self.message, buttons::FALLBACK_TEXT);
        if let Some(blocks) = buttons::blocks(&needs, &self.agent, message.sender()) {
            let _ =
                self.bot.api.post_blocks(&message.channel, message.thread(), text, blocks).await;
        }
    }

    async fn post(&self, text: &str) -> Option<String> {
        self.bot.api.post(&self.message.channel, Some(self.message.thread()), text).await.ok()
    }
}

/// The start of the answer, and the last line of progress.
fn preview(answer: &str, progress: &str) -> String {
    let start = render(&answer[..answer.floor_char_boundary(MAX_PIECE_BYTES * 2)]);
    let start = split(&start, MAX_PIECE_BYTES).next().unwrap_or_default();
    let last_line = progress.trim_end().lines().next_back().unwrap_or_default();
    let last_line = escape(&format!("{last_line:.MAX_PROGRESS_CHARS$}"));
    format!("{start}\n\n{WORKING_MARKER} {last_line}").trim().into()
}

/// The Slack messages for an answer and its warnings. Pieces are numbered, so that a gap shows.
fn final_texts(answer: &str, mut warnings: Vec<String>) -> Vec<String> {
    let mut pieces: Vec<_> = split(&render(answer), MAX_PIECE_BYTES).take(MAX_PIECES + 1).collect();
    if pieces.len() > MAX_PIECES {
        pieces.pop();
        warnings.push(":warning: *Failed:* The rest of the answer is too long for Slack.".into());
    }
    let count = pieces.len();
    for (index, piece) in pieces.iter_mut().enumerate().filter(|_| count > 1) {
        *piece += &format!("\n_({}/{count})_", index + 1);
    }
    for warning in warnings {
        match pieces.last_mut().filter(|last| last.len() + warning.len() < MAX_MESSAGE_BYTES) {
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
        let posted = final_texts(&"word ".repeat(100_000), Vec::new());
        assert_eq!(posted.len(), MAX_PIECES);
        assert!(posted[MAX_PIECES - 1].ends_with("too long for Slack."));
    }

    #[test]
    fn a_preview_is_escaped_and_marked_as_unfinished() {
        let text = preview("**Hi** <!he", "first\n<@U1> looks\n");
        assert_eq!(text, format!("*Hi* &lt;!he\n\n{WORKING_MARKER} &lt;@U1&gt; looks"));
    }
}
