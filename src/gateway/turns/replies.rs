//! Decides what a message means for an open question. `docs/approvals.md` has the rules.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::digest::Digest;
use crate::pattern::pattern;
use crate::session::{AgentInput, for_replay};
use crate::stored::{OpenNeed, OpenQuestion};
use crate::turn::{
    Answer, Error, Message, Need, NeedKind, Part, Question, Role, question_id_of, unix_millis,
    yes_or_no,
};

/// After this long, anyone's message refuses, so that one absent person cannot block a session.
const RESERVED_FOR_MS: u64 = 3600 * 1000;

const NOT_YOURS: &str = "Only the person who was asked can answer. Your message was not passed on.";
const NOT_SEEN: &str = "Your message was not a reply to this question, so it was not passed on.";
const NOT_RUN_YET: &str = "What you have allowed has not run yet. A plain no withdraws it.";
const NO_SUCH_NUMBER: &str = "Nothing with that number is waiting.";

static NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)([a-z]+) +\(?(\d{1,3})\)?"));
static BETWEEN_NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)^(?:[\s,;.!]|and)*$"));

/// A turn that comes while a question is open.
pub struct Reply<'a> {
    pub input: &'a AgentInput,
    /// Answers that name their needs, in place of the message's text.
    pub by_id: Option<&'a [(String, Answer)]>,
    pub sender: Sender,
    pub end_user: Option<Digest>,
    /// In Unix milliseconds.
    pub received: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Person,
    /// An agent in a turn of its own. The question goes up to that turn's person.
    Coordinator,
    /// An agent or a message with no person behind it.
    Program,
}

pub enum Meaning {
    /// By the index of their needs.
    Answers(Vec<(usize, Answer)>),
    /// The question is asked again, after this note.
    NoAnswer(&'static str),
}

impl OpenQuestion {
    /// The needs that are asked for now, with their indexes: approvals first, then questions, and
    /// last the client's tools. So one reply is never both a decision and an answer.
    fn current(&self) -> Vec<(usize, &OpenNeed)> {
        let rank = |open: &OpenNeed| match open.need.kind {
            NeedKind::Approval { .. } => 0,
            NeedKind::Reply | NeedKind::SignIn { .. } => 1,
            NeedKind::ClientTool { .. } => 2,
        };
        let first = self.unanswered().map(|(_, open)| rank(open)).min();
        self.unanswered().filter(|(_, open)| Some(rank(open)) == first).collect()
    }

    fn unanswered(&self) -> impl Iterator<Item = (usize, &OpenNeed)> {
        self.needs.iter().enumerate().filter(|(_, open)| open.answer.is_none())
    }

    /// `None` once every need has its answer.
    pub fn to_ask(&self, note: Option<&str>) -> Option<Question> {
        let needs = Vec::from_iter(self.current().into_iter().map(|(_, open)| open.need.clone()));
        let is_for_person = Need::for_person(&needs).is_some();
        let note = note.or(self.approved().next().filter(|_| is_for_person).map(|_| NOT_RUN_YET));
        (!needs.is_empty()).then(|| Question::asking_for(needs, note))
    }

    fn approved(&self) -> impl Iterator<Item = usize> {
        (0..self.needs.len()).filter(|at| self.needs[*at].answer == Some(Answer::Approved))
    }

    /// Adds the refusal of what has been approved and has not run, if the `answers` refuse.
    fn withdraw_approvals(&self, mut answers: Vec<(usize, Answer)>) -> Vec<(usize, Answer)> {
        if let Some((_, refusal @ Answer::Refused(_))) = answers.first().cloned() {
            answers.extend(self.approved().map(|at| (at, refusal.clone())));
        }
        answers
    }

    pub fn meaning_of(&self, reply: &Reply<'_>) -> Result<Meaning, Error> {
        let (current, newest) = (self.current(), reply.input.new.last());
        let (Some((_, first)), Some(newest)) = (current.first(), newest) else {
            return Ok(Meaning::NoAnswer(NOT_SEEN));
        };
        let text = text_of(newest);
        if reply.sender != Sender::Person || reply.end_user != self.end_user {
            let has_expired = self.asked_at + RESERVED_FOR_MS < unix_millis();
            let moves_on = reply.sender == Sender::Program && yes_or_no(&text) != Some(true);
            let reason =
                format!("The person who was asked has not answered. Another wrote: {text}");
            let refusals = self.unanswered().map(|(at, _)| (at, Answer::Refused(reason.clone())));
            return Ok(match has_expired || moves_on {
                true => Meaning::Answers(self.withdraw_approvals(refusals.collect())),
                false => Meaning::NoAnswer(NOT_YOURS),
            });
        }
        if let Some(answers) = reply.by_id {
            if HashSet::<&String>::from_iter(answers.iter().map(|(id, _)| id)).len() < answers.len()
            {
                return Err(Error::invalid("answers", "Two answers have the same id."));
            }
            let index_of = |id: &str| Some(self.unanswered().find(|(_, it)| it.need.id == id)?.0);
            let known = answers.iter().filter_map(|(id, it)| Some((index_of(id)?, it.clone())));
            return Ok(Meaning::Answers(known.collect()));
        }
        if first.need.client_call().is_some() {
            let results = tool_results(&current, &reply.input.new)?;
            return Ok(Meaning::Answers(self.withdraw_approvals(results)));
        }
        if newest.role != Role::User {
            return Ok(Meaning::NoAnswer(NOT_SEEN));
        }
        let answers = match numbered(&text) {
            Some(decisions) if first.need.is_approval() || first.need.number.is_some() => {
                let index_of = |number: usize| current.iter().find(|(at, _)| at + 1 == number);
                let known =
                    decisions.into_iter().map(|(n, it)| Some((index_of(n)?.0, it))).collect();
                let Some(known) = known else { return Ok(Meaning::NoAnswer(NO_SUCH_NUMBER)) };
                known
            }
            _ if newest.parts.iter().all(|part| matches!(part, Part::Data(_))) => {
                self.unanswered().map(|(at, _)| (at, Answer::Text(text.clone()))).collect()
            }
            _ if first.need.is_approval() => {
                self.withdraw_approvals(for_each_need(&current, &text))
            }
            _ => for_each_need(&current, &text),
        };
        // Some frameworks ask for approval with a question that takes free text.
        let approves = answers.iter().any(|(_, it)| yes_or_no(it.text()) == Some(true));
        Ok(match self.has_seen(reply, question_id_of(&first.need.id), approves) {
            true => Meaning::Answers(answers),
            false => Meaning::NoAnswer(NOT_SEEN),
        })
    }

    /// Whether the reply can be to this question, and is not a repeat of one to an earlier question.
    fn has_seen(&self, reply: &Reply<'_>, id: &str, approves: bool) -> bool {
        match &reply.input.last_answer {
            Some(answer) if answer.contains(id) => true,
            Some(_) => !approves && !reply.input.goes_back,
            None => reply.received >= self.asked_at,
        }
    }
}

/// What the user has sent. A file or data beside a word makes the message more than that word.
fn text_of(message: &Message) -> String {
    let message = for_replay(message);
    let text = message.joined_text();
    // In a chat with documents, Open WebUI puts their passages before each new message.
    let typed = text.rsplit_once("</context>\n").filter(|_| text.starts_with("### Task:"));
    typed.map_or(&*text, |(_, typed)| typed).trim().to_owned()
}

/// The decisions in a text such as `yes 2` or `yes 1, no 3`, if it has nothing else.
fn numbered(text: &str) -> Option<Vec<(usize, Answer)>> {
    let decision = |found: regex::Captures<'_>| {
        let answer =
            if yes_or_no(&found[1])? { Answer::Approved } else { Answer::Refused("no".into()) };
        Some((found[2].parse().ok()?, answer))
    };
    let decisions: Vec<(usize, Answer)> =
        NUMBERED.captures_iter(text).map(decision).collect::<Option<_>>()?;
    let is_all = NUMBERED.split(text).all(|rest| BETWEEN_NUMBERED.is_match(rest));
    let mut numbers = HashSet::new();
    let is_clear = decisions.iter().all(|(number, _)| numbers.insert(*number));
    (is_all && is_clear && !decisions.is_empty()).then_some(decisions)
}

/// One reply for all needs. Questions get a line each if there are as many lines.
fn for_each_need(needs: &[(usize, &OpenNeed)], text: &str) -> Vec<(usize, Answer)> {
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
    let answer = |(line, (at, open)): (usize, &(usize, &OpenNeed))| {
        let answer = match open.need.is_approval() {
            true if yes_or_no(text) == Some(true) => Answer::Approved,
            true => Answer::Refused(text.into()),
            false if lines.len() == needs.len() => Answer::Text(lines[line].into()),
            false => Answer::Text(text.into()),
        };
        (*at, answer)
    };
    needs.iter().enumerate().map(answer).collect()
}

/// A user who writes in place of the results has refused the calls.
fn tool_results(
    calls: &[(usize, &OpenNeed)],
    new: &[Message],
) -> Result<Vec<(usize, Answer)>, Error> {
    let has_results = new.iter().any(|message| message.role == Role::Tool);
    let answer = |(at, open): &(usize, &OpenNeed)| {
        let id = &open.need.id;
        match new.iter().find(|message| message.call_id.as_ref() == Some(id)) {
            Some(result) => Ok((*at, Answer::Text(for_replay(result).joined_text().into()))),
            None if has_results => {
                Err(Error::invalid("messages", format!("The tool call {id} has no result.")))
            }
            None => Ok((*at, Answer::Refused(new.last().map(text_of).unwrap_or_default()))),
        }
    };
    calls.iter().map(answer).collect()
}
