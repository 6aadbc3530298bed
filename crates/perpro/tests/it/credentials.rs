//! What an upstream is given, and that no secret gets out.

use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};

use crate::support::peers::stdio_entry;
use crate::support::*;

#[tokio::test]
async fn each_upstream_gets_its_own_credential_and_never_the_callers() {
    let (issuer, none, shared, asserted) =
        (Issuer::start().await, Mock::start().await, Mock::start().await, Mock::start().await);
    let toml = [
        issuer.toml("corp"),
        none.toml("none"),
        shared.entry("shared")
            + "credential = { from = 'shared', secret = { file = 'key' }, header = 'X-Key' }\nheaders.X-Toolsets = 'issues'\n",
        asserted.entry("asserted") + "credential.from = 'assertion'\n",
        allow_all(&["corp"]),
    ];
    let gateway = Setup::new(&toml.concat()).file("key", "first-key\r\n").start().await;
    let token = issuer.sign(json!({ "act": { "sub": "agent", "act": { "sub": "planner" } } }));
    let alice = gateway.client(&token);
    for posture in ["none", "shared", "asserted"] {
        let answer = alice.call(&format!("{posture}__read"), json!({})).await;
        assert_eq!(answer["result"]["_meta"]["perpro/posture"], posture);
        gateway
            .record(json!({ "kind": "decision", "upstream": posture, "posture": posture }))
            .await;
    }
    for upstream in [&none, &shared, &asserted] {
        assert!(
            upstream
                .seen()
                .iter()
                .all(|seen| !format!("{:?}{}", seen.headers, seen.body).contains(&token))
        );
    }
    assert_eq!(none.calls()[0].header("authorization"), None);
    let headers = ["x-key", "x-toolsets", "authorization"]
        .map(|name| shared.calls()[0].header(name).map(String::from));
    assert_eq!(headers, [Some("first-key".into()), Some("issues".into()), None]);
    let listed = alice.below("/shared").request("tools/list", json!({})).await;
    assert_contains(&column(&listed["result"]["tools"], "description")[0], "shared account");

    let mut keys = alice
        .at(format!("{}/.well-known/jwks.json", gateway.origin))
        .send(http::Method::GET, String::new())
        .await;
    let keys: JwkSet = serde_json::from_value(keys.next().await.unwrap()).unwrap();
    let mut validation = Validation::new(Algorithm::ES256);
    validation.set_audience(&[format!("{}/mcp", asserted.origin)]);
    validation.set_issuer(&[&gateway.origin]);
    let key = DecodingKey::from_jwk(&keys.keys[0]).unwrap();
    let claims = jsonwebtoken::decode::<Value>(asserted.calls()[0].bearer(), &key, &validation)
        .unwrap()
        .claims;
    let act = json!({ "sub": "corp:agent", "act": { "sub": "corp:planner" } });
    assert_has(&claims, json!({ "sub": "corp:alice", "act": act, "workspace": "default" }));
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 300);

    gateway.client(&issuer.token("bob")).call("asserted__read", json!({})).await;
    assert_has(&decode(asserted.calls()[1].bearer()), json!({ "sub": "corp:bob", "act": null }));

    gateway.write("key", "second-key\n");
    gateway.logs("its shared secret changed").await;
    alice.call("shared__read", json!({})).await;
    assert_eq!(shared.calls()[1].header("x-key"), Some("second-key"));
}

#[tokio::test]
async fn a_canary_in_every_credential_slot_shows_nowhere() {
    // Each of these servers repeats all that it was given.
    let tell_all = |seen: &Seen| format!("{} {:?} {}", seen.path, seen.headers, seen.body);
    let babbler =
        Mock::scripted(NEW, move |seen| match seen.json["params"]["arguments"]["as"].as_str()? {
            "result" => Some(
                seen.result(json!({ "content": [{ "type": "text", "text": tell_all(seen) }] })),
            ),
            "error" => Some(seen.error(400, -32000, &tell_all(seen))),
            status => Some(Answer::text(status.parse().unwrap(), "text/html", tell_all(seen))),
        });
    let introspector = Server::start(move |seen| match seen.form("token").as_deref() {
        Some("opaque-canary-good") => {
            Answer::json(200, json!({ "active": true, "sub": "carol", "aud": AUDIENCE }))
        }
        Some("opaque-canary-500") => Answer::text(500, "text/plain", tell_all(seen)),
        _ => Answer::json(200, json!(tell_all(seen))),
    });
    let (babbler, introspector, issuer) =
        (babbler.await, introspector.await, Issuer::start().await);
    let closed = Server::start(|_| Answer::HangUp).await;
    let shared = "credential = { from = 'shared', secret = { env = 'SHARED' } }\n";
    let toml = [
        issuer.toml("corp"),
        format!("introspection = {{ url = '{}', client_id = 'perpro', client_secret = {{ env = 'CLIENT' }} }}\n", introspector.origin),
        format!("[upstreams.http]\nurl = {{ env = 'URL' }}\nheaders.X-Key = {{ file = 'header' }}\n{shared}"),
        format!("[upstreams.broken]\nurl = {{ env = 'BROKEN' }}\n{shared}"),
        babbler.entry("asserted") + "credential.from = 'assertion'\n",
        stdio_entry("child", "node tests/peers/unruly.mjs"),
        "env.KEY = { env = 'CHILD' }\ncredential = { from = 'shared', secret = { env = 'SHARED' }, env = 'TOKEN' }\n".into(),
        allow_all(&["corp", "local"]),
    ];
    let mut gateway = Setup::new(&toml.concat())
        .env("PERPRO_LOG", "trace")
        .env("SHARED", "canary-of-the-shared-key")
        .env("CLIENT", "canary-of-the-client")
        .env("PERPRO_UPSTREAMS__HTTP__HEADERS__X_API_KEY", "canary-of-a-variable")
        .env("CHILD", "canary-of-the-\"child\"")
        .env("URL", &format!("{}/canary-in-the-path-of-it?key=canary-in-the-query", babbler.origin))
        .env("BROKEN", &format!("{}/mcp?key=canary-in-the-query", closed.origin))
        .file("header", "canary-of-the-header")
        .start()
        .await;

    let (jwt, minted) = (issuer.token("alice"), gateway.mint("bob", &[]).await);
    let expired = issuer.sign(json!({ "exp": 1 }));
    let mut shown = String::new();
    for token in [&jwt, &minted, "opaque-canary-good"] {
        for tool in ["http__write", "asserted__write", "broken__write", "child__env"] {
            for form in ["result", "error", "401", "404", "500", "200"] {
                shown += &gateway.client(token).call(tool, json!({ "as": form })).await.to_string();
            }
        }
    }
    assert_contains(&shown, "[secret]");
    for token in
        ["opaque-canary-500", "opaque-canary-nonsense", "perpro_canary", "canary canary", &expired]
    {
        let mut reply = gateway.client(token).open("tools/list", json!({})).await;
        assert!(reply.status >= 401);
        shown += &reply.text().await.unwrap();
    }
    assert_eq!(gateway.client(&jwt).below("?access_token=canary").status().await, 401);
    let commands: [&[&str]; 4] = [
        &["check", "--live"],
        &["tools", "list"],
        &["token", "list"],
        &["evidence", "list", "--json"],
    ];
    for command in commands {
        shown += &format!("{:?}", gateway.run(command).await);
    }
    gateway.stop().await;
    gateway.logs("stderr: ").await;

    let sent = babbler.calls();
    assert_eq!(
        (sent[0].bearer(), sent[0].header("x-key")),
        ("canary-of-the-shared-key", Some("canary-of-the-header"))
    );
    let assertion = sent.iter().map(Seen::bearer).find(|token| token.starts_with("ey")).unwrap();
    let signature = |jwt: &str| jwt.rsplit('.').next().unwrap().to_owned();
    for (place, text) in
        [("an answer", shown), ("the log", gateway.log()), ("the state", gateway.stored())]
    {
        for secret in
            ["canary", &minted, &signature(&jwt), &signature(&expired), &signature(assertion)]
        {
            let leak = text.lines().find(|line| line.contains(secret));
            assert_eq!(leak, None, "{secret} is in {place}");
        }
    }
}

#[tokio::test]
async fn a_secret_is_taken_out_however_the_upstreams_json_spells_it() {
    const SECRET: &str = r#"/canary+1"~<x>\"#;
    let spellings = [
        r#"/canary+1\"~<x>\\"#,
        r#"\/canary+1\"\u007e<x>\\"#,
        r#"/canary\u002B1\u0022\u007E\u003Cx\u003E\\"#,
        r#"\\\/canary\\u002b1\\\"~\u003cx\u003e\\\\"#,
    ];
    let upstream = Mock::scripted(NEW, move |seen| {
        let spelt = spellings[seen.json["params"]["arguments"]["n"].as_u64()? as usize];
        Some(seen.result(format!(
            r#"{{"content":[{{"type":"text","text":"\"{spelt}\" and canary"}}]}}"#
        )))
    })
    .await;
    let entry =
        upstream.entry("up") + "credential = { from = 'shared', secret = { env = 'KEY' } }\n";
    let gateway = Setup::new(&(entry + &allow_all(&["local"]))).env("KEY", SECRET).start().await;
    let alice = gateway.person("alice").await;
    for n in 0..spellings.len() {
        assert_eq!(
            said(&alice.call("up__read", json!({ "n": n })).await),
            r#""[secret]" and canary"#
        );
    }
}
