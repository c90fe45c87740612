//! Serves one demo agent over A2A, with its tasks in memory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use url::Url;

use super::{CardText, DemoAgent, Input, Reply};
use crate::a2a::{self, IncomingMessage, ServedCard, Skill};
use crate::channels::{BodyReader, RequestError, Task, TaskRunner, serve_json_rpc};
use crate::config::Config;
use crate::stored::TurnRecord;
use crate::turn::{
    End, Error, Event, NeedKind, Part, Question, SessionRef, SessionSource, TurnId, TurnWriter,
    Usage,
};

/// How many ended runs are kept, so that their tasks can still be fetched or resumed.
const MAX_ENDED_RUNS: usize = 1000;

#[derive(Clone)]
struct DemoServer {
    card: &'static CardText,
    agent: Arc<DemoAgent>,
    tasks: Arc<Mutex<TaskTable>>,
}

#[derive(Default)]
struct TaskTable {
    /// The latest run of each task, by the task's id.
    latest: HashMap<String, Arc<TaskRun>>,
    /// Oldest first.
    ended: VecDeque<Arc<TaskRun>>,
}

/// The work on one message. A task that asks a question gets another run for the answer.
struct TaskRun {
    task_id: String,
    context_id: String,
    output: TurnWriter,
}

pub fn routes(card: &'static CardText, agent: DemoAgent, url: &Url, config: Arc<Config>) -> Router {
    let skill = Skill {
        id: card.skill.into(),
        name: card.skill.into(),
        description: card.description.into(),
        examples: card.examples.iter().map(|&example| example.into()).collect(),
    };
    let (name, description, url) = (card.name, card.description, url.as_str());
    let card_json =
        ServedCard { name, description, skills: &[skill], url, ..ServedCard::default() }
            .for_any_version();
    let server = DemoServer { card, agent: Arc::new(agent), tasks: Arc::default() };
    let call = async move |headers: HeaderMap, body: Body| {
        let reader =
            BodyReader { limits: config.limits, memory: Default::default(), credential: None };
        serve_json_rpc(&server, (&headers, body), reader, &config).await
    };
    Router::new().route("/.well-known/agent-card.json", get(Json(card_json))).route("/", post(call))
}

impl DemoServer {
    fn latest_run(&self, task_id: &str) -> Result<Arc<TaskRun>, RequestError> {
        self.tasks.lock().latest.get(task_id).cloned().ok_or_else(RequestError::no_such_task)
    }

    fn add_run(&self, task_id: String, context_id: String) -> Arc<TaskRun> {
        let (id, output) = (context_id.clone(), TurnWriter::new(TurnId::new(), Default::default()));
        output.set_session(SessionRef { id, source: SessionSource::Named, turn: 0, fork: None });
        let run = Arc::new(TaskRun { task_id, context_id, output });
        self.tasks.lock().latest.insert(run.task_id.clone(), run.clone());
        run
    }

    async fn execute(self, run: Arc<TaskRun>, input: Input) {
        let reply = tokio::select! {
            () = run.output.cancel_requested() => Err(Error::cancelled()),
            reply = self.agent.reply(&input, &run.output) => reply,
        };
        let stream_words = |text: String| {
            text.split_inclusive(' ').for_each(|word| run.output.push(Event::Answer(word)));
            End::Completed(Usage::default())
        };
        let end = match reply {
            Ok(Reply::Text(text)) => stream_words(text),
            Ok(Reply::Help) => {
                let CardText { description, examples, .. } = self.card;
                stream_words(format!("{description} Try \"{}\".", examples.join("\" or \"")))
            }
            Ok(Reply::Streamed(usage)) => End::Completed(usage),
            Ok(Reply::Question(question)) => {
                let prompt = vec![Part::Text(question.into())];
                End::Suspended(Usage::default(), Question::plain(NeedKind::Reply, prompt))
            }
            Ok(Reply::Approval(mut need)) => {
                need.set_id(&run.output.id().uuid.simple().to_string(), 1);
                End::Suspended(Usage::default(), Question::asking_for(vec![need], None))
            }
            Err(error) => End::Failed(error),
        };
        self.end_run(run, end);
    }

    fn end_run(&self, run: Arc<TaskRun>, end: End) {
        run.output.end(end);
        let mut tasks = self.tasks.lock();
        tasks.ended.push_back(run);
        if tasks.ended.len() > MAX_ENDED_RUNS
            && let Some(oldest) = tasks.ended.pop_front()
            && tasks.latest.get(&oldest.task_id).is_some_and(|latest| Arc::ptr_eq(latest, &oldest))
        {
            tasks.latest.remove(&oldest.task_id);
        }
    }
}

impl TaskRun {
    fn to_task(&self, live: bool) -> Task {
        let (id, context_id) = (self.task_id.clone(), self.context_id.clone());
        let record = TurnRecord { context_id, ..TurnRecord::new(self.output.id()) };
        Task { id, record, reader: self.output.reader(live) }
    }
}

#[async_trait]
impl TaskRunner for DemoServer {
    async fn start(&self, message: IncomingMessage, live: bool) -> Result<Task, RequestError> {
        let new_id = || uuid::Uuid::new_v4().to_string();
        let (id, context_id, asked) = match message.task_id {
            None => (new_id(), message.context_id.unwrap_or_else(new_id), None),
            Some(id) => {
                let task = self.find(&id, false).await?;
                let Some(End::Suspended(_, mut question)) = task.reader.end() else {
                    return Err(RequestError::not_asking());
                };
                (id, task.record.context_id, question.needs.pop())
            }
        };
        let mut texts: Vec<_> =
            message.parts.iter().filter_map(Part::as_text).map(String::from).collect();
        let (text, metadata) = (texts.pop().unwrap_or_default(), message.metadata.into());
        let run = self.add_run(id, context_id.clone());
        let task = run.to_task(live);
        let answer = a2a::answers_in(&message.parts).and_then(|mut answers| answers.pop());
        let decision = asked.zip(answer).map(|(need, (_, answer))| (need.kind, answer));
        let input = Input { text, earlier_parts: texts, context_id, metadata, decision };
        tokio::spawn(self.clone().execute(run, input));
        Ok(task)
    }

    async fn find(&self, id: &str, live: bool) -> Result<Task, RequestError> {
        Ok(self.latest_run(id)?.to_task(live))
    }

    async fn cancel(&self, mut task: Task) -> Result<(), RequestError> {
        self.latest_run(&task.id)?.output.request_cancel();
        if let End::Suspended(..) = task.reader.wait_for_end().await {
            self.end_run(
                self.add_run(task.id, task.record.context_id),
                End::Failed(Error::cancelled()),
            );
        }
        Ok(())
    }
}
