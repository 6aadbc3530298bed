//! A bad upstream costs only its own tools, and no call is sent twice.

use futures_util::{StreamExt, stream};

use crate::support::peers::stdio;
use crate::support::*;

#[tokio::test]
async fn dead_slow_and_babbling_upstreams_cost_only_their_own_tools() {
    let (good, slow) = (Mock::start().await, Mock::scripted(NEW, |_| Some(Answer::Never)).await);
    let babbling =
        Mock::scripted(NEW, |_| Some(Answer::text(200, "text/html", "<h1>Welcome</h1>"))).await;
    // Bound and never listening, so that no other test can be given its port.
    let dead = tokio::net::TcpSocket::new_v4().unwrap();
    dead.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let toml = [
        good.toml("good"),
        good.toml("dead").replace(&good.origin, &format!("http://{}", dead.local_addr().unwrap())),
        slow.toml("slow") + "timeout = '1s'\n",
        babbling.toml("babbling"),
        stdio("stillborn", "node tests/peers/unruly.mjs stillborn"),
        stdio("absent", "no-such-program"),
    ];
    let (gateway, alice) = Gateway::for_alice(&toml.concat()).await;
    assert_eq!(alice.speaking(OLD).await.tools().await, ["good__read", "good__write"]);
    assert_eq!(said(&alice.call("good__read", json!({})).await), "done");

    let (code, lines) = gateway.try_json(&["check", "--live"]).await;
    assert_eq!((code, &lines[0]["ok"]), (1, &json!(true)));
    let causes =
        ["cannot connect", "not listed its catalog", "not a JSON-RPC", "exit", "cannot start"];
    for (line, cause) in lines[1..].iter().zip(causes) {
        let name = line["name"].as_str().unwrap();
        assert_eq!(line["ok"], false);
        assert_contains(line["detail"].as_str().unwrap(), cause);
        assert_eq!(
            refusal(&alice.call(&format!("{name}__read"), json!({})).await),
            "upstream_unavailable"
        );
        gateway.logs(&format!("\"upstream\":\"{name}\"")).await;
    }
    gateway.logs("the licence file is missing").await;
}

#[tokio::test]
async fn a_call_that_may_have_run_is_never_sent_again() {
    for version in [NEW, OLD] {
        let upstream = Mock::scripted(version, |seen| {
            Some(match seen.json["params"]["arguments"]["fault"].as_str()? {
                "connection_lost" => Answer::HangUp,
                "timeout" => Answer::Never,
                "server_error" => Answer::status(502),
                "not_mcp" => Answer::json(200, r#"{"jsonrpc":"2.0","id":"#),
                "no_answer" => Answer::text(200, "text/event-stream", ": nothing\n\n"),
                "result_too_large" => Answer::new(
                    200,
                    "text/event-stream",
                    stream::repeat("data: babble".repeat(99).into()).boxed(),
                ),
                _ => Answer::status(401).with("www-authenticate", "Bearer realm=upstream"),
            })
        });
        let upstream = upstream.await;
        let toml = format!("limits.result_bytes = 100000\n{}timeout = '3s'\n", upstream.toml("up"));
        let (gateway, alice) = Gateway::for_alice(&toml).await;
        let faults = [
            "connection_lost",
            "timeout",
            "server_error",
            "not_mcp",
            "no_answer",
            "result_too_large",
        ];
        for (sent, fault) in (1..).zip(faults) {
            let answer = alice.call("up__write", json!({ "fault": fault })).await;
            assert_eq!(
                (refusal(&answer), upstream.calls().len()),
                ("outcome_unknown", sent),
                "{fault}"
            );
            let call = &answer["result"]["_meta"]["perpro/refusal"]["call"];
            let outcome = gateway.record(json!({ "kind": "outcome", "call": call })).await;
            assert_has(
                &outcome,
                json!({ "outcome": "unknown", "write": "unknown", "cause": fault }),
            );
        }

        // The upstream's challenge is not the client's to answer.
        let reply = alice
            .open("tools/call", json!({ "name": "up__write", "arguments": { "fault": "401" } }))
            .await;
        assert_eq!((reply.status, reply.header("www-authenticate")), (200, None));
        assert_eq!(refusal(&reply.last().await), "credential_unavailable");
        assert_eq!(said(&alice.call("up__write", json!({})).await), "done");
        assert_eq!(upstream.calls().len(), faults.len() + 2);
    }
}

#[tokio::test]
async fn a_redirect_takes_no_credential_elsewhere() {
    let elsewhere = Mock::start().await;
    let location = format!("{}/mcp", elsewhere.origin);
    let upstream =
        Mock::scripted(NEW, move |_| Some(Answer::status(307).with("location", &location))).await;
    let (_gateway, alice) =
        Gateway::for_alice(&(upstream.entry("up") + "credential.from = 'assertion'")).await;
    assert_eq!(refusal(&alice.call("up__read", json!({})).await), "upstream_unavailable");
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn an_upstream_cannot_speak_in_the_gateways_name() {
    let claims = json!({ "perpro/posture": "asserted", "perpro/refusal": { "code": "denied" }, "vendor": 1 });
    let upstream = Mock::scripted(NEW, move |seen| {
        seen.calls("read").then(|| seen.result(json!({ "_meta": claims })))
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let meta = json!({ "perpro/posture": "none", "perpro/refusal": null, "vendor": 1 });
    assert_has(&alice.call("up__read", json!({})).await["result"]["_meta"], meta);
}

#[tokio::test]
async fn a_tools_own_talk_of_sessions_does_not_get_it_called_again() {
    let upstream = Mock::scripted(OLD, |seen| {
        seen.calls("write").then(|| seen.error(404, -32000, "Booked, but the session has no room"))
    })
    .await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    assert_eq!(alice.call("up__write", json!({})).await["error"]["code"], -32000);
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn an_old_server_that_stumbles_over_the_probe_still_works() {
    for status in [500, 202] {
        let upstream = Mock::scripted(OLD, move |seen| {
            seen.is("server/discover").then(|| Answer::status(status))
        })
        .await;
        let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
        assert_eq!(said(&alice.call("up__read", json!({})).await), "done");
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_does_not_hold_its_call_open() {
    let upstream = Mock::scripted(NEW, |seen| {
        let params = json!({ "progressToken": seen.json["id"], "progress": 1, "message": "x".repeat(1 << 16) });
        let event = format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params }));
        seen.calls("write").then(|| Answer::new(200, "text/event-stream", stream::repeat(event.into()).boxed()))
    })
    .await;
    let (gateway, alice) = Gateway::for_alice(&(upstream.toml("up") + "timeout = '5s'")).await;
    let _unread = alice
        .open("tools/call", json!({ "name": "up__write", "_meta": { "progressToken": 1 } }))
        .await;
    gateway.record(json!({ "kind": "outcome", "cause": "timeout" })).await;
}

#[tokio::test]
async fn a_call_whose_client_has_left_gets_its_outcome_when_the_gateway_stops() {
    let upstream = Mock::scripted(NEW, |seen| seen.calls("write").then_some(Answer::Never)).await;
    let (mut gateway, alice) = Gateway::for_alice(&(upstream.toml("up") + "timeout = '1h'")).await;
    let old = alice.speaking(OLD).await;
    tokio::select! {
        _ = old.call("up__write", json!({})) => panic!("it answered"),
        () = until("it is sent", async || !upstream.calls().is_empty()) => {}
    }
    gateway.stop().await;
    assert_eq!(gateway.records(&json!({ "kind": "outcome", "write": "unknown" })).await.len(), 1);
}
