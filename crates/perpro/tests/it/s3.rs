//! The S3 source, on a real MinIO.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;

use crate::support::peers::Peer;
use crate::support::*;

const EXAMPLE: &str = include_str!("../../../../examples/s3/perpro.toml");

fn example(issuer: &Issuer, store: &str, role: &str) -> String {
    EXAMPLE
        .replace("https://login.example.com", &issuer.origin)
        .replace("http://127.0.0.1:9000", store)
        .replace("ROLE_ARN", role)
}

#[track_caller]
fn data(answer: &Value) -> Value {
    serde_json::from_str(said(answer)).unwrap_or_else(|_| panic!("{answer}"))
}

#[tokio::test]
async fn each_caller_has_their_own_folder_and_the_store_denies_the_rest() {
    let issuer = Issuer::start().await;
    let minio = Peer::start_tidy(&format!(
        ".tools/py-auth/bin/python tests/peers/minio.py {} {AUDIENCE}",
        issuer.origin
    ))
    .await;
    let (store, role) = minio.url.split_once('#').unwrap();
    let gateway = Gateway::start(&example(&issuer, store, role)).await;
    let token = |subject, workspace| issuer.sign(json!({ "sub": subject, "org": workspace }));
    let [alice, bob, abroad] = [("alice", "acme"), ("bob", "acme"), ("alice", "globex")]
        .map(|(subject, workspace)| gateway.client(&token(subject, workspace)));
    let put = async |client: &Client, key: &str, text: &str| {
        client.call("files__put_object", json!({ "key": key, "text": text })).await
    };
    let get = async |client: &Client, key: &str| {
        client.call("files__get_object", json!({ "key": key })).await
    };

    let mut keys =
        ["alice/a b+c&d=é?#.txt", "alice/%2e%2e/%2e%2e/globex/alice/x", "alice/empty", "alice/x"];
    for key in keys {
        let text = if key.ends_with("empty") { "" } else { key };
        assert_eq!(data(&put(&alice, key, text).await)["key"], key);
        assert_eq!(said(&get(&alice, key).await), text);
    }
    assert_eq!(
        said(&alice.call("files__get_object", json!({ "key": "alice/empty", "length": 9 })).await),
        ""
    );
    assert_eq!(
        refusal(&get(&gateway.client(&token("*", "acme")), "alice/x").await),
        "credential_unavailable"
    );
    data(&put(&bob, "bob/x", "for bob").await);
    data(&put(&abroad, "alice/x", "in globex").await);
    assert_eq!(said(&get(&bob, "bob/x").await), "for bob");
    assert_eq!(said(&get(&abroad, "alice/x").await), "in globex");
    for (tool, arguments) in [
        ("get_object", json!({ "key": "bob/x" })),
        ("put_object", json!({ "key": "bob/x", "text": "" })),
        ("delete_object", json!({ "key": "bob/x" })),
        ("list_objects", json!({ "prefix": "bob/" })),
    ] {
        assert_contains(
            said(&alice.call(&format!("files__{tool}"), arguments).await),
            "HTTP 403 (AccessDenied)",
        );
    }
    gateway
        .record(json!({ "tool": "files__delete_object", "outcome": "failed", "write": "none" }))
        .await;

    let (mut listed, mut after) = (Vec::new(), json!(""));
    while !after.is_null() {
        let page = data(
            &alice
                .call(
                    "files__list_objects",
                    json!({ "prefix": "alice/", "limit": 3, "after": after }),
                )
                .await,
        );
        listed.extend(column(&page["objects"], "key"));
        after = page["next"].clone();
    }
    keys.sort_unstable();
    assert_eq!(listed, keys);

    let part = alice
        .call(
            "files__get_object",
            json!({ "key": "alice/a b+c&d=é?#.txt", "offset": 12, "length": 3 }),
        )
        .await;
    assert_eq!(said(&part), "d=");
    assert_contains(
        part["result"]["content"][1]["text"].as_str().unwrap(),
        r#""length":2,"offset":12,"size":22"#,
    );
    let [largest, larger] = [0, 1].map(|more| BASE64_STANDARD.encode(vec![0xff; (8 << 20) + more]));
    data(&alice.call("files__put_object", json!({ "key": "alice/big", "base64": largest })).await);
    assert!(get(&alice, "alice/big").await["result"]["content"][0]["resource"]["blob"] == largest);
    assert_contains(
        said(
            &alice.call("files__put_object", json!({ "key": "alice/big", "base64": larger })).await,
        ),
        "larger than 8 MiB",
    );
    data(&alice.call("files__delete_object", json!({ "key": "alice/big" })).await);
    assert_contains(said(&get(&alice, "alice/big").await), "NoSuchKey");
    assert_eq!(gateway.pipe(&token("bob", "acme"), &["check", "--live"]).await.code, 0);

    // The role alone allows the other workspace. A URL with a path gets a request for it past the
    // tools, and then only the session policy stands in the way.
    let unconfined =
        Gateway::start(&example(&issuer, store, role).replace(", prefix = \"{workspace}/\"", ""))
            .await;
    assert_eq!(
        said(&get(&unconfined.client(&token("alice", "acme")), "globex/alice/x").await),
        "in globex"
    );
    let astray = example(&issuer, store, role).replace(
        "\", bucket = \"data\", prefix = \"{workspace}/\"",
        "/data/globex\", bucket = 'alice', prefix = 'p/'",
    );
    data(&put(&abroad, "alice/p/x", "in globex").await);
    assert_contains(
        said(&get(&Gateway::start(&astray).await.client(&token("alice", "acme")), "x").await),
        "AccessDenied",
    );
}

const KEYS: &str = "<R><Credentials><AccessKeyId>id</AccessKeyId><SecretAccessKey>canary-key</SecretAccessKey><SessionToken>canary-session</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></R>";

#[tokio::test]
async fn the_store_sees_no_key_that_leads_away_and_nobody_without_keys() {
    let (issuer, open) = (Issuer::start().await, Arc::new(tokio::sync::Notify::new()));
    let down = Arc::new(AtomicBool::new(true));
    let (is_down, opened) = (down.clone(), open.clone());
    let store = Server::start(move |seen| match seen.verb.as_str() {
        "POST" if is_down.load(Ordering::Relaxed) => Answer::status(503),
        "POST" => Answer::text(200, "text/xml", KEYS),
        "PUT" => Answer::new(
            200,
            "text/plain",
            futures_util::stream::once(opened.clone().notified_owned()).map(|()| "".into()).boxed(),
        ),
        _ => Answer::HangUp,
    })
    .await;
    let gateway = Gateway::start(&example(&issuer, &store.origin, "role")).await;
    let person = |subject| gateway.client(&issuer.sign(json!({ "sub": subject, "org": "acme" })));
    assert_eq!(
        refusal(&person("bob").call("files__get_object", json!({ "key": "x" })).await),
        "credential_unavailable"
    );
    down.store(false, Ordering::Relaxed);
    let alice = person("alice");
    for key in [
        "",
        "../globex/x",
        "a/../../globex/x",
        "/globex/x",
        "a//b",
        "..",
        "a/.",
        ".. /x",
        "..\\globex\\x",
        "a\0",
        "a\n",
    ] {
        for tool in ["files__get_object", "files__delete_object"] {
            let answer = alice.call(tool, json!({ "key": key })).await;
            assert!(
                answer["result"]["isError"] == true && said(&answer).contains("key"),
                "{key:?}: {answer}"
            );
        }
    }
    assert!(store.matching(|seen| seen.verb != "POST").is_empty());
    let policy = store.seen().last().unwrap().form("Policy").unwrap();
    assert!(
        policy.contains(r#"["arn:aws:s3:::data/acme/*"]"#)
            && policy.contains(r#""s3:prefix":["acme/*"]"#),
        "{policy}"
    );

    assert_eq!(
        refusal(&alice.call("files__delete_object", json!({ "key": "x" })).await),
        "outcome_unknown"
    );
    assert_eq!(store.matching(|seen| seen.verb == "DELETE").len(), 1);

    let old = alice.speaking(OLD).await;
    let call = old.message(
        "tools/call",
        json!({ "name": "files__put_object", "arguments": { "key": "x", "text": "late" } }),
    );
    let cancel = async {
        until("the store has it", async || !store.matching(|seen| seen.verb == "PUT").is_empty())
            .await;
        old.tell(
            json!({ "method": "notifications/cancelled", "params": { "requestId": call["id"] } }),
        )
        .await;
    };
    assert_eq!(tokio::join!(old.post(&call), cancel).0.all().await, [] as [Value; 0]);
    open.notify_one();
    gateway
        .record(
            json!({ "tool": "files__put_object", "outcome": "completed", "write": "committed" }),
        )
        .await;
    assert!(!gateway.stored().contains("canary") && !gateway.log().contains("canary"));
}
