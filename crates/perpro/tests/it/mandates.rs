//! A token is bound to one workspace and one job.

use futures_util::future::join_all;
use sqlx::Connection;

use crate::support::*;

#[tokio::test]
async fn a_mandate_narrows_the_catalog_and_the_calls_and_grants_nothing() {
    let (upstream, other) = (Mock::start().await, Mock::start().await);
    let rule = "[[rules]]\nname = 'no'\neffect = 'deny'\ntools = ['up__read']\n";
    let (gateway, _) =
        Gateway::for_alice(&(upstream.toml("up") + &other.toml("other") + rule)).await;
    let terms = [
        "--tools",
        "up__*",
        "--when",
        "args.ticket == caller.context",
        "--objective",
        "false && Fix it",
        "--context",
        "ENG-1",
    ];
    let agent = gateway.client(&gateway.mint("alice", &terms).await);

    assert_eq!(agent.tools().await, ["up__write"]);
    assert_eq!(agent.request("prompts/list", json!({})).await["result"]["prompts"], json!([]));
    for tool in ["up__read", "other__write"] {
        assert_eq!(agent.call(tool, json!({ "ticket": "ENG-1" })).await["error"]["code"], -32602);
    }
    for arguments in [json!({ "ticket": "ENG-2" }), json!({}), json!({ "ticket": ["ENG-1"] })] {
        let answer = agent.call("up__write", arguments).await;
        assert_has(
            &gateway.record_of(&answer).await,
            json!({ "code": "denied", "cause": "outside_mandate" }),
        );
    }
    assert!(upstream.calls().is_empty() && other.seen().is_empty());

    assert_eq!(said(&agent.call("up__write", json!({ "ticket": "ENG-1" })).await), "done");
    let decision = gateway
        .record(json!({ "kind": "decision", "objective": "false && Fix it", "context": "ENG-1" }))
        .await;
    let found = gateway
        .json(&[
            "evidence",
            "list",
            "--kind",
            "token",
            "--mandate",
            decision["mandate"].as_str().unwrap(),
        ])
        .await;
    assert_has(&found[0], json!({ "cause": "minted", "subject": "local:alice" }));
    assert!(found[0]["created_by"].is_string());
}

#[tokio::test]
async fn unusable_terms_and_an_empty_context_are_refused_at_minting() {
    let setup = Setup::new("");
    let cases = [
        ("--context", ""),
        ("--context", " "),
        ("--when", "args."),
        ("--when", "args.a.map(x, x + x).size() > 0"),
        ("--when", "args.a.all(x, args.a.all(y, x == y))"),
        ("--when", "args.a.replace('a', args.a) == ''"),
        ("--tools", "[a"),
        ("--workspace", "absent"),
    ];
    for (flag, value) in cases {
        let output = setup.run(&["token", "create", "--subject", "alice", flag, value]).await;
        assert_eq!((output.code, &*output.stdout), (2, ""), "{flag} {value}");
        assert_contains(&output.stderr, flag);
    }
}

#[tokio::test]
async fn a_budget_is_exact_over_a_family_and_nothing_refunds_it() {
    let upstream = Mock::start().await;
    let (mut gateway, _) = Gateway::for_alice(&upstream.toml("up")).await;
    let parent = gateway.mint("alice", &["--max-calls", "50"]).await;
    let child = gateway.trade(&parent, &[("actor", "a"), ("max_calls", "1000")]).await;
    let family = [
        gateway.trade(&child, &[("actor", "b")]).await,
        gateway.trade(&parent, &[]).await,
        child,
        parent,
    ];

    let clients = family.each_ref().map(|token| gateway.client(token));
    let answers =
        join_all((0..200).map(|number| clients[number % 4].call("up__read", json!({})))).await;
    let refused = answers.iter().filter(|answer| said(answer) != "done");
    assert_eq!(refused.map(refusal).collect::<Vec<_>>(), ["budget_exhausted"; 150]);
    assert_eq!(upstream.calls().len(), 50);

    let small = gateway.mint("alice", &["--max-calls", "2"]).await;
    for (gently, expected) in [(false, 51), (true, 52), (false, 52)] {
        gateway.client(&small).call("up__read", json!({})).await;
        if gently {
            gateway.stop().await
        } else {
            gateway.kill().await
        }
        gateway = gateway.start().await;
        for token in &family {
            assert_eq!(
                refusal(&gateway.client(token).call("up__read", json!({})).await),
                "budget_exhausted"
            );
        }
        assert_eq!(upstream.calls().len(), expected);
    }
}

#[tokio::test]
async fn a_call_spends_once_for_all_its_rounds_and_a_refused_one_nothing() {
    let notebook = peers::Peer::start("node tests/peers/notebook.mjs").await;
    let (upstream, sts) =
        (Mock::start().await, Sts::start(3600, |_| Some(Answer::status(400))).await);
    let toml = notebook.toml("up")
        + &upstream.entry("hop")
        + "credential.from = 'assertion'\n"
        + &sts.hop("hop", 1);
    let (gateway, _) = Gateway::for_alice(&toml).await;
    let agent = gateway
        .client(&gateway.mint("alice", &["--max-calls", "1"]).await)
        .able(crate::bridging::askable());
    assert_eq!(refusal(&agent.call("up__remember", json!({})).await), "invalid_arguments");
    assert_eq!(refusal(&agent.call("hop__read", json!({})).await), "credential_unavailable");
    assert_contains(said(&crate::bridging::converse(&agent, "up__interview").await), "Ada");
    assert_eq!(refusal(&agent.call("up__recall", json!({})).await), "budget_exhausted");
}

#[tokio::test]
async fn a_token_reaches_no_other_workspace_whatever_it_says_or_sqlite_does() {
    let (acme, globex) = (Mock::start().await, Mock::start().await);
    let rest = acme.toml("acme") + "workspaces = ['acme']\n" + &allow_all(&["local"]);
    let toml = format!(
        "workspaces = ['acme', 'globex']\n{}workspaces = ['globex']\n{rest}",
        globex.toml("globex")
    );
    let mut gateway = Gateway::start(&toml).await;
    let token = gateway.mint("alice", &["--workspace", "acme"]).await;

    let alice = gateway.client(&token).with("x-workspace", "globex");
    assert_eq!(alice.tools().await, ["acme__read", "acme__write"]);
    let claim = json!({ "workspace": "globex", "perpro/workspace": "globex" });
    for (client, name) in
        [(alice.clone(), "globex__read"), (alice.below("/globex?workspace=globex"), "read")]
    {
        let answer = client
            .request("tools/call", json!({ "name": name, "arguments": claim, "_meta": claim }))
            .await;
        assert_eq!(answer["error"]["code"], -32602);
    }
    assert_eq!(gateway.try_trade(&token, &[("workspace", "globex")]).await.0, 400);
    assert!(globex.seen().is_empty());
    gateway.record(json!({ "cause": "other_workspace", "workspace": "acme" })).await;
    alice.call("acme__read", json!({})).await;
    gateway.record(json!({ "kind": "decision", "subject": "local:alice", "context": null, "mandate": null })).await;

    let mut database =
        sqlx::SqliteConnection::connect(gateway.path("state/perpro.db").to_str().unwrap())
            .await
            .unwrap();
    let changes = [
        "UPDATE tokens SET workspace = 'globex'",
        "UPDATE tokens SET subject = 'local:root'",
        "UPDATE tokens SET context = 'x'",
        "UPDATE tokens SET identity = replace(identity, 'acme', 'globex')",
        "REPLACE INTO tokens SELECT * FROM tokens",
    ];
    for change in changes {
        assert_contains(
            &sqlx::query(change).execute(&mut database).await.unwrap_err().to_string(),
            "bound for life",
        );
    }

    let other = gateway.mint("bob", &["--workspace", "globex"]).await;
    gateway.stop().await;
    sqlx::raw_sql(
        "DROP TRIGGER tokens_are_bound; UPDATE tokens SET workspace = 'x' WHERE workspace = 'acme'",
    )
    .execute(&mut database)
    .await
    .unwrap();
    gateway.write("perpro.toml", &format!("workspaces = ['acme', 'x']\n{rest}"));
    let gateway = gateway.start().await;
    assert_eq!(
        [gateway.client(&token).status().await, gateway.client(&other).status().await],
        [401, 401]
    );
    gateway.record(json!({ "cause": "unknown_workspace" })).await;
}
