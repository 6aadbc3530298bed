//! `PERPRO_TOKEN` and `PERPRO_READ_TOKEN`.

use crate::support::*;

const FULL: &str = "canary-0123456789-0123456789-full";
const READ: &str = "canary-0123456789-0123456789-read";
const RULE: &str = "[[rules]]\nname = 'ours'\neffect = 'allow'\ndeployment = true\n";

fn setup(toml: &str) -> Setup {
    Setup::new(toml)
        .env("PERPRO_TOKEN", FULL)
        .env("PERPRO_READ_TOKEN", READ)
        .env("PERPRO_LOG", "trace")
}

#[tokio::test]
async fn they_name_no_person_and_the_read_token_sees_no_write() {
    let (upstream, personal) = (Mock::start().await, Mock::start().await);
    let toml = upstream.toml("up")
        + &personal.entry("personal")
        + "credential.from = 'assertion'\n"
        + RULE;
    let gateway = setup(&toml).start().await;
    let (full, read) = (gateway.client(FULL), gateway.client(READ));
    assert_eq!(full.tools().await, ["up__read", "up__write"]);
    assert!(gateway.person("alice").await.tools().await.is_empty());

    for reader in [read.clone(), gateway.client(&gateway.trade(READ, &[]).await)] {
        assert_eq!(reader.tools().await, ["up__read"]);
        assert_eq!(
            reader.call("up__write", json!({})).await["error"],
            reader.call("up__absent", json!({})).await["error"]
        );
    }
    gateway.record(json!({ "credential": "PERPRO_READ_TOKEN", "tool": "up__write", "cause": "read_only_token" })).await;
    assert_eq!(refusal(&full.call("personal__read", json!({})).await), "credential_unavailable");
    assert!(upstream.calls().is_empty() && personal.seen().is_empty());

    assert_eq!(said(&full.call("up__write", json!({})).await), "done");
    let decision =
        gateway.record(json!({ "kind": "decision", "credential": "PERPRO_TOKEN" })).await;
    assert_eq!(decision.get("subject"), Some(&Value::Null));
    assert_eq!(full.speaking(OLD).await.with_token(READ).status().await, 404);
    assert!(!(gateway.stored() + &gateway.log()).contains("canary"));
}

#[tokio::test]
async fn only_a_rule_for_them_admits_them_and_a_deny_for_all_binds_them() {
    let upstream = Mock::start().await;
    let others = "[[rules]]\nname = 'all'\neffect = 'allow'\nworkspaces = 'default'\n[[rules]]\nname = 'no'\neffect = 'deny'\naccess = 'write'\n";
    for (rule, tools) in [("", 0), (RULE, 1)] {
        let gateway = setup(&(upstream.toml("up") + others + rule)).start().await;
        assert_eq!(gateway.client(FULL).tools().await.len(), tools);
    }
}

#[tokio::test]
async fn a_new_value_ends_what_was_delegated_from_the_old() {
    let setup = setup(&(Mock::start().await.toml("up") + RULE));
    let child = setup.start().await.trade(FULL, &[]).await;
    assert_eq!(setup.start().await.client(&child).status().await, 200);
    let gateway = setup.env("PERPRO_TOKEN", &FULL.repeat(2)).start().await;
    assert_eq!(
        [gateway.client(FULL).status().await, gateway.client(&child).status().await],
        [401, 401]
    );
}

#[tokio::test]
async fn a_weak_or_repeated_token_stops_start_up() {
    for (value, cause) in
        [("canary", "at least 32"), ("", "at least 32"), (FULL, "the same as PERPRO_TOKEN")]
    {
        let output = setup(RULE).env("PERPRO_READ_TOKEN", value).run(&["serve"]).await;
        assert_contains(&output.stderr, "PERPRO_READ_TOKEN: ");
        assert_contains(&output.stderr, cause);
        assert!(output.code == 1 && !output.stderr.contains("canary"));
    }
    assert_contains(&Setup::new("token = 'x'").run(&["check"]).await.stderr, "no such setting");
}
