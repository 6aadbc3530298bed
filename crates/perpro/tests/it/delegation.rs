//! Trading a credential for a sub-agent's or a job's token.

use futures_util::future::join_all;

use crate::support::*;

async fn rig(settings: &str, rules: &str) -> (Issuer, Mock, Gateway) {
    let (issuer, upstream) = (Issuer::start().await, Mock::start().await);
    let toml = issuer.toml("corp")
        + "claims.context = 'job'\n"
        + settings
        + &upstream.entry("up")
        + "credential.from = 'assertion'\n"
        + rules;
    let gateway = Gateway::start(&toml).await;
    (issuer, upstream, gateway)
}

#[tokio::test]
async fn a_child_is_its_parents_subject_with_one_more_actor_and_nothing_more() {
    let (issuer, upstream, gateway) = rig("", &allow_all(&["corp"])).await;
    let root =
        issuer.sign(json!({ "exp": now() + 600, "scope": "a b", "act": { "sub": "agent" } }));
    let (_, answer) = gateway
        .try_trade(
            &root,
            &[("actor", "tester"), ("context", "ENG-1"), ("scope", "a"), ("expires_in", "9h")],
        )
        .await;
    assert_has(&answer, json!({ "token_type": "Bearer", "scope": "a" }));
    assert!(answer["expires_in"].as_u64().unwrap() <= 600);

    let child = answer["access_token"].as_str().unwrap();
    assert_eq!(said(&gateway.client(child).call("up__read", json!({})).await), "done");
    let act = json!({ "sub": "delegate:tester", "act": { "sub": "corp:agent" } });
    assert_has(
        &decode(upstream.calls()[0].bearer()),
        json!({ "sub": "corp:alice", "act": act, "context": "ENG-1" }),
    );

    let widenings = [
        ("context", "ENG-2"),
        ("context", ""),
        ("scope", "a b"),
        ("subject", "bob"),
        ("max_call", "1"),
        ("tools", ""),
        ("resource", "https://other.example"),
    ];
    for term in widenings {
        assert_eq!(gateway.try_trade(child, &[term]).await.0, 400, "{term:?}");
    }
    assert_eq!(
        gateway.records(&json!({ "kind": "refusal", "subject": "corp:alice" })).await.len(),
        widenings.len()
    );
    assert_eq!(gateway.try_trade("perpro_made-up", &[]).await, (401, Value::Null));

    let mut deepest = child.to_owned();
    for _ in 2..8 {
        deepest = gateway.trade(&deepest, &[("resource", &gateway.url())]).await;
    }
    assert_contains(&gateway.try_trade(&deepest, &[]).await.1.to_string(), "too many actors");
    gateway.client(&deepest).call("up__read", json!({})).await;
    assert_eq!(decode(upstream.calls()[1].bearer())["context"], "ENG-1");
}

#[tokio::test]
async fn a_chosen_name_satisfies_no_rule_and_shedding_a_scope_escapes_none() {
    let rules = r#"
[[rules]]
name = "reads"
effect = "allow"
issuers = ["corp"]
access = "read"

[[rules]]
name = "the-deployer-writes"
effect = "allow"
actors = ["corp:deployer", "local:deployer", "delegate:deployer"]

[[rules]]
name = "no-guests"
effect = "deny"
scopes = ["guest"]

[[rules]]
name = "no-bot"
effect = "deny"
actors = ["corp:bot"]
"#;
    let (issuer, upstream, gateway) = rig("", rules).await;
    let tools =
        async |root: &str, term| gateway.client(&gateway.trade(root, &[term]).await).tools().await;
    let (alice, bot) = (issuer.token("alice"), issuer.token("bot"));
    for name in ["deployer", "corp:deployer", "corp:bot"] {
        assert_eq!(tools(&alice, ("actor", name)).await, ["up__read"]);
    }
    assert!(tools(&alice, ("actor_token", &bot)).await.is_empty());
    let shed = gateway
        .client(&gateway.trade(&issuer.sign(json!({ "scope": "guest" })), &[("scope", "")]).await);
    assert_eq!(shed.call("up__read", json!({})).await["error"]["code"], -32602);
    assert!(upstream.calls().is_empty());
}

#[tokio::test]
async fn over_random_rules_and_trees_a_child_is_never_allowed_what_its_parent_is_not() {
    const CALLERS: [&str; 5] = [
        "issuers = 'corp'",
        "issuers = 'corp'",
        "scopes = 'a'",
        "scopes = 'b'",
        "actors = 'corp:bot'",
    ];
    const TOOLS: [&str; 4] = ["up__*", "up__*", "up__read", "up__write"];
    const CONDITIONS: [&str; 8] = [
        "true",
        "true",
        "args.n > 0",
        "args.n < 2",
        "size(caller.actors) % 2 == 1",
        "!('a' in caller.scopes)",
        "has(caller.context)",
        "!has(caller.context)",
    ];
    let (mut random, mut outcomes) =
        (fastrand::Rng::with_seed(5), std::collections::BTreeMap::new());
    for _ in 0..20 {
        let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
        let rule = |number| {
            let (effect, who, tools, when) = (
                if number == 0 { "deny" } else { "allow" },
                pick(&CALLERS),
                pick(&TOOLS),
                pick(&CONDITIONS),
            );
            format!(
                "[[rules]]\nname = '{number}'\neffect = '{effect}'\n{who}\ntools = '{tools}'\nwhen = \"{when}\"\n"
            )
        };
        let rules: String = (0..5).map(rule).collect();
        let (issuer, _upstream, gateway) = rig("", &rules).await;
        let allowed = async |token: &str| {
            let client = gateway.client(token);
            join_all((0..6).map(async |n| {
                let answer =
                    client.call(["up__read", "up__write"][n % 2], json!({ "n": n / 2 })).await;
                answer["result"]["content"][0]["text"] == "done"
            }))
            .await
        };
        let (root, bot) = (issuer.sign(json!({ "scope": "a b" })), issuer.token("bot"));
        let mut tree = vec![(allowed(&root).await, root)];
        for _ in 0..8 {
            let (before, parent) = random.choice(&tree).unwrap().clone();
            let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
            let mut terms = vec![
                ("tools", pick(&TOOLS)),
                ("when", pick(&CONDITIONS)),
                ("scope", pick(&["", "a", "b"])),
                ("context", "job"),
                ("actor_token", &bot),
            ];
            terms.retain(|_| random.u8(..3) == 0);
            let Some(child) = gateway.try_trade(&parent, &terms).await.1["access_token"]
                .as_str()
                .map(String::from)
            else {
                continue;
            };
            let after = allowed(&child).await;
            for pair in before.iter().copied().zip(after.iter().copied()) {
                assert_ne!(pair, (false, true), "{terms:?} under\n{rules}");
                *outcomes.entry(pair).or_insert(0) += 1;
            }
            tree.push((after, child));
        }
    }
    assert!(outcomes.len() == 3 && outcomes.values().all(|count| *count > 20), "{outcomes:?}");
}

#[tokio::test]
async fn a_platforms_token_is_traded_once_for_one_that_lasts_the_job() {
    let rule = "[[rules]]\nname = 'main'\neffect = 'allow'\nissuers = 'corp'\nwhen = \"caller.claims.ref == 'main'\"\n";
    let (issuer, upstream, mut gateway) = rig("job_token = '6h'\n", rule).await;
    let claims = json!({ "sub": "repo:app", "exp": now() + 300, "job": 77, "ref": "main" });
    let short = issuer.sign(claims.clone());
    assert_eq!(gateway.try_trade(&short, &[("context", "78")]).await.0, 400);

    let mut answers = join_all((0..10).map(|_| gateway.try_trade(&short, &[]))).await;
    answers.retain(|(status, _)| *status == 200);
    let [(_, answer)] = answers.as_slice() else { panic!("{answers:?}") };
    assert_eq!(answer["expires_in"].as_u64().unwrap().next_multiple_of(600), 6 * 3600);

    gateway.kill().await;
    let gateway = gateway.start().await;
    for again in [short, issuer.sign(claims)] {
        assert_contains(&gateway.try_trade(&again, &[]).await.1.to_string(), "traded already");
    }
    let long = answer["access_token"].as_str().unwrap();
    assert_eq!(said(&gateway.client(long).call("up__read", json!({})).await), "done");
    assert_has(
        &decode(upstream.calls()[0].bearer()),
        json!({ "sub": "corp:repo:app", "context": "77", "act": null }),
    );
    let (_, renewed) = gateway.try_trade(long, &[("expires_in", "7h")]).await;
    assert!(renewed["expires_in"].as_u64() <= answer["expires_in"].as_u64());

    for job in [json!(""), json!(["a"]), json!(1.5)] {
        assert_eq!(gateway.client(&issuer.sign(json!({ "job": job }))).status().await, 401);
    }
}
