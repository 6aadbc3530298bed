//! Evidence first, and evidence that shows when it was changed.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, prlimit};

use crate::support::*;

/// The files of the stream that holds the calls.
fn segments(setup: &Setup) -> Vec<PathBuf> {
    let mut files = setup.files("state/evidence");
    let first = files
        .iter()
        .find(|file| std::fs::read_to_string(file).unwrap().contains(r#""kind":"start""#));
    let stream = first.unwrap().parent().unwrap().to_owned();
    files.retain(|file| file.starts_with(&stream));
    files
}

async fn after_ten_calls(settings: &str) -> (Mock, Gateway) {
    let upstream = Mock::start().await;
    let (gateway, alice) = Gateway::for_alice(&[settings, &upstream.toml("up")].concat()).await;
    for ticket in 0..10 {
        assert_eq!(
            said(&alice.call("up__write", json!({ "ticket": format!("ENG-{ticket}") })).await),
            "done"
        );
    }
    (upstream, gateway)
}

#[tokio::test]
async fn the_decision_is_in_the_file_before_the_upstream_is_called() {
    let setup = Setup::bare();
    let state = setup.clone();
    let upstream = Mock::scripted(NEW, move |seen| {
        let count = || state.stored().matches(r#""kind":"decision""#).count().to_string();
        seen.is("tools/call")
            .then(|| seen.result(json!({ "content": [{ "type": "text", "text": count() }] })))
    });
    let upstream = upstream.await;
    let toml = upstream.toml("up") + "record = ['project']\n" + &allow_all(&["local"]);
    let gateway = setup.file("perpro.toml", &toml).start().await;
    let alice = gateway.person("alice").await;
    let arguments = json!({ "project": "Web", "ticket": "ENG-482" });
    assert_eq!(said(&alice.call("up__read", arguments.clone()).await), "1");
    assert_eq!(said(&alice.call("up__write", arguments).await), "2");

    let call =
        gateway.record(json!({ "kind": "outcome", "tool": "up__write" })).await["call"].clone();
    let records = gateway.json(&["evidence", "show", call.as_str().unwrap()]).await;
    let decision = json!({
        "v": 1, "kind": "decision", "subject": "local:alice", "workspace": "default", "verdict": "allow",
        "rule": "all", "posture": "none", "fields": { "project": "Web", "ticket": null },
    });
    assert_has(&records[0], decision);
    assert_has(
        &records[1],
        json!({ "kind": "outcome", "outcome": "completed", "write": "committed" }),
    );

    assert!(!gateway.stored().contains("ENG-482"));
    assert_eq!(gateway.json(&["evidence", "list", "--value", "ENG-482"]).await, records[..1]);
    assert!(gateway.json(&["evidence", "list", "--value", "ENG-48"]).await.is_empty());
    assert_eq!(
        gateway.json(&["evidence", "list", "--subject", "alice", "--kind", "decision"]).await.len(),
        2
    );
    for file in gateway.files("state").iter().chain([&gateway.path("state")]) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}

#[tokio::test]
async fn the_digest_ignores_form_and_notices_any_change_of_value() {
    let upstream = Mock::start().await;
    let (gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    for arguments in [
        r#"{"a":"x","n":12345678901234567890}"#,
        r#"{ "n":12345678901234567890, "a":"\u0078" }"#,
        r#"{"a":"x","n":12345678901234567891}"#,
    ] {
        alice.call_verbatim("up__read", arguments).await.last().await;
    }
    let digests =
        column(&gateway.records(&json!({ "kind": "decision" })).await.into(), "arguments");
    assert!(digests[0] == digests[1] && digests[0] != digests[2], "{digests:?}");
}

#[tokio::test]
async fn verify_names_the_place_of_any_change() {
    let (_upstream, mut gateway) = after_ten_calls("").await;
    gateway.stop().await;
    let file = &segments(&gateway)[0];
    let intact = std::fs::read_to_string(file).unwrap();
    let last = intact.lines().count();

    type Change = fn(&mut Vec<String>);
    let changes: [(Change, usize, &str); 7] = [
        (|lines| lines[5] = lines[5].replace("alice", "carol"), 6, "record 6 was edited"),
        (
            |lines| *lines.last_mut().unwrap() = lines.last().unwrap().replace("alice", "carol"),
            last,
            "was edited",
        ),
        (|lines| drop(lines.remove(5)), 6, "record 6 was removed"),
        (|lines| drop(lines.remove(0)), 1, "record 1 was removed"),
        (|lines| lines.swap(5, 6), 6, "reordered"),
        (|lines| lines.insert(6, lines[5].clone()), 7, "repeated"),
        (|lines| lines.truncate(8), 9, "cut short"),
    ];
    for (change, line, problem) in changes {
        let mut lines: Vec<_> = intact.lines().map(String::from).collect();
        change(&mut lines);
        std::fs::write(file, lines.join("\n") + "\n").unwrap();
        let output = gateway.run(&["evidence", "verify"]).await;
        assert_eq!(output.code, 1, "{problem}");
        assert_contains(&output.stdout, &format!("000000000001.jsonl:{line}: "));
        assert_contains(&output.stdout, problem);
    }

    // Whoever can edit the file can also mend its links, but cannot sign them.
    let mut prev = "0".repeat(64);
    let relinked = intact.replace("alice", "carol").lines().fold(String::new(), |text, line| {
        let line = format!(r#"{}"prev":"{prev}"}}"#, line.rsplit_once(r#""prev""#).unwrap().0);
        prev = perpro_core::Digest::of(line.as_bytes()).to_string();
        text + &line + "\n"
    });
    std::fs::write(file, relinked).unwrap();
    assert_contains(&gateway.run(&["evidence", "verify"]).await.stdout, "and the links since");

    std::fs::write(file, intact).unwrap();
    assert_eq!(gateway.run(&["evidence", "verify"]).await.code, 0);
    std::fs::remove_dir_all(file.parent().unwrap()).unwrap();
    assert_contains(&gateway.run(&["evidence", "verify"]).await.stdout, "cut short");
}

#[tokio::test]
async fn a_torn_line_after_a_crash_is_recovered_and_noted() {
    let (_upstream, mut gateway) = after_ten_calls("").await;
    gateway.kill().await;
    let file = &segments(&gateway)[0];
    std::fs::write(file, std::fs::read_to_string(file).unwrap() + r#"{"v":1,"stream":"0"#).unwrap();
    let before = gateway.run(&["evidence", "verify"]).await;
    assert_eq!(before.code, 0);
    assert_contains(&before.stdout, "torn line");

    gateway.start().await.stop().await;
    gateway.record(json!({ "kind": "recovery", "cause": "torn_line" })).await;
    assert_eq!(gateway.records(&json!({ "kind": "decision" })).await.len(), 10);
    for report in gateway.json(&["evidence", "verify"]).await {
        assert_has(&report, json!({ "notes": [], "finding": null }));
    }
}

#[tokio::test]
async fn rotated_files_stay_linked() {
    let (_upstream, mut gateway) = after_ten_calls("evidence.rotate_bytes = 1024\n").await;
    gateway.stop().await;
    let files = segments(&gateway);
    assert!(files.len() > 3, "{files:?}");
    assert_eq!(gateway.records(&json!({ "kind": "outcome" })).await.len(), 10);
    assert_eq!(gateway.run(&["evidence", "verify"]).await.code, 0);
    std::fs::remove_file(&files[1]).unwrap();
    assert_contains(&gateway.run(&["evidence", "verify"]).await.stdout, "removed");
}

#[tokio::test]
async fn with_the_disk_full_no_call_reaches_an_upstream() {
    let (upstream, mut gateway) = after_ten_calls("").await;
    let alice = gateway.person("alice").await;
    until("all outcomes are written", async || {
        gateway.records(&json!({ "kind": "outcome" })).await.len() == 10
    })
    .await;
    let limit = |current| {
        prlimit(Some(gateway.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap()
    };

    // Room for part of a record.
    limit(Some(segments(&gateway)[0].metadata().unwrap().len() + 20));
    let before = upstream.seen().len();
    let requests = [
        ("tools/call", json!({ "name": "up__read" })),
        ("tools/call", json!({ "name": "up__write" })),
        ("resources/read", json!({ "uri": "perpro:up:file:///open/a" })),
        ("prompts/list", json!({})),
    ];
    for (method, params) in requests {
        assert_eq!(alice.open(method, params).await.status, 503);
    }
    assert_eq!(upstream.seen().len(), before);
    assert_eq!(alice.with_token("nonsense").status().await, 401);
    gateway.logs("cannot write the evidence").await;

    limit(None);
    assert_eq!(said(&alice.call("up__write", json!({})).await), "done");
    gateway.stop().await;
    assert_eq!(gateway.run(&["evidence", "verify"]).await.code, 0);
    assert_eq!(gateway.records(&json!({ "kind": "decision" })).await.len(), upstream.calls().len());
}

#[tokio::test]
async fn a_flood_of_refusals_folds_and_keeps_its_count() {
    let upstream = Mock::start().await;
    let (mut gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let stranger = alice.with_token("nonsense");
    for _ in 0..3000 {
        assert_eq!(stranger.status().await, 401);
    }
    gateway.stop().await;
    let refusals = gateway.records(&json!({ "cause": "malformed_credential" })).await;
    assert_eq!(
        refusals.iter().map(|record| record["count"].as_u64().unwrap_or(1)).sum::<u64>(),
        3000
    );
    assert!(refusals.len() < 2000, "{} records", refusals.len());
}

#[tokio::test]
async fn what_callers_wrote_stays_text_on_a_terminal() {
    let upstream = Mock::start().await;
    let (gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    alice.call("up__\u{1b}[2J\u{9b}31m\u{202e}\nforged", json!({})).await;
    let call =
        gateway.record(json!({ "kind": "refusal" })).await["call"].as_str().unwrap().to_owned();
    for command in [["list", "--limit=1"], ["list", "--json"], ["show", &call]] {
        let printed = gateway.run(&["evidence", command[0], command[1]]).await.stdout;
        assert_contains(&printed, "forged");
        assert!(
            !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !printed.contains("\nforged"),
            "{printed}"
        );
    }
}

#[tokio::test]
async fn a_checkpoint_cannot_be_moved_to_hide_a_cut() {
    let (_upstream, mut gateway) = after_ten_calls("").await;
    gateway.stop().await;
    let file = &segments(&gateway)[0];
    let intact = std::fs::read_to_string(file).unwrap();
    std::fs::write(file, intact.clone() + "{").unwrap();
    assert_contains(&gateway.run(&["evidence", "verify"]).await.stdout, "cut short, or added");

    let first = intact.lines().next().unwrap();
    std::fs::write(file, format!("{first}\n")).unwrap();
    let store = perpro_store::Store::open(&gateway.path("state"), None).await.unwrap();
    let stream = file.parent().unwrap().file_name().unwrap().to_str().unwrap();
    let mut checkpoint = store.checkpoints(stream).await.unwrap().remove(0);
    (checkpoint.seq, checkpoint.hash) = (1, perpro_core::Digest::of(first.as_bytes()));
    store.put_checkpoint(&checkpoint).await.unwrap();
    assert_contains(&gateway.run(&["evidence", "verify"]).await.stdout, "false signature");
}

#[tokio::test]
async fn padding_hides_no_value_from_a_search() {
    let upstream = Mock::start().await;
    let (gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let padding: Vec<_> = (0..300).collect();
    alice.call("up__write", json!({ "a": padding, "z": [["ENG-482"]] })).await;
    let found = gateway.json(&["evidence", "list", "--value", "ENG-482"]).await;
    assert_has(&found[0], json!({ "tool": "up__write", "more_values": true }));
}
