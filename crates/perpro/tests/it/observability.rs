//! Health, metrics, traces and logs.

use std::sync::Arc;

use futures_util::StreamExt;

use crate::support::*;

#[tokio::test]
async fn the_admin_listener_counts_calls_and_tells_of_the_drain() {
    let release = Arc::new(tokio::sync::Notify::new());
    let released = release.clone();
    let upstream = Mock::scripted(NEW, move |seen| seen.calls("write").then(|| {
        let answer = json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": { "content": [{ "type": "text", "text": "late" }] } });
        Answer::new(200, "application/json", futures_util::stream::once(released.clone().notified_owned()).map(move |()| answer.to_string().into()).boxed())
    })).await;
    let (mut gateway, alice) = Gateway::for_alice(
        &("admin_listen = '127.0.0.1:0'\ndrain = '2m'\nevidence.stdout = true\n".to_owned()
            + &upstream.toml("up")),
    )
    .await;
    alice.call("up__read", json!({})).await;
    alice.call("up__chosen_by_alice", json!({})).await;
    let (_, metrics) = gateway.admin("/metrics").await;
    for line in [
        r#"perpro_calls_total{upstream="up",outcome="completed"} 1"#,
        r#"perpro_refusals_total{cause="not_found"} 1"#,
        r#"perpro_call_seconds_count{upstream="up"} 1"#,
        "perpro_ready 1",
    ] {
        assert_contains(&metrics, line);
    }
    assert!(!metrics.contains("alice"));
    assert_eq!((gateway.admin("/readyz").await.0, gateway.admin("/mcp").await.0), (200, 404));
    assert_eq!(gateway.api("", http::Method::GET, "/metrics", "").await.0, 404);

    let drain = async {
        until("the write runs", async || upstream.calls().len() == 2).await;
        rustix::process::kill_process(gateway.pid(), rustix::process::Signal::TERM).unwrap();
        until("it is not ready", async || gateway.admin("/readyz").await.0 == 503).await;
        assert_eq!(gateway.admin("/healthz").await.0, 200);
        release.notify_one();
    };
    assert_eq!(said(&tokio::join!(alice.call("up__write", json!({})), drain).0), "late");
    gateway.stop().await;

    let stream = gateway.record(json!({ "kind": "start" })).await["stream"].take();
    let records = gateway.records(&json!({ "stream": stream })).await;
    gateway.logs(r#""write":"committed""#).await;
    let (copied, logged): (Vec<Value>, Vec<_>) = gateway
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .partition(|line: &Value| line["seq"].is_u64());
    assert_eq!(copied, records);
    assert!(logged.iter().all(|line| line["level"].is_string() && line["message"].is_string()));
}

#[tokio::test]
async fn a_trace_has_a_span_for_each_step_and_hop() {
    let (upstream, issuer, sts, collector) = (
        Mock::start().await,
        Issuer::start().await,
        Sts::start(600, |_| None).await,
        Server::start(|_| Answer::json(200, "{}")).await,
    );
    let otlp = format!(
        "otlp = {{ url = '{}/v1/traces', headers.Authorization.env = 'KEY' }}\n",
        collector.origin
    );
    let gateway = Setup::new(
        &[
            otlp,
            issuer.toml("corp"),
            upstream.entry("up"),
            sts.chain("up", 2),
            allow_all(&["corp"]),
        ]
        .concat(),
    )
    .env("KEY", "Bearer k")
    .start()
    .await;
    let (trace, parent, alice) =
        ("1".repeat(32), "2".repeat(16), gateway.client(&issuer.token("alice")));
    alice
        .with("traceparent", &format!("00-{trace}-{parent}-01"))
        .call("up__read", json!({ "text": "canary" }))
        .await;
    alice
        .with("traceparent", &format!("00-{}-{parent}-00", "3".repeat(32)))
        .call("up__read", json!({}))
        .await;
    alice.call("up__absent", json!({})).await;
    let spans = || -> Vec<Value> {
        collector
            .seen()
            .iter()
            .flat_map(|seen| {
                seen.json["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
            })
            .collect()
    };
    until("the refusal is traced", async || {
        spans().iter().any(|span| span["status"]["message"] == "not_found")
    })
    .await;
    let own: Vec<_> = spans().into_iter().filter(|span| span["traceId"] == trace).collect();
    assert_eq!(
        column(&json!(own), "name"),
        [
            "tools/call",
            "verify",
            "parse",
            "resolve",
            "authorize",
            "approve",
            "broker",
            "commit",
            "dispatch",
            "settle",
            "hop 1 token-exchange",
            "hop 2 token-exchange"
        ]
    );
    assert_eq!(own[0]["parentSpanId"], parent);
    assert!(own[1..10].iter().all(|step| step["parentSpanId"] == own[0]["spanId"]));
    assert_eq!(
        upstream.calls()[0].header("traceparent").unwrap(),
        format!("00-{trace}-{}-01", own[0]["spanId"].as_str().unwrap())
    );
    assert_eq!(
        own[0]["attributes"][2]["value"]["stringValue"],
        gateway.record(json!({ "trace": trace })).await["call"]
    );
    assert!(collector.seen().iter().all(|seen| seen.bearer() == "k"
        && ["canary", "alice", &"3".repeat(32)].iter().all(|text| !seen.body.contains(text))));
}
