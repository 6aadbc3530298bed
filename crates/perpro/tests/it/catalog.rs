//! Lists: their pages, their names and their views.

use std::collections::BTreeSet;

use crate::support::*;

#[tokio::test]
async fn all_pages_are_read_and_an_endless_list_is_bounded() {
    type Next = fn(u32) -> (u32, Option<String>);
    let pagers: [(Next, usize); 4] = [
        (|page| (page, (page < 4).then(|| (page + 1).to_string())), 5),
        (|page| (page, Some("1".into())), 2),
        (|page| (page.min(2), Some((page + 1).to_string())), 3),
        (|_| (0, Some(String::new())), 1),
    ];
    for (next, tools) in pagers {
        let upstream = Mock::scripted(NEW, move |seen| {
            let (name, cursor) = next(
                seen.json["params"]["cursor"]
                    .as_str()
                    .and_then(|page| page.parse().ok())
                    .unwrap_or(0),
            );
            seen.is("tools/list").then(|| {
                seen.result(json!({ "tools": [tool(&format!("t{name}"))], "nextCursor": cursor }))
            })
        });
        let upstream = upstream.await;
        let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
        let listed = alice.below("/up").request("tools/list", json!({})).await;
        assert_eq!(column(&listed["result"]["tools"], "name").len(), tools);
        assert!(listed["result"]["nextCursor"].is_null() && upstream.seen().len() < 200);

        // The gateway issues no cursor, so none can be another owner's.
        assert_eq!(
            alice.request("tools/list", json!({ "cursor": "1" })).await["error"]["code"],
            -32602
        );
    }
}

#[tokio::test]
async fn too_many_tools_are_refused() {
    let upstream = Mock::start().await;
    let (gateway, alice) =
        Gateway::for_alice(&format!("limits.tools = 1\n{}", upstream.toml("up"))).await;
    assert!(alice.tools().await.is_empty());
    gateway.logs("more than 1 entries").await;
}

#[tokio::test]
async fn every_name_is_valid_unique_stable_and_routes_to_its_tool() {
    let long = "a".repeat(120);
    let mut names = [
        "plain",
        "a.b",
        "a:b",
        "a_b",
        "a b",
        "a/b",
        "a__b",
        "größe",
        "検索",
        &long,
        &format!("{long}b"),
    ]
    .map(String::from)
    .to_vec();
    let upstream = Mock::start().await;
    upstream.offer(names.iter().map(|name| tool(name)));
    let (mut gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;

    let shown = alice.tools().await;
    assert_eq!(shown.iter().collect::<BTreeSet<_>>().len(), names.len());
    assert_eq!((&*shown[0], &*shown[3]), ("up__plain", "up__a_b"));
    for (shown, name) in shown.iter().zip(&names) {
        assert!(
            shown.len() <= 48
                && shown.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
            "{shown}"
        );
        alice.call(shown, json!({})).await;
        assert!(upstream.calls().pop().unwrap().calls(name));
    }
    assert_eq!(alice.below("/up").tools().await, names);
    gateway.record(json!({ "kind": "decision", "tool": "up__a.b" })).await;

    gateway.stop().await;
    names.reverse();
    upstream.offer(names.iter().map(|name| tool(name)));
    let again = gateway.start().await;
    assert!(alice.at(again.url()).tools().await.iter().rev().eq(&shown));

    // A tool that takes another's stand-in for its own name collides with nothing.
    upstream.offer([tool("a.b"), tool(shown[1].strip_prefix("up__").unwrap())]);
    let again = gateway.start().await;
    assert_eq!(alice.at(again.url()).tools().await.iter().collect::<BTreeSet<_>>().len(), 2);
}

#[tokio::test]
async fn rules_match_the_original_name() {
    let upstream = Mock::start().await;
    upstream.offer([tool("repo.read"), tool("repo.delete")]);
    let (_open, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let shown = alice.tools().await;
    let rule = "[[rules]]\nname = 'keep'\neffect = 'deny'\ntools = ['up__repo.delete']\n";
    let (_guarded, alice) = Gateway::for_alice(&(upstream.toml("up") + rule)).await;
    assert_eq!(alice.tools().await, shown[..1]);
    assert_eq!(alice.call(&shown[1], json!({})).await["error"]["code"], -32602);
    assert!(upstream.calls().is_empty());
}

#[tokio::test]
async fn a_client_of_either_era_sees_upstreams_of_both_and_a_view_only_its_tools() {
    let (new, old) = (Mock::start().await, Mock::scripted(OLD, |_| None).await);
    let toml = [new.toml("new"), old.toml("old"), "[views.reading]\ntools = ['*__read']\n".into()];
    let (_gateway, alice) = Gateway::for_alice(&toml.concat()).await;
    for version in [NEW, OLD] {
        let alice = alice.speaking(version).await;
        assert_eq!(alice.tools().await, ["new__read", "new__write", "old__read", "old__write"]);
        assert_eq!(alice.below("/reading").tools().await, ["new__read", "old__read"]);
        assert_eq!(said(&alice.below("/reading").call("old__read", json!({})).await), "done");
        assert_eq!(
            alice.below("/reading").call("new__write", json!({})).await["error"]["code"],
            -32602
        );
        assert!(alice.below("/absent").tools().await.is_empty());
    }
    assert!(new.calls().is_empty());
}

#[tokio::test]
async fn one_broken_definition_spoils_no_other_and_unknown_fields_pass() {
    let upstream = Mock::start().await;
    let novel = json!({ "name": "novel", "inputSchema": { "type": "object" }, "x-vendor": { "cost": [1] } });
    upstream.offer([
        json!(7),
        json!({ "title": "nameless" }),
        json!({ "name": "odd", "description": 1 }),
        novel.clone(),
        json!({ "name": "bare" }),
    ]);
    let (gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let listed = alice.below("/up").request("tools/list", json!({})).await;
    assert_eq!(
        listed["result"]["tools"],
        json!([novel, { "name": "bare", "inputSchema": { "type": "object" } }])
    );
    gateway.logs("odd: its description has the wrong type").await;
}

#[tokio::test]
async fn a_warm_call_reads_no_catalog_and_an_unknown_name_does() {
    let upstream = Mock::start().await;
    let (_gateway, alice) = Gateway::for_alice(&upstream.toml("up")).await;
    let reads = || upstream.matching(|seen| seen.is("tools/list")).len();
    for _ in 0..20 {
        alice.call("up__read", json!({})).await;
    }
    assert_eq!(reads(), 1);
    upstream.offer([tool("added")]);
    assert_eq!(said(&alice.call("up__added", json!({})).await), "done");
    for guess in 0..100 {
        alice.call(&format!("up__guess{guess}"), json!({})).await;
    }
    assert!(reads() < 30, "{} reads", reads());
}

#[tokio::test]
async fn an_app_keeps_its_scheme_and_a_server_its_own_capabilities() {
    let upstream = Mock::scripted(NEW, |seen| match seen.json["method"].as_str()? {
        "server/discover" => Some(seen.result(
            json!({ "supportedVersions": [NEW], "capabilities": { "experimental": { "x": {} } } }),
        )),
        "tools/list" => {
            let chart =
                json!({ "name": "chart", "_meta": { "ui": { "resourceUri": "ui://chart/view" } } });
            Some(seen.result(json!({ "tools": [chart], "vendor": 1 })))
        }
        _ => None,
    })
    .await;
    let rule = "[[rules]]\nname = 'no'\neffect = 'deny'\nsubjects = ['local:bob']\ntools = ['up__chart']\n";
    let (gateway, alice) = Gateway::for_alice(&(upstream.toml("up") + rule)).await;

    let listed = alice.request("tools/list", json!({})).await;
    let uri = &listed["result"]["tools"][0]["_meta"]["ui"]["resourceUri"];
    assert_eq!(uri, "ui://up__chart/view");
    let read = alice.request("resources/read", json!({ "uri": uri })).await;
    assert_eq!(&read["result"]["contents"][0]["uri"], uri);
    assert_eq!(
        upstream.matching(|seen| seen.is("resources/read"))[0].json["params"]["uri"],
        "ui://chart/view"
    );

    let (alice, bob) = (alice.below("/up"), gateway.person("bob").await.below("/up"));
    let introduction = alice.request("server/discover", json!({})).await;
    assert_eq!(introduction["result"]["capabilities"]["experimental"], json!({ "x": {} }));
    assert_eq!(alice.request("tools/list", json!({})).await["result"]["vendor"], 1);
    assert_has(
        &bob.request("tools/list", json!({})).await["result"],
        json!({ "tools": [], "vendor": null }),
    );
}
