//! The official conformance suite, through the gateway with authentication on.

use crate::support::peers::{self, Peer};
use crate::support::*;

async fn score(requirements: &'static str, fixture: &str) -> Value {
    let fixture = Peer::start(&format!("node tests/peers/conformance/fixture.mjs {fixture}")).await;
    let (gateway, alice) = Gateway::for_alice(&fixture.toml("fixture")).await;

    // The suite's own check of this tool would also pass a refusal.
    let alice = alice.below("/fixture").speaking(requirements).await;
    assert_eq!(said(&alice.call("test_simple_text", json!({})).await), "plain text");

    let (url, token) = (gateway.url() + "/fixture", gateway.mint("alice", &[]).await);
    let job = json!({ "url": url, "token": token, "requirements": requirements });
    let report = peers::job("node tests/peers/conformance/run.mjs", job).await;
    eprintln!("{report:#}");
    report
}

fn names(scenarios: &Value) -> Vec<&str> {
    scenarios.as_object().unwrap().keys().map(String::as_str).collect()
}

#[track_caller]
fn assert_perfect(report: &Value, scenarios: u32) {
    assert_has(report, json!({ "scored": scenarios, "passed": scenarios }));
    assert_eq!(report["warnings"], json!({}));
}

#[tokio::test]
async fn old_suite_with_an_old_server() {
    assert_perfect(&score(OLD, "old").await, 30);
}

#[tokio::test]
async fn old_suite_with_a_new_server() {
    assert_perfect(&score(OLD, "new").await, 30);
}

#[tokio::test]
async fn new_suite_with_a_new_server() {
    let report = score(NEW, "new").await;
    assert_perfect(&report, 37);
    assert_eq!(report["unscored"]["failed"], json!([]));
}

/// docs/protocol.md says why an old server cannot pass these.
#[tokio::test]
async fn new_suite_with_an_old_server() {
    let report = score(NEW, "old").await;
    assert_eq!(report["scored"], 37);
    assert_eq!(
        names(&report["failed"]),
        ["input-required-result-basic-elicitation", "server-stateless"]
    );
    assert_eq!(names(&report["warnings"]), ["input-required-result-ignore-extra-params"]);
}
