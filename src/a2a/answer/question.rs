//! Reads what a task asks for, and writes the answers to it.

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::AnswerAssembler;
use super::content::Content;
use crate::a2a::parts::WirePart;
use crate::a2a::profiles::PROFILES;
use crate::a2a::question_form::{Asking, Resume, forms};
use crate::a2a::update::State;
use crate::turn::{Answer, Need, NeedKind, Part, Question, prose};

impl AnswerAssembler<'_> {
    /// Moves an artifact's parts out of the answer if they are a question.
    pub(super) fn take_question_parts(&mut self, name: &str, content: &mut Content<'_>) {
        content.attachments.retain(|part| match part {
            Part::Data(data) if PROFILES.iter().any(|it| (it.is_question_artifact)(name, data)) => {
                self.artifacts.bytes += part.content().len();
                self.question_data.push((data.clone(), json!({"artifact": true})));
                false
            }
            _ => true,
        });
    }

    /// Keeps the data of a status that asks, before it is sorted into tools and attachments.
    pub(super) fn note_question_data(&mut self, parts: &Option<Vec<WirePart<'_>>>) {
        let with_metadata =
            |part: &WirePart<'_>| Some((*part.data.clone()?, merged([part.metadata])));
        self.question_data.extend(parts.iter().flatten().filter_map(with_metadata));
    }

    pub(super) fn apply_question(
        &mut self,
        content: &Content<'_>,
        state: State,
        metadata: [Option<&RawValue>; 2],
    ) {
        self.release_artifacts();
        let asking =
            Asking { text: &content.text, data: &self.question_data, metadata: &merged(metadata) };
        let mut read = forms().map(|form| (form, (form.read)(&asking)));
        let Some((form, needs)) = read.find(|(_, needs)| !needs.is_empty()) else {
            self.question = Some(self.plain_question(content, state));
            return;
        };
        if form.keeps_text {
            let text = self.unsaid_text(content);
            self.emitter.push_paragraph(&text);
        }
        let handles;
        (self.needs, handles) = needs.into_iter().unzip();
        self.paused.form = Some((form.name.into(), handles));
    }

    fn plain_question(&mut self, content: &Content<'_>, state: State) -> Question {
        let attachments = self.emitter.mark_shown(&content.attachments, false).into_iter();
        let attachments = attachments.map(|part| match part {
            Part::Data(data) => Part::Data(prose::without_secrets(data)),
            other => other,
        });
        let text = Some(self.unsaid_text(content)).filter(|text| !text.is_empty());
        let prompt = Vec::from_iter(text.map(Part::Text).into_iter().chain(attachments));
        let kind = match state {
            State::AuthRequired => {
                let mut texts = prompt.iter().map(Part::content);
                NeedKind::SignIn { url: texts.find_map(|text| prose::web_url_in(&text)) }
            }
            _ => NeedKind::Reply,
        };
        Question::plain(kind, prompt)
    }

    /// A question's text, unless it is in the answer. Text that extends the answer is added to it.
    fn unsaid_text(&mut self, content: &Content<'_>) -> String {
        let is_said = |answer: &str| answer.split("\n\n").any(|it| it == content.text);
        let text = match self.new_text(&content.text) {
            Some(rest) if self.emitter.has_answer => {
                self.emitter.push_answer(rest);
                ""
            }
            None if self.emitter.output.with_answer(is_said) => "",
            Some("") if !self.emitter.has_attachment => self.working_message.text(),
            _ => &content.text,
        };
        text.into()
    }

    /// The answers in the form of the question that this turn resumes. `None` for a plain one.
    pub fn write_answers(&mut self, answers: &[Answer]) -> Option<Resume> {
        let (name, handles) = self.paused.form.take()?;
        let form = forms().find(|form| form.name == name)?;
        Some((form.write)(&Vec::from_iter(handles.iter().zip(answers))))
    }
}

/// A pending call goes to the client if it has that tool. Otherwise the person gives its result.
pub fn for_person_unless_offered(need: Need, client_tools: &[String]) -> Need {
    match need.kind {
        NeedKind::ClientTool { tool, arguments } if !client_tools.contains(&tool) => {
            let (tool, arguments) = (prose::literal(&tool), prose::describe(&arguments.into()));
            let prompt = format!("The agent's tool {tool} waits for your reply.\n\n{arguments}");
            Need::new(NeedKind::Reply, prompt.trim_end().into())
        }
        _ => need,
    }
}

/// A question's data without its credentials. A pending call says nothing without its metadata.
pub fn to_pass_on(question_data: Vec<(Value, Value)>) -> Vec<Part> {
    let stands_alone = |(_, metadata): &(Value, Value)| metadata.get("adk_type").is_none();
    let data = question_data.into_iter().filter(stands_alone).map(|(data, _)| data);
    data.map(|data| Part::Data(prose::without_secrets(data))).collect()
}

fn merged<const N: usize>(objects: [Option<&RawValue>; N]) -> Value {
    let parse = |raw: &RawValue| serde_json::from_str::<Map<_, _>>(raw.get()).ok();
    objects.into_iter().flatten().filter_map(parse).flatten().collect()
}
