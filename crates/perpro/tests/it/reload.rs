//! A new configuration while the gateway runs.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Signal, kill_process};

use crate::support::*;

#[tokio::test]
async fn a_reload_drops_no_call_and_tells_the_clients_whose_catalog_changed() {
    let (upstream, issuer) = (Mock::scripted(OLD, |_| None).await, Issuer::start().await);
    let toml = [issuer.toml("corp"), upstream.toml("up"), allow_all(&["corp"])].concat();
    let gateway = Gateway::start(&toml).await;
    let [alice, bob] = ["alice", "bob"].map(|name| gateway.client(&issuer.token(name)));
    let old = alice.speaking(OLD).await;
    let (mut new_stream, mut old_stream, mut bobs_stream) =
        (alice.listen(&[]).await, old.listen(&[]).await, bob.listen(&[]).await);
    assert_eq!(said(&bob.call("up__read", json!({})).await), "done");
    // What is unchanged is kept: the issuer's keys, and the upstream's sessions.
    issuer.set_down(true);
    let (done, opened) =
        (AtomicBool::new(false), || upstream.matching(|seen| seen.is("initialize")).len());
    let sessions = opened();
    let calls = async {
        while !done.load(Ordering::Relaxed) {
            assert_eq!(said(&bob.call("up__read", json!({})).await), "done");
        }
    };
    let deny = toml.clone()
        + "[[rules]]\nname = 'no'\neffect = 'deny'\nsubjects = ['corp:alice']\ntools = ['up__write']\n";
    tokio::join!(calls, async {
        gateway.reload(&deny).await;
        done.store(true, Ordering::Relaxed);
    });
    assert_eq!(opened(), sessions);
    new_stream.next_of("notifications/tools/list_changed").await;
    old_stream.next_of("notifications/tools/list_changed").await;
    assert_eq!((old.tools().await, bob.tools().await.len()), (vec!["up__read".to_owned()], 2));
    let (start, reload) = (
        gateway.record(json!({ "kind": "start" })).await,
        gateway.record(json!({ "kind": "reload", "cause": "applied" })).await,
    );
    assert!(reload["before"] == start["policy"] && reload["policy"] != start["policy"]);

    for (bad, why) in [
        (deny.replace("'deny'", "'dney'"), "did you mean `deny`"),
        (format!("public_url = 'https://a.example'\n{toml}"), "`public_url` takes a restart"),
        (String::new(), "no upstream"),
    ] {
        gateway.reload(&bad).await;
        assert_contains(&gateway.log(), why);
        assert_eq!(alice.tools().await, ["up__read"]);
    }
    gateway
        .record(json!({ "kind": "reload", "cause": "refused", "policy": reload["policy"] }))
        .await;

    // Without its issuer, a stream ends. Bob's has had nothing to say.
    gateway.reload(&upstream.toml("up")).await;
    assert!(bobs_stream.next().await.unwrap()["result"].is_object());
    assert_eq!(bob.status().await, 401);
}

#[tokio::test]
async fn sighup_reads_the_files_of_a_configuration_again() {
    let upstream = Mock::start().await;
    let toml = upstream.toml("up") + "headers.X-Key.file = 'key'\n" + &allow_all(&["local"]);
    let gateway = Setup::new(&toml).file("key", "first").start().await;
    let token = gateway.mint("alice", &[]).await;
    gateway.write("key", "second");
    kill_process(gateway.pid(), Signal::HUP).unwrap();
    gateway.logs("reloaded").await;
    gateway.client(&token).call("up__read", json!({})).await;
    assert_eq!(upstream.calls()[0].header("x-key"), Some("second"));
    gateway.json(&["token", "revoke", "--subject", "alice"]).await;
    until("it is refused", async || gateway.client(&token).status().await == 401).await;
}
