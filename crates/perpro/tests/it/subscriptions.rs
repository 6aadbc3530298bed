//! Subscriptions to resources and tasks.

use crate::support::peers::Peer;
use crate::support::*;

const UPDATED: &str = "notifications/resources/updated";

#[tokio::test]
async fn a_new_servers_updates_arrive_under_the_uri_that_the_client_knows() {
    let upstream = Mock::scripted(NEW, |seen| {
        let filter = &seen.json["params"]["notifications"];
        let uri = filter["resourceSubscriptions"][0].as_str()?;
        let updated = |uri: String| json!({ "method": UPDATED, "params": { "uri": uri } });
        let acknowledged = json!({ "method": "notifications/subscriptions/acknowledged", "params": { "notifications": filter } });
        let rounds = (0..2).flat_map(|_| [updated(format!("{uri}/secret")), updated(format!("{uri}/a"))]);
        Some(Answer::events([acknowledged].into_iter().chain(rounds).collect(), ()))
    })
    .await;
    let rule = "[[rules]]\nname = 'no'\neffect = 'deny'\nresources = ['*/secret']\n";
    let (gateway, alice) = Gateway::for_alice(&(upstream.toml("up") + rule)).await;

    let mut stream = alice.listen(&["perpro:up:file:///open"]).await;
    for _ in 0..2 {
        assert_eq!(stream.next_of(UPDATED).await["params"]["uri"], "perpro:up:file:///open/a");
    }

    let filter = json!({ "resourceSubscriptions": ["perpro:up:file:///secret"] });
    let mut refused = alice.open("subscriptions/listen", json!({ "notifications": filter })).await;
    assert_eq!(
        refused.next().await.unwrap()["params"]["notifications"]["resourceSubscriptions"],
        json!([])
    );
    gateway.record(json!({ "method": "subscriptions/listen", "rule": "no" })).await;
    assert!(upstream.matching(|seen| seen.body.contains("secret")).is_empty());
}

#[tokio::test]
async fn the_server_is_unsubscribed_when_the_last_client_is() {
    let upstream = Mock::scripted(OLD, |seen| {
        seen.json["method"].as_str()?.ends_with("subscribe").then(|| seen.result("{}"))
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let clients = [alice.speaking(OLD).await, alice.speaking(OLD).await];
    for method in ["resources/subscribe", "resources/unsubscribe"] {
        for client in &clients {
            let answer = client.request(method, json!({ "uri": "perpro:up:file:///a" })).await;
            assert_eq!(answer["result"], json!({}));
        }
        until("the server is told", async || !upstream.matching(|seen| seen.is(method)).is_empty())
            .await;
        let told = upstream.matching(|seen| seen.is(method));
        assert_eq!((told.len(), &told[0].json["params"]["uri"]), (1, &json!("file:///a")));
    }
}

#[tokio::test]
async fn a_tasks_progress_reaches_its_owner_under_its_handle() {
    let upstream = Mock::scripted(NEW, |seen| match seen.json["method"].as_str()? {
        "tools/call" => Some(seen.result(json!({ "resultType": "task", "taskId": "t1", "status": "working" }))),
        "subscriptions/listen" => {
            let acknowledged = json!({ "method": "notifications/subscriptions/acknowledged" });
            let done = json!({ "method": "notifications/tasks", "params": { "taskId": "t1", "status": "completed" } });
            Some(Answer::events(vec![acknowledged, done], ()))
        }
        _ => None,
    })
    .await;
    let (gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let tasks = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let (alice, bob) = (alice.able(tasks.clone()), gateway.person("bob").await.able(tasks));
    let handle = alice.call("up__write", json!({})).await["result"]["taskId"].clone();
    let filter = json!({ "notifications": { "taskIds": [handle] } });

    let his = bob.open("subscriptions/listen", filter.clone()).await.next().await.unwrap();
    assert_eq!(his["params"]["notifications"]["taskIds"], json!([]));
    let hers =
        alice.open("subscriptions/listen", filter).await.next_of("notifications/tasks").await;
    assert_has(&hers["params"], json!({ "taskId": handle, "status": "completed" }));
}

#[tokio::test]
async fn a_stream_outlasts_the_revocation_of_another_token() {
    let notebook = Peer::start("node tests/peers/notebook.mjs").await;
    let (gateway, alice) = Gateway::for_alice(&notebook.toml("up")).await;
    let alice = alice.speaking(OLD).await;
    let mut stream = alice.listen(&["perpro:up:note://current"]).await;
    gateway.mint("leaver", &[]).await;
    gateway.json(&["token", "revoke", "--subject", "leaver"]).await;

    alice.call("up__remember", json!({ "text": "still here" })).await;
    assert_eq!(stream.next_of("notifications/message").await["params"]["data"], "still here");
    assert_eq!(stream.next_of(UPDATED).await["params"]["uri"], "perpro:up:note://current");
}
