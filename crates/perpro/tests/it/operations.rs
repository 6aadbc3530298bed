//! An operation id makes a call safe to send again.

use futures_util::future::join_all;

use crate::support::*;

const ID: &str = "0198c9a2-7b1e-7c3a-9d4f-2a6b8c0d1e2f";

async fn send(client: &Client, tool: &str, arguments: Value) -> Value {
    client
        .request(
            "tools/call",
            json!({ "name": tool, "arguments": arguments, "_meta": { "perpro/operation": ID } }),
        )
        .await
}

fn told(answer: &Value) -> &Value {
    &answer["result"]["_meta"]["perpro/refusal"]
}

#[tokio::test]
async fn fifty_sends_have_one_effect_also_across_a_restart() {
    let upstream = Mock::start().await;
    let (mut gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let arguments = json!({ "a": 1, "b": "x" });
    let answers = join_all((0..50).map(|_| send(&alice, "up__write", arguments.clone()))).await;
    let first = gateway.record(json!({ "kind": "outcome", "operation": ID })).await["call"].clone();
    let repeated = json!({ "code": "operation_repeated", "first_call": first });
    assert_eq!(answers.iter().filter(|answer| has(told(answer), &repeated)).count(), 49);
    assert_eq!(told(&send(&alice, "up__write", arguments.clone()).await)["outcome"], "completed");

    gateway.kill().await;
    let gateway = gateway.start().await;
    let alice = gateway.person("alice").await;
    let by_header =
        alice.speaking(OLD).await.with("idempotency-key", &format!("\"{}\"", ID.to_uppercase()));
    let again =
        by_header.call_verbatim("up__write", r#"{ "b": "\u0078", "a": 1 }"#).await.last().await;
    assert_has(
        told(&again),
        json!({ "first_call": first, "outcome": "completed", "write": "committed" }),
    );

    let reuses = [
        (alice.clone(), "up__write", json!({ "a": 2, "b": "x" })),
        (alice.clone(), "up__read", arguments.clone()),
        (gateway.person("bob").await, "up__write", arguments.clone()),
    ];
    for (client, tool, arguments) in reuses {
        assert_has(
            told(&send(&client, tool, arguments).await),
            json!({ "code": "operation_conflict", "first_call": null }),
        );
    }
    for header in ["not-a-uuid", &ID.replace('0', "1")] {
        assert_eq!(
            send(&alice.with("idempotency-key", header), "up__write", json!({})).await["error"]["code"],
            -32602
        );
    }
    assert_eq!(upstream.calls().len(), 1);
    assert!(!upstream.calls()[0].body.contains(ID));
}

#[tokio::test]
async fn one_that_was_in_flight_at_a_crash_stays_unknown_until_it_expires() {
    let upstream = Mock::scripted(NEW, |seen| seen.calls("write").then_some(Answer::Never)).await;
    let (mut gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let client = alice.clone();
    let in_flight = tokio::spawn(async move { send(&client, "up__write", json!({})).await });
    until("it is sent", async || !upstream.calls().is_empty()).await;
    gateway.kill().await;
    assert!(in_flight.await.is_err());
    let gateway = gateway.start().await;
    let answer = send(&alice.at(gateway.url()), "up__write", json!({})).await;
    assert_has(told(&answer), json!({ "code": "operation_repeated", "outcome": "unknown" }));
    assert_eq!(upstream.calls().len(), 1);

    let (_gateway, alice) =
        Gateway::for_alice(&format!("operations.keep = '1s'\n{}", upstream.toml("up"))).await;
    send(&alice, "up__read", json!({})).await;
    until("the id is free again", async || {
        said(&send(&alice, "up__read", json!({ "a": 1 })).await) == "done"
    })
    .await;
}

#[tokio::test]
async fn a_timeout_reaches_the_server_and_a_call_cancelled_unsent_is_recorded_so() {
    let upstream = Mock::scripted(OLD, |seen| {
        // The gateway's own session is the one that declares roots.
        let stalls = seen.is("initialize")
            && seen.json["params"]["capabilities"]["sampling"].is_object()
            && seen.json["params"]["capabilities"]["roots"].is_null();
        (stalls || seen.calls("write")).then_some(Answer::Never)
    })
    .await;
    let (gateway, alice) =
        Gateway::for_alice(&(upstream.toml("up") + "timeout = '3s'\n" + &upstream.toml("slow")))
            .await;
    assert_eq!(refusal(&alice.call("up__write", json!({})).await), "outcome_unknown");
    let id = upstream.calls()[0].json["id"].clone();
    until("the server is told", async || {
        !upstream.matching(|seen| seen.json["params"]["requestId"] == id).is_empty()
    })
    .await;

    let stalled = alice.able(json!({ "sampling": {} }));
    tokio::select! {
        _ = send(&stalled, "slow__write", json!({})) => panic!("it answered"),
        _ = gateway.record(json!({ "kind": "decision", "operation": ID })) => {}
    }
    gateway.record(json!({ "operation": ID, "outcome": "cancelled", "write": "none" })).await;
    assert_has(
        told(&send(&stalled, "slow__write", json!({})).await),
        json!({ "outcome": "cancelled", "write": "none" }),
    );
    assert_eq!(upstream.calls().len(), 1);
}

#[tokio::test]
async fn ids_that_arrive_together_each_keep_their_own_call_and_outcome() {
    let failing =
        |seen: &Seen| seen.json["params"]["arguments"]["n"].as_u64().is_some_and(|n| n % 3 == 0);
    let upstream = Mock::scripted(NEW, move |seen| {
        failing(seen).then(|| seen.result(json!({ "content": [], "isError": true })))
    })
    .await;
    let (gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let id = |n| format!("0198c9a2-7b1e-7c3a-9d4f-{n:012}");
    let clients: Vec<_> = (0..90).map(|n| alice.with("idempotency-key", &id(n))).collect();
    let all = || {
        join_all(
            clients.iter().zip(0..).map(|(client, n)| client.call("up__write", json!({ "n": n }))),
        )
    };
    all().await;
    for (answer, n) in all().await.iter().zip(0..) {
        let first =
            gateway.record(json!({ "kind": "outcome", "operation": id(n) })).await["call"].clone();
        let outcome = if n % 3 == 0 { "failed" } else { "completed" };
        assert_has(
            told(answer),
            json!({ "code": "operation_repeated", "first_call": first, "outcome": outcome }),
        );
    }
    assert_eq!(upstream.calls().len(), 90);
}
