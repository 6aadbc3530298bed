//! One party cannot starve the rest.

use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn a_caller_and_an_upstream_each_have_their_allowance() {
    let upstream = Mock::scripted(NEW, |seen| seen.calls("write").then_some(Answer::Never)).await;
    let toml = [
        "limits.calls_at_once = 2\n",
        &upstream.toml("up"),
        &upstream.toml("narrow"),
        "calls_at_once = 1\n",
        &upstream.toml("slow"),
        "calls_per_second = 1\n",
        &allow_all(&["local"]),
    ]
    .concat();
    let gateway = Gateway::start(&toml).await;
    let token = gateway.mint("alice", &[]).await;
    let (alice, agent, bob) = (
        gateway.client(&token),
        gateway.client(&gateway.trade(&token, &[]).await),
        gateway.person("bob").await,
    );
    let hang = |client: &Client, tool: &'static str| {
        let client = client.clone();
        tokio::spawn(async move { client.call(tool, json!({})).await })
    };
    let cause = async |answer: Value| {
        assert!(
            refusal(&answer) == "rate_limited"
                && answer["result"]["_meta"]["perpro/refusal"]["retry_after_ms"].is_u64()
        );
        gateway.record_of(&answer).await["cause"].take()
    };
    let running = [hang(&alice, "up__write"), hang(&alice, "narrow__write")];
    until("both run", async || upstream.calls().len() == 2).await;
    assert_eq!(cause(agent.call("up__read", json!({})).await).await, "caller_busy");
    assert_eq!(gateway.try_trade(&token, &[]).await.0, 429);

    // One waits for the upstream, and there is no room for another.
    let (refused, _, mut waiting) =
        futures_util::future::select_all([hang(&bob, "narrow__read"), hang(&bob, "narrow__read")])
            .await;
    assert_eq!(cause(refused.unwrap()).await, "upstream_busy");
    assert_eq!(upstream.calls().len(), 2);
    assert_eq!(said(&bob.call("up__read", json!({})).await), "done");
    running.iter().for_each(|call| call.abort());
    assert_eq!(said(&waiting.remove(0).await.unwrap()), "done");

    let first_refusal = async |tool| loop {
        let (before, answer) = (upstream.calls().len(), bob.call(tool, json!({})).await);
        if answer["result"]["isError"] == true {
            assert_eq!(upstream.calls().len(), before);
            break answer;
        }
    };
    assert_eq!(cause(first_refusal("slow__read").await).await, "upstream_rate");
    gateway.reload(&toml.replace("limits.calls_at_once", "limits.calls_per_second")).await;
    assert_eq!(cause(first_refusal("up__read").await).await, "caller_rate");
    assert_eq!(said(&alice.call("up__read", json!({})).await), "done");
}

#[tokio::test(flavor = "multi_thread")]
async fn honest_callers_are_served_through_a_flood_and_stalled_connections() {
    let (_, most) =
        nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).unwrap();
    nix::sys::resource::setrlimit(
        nix::sys::resource::Resource::RLIMIT_NOFILE,
        most.min(65_536),
        most,
    )
    .unwrap();
    let (upstream, issuer, forger) =
        (Mock::start().await, Issuer::start().await, Issuer::start().await);
    forger.rotate();
    let mut gateway =
        Gateway::start(&[issuer.toml("corp"), upstream.toml("up"), allow_all(&["corp"])].concat())
            .await;
    let (alice, mut stalled) = (gateway.client(&issuer.token("alice")), Vec::new());
    for number in 0..2000 {
        let mut connection =
            TcpStream::connect(gateway.origin.trim_start_matches("http://")).await.unwrap();
        connection
            .write_all([&b""[..], b"POST /mcp HTTP/1.1\r\nHost: loc"][number % 2])
            .await
            .unwrap();
        stalled.push(connection);
    }
    let began = std::time::Instant::now();
    stream::iter(0..5000)
        .for_each_concurrent(32, async |number| match number % 50 {
            0 => assert_eq!(said(&alice.call("up__read", json!({})).await), "done"),
            _ => assert_eq!(
                alice
                    .with_token(&forger.sign(json!({ "iss": issuer.origin, "jti": number })))
                    .status()
                    .await,
                401
            ),
        })
        .await;
    // Its keys are fetched at the start, and then at most every five seconds.
    assert!(
        issuer.matching(|seen| seen.path == "/keys").len() as u64
            <= 2 + began.elapsed().as_secs() / 5
    );
    for mut connection in stalled {
        let _ = tokio::time::timeout(PATIENCE, connection.read_to_end(&mut Vec::new()))
            .await
            .expect("it stays open");
    }
    gateway.stop().await;
    let refusals = gateway.records(&json!({ "cause": "unknown_key" })).await;
    assert_eq!(
        refusals.iter().map(|record| record["count"].as_u64().unwrap_or(1)).sum::<u64>(),
        4900
    );
    assert_eq!(upstream.calls().len(), 100);
}

#[tokio::test]
async fn one_callers_large_requests_cannot_fill_the_memory() {
    let upstream = Mock::start().await;
    let gateway = Gateway::start(&(upstream.toml("up") + &allow_all(&["local"]))).await;
    let (token, mut stalled) = (gateway.mint("alice", &[]).await, Vec::new());
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json\r\nauthorization: Bearer {token}\r\ncontent-length: {}\r\n\r\n",
        16 << 20
    );
    for _ in 0..10 {
        let mut stream =
            TcpStream::connect(gateway.origin.trim_start_matches("http://")).await.unwrap();
        let _ = stream.write_all(&[head.as_bytes(), &vec![b' '; 15 << 20]].concat()).await;
        stalled.push(stream);
    }
    gateway.record(json!({ "subject": "local:alice", "cause": "caller_busy" })).await;
    assert!(upstream.calls().is_empty());
    assert_eq!(
        said(
            &gateway
                .person("bob")
                .await
                .call("up__read", json!({ "text": "x".repeat(1 << 20) }))
                .await
        ),
        "done"
    );
}
