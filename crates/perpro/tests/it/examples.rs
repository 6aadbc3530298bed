//! The programs in examples/, and the layer for tool servers.

use http::Method;

use crate::support::peers::{Peer, in_repository};
use crate::support::*;

fn built(name: &str) -> String {
    std::path::Path::new(env!("CARGO_BIN_EXE_perpro")).with_file_name(name).display().to_string()
}

/// A gateway with the server as `up`, and with a mock as `other` that shows its assertions.
async fn behind_gateway(command: &str, audience: &str) -> (Peer, Gateway, Mock) {
    let (address, other) = (free_address(), Mock::start().await);
    let server =
        Peer::start(&format!("GATEWAY_URL=http://{address} AUDIENCE=whoami PORT=0 {command}"))
            .await;
    let up = format!(
        "[upstreams.up]\nurl = '{}'\ncredential = {{ from = 'assertion'{audience} }}\n",
        server.url
    );
    let toml =
        [&up, &other.entry("other"), "credential.from = 'assertion'\n", &allow_all(&["local"])]
            .concat();
    (server, Setup::new(&toml).env("PERPRO_LISTEN", &address).start().await, other)
}

/// The same 401 for no token, the caller's own, and an assertion for another upstream.
async fn refuses_the_way_round(server: &Peer, gateway: &Gateway, other: &Mock) -> String {
    let token = gateway.mint("alice", &[]).await;
    gateway.client(&token).call("other__read", json!({})).await;
    let (direct, mut answers) = (Client::new(server.url.clone(), &token), Vec::new());
    for client in
        [direct.without("authorization"), direct.with_token(other.calls()[0].bearer()), direct]
    {
        let mut reply = client.open("tools/list", json!({})).await;
        answers.push((
            reply.status,
            reply.header("www-authenticate").unwrap().to_owned(),
            reply.text().await,
        ));
    }
    answers.dedup();
    assert_eq!((answers.len(), answers[0].0), (1, 401), "{answers:?}");
    answers.remove(0).1
}

#[tokio::test]
async fn an_rmcp_server_behind_the_layer_knows_each_caller() {
    let (server, gateway, other) = behind_gateway(&built("protected"), "").await;
    for version in [NEW, OLD] {
        let (alice, bob) = (
            gateway.person("alice").await.speaking(version).await,
            gateway.person("bob").await.speaking(version).await,
        );
        assert_eq!(
            said(&alice.call("up__note", json!({ "title": version, "text": "mine" })).await),
            "mine"
        );
        assert_eq!(
            said(&bob.call("up__note", json!({ "title": version })).await),
            "That note is not yours."
        );
    }
    let challenge = refuses_the_way_round(&server, &gateway, &other).await;
    let metadata = Client::new(challenge.split('"').nth(1).unwrap().into(), "")
        .send(Method::GET, String::new())
        .await;
    assert_has(
        &metadata.last().await,
        json!({ "resource": server.url, "authorization_servers": [gateway.origin] }),
    );
    let checked = gateway.setup_on_its_port().json(&["tools", "list", "up"]).await;
    assert_eq!(checked[0]["tool"], "up__note");
}

#[tokio::test]
async fn python_and_typescript_servers_verify_the_assertion() {
    let node = if std::path::Path::new(&in_repository(".tools/")).join("node").exists() {
        ".tools/node/bin/node"
    } else {
        "node"
    };
    for command in [
        ".tools/py-new/bin/python examples/verify-python/server.py".to_owned(),
        format!("{node} examples/verify-typescript/server.ts"),
    ] {
        let (server, gateway, other) = behind_gateway(&command, ", audience = 'whoami'").await;
        assert_eq!(
            said(&gateway.person("bob").await.call("up__whoami", json!({})).await),
            "local:bob"
        );
        refuses_the_way_round(&server, &gateway, &other).await;
    }
}

#[tokio::test]
async fn an_application_brings_its_own_verifier_hop_tool_and_router() {
    let app = Peer::start(&built("embedded")).await;
    let stranger = Client::new(app.url.clone(), "alice");
    assert_eq!(stranger.with("cookie", "session=guess").status().await, 401);
    assert_eq!(stranger.with("cookie", "session=example").status().await, 401);
    let answer = stranger
        .without("authorization")
        .with("cookie", "session=example")
        .call("office__open_door", json!({}))
        .await;
    assert_eq!(said(&answer), "The north door opens for app:alice.");
}

#[tokio::test]
async fn the_layer_takes_an_issuers_jwt_and_binds_a_session_to_its_owner() {
    let (issuer, socket) =
        (Issuer::start().await, tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}/mcp", socket.local_addr().unwrap());
    let handler = async |request: http::request::Parts| {
        let (caller, session) =
            (perpro_identity::Caller::of(&request).unwrap(), request.headers.get("mcp-session-id"));
        let status = if request.headers.contains_key("x-forget") {
            http::StatusCode::NOT_FOUND
        } else {
            http::StatusCode::OK
        };
        (
            status,
            [("mcp-session-id", "s1")],
            format!("{} {session:?}", caller.identity().principal.name()),
        )
    };
    let protect = perpro_identity::Protect::with_issuer("corp", &issuer.origin, &url)
        .unwrap()
        .audience(AUDIENCE)
        .require("sub", &["alice", "bob"]);
    tokio::spawn(
        axum::serve(
            socket,
            axum::Router::new().route("/mcp", axum::routing::post(handler)).layer(protect),
        )
        .into_future(),
    );
    let ask = async |client: Client| {
        let mut reply = client.send(Method::POST, String::new()).await;
        (
            reply.status,
            reply.header("mcp-session-id").map(String::from),
            reply.text().await.unwrap(),
        )
    };
    let person = |name| Client::new(url.clone(), &issuer.token(name));
    let session = ask(person("alice")).await.1.unwrap();
    assert_eq!(
        ask(person("alice").with("mcp-session-id", &session)).await.2,
        r#"corp:alice Some("s1")"#
    );
    for client in [
        person("bob").with("mcp-session-id", &session),
        person("bob").with("mcp-session-id", "s1"),
        person("alice").with("mcp-session-id", &session).with("x-forget", "1"),
    ] {
        assert_eq!(ask(client).await, (404, None, String::new()));
    }
    assert_eq!(ask(person("eve")).await.0, 401);
    assert_eq!(
        ask(person("alice").with_token(&issuer.sign(json!({ "aud": "other" })))).await.0,
        401
    );
}
