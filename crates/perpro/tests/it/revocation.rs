//! How far a revocation reaches.

use crate::stdio::{is_alive, pid};
use crate::support::peers::stdio;
use crate::support::*;

#[tokio::test]
async fn revoking_by_id_subject_or_context_reaches_descendants_streams_and_processes() {
    let issuer = Issuer::start().await;
    let toml = issuer.toml("corp")
        + "claims.context = 'job'\n"
        + &stdio("up", "node tests/peers/unruly.mjs stubborn")
        + &allow_all(&["corp", "local"]);
    let gateway = Gateway::start(&toml).await;
    let bystander = gateway.person("bystander").await;
    let (untouched, minted) = (
        pid(&bystander).await,
        gateway.json(&["token", "create", "--subject", "a"]).await.remove(0),
    );
    let stolen = issuer.token("d");
    let named = format!(
        "sha256:{}",
        perpro_core::Digest::of(stolen.rsplit_once('.').unwrap().0.as_bytes()).short(24)
    );
    let cases = [
        (minted["token"].as_str().unwrap().to_owned(), vec![minted["id"].as_str().unwrap()]),
        (issuer.token("b"), vec!["--subject", "corp:b"]),
        (issuer.sign(json!({ "sub": "c", "job": "ENG-1" })), vec!["--context", "ENG-1"]),
        (stolen, vec![&*named]),
    ];
    for (root, selection) in cases {
        let grandchild = gateway.trade(&gateway.trade(&root, &[]).await, &[]).await;
        let mut running = Vec::new();
        for client in [&root, &grandchild].map(|token| gateway.client(token)) {
            running.push((pid(&client).await, client.listen(&[]).await, client));
        }
        gateway.json(&[&["token", "revoke"], selection.as_slice()].concat()).await;
        for (process, stream, client) in running {
            stream.all().await;
            assert_eq!(client.status().await, 401, "{selection:?}");
            until("its process is gone", async || !is_alive(&process)).await;
        }
        assert_eq!(gateway.try_trade(&root, &[]).await.0, 401);
    }
    assert_eq!(pid(&bystander).await, untouched);
}

#[tokio::test]
async fn revoking_a_child_leaves_its_parent_and_its_sibling() {
    let (gateway, _) = Gateway::for_alice(&stdio("up", "node tests/peers/unruly.mjs")).await;
    let parent = gateway.mint("alice", &[]).await;
    let (sibling, (_, child)) =
        (gateway.client(&gateway.trade(&parent, &[]).await), gateway.try_trade(&parent, &[]).await);
    let revoked = gateway.client(child["access_token"].as_str().unwrap());
    let process = pid(&sibling).await;
    assert_eq!(pid(&revoked).await, process, "the two are one owner");

    gateway.json(&["token", "revoke", child["id"].as_str().unwrap()]).await;
    until("it is refused", async || revoked.status().await == 401).await;
    assert_eq!((gateway.client(&parent).status().await, pid(&sibling).await), (200, process));
}

#[tokio::test]
async fn a_revoked_subjects_earlier_tokens_stay_out_and_their_upstream_session_ends() {
    let (issuer, upstream, sts) = (
        Issuer::start().await,
        Mock::scripted(OLD, |_| None).await,
        Sts::start(3600, |_| None).await,
    );
    let (mut gateway, alice) =
        crate::chains::gateway_for(&issuer, &(upstream.entry("up") + &sts.chain("up", 1))).await;
    alice.call("up__read", json!({})).await;
    let before = now();
    gateway.json(&["token", "revoke", "--subject", "corp:alice"]).await;
    until("the session is ended", async || {
        !upstream.matching(|seen| seen.verb == "DELETE").is_empty()
    })
    .await;
    gateway.record(json!({ "kind": "token", "cause": "shut_out", "subject": "corp:alice" })).await;

    for _ in 0..2 {
        for (iat, status) in [
            (json!(null), 401),
            (json!(before - 60), 401),
            (json!(before + 25), 401),
            (json!(now() + 35), 200),
        ] {
            assert_eq!(
                gateway.client(&issuer.sign(json!({ "iat": iat }))).status().await,
                status,
                "{iat}"
            );
        }
        assert_eq!(gateway.client(&issuer.token("bob")).status().await, 200);
        assert_eq!(gateway.person("corp:alice").await.status().await, 200);
        gateway.kill().await;
        gateway = gateway.start().await;
    }
}

#[tokio::test]
async fn a_revocation_ends_a_call_under_way_and_a_jobs_process_ends_with_its_token() {
    let (gateway, _) =
        Gateway::for_alice(&(stdio("up", "node tests/peers/unruly.mjs") + "timeout = '1h'")).await;
    let agent = gateway.client(&gateway.trade(&gateway.mint("alice", &[]).await, &[]).await);
    let revoke = async {
        until("it runs", async || gateway.path("hanging").exists()).await;
        gateway.json(&["token", "revoke", "--created-by", "local:alice"]).await
    };
    assert_contains(
        &tokio::join!(agent.call("up__hang", json!({})), revoke).0.to_string(),
        "revoked",
    );

    let process =
        pid(&gateway
            .client(&gateway.mint("alice", &["--context", "job", "--expires", "15s"]).await))
        .await;
    until("its process is gone", async || !is_alive(&process)).await;
}
