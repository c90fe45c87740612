//! Serves one demo agent over A2A, with its tasks in memory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use axum::body::Body;
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;

use super::{Ending, Heard, Rules, say};
use crate::a2a::{self, IncomingMessage, Skill};
use crate::channels::{RequestError, Task, TaskRunner, serve_a2a};
use crate::config::Config;
use crate::turn::{End, Error, Need, Part, SessionRef, SessionSource, TurnId, TurnWriter, Usage};

/// How many ended tasks can still be fetched or resumed.
const ENDED_TASKS: usize = 1000;

#[derive(Clone)]
struct Demo {
    rules: Arc<dyn Rules>,
    turns: Arc<Mutex<Turns>>,
}

#[derive(Default)]
struct Turns {
    /// Each task's latest.
    by_task: HashMap<String, Arc<Turn>>,
    ended: VecDeque<Arc<Turn>>,
}

struct Turn {
    task_id: String,
    context_id: String,
    output: TurnWriter,
}

pub fn routes(rules: Arc<dyn Rules>, url: &url::Url, config: Arc<Config>) -> Router {
    let about = rules.about();
    let skill = Skill {
        id: about.skill.into(),
        name: about.skill.into(),
        description: about.description.into(),
        examples: about.examples.iter().map(|&example| example.into()).collect(),
    };
    let card = a2a::card(about.name, about.description, &[skill], url.as_str(), false);
    let demo = Demo { rules, turns: Arc::default() };
    Router::new()
        .route("/.well-known/agent-card.json", get(Json(card)))
        .route("/", post(async move |body: Body| serve_a2a(&demo, body, &config).await))
}

impl Demo {
    fn turn(&self, task_id: &str) -> Result<Arc<Turn>, RequestError> {
        self.turns.lock().by_task.get(task_id).cloned().ok_or_else(RequestError::no_such_task)
    }

    fn begin(&self, task_id: String, context_id: String) -> Arc<Turn> {
        let output = TurnWriter::new(TurnId::new());
        output.set_session(SessionRef {
            id: context_id.clone(),
            source: SessionSource::Named,
            turn: 0,
            fork: None,
        });
        let turn = Arc::new(Turn { task_id, context_id, output });
        self.turns.lock().by_task.insert(turn.task_id.clone(), turn.clone());
        turn
    }

    async fn work(self, turn: Arc<Turn>, heard: Heard) {
        let output = &turn.output;
        let ending = tokio::select! {
            () = output.cancel_requested() => Err(Error::cancelled()),
            ending = self.rules.respond(&heard, output) => ending,
        };
        let end = match ending.map(|ending| ending.unwrap_or_else(|| self.help(output))) {
            Ok(Ending::Answered) => End::Completed(Usage::default()),
            Ok(Ending::Counted(usage)) => End::Completed(usage),
            Ok(Ending::Asks(question)) => {
                let prompt = vec![Part::Text(question.into())];
                End::Suspended(Usage::default(), vec![Need::Reply { prompt }])
            }
            Err(error) => End::Failed(error),
        };
        self.end(turn, end);
    }

    fn end(&self, turn: Arc<Turn>, end: End) {
        turn.output.end(end);
        let mut turns = self.turns.lock();
        turns.ended.push_back(turn);
        if turns.ended.len() > ENDED_TASKS
            && let Some(oldest) = turns.ended.pop_front()
            && turns.by_task.get(&oldest.task_id).is_some_and(|latest| Arc::ptr_eq(latest, &oldest))
        {
            turns.by_task.remove(&oldest.task_id);
        }
    }

    fn help(&self, out: &TurnWriter) -> Ending {
        let about = self.rules.about();
        say(out, &format!("{} Try \"{}\".", about.description, about.examples.join("\" or \"")))
    }
}

impl Turn {
    fn task(&self, live: bool) -> Task {
        Task {
            id: self.task_id.clone(),
            context_id: self.context_id.clone(),
            resumed: false,
            reader: self.output.reader(live),
        }
    }
}

impl TaskRunner for Demo {
    async fn start(&self, message: IncomingMessage, live: bool) -> Result<Task, RequestError> {
        let new_id = || uuid::Uuid::new_v4().to_string();
        let (id, context_id) = match message.task_id {
            None => (new_id(), message.context_id.unwrap_or_else(new_id)),
            Some(id) => match self.find(&id, false).await? {
                task if matches!(task.reader.end(), Some(End::Suspended(..))) => {
                    (id, task.context_id)
                }
                _ => return Err(RequestError::not_asking()),
            },
        };
        let mut leading: Vec<_> =
            message.parts.iter().filter_map(Part::as_text).map(String::from).collect();
        let (text, metadata) = (leading.pop().unwrap_or_default(), message.metadata.into());
        let turn = self.begin(id, context_id.clone());
        let task = turn.task(live);
        tokio::spawn(self.clone().work(turn, Heard { text, leading, context_id, metadata }));
        Ok(task)
    }

    async fn find(&self, id: &str, live: bool) -> Result<Task, RequestError> {
        Ok(self.turn(id)?.task(live))
    }

    async fn cancel(&self, mut task: Task) -> Result<(), RequestError> {
        self.turn(&task.id)?.output.request_cancel();
        if let End::Suspended(..) = task.reader.wait_for_end().await {
            self.end(self.begin(task.id, task.context_id), End::Failed(Error::cancelled()));
        }
        Ok(())
    }
}
