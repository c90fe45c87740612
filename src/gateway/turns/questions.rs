//! Stores an agent's guarded question, and hands its answers over once.

use std::time::Duration;

use uuid::Uuid;

use super::replies::{Meaning, Reply, Sender};
use super::request::TurnRequest;
use crate::agents::AgentEntry;
use crate::digest::Digest;
use crate::gateway::Caller;
use crate::session::AgentInput;
use crate::store::{EvictionClass, Key, Retention, WriteIf};
use crate::stored::{Hop, OpenNeed, OpenQuestion, SubagentNeed};
use crate::telemetry::DecisionReport;
use crate::turn::{
    Answer, CallOrigin, Error, ErrorCode, Need, Question, ResumeTarget, question_id_of, unix_millis,
};

/// An id is unique only within its session and agent, and short enough to show.
const ID_CHARS: usize = 12;

/// The questions of one agent in one session, as a turn there sees them.
pub struct Questions<'a> {
    pub caller: &'a Caller,
    pub entry: &'a AgentEntry,
    pub hop: &'a Hop,
}

/// How a turn goes on, once its message has been held against any open question.
pub enum Next {
    /// As an ordinary message.
    CallAgent,
    Resume(Box<AnsweredQuestion>),
    /// Without the agent, with what is still open of the question that has this id.
    AskAgain(String, Question),
}

/// A question that this turn has closed.
pub struct AnsweredQuestion {
    id: String,
    /// Without this turn's answers.
    as_found: OpenQuestion,
    approves: bool,
    /// For the agent's own needs.
    pub answers: Vec<Answer>,
    pub for_subagents: Vec<(SubagentNeed, Answer)>,
}

impl AnsweredQuestion {
    pub fn error_after_approval(&self, mut error: Error) -> Error {
        if self.approves && error.delivered {
            error.message += " What you approved may have been done.";
        }
        error
    }
}

impl Questions<'_> {
    pub fn key(&self, id: &str) -> Key {
        Key::new("question", &[&self.hop.session, &self.entry.id, id].map(str::as_bytes))
    }

    fn retention(&self) -> Retention {
        let ttl = self.caller.snapshot.config.session_ttl;
        Retention { tenant: self.caller.tenant, ttl, eviction: EvictionClass::Normal }
    }

    fn end_user(&self) -> Option<Digest> {
        self.hop.end_user.as_ref().map(|user| Digest::of([user]))
    }

    /// Stores a question, and returns its id and what to ask. `None` if nothing is needed.
    /// The needs of subagents are asked for only if the agent has none of its own.
    pub async fn open(
        &self,
        own: Vec<Need>,
        of_subagents: Vec<SubagentNeed>,
        paused: Option<String>,
    ) -> Result<Option<(String, Question)>, Error> {
        let mut needs = Vec::from_iter(own.into_iter().map(|need| (need, None)));
        if needs.is_empty() {
            needs
                .extend(of_subagents.into_iter().map(|source| (source.need.clone(), Some(source))));
        }
        if needs.is_empty() {
            return Ok(None);
        }
        let id = format!("{:.ID_CHARS$}", Uuid::new_v4().simple().to_string());
        let is_numbered = needs.iter().filter(|(need, _)| need.client_call().is_none()).count() > 1;
        let needs = needs.into_iter().zip(1..).map(|((mut need, source), number)| {
            need.set_id(&id, number);
            need.number = is_numbered.then_some(number);
            OpenNeed { need, answer: None, source }
        });
        let (needs, end_user, asked_at) = (needs.collect(), self.end_user(), unix_millis());
        let question = OpenQuestion { needs, paused, end_user, asked_at };
        let store = &self.caller.gateway.store;
        store.put(self.key(&id), &question, self.retention(), WriteIf::Absent).await?;
        Ok(question.to_ask(None).map(|question| (id, question)))
    }

    /// Applies the turn's message to the question that it is for, and sets `input.paused`. The
    /// last answer closes the question in the store, which is what makes a yes count once.
    pub async fn reply(
        &self,
        request: &TurnRequest,
        input: &mut AgentInput,
    ) -> Result<Next, Error> {
        let (target, by_id, relayed) = match &request.resume {
            ResumeTarget::Latest => (input.paused.take(), None, false),
            ResumeTarget::Only(paused) => (paused.clone(), None, false),
            ResumeTarget::Needs { answers, relayed } => {
                let id = answers.first().map(|(id, _)| question_id_of(id).to_owned());
                (id, Some(&answers[..]), *relayed)
            }
        };
        // A plain question has the agent's own state there, which is a JSON object.
        input.paused = target.clone().filter(|paused| by_id.is_none() && paused.starts_with('{'));
        let Some(id) = target.filter(|_| input.paused.is_none()) else {
            return Ok(Next::CallAgent);
        };
        let (sender, received) = (self.sender(request, relayed), request.received);
        let (store, key) = (&self.caller.gateway.store, self.key(&id));
        loop {
            let (found, condition) =
                store.get_within::<OpenQuestion>(key, &self.caller.memory).await?;
            let Some(mut as_found) = found.filter(|question| !question.needs.is_empty()) else {
                let closed =
                    Error::new(ErrorCode::InvalidRequest, "That question is no longer open.");
                return if by_id.is_some() { Err(closed) } else { Ok(Next::CallAgent) };
            };
            if input.goes_back {
                // The replies so far may be the ones that the user has edited away.
                as_found.needs.iter_mut().for_each(|open| open.answer = None);
            }
            let reply = Reply { input, by_id, sender, end_user: self.end_user(), received };
            let (answers, note) = match as_found.meaning_of(&reply)? {
                Meaning::Answers(answers) => (answers, None),
                Meaning::NoAnswer(note) => (Vec::new(), Some(note)),
            };
            let mut question = as_found.clone();
            answers.iter().for_each(|(at, it)| question.needs[*at].answer = Some(it.clone()));
            let to_ask = question.to_ask(note);
            if !answers.is_empty() || input.goes_back {
                let (closed, gone) = (
                    OpenQuestion::default(),
                    Retention { ttl: Duration::ZERO, ..self.retention() },
                );
                let (record, retention) =
                    if to_ask.is_some() { (&question, self.retention()) } else { (&closed, gone) };
                if store.put(key, record, retention, condition).await?.is_none() {
                    continue;
                }
            }
            for (at, answer) in answers.iter().filter(|_| !relayed) {
                self.report(&request.request_id, &question.needs[*at].need, answer);
            }
            if let Some(mut question) = to_ask {
                let is_for_another =
                    sender != Sender::Person || as_found.end_user != self.end_user();
                question.needs.retain(|need| !is_for_another || need.client_call().is_none());
                return Ok(Next::AskAgain(id, Question { is_for_another, ..question }));
            }
            input.paused = question.paused;
            let approves = question.needs.iter().any(|it| it.answer == Some(Answer::Approved));
            let (answers, for_subagents) = Default::default();
            let mut answered = AnsweredQuestion { id, as_found, approves, answers, for_subagents };
            for OpenNeed { answer, source, .. } in question.needs {
                match source {
                    Some(source) => answered.for_subagents.extend(answer.map(|it| (source, it))),
                    None => answered.answers.extend(answer),
                }
            }
            return Ok(Next::Resume(Box::new(answered)));
        }
    }

    /// Opens the question again, after its answers have surely not reached the agent.
    pub async fn reopen(&self, answered: &AnsweredQuestion) -> Result<(), Error> {
        let store = &self.caller.gateway.store;
        store.overwrite(self.key(&answered.id), &answered.as_found, self.retention()).await
    }

    fn sender(&self, request: &TurnRequest, relayed: bool) -> Sender {
        let is_message = matches!(request.origin, CallOrigin::Message { .. });
        match self.hop.parent {
            _ if relayed => Sender::Person,
            Some(_) => Sender::Coordinator,
            None if request.is_from_model => Sender::Program,
            None if is_message || self.caller.acts_as().is_some() => Sender::Program,
            None => Sender::Person,
        }
    }

    fn report(&self, request_id: &str, need: &Need, answer: &Answer) {
        let report = DecisionReport {
            request_id,
            key: self.caller.key_name(),
            user: self.hop.end_user.as_deref(),
            agent: &self.entry.label,
            session: &self.hop.session,
            need,
            answer,
        };
        if need.client_call().is_none() {
            report.log();
            self.caller.gateway.metrics.record_decision(&report);
        }
    }
}
