//! Connections, proxies and private CAs. The proxy here leads every name to a server of the test's own.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

#[tokio::test]
async fn upstreams_are_reached_through_the_proxy_and_trusted_by_a_private_ca() {
    let (plain, identity) = (
        Mock::start().await,
        rcgen::generate_simple_self_signed(["tools.invalid".into()]).unwrap(),
    );
    let secure = Server::start_tls(&identity, "http/1.1", |seen| seen.result(json!({ "supportedVersions": [NEW], "tools": [tool("read")], "content": [{ "type": "text", "text": "secure" }] }))).await;
    let (socket, heads) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(Mutex::new(Vec::new())));
    let (proxy, seen, targets) = (
        format!("http://user:pass@{}", socket.local_addr().unwrap()),
        heads.clone(),
        [&plain.origin, &secure.origin].map(|origin| origin.replace("http://", "")),
    );
    tokio::spawn(async move {
        while let Ok((client, _)) = socket.accept().await {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await.unwrap() > 2 {}
            seen.lock().push(head.to_lowercase());
            let tunnels = head.starts_with("CONNECT");
            let mut server = TcpStream::connect(&targets[usize::from(tunnels)]).await.unwrap();
            if tunnels {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await
            } else {
                server.write_all(head.as_bytes()).await
            }
            .unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let far = "[upstreams.secure]\nurl = 'https://tools.invalid/mcp'\ncredential.from = 'none'\n[upstreams.plain]\nurl = 'http://tools.invalid/mcp'\ninsecure_http = true\ncredential.from = 'none'\n";
    let setup = Setup::new(&[far, &plain.toml("near"), &allow_all(&["local"])].concat())
        .env("HTTPS_PROXY", &proxy)
        .env("http_proxy", &proxy)
        .file("ca.pem", &identity.cert.pem());
    let wary = setup.start().await;
    assert_eq!(said(&wary.person("alice").await.call("near__read", json!({})).await), "done");
    assert!(heads.lock().is_empty(), "loopback is never proxied");
    assert_eq!(
        refusal(&wary.person("alice").await.call("secure__read", json!({})).await),
        "upstream_unavailable"
    );

    let gateway = setup.env("PERPRO_CA_FILE", "ca.pem").start().await;
    let alice = gateway.person("alice").await;
    assert_eq!(said(&alice.call("secure__read", json!({})).await), "secure");
    assert_eq!(said(&alice.call("plain__read", json!({})).await), "done");
    for start in ["connect tools.invalid:443 ", "post http://tools.invalid/mcp "] {
        assert!(
            heads
                .lock()
                .iter()
                .any(|head| head.starts_with(start) && head.contains("proxy-authorization: basic")),
            "{heads:?}"
        );
    }
    assert!(secure.seen().iter().all(|seen| seen.header("proxy-authorization").is_none()));
}

#[tokio::test]
async fn connections_are_used_again_and_each_request_carries_its_own_credential() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    for (protocol, version) in [("http/1.1", http::Version::HTTP_11), ("h2", http::Version::HTTP_2)]
    {
        let upstream = Server::start_tls(&identity, protocol, |seen| {
            let content =
                json!([{ "type": "text", "text": seen.json["params"]["arguments"]["from"] }]);
            seen.result(
                json!({ "supportedVersions": [NEW], "tools": [tool("read")], "content": content }),
            )
        })
        .await;
        let url = upstream.origin.replace("http:", "https:");
        let entry =
            format!("[upstreams.up]\nurl = '{url}/mcp?v=1'\ncredential.from = 'assertion'\n");
        let setup =
            Setup::new(&(entry + &allow_all(&["local"]))).file("ca.pem", &identity.cert.pem());
        let gateway = setup.env("PERPRO_CA_FILE", "ca.pem").start().await;
        let people =
            [("alice", gateway.person("alice").await), ("bob", gateway.person("bob").await)];
        for (name, person) in people.iter().cycle().take(40) {
            assert_eq!(said(&person.call("up__read", json!({ "from": name })).await), *name);
        }
        let calls = upstream.matching(|seen| seen.is("tools/call"));
        for call in &calls {
            let from = call.json["params"]["arguments"]["from"].as_str().unwrap();
            assert_eq!(decode(call.bearer())["sub"], format!("local:{from}"));
            let target =
                if protocol == "h2" { format!("{url}/mcp?v=1") } else { "/mcp?v=1".into() };
            assert_eq!((call.version, &call.path), (version, &target));
        }
        let ports: BTreeSet<_> = calls.iter().map(|call| call.port).collect();
        assert!(calls.len() == 40 && ports.len() < 10, "{} calls on {ports:?}", calls.len());
    }
}

#[tokio::test]
async fn a_server_that_closes_each_connection_gets_each_call_once() {
    let upstream = Mock::scripted(NEW, |seen| {
        let result = json!({ "content": [{ "type": "text", "text": "done" }] });
        seen.is("tools/call").then(|| seen.result(result).with("connection", "close"))
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    for _ in 0..20 {
        assert_eq!(said(&alice.call("up__write", json!({})).await), "done");
    }
    assert_eq!(upstream.calls().len(), 20);
}
