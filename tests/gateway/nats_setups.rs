//! The store on the ways in which people run NATS, and what `check` says of each.

use crate::support::*;

/// Starts a gateway on the store. `nats` is the content of `gateway.nats`.
async fn gateway_on(url: &str, nats: &str) -> (Agent, Gateway) {
    pair_with(&format!("store: '{url}', nats: {{{nats}}}, limits: {{store: 100MiB}}")).await
}

/// Runs `check` on the gateway's file, and returns its errors.
async fn check(gateway: &Gateway) -> String {
    let mut command = tokio::process::Command::from(Gateway::command(gateway.dir.path()));
    let output = command.arg("check").output().await.unwrap();
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

async fn assert_works(gateway: &Gateway, url: &str, replicas: usize) {
    gateway.until_ready_is(200).await;
    let mut chat = Chat::default();
    let first = chat.say(gateway, "one").await;
    assert_eq!(chat.say(gateway, "two").await.session(), first.session());
    assert_eq!(check(gateway).await, "");
    let context = async_nats::jetstream::new(async_nats::connect(url).await.unwrap());
    for name in ["KV_vystak_sessions", "KV_vystak_messages", "vystak_queues"] {
        let stream = context.get_stream(name).await.unwrap();
        assert_eq!(stream.cached_info().config.num_replicas, replicas, "{name}");
    }
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_leaf_node_gets_one_replica_and_check_refuses_three() {
    let (_hub, hub_url) = Agent::reserve();
    let hub_url = hub_url.replace("http", "nats");
    let leaf = Nats::start(&format!("leafnodes {{ remotes: [{{url: '{hub_url}'}}] }}"));
    let (_agent, three) = gateway_on(&leaf.url, "replicas: 3").await;
    let said = check(&three).await;
    assert!(said.contains("non-clustered") && said.contains("gateway.nats.replicas"), "{said}");
    let (_agent, gateway) = gateway_on(&leaf.url, "").await;
    assert_works(&gateway, &leaf.url, 1).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn an_account_that_demands_sizes_gets_them() {
    let account = "A { jetstream { max_bytes_required: true }, users: [{user: a, password: a}] }";
    let nats = Nats::start(&format!("accounts {{ {account} }}\nno_auth_user: a"));
    let (_agent, gateway) = gateway_on(&nats.url, "").await;
    assert_works(&gateway, &nats.url, 1).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn a_cluster_of_two_gets_two_replicas() {
    let nodes = Nats::cluster::<2>(CLUSTER_SERVER).await;
    let (_agent, gateway) = gateway_on(&nodes[0].url, "").await;
    assert_works(&gateway, &nodes[0].url, 2).await;
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn replicas_are_refused_on_servers_that_accept_rival_writes() {
    let nodes = Nats::cluster::<3>(SYSTEM_SERVER).await;
    let urls = nodes.each_ref().map(|node| node.url.clone()).join(",");
    let client = async_nats::connect(&nodes[0].url).await.unwrap();
    let (agent, gateway) = gateway_on(&urls, "").await;
    if client.is_server_compatible(2, 9, 21) {
        assert_works(&gateway, &nodes[0].url, 3).await;
    } else {
        let advice = format!("NATS {} can accept both", client.server_info().version);
        gateway.logs(&advice).await;
        gateway.ask("a", "hi", false).await.assert_error(503, "store_unavailable", "NATS");
        assert!(check(&gateway).await.contains(&advice) && agent.calls().is_empty());
    }
    drop(gateway);
    let (_agent, gateway) = gateway_on(&urls, "replicas: 1").await;
    assert_works(&gateway, &nodes[0].url, 1).await;
}
