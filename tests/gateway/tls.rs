//! TLS and HTTP/2 on the listener.

use reqwest::{Client, ClientBuilder, Version};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::*;

const TLS: &str = "tls: {cert: cert.pem, key: key.pem}";

fn trusting(certificate: &rcgen::Certificate) -> ClientBuilder {
    let certificate = reqwest::Certificate::from_der(certificate.der()).unwrap();
    Client::builder().no_proxy().tls_certs_only([certificate])
}

async fn secured(settings: &str) -> (Agent, Gateway, rcgen::Certificate) {
    let (agent, dir) = (Agent::start(Kind::default()).await, tempfile::tempdir().unwrap());
    let certificate = write_certificate(dir.path());
    std::fs::write(dir.path().join("vystak.yaml"), config(&format!("{TLS}, {settings}"), &agent))
        .unwrap();
    let mut gateway = Gateway::start_in(dir, &["serve"], &[]);
    gateway.http = trusting(&certificate).build().unwrap();
    (agent, gateway, certificate)
}

#[tokio::test]
async fn both_versions_of_http_are_served_and_cards_say_https() {
    let (_agent, mut gateway, certificate) = secured("").await;
    assert!(gateway.url.starts_with("https://"));
    let builders = [trusting(&certificate), trusting(&certificate).http1_only()];
    for (builder, version) in builders.into_iter().zip([Version::HTTP_2, Version::HTTP_11]) {
        gateway.http = builder.build().unwrap();
        let card = gateway.get("/agents/a/.well-known/agent-card.json").send().await.unwrap();
        assert_eq!(card.version(), version);
        assert_eq!(Reply::read(card).await.json()["url"], format!("{}/agents/a/a2a", gateway.url));
        let page = gateway.get("/console/agents").header("origin", &gateway.url);
        assert_eq!(Reply::of(page).await.status, 200);
        for (stream, text) in [(true, "hi".into()), (false, "x".repeat(300_000))] {
            assert_eq!(gateway.ask("a", &text, stream).await.text(), format!("echo: {text}"));
        }
    }
}

#[tokio::test]
async fn a_new_certificate_drops_no_stream_and_a_bad_one_leaves_the_old_in_force() {
    let (agent, mut gateway, _) = secured("").await;
    let open = Chat::default().open(&gateway, "hold").await;
    let new = write_certificate(gateway.dir.path());
    gateway.logs("was reloaded").await;
    let other_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    std::fs::write(gateway.dir.path().join("key.pem"), other_key).unwrap();
    gateway.logs("is not the key of the first certificate").await;
    gateway.http = trusting(&new).build().unwrap();
    assert_eq!(gateway.ask("a", "hi", false).await.text(), "echo: hi");
    agent.release();
    assert_eq!(Reply::read(open).await.text(), "wait done");
}

#[test]
fn a_bad_file_is_named_at_the_start() {
    for (file, fault) in [("cert.pem", "no PEM certificate"), ("key.pem", "no PEM private key")] {
        let dir = tempfile::tempdir().unwrap();
        write_certificate(dir.path());
        std::fs::write(dir.path().join(file), "oops").unwrap();
        let config = format!("gateway: {{{TLS}}}\nagents: [{{name: a, url: 'http://a.invalid'}}]");
        std::fs::write(dir.path().join("vystak.yaml"), config).unwrap();
        let output = Gateway::command(dir.path()).arg("serve").output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(fault), "{error}");
    }
}

#[tokio::test]
async fn a_silent_handshake_an_idle_connection_and_an_unread_stream_are_closed() {
    let (agent, gateway, certificate) = secured("limits: {header_time: 1s, write_time: 1s}").await;
    let mut silent = TcpStream::connect(&gateway.url["https://".len()..]).await.unwrap();
    assert_eq!(within_limit("the close", silent.read(&mut [0])).await.unwrap(), 0);

    let idle = trusting(&certificate).build().unwrap();
    idle.get(format!("{}/health", gateway.url)).send().await.unwrap();
    eventually("one connection is left", async || {
        gateway.metric("open_connections").await == Some(1.0)
    })
    .await;

    let healthy = Chat::default().open(&gateway, "hold").await;
    let _unread = Chat::default().open(&gateway, "flood").await;
    eventually("the turn is cancelled", async || agent.cancels() == 1).await;
    agent.release();
    assert_eq!(Reply::read(healthy).await.text(), "wait done");
}
