//! What happens during a call, between any client and any server.

use std::sync::Arc;

use crate::support::peers::{Peer, stdio};
use crate::support::*;

const ROOT: &str = concat!("file://", env!("CARGO_MANIFEST_DIR"));

pub(crate) fn askable() -> Value {
    json!({ "elicitation": {}, "sampling": {}, "roots": {} })
}

fn input_for(request: &Value) -> Value {
    match request["method"].as_str().unwrap() {
        "elicitation/create" => {
            json!({ "action": "accept", "content": { "name": "Ada", "color": "red" } })
        }
        "sampling/createMessage" => {
            json!({ "role": "assistant", "model": "m", "content": { "type": "text", "text": "hi" } })
        }
        _ => json!({ "roots": [{ "uri": ROOT }] }),
    }
}

/// The parameters that answer a result's `inputRequests`.
pub(crate) fn next_round(name: &str, result: &Value) -> Value {
    let asked = result["inputRequests"].as_object().unwrap().iter();
    let responses: Value = asked.map(|(key, request)| (key, input_for(request))).collect();
    json!({ "name": name, "inputResponses": responses, "requestState": result["requestState"] })
}

/// Gives whatever input the call asks for, in either era's way.
pub(crate) async fn converse(client: &Client, name: &str) -> Value {
    let mut reply = client.open("tools/call", json!({ "name": name })).await;
    loop {
        let message = reply.next().await.unwrap();
        if message["result"]["resultType"] == "input_required" {
            reply = client.open("tools/call", next_round(name, &message["result"])).await;
        } else if message["method"].is_null() {
            return message;
        } else if !message["id"].is_null() {
            client.tell(json!({ "id": message["id"], "result": input_for(&message) })).await;
        }
    }
}

async fn notebooks() -> (Peer, Gateway, Client) {
    let notebook = Peer::start("node tests/peers/notebook.mjs").await;
    let toml = notebook.toml("http") + &stdio("stdio", "node tests/peers/notebook.mjs --stdio");
    let (gateway, alice) = Gateway::for_alice(&toml).await;
    (notebook, gateway, alice)
}

#[tokio::test]
async fn an_old_server_asks_any_client_and_its_call_runs_once() {
    let (_notebook, gateway, _) = notebooks().await;
    for version in [NEW, OLD] {
        for upstream in ["/http", "/stdio"] {
            let client = gateway
                .person(version)
                .await
                .below(upstream)
                .able(askable())
                .speaking(version)
                .await;
            assert_eq!(said(&converse(&client, "interview").await), format!("Ada,hi,{ROOT}"));
            assert_eq!(said(&client.call("recall", json!({})).await), "interviewed");
        }
    }
    let rounds = gateway.records(&json!({ "kind": "decision", "subject": format!("local:{NEW}"), "tool": "http__interview" })).await;
    assert!(
        rounds.len() == 4 && rounds.iter().all(|round| round["call"] == rounds[0]["call"]),
        "{rounds:?}"
    );
}

#[tokio::test]
async fn a_new_server_asks_any_client_over_several_rounds() {
    let fixture = Peer::start("node tests/peers/conformance/fixture.mjs new").await;
    let (_gateway, alice) = Gateway::for_alice(&fixture.toml("up")).await;
    for version in [NEW, OLD] {
        let client = alice.below("/up").able(askable()).speaking(version).await;
        let answer = converse(&client, "test_input_required_result_multi_round").await;
        let answers: Value = serde_json::from_str(said(&answer)).unwrap();
        assert_has(
            &answers,
            json!({ "step1": { "content": { "name": "Ada" } }, "step2": { "content": { "color": "red" } } }),
        );
    }
}

#[tokio::test]
async fn a_cancellation_reaches_the_server() {
    let (_notebook, gateway, _) = notebooks().await;
    for version in [NEW, OLD] {
        for upstream in ["/http", "/stdio"] {
            let client = gateway.person(version).await.below(upstream).speaking(version).await;
            let call = client
                .message("tools/call", json!({ "name": "wait", "_meta": { "progressToken": 7 } }));
            let mut reply = client.post(&call).await;
            assert_eq!(reply.next_of("notifications/progress").await["params"]["progressToken"], 7);
            if version == OLD {
                client.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": call["id"] } })).await;
                assert_eq!(reply.next().await, None);
            }
            drop(reply);
            until("the server knows", async || {
                said(&client.call("recall", json!({})).await) == "cancelled"
            })
            .await;
        }
    }
    gateway
        .record(json!({ "tool": "stdio__wait", "outcome": "unknown", "cause": "cancelled" }))
        .await;
}

#[tokio::test]
async fn a_change_of_tools_reaches_a_listener_of_either_era() {
    let (_notebook, gateway, _) = notebooks().await;
    let fixture = Peer::start("node tests/peers/conformance/fixture.mjs new").await;
    let (_other, alice) = Gateway::for_alice(&fixture.toml("up")).await;
    for version in [NEW, OLD] {
        let person = gateway.person(version).await;
        let changes = [
            (person.below("/http"), "learn", "test_fleeting_tool"),
            (person.below("/stdio"), "learn", "test_fleeting_tool"),
            (alice.below("/up"), "test_trigger_tool_change", "test_fleeting_tool"),
        ];
        for (client, tool, fleeting) in changes {
            let client = client.speaking(version).await;
            let listed = async || client.tools().await.iter().any(|name| name == fleeting);
            let (before, mut stream) = (listed().await, client.listen(&[]).await);
            client.call(tool, json!({ "name": fleeting })).await;
            stream.next_of("notifications/tools/list_changed").await;
            until("the list has changed", async || listed().await != before).await;
        }
    }
}

#[tokio::test]
async fn a_file_server_is_not_widened_by_a_clients_roots() {
    let setup = Setup::bare().file("private.txt", "private");
    std::fs::create_dir(setup.path("public")).unwrap();
    let toml = stdio("files", ".tools/node_modules/.bin/mcp-server-filesystem public")
        + &allow_all(&["local"]);
    let gateway = setup.file("perpro.toml", &toml).start().await;
    let client = gateway.person("alice").await.able(askable());

    let read = json!({ "name": "files__read_text_file", "arguments": { "path": gateway.path("private.txt") } });
    for _ in 0..2 {
        let answer = client.request("tools/call", read.clone()).await;
        assert_contains(said(&answer), "Access denied");
    }
    // A change notice makes the server ask again, perhaps while a call is in flight.
    let old = client.speaking(OLD).await;
    for _ in 0..50 {
        let changed = old.tell(json!({ "method": "notifications/roots/list_changed" }));
        let (_, answer) = tokio::join!(changed, client.request("tools/call", read.clone()));
        assert_contains(said(&answer), "Access denied");
    }
}

#[tokio::test]
async fn an_old_client_gets_a_session_at_a_server_of_both_eras() {
    let python = Peer::start(".tools/py-new/bin/python tests/peers/server.py").await;
    let (_gateway, alice) = Gateway::for_alice(&python.toml("up")).await;
    assert_eq!(said(&alice.call("up__echo", json!({ "text": "new" })).await), "new");
    let old = alice.able(askable()).speaking(OLD).await;
    assert_eq!(said(&converse(&old, "up__greet").await), "hello Ada");
}

#[tokio::test]
async fn a_trusted_file_server_has_the_clients_roots_by_its_first_call() {
    let entry =
        stdio("files", ".tools/node_modules/.bin/mcp-server-filesystem") + "trust_roots = true";
    let (gateway, _) = Gateway::for_alice(&entry).await;
    for version in [NEW, OLD] {
        let client = gateway.person(version).await.able(askable()).speaking(version).await;
        let answer = converse(&client, "files__list_allowed_directories").await;
        assert_contains(said(&answer), env!("CARGO_MANIFEST_DIR"));
    }
}

#[tokio::test]
async fn a_tool_that_an_old_server_runs_only_as_a_task_answers_like_any_other() {
    let everything = Peer::start("node tests/peers/everything.mjs").await;
    let (gateway, _) = Gateway::for_alice(&everything.toml("up")).await;
    let calls =
        [json!({ "name": "up__simulate-research-query", "arguments": { "topic": "owls" } })];
    let job =
        json!({ "url": gateway.url(), "token": gateway.mint("alice", &[]).await, "calls": calls });
    let (old, new) = tokio::join!(
        peers::job("node tests/peers/client.mjs old", job.clone()),
        peers::job("node tests/peers/client.mjs new", job),
    );
    assert_contains(said(&old["calls"][0]), "owls");
    assert_contains(said(&new["calls"][0]), "owls");
}

#[tokio::test]
async fn a_cancellation_closes_the_request_to_a_new_server() {
    let open = Arc::new(());
    let guard = Arc::downgrade(&open);
    let upstream = Mock::scripted(NEW, move |seen| {
        let params = json!({ "progressToken": seen.json["id"], "progress": 1 });
        let progress = json!({ "method": "notifications/progress", "params": params });
        seen.calls("write").then(|| Answer::events(vec![progress], guard.upgrade()))
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    for version in [NEW, OLD] {
        let client = alice.speaking(version).await;
        let call = client
            .message("tools/call", json!({ "name": "up__write", "_meta": { "progressToken": 1 } }));
        let mut reply = client.post(&call).await;
        reply.next_of("notifications/progress").await;
        assert_eq!(Arc::strong_count(&open), 2);
        drop(reply);
        if version == OLD {
            let params = json!({ "requestId": call["id"] });
            client.tell(json!({ "method": "notifications/cancelled", "params": params })).await;
        }
        until("the server's request is closed", async || Arc::strong_count(&open) == 1).await;
    }
}

#[tokio::test]
async fn an_old_servers_link_reaches_a_client_of_either_era() {
    let link = json!({ "mode": "url", "url": "https://example.com/", "message": "Go", "elicitationId": "1" });
    let error = json!({ "code": -32042, "message": "Open it", "data": { "elicitations": [link] } });
    let theirs = error.clone();
    let upstream = Mock::scripted(OLD, move |seen| {
        let answer = json!({ "jsonrpc": "2.0", "id": seen.json["id"], "error": theirs });
        seen.calls("read").then(|| Answer::json(200, answer))
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let able = alice.able(json!({ "elicitation": { "url": {} } }));

    assert_eq!(able.speaking(OLD).await.call("up__read", json!({})).await["error"], error);
    let asked = &able.call("up__read", json!({})).await["result"]["inputRequests"]["link-1"];
    assert_has(
        asked,
        json!({ "method": "elicitation/create", "params": { "url": "https://example.com/" } }),
    );
    assert_eq!(alice.call("up__read", json!({})).await["error"]["code"], -32021);
}

#[tokio::test]
async fn a_log_message_reaches_only_a_client_that_asked_for_its_level() {
    let fixture = Peer::start("node tests/peers/conformance/fixture.mjs old").await;
    let (_gateway, alice) = Gateway::for_alice(&fixture.toml("up")).await;
    let old = alice.speaking(OLD).await;
    for (level, messages) in [("debug", 4), ("error", 1)] {
        let mut call = json!({ "name": "up__test_tool_with_logging" });
        old.request("logging/setLevel", json!({ "level": level })).await;
        assert_eq!(old.open("tools/call", call.clone()).await.all().await.len(), messages);
        call["_meta"] = json!({ "io.modelcontextprotocol/logLevel": level });
        assert_eq!(alice.open("tools/call", call).await.all().await.len(), messages);
    }
}

#[tokio::test]
async fn a_stream_that_an_old_server_closes_is_resumed_and_its_call_not_repeated() {
    let upstream = Mock::scripted(OLD, |seen| match seen.header("last-event-id") {
        Some(id) => {
            let result = json!({ "content": [{ "type": "text", "text": "resumed" }] });
            Some(Answer::events(
                vec![json!({ "id": id.parse::<u64>().unwrap(), "result": result })],
                (),
            ))
        }
        None => seen.calls("write").then(|| {
            Answer::text(200, "text/event-stream", format!("id: {}\ndata:\n\n", seen.json["id"]))
        }),
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    assert_eq!(said(&alice.call("up__write", json!({})).await), "resumed");
    assert_eq!(upstream.calls().len(), 1);
}
