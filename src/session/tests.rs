//! Many interleaved conversations against a model of "never mixes".

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;

use super::*;
use crate::turn::{Message, Outcome, Part, RenderedTurn, Role, SessionHint, SessionSource};

/// Few words and an agent that answers alike, so that conversations often coincide.
const WORDS: [&str; 2] = ["hi", "go on"];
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
}

#[derive(Default)]
struct Conversation {
    messages: Vec<Message>,
    agent: usize,
    last_session: Option<String>,
    turns: usize,
    /// Its session should be found again: the last turn went well, and held a secret.
    unique: bool,
}

struct World {
    sessions: Sessions,
    /// The secrets that each session has been sent.
    held: HashMap<String, HashSet<String>>,
    case: usize,
    secrets: usize,
}

fn secrets_in<'a>(parts: impl Iterator<Item = &'a Part>) -> HashSet<String> {
    let words = parts.filter_map(Part::as_text).flat_map(str::split_whitespace);
    words.filter(|word| word.starts_with("secret")).map(str::to_owned).collect()
}

fn ok() -> RenderedTurn {
    RenderedTurn { answer: "ok".into(), ..RenderedTurn::default() }
}

fn request<'a>(messages: Vec<Message>) -> SessionRequest<'a, 'a> {
    SessionRequest {
        tenant: Default::default(),
        owner: None,
        ttl: Duration::from_secs(3600),
        agent: AGENTS[0],
        timeout: Duration::from_secs(60),
        replay: false,
        hint: SessionHint::None,
        end_user: None,
        messages,
        unloaded: None,
    }
}

impl World {
    async fn act(&mut self, who: usize, style: Style, chat: &mut Conversation, action: &Action) {
        let names = matches!(style, Style::NamesLater) && chat.turns >= 2;
        self.secrets += 1;
        let secret = format!("secret-{who}-{}", self.secrets);
        let questions = chat.messages.len() / 2;
        let mut continues = true;
        let text = match action {
            Action::Common(word) => WORDS[*word].to_owned(),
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
            _ => secret,
        };
        chat.messages.push(Message::text(Role::User, &text));
        let window = if matches!(style, Style::Window) { 9 } else { usize::MAX };
        let messages = chat.messages[chat.messages.len().saturating_sub(window)..].to_vec();
        let hint = match (style, &chat.last_session) {
            (Style::ChatId, _) => SessionHint::Chat(who.to_string()),
            (_, Some(id)) if names => SessionHint::Named(id.clone()),
            _ => SessionHint::None,
        };
        let user = self.case.to_string();
        let request = SessionRequest {
            agent: AGENTS[chat.agent],
            hint: hint.clone(),
            end_user: Some(&user),
            ..request(messages)
        };
        let found = std::cell::RefCell::new(None);
        let lease = self.sessions.open(request, |session| drop(found.replace(Some(session))));
        let (lease, mut input) = lease.await.unwrap();
        let session = found.take().unwrap();
        if let Action::Fail(false) = action {
            chat.messages.pop();
            return lease.undo_claim().await.unwrap();
        }

        let call = input.message_for(Default::default(), true).await.unwrap();
        let held = self.held.entry(session.id.clone()).or_default();
        held.extend(secrets_in(call.parts.iter()));
        let sent = secrets_in(chat.messages.iter().flat_map(|message| &message.parts));
        let prefix = format!("secret-{who}-");
        assert!(held.iter().all(|secret| secret.starts_with(&prefix)), "{who} was given {held:?}");
        if matches!(style, Style::Transcript | Style::ChatId) {
            assert_eq!(*held, sent, "the session holds other than the conversation");
        }
        assert_eq!(call.parts.last(), Some(&Part::Text(text.clone())));
        if continues && chat.unique && !names {
            assert_eq!(Some(&session.id), chat.last_session.as_ref(), "{who} was forgotten");
            assert!(matches!(session.source, SessionSource::Transcript | SessionSource::Chat));
        }

        (chat.last_session, chat.turns) = (Some(session.id), chat.turns + 1);
        chat.unique = matches!(action, Action::Secret | Action::Switch);
        if let Action::Fail(true) = action {
            lease.record_failure().await.unwrap();
            if !names {
                chat.messages.pop();
            }
            chat.messages.extend(names.then(|| Message::text(Role::Assistant, "error")));
        } else {
            lease.record_answer(&ok(), Outcome::default()).await.unwrap();
            chat.messages.push(Message::text(Role::Assistant, "ok"));
        }
    }
}

#[test]
fn no_session_holds_what_its_conversation_did_not_say() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let store = runtime.block_on(Store::open(dir.path(), u64::MAX)).unwrap();
    let sessions = Sessions::new(store);
    let world =
        std::cell::RefCell::new(World { sessions, held: HashMap::new(), case: 0, secrets: 0 });

    use Style::*;
    let styles = prop::collection::vec(
        prop::sample::select(vec![Transcript, Window, ChatId, NamesLater]),
        5,
    );
    let action = prop_oneof![
        6 => Just(Action::Common(0)),
        1 => Just(Action::Common(1)),
        2 => Just(Action::Secret),
        1 => (0..8usize).prop_map(Action::Edit),
        2 => Just(Action::Regenerate),
        1 => Just(Action::Switch),
        1 => any::<bool>().prop_map(Action::Fail),
    ];
    let steps = prop::collection::vec((0..5usize, action), 1..80);
    let config = crate::seeded(2, 150);
    proptest!(config, |(styles in styles, steps in steps)| {
        let mut world = world.borrow_mut();
        world.case += 1;
        let mut chats: [Conversation; 5] = Default::default();
        for (who, action) in steps {
            runtime.block_on(world.act(who, styles[who], &mut chats[who], &action));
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
    lease.record_answer(&ok(), Outcome::default()).await.unwrap();

    let lock = sessions.locks.lock(&[&first.session_id, AGENTS[0]], Duration::ZERO).await;
    let rival = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        drop(lock);
    };
    let (second, ()) = tokio::join!(sessions.open(request(chat.to_vec()), drop), rival);
    assert_eq!(second.unwrap().1.session_id, first.session_id);
}
