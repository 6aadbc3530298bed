//! What `perpro check` says of the rules.

use crate::support::*;

const RULES: &str = r#"
[[rules]]
name = "eng"
effect = "allow"
groups = ["local:eng"]
upstreams = ["up"]

[[rules]]
name = "large"
effect = "approve"
tools = ["up__pay"]
when = "args.amount > 100"
"#;

#[tokio::test]
async fn the_tests_of_a_config_run_without_its_secrets() {
    let upstream = "[upstreams.up]\nurl = 'http://127.0.0.1:9/mcp'\ncredential = { from = 'shared', secret.env = 'KEY' }\n";
    let test = |more: &str| format!("[[tests]]\nsubject = 'alice'\ntool = 'up__pay'\n{more}\n");
    let passing = [
        "groups = ['eng']\nargs.amount = 100\nexpect = 'allow'",
        "groups = ['eng']\nargs = '{\"amount\": 100.5}'\nexpect = 'approve'\nrule = 'large'",
        "args.amount = 500\nexpect = 'deny'",
        "groups = ['eng']\nexpect = 'deny'",
    ];
    let good = [upstream, RULES, &passing.map(test).concat()].concat();
    let output = Setup::new(&good).run(&["check", "--rules"]).await;
    assert!(
        output.code == 0 && output.stdout.contains("4 of 4 tests pass") && output.stderr.is_empty(),
        "{output:?}"
    );

    let failing = [
        "groups = ['eng']\nargs.amount = 101\nexpect = 'allow'",
        "groups = ['eng']\nargs.amount = 1\nexpect = 'allow'\nrule = 'large'",
    ];
    let (code, lines) = Setup::new(&(good.clone() + &failing.map(test).concat()))
        .env("KEY", "k")
        .try_json(&["check"])
        .await;
    let failed: Vec<_> = lines.into_iter().filter(|line| line["ok"] == false).collect();
    let expected = [
        "expected allow, but: held for approval by `large`",
        "expected allow by `large`, but: allowed by `eng`",
    ];
    assert_eq!((code, column(&failed.into(), "detail")), (1, expected.map(String::from).into()));

    let output = Setup::new(&(good + &test("args.amount = 1.5\nexpect = 'deny'")))
        .run(&["check", "--rules"])
        .await;
    assert_contains(&output.stderr, "write JSON in a string");
}

#[tokio::test]
async fn rules_that_can_never_take_effect_are_named() {
    let upstreams = "workspaces = ['a', 'b']\nissuers.corp.url = 'http://127.0.0.1:9'\nupstreams.up = { url = 'http://127.0.0.1:9', workspaces = ['a'] }\nupstreams.other.url = 'http://127.0.0.1:9'\n";
    let no = "[[rules]]\nname = 'no'\neffect = 'deny'\ntools = ['up__delete_*']\n";
    let cases = [
        ("effect = 'deny'\nwhen = '1 > 2'", "always false"),
        ("effect = 'deny'\nsubjects = ['local:a']\nissuers = ['corp']", "none of its subjects"),
        (
            "effect = 'allow'\nworkspaces = ['b']\nupstreams = ['up']",
            "serve none of its workspaces",
        ),
        ("effect = 'approve'\nupstreams = ['other']", "no `allow` covers"),
        (
            "effect = 'allow'\ngroups = ['local:admins']\ntools = ['up__delete_issue']",
            "`no` denies all",
        ),
        ("effect = 'allow'\ngroups = ['local:admins']\ntools = ['up__delete*']", ""),
    ];
    for (rule, why) in cases {
        let output = Setup::new(&format!("{upstreams}{RULES}{no}[[rules]]\nname = 'it'\n{rule}\n"))
            .run(&["check", "--rules"])
            .await;
        assert!(
            output.code == 0
                && output.stderr.contains(why)
                && output.stderr.matches("warning").count() == usize::from(!why.is_empty()),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn a_live_check_holds_conditions_against_the_schemas() {
    let upstream = Mock::start().await;
    let schema = json!({ "type": "object", "properties": { "amount": {}, "memo": {} }, "required": ["amount"] });
    upstream.offer([json!({ "name": "pay", "inputSchema": schema }), tool("read")]);
    let cases = [
        ("up__pay", "has(args.memo) && args.memo == 'x'", ""),
        ("up__*", "'amount' in args && args['amount'] > 5", ""),
        ("up__pay", "args.memo == 'x'", "args.memo, which is optional in up__pay"),
        ("up__*", "args['amount'] > 5", "args.amount, which is no argument of up__read"),
        ("up__pay", "has(args.amuont)", "args.amuont, which is no argument of up__pay"),
        ("up__refund", "true", "matches no tool"),
    ];
    for (tools, when, warning) in cases {
        let rule = format!(
            "[[rules]]\nname = 'it'\neffect = 'deny'\ntools = ['{tools}']\nwhen = \"{when}\"\n"
        );
        let output =
            Setup::new(&(upstream.toml("up") + RULES + &rule)).run(&["check", "--live"]).await;
        assert!(
            output.code == 0
                && output.stderr.contains(warning)
                && output.stderr.matches("warning: the rule").count()
                    == usize::from(!warning.is_empty()),
            "{output:?}"
        );
    }
}
