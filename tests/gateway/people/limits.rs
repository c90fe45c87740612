//! A rate for each person, on one gateway and on several.

use super::*;

#[tokio::test]
async fn each_person_and_each_end_user_of_a_key_has_a_rate_of_their_own() {
    let issuer = Issuer::start().await;
    let keys = "keys: [{name: ui, key: ui, user_rate: 2/day, rate: 5/day}]";
    let (_agent, gateway) =
        pair_with(&format!("{keys}, oidc: [{}]", issuer.entry("rate: 2/day"))).await;
    let [ann, bob] = tokens_of(&issuer, ["ann", "bob"]);
    let say =
        async |secret, user| with(chat_as(secret), "x-user-id", user).say(&gateway, "hi").await;
    for (secret, users) in
        [(&*ann, ["x", "y"]), (&bob, ["x", "y"]), ("ui", ["x"; 2]), ("ui", ["y"; 2])]
    {
        for user in users {
            say(secret, user).await.text();
        }
        let refused = say(secret, users[0]).await;
        let words = if secret == "ui" { "`user_rate`" } else { "your `rate`" };
        refused.assert_error(429, "rate_limit_exceeded", words);
        assert!(refused.header("retry-after").parse::<u32>().unwrap() > 40_000);
    }
    // The refused turns have not used up the key's own rate.
    say("ui", "z").await.text();
    say("ui", "z").await.assert_error(429, "rate_limit_exceeded", "its `rate`");
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn rates_and_usage_hold_across_gateways() {
    let (nats, issuer) = (Nats::start(""), Issuer::start().await);
    let agent = Agent::start(Kind::default()).await;
    let settings = format!("store: '{}', oidc: [{}]", nats.url, issuer.entry("rate: 3/day"));
    let gateways = [(); 2].map(|()| Gateway::serve(&config(&settings, &agent)));
    for gateway in &gateways {
        gateway.until_ready_is(200).await;
    }
    let [ann] = tokens_of(&issuer, ["ann"]);
    for at in [0, 0, 1] {
        chat_as(&ann).say(&gateways[at], "hi").await.text();
    }
    for gateway in &gateways {
        let usage = async || Reply::of(gateway.get("/v1/usage").bearer_auth(&ann)).await.json();
        let turns = async || {
            usage().await["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|row| row["turns"].as_u64().unwrap())
                .sum::<u64>()
        };
        eventually("all turns are counted", async || turns().await == 3).await;
    }
    // Gateways tell each other every 100 ms, and a probe would itself be counted.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    for gateway in &gateways {
        chat_as(&ann).say(gateway, "hi").await.assert_error(429, "rate_limit_exceeded", "`rate`");
    }
}
