//! Formats, keys and retention, on either store.

use sqlx::Connection;

use crate::support::*;

#[tokio::test]
async fn a_new_key_is_published_before_it_signs_and_a_leaked_one_goes_at_once() {
    let upstream = Mock::start().await;
    let (gateway, alice) =
        Gateway::for_alice(&(upstream.entry("up") + "credential.from = 'assertion'\n")).await;
    let published = async || {
        column(
            &gateway.api("", http::Method::GET, "/.well-known/jwks.json", "").await.1["keys"],
            "kid",
        )
    };
    let signing = async |client: &Client| {
        client.call("up__read", json!({})).await;
        jsonwebtoken::decode_header(upstream.calls().last().unwrap().bearer()).unwrap().kid.unwrap()
    };
    let first = signing(&alice).await;
    gateway.json(&["key", "rotate"]).await;
    until("two are published", async || published().await.len() == 2).await;
    assert_eq!(signing(&gateway.person("bob").await).await, first);
    gateway.json(&["key", "rotate", "--after", "0s"]).await;
    until("three are published", async || published().await.len() == 3).await;
    assert_eq!(signing(&gateway.person("carol").await).await, published().await[2]);
    gateway.json(&["key", "rotate", "--now"]).await;
    until("one is published", async || published().await.len() == 1).await;
    assert_eq!([signing(&alice).await], *published().await);
    assert_ne!(signing(&alice).await, first);
    gateway.record(json!({ "kind": "key", "cause": "replaced" })).await;
}

#[tokio::test]
async fn retention_deletes_the_oldest_files_and_the_rest_still_verify() {
    let upstream = Mock::start().await;
    let (mut gateway, alice) = Gateway::for_alice(
        &("evidence = { keep = '4s', rotate_bytes = 1024 }\n".to_owned() + &upstream.toml("up")),
    )
    .await;
    until("the start is deleted", async || {
        alice.call("up__read", json!({})).await;
        !gateway.files("state/evidence").iter().any(|file| file.ends_with("000000000001.jsonl"))
    })
    .await;
    for _ in 0..6 {
        alice.call("up__read", json!({})).await;
    }
    gateway.stop().await;
    assert!(gateway.records(&json!({ "kind": "start" })).await.is_empty());
    gateway.record(json!({ "kind": "retention" })).await;
    assert_contains(&gateway.run(&["evidence", "verify"]).await.stdout, "deleted by retention");
    assert_eq!(gateway.run(&["evidence", "verify"]).await.code, 0);
    std::fs::remove_file(&gateway.files("state/evidence")[0]).unwrap();
    let report = gateway.run(&["evidence", "verify"]).await;
    assert!(report.code == 1 && report.stdout.contains("removed"), "{report:?}");
}

/// tests/formats/1 was written by release 0.1.0.
#[tokio::test]
async fn sqlite_state_of_the_first_release_opens_whole_and_a_newer_format_does_not() {
    let upstream = Mock::start().await;
    let setup = Setup::new(&(upstream.toml("up") + &allow_all(&["local"])));
    let copied = std::process::Command::new("cp")
        .arg("-r")
        .arg(peers::in_repository("tests/formats/1"))
        .arg(setup.path("state"))
        .status();
    assert!(copied.unwrap().success());
    let open = async || {
        sqlx::SqliteConnection::connect(&format!(
            "sqlite:{}?mode=rwc",
            setup.path("state/perpro.db").display()
        ))
        .await
        .unwrap()
    };
    sqlx::raw_sql(include_str!("../../../../tests/formats/1/perpro.sql"))
        .execute(&mut open().await)
        .await
        .unwrap();
    let mut gateway = setup.start().await;
    let tokens: Vec<_> = include_str!("../../../../tests/formats/1/tokens.txt")
        .lines()
        .map(|token| gateway.client(token))
        .collect();
    assert_eq!(said(&tokens[0].call("up__read", json!({})).await), "done");
    assert_eq!(refusal(&tokens[0].call("up__read", json!({})).await), "budget_exhausted");
    assert_eq!(tokens[1].status().await, 401);
    gateway.stop().await;
    assert_eq!(setup.records(&json!({ "cause": "minted" })).await.len(), 2);
    assert_eq!(setup.run(&["evidence", "verify"]).await.code, 0);

    sqlx::raw_sql("UPDATE counters SET value = 99 WHERE name = 'format'")
        .execute(&mut open().await)
        .await
        .unwrap();
    assert_contains(&setup.run(&["serve"]).await.stderr, "format 99, from a newer perpro");
}
