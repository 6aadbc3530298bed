//! Rules, schemas and `perpro explain`: what was checked is what runs.

use crate::support::*;

const RULES: &str = r#"
[[rules]]
name = "readers"
effect = "allow"
issuers = ["local"]
tools = ["up__*"]
access = "read"

[[rules]]
name = "small-writes"
effect = "allow"
groups = ["local:eng"]
tools = ["up__write"]
when = 'args.amount <= 100'

[[rules]]
name = "not-security"
effect = "deny"
tools = ["up__write"]
when = 'args.project == "Security"'

[[rules]]
name = "no-bots"
effect = "deny"
actors = ["local:bot"]
"#;

async fn rig(rules: &str) -> (Mock, Gateway, Client) {
    let upstream = Mock::start().await;
    let gateway = Gateway::start(&(upstream.toml("up") + rules)).await;
    let engineer = gateway.client(&gateway.mint("alice", &["--group", "eng"]).await);
    (upstream, gateway, engineer)
}

#[tokio::test]
async fn each_caller_sees_only_what_some_arguments_could_allow() {
    let (upstream, gateway, engineer) = rig(RULES).await;
    let bot = gateway.client(&gateway.mint("alice", &["--group", "eng", "--actor", "bot"]).await);
    let bob = gateway.person("bob").await;
    assert_eq!(engineer.tools().await, ["up__read", "up__write"]);
    assert_eq!(bob.tools().await, ["up__read"]);
    assert!(bot.tools().await.is_empty());
    assert_eq!(bob.request("tools/list", json!({})).await["result"]["cacheScope"], "private");

    let (hidden, absent) =
        (bob.call("up__write", json!({})).await, bob.call("up__absent", json!({})).await);
    assert_eq!(hidden["error"]["code"], -32602);
    assert_eq!(hidden["error"], absent["error"]);
    assert_eq!(bot.call("up__read", json!({})).await["error"], absent["error"]);
    assert!(upstream.calls().is_empty());
    gateway
        .record(json!({ "subject": "local:bob", "tool": "up__write", "cause": "no_rule" }))
        .await;
    gateway
        .record(json!({ "actors": ["local:bot"], "cause": "denied_by_rule", "rule": "no-bots" }))
        .await;
}

#[tokio::test]
async fn conditions_decide_at_call_time_and_an_error_refuses() {
    let (upstream, gateway, engineer) = rig(RULES).await;
    let refused = [
        (r#"{"amount":101,"project":"Web"}"#, "no_rule"),
        (r#"{"amount":1,"project":"Security"}"#, "denied_by_rule"),
        (r#"{"amount":1,"project":"S\u0065curity"}"#, "denied_by_rule"),
        (r#"{"amount":1,"pr\u006fject":"Security"}"#, "denied_by_rule"),
        (r#"{"amount":1,"project":["Security"]}"#, "condition_error"),
        (r#"{"amount":1}"#, "condition_error"),
        (r#"{"amount":"1","project":"Web"}"#, "condition_error"),
        (r#"{"amount":100.00000000000000000001,"project":"Web"}"#, "condition_error"),
        (r#"{"amount":1e999,"project":"Web"}"#, "condition_error"),
    ];
    for (arguments, cause) in refused {
        let answer = engineer.call_verbatim("up__write", arguments).await.last().await;
        assert_eq!(refusal(&answer), "denied", "{arguments}");
        let call = answer["result"]["_meta"]["perpro/refusal"]["call"].as_str().unwrap();
        assert_eq!(
            gateway.json(&["evidence", "show", call]).await[0]["cause"],
            cause,
            "{arguments}"
        );
    }
    assert!(upstream.calls().is_empty());
    for amount in [json!(100), json!(99.5), json!(-3)] {
        assert_eq!(
            said(&engineer.call("up__write", json!({ "amount": amount, "project": "Web" })).await),
            "done"
        );
    }
}

#[tokio::test]
async fn arguments_must_fit_the_schema_and_have_one_reading() {
    let (upstream, _gateway, engineer) = rig(&allow_all(&["local"])).await;
    let elsewhere = Server::start(|_| Answer::json(200, "{}")).await;
    let properties =
        json!({ "path": { "type": "string" }, "options": { "properties": { "force": {} } } });
    upstream.offer([
        json!({ "name": "write", "inputSchema": { "type": "object", "properties": properties, "required": ["path"] } }),
        json!({ "name": "remote", "inputSchema": { "$ref": format!("{}/schema", elsewhere.origin) } }),
    ]);

    for arguments in [
        r#"{}"#,
        r#"{"path":1}"#,
        "[]",
        r#"{"path":"a","Path":"b"}"#,
        r#"{"path":"a","options":{"FORCE":1}}"#,
    ] {
        let answer = engineer.call_verbatim("up__write", arguments).await.last().await;
        assert_eq!(refusal(&answer), "invalid_arguments", "{arguments}");
    }
    assert_eq!(refusal(&engineer.call("up__remote", json!({})).await), "invalid_arguments");
    let deep = format!(r#"{{"path":"a","x":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let unreadable = [
        r#"{"path":"a","path":"b"}"#,
        r#"{"path":"a","p\u0061th":"b"}"#,
        r#"{"path":"\ud800"}"#,
        r#"{"path":"a"},"Arguments":{}"#,
        &deep,
    ];
    for arguments in unreadable {
        assert_eq!(engineer.call_verbatim("up__write", arguments).await.status, 400, "{arguments}");
    }
    assert!(upstream.calls().is_empty() && elsewhere.seen().is_empty());
    assert_eq!(said(&engineer.call("up__write", json!({ "path": "a", "other": 1 })).await), "done");
}

#[tokio::test]
async fn prompts_resources_and_completions_follow_the_rules_too() {
    let rules = "[[rules]]\nname = 'open'\neffect = 'allow'\nissuers = ['local']\nprompts = ['up__open']\nresources = ['file:///open/*']\n";
    let (upstream, gateway, alice) = rig(rules).await;
    let list = async |method, field: &str, key| {
        column(&alice.request(method, json!({})).await["result"][field], key)
    };
    assert_eq!(list("prompts/list", "prompts", "name").await, ["up__open"]);
    assert_eq!(list("resources/list", "resources", "uri").await, ["perpro:up:file:///open/a"]);
    assert!(alice.tools().await.is_empty());

    let complete = |name| json!({ "ref": { "type": "ref/prompt", "name": name }, "argument": { "name": "a", "value": "" } });
    let read = |uri: &str| json!({ "uri": format!("perpro:up:{uri}") });
    let refused = [
        ("prompts/get", json!({ "name": "up__closed" })),
        ("completion/complete", complete("up__closed")),
        ("resources/read", read("file:///closed/b")),
        ("resources/read", read("file:///open/../closed/b")),
        ("resources/read", read("file:///open/%2e%2e/closed/b")),
    ];
    for (method, params) in refused {
        assert_eq!(alice.request(method, params).await["error"]["code"], -32602);
    }
    let used = || {
        upstream.matching(|seen| {
            ["prompts/get", "resources/read", "completion/complete"]
                .iter()
                .any(|method| seen.is(method))
        })
    };
    assert!(used().is_empty());
    gateway.record(json!({ "kind": "refusal", "resource": "file:///closed/b" })).await;

    assert_eq!(
        alice.request("prompts/get", json!({ "name": "up__open" })).await["result"]["messages"],
        json!([])
    );
    assert_eq!(
        alice.request("completion/complete", complete("up__open")).await["result"]["completion"]["values"]
            [0],
        "x"
    );
    let contents =
        &alice.request("resources/read", read("file:///open/a")).await["result"]["contents"];
    assert_eq!(column(contents, "uri"), ["perpro:up:file:///open/a"]);
    assert_eq!(used()[2].json["params"]["uri"], "file:///open/a");
    let decisions = gateway.records(&json!({ "kind": "decision", "rule": "open" })).await;
    assert_eq!(
        column(&decisions.into(), "method"),
        ["prompts/get", "completion/complete", "resources/read"]
    );
}

#[tokio::test]
async fn an_upstream_that_no_rule_could_allow_is_not_asked() {
    let (upstream, _gateway, alice) =
        rig("[[rules]]\nname = 'ops'\neffect = 'allow'\ngroups = ['local:ops']\n").await;
    let alice = alice.speaking(OLD).await;
    assert!(alice.tools().await.is_empty());
    assert_eq!(alice.call("up__read", json!({})).await["error"]["code"], -32602);
    assert!(upstream.seen().is_empty());
}

const UNREACHED: &str = "[upstreams.up]\ncommand = ['true']\ncredential.from = 'none'\n";

#[tokio::test]
async fn explain_gives_the_verdict_and_why_each_other_rule_missed() {
    let setup = Setup::new(&[UNREACHED, RULES].concat());
    let explain = |arguments| {
        [
            "explain",
            "--subject",
            "alice",
            "--group",
            "eng",
            "--tool",
            "up__write",
            "--args",
            arguments,
        ]
    };

    let (code, answer) = setup.try_json(&explain(r#"{"amount":5,"project":"Web"}"#)).await;
    assert_eq!(code, 0);
    assert_has(&answer[0], json!({ "verdict": "allow", "rule": "small-writes", "listed": true }));
    let reasons = [
        "`access` does not match \"destructive\"",
        "matched",
        "`when` is false",
        "`actors` does not match []",
    ];
    assert_eq!(column(&answer[0]["rules"], "why"), reasons);

    let denied = setup.run(&explain(r#"{"amount":5,"project":"Security"}"#)).await;
    assert_eq!(denied.code, 1);
    assert_contains(&denied.stdout, "deny: denied by `not-security`");
    assert_eq!(setup.run(&explain("[")).await.code, 2);
}

#[tokio::test]
async fn conditions_are_true_false_or_an_error() {
    let cases = [
        ("inside(args.v, '/srv/data')", r#""/srv/data/a/../b""#, Some(true)),
        ("inside(args.v, '/srv/data')", r#""/srv/data/../secret""#, Some(false)),
        ("inside(args.v, '/srv/data')", r#""/srv/database""#, Some(false)),
        ("inside(args.v, '/srv/data')", r#""data/a""#, None),
        ("inside(args.v, '/srv/data')", r#""/srv/data/..\\secret""#, None),
        ("args.v == 9223372036854775807", "9223372036854775807", Some(true)),
        ("args.v == 9223372036854775807", "9223372036854775806", Some(false)),
        ("args.v + 1 == 3", "2", Some(true)),
        ("args.v == 1", "1.0", Some(true)),
        ("args.v != 'a'", "1", None),
        ("args.v in ['a', 'b']", r#"["a"]"#, None),
        ("args.v == null", r#""a""#, Some(false)),
        ("has(args.v.w)", r#"{"w":1}"#, Some(true)),
        ("has(args.v.w)", "{}", Some(false)),
        ("has(args.v.w)", r#"[{"w":1}]"#, None),
        ("has(args.v.w)", r#""{\"w\":1}""#, None),
        ("args.v.all(x, x.matches('^[a-z]+$'))", r#"["a","b1"]"#, Some(false)),
        ("args.v == caller.subject && tool.name == 'write'", r#""local:alice""#, Some(true)),
        ("now > timestamp('2020-01-01T00:00:00Z')", "0", Some(true)),
        ("args.v", "1", None),
    ];
    for (when, value, expected) in cases {
        let rule = format!(
            "[[rules]]\nname = 'r'\neffect = 'allow'\nissuers = ['local']\nwhen = {}\n",
            json!(when)
        );
        let arguments = [
            "explain",
            "--subject",
            "alice",
            "--tool",
            "up__write",
            "--args",
            &format!(r#"{{"v":{value}}}"#),
        ];
        let (code, answer) = Setup::new(&[UNREACHED, &rule].concat()).try_json(&arguments).await;
        let found = match answer[0]["rules"][0]["why"].as_str().unwrap() {
            "matched" => Some(true),
            "`when` is false" => Some(false),
            _ => None,
        };
        assert_eq!((found, code == 0), (expected, expected == Some(true)), "{when} with {value}");
    }
}

#[tokio::test]
async fn no_spelling_of_a_uri_escapes_a_deny_or_widens_an_allow() {
    let rules = r#"
[[rules]]
name = "open"
effect = "allow"
issuers = ["local"]
resources = ["up__file:*", "https://wiki.example/*", "db://*/public"]

[[rules]]
name = "closed"
effect = "deny"
resources = ["file:///closed/*", "up__https://wiki.example/hr"]
"#;
    let (upstream, gateway, alice) = rig(rules).await;
    let read =
        async |uri: &str| alice.below("/up").request("resources/read", json!({ "uri": uri })).await;
    let refused = [
        "FILE:///closed/b",
        "file://localhost/closed/b",
        "file:/closed/b",
        "file:closed/b",
        "file:////closed//b",
        "file:///%63losed%2Fb",
        "https://wiki.example/hr/",
        "https://wiki.example/hr?key=canary",
        "https://wiki.example:canary@other.example/a",
        "db://main/private?/public",
        "db://main/private#/public",
    ];
    for uri in refused {
        assert_eq!(read(uri).await["error"]["code"], -32602, "{uri}");
    }
    assert!(upstream.matching(|seen| seen.is("resources/read")).is_empty());
    for uri in ["file:///open/a%20b", "https://wiki.example/a?key=canary", "db://main/public"] {
        assert_eq!(read(uri).await["result"]["contents"][0]["uri"], uri);
    }
    assert!(!gateway.stored().contains("canary"));
}

#[tokio::test]
async fn a_key_that_a_condition_reads_has_one_spelling_even_without_a_schema() {
    let rule = "[[rules]]\nname = 'no'\neffect = 'deny'\nwhen = 'has(args.force) && args.force'\n";
    let (upstream, _gateway, alice) = rig(&(allow_all(&["local"]) + rule)).await;
    for arguments in [json!({ "Force": true }), json!({ "force": false, "FORCE": true })] {
        assert_eq!(refusal(&alice.call("up__write", arguments).await), "denied");
    }
    assert!(upstream.calls().is_empty());
    assert_eq!(said(&alice.call("up__write", json!({ "force": false })).await), "done");
}

#[tokio::test]
async fn no_schema_makes_a_check_endless() {
    let (upstream, _gateway, alice) = rig(&allow_all(&["local"])).await;
    let branch = json!({ "properties": { "a": { "$ref": "#" } } });
    let link = |n: u32| (n.to_string(), json!({ "$ref": format!("#/$defs/{}", n + 1) }));
    let chain: Value = (0..20_000).map(link).chain([("20000".into(), json!({}))]).collect();
    upstream.offer([
        json!({ "name": "doubling", "inputSchema": { "type": "object", "anyOf": [branch, branch] } }),
        json!({ "name": "long", "inputSchema": { "$ref": "#/$defs/0", "$defs": chain } }),
    ]);
    let deep = (0..100).fold(json!(1), |inner, _| json!({ "a": inner }));
    assert_eq!(refusal(&alice.call("up__doubling", deep).await), "invalid_arguments");
    assert_eq!(refusal(&alice.call("up__long", json!({})).await), "invalid_arguments");
    assert!(upstream.calls().is_empty());
    assert_eq!(said(&alice.call("up__doubling", json!({ "a": {} })).await), "done");
}

#[tokio::test]
async fn any_one_of_many_rules_decides_for_its_own_caller_and_tool() {
    let upstream = Mock::start().await;
    upstream.offer((0..130).map(|number| tool(&format!("t{number}"))));
    let rule = |number| {
        format!(
            "[[rules]]\nname = 'r{number}'\neffect = 'allow'\nsubjects = ['local:p{}']\ntools = ['up__t{number}']\n",
            number % 3
        )
    };
    let gateway =
        Gateway::start(&(upstream.toml("up") + &(0..130).map(rule).collect::<String>())).await;
    let token = gateway.mint("p0", &[]).await;
    let hers: std::collections::BTreeSet<_> =
        (0..130).step_by(3).map(|number| format!("up__t{number}")).collect();
    for client in [gateway.client(&token), gateway.client(&gateway.trade(&token, &[]).await)] {
        assert_eq!(
            client.tools().await.into_iter().collect::<std::collections::BTreeSet<_>>(),
            hers
        );
        assert_eq!(client.call("up__t64", json!({})).await["error"]["code"], -32602);
    }
    assert!(upstream.calls().is_empty());
    gateway.client(&token).call("up__t129", json!({})).await;
    gateway.record(json!({ "kind": "decision", "rule": "r129" })).await;
}

#[tokio::test]
async fn each_of_many_conditions_sees_the_arguments_that_it_reads() {
    // More fields than are kept converted at once, and each is read again later.
    let rule = |number| {
        format!(
            "[[rules]]\nname = 'r{number}'\neffect = 'deny'\nwhen = 'args.f{} == {number}'\n",
            number % 12
        )
    };
    let (upstream, gateway, alice) =
        rig(&(allow_all(&["local"]) + &(0..24).map(rule).collect::<String>())).await;
    let arguments = |denied: Option<u32>| {
        let value = |field| denied.filter(|number| number % 12 == field).unwrap_or(99);
        (0..12).map(|field| (format!("f{field}"), value(field))).collect::<Value>()
    };
    for number in 0..24 {
        assert_eq!(refusal(&alice.call("up__read", arguments(Some(number))).await), "denied");
        gateway.record(json!({ "kind": "refusal", "rule": format!("r{number}") })).await;
    }
    assert!(upstream.calls().is_empty());
    assert_eq!(said(&alice.call("up__read", arguments(None)).await), "done");
}
