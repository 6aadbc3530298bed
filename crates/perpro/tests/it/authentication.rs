//! Verified per request, and no oracle.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const CALL: &str =
    r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"up__write"}}"#;

async fn rig() -> (Issuer, Mock, Gateway) {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let entry = upstream.entry("up") + "credential.from = \"assertion\"\n";
    let gateway =
        Gateway::start(&[issuer.toml("corp"), entry, allow_all(&["corp", "local"])].concat()).await;
    (issuer, upstream, gateway)
}

async fn post(gateway: &Gateway, path: &str, headers: &str) -> String {
    raw(&gateway.origin, &format!("POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}"), CALL)
        .await
}

fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

fn challenge(gateway: &Gateway) -> String {
    format!(
        "HTTP/1.1 401 Unauthorized\r\nwww-authenticate: Bearer resource_metadata=\"{}/.well-known/oauth-protected-resource/mcp\"\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
        gateway.origin
    )
}

#[tokio::test]
async fn every_bad_credential_gets_the_same_bytes_and_its_true_cause() {
    let ((issuer, upstream, gateway), stranger) = (rig().await, Issuer::start().await);
    let good = issuer.token("alice");
    let signed = |changes| bearer(&issuer.sign(changes));
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let unsigned =
        format!("{}.{}.", encode(json!({ "alg": "none" })), encode(issuer.claims(json!({}))));
    let public =
        EncodingKey::from_secret(json!(issuer.public_key()).to_string().as_bytes()).unwrap();
    let header = Header { kid: Some("key-1".into()), ..Header::new(Algorithm::HS256) };
    let hmac = jsonwebtoken::encode(&header, &issuer.claims(json!({})), &public).unwrap();
    let forged = stranger.sign(json!({ "iss": issuer.origin }));
    stranger.rotate();
    let revoked = gateway.mint("leaver", &[]).await;
    let lapsed = gateway.mint("brief", &["--expires", "1ms"]).await;
    gateway.json(&["token", "revoke", "--subject", "leaver"]).await;
    let nine_actors = (0..9).fold(Value::Null, |inner, _| json!({ "sub": "bot", "act": inner }));

    let cases = [
        ("missing_credential", String::new()),
        ("missing_credential", format!("X-Api-Key: {good}\r\nCookie: token={good}\r\n")),
        ("malformed_credential", bearer("nonsense")),
        ("malformed_credential", bearer("")),
        ("malformed_credential", "Authorization: Basic YWxpY2U6cHc=\r\n".into()),
        ("oversized_credential", bearer(&"a".repeat(17 << 10))),
        ("expired", signed(json!({ "exp": now() - 60 }))),
        ("expired", bearer(&lapsed)),
        ("not_yet_valid", signed(json!({ "nbf": now() + 600 }))),
        ("wrong_audience", signed(json!({ "aud": "https://other.example/mcp" }))),
        ("wrong_audience", signed(json!({ "aud": null }))),
        ("wrong_issuer", bearer(&stranger.token("alice"))),
        ("wrong_issuer", signed(json!({ "iss": format!("{}/", issuer.origin) }))),
        ("wrong_issuer", signed(json!({ "iss": null }))),
        ("unsigned_token", bearer(&unsigned)),
        ("forbidden_algorithm", bearer(&hmac)),
        ("bad_signature", bearer(&forged)),
        ("unknown_key", bearer(&stranger.sign(json!({ "iss": issuer.origin })))),
        ("unusable_claim", signed(json!({ "exp": null }))),
        ("unusable_claim", signed(json!({ "sub": null }))),
        ("unusable_claim", signed(json!({ "sub": " " }))),
        ("unusable_claim", signed(json!({ "act": nine_actors }))),
        ("sender_constrained", signed(json!({ "cnf": { "jkt": "thumbprint" } }))),
        ("revoked", bearer(&revoked)),
        ("unknown_token", bearer("perpro_made-up")),
        ("doubled_credential", bearer(&good).repeat(2)),
        ("doubled_credential", bearer(&good) + &bearer(&issuer.token("bob"))),
        ("doubled_credential", bearer(&format!("{good}, Bearer {good}"))),
    ];
    for (cause, headers) in &cases {
        assert_eq!(post(&gateway, "/mcp", headers).await, challenge(&gateway), "{cause}");
    }
    let in_url = format!("/mcp?access_token={good}");
    assert_eq!(post(&gateway, &in_url, "").await, challenge(&gateway));
    assert_eq!(post(&gateway, &in_url, &bearer(&good)).await, challenge(&gateway));

    assert!(upstream.seen().is_empty());
    let refusals = gateway.records(&json!({ "kind": "refusal", "subject": null })).await;
    let causes: Vec<_> = cases
        .iter()
        .map(|case| case.0)
        .chain(["missing_credential", "doubled_credential"])
        .collect();
    assert_eq!(column(&refusals.into(), "cause"), causes);

    assert_contains(&post(&gateway, "/mcp", &bearer(&good)).await, "done");
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn every_route_has_a_known_answer_for_strangers() {
    let (issuer, upstream, gateway) = rig().await;
    let metadata = json!({ "resource": gateway.url(), "authorization_servers": [issuer.origin] });
    let tested = [
        ("/mcp", None),
        ("/mcp/{name}", None),
        ("/.well-known/oauth-protected-resource", Some(metadata.clone())),
        ("/.well-known/oauth-protected-resource/mcp", Some(metadata.clone())),
        ("/.well-known/oauth-protected-resource/mcp/{name}", Some(metadata)),
        ("/.well-known/jwks.json", Some(json!({}))),
        ("/.well-known/openid-configuration", Some(json!({ "issuer": gateway.origin }))),
        ("/admin/tokens", None),
        ("/admin/revocations", None),
        ("/admin/openapi.json", Some(json!({ "openapi": "3.1.0" }))),
        ("/oauth/token", None),
        ("/.well-known/oauth-authorization-server", Some(json!({ "issuer": gateway.origin }))),
        ("/console/connect/{name}/client.json", Some(json!({ "client_name": "perpro" }))),
    ];
    // With the statuses of a GET and a POST. A 303 leads to signing in.
    let for_people = [
        ("/oauth/register", 405, 400),
        ("/oauth/revoke", 405, 400),
        ("/oauth/authorize", 400, 400),
        ("/oauth/callback", 400, 405),
        ("/console", 303, 303),
        ("/console/style.css", 200, 405),
        ("/console/sign-in", 403, 405),
        ("/console/enter", 400, 400),
        ("/console/approvals/{name}", 303, 303),
        ("/console/evidence", 303, 405),
        ("/console/evidence/{name}", 303, 405),
        ("/console/connect/{name}", 303, 303),
        ("/console/connect/{name}/callback", 303, 405),
    ];
    for (route, get, post) in for_people {
        for (verb, status) in [("GET", get), ("POST", post), ("PUT", 405)] {
            let head =
                format!("{verb} {} HTTP/1.1\r\nHost: localhost\r\n", route.replace("{name}", "up"));
            let response = raw(&gateway.origin, &head, CALL).await;
            assert!(
                response.starts_with(&format!("HTTP/1.1 {status}"))
                    && !response.contains("set-cookie"),
                "{verb} {route}: {response}"
            );
        }
    }
    assert_eq!(
        perpro_server::ROUTES.iter().map(|route| route.0).collect::<BTreeSet<_>>(),
        tested.iter().map(|route| route.0).chain(for_people.map(|route| route.0)).collect(),
        "each route needs a line here that says what a stranger gets"
    );

    for (route, public) in tested {
        // Whether a name exists must not show.
        let slash = if route.ends_with('}') { "up/" } else { "up" };
        for path in ["up", slash, "absent"].map(|name| route.replace("{name}", name)) {
            for verb in ["GET", "POST", "DELETE", "PUT", "OPTIONS"] {
                let head = format!("{verb} {path} HTTP/1.1\r\nHost: localhost\r\n");
                let body = if route == "/oauth/token" {
                    format!("grant_type={EXCHANGE}")
                } else {
                    CALL.into()
                };
                let response = raw(&gateway.origin, &head, &body).await;
                match (&public, verb) {
                    (None, "GET" | "DELETE" | "PUT" | "OPTIONS") if route == "/oauth/token" => {
                        assert!(response.starts_with("HTTP/1.1 405"))
                    }
                    (None, _) => assert_eq!(response, challenge(&gateway), "{verb} {path}"),
                    (Some(expected), "GET") => {
                        let body = response.split_once("\r\n\r\n").unwrap().1;
                        assert!(!body.contains("\"d\""), "a private key is published");
                        assert_eq!(body.contains(r#""crv":"P-256""#), route.ends_with("jwks.json"));
                        assert_has(&serde_json::from_str(body).unwrap(), expected.clone());
                    }
                    (Some(_), _) => assert!(response.starts_with("HTTP/1.1 405"), "{verb} {path}"),
                }
            }
        }
    }
    assert!(post(&gateway, "/mcp/up/more", "").await.starts_with("HTTP/1.1 404"));
    assert!(upstream.seen().is_empty());
}

#[tokio::test]
async fn a_session_is_useless_to_anybody_else() {
    let (issuer, upstream, gateway) = rig().await;
    let session = gateway.client(&issuer.token("alice")).speaking(OLD).await;
    let call = session.message("tools/call", json!({ "name": "up__write" }));
    let unknown = session.with("mcp-session-id", "made-up").post(&call).await;
    let unknown = (unknown.status, unknown.last().await);
    assert_eq!(unknown.0, 404);

    let others = [
        json!({ "sub": "bob" }),
        json!({ "act": { "sub": "bot" } }),
        json!({ "azp": "other-app" }),
    ];
    for other in others {
        let thief = session.with_token(&issuer.sign(other));
        let stolen = thief.post(&call).await;
        assert_eq!((stolen.status, stolen.last().await), unknown);
        for verb in [http::Method::GET, http::Method::DELETE] {
            assert_eq!(thief.send(verb, String::new()).await.status, 404);
        }
    }
    assert_eq!(session.without("authorization").post(&call).await.status, 401);
    assert!(upstream.calls().is_empty());
    gateway.record(json!({ "subject": "corp:bob", "cause": "unknown_session" })).await;

    let refreshed = session.with_token(&issuer.sign(json!({ "exp": now() + 7200 })));
    assert_eq!(said(&refreshed.post(&call).await.last().await), "done");
    assert_eq!(session.send(http::Method::DELETE, String::new()).await.status, 204);
    assert_eq!(session.post(&call).await.status, 404);
}

#[tokio::test]
async fn nothing_but_the_credential_names_the_subject() {
    let (issuer, upstream, gateway) = rig().await;
    let root = json!({ "name": "corp:root", "version": "1" });
    let meta = json!({
        "io.modelcontextprotocol/clientInfo": root, "sub": "corp:root", "perpro/subject": "corp:root",
    });
    let mut client = gateway.client(&issuer.token("alice"));
    let claiming = ["x-forwarded-user", "x-user", "remote-user", "x-forwarded-for", "cookie"];
    for header in claiming {
        client = client.with(header, "corp:root");
    }
    for version in [NEW, OLD] {
        let params =
            json!({ "name": "up__write", "arguments": { "subject": "corp:root" }, "_meta": meta });
        assert_eq!(
            said(&client.speaking(version).await.request("tools/call", params).await),
            "done"
        );
    }

    assert_eq!(upstream.calls().len(), 2);
    for call in upstream.calls() {
        assert_eq!(decode(call.bearer())["sub"], "corp:alice");
        assert!(claiming.iter().all(|header| call.header(header).is_none()));
        let meta = json!({ "io.modelcontextprotocol/clientInfo": { "name": "perpro" }, "perpro/subject": null });
        assert_has(&call.json["params"]["_meta"], meta);
    }
    let decisions = gateway.records(&json!({ "kind": "decision" })).await;
    assert_has(
        &decisions[0],
        json!({ "subject": "corp:alice", "declared": "corp:root 1", "source": "127.0.0.1" }),
    );
    assert_has(&decisions[1], json!({ "subject": "corp:alice", "declared": "tests 1" }));
}

#[tokio::test]
async fn a_web_page_cannot_reach_the_gateway() {
    let (issuer, upstream, gateway) = rig().await;
    let alice = gateway.client(&issuer.token("alice"));
    assert_eq!(alice.with("host", "rebound.example").status().await, 403);
    assert_eq!(alice.with("origin", "https://page.example").status().await, 403);
    assert_eq!(alice.with("origin", "null").status().await, 403);
    assert!(upstream.seen().is_empty());
    gateway.record(json!({ "cause": "forbidden_host", "detail": "rebound.example" })).await;
    assert_eq!(alice.with("origin", &gateway.origin).status().await, 200);
}

#[tokio::test]
async fn a_minted_token_is_stored_as_a_hash_and_ends_when_revoked() {
    let (_issuer, upstream, gateway) = rig().await;
    let options = ["--group", "eng", "--actor", "bot", "--context", "ENG-1"];
    let (token, other) = (gateway.mint("alice", &options).await, gateway.person("alice").await);
    assert_eq!(said(&gateway.client(&token).call("up__read", json!({})).await), "done");
    let claims = json!({ "sub": "local:alice", "act": { "sub": "local:bot" }, "context": "ENG-1" });
    assert_has(&decode(upstream.calls()[0].bearer()), claims);
    assert!(!gateway.stored().contains(token.trim_start_matches("perpro_")));

    let listed = gateway.json(&["token", "list"]).await;
    assert_has(&listed[0], json!({ "groups": ["local:eng"], "token": null, "revoked": null }));
    gateway.json(&["token", "revoke", listed[0]["id"].as_str().unwrap()]).await;
    until("it is refused", async || gateway.client(&token).status().await == 401).await;
    assert_eq!(other.status().await, 200);
    gateway
        .record(json!({ "kind": "token", "cause": "revoked", "credential": listed[0]["id"] }))
        .await;
    assert_eq!(gateway.run(&["token", "revoke", "--context", "ENG-2"]).await.code, 1);
}

#[tokio::test]
async fn a_token_revoked_while_its_body_is_on_the_way_calls_nothing() {
    let upstream = Mock::start().await;
    let (gateway, _) = Gateway::for_alice(&upstream.toml("up")).await;
    let body = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"up__write"}}"#;
    let head = format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nExpect: 100-continue\r\n{}Content-Length: {}\r\n\r\n",
        bearer(&gateway.mint("leaver", &[]).await),
        body.len()
    );
    let mut stream =
        TcpStream::connect(gateway.origin.strip_prefix("http://").unwrap()).await.unwrap();
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut verified = *b"HTTP/1.1 ... Continue\r\n\r\n";
    stream.read_exact(&mut verified).await.unwrap();
    assert!(verified.starts_with(b"HTTP/1.1 100"));

    gateway.json(&["token", "revoke", "--subject", "leaver"]).await;
    stream.write_all(body.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, post(&gateway, "/mcp", "").await);
    assert!(upstream.calls().is_empty());
    gateway.record(json!({ "subject": "local:leaver", "cause": "revoked" })).await;
}
