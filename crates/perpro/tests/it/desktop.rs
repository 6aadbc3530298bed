//! `perpro stdio`.

use std::os::unix::fs::PermissionsExt;

use crate::support::peers::{self, CLIENT_SECRET};
use crate::support::*;

/// Its browser only notes which file it was to open.
fn with_browser(setup: Setup) -> Setup {
    let setup =
        setup.file("browser", "#!/bin/sh\necho noise\ncp \"$1\" opening && mv opening opened\n");
    std::fs::set_permissions(setup.path("browser"), std::fs::Permissions::from_mode(0o755))
        .unwrap();
    setup.clone().env("BROWSER", setup.path("browser").to_str().unwrap())
}

async fn follow_browser(setup: &Setup, person: &mut Person) -> Page {
    until("the browser is opened", async || setup.path("opened").exists()).await;
    let page = std::fs::read_to_string(setup.path("opened")).unwrap();
    person
        .post(
            &page.split_once("url=").unwrap().1.trim_end_matches("\">").replace("&amp;", "&"),
            &[],
        )
        .await
}

#[tokio::test]
async fn a_held_call_opens_the_console_and_runs_once_approved() {
    let upstream = Mock::start().await;
    let hold = "[[rules]]\nname = 'hold'\neffect = 'approve'\ntools = ['up__write']\n";
    let setup =
        with_browser(Setup::new(&[&upstream.toml("up"), hold, &allow_all(&["local"])].concat()));
    let (mut desk, mut person) = (Desk::start(&setup, &["up"]), Person::new("me"));
    let held = desk.call("write").await;
    assert_eq!(refusal(&held), "approval_required");
    let page = follow_browser(&setup, &mut person).await;
    assert_eq!(page.url.as_str(), held["result"]["_meta"]["perpro/refusal"]["url"]);
    assert_eq!(Person::new("agent").open(page.url.as_str()).await.status, 403);
    assert_eq!(person.open(page.url.join("/mcp").unwrap().as_str()).await.status, 404);
    assert!(upstream.calls().is_empty());
    person.submit(&page, &[("decision", "approve")]).await;
    assert_eq!(said(&desk.call("write").await), "done");
    setup.record(json!({ "kind": "decision", "subject": Desk::user(), "approver": Desk::user(), "source": "stdio" })).await;
}

#[tokio::test]
async fn several_run_beside_a_server_and_answer_all_that_was_sent() {
    let upstream = Mock::scripted(NEW, |seen| seen.calls("write").then_some(Answer::Never)).await;
    let (mut gateway, alice) = Gateway::for_alice(
        &("evidence.stdout = true\ndrain = '1s'\n".to_owned() + &upstream.toml("up")),
    )
    .await;
    let desks = (0..4).map(async |_| {
        let mut desk = Desk::start(&gateway, &[]);
        desk.send(json!({ "jsonrpc": "2.0", "id": "first", "method": "initialize", "params": { "protocolVersion": OLD, "capabilities": {} } })).await;
        desk.send("\r\nnot JSON").await;
        for id in 0..50 {
            desk.send(json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": "up__read" } })).await;
        }
        let hanging = Desk::message("tools/call", json!({ "name": "up__write" }));
        desk.send(json!({ "jsonrpc": "2.0", "id": "hangs", "method": "tools/call", "params": hanging["params"] })).await;
        desk.send(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": "hangs" } })).await;
        assert_eq!(said(&alice.call("up__read", json!({})).await), "done");
        let answers = desk.end().await;
        assert_eq!((answers.len(), &answers[0]["id"]), (52, &json!("first")));
        assert_eq!(answers.iter().filter(|answer| answer["result"]["content"][0]["text"] == "done").count(), 50);
    });
    futures_util::future::join_all(desks).await;
    gateway.stop().await;
    assert_eq!(
        gateway.records(&json!({ "outcome": "completed", "tool": "up__read" })).await.len(),
        204
    );
    assert!(
        gateway
            .json(&["evidence", "verify"])
            .await
            .iter()
            .all(|report| report["finding"].is_null() && report["notes"] == json!([]))
    );
}

#[tokio::test]
async fn it_stands_in_for_a_remote_gateway_that_the_user_signs_in_to() {
    let (upstream, login) = (Mock::start().await, Login::start(600).await);
    let remote =
        Setup::new(&[login.toml(), upstream.toml("up"), allow_all(&["corp", "local"])].concat())
            .env("SECRET", CLIENT_SECRET)
            .start()
            .await;

    let setup = with_browser(Setup::bare());
    let (mut desk, mut person) =
        (Desk::start(&setup, &["--url", &remote.url()]), Person::new("alice"));
    assert_eq!(refusal(&desk.call("link_account").await), "connection_required");
    let page = follow_browser(&setup, &mut person).await;
    let consent = person.submit(&page, &[]).await;
    assert_contains(
        &person.submit(&consent, &[("decision", "allow")]).await.text,
        "account is linked",
    );
    assert_eq!(said(&desk.call("up__read").await), "done");
    remote.record(json!({ "kind": "decision", "subject": "corp:alice" })).await;

    // Another URL on that host gets nothing of this sign-in.
    let mut other = Desk::start(&setup, &["--url", &(remote.url() + "/up")]);
    assert_eq!(refusal(&other.call("link_account").await), "connection_required");

    // And with a token, for a client that is not ours.
    let token = remote.mint("bob", &[]).await;
    let command = format!(
        "PERPRO_STATE_DIR={} KEY={token} {} stdio --url {} --token-env KEY",
        setup.path("other").display(),
        env!("CARGO_BIN_EXE_perpro"),
        remote.url()
    );
    assert_eq!(
        peers::run(&format!("node tests/peers/stdio-client.mjs up__read env {command}"), "").await,
        "up__read up__write\ndone"
    );
}
