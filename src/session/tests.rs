//! Many interleaved conversations against a model of "never mixes".

use std::collections::{HashMap, HashSet};

use std::sync::LazyLock;

use crate::owner::Owner;
use proptest::prelude::*;

use super::*;
use crate::turn::{Message, Outcome, Part, RenderedTurn, Role, SessionHint, SessionSource};

/// Few words and an agent that answers alike, so that conversations often coincide.
const WORDS: [&str; 2] = ["hi", "go on"];
static EVERYONE: LazyLock<Owner> = LazyLock::new(Owner::default);
const AGENTS: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy, Debug)]
enum Style {
    Transcript,
    /// Sends only its last nine messages.
    Window,
    ChatId,
    /// Goes by transcript at first, then names the last session id that it was told.
    NamesLater,
}

#[derive(Clone, Debug)]
enum Action {
    Common(usize),
    Secret,
    Edit(usize),
    Regenerate,
    Switch,
    /// The next turn fails, after or before it reaches the agent.
    Fail(bool),
    /// The UI puts a document before the question, and drops it a turn later.
    Document {
        is_common: bool,
    },
    /// The UI puts a memory in this turn's system text.
    Memory {
        is_common: bool,
    },
    /// The UI asks for a shorter answer, and puts that in place of the last one.
    Shorten,
    /// Both agents get the question, and the user goes on with the answer of one.
    Compare {
        is_common: bool,
        at_once: bool,
        chooses_second: bool,
    },
    /// The client sends the last answer back with thinking and other white space.
    Reformat,
}

#[derive(Default)]
struct Conversation {
    messages: Vec<Message>,
    agent: usize,
    last_session: Option<String>,
    turns: usize,
    /// Its session should be found again: the last turn went well, and held a secret.
    unique: bool,
    has_unique_answer: bool,
    /// It has not sent its last answer back yet.
    has_fresh_answer: bool,
    /// Its session may hold context that it no longer sends.
    has_hidden_context: bool,
    /// The secrets in such context.
    hidden: HashSet<String>,
}

struct World {
    /// The secrets that each agent knows in each session.
    held: HashMap<(String, usize), HashSet<String>>,
    case: usize,
    is_loose: bool,
    /// A window that differs only in its last question may then be another chat's.
    has_documents: bool,
    secrets: usize,
}

/// One request of a conversation.
#[derive(Clone)]
struct Step {
    who: usize,
    style: Style,
    agent: usize,
    hint: SessionHint,
    messages: Vec<Message>,
    /// It must find the conversation's last session.
    remembers: bool,
}

fn secrets_in<'a>(parts: impl Iterator<Item = &'a Part>) -> HashSet<String> {
    let words = parts.filter_map(Part::as_text).flat_map(str::split_whitespace);
    words.filter(|word| word.starts_with("secret")).map(str::to_owned).collect()
}

fn answer(text: &str) -> RenderedTurn {
    RenderedTurn { answer: text.into(), ..RenderedTurn::default() }
}

fn request<'a>(messages: Vec<Message>) -> SessionRequest<'a, 'a> {
    SessionRequest {
        tenant: Default::default(),
        owner: &EVERYONE,
        ttl: Duration::from_secs(3600),
        agent: AGENTS[0],
        timeout: Duration::from_secs(60),
        replay: false,
        hint: SessionHint::None,
        end_user: None,
        is_loose: false,
        messages,
        unloaded: None,
    }
}

impl World {
    fn new_secret(&mut self, who: usize) -> String {
        self.secrets += 1;
        format!("secret-{who}-{}", self.secrets)
    }

    /// Opens the session of a request, and checks what its agent then knows.
    async fn open<'a>(
        &mut self,
        sessions: &'a Sessions,
        step: &Step,
        chat: &Conversation,
        reaches_agent: bool,
    ) -> (Lease<'a>, String) {
        let Step { who, style, agent, .. } = *step;
        let user = self.case.to_string();
        let request = SessionRequest {
            agent: AGENTS[agent],
            hint: step.hint.clone(),
            end_user: Some(&user),
            is_loose: self.is_loose,
            ..request(step.messages.clone())
        };
        let found = std::cell::RefCell::new(None);
        let lease = sessions.open(request, |session| drop(found.replace(Some(session))));
        let (lease, mut input) = lease.await.unwrap();
        let session = found.take().unwrap();
        if !reaches_agent {
            return (lease, session.id);
        }

        let call = input.message_for(Default::default(), true).await.unwrap();
        let held = self.held.entry((session.id.clone(), agent)).or_default();
        held.extend(secrets_in(call.parts.iter()));
        let prefix = format!("secret-{who}-");
        assert!(held.iter().all(|secret| secret.starts_with(&prefix)), "{who} was given {held:?}");
        if matches!(style, Style::Transcript | Style::ChatId) {
            let sent = secrets_in(step.messages.iter().flat_map(|message| &message.parts));
            assert!(held.is_superset(&sent), "{held:?} lacks some of {sent:?}");
            let may_hide = self.is_loose || matches!(style, Style::ChatId);
            let mut unsent = held.difference(&sent).filter(|it| !it.ends_with("-answer"));
            let is_allowed = |secret: &String| may_hide && chat.hidden.contains(secret);
            assert!(unsent.all(is_allowed), "{held:?} is more than {sent:?}");
        }
        assert_eq!(call.parts.last(), step.messages.last().unwrap().parts.last());
        if step.remembers {
            assert_eq!(Some(&session.id), chat.last_session.as_ref(), "{who} was forgotten");
            assert!(matches!(session.source, SessionSource::Transcript | SessionSource::Chat));
        }
        (lease, session.id)
    }

    /// Changes the conversation as the action does, and makes its request.
    fn step(&mut self, who: usize, style: Style, chat: &mut Conversation, action: &Action) -> Step {
        let names = matches!(style, Style::NamesLater) && chat.turns >= 2;
        let (secret, context) = (self.new_secret(who), self.new_secret(who));
        let questions = chat.messages.len() / 2;
        let mut continues = true;
        let text = match action {
            Action::Common(word) => WORDS[*word].to_owned(),
            Action::Document { is_common: true }
            | Action::Memory { is_common: true }
            | Action::Compare { is_common: true, .. } => WORDS[0].to_owned(),
            Action::Shorten if questions > 0 => "shorter".into(),
            // Whoever names a session owns it, edits and all.
            Action::Edit(at) if questions > 0 && !names => {
                chat.messages.truncate(at % questions * 2);
                continues = false;
                secret
            }
            Action::Regenerate if questions > 0 && !names => {
                chat.messages.pop();
                continues = false;
                chat.messages.pop().unwrap().joined_text().into_owned()
            }
            Action::Switch => {
                chat.agent = 1 - chat.agent;
                secret
            }
            Action::Reformat if chat.has_fresh_answer && !matches!(style, Style::Window) => {
                let last = chat.messages.pop().unwrap().joined_text().replace(' ', "\n\n");
                let last = format!("<thinking>hm</thinking>\n{last}");
                chat.messages.push(Message::text(Role::Assistant, last));
                secret
            }
            _ => secret,
        };
        chat.messages.push(Message::text(Role::User, &text));
        let window = if matches!(style, Style::Window) { 9 } else { usize::MAX };
        let mut messages = chat.messages[chat.messages.len().saturating_sub(window)..].to_vec();
        match action {
            Action::Document { .. } => {
                *messages.last_mut().unwrap() =
                    Message::text(Role::User, format!("{context}\n\n{text}"));
            }
            Action::Memory { .. } => messages.insert(0, Message::text(Role::System, &context)),
            _ => {}
        }
        chat.hidden.insert(context);
        let hint = match (style, &chat.last_session) {
            (Style::ChatId, _) => SessionHint::Chat(who.to_string()),
            (_, Some(id)) if names => SessionHint::Named(id.clone()),
            _ => SessionHint::None,
        };
        chat.has_hidden_context |= matches!(action, Action::Memory { .. });
        let may_hide = self.is_loose && chat.has_unique_answer && !matches!(style, Style::Window);
        let can_match = !chat.has_hidden_context || may_hide || matches!(style, Style::ChatId);
        let is_in_doubt =
            matches!(style, Style::Window) && self.has_documents && !chat.has_unique_answer;
        let remembers = continues && chat.unique && !names && can_match && !is_in_doubt;
        self.has_documents |= matches!(action, Action::Document { .. });
        Step { who, style, agent: chat.agent, hint, messages, remembers }
    }

    async fn record(&mut self, lease: Lease<'_>, session: &str, agent: usize, text: &str) {
        lease.record_answer(&answer(text), Outcome::default()).await.unwrap();
        let held = self.held.entry((session.into(), agent)).or_default();
        held.extend(secrets_in([Part::Text(text.into())].iter()));
    }

    async fn act(
        &mut self,
        sessions: &Sessions,
        (who, style): (usize, Style),
        chat: &mut Conversation,
        action: &Action,
    ) {
        use Action::*;
        let step = self.step(who, style, chat, action);
        let reaches_agent = !matches!(action, Fail(false));
        chat.has_fresh_answer = !matches!(action, Fail(_));
        let (lease, mut session) = self.open(sessions, &step, chat, reaches_agent).await;
        let has_unique_answer = matches!(
            action,
            Switch
                | Shorten
                | Document { is_common: false }
                | Memory { is_common: false }
                | Compare { is_common: false, .. }
        );
        let [mut text, other_text] = match has_unique_answer {
            true => [(); 2].map(|()| self.new_secret(who) + "-answer"),
            false => ["all ok".into(), "all fine".into()],
        };
        match *action {
            Fail(false) => {
                chat.messages.pop();
                return lease.undo_claim().await.unwrap();
            }
            Fail(true) => drop(lease.record_failure().await.unwrap()),
            Compare { at_once, chooses_second, .. } => {
                let other = Step { agent: 1 - step.agent, ..step.clone() };
                let mut running = Some(lease);
                if let Some(lease) = running.take_if(|_| !at_once) {
                    self.record(lease, &session, step.agent, &text).await;
                }
                let (lease, other_session) = self.open(sessions, &other, chat, true).await;
                self.record(lease, &other_session, other.agent, &other_text).await;
                if let Some(lease) = running {
                    self.record(lease, &session, step.agent, &text).await;
                }
                if chooses_second {
                    (session, text) = (other_session, other_text);
                }
            }
            _ => self.record(lease, &session, step.agent, &text).await,
        }
        (chat.last_session, chat.turns) = (Some(session), chat.turns + 1);
        chat.unique = has_unique_answer || matches!(action, Secret | Reformat);
        chat.has_unique_answer = has_unique_answer;
        chat.has_hidden_context |= matches!(action, Document { .. } | Shorten);
        match action {
            Fail(true) if !matches!(step.hint, SessionHint::Named(_)) => {
                return drop(chat.messages.pop());
            }
            Shorten => chat.messages.truncate(chat.messages.len().saturating_sub(2).max(1)),
            _ => {}
        }
        chat.messages.push(Message::text(Role::Assistant, text));
    }
}

#[test]
fn no_session_holds_what_its_conversation_did_not_say() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let sessions = Sessions::new(runtime.block_on(Store::open(dir.path(), u64::MAX)).unwrap());
    let cases = std::cell::Cell::new(0);

    use Style::*;
    let styles = prop::collection::vec(
        prop::sample::select(vec![Transcript, Transcript, Window, ChatId, NamesLater]),
        5,
    );
    let compare = |(is_common, at_once, chooses_second)| Action::Compare {
        is_common,
        at_once,
        chooses_second,
    };
    let action = prop_oneof![
        8 => Just(Action::Common(0)),
        1 => Just(Action::Common(1)),
        2 => Just(Action::Secret),
        1 => (0..8usize).prop_map(Action::Edit),
        2 => Just(Action::Regenerate),
        1 => Just(Action::Switch),
        1 => any::<bool>().prop_map(Action::Fail),
        2 => any::<bool>().prop_map(|is_common| Action::Document { is_common }),
        1 => any::<bool>().prop_map(|is_common| Action::Memory { is_common }),
        1 => Just(Action::Shorten),
        2 => any::<(bool, bool, bool)>().prop_map(compare),
        1 => Just(Action::Reformat),
    ];
    let steps = prop::collection::vec((0..5usize, action), 1..80);
    let config = crate::seeded(2, 200);
    proptest!(config, |(styles in styles, is_loose in any::<bool>(), steps in steps)| {
        cases.set(cases.get() + 1);
        let mut world = World { held: HashMap::new(), case: cases.get(), is_loose, has_documents: false, secrets: 0 };
        let mut chats: [Conversation; 5] = Default::default();
        for (who, action) in steps {
            runtime.block_on(world.act(&sessions, (who, styles[who]), &mut chats[who], &action));
        }
    });
}

#[tokio::test]
async fn an_idle_session_is_continued_once_a_rival_has_given_its_lock_back() {
    let dir = tempfile::tempdir().unwrap();
    let sessions = Sessions::new(Store::open(dir.path(), u64::MAX).await.unwrap());
    let chat = [(Role::User, "hi"), (Role::Assistant, "ok"), (Role::User, "go on")];
    let chat = chat.map(|(role, text)| Message::text(role, text));
    let (lease, first) = sessions.open(request(chat[..1].to_vec()), drop).await.unwrap();
    lease.record_answer(&answer("ok"), Outcome::default()).await.unwrap();

    let lock = sessions.locks.lock(&[&first.session_id, AGENTS[0]], Duration::ZERO).await;
    let rival = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        drop(lock);
    };
    let (second, ()) = tokio::join!(sessions.open(request(chat.to_vec()), drop), rival);
    assert_eq!(second.unwrap().1.session_id, first.session_id);
}
