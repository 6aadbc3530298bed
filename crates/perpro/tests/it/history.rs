//! Finding calls again: effects, traces, the index, and who may see what.

use futures_util::future::join_all;

use crate::support::*;

#[tokio::test]
async fn with_no_options_a_key_and_a_day_find_who_deleted_it_by_name() {
    let (issuer, upstream) = tokio::join!(Issuer::start(), Mock::start());
    upstream.offer([tool("read"), tool("delete_issue")]);
    let gateway =
        Gateway::start(&(issuer.toml("corp") + &upstream.toml("up") + &allow_all(&["corp"]))).await;
    for (sub, name, tool, key) in [
        ("00u1", "Alice Ng", "up__read", "ENG-482"),
        ("00u2", "Zoë Ortiz", "up__delete_issue", "ENG-482"),
        ("00u1", "Alice Ng", "up__delete_issue", "ENG-48"),
    ] {
        gateway
            .client(&issuer.sign(json!({ "sub": sub, "name": name })))
            .call(tool, json!({ "key": key }))
            .await;
    }
    let decision = gateway.record(json!({ "kind": "decision", "subject": "corp:00u2" })).await;
    let day = decision["time"].as_str().unwrap().get(..10).unwrap();
    let table = gateway
        .run(&["evidence", "list", "--value", "ENG-482", "--since", day, "--until", day])
        .await
        .stdout;
    assert!(table.lines().count() == 2 && table.contains("corp:00u2 (Zoë Ortiz)"), "{table}");
    assert_eq!(
        gateway.json(&["evidence", "list", "--name", "ortiz, ZOË", "--kind", "decision"]).await,
        [decision]
    );
    assert!(gateway.json(&["evidence", "list", "--until", "2020-01-01"]).await.is_empty());
}

#[tokio::test]
async fn the_upstream_gets_the_call_and_the_trace_and_a_writes_effect_is_kept() {
    for version in [NEW, OLD] {
        let text = json!({ "number": 7, "body": "private" }).to_string();
        let upstream = Mock::scripted(version, move |seen| {
            seen.is("tools/call")
                .then(|| seen.result(json!({ "content": [{ "type": "text", "text": text }] })))
        })
        .await;
        let (gateway, alice) =
            Gateway::for_alice(&(upstream.toml("up") + "effect = ['number']\n")).await;
        let (trace, forged) = (
            "4bf92f3577b34da6a3ce929d0e0e4736",
            json!({ "perpro/call": "forged", "traceparent": "00-nonsense" }),
        );
        let parent = format!("00-{trace}-00f067aa0ba902b7-01");
        alice.request("tools/call", json!({ "name": "up__read", "_meta": forged })).await;
        alice
            .with("traceparent", &parent)
            .with("tracestate", "a=b")
            .call("up__write", json!({}))
            .await;
        alice
            .request(
                "tools/call",
                json!({ "name": "up__read", "_meta": { "traceparent": parent } }),
            )
            .await;

        let (seen, decisions) =
            (upstream.calls(), gateway.records(&json!({ "kind": "decision" })).await);
        let own = decisions[0]["call"].as_str().unwrap().replace('-', "");
        for ((seen, decision), id) in seen.iter().zip(&decisions).zip([&*own, trace, trace]) {
            let meta = &seen.json["params"]["_meta"];
            assert_has(
                meta,
                json!({ "perpro/call": decision["call"], "traceparent": seen.header("traceparent").unwrap() }),
            );
            assert_eq!(seen.header("traceparent").unwrap().get(3..35).unwrap(), id);
        }
        assert_eq!(seen[1].json["params"]["_meta"]["tracestate"], "a=b");
        assert_eq!(gateway.json(&["evidence", "list", "--trace", trace]).await, decisions[1..]);
        let outcome = gateway
            .record(json!({ "tool": "up__write", "effect": { "number": 7, "body": null } }))
            .await;
        assert_eq!(
            gateway.json(&["evidence", "list", "--effect", "7", "--verdict", "allow"]).await,
            [outcome]
        );
    }
}

#[tokio::test]
async fn people_see_their_own_calls_and_auditors_their_workspace() {
    let upstream = Mock::start().await;
    let rules = "[[rules]]\nname = 'hidden'\neffect = 'deny'\ntools = ['up__write']\nsubjects = ['local:bob']\n";
    let (gateway, alice) = Gateway::for_alice(&format!(
        "workspaces = ['default', 'other']\nevidence.auditors = ['local:audit']\n{rules}{}",
        upstream.toml("up")
    ))
    .await;
    let (bob, elsewhere) = (
        gateway.person("bob").await,
        gateway.client(&gateway.mint("alice", &["--workspace", "other"]).await),
    );
    for client in [&alice, &bob, &elsewhere] {
        client.call("up__write", json!({ "key": "T-1" })).await;
    }
    bob.call("up__read", json!({})).await;
    let likes = [
        json!({ "kind": "decision", "subject": "local:alice", "workspace": "default" }),
        json!({ "kind": "decision", "subject": "local:bob" }),
        json!({ "kind": "refusal", "subject": "local:bob" }),
        json!({ "kind": "decision", "workspace": "other" }),
    ];
    let calls = column(&join_all(likes.map(|like| gateway.record(like))).await.into(), "call");
    let visitors: [(_, &[&str], _, _); 3] = [
        ("alice", &[], [true, false, false, false], "Calls: 1<"),
        // That refusal would tell him of a tool that is hidden from him.
        ("bob", &[], [false, true, false, false], "Refusals: 1<"),
        ("otto", &["--group", "audit"], [true, true, true, false], "Calls: 2<"),
    ];
    let url = format!("{}/console/evidence", gateway.origin);
    for (subject, options, sees, count) in visitors {
        let (mut person, _) = Person::enter(&gateway, subject, options).await;
        let (all, by_key) = (
            person.open(&url).await.text,
            person.open(&format!("{url}?key=T-1&subject=local:alice")).await.text,
        );
        assert_contains(&all, count);
        assert_eq!((by_key.contains(&calls[0]), by_key.contains(&calls[3])), (sees[0], false));
        for (call, sees) in calls.iter().zip(sees) {
            assert_eq!(
                (all.contains(call), person.open(&format!("{url}/{call}")).await.status),
                (sees, if sees { 200 } else { 404 }),
                "{subject}"
            );
        }
        assert!(
            !person.open(&format!("{url}?name=%22%3E%3Cscript%3E")).await.text.contains("<script>")
        );
    }
}

#[tokio::test]
async fn the_index_finds_what_reading_every_line_finds_however_it_fares() {
    let upstream = Mock::start().await;
    let (mut gateway, alice) =
        Gateway::for_alice(&format!("evidence.rotate_bytes = 100000\n{}", upstream.toml("up")))
            .await;
    let replica = gateway.start().await;
    let people = [alice, replica.person("bob").await, gateway.person("carol").await];
    let mut random = fastrand::Rng::with_seed(7);
    let agrees = async |gateway: &Gateway| {
        let texts = gateway
            .files("state/evidence")
            .into_iter()
            .map(|path| std::fs::read_to_string(path).unwrap());
        let mut all: Vec<Value> = texts
            .collect::<String>()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        all.sort_by_key(|record| record["time"].to_string());
        all.retain(|record| record["kind"] == "decision" || record["kind"] == "refusal");
        for (key, value) in [
            ("subject", "local:bob"),
            ("subject", "local:nobody"),
            ("tool", "up__write"),
            ("workspace", "default"),
        ] {
            let wanted: Vec<_> = all
                .iter()
                .filter(|record| record[key] == value && record["kind"] == "decision")
                .cloned()
                .collect();
            let search = ["evidence", "list", "--kind", "decision", &format!("--{key}"), value];
            assert_eq!(gateway.json(&search).await, wanted);
            assert_eq!(
                gateway.json(&[&search[..], &["--limit", "70"]].concat()).await,
                wanted[wanted.len().saturating_sub(70)..]
            );
        }
        let days = gateway.json(&["evidence", "overview", "--subject", "carol"]).await;
        let total = |key| days.iter().map(|day| day[key].as_u64().unwrap() as usize).sum::<usize>();
        let hers = |kind| {
            all.iter()
                .filter(|record| has(record, &json!({ "subject": "local:carol", "kind": kind })))
                .count()
        };
        assert_eq!((total("calls"), total("refusals")), (hers("decision"), hers("refusal")));
    };
    for calls in [300, 5, 60] {
        for _ in 0..calls {
            people[random.usize(..3)]
                .call(["up__read", "up__write", "up__absent"][random.usize(..3)], json!({}))
                .await;
        }
        agrees(&gateway).await;
    }
    gateway.stop().await;
    let indexes = gateway.files("state/index");
    assert!(indexes.len() >= 3);
    std::fs::copy(&indexes[0], &indexes[1]).unwrap();
    std::fs::write(&indexes[0], &std::fs::read(&indexes[0]).unwrap()[..999]).unwrap();
    agrees(&gateway).await;
    std::fs::remove_dir_all(gateway.path("state/index")).unwrap();
    gateway.write("state/index", "Nothing can be stored here.");
    agrees(&gateway).await;
}

#[tokio::test]
async fn a_story_has_only_the_revocations_that_reach_its_workspace() {
    let (issuer, upstream) = tokio::join!(Issuer::start(), Mock::start());
    let top = "workspaces = ['default', 'other']\nminters.theirs = { callers = ['dispatcher'], subjects = ['corp:*'], workspaces = ['other'] }\n";
    let gateway = Gateway::start(
        &[top, &issuer.toml("corp"), &upstream.toml("up"), &allow_all(&["corp"])].concat(),
    )
    .await;
    gateway.client(&issuer.token("gil")).call("up__read", json!({})).await;
    let call =
        gateway.record(json!({ "kind": "outcome", "tool": "up__read" })).await["call"].clone();
    let story = async || gateway.run(&["evidence", "show", call.as_str().unwrap()]).await.stdout;
    let dispatcher = gateway.mint("dispatcher", &["--workspace", "other"]).await;
    gateway
        .api(
            &dispatcher,
            http::Method::POST,
            "/admin/revocations",
            json!({ "subject": "corp:gil" }),
        )
        .await;
    gateway.record(json!({ "cause": "shut_out", "workspace": "other" })).await;
    assert!(!story().await.contains("Shut out"));
    gateway.json(&["token", "revoke", "--subject", "corp:gil"]).await;
    assert_contains(&story().await, "Shut out");
}
