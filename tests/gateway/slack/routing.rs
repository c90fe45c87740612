//! Who is answered, and by which agent.

use super::*;

#[tokio::test]
async fn commands_set_routes_that_outlive_the_gateway() {
    let channel = "agents: [a, b], welcome_message: 'Try {agent_mentions}'";
    let (slack, agent, mut gateway) = workspace(channel).await;
    slack.event(&invitation()).await;
    slack.event(&invitation()).await;
    slack.event(&mention("1.1", "hi")).await;
    slack.shows("1.1", "Use `/vystak route` with one of: `a`, `b`.").await;
    assert!(slack.command("U2", "route b").await.starts_with("Only the person who invited"));
    assert_eq!(slack.command("U1", "route hidden").await, "Name one of these agents: `a`, `b`");
    assert_eq!(slack.command("U1", "route b").await, "This channel: `b`");
    assert_eq!(slack.command("U1", "prefer a").await, "Your direct messages: `a`");
    assert!(slack.command("U1", "").await.contains("`/vystak status`"));
    assert_eq!(slack.answers("", 1).await, ["Try `a`, `b`"]);

    gateway.crash_and_restart();
    slack.connected(2).await;
    assert_eq!(slack.command("U1", "status").await, "This channel: `b`\nYour direct messages: `a`");
    slack.event(&direct("2.1", "hi")).await;
    slack.answers("2.1", 1).await;
    assert_eq!(last_agent(&agent), "a");
    slack.event(&mention("3.1", "hi")).await;
    slack.answers("3.1", 1).await;
    assert_eq!(slack.command("U1", "unroute").await, "This channel: no agent");
    assert_eq!(slack.command("U1", "unprefer").await, "Your direct messages: no agent");
    slack.event(&reply("3.1", "3.2", "still you")).await;
    assert_eq!(slack.answers("3.1", 2).await[1], "echo: still you");
    assert_eq!(last_agent(&agent), "b");
}

#[tokio::test]
async fn policies_and_overrides_decide_and_a_reload_changes_them() {
    let channel = "agents: [a, b], default_agent: a, group_policy: allowlist, dm_policy: disabled, \
        allow_from: [U1, UBOT, USLACKBOT], channel_overrides: {C1: {agent: b, system_prompt: Be brief.}}";
    let (slack, agent, gateway) = workspace(channel).await;
    let ignored = [
        direct("1.1", "no"),
        message("1.2", "not for the bot"),
        reply("1.2", "1.3", "nor this"),
        with(mention("1.4", "no"), json!({"user": "U2"})),
        with(mention("1.5", "no"), json!({"bot_id": "B2"})),
        with(mention("1.7", "no"), json!({"user": "USLACKBOT"})),
        with(message("1.6", "<@UBOT> no"), json!({"subtype": "channel_topic"})),
    ];
    for event in ignored.iter().chain([&mention("2.1", "yes")]) {
        slack.event(event).await;
    }
    slack.answers("2.1", 1).await;
    assert!(last_agent(&agent) == "b" && agent.last().texts()[0].contains("Be brief."));
    assert!(slack.command("U2", "status").await.contains("does not let you"));

    let channel = "agents: [a], allow_bots: true, thread: {require_explicit_mention: true}";
    gateway.reconfigure(&file(&slack, &agent, channel), "was reloaded").await;
    slack.event(&reply("2.1", "3.1", "no")).await;
    slack.event(&with(mention("3.2", "no"), json!({"user": "UBOT", "bot_id": "BBOT"}))).await;
    slack.event(&with(mention("3.3", "bot"), json!({"user": "U3", "bot_id": "B2"}))).await;
    slack.answers("3.3", 1).await;
    assert_eq!(heard(&agent), ["yes", "bot"]);
    assert_eq!(slack.state().messages.len(), 2);
}

#[tokio::test]
async fn with_channels_disabled_the_bot_is_silent_there() {
    let (slack, agent, _gateway) = workspace("agents: [a], group_policy: disabled").await;
    for event in [invitation(), mention("1.1", "no"), direct("2.1", "yes")] {
        slack.event(&event).await;
    }
    slack.answers("2.1", 1).await;
    assert_eq!((heard(&agent), slack.state().messages.len()), (vec!["yes".into()], 1));
}

#[tokio::test]
async fn a_key_cannot_name_a_session_of_slack() {
    let (slack, agent) = (Slack::start().await, Agent::start(Kind::default()).await);
    let rest = "- {type: chat, agents: [a]}\ngateway: {keys: [{name: web, key: k}]}";
    let gateway = Gateway::serve_with(&(file(&slack, &agent, "agents: [a]") + rest), &TOKENS);
    slack.connected(1).await;
    slack.event(&direct("1.1", "hi")).await;
    slack.answers("1.1", 1).await;
    assert_eq!(agent.last().session(), "slack:dm:U1");
    let mut chat = Chat::with("x-session-id", "slack:dm:U1");
    chat.headers.push(("authorization", "Bearer k".into()));
    chat.say(&gateway, "hi").await;
    assert_eq!(agent.last().session(), "web:slack:dm:U1");
}

#[tokio::test(flavor = "multi_thread")]
async fn check_tries_both_tokens_and_without_them_the_channel_is_skipped() {
    let (slack, agent) = (Slack::start().await, Agent::start(Kind::default()).await);
    let none = TOKENS.map(|(name, _)| (name, ""));
    let gateway = Gateway::serve_with(&file(&slack, &agent, "agents: [a]"), &none);
    gateway.logs("Slack is skipped").await;
    let check = |tokens: [(&str, &str); 2]| {
        let output =
            Gateway::command(gateway.dir.path()).arg("check").envs(tokens).output().unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    };
    let (passed, text) = check(TOKENS);
    assert!(passed && text.contains("Slack: @bot in Acme at http"), "{text}");
    let (passed, text) = check([TOKENS[0], ("SLACK_APP_TOKEN", "xapp-wrong")]);
    assert!(!passed && text.contains("SLACK_APP_TOKEN: Slack says invalid_auth"), "{text}");
    assert!(!text.contains("xapp-"));
}
