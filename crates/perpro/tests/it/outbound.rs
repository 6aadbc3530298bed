//! Proxies and private CAs. The proxy here leads every name to a server of the test's own.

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
    let secure = Server::start_tls(&identity, |seen| seen.result(json!({ "supportedVersions": [NEW], "tools": [tool("read")], "content": [{ "type": "text", "text": "secure" }] }))).await;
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
