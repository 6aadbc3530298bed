//! Nothing crosses owners.

use futures_util::future::join_all;

use crate::bridging::{askable, next_round};
use crate::support::peers::{Peer, stdio};
use crate::support::*;

async fn fifty_callers_stay_apart(entry: String) {
    let issuer = Issuer::start().await;
    let gateway = Gateway::start(
        &[issuer.toml("corp"), entry, "timeout = '2m'\n".into(), allow_all(&["corp"])].concat(),
    )
    .await;
    let all_noted = tokio::sync::Barrier::new(50);
    join_all((0..50).map(async |number| {
        let (name, version) = (format!("person-{number}"), [NEW, OLD][number % 2]);
        let client = gateway.client(&issuer.token(&name)).below("/up").speaking(version).await;
        client.call("recall", json!({})).await;
        let mut stream = client.listen(&["note://current"]).await;

        // Anything that went to the wrong person in the first round comes before the second's.
        let notes = [format!("{name} once"), format!("{name} twice")];
        for note in &notes {
            assert_eq!(said(&client.call("remember", json!({ "text": note })).await), "noted");
            loop {
                let heard = stream.next().await.unwrap();
                match heard["method"].as_str().unwrap() {
                    "notifications/message" => assert_eq!(heard["params"]["data"], *note),
                    "notifications/resources/updated" => {
                        break assert_eq!(heard["params"]["_meta"]["text"], *note);
                    }
                    _ => {}
                }
            }
            all_noted.wait().await;
        }
        assert_eq!(said(&client.call("recall", json!({})).await), notes.join(","));
        let read = client.request("resources/read", json!({ "uri": "note://current" })).await;
        assert_eq!(read["result"]["contents"][0]["text"], notes.join(","));
    }))
    .await;
}

#[tokio::test]
async fn fifty_callers_share_nothing_over_http() {
    let notebook = Peer::start("node tests/peers/notebook.mjs").await;
    fifty_callers_stay_apart(notebook.toml("up")).await;
}

#[tokio::test]
async fn fifty_callers_share_nothing_over_stdio() {
    fifty_callers_stay_apart(stdio("up", "node tests/peers/notebook.mjs --stdio")).await;
}

#[tokio::test]
async fn request_state_opens_once_for_one_owner_and_one_request() {
    let notebook = Peer::start("node tests/peers/notebook.mjs").await;
    let (gateway, alice) = Gateway::for_alice(&notebook.toml("up")).await;
    let (alice, bob) = (alice.able(askable()), gateway.person("bob").await.able(askable()));
    let round =
        next_round("up__interview", &alice.call("up__interview", json!({})).await["result"]);

    let changed = |key: &str, value| {
        let mut round = round.clone();
        round[key] = value;
        round
    };
    let invalid =
        alice.request("tools/call", changed("requestState", json!("made-up"))).await["error"]
            .clone();
    assert_eq!(invalid["code"], -32602);
    let misuses = [
        (&bob, round.clone()),
        (&alice, changed("name", json!("up__recall"))),
        (&alice, changed("arguments", json!({ "a": 1 }))),
    ];
    for (client, params) in misuses {
        assert_eq!(client.request("tools/call", params).await["error"], invalid);
    }
    let second = alice.request("tools/call", round.clone()).await;
    assert_eq!(second["result"]["inputRequests"]["input-2"]["method"], "sampling/createMessage");
    assert_eq!(alice.request("tools/call", round).await["error"], invalid);
    assert_eq!(said(&alice.call("up__recall", json!({})).await), "interviewed");
    assert_eq!(said(&bob.call("up__recall", json!({})).await), "");
}

#[tokio::test]
async fn only_its_own_client_answers_or_cancels_an_old_call() {
    let notebook = Peer::start("node tests/peers/notebook.mjs").await;
    let (gateway, alice) = Gateway::for_alice(&notebook.toml("up")).await;
    let (alice, bob) = (
        alice.able(askable()).speaking(OLD).await,
        gateway.person("bob").await.speaking(OLD).await,
    );
    let call = alice.message("tools/call", json!({ "name": "up__interview" }));
    let mut reply = alice.post(&call).await;
    let question = reply.next_of("elicitation/create").await;

    bob.tell(json!({ "id": question["id"], "error": { "code": 1, "message": "From bob" } })).await;
    bob.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": call["id"] } }))
        .await;
    alice.tell(json!({ "id": question["id"], "result": { "action": "accept", "content": { "name": "Ada" } } })).await;
    reply.next_of("sampling/createMessage").await;
}

#[tokio::test]
async fn a_task_is_its_owners_alone() {
    let fixture = Peer::start("node tests/peers/conformance/fixture.mjs new").await;
    let (gateway, alice) = Gateway::for_alice(&fixture.toml("up")).await;
    let tasks = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let (alice, bob) = (alice.able(tasks.clone()), gateway.person("bob").await.able(tasks));
    let started = alice.call("up__slow_compute", json!({ "seconds": 0.2, "label": "hers" })).await;
    let task = json!({ "taskId": started["result"]["taskId"].as_str().unwrap() });

    for method in ["tasks/get", "tasks/cancel", "tasks/update"] {
        let unknown = bob.request(method, json!({ "taskId": "made-up" })).await;
        assert_eq!(unknown["error"]["code"], -32602);
        assert_eq!(bob.request(method, task.clone()).await["error"], unknown["error"]);
    }
    assert!(
        gateway.records(&json!({ "kind": "decision", "subject": "local:bob" })).await.is_empty()
    );
    let state = async || alice.request("tasks/get", task.clone()).await["result"].clone();
    until("it completes", async || state().await["status"] == "completed").await;
    assert_eq!((said(&state().await), &state().await["taskId"]), ("hers", &task["taskId"]));
}

#[tokio::test]
async fn equal_progress_tokens_on_a_shared_process_stay_apart() {
    let (gateway, alice) = Gateway::for_alice(
        &(stdio("up", "node tests/peers/server.mjs --stdio") + "shared_process = true"),
    )
    .await;
    join_all([(alice, 7), (gateway.person("bob").await, 9)].map(async |(client, steps)| {
        let params = json!({ "name": "up__count", "arguments": { "steps": steps }, "_meta": { "progressToken": 1 } });
        let mut messages = client.open("tools/call", params).await.all().await;
        assert_eq!(said(&messages.pop().unwrap()), format!("counted {steps}"));
        let expected = (1..=steps).map(|step| json!({ "progressToken": 1, "progress": step, "total": steps }));
        assert!(messages.iter().map(|message| message["params"].clone()).eq(expected), "{messages:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_catalog_read_with_one_persons_credential_is_theirs() {
    let upstream = Mock::scripted(NEW, |seen| {
        let own =
            || tool(decode(seen.bearer())["sub"].as_str().unwrap().trim_start_matches("local:"));
        seen.is("tools/list").then(|| {
            seen.result(json!({ "tools": [own()], "cacheScope": "public", "ttlMs": 99999 }))
        })
    });
    let upstream = upstream.await;
    let (gateway, alice) =
        Gateway::for_alice(&(upstream.entry("up") + "credential.from = 'assertion'")).await;
    let bob = gateway.person("bob").await;
    assert_eq!(alice.tools().await, ["up__alice"]);
    assert_eq!(bob.tools().await, ["up__bob"]);
    assert_eq!(bob.call("up__alice", json!({})).await["error"]["code"], -32602);
    assert!(upstream.calls().is_empty());
}

#[tokio::test]
async fn a_long_stream_ends_with_its_credential() {
    let (issuer, notebook) =
        (Issuer::start().await, Peer::start("node tests/peers/notebook.mjs").await);
    let toml = [
        issuer.toml("corp"),
        notebook.toml("up"),
        "timeout = '1h'\n".into(),
        allow_all(&["corp", "local"]),
    ];
    let gateway = Gateway::start(&toml.concat()).await;
    let mut streams = Vec::new();
    for version in [NEW, OLD] {
        for token in [gateway.mint("leaver", &[]).await, issuer.sign(json!({ "exp": now() + 5 }))] {
            let client = gateway.client(&token).speaking(version).await;
            let mut call = client
                .open("tools/call", json!({ "name": "up__wait", "_meta": { "progressToken": 1 } }))
                .await;
            call.next_of("notifications/progress").await;
            streams.push((client.listen(&[]).await, call));
        }
    }
    gateway.json(&["token", "revoke", "--subject", "leaver"]).await;
    for (listening, call) in streams {
        assert_eq!(listening.status, 200);
        assert!(listening.all().await.iter().all(|message| message["result"].is_null()));
        assert_contains(
            call.last().await["error"]["message"].as_str().unwrap(),
            "expired or was revoked",
        );
    }
}
