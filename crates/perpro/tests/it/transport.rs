//! Clients and servers as they really behave.

use std::sync::atomic::{AtomicBool, Ordering};

use http::Method;

use crate::support::*;

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

fn done(seen: &Seen) -> Value {
    json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": { "content": [{ "type": "text", "text": "done" }] } })
}

#[tokio::test]
async fn clients_are_served_however_they_spell_a_request() {
    let upstream = Mock::scripted(NEW, |seen| {
        let progress = json!({ "progressToken": seen.json["params"]["_meta"]["progressToken"], "progress": 1 });
        let progress =
            json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": progress });
        seen.is("tools/call").then(|| {
            Answer::text(200, EVENTS, format!("data: {progress}\n\ndata: {}\n\n", done(seen)))
        })
    });
    let upstream = upstream.await;
    let (gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let lowercase = format!("bearer  {}", gateway.mint("alice", &[]).await);
    for version in [NEW, OLD, "2025-06-18", "2025-03-26"] {
        let alice = alice.speaking(version).await;
        let spellings = [
            (alice.with("accept", JSON), JSON),
            (alice.with("accept", "*/*"), JSON),
            (alice.without("accept"), JSON),
            (alice.with("accept", "Text/Event-Stream;q=0.9"), EVENTS),
            (alice.below("/"), EVENTS),
            (alice.with("content-type", "application/json; charset=utf-8"), EVENTS),
            (alice.with("authorization", &lowercase), EVENTS),
            (alice.without("mcp-session-id"), EVENTS),
        ];
        for (client, kind) in spellings {
            let reply = client
                .open(
                    "tools/call",
                    json!({ "name": "up__read", "_meta": { "progressToken": "mine" } }),
                )
                .await;
            assert_eq!((reply.status, reply.header("content-type")), (200, Some(kind)));
            let messages = reply.all().await;
            assert_eq!(said(messages.last().unwrap()), "done");
            assert_eq!(messages[0]["params"]["progressToken"] == "mine", kind == EVENTS);
        }
        assert_eq!(said(&alice.below("/up/").call("read", Value::Null).await), "done");
    }

    let old = alice.speaking(OLD).await;
    for id in [r#""text""#, "0", "-1", "1.5", "12345678901234567890123"] {
        let mut reply = old
            .send(
                Method::POST,
                format!("\n{{ \"jsonrpc\": \"2.0\",\r\n\"id\": {id}, \"method\": \"ping\" }}\n"),
            )
            .await;
        assert_eq!(
            reply.text().await.unwrap(),
            format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#)
        );
    }
}

#[tokio::test]
async fn servers_are_understood_however_they_spell_an_answer() {
    let upstream = Mock::scripted(OLD, |seen| {
        if seen.path == "/mcp" {
            return Some(Answer::status(307).with("location", "/mcp/"));
        }
        let (mut answer, pretty) = (done(seen), format!("{:#}", done(seen)));
        Some(match seen.json["params"]["arguments"]["as"].as_str()? {
            "charset" => Answer::text(200, "Application/JSON; charset=utf-8", pretty),
            "plain" => Answer::text(200, "text/plain", answer),
            "crlf" => Answer::text(
                200,
                "text/event-stream; charset=utf-8",
                format!(
                    ": hello\r\n\r\nid: 1\r\ndata:\r\n\r\nevent: message\r\ndata:{answer}\r\n\r\n"
                ),
            ),
            "lines" => Answer::text(
                200,
                EVENTS,
                format!("event: ping\ndata: x\n\ndata: {}\n\n", pretty.replace('\n', "\ndata: ")),
            ),
            _ => {
                answer["id"] = answer["id"].to_string().into();
                Answer::json(200, answer)
            }
        })
    });
    let upstream = upstream.await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    for form in ["charset", "plain", "crlf", "lines", "quoted id"] {
        assert_eq!(
            said(&alice.with("accept", EVENTS).call("up__read", json!({ "as": form })).await),
            "done",
            "{form}"
        );
    }
}

#[tokio::test]
async fn a_forgotten_session_is_opened_again() {
    // The specification's way, and that of servers built from the TypeScript SDK's example.
    let body = r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"Bad Request: No valid session ID provided"}}"#;
    for (status, body) in [(404, ""), (400, body)] {
        let forgot = AtomicBool::new(false);
        let upstream = Mock::scripted(OLD, move |seen| {
            (seen.calls("write") && !forgot.swap(true, Ordering::Relaxed))
                .then(|| Answer::json(status, body))
        });
        let upstream = upstream.await;
        let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
        assert_eq!(said(&alice.call("up__write", json!({})).await), "done");
        let calls = upstream.calls();
        assert_eq!(calls.len(), 2);
        assert_ne!(calls[0].header("mcp-session-id"), calls[1].header("mcp-session-id"));
    }
}

#[tokio::test]
async fn two_people_get_separate_sessions_under_one_key_or_none() {
    for credential in ["from = 'none'", "from = 'shared', secret.env = 'HOME'"] {
        let upstream = Mock::scripted(OLD, |_| None).await;
        let (gateway, alice) =
            Gateway::for_alice(&format!("{}credential = {{ {credential} }}", upstream.entry("up")))
                .await;
        for client in [&alice, &gateway.person("bob").await, &alice] {
            assert_eq!(said(&client.call("up__read", json!({})).await), "done");
        }
        let calls = upstream.calls();
        let sessions: Vec<_> =
            calls.iter().map(|call| call.header("mcp-session-id").unwrap()).collect();
        assert!(sessions[0] != sessions[1] && sessions[0] == sessions[2], "{sessions:?}");
    }
}

#[tokio::test]
async fn a_session_outlives_a_restart() {
    let upstream = Mock::start().await;
    let (mut gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let session = alice.speaking(OLD).await;
    gateway.stop().await;
    let gateway = gateway.start().await;
    assert_eq!(said(&session.at(gateway.url()).call("up__read", json!({})).await), "done");
}

#[tokio::test]
async fn an_upstreams_status_for_a_protocol_error_is_kept() {
    let upstream = Mock::scripted(NEW, |seen| {
        seen.calls("read").then(|| seen.error(400, -32021, "Needs sampling"))
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let reply = alice
        .open("tools/call", json!({ "name": "up__read", "_meta": { "progressToken": 1 } }))
        .await;
    assert_eq!(reply.status, 400);
    assert_eq!(reply.last().await["error"], json!({ "code": -32021, "message": "Needs sampling" }));
}

#[tokio::test]
async fn what_cannot_be_checked_is_not_forwarded() {
    let upstream = Mock::start().await;
    let (gateway, alice) =
        Gateway::for_alice(&format!("limits.request_bytes = 1000\n{}", upstream.toml("up"))).await;
    for (version, status) in [(NEW, 404), (OLD, 200)] {
        let client = alice.below("/up").speaking(version).await;
        client.tell(json!({ "method": "notifications/vendor" })).await;
        let reply = client.open("vendor/run", json!({})).await;
        assert_eq!(
            (reply.status, reply.last().await["error"]["code"].clone()),
            (status, json!(-32601))
        );
    }
    assert!(upstream.matching(|seen| seen.body.contains("vendor")).is_empty());
    gateway.record(json!({ "cause": "unknown_method", "detail": "vendor/run" })).await;

    for (header, value) in
        [("mcp-name", "up__read"), ("mcp-method", "tools/list"), ("mcp-protocol-version", OLD)]
    {
        assert_eq!(
            alice.with(header, value).call("up__write", json!({})).await["error"]["code"],
            -32020
        );
    }
    assert_eq!(
        alice
            .call_verbatim("up__write", &json!({ "a": "x".repeat(1000) }).to_string())
            .await
            .status,
        413
    );
    assert_eq!(alice.send(Method::POST, "{".into()).await.last().await["error"]["code"], -32700);
    assert!(upstream.calls().is_empty());
}

#[tokio::test]
async fn mirrored_headers_are_checked_and_rebuilt() {
    let upstream = Mock::start().await;
    let schema = json!({ "type": "object", "properties": { "region": { "type": "string", "x-mcp-header": "Region" } } });
    upstream.offer([json!({ "name": "locate", "inputSchema": schema })]);
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let locate = async |client: Client| client.call("up__locate", json!({ "region": "eu" })).await;

    assert_eq!(locate(alice.with("mcp-param-region", "us")).await["error"]["code"], -32020);
    assert_eq!(locate(alice.clone()).await["error"]["code"], -32020);
    assert!(upstream.calls().is_empty());
    locate(alice.with("mcp-param-region", "eu").with("mcp-param-other", "kept")).await;
    locate(alice.speaking(OLD).await.with("mcp-param-region", "us")).await;
    let calls = upstream.calls();
    assert_eq!((calls.len(), calls[0].header("mcp-param-other")), (2, Some("kept")));
    for call in calls {
        let mirrored =
            [("mcp-name", "locate"), ("mcp-param-region", "eu"), ("mcp-protocol-version", NEW)];
        for (name, value) in mirrored {
            assert_eq!(call.headers.get_all(name).iter().collect::<Vec<_>>(), [value]);
        }
    }
}

#[tokio::test]
async fn each_item_of_a_batch_is_authorized() {
    let upstream = Mock::start().await;
    let rule = "[[rules]]\nname = 'no-writes'\neffect = 'deny'\naccess = 'write'\n";
    let (gateway, alice) = Gateway::for_alice(&(upstream.toml("up") + rule)).await;
    let item = |id, name| json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": { "name": name } });
    let batch = json!([item(1, "up__read"), { "jsonrpc": "2.0", "method": "notifications/x" }, item(2, "up__write")]);

    assert_eq!(alice.speaking(OLD).await.post(&batch).await.status, 400);
    assert!(upstream.calls().is_empty());
    let answers = alice.speaking("2025-03-26").await.post(&batch).await.last().await;
    let answer = |id| answers.as_array().unwrap().iter().find(|answer| answer["id"] == id).unwrap();
    assert_eq!((said(answer(1)), &answer(2)["error"]["code"]), ("done", &json!(-32602)));
    assert!(upstream.calls().iter().map(|call| call.calls("read")).eq([true]));
    gateway.record(json!({ "tool": "up__write", "rule": "no-writes" })).await;
}
