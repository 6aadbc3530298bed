//! What happens during a call, between any client and any server.

use crate::support::peers::{Peer, stdio};
use crate::support::*;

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
        _ => json!({ "roots": [{ "uri": "file:///work" }] }),
    }
}

/// The parameters that answer a result's `inputRequests`.
pub(crate) fn next_round(name: &str, result: &Value) -> Value {
    let asked = result["inputRequests"].as_object().unwrap().iter();
    let responses: Value = asked.map(|(key, request)| (key, input_for(request))).collect();
    json!({ "name": name, "inputResponses": responses, "requestState": result["requestState"] })
}

/// Gives whatever input the call asks for, in either era's way.
async fn converse(client: &Client, name: &str) -> Value {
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
            assert_eq!(said(&converse(&client, "interview").await), "Ada,hi,file:///work");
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
