//! One agent at several addresses.

use crate::support::*;

#[tokio::test]
async fn sessions_spread_stick_and_move_with_their_history() {
    let agents = [Agent::start(Kind::default()).await, Agent::start(Kind::default()).await];
    let mut fronts = agents.each_ref().map(|agent| Front::new(agent, None));
    let [one, two] = fronts.each_ref().map(|front| front.address);
    let gateway =
        Gateway::serve(&format!("agents: [{{name: a, url: ['http://{one}', 'http://{two}']}}]"));
    let mut chats = vec![Chat::of([system("Be brief.")]); 40];
    let mut round = async |text: &str| {
        let before = agents.each_ref().map(|agent| agent.calls().len());
        for (n, chat) in chats.iter_mut().enumerate() {
            assert_ne!(chat.say(&gateway, &format!("{text} {n}")).await.source(), "fork");
            assert_eq!(chat.messages.last(), Some(&assistant(&format!("echo: {text} {n}"))));
        }
        [0, 1].map(|at| agents[at].calls().split_off(before[at]))
    };
    let sessions =
        |calls: &[Call]| calls.iter().map(|call| call.session().to_owned()).collect::<Vec<_>>();
    let [first, second] = round("one").await;
    assert!(!first.is_empty() && !second.is_empty());
    assert_eq!(sessions(&round("two").await[0]), sessions(&first));

    fronts[0].down().await;
    let [none, all] = round("three").await;
    assert!(none.is_empty());
    for call in &all {
        let moved = sessions(&first).contains(&call.session().to_owned());
        assert_eq!((call.history().len(), call.texts().len()), if moved { (4, 3) } else { (0, 1) });
    }
    let up = r#"agent_up{agent="a",replica="0"}"#;
    assert_eq!(gateway.metric(up).await, Some(0.0));

    fronts[0].up();
    eventually("the replica is back", async || gateway.metric(up).await == Some(1.0)).await;
    assert!(round("four").await[0].is_empty());
    let before = agents[0].calls().len();
    eventually("it gets new sessions", async || {
        gateway.ask("a", "hi", false).await.status == 200 && agents[0].calls().len() > before
    })
    .await;

    for front in &mut fronts {
        front.down().await;
    }
    gateway.ask("a", "hi", false).await.assert_error(502, "agent_unreachable", "refused");
}
